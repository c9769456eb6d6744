"""A brain's voxels as a list of points, and where each lies in the atlas."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mrseg.core.atlas import Atlas
from mrseg.core.resample import interpolate, shrink, stretch
from mrseg.core.threads import parallel_map, spans
from mrseg.core.transform import Transform
from mrseg.core.volume import BoxedMask, Grid, Volume, apply_affine

# The warp follows every visible edge, and so bends the borders that no scan shows.
_WARP_BLUR_MM = 3.0
_PIECE = 1 << 16  # points a task


def smoothed_warp(to_atlas: Transform) -> Transform:
    """The warp by which voxels are placed."""
    shifts = to_atlas.displacement
    return Transform(to_atlas.affine, shifts and shrink(shifts, _WARP_BLUR_MM, _WARP_BLUR_MM))


@dataclass(frozen=True, eq=False)
class Placement(BoxedMask):
    """The points are the mask's voxels, in C order."""

    atlas: Atlas
    to_atlas: Transform  # from the scan's world
    places: np.ndarray  # (3, point) float32: in the voxels of the atlas's grid

    @classmethod
    def of(
        cls,
        mask: np.ndarray,
        grid: Grid,
        atlas: Atlas,
        to_atlas: Transform,
        smoothed: Transform | None = None,
    ) -> Placement:
        """`mask` is (x, y, z) bool on `grid`, and of about an adult human's size.

        `smoothed` takes the place of `smoothed_warp(to_atlas)`.
        """
        whole, box, inside = cls.parts(mask, grid)
        own = whole.crop(box)
        to_voxels = np.linalg.inv(atlas.grid.affine)
        matrix = (to_voxels @ to_atlas.affine @ own.affine).astype(np.float32)
        coarse = shrink(Volume(inside, own.affine), _WARP_BLUR_MM).grid
        shifts = np.zeros((3, 1, 1, 1), np.float32)
        if (blurred := (smoothed or smoothed_warp(to_atlas)).displacement) is not None:
            shifts = np.tensordot(
                to_voxels[:3, :3], Transform().resample(blurred, coarse, fill=None), 1
            )
        z, y, x = np.indices(own.shape, np.float32, sparse=True)

        def along(axis: int) -> np.ndarray:
            row, total = matrix[axis], stretch(shifts[axis].astype(np.float32), own.shape)
            total += row[0] * z + row[1] * y + row[3]
            total += row[2] * x
            return total[inside]

        return cls(whole, box, inside, atlas, to_atlas, np.stack(parallel_map(along, range(3))))

    def gather(self, image: np.ndarray) -> np.ndarray:
        """(point,): from an image of the scan's shape."""
        return self.crop(image)[self.mask]

    def scatter(self, values: np.ndarray) -> np.ndarray:
        """The image of the scan's shape that has these values at the points, and 0 elsewhere."""
        image = np.zeros(self.whole.shape, values.dtype).T
        self.crop(image)[self.mask] = values
        return image

    def read(self, maps: Volume) -> np.ndarray:
        """(..., point): maps of the atlas's world, by linear interpolation."""
        matrix = np.linalg.solve(maps.affine, self.atlas.grid.affine).astype(np.float32)
        data, places = np.ascontiguousarray(maps.data, np.float32), self.places
        out = np.empty((*data.shape[:-3], places.shape[1]), np.float32)

        def run(span: tuple[int, int]) -> None:
            part = slice(*span)
            out[..., part] = interpolate(data, apply_affine(matrix, places[:, part]))

        parallel_map(run, spans(places.shape[1], _PIECE))
        return out
