"""The voxels to classify, and the way from their list back to images."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrseg.core.volume import BoxedMask, Grid
from mrseg.mrf.lattice import Lattice

_SPREADER = 1.2207440846057596  # solves x^4 = x + 1: the golden ratio of three dimensions


@dataclass(frozen=True, eq=False)
class Voxels(BoxedMask):
    """A mask's voxels, and which are neighbours."""

    lattice: Lattice

    @classmethod
    def of(cls, mask: np.ndarray, grid: Grid, connectivity: int | None) -> Voxels:
        whole, box, inside = cls.parts(mask, grid)
        return cls(whole, box, inside, Lattice.of(inside, connectivity, whole.spacing))

    def __len__(self) -> int:
        return len(self.lattice.sites)

    def sample(self, count: int) -> np.ndarray:
        """About `count` points, spread evenly. A small change of the mask changes few of them."""
        return np.flatnonzero(self._sampling_keys <= min(2**32 * count // len(self), 2**32 - 1))

    @cached_property
    def _sampling_keys(self) -> np.ndarray:
        """A number for each point, fixed by its place in the scan and well spread in space."""
        z, y, x = (np.arange(part.start, part.stop, dtype=np.uint32) for part in self.box)
        x = np.minimum(
            x, self.whole.shape[2] - 1 - x
        )  # so that a mirror image gets the same sample
        z, y, x = (
            at * np.uint32(2**32 / _SPREADER**power) for power, at in enumerate((z, y, x), 1)
        )
        return self.lattice.gather(z[:, None, None] + y[:, None] + x)
