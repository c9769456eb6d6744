"""Rigid alignment of a further scan of the same head to the first."""

from __future__ import annotations

import numpy as np

from mrseg.air import quieted
from mrseg.errors import InputError
from mrseg.registration.affine import levelled
from mrseg.resample import resample, shrink, smooth
from mrseg.volume import Scan, Volume

_BINS = 24
_NEGLIGIBLE = 0.35  # of a voxel: interpolating would blur more than the shift does
_RELATED = 0.04  # the least share of the first scan's entropy that an aligned scan explains


def information(fixed: Volume, region: np.ndarray, moving: Volume, pose: np.ndarray) -> float:
    """Mutual information where both scans see `region`, as a share of the fixed one's entropy."""
    values = resample(moving, fixed.grid, pose, fill=np.nan)
    seen = region & ~np.isnan(values)
    if seen.sum() < 0.1 * region.sum():
        return 0.0
    joint = np.histogram2d(fixed.data[seen], values[seen], _BINS)[0] / seen.sum()
    own, other, both = (
        -np.sum(shares[shares > 0] * np.log(shares[shares > 0]))
        for shares in (joint.sum(axis=1), joint.sum(axis=0), joint)
    )
    return float((own + other - both) / max(own, 1e-6))


def _centre_of_mass(image: Volume) -> np.ndarray:
    voxels = np.indices(image.grid.shape).reshape(3, -1)
    return image.affine @ [*np.average(voxels, axis=1, weights=image.data.ravel() + 1e-9), 1]


def _largest_shift(pose: np.ndarray, image: Volume, region: np.ndarray) -> float:
    voxels = np.argwhere(region)
    points = np.column_stack([voxels, np.ones(len(voxels))]) @ image.affine.T
    return float(np.linalg.norm(points @ (pose - np.eye(4)).T, axis=1).max())


def levels_of(scan: Volume) -> list[Volume]:
    """The scan at 6, 3.5 and 2 mm."""
    fine = shrink(quieted(scan), 2.0)
    return [levelled(shrink(fine, 6.0)), levelled(shrink(fine, 3.5)), fine]


def align(
    first: Scan, pyramid: list[Volume], other: Scan, guess: np.ndarray | None = None
) -> np.ndarray:
    """The rigid motion from the first scan's world to the other's.

    `pyramid` is `levels_of(first)`. The headers are tried, and `guess` or the centres of mass.
    """
    from mrseg.registration.itk import maximise_information

    head = Volume(smooth(pyramid[0].data, 1.0), pyramid[0].affine)
    levels = [
        (fixed, resample(head, fixed.grid) > 0.4, moving)
        for fixed, moving in zip(pyramid, levels_of(other), strict=True)
    ]
    if guess is None:
        guess = np.eye(4)
        guess[:3, 3] = (_centre_of_mass(levels[0][2]) - _centre_of_mass(pyramid[0]))[:3]
    poses = [
        maximise_information(levels[:1], start, rigid=True, samples=3000, first_step=0.7)
        for start in (np.eye(4), guess)
    ]
    pose = max(poses, key=lambda candidate: information(*levels[1], candidate))
    pose = maximise_information(levels[1:], pose, rigid=True, samples=8000)
    if information(*levels[1], pose) < _RELATED:
        raise InputError(
            f"{other.source.name}: cannot be aligned with {first.source.name}; "
            "give scans of one head, or segment them separately"
        )
    same_grid = first.grid.shape == other.grid.shape and np.allclose(
        first.affine, other.affine, atol=1e-3
    )
    small = _largest_shift(pose, *levels[0][:2]) < _NEGLIGIBLE * max(first.grid.spacing.min(), 1)
    return np.eye(4) if same_grid and small else pose
