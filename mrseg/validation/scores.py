"""How far a segmentation is from the truth."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial import KDTree

from mrseg.core.atlas import TISSUES
from mrseg.core.morphology import pieces
from mrseg.core.threads import parallel_map
from mrseg.core.volume import Grid
from mrseg.io import tsv
from mrseg.validation.truth import Tissues

Row = dict[str, str | float]


def score(found: Tissues, truth: Tissues) -> list[Row]:
    """A row for each tissue, and for any lesions. Both lie on one grid; undefined is NaN.

    Volumes are summed fractions if both have them, and else counts of labels.
    """
    either = (found.labels > 0) | (truth.labels > 0)

    def measure(tissue: str) -> Row:
        ours, true = (one.labels == TISSUES.index(tissue) + 1 for one in (found, truth))
        row: Row = {"tissue": tissue} | overlap(ours, true, truth.grid)
        if found.fractions and truth.fractions:
            row |= _fuzzy(found.fractions[tissue], truth.fractions[tissue], either)
        return row

    rows = parallel_map(measure, TISSUES)
    if found.lesions is not None and truth.lesions is not None:
        rows.append(_score_lesions(found.lesions, truth.lesions, truth.grid))
    return rows


def overlap(ours: np.ndarray, true: np.ndarray, grid: Grid) -> Row:
    """The scores of one mask against another."""
    shared, joint = _count(ours & true), _count(ours | true)
    return {
        "dice": _ratio(2 * shared, shared + joint),
        "jaccard": _ratio(shared, joint),
        "volume_error_percent": 100 * (_ratio(_count(ours), _count(true)) - 1),
        "hausdorff95_mm": hausdorff95(ours, true, grid),
    }


def _fuzzy(ours: np.ndarray, true: np.ndarray, where: np.ndarray) -> Row:
    squares = np.square((ours - true)[where]).sum(dtype=float)
    return {
        "volume_error_percent": 100 * (_ratio(ours.sum(dtype=float), true.sum(dtype=float)) - 1),
        "rmse": math.sqrt(_ratio(squares, _count(where))),
    }


def _score_lesions(ours: np.ndarray, true: np.ndarray, grid: Grid) -> Row:
    """Also lesion by lesion: one is matched if any of its voxels is."""
    found, planted = ours > 0.5, true > 0.5
    own, theirs = pieces(found), pieces(planted)
    hits, confirmed = (len(np.unique(each[found & planted])) for each in (theirs, own))
    return (
        {"tissue": "WMH"}
        | overlap(found, planted, grid)
        | _fuzzy(ours, true, found | planted)
        | {"lesions_found_percent": 100 * _ratio(hits, theirs.max())}
        | {"false_lesions": int(own.max()) - confirmed}
    )


def hausdorff95(one: np.ndarray, other: np.ndarray, grid: Grid) -> float:
    """The larger of the 95th percentiles of the distances from each surface to the other, in mm."""
    if not (one.any() and other.any()):
        return math.nan
    surfaces = _surface(one), _surface(other)
    to_mm = grid.affine[:3, :3].T
    directed = []
    for start, end in (surfaces, surfaces[::-1]):
        distances = np.zeros(np.count_nonzero(start))  # most lie on the other surface
        apart = np.argwhere(start & ~end)
        if len(apart) > 0.04 * len(distances):
            tree = KDTree(np.argwhere(end) @ to_mm, balanced_tree=False, compact_nodes=False)
            distances[: len(apart)] = tree.query(apart @ to_mm)[0]
        directed.append(np.percentile(distances, 95))
    return float(max(directed))


def _surface(region: np.ndarray) -> np.ndarray:
    """The voxels with a face on the outside."""
    padded = np.pad(np.ascontiguousarray(region), 1)
    buried = padded.copy()
    for axis in range(3):
        buried &= np.roll(padded, 1, axis) & np.roll(padded, -1, axis)
    return padded & ~buried


def _count(region: np.ndarray) -> int:
    return int(np.count_nonzero(region))


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom else math.nan


def to_tsv(rows: Sequence[Mapping[str, str | float]]) -> str:
    """Missing and undefined values are n/a, as in BIDS."""
    names = [*max(rows, key=len)]
    cells = (map(row.get, names) for row in rows)
    # A validation's table has no text of the user's, and its stages' names begin with "+".
    return tsv.to_tsv([names, *cells], digits=5, escape="stage" not in names)
