"""Slices through a segmentation, cropped to the brain so that no face shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mrseg.atlas import Atlas
from mrseg.io.atlases import load_atlas
from mrseg.maps import LESION_LABEL, Segmentation
from mrseg.resample import resample
from mrseg.volume import Box, Grid, Volume, bounding_box

MARGIN_MM = 5.0  # enough to see cortex that the mask has cut off, and too little to reach skin
_ATLAS_MARGIN_MM = 15.0
_PLANES = (("Sagittal", "PA"), ("Coronal", "LR"), ("Axial", "LR"))


@dataclass(frozen=True, eq=False)
class Slice:
    """One plane of the first scan. Its arrays are (row, column), as they are drawn."""

    segmentation: Segmentation
    axis: int
    box: Box  # one voxel thick along `axis`

    @property
    def grid(self) -> Grid:
        return self.segmentation.scans[0].grid.crop(self.box)

    @property
    def pixel_mm(self) -> np.ndarray:
        """A voxel's height and width."""
        return np.delete(self.grid.spacing, self.axis)[::-1]

    @property
    def size_mm(self) -> np.ndarray:
        """The slice's height and width."""
        return np.delete(self.grid.shape, self.axis)[::-1] * self.pixel_mm

    @property
    def plane(self) -> str:
        return _PLANES[self.axis][0] if self._oriented else f"Axis {self.axis + 1}"

    @property
    def sides(self) -> str:
        """The letters for the picture's left and right, or none if they cannot be known."""
        return _PLANES[self.axis][1] if self._oriented else ""

    @property
    def _oriented(self) -> bool:
        return self.segmentation.scans[0].source.oriented

    def take(self, array: np.ndarray) -> np.ndarray:
        """This slice of an array on the first scan's grid."""
        return self._upright(array[self.box])

    def channel(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """A scan as it came, and its bias field."""
        result = self.segmentation
        scan, field = result.scans[index], result.fields[index]
        if index == 0:
            return self.take(scan.data), self.take(field)
        alignment = result.registration.alignments[index]
        return (
            self._upright(resample(scan, self.grid, alignment)),
            self._upright(resample(Volume(field, scan.affine), self.grid, alignment, fill=None)),
        )

    def corrected(self) -> np.ndarray:
        return np.divide(*self.channel(0))

    def shares(self) -> dict[str, np.ndarray]:
        """Each class's map, and the lesion's if one was given."""
        result = self.segmentation
        shares = {name: self.take(share) for name, share in result.shares.items()}
        if "lesion" in result.volumes_ml:
            lesion = self.take(result.labels) == result.codes.get("lesion", LESION_LABEL)
            shares["lesion"] = (lesion & (sum(shares.values()) == 0)).astype(np.float32)
        return shares

    def from_atlas(self, atlas: Atlas, array: np.ndarray) -> np.ndarray:
        """An array on the atlas's grid, as the registration lays it over this slice."""
        transform = self.segmentation.registration.transform
        return self._upright(resample(Volume(array, atlas.grid.affine), self.grid, transform))

    def visible(self) -> np.ndarray:
        """Where a picture may show anything: near the mask, and near where the atlas has a brain.

        The second keeps the face out even when the user's mask takes in the whole head.
        """
        shown = self._near(self.take(self.segmentation.mask), MARGIN_MM)
        if atlas := atlas_of(self.segmentation):
            shown &= self._near(self.from_atlas(atlas, atlas.priors).sum(0) > 0.5, _ATLAS_MARGIN_MM)
        return shown

    def _near(self, region: np.ndarray, mm: float) -> np.ndarray:
        if not region.any():
            return region.copy()
        return ndimage.distance_transform_edt(~region, self.pixel_mm) <= mm

    def _upright(self, slab: np.ndarray) -> np.ndarray:
        return slab.squeeze(self.axis - 3).swapaxes(-1, -2)[..., ::-1, :]


def atlas_of(segmentation: Segmentation) -> Atlas | None:
    if segmentation.registration.transform is None:
        return None
    return load_atlas(segmentation.options.atlas)


def choose(segmentation: Segmentation, depths: Sequence[Sequence[float]]) -> list[list[Slice]]:
    """Axial, coronal and sagittal slices, at these shares of the way through the mask."""
    grid = segmentation.scans[0].grid
    brain = bounding_box(segmentation.mask)
    margins = np.ceil(MARGIN_MM / grid.spacing).astype(int)
    frame = [slice(max(b.start - m, 0), b.stop + m) for b, m in zip(brain, margins, strict=True)]
    planes = []
    for axis, shares in zip((2, 1, 0), depths, strict=True):
        first, stop = brain[axis].start, brain[axis].stop
        indices = (first + int(share * (stop - first)) for share in shares)
        boxes = ((*frame[:axis], slice(i, i + 1), *frame[axis + 1 :]) for i in indices)
        planes.append([Slice(segmentation, axis, box) for box in boxes])
    return planes


def central(segmentation: Segmentation) -> list[Slice]:
    """One slice in each plane; the sagittal one misses the fissure."""
    return [plane[0] for plane in choose(segmentation, ([0.55], [0.5], [0.43]))]


def corrected_sample(segmentation: Segmentation, index: int, slices: Sequence[Slice]) -> np.ndarray:
    """A scan's corrected intensities where these slices cross the mask."""
    return np.concatenate(
        [np.divide(*one.channel(index))[one.take(segmentation.mask)] for one in slices]
    )


def window(values: np.ndarray) -> tuple[float, float]:
    """The intensities to draw as black and white."""
    low, high = np.percentile(values, (0.5, 99.5)) if values.size else (0.0, 1.0)
    span = high - low or abs(high) or 1.0
    black = max(low - span / 4, min(low, 0))
    return float(black), float(low + 1.08 * span)
