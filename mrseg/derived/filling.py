"""A scan with its lesions painted over as normal WM, for tools that have no class for them."""

from __future__ import annotations

import numpy as np

from mrseg.core import freesurfer as fs
from mrseg.core.morphology import dilated
from mrseg.core.resample import resample, smooth
from mrseg.core.results import Segmentation
from mrseg.core.volume import Volume, bounding_box
from mrseg.derived.regions import has_codes
from mrseg.errors import InputError

_LEAST_LESION = 0.1  # of a voxel that is mostly WM: its faint rim would show as a ring
_NORMAL = 0.8  # of a voxel: the least WM in one that is copied from
# Normal WM's level is its mean at the first of these distances at which there is any.
_LEVEL_MM, _FURTHER_WEIGHT = (4.0, 16.0), 1e-3
_SHIFTS_MM = np.geomspace(3, 40, 200)
_SEED = 0


def filled_scan(segmentation: Segmentation, index: int = 0) -> np.ndarray:
    """One scan on its own grid. All but its found and masked lesions is as it was read."""
    scan, field = segmentation.scans[index], segmentation.fields[index]
    filled = (scan.data if scan.original is None else scan.original).copy(order="K")
    lesion, normal = _lesion_and_normal(segmentation, index)
    if not lesion.any():
        return filled
    if not normal.any():
        raise InputError(f"{scan.source.name}: shows no normal WM to fill its lesions from")
    assert segmentation.atlas
    box = bounding_box(lesion | normal)
    lesion, normal, field = lesion[box], normal[box], field[box]
    corrected = np.where(normal, filled[box] / field, 0)
    spacing = scan.grid.spacing * segmentation.atlas.magnification
    level = _level(corrected, normal, spacing)
    texture = (corrected - level)[*_donors(lesion, normal, spacing)]
    values = (level[lesion] + texture) * field[lesion]
    if filled.dtype.kind != "f":
        values = np.rint(values).clip(np.iinfo(filled.dtype).min, np.iinfo(filled.dtype).max)
    filled[box][lesion] = values
    return filled


def _lesion_and_normal(segmentation: Segmentation, index: int) -> tuple[np.ndarray, np.ndarray]:
    """On that scan's grid: the voxels to fill, and those to fill them from."""
    white, regions, atlas = segmentation.fractions["WM"], segmentation.regions, segmentation.atlas
    lesion = np.zeros_like(white, bool)
    if segmentation.wmh is not None:
        lesion |= (segmentation.wmh > _LEAST_LESION) & (white > 0.5)
    if segmentation.lesion_mask is not None:
        lesion |= segmentation.lesion_mask
    normal = (white > _NORMAL) & ~dilated(lesion | (white < 0.5), 1)
    if regions and atlas and atlas.freesurfer:
        normal &= ~has_codes(regions.labels, fs.DEEP_GM)
    if index:
        scan, back = (
            segmentation.scans[index],
            segmentation.registration.alignments[index].inverse(),
        )
        both = Volume(np.stack([lesion, normal], dtype=np.float32), segmentation.scans[0].affine)
        in_lesion, in_normal = resample(both, scan.grid, back)
        lesion, normal = in_lesion > 0.25, in_normal > _NORMAL
    return lesion, normal & (segmentation.scans[index].data > 0)


def _level(values: np.ndarray, normal: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Everywhere, the mean of the `normal` values nearby. The others are 0."""
    mean = values[normal].mean()
    both = np.stack([values / mean, normal], dtype=np.float32)
    sums = sum(_FURTHER_WEIGHT**n * smooth(both, mm / spacing) for n, mm in enumerate(_LEVEL_MM))
    total, weight = np.add(sums, _FURTHER_WEIGHT ** (len(_LEVEL_MM) + 1))
    return mean * total / weight


def _donors(lesion: np.ndarray, normal: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """(3, voxel): a normal voxel near each of the lesion's.

    All try the same shifts, so that neighbours copy neighbours and the noise keeps its grain.
    """
    random, points = np.random.default_rng(_SEED), np.argwhere(lesion)
    donors, waiting = random.choice(np.argwhere(normal), len(points)), np.arange(len(points))
    for mm in _SHIFTS_MM:
        tried = points[waiting] + np.rint(random.normal(0, mm, 3) / spacing).astype(int)
        served = ((tried >= 0) & (tried < normal.shape)).all(axis=1)
        served[served] = normal[*tried[served].T]
        donors[waiting[served]], waiting = tried[served], waiting[~served]
    return donors.T
