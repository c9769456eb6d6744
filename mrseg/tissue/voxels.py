"""The voxels to classify, and the way from their list back to images."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mrseg.mixture.lattice import Lattice
from mrseg.volume import Box, Grid, bounding_box


@dataclass(frozen=True, eq=False)
class Voxels:
    """A mask's voxels, in its bounding box.

    Scans are stored with x varying fastest and the kernels want C order, so the axes here run
    z, y, x. Nothing is then transposed in memory.
    """

    whole: Grid  # the scan's grid, axes reversed
    box: Box
    mask: np.ndarray
    lattice: Lattice

    @classmethod
    def of(cls, mask: np.ndarray, grid: Grid, connectivity: int | None) -> Voxels:
        whole = Grid(grid.shape[::-1], grid.affine[:, [2, 1, 0, 3]])
        box = bounding_box(mask.T)
        inside = np.ascontiguousarray(mask.T[box])
        return cls(whole, box, inside, Lattice.of(inside, connectivity, whole.spacing))

    def __len__(self) -> int:
        return len(self.lattice.sites)

    @property
    def grid(self) -> Grid:
        return self.whole.crop(self.box)

    def crop(self, image: np.ndarray) -> np.ndarray:
        """View an image of the scan's shape on `grid`."""
        return image.T[self.box]

    def embed(self, image: np.ndarray) -> np.ndarray:
        """An image on `grid`, in the scan's shape with zeros around it."""
        whole = np.zeros(self.whole.shape, image.dtype)
        whole[self.box] = image
        return whole.T

    def sample(self, count: int) -> np.ndarray:
        """At most `count` points, spread evenly through the mask."""
        return np.linspace(0, len(self) - 1, min(count, len(self))).astype(np.intp)

    def edge(self) -> np.ndarray:
        """Which voxels of `grid` have a face on the outside of the mask."""
        padded, inner = np.pad(self.mask, 1), self.mask.copy()
        for axis in range(3):
            for part in (slice(None, -2), slice(2, None)):
                inner &= padded[tuple(part if each == axis else slice(1, -1) for each in range(3))]
        return self.mask & ~inner
