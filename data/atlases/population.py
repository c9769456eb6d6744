"""Register label maps to the template, then to their own mean, and average them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from sources import CODES, FIRST_EXTRACRANIAL, codes_of

from mrseg.core.resample import resample, smooth
from mrseg.core.volume import Grid, Volume
from mrseg.registration.demons import (
    Stiffness,
    affine_part,
    at_level,
    coarse_to_fine,
    regridded_shifts,
    warped,
)

# The 1.5 mm lattice through the origin, over the skull and scalp.
GRID = Grid(
    (129, 153, 135),
    np.array([[1.5, 0, 0, -96], [0, 1.5, 0, -129], [0, 0, 1.5, -93], [0, 0, 0, 1]]),
)
_AFFINE_LEVELS = ((6.0, 30, Stiffness(2.0, 0.2)),)
_AFFINE_ROUNDS = 4
_STIFF_MM = 4.0
_LEVELS = ((6.0, 30, Stiffness(distortion=20)), (3.0, 40, Stiffness(distortion=20)))
_LAST_LEVELS = ((3.0, 25, Stiffness(distortion=20)), (1.5, 8, Stiffness(distortion=20)))

# How pale each structure is in the T1 template, from CSF at 0 through cortex at 1 to WM at 2.
_PALLOR = {
    ("WM", "CerebellarWM"): 2.0,
    ("Pallidum", "Brainstem", "VentralDC", "OpticChiasm"): 1.8,
    ("Thalamus",): 1.5,
    ("Putamen",): 1.45,
    ("Caudate", "CerebellarCortex"): 1.15,
    ("Cortex", "Hippocampus", "Amygdala", "Accumbens"): 1.0,
    ("ChoroidPlexus",): 0.5,
}
# Structures that are matched as one map each, once there is a mean to match them to.
_GROUPS = (
    ("LateralVentricle", "InferiorVentricle", "ChoroidPlexus", "ThirdVentricle", "FourthVentricle"),
    ("Thalamus", "Putamen", "Amygdala"),
    ("Caudate", "Pallidum", "Hippocampus", "Brainstem"),
    ("CerebellarCortex", "CerebellarWM"),
    ("SoftTissue", "Marrow", "Eyes"),
)


def _table(names: Sequence[str]) -> np.ndarray:
    return np.isin(np.arange(256), codes_of(*names)).astype(np.float32)


_PALLOR_OF = sum(np.float32(pallor) * _table(names) for names, pallor in _PALLOR.items())
_INTRACRANIAL = ((np.arange(256) > 0) & (np.arange(256) < FIRST_EXTRACRANIAL)).astype(np.float32)


def appearance(pallor: np.ndarray) -> np.ndarray:
    """(3, x, y, z): what a three-tissue model makes of an image of pallor."""
    white = np.clip(pallor - 1, 0, 1)
    return np.stack([0.7 * (np.clip(pallor, 0, 1) - white), 0.7 * white, pallor / 2])


def pallor_of(template: Volume) -> Volume:
    """From a stripped T1 template with no bias field. The quantiles are its tissues'."""
    values = template.data[template.data > 0]
    levels = np.quantile(values, [0.02, 0.38, 0.8])
    return Volume(np.interp(template.data, levels, [0, 1, 2]).astype(np.float32), template.affine)


@dataclass(eq=False)
class Head:
    """One label map, and the way to it from the atlas: along `shifts`, then through `affine`."""

    labels: Volume
    affine: np.ndarray
    shifts: np.ndarray | None = None

    def maps(self, grouped: bool) -> np.ndarray:
        """What is matched, on `GRID`, through the affine alone."""

        def read(table: np.ndarray) -> np.ndarray:
            image = Volume(smooth(table[self.labels.data], 0.75), self.labels.affine)
            return resample(image, GRID, self.affine, fill=None)

        tables = [_INTRACRANIAL, *map(_table, _GROUPS)] if grouped else []
        return np.stack([*appearance(read(_PALLOR_OF)), *map(read, tables)])


def _placed(labels: Volume, target: Volume) -> Head:
    """Match the brains' centres and sizes, then the affine part of a smooth warp."""
    own = (
        np.argwhere(_PALLOR_OF[labels.data] > 0.5) @ labels.affine[:3, :3].T + labels.affine[:3, 3]
    )
    wanted = np.argwhere(target.data[2] > 0.25) @ GRID.affine[:3, :3].T + GRID.affine[:3, 3]
    affine = np.diag([*[np.linalg.norm(own.std(0)) / np.linalg.norm(wanted.std(0))] * 3, 1])
    affine[:3, 3] = own.mean(0) - affine[:3, :3] @ wanted.mean(0)
    head, small = Head(labels, affine), at_level(target, _AFFINE_LEVELS[0][0])
    for _ in range(_AFFINE_ROUNDS):
        shifts = coarse_to_fine(target, head.maps(False), _AFFINE_LEVELS)
        head.affine = head.affine @ affine_part(shifts, small.grid, small.data[2])
    return head


def register(label_maps: Sequence[Volume], pallor: Volume) -> list[Head]:
    """The template's pallor holds the brain in place. The mean adds the nuclei, skull and scalp."""
    anchor = Volume(appearance(resample(pallor, GRID)), GRID.affine)
    heads, mean = [], np.zeros((4 + len(_GROUPS), *GRID.shape), np.float32)
    for labels in label_maps:
        heads.append(head := _placed(labels, anchor))
        maps = head.maps(True)
        head.shifts = coarse_to_fine(anchor, maps[:3], _LEVELS)
        mean += warped(maps, regridded_shifts(head.shifts, GRID.shape)) / len(label_maps)
    mean = (mean + mean[:, ::-1]) / 2
    target = Volume(np.concatenate([anchor.data, mean[3:]]), GRID.affine)
    for head in heads:
        head.shifts = coarse_to_fine(target, head.maps(True), _LAST_LEVELS, head.shifts)
    return heads


def stiffened(heads: Sequence[Head]) -> list[Head]:
    """With smoothed warps, under which a nucleus keeps its shape, whatever edge it shows."""
    return [replace(h, shifts=smooth(h.shifts, _STIFF_MM / GRID.spacing)) for h in heads]


def average(heads: Sequence[Head]) -> dict[str, np.ndarray]:
    """Each structure's probability on `GRID`."""
    row_of = np.zeros(256, np.intp)
    row_of[list(CODES.values())] = np.arange(len(CODES))
    voxels = np.indices(GRID.shape, np.float32).reshape(3, -1)
    sums, columns = np.zeros((len(CODES), voxels.shape[1]), np.float32), np.arange(voxels.shape[1])
    for head in heads:
        matrix = (np.linalg.solve(head.labels.affine, head.affine) @ GRID.affine).astype(np.float32)
        at = matrix[:3, :3] @ (voxels + np.reshape(head.shifts, (3, -1))) + matrix[:3, 3:]
        at = np.clip(at, 0, np.array(head.labels.grid.shape, np.float32)[:, None] - 1.001)
        first = at.astype(np.int16)
        within = at - first
        for corner in product((0, 1), repeat=3):
            step = np.array(corner, np.int16)[:, None]
            weights = np.where(step, within, 1 - within).prod(axis=0)
            sums[row_of[head.labels.data[*(first + step)]], columns] += weights
    return dict(zip(CODES, sums.reshape(-1, *GRID.shape) / len(heads), strict=True))
