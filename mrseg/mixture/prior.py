"""A prior that differs from point to point, such as an atlas."""

from __future__ import annotations

import numpy as np

from mrseg.mixture.components import Components, Moments


class SpatialPrior:
    """p(group at point) is proportional to scale[group] * probabilities[group, point].

    If `adaptive`, the scales are fitted, so that a brain with more of one tissue than the
    atlas is not pulled back to the atlas's proportions.
    """

    def __init__(
        self, probabilities: np.ndarray, *, adaptive: bool = False, scales: np.ndarray | None = None
    ) -> None:
        self.probabilities = np.maximum(probabilities, 1e-30, dtype=np.float32, order="C")
        self.adaptive = adaptive
        self._rescale(np.ones(len(probabilities)) if scales is None else scales)

    def update(self, moments: Moments, components: Components) -> None:
        """One step of iterative scaling, which cannot lower the bound."""
        if self.adaptive:
            found = np.bincount(components.group, moments.counts, len(self.scales))
            self._rescale(self.scales * np.maximum(found, 1e-6) / np.maximum(self._expected, 1e-6))

    def _rescale(self, scales: np.ndarray) -> None:
        self.scales = np.maximum(scales / scales.max(), 1e-6)
        prior = self.probabilities * self.scales.astype(np.float32)[:, None]
        prior /= prior.sum(0)
        self._expected = prior.sum(1)
        self.log_prior = np.log(prior, out=prior)
