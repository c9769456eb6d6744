"""M-steps: each turns the sweep's moments into the next components."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mrseg.mixture.components import Components, Moments, log_shares


@dataclass(frozen=True, eq=False)
class MaximumLikelihood:
    """`floor` is added to each variance, one number or one a channel, so that none collapses."""

    floor: float | np.ndarray = 1e-6

    def update(self, moments: Moments, previous: Components) -> Components:
        covariances = moments.scatters / np.maximum(moments.counts, 1e-10)[:, None, None]
        return replace(
            previous,
            means=moments.means,
            covariances=covariances + np.eye(covariances.shape[1]) * self.floor,
            log_weights=log_shares(moments.counts, previous.group),
        )
