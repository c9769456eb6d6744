"""New and enlarged lesions, between two visits with a FLAIR.

Two maps of lesions differ wherever a voxel is in doubt. So a voxel has turned to lesion only if
the FLAIR has also grown brighter there than it was anywhere within a voxel.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mrseg.core.morphology import pieces
from mrseg.core.resample import resample, shrink, smooth
from mrseg.core.results import Segmentation
from mrseg.core.transform import Transform
from mrseg.core.volume import Grid, Volume, magnified
from mrseg.lesions import tuning

NEW, ENLARGED = 1, 2
_MAD_TO_SD = 1.48


@dataclass(frozen=True, eq=False)
class LesionView:
    """One visit, on a grid that the person's visits share."""

    lesion: np.ndarray  # bool
    white: np.ndarray  # bool: normal WM
    flair: np.ndarray  # 1 in normal WM, and 0 where it shows nothing

    @classmethod
    def of(
        cls, result: Segmentation, grid: Grid, warp: Transform, magnification: float
    ) -> LesionView | None:
        """None without a FLAIR. `grid`, and the `warp` from it to the visit, are magnified."""
        if result.wmh is None or "FLAIR" not in result.contrasts:
            return None
        # The full deformation would follow a growing lesion, and hide it.
        blur, spacing = tuning.CHANGE_WARP_MM, grid.spacing
        stiff = Transform(warp.affine, warp.displacement and shrink(warp.displacement, blur, blur))
        grid, to_scan = magnified(grid, 1 / magnification), stiff.magnified(1 / magnification)
        index, affine = result.contrasts.index("FLAIR"), result.scans[0].affine
        lesion, white = (
            resample(Volume(each, affine), grid, to_scan)
            for each in (result.wmh, result.fractions["WM"])
        )
        to_flair = to_scan.then(result.registration.alignments[index])
        flair = resample(
            Volume(result.corrected(index), result.scans[index].affine), grid, to_flair
        )
        normal = (white - lesion > 0.9) & (flair > 0)
        if not normal.any():
            return None
        flair = smooth(flair, tuning.IMAGE_BLUR_MM / spacing) * (flair > 0)
        return cls(lesion > 0.5, normal, flair / np.median(flair[normal]))


class Growth(NamedTuple):
    labels: np.ndarray  # uint8: `NEW`, or `ENLARGED` where an earlier lesion has spread
    new: int  # how many lesions
    enlarged: int

    @property
    def voxels(self) -> tuple[int, int]:
        """How many are new, and how many enlarged."""
        return int(np.count_nonzero(self.labels == NEW)), int(
            np.count_nonzero(self.labels == ENLARGED)
        )


def growth(before: LesionView, after: LesionView, voxel_ml: float) -> Growth:
    """`voxel_ml` is at an adult human's size."""
    rises = (after.flair - before.flair)[before.white & after.white]
    noise = _MAD_TO_SD * np.median(np.abs(rises)) if len(rises) else 0.0
    at = np.array(np.nonzero(after.lesion & ~before.lesion & (before.flair > 0)))
    steps = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int), [[0, 0, 0]]])
    last = np.array(before.flair.shape)[:, None] - 1
    earlier = np.max([before.flair[*np.clip(at + step[:, None], 0, last)] for step in steps], 0)
    risen = np.zeros_like(after.lesion)
    risen[*at] = after.flair[*at] - earlier > max(tuning.RISE_SD * noise, tuning.LEAST_RISE)

    lesions = pieces(after.lesion)
    count = int(lesions.max()) + 1
    patches = pieces(risen)[risen]
    large = np.bincount(patches)[patches] * voxel_ml >= tuning.LEAST_GROWTH_ML
    grown = np.bincount(lesions[risen][large], minlength=count) > 0
    old = np.bincount(lesions[before.lesion], minlength=count) > 0
    # A new lesion is given whole; an old one, only where it has risen.
    labels = np.where(grown & ~old, NEW, 0).astype(np.uint8)[lesions]
    labels[risen] |= np.uint8(ENLARGED) * (large & old[lesions[risen]])
    return Growth(labels, int((grown & ~old).sum()), int((grown & old).sum()))
