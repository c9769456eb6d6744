"""Where a header puts its voxels, and the reordering between a file's axes and RAS."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation, ornt_transform
from nibabel.spatialimages import HeaderDataError

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
_LARGEST_VOXEL_MM = 100
_FORMS_AGREE_MM = 0.1


@dataclass(frozen=True, eq=False)
class Placement:
    affine: np.ndarray  # in mm
    oriented: bool = True
    notes: tuple[str, ...] = ()


def unoriented(affine: np.ndarray) -> Placement:
    note = "the header has no orientation, so left and right are unknown"
    return Placement(affine, oriented=False, notes=(note,))


def place(header: Any, affine: np.ndarray | None = None) -> Placement:
    """Follow nibabel: the sform, else the qform. `affine` is that of an image in memory."""
    is_nifti = isinstance(header, nib.Nifti1Header)
    if not is_nifti and isinstance(header, nib.AnalyzeHeader):
        return unoriented(header.get_base_affine())
    affine = np.array(header.get_best_affine() if affine is None else affine, np.float64)
    if not is_nifti:
        return Placement(affine)
    notes = []
    unit = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    if unit > 1 and unit * np.abs(affine[:3, :3]).max() > _LARGEST_VOXEL_MM:
        unit = 1.0
        notes.append("the header says metres, but its sizes only make sense as mm")
    if header["sform_code"] and header["qform_code"]:
        notes += _disagreement(header, unit)
    affine[:3] *= unit
    if not header["sform_code"] and not header["qform_code"]:
        return unoriented(affine)
    return Placement(affine, notes=tuple(notes))


def _disagreement(header: Any, unit: float) -> list[str]:
    try:
        qform, sform = header.get_qform(), header.get_sform()
    except (ValueError, HeaderDataError):
        return ["the qform is invalid; the sform was used"]
    corners = [(*corner, 1) for corner in product(*((0, n - 1) for n in header["dim"][1:4]))]
    gap = unit * np.linalg.norm((qform - sform) @ np.transpose(corners), axis=0).max()
    if gap <= _FORMS_AGREE_MM:
        return []
    mirrored = np.linalg.det(qform) * np.linalg.det(sform) < 0
    how = "about left and right" if mirrored else f"by up to {gap:.1f} mm"
    return [f"the qform and sform disagree {how}; the sform was used"]


def skew(affine: np.ndarray) -> float:
    """The largest cosine between two voxel axes: 0 without shear."""
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return float(np.abs(axes.T @ axes - np.eye(3)).max())


def is_degenerate(affine: np.ndarray) -> bool:
    """Whether the voxels have no volume, or next to none for their edges' lengths."""
    if not np.isfinite(affine).all():
        return True
    edges = np.linalg.norm(affine[:3, :3], axis=0)
    return bool(abs(np.linalg.det(affine[:3, :3])) <= 0.1 * edges.prod())


def to_ras(data: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A view with the axes closest to RAS, and its affine."""
    orientation = io_orientation(affine)
    return apply_orientation(data, orientation), affine @ inv_ornt_aff(orientation, data.shape)


def from_ras(data: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """A view of RAS-ordered data in the axis order of the file that had `affine`."""
    ras = io_orientation(np.eye(4))
    return apply_orientation(data, ornt_transform(ras, io_orientation(affine)))
