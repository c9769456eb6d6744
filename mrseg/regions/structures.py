"""Dividing each tissue among the atlas's structures of that tissue."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mrseg.core.atlas import Atlas, Structure
from mrseg.core.compiled import kernel
from mrseg.core.resample import interpolate, regridded, resample, shrink, smooth
from mrseg.core.threads import parallel_map, spans
from mrseg.regions import tuning

F32 = np.float32
_PIECE = 1 << 16  # points a task
_SURE = 0.02  # with more prior than this at a point, the far priors would change nothing
_SOLE = 0.99  # a structure with this part of its tissue's far prior has no rival


class Divider:
    """Some of an atlas's structures, packed for the kernel: a row for each code in each tissue."""

    def __init__(self, atlas: Atlas, structures: Sequence[Structure]) -> None:
        parts: dict[tuple[int, int], list[Structure]] = {}
        for each in structures:
            tissue = atlas.tissue_names.index(str(atlas.tissue_of(each)))
            parts.setdefault((tissue, each.code or 0), []).append(each)
        rows = sorted(parts)
        tissues, self.codes = np.array(rows, np.uint16).T
        self.firsts = np.searchsorted(tissues, np.arange(len(atlas.tissues) + 1))
        priors = [atlas.joined(parts[row], margin=1) for row in rows]
        self.priors = np.concatenate([each.data.ravel() for each in priors])
        corners = [[part.start for part in atlas.grid.box_of(each.grid)] for each in priors]
        starts = np.cumsum([0, *(each.data.size for each in priors[:-1])])
        self.boxes = np.column_stack([corners, [each.grid.shape for each in priors], starts])

        sizes = np.ceil(atlas.grid.spacing * atlas.grid.shape / tuning.FAR_MM).astype(int)
        coarse = regridded(atlas.grid, tuple(sizes.tolist()))
        near = np.stack([resample(shrink(each, tuning.FAR_MM), coarse) for each in priors])
        self.far = tuning.FAR_WEIGHT * (smooth(near, 1.0) + 1e-4 * smooth(near, 5.0)) + F32(1e-15)
        self.to_far = (sizes / atlas.grid.shape).astype(F32)
        self.sole = np.full((*coarse.shape, len(atlas.tissues)), -1, np.int64)
        for tissue in np.unique(tissues):
            own = self.far[self.rows_of(tissue)]
            alone = own.max(axis=0) >= _SOLE * own.sum(axis=0)
            self.sole[alone, tissue] = self.firsts[tissue] + own.argmax(axis=0)[alone]

    def rows_of(self, tissue: int) -> slice:
        return slice(*self.firsts[tissue : tissue + 2])

    def divide(
        self, places: np.ndarray, fractions: np.ndarray, tissues: np.ndarray, parcelled: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each tissue's fraction to its structures, as the squares of their priors.

        Parameters
        ----------
        places : (3, point) float32 ndarray
            In the voxels of the atlas's grid.
        fractions : (tissue, point) float32 ndarray
        tissues : (point,) uint8 ndarray
            The tissue whose likeliest structure is the point's label.
        parcelled : (row,) bool ndarray
            The rows whose fractions are kept point by point, and not summed.

        Returns
        -------
        labels : (point,) uint16 ndarray
            The row; one past the last if the tissue has none.
        sums : (row,) ndarray
        kept : (point,) float32 ndarray
        """
        labels = np.full(len(tissues), len(self.codes), np.uint16)
        kept = np.zeros(len(tissues), F32)
        table = self.priors, self.boxes, self.firsts, self.sole, self.to_far, parcelled

        def run(span: tuple[int, int]) -> np.ndarray:
            sums, points = np.zeros(len(self.codes)), np.arange(*span)
            given, found = (places, fractions, tissues), (labels, kept, sums)
            points = points[: _divide(*table, *given, points, np.empty((0, 0), F32), *found)]
            cells = (places[:, points] + F32(0.5)) * self.to_far[:, None] - F32(0.5)
            _divide(*table, *given, points, interpolate(self.far, cells, fill=None), *found)
            return sums

        return labels, np.sum(parallel_map(run, spans(len(tissues), _PIECE)), axis=0), kept


@kernel
def _divide(
    priors: np.ndarray,
    boxes: np.ndarray,
    firsts: np.ndarray,
    sole: np.ndarray,
    to_cells: np.ndarray,
    parcelled: np.ndarray,
    places: np.ndarray,
    fractions: np.ndarray,
    tissues: np.ndarray,
    points: np.ndarray,
    far: np.ndarray,
    labels: np.ndarray,
    kept: np.ndarray,
    sums: np.ndarray,
) -> int:
    """With no `far` priors, the points that need them are moved to the front, and counted."""
    scores, totals = np.zeros(len(boxes)), np.zeros(len(fractions))
    rivals = np.zeros((len(fractions), 2), np.int64)
    cell, waiting = np.zeros(3, np.int64), 0
    for index in range(len(points)):
        point, sure = points[index], True
        for axis in range(3):
            at = int((places[axis, point] + 0.5) * to_cells[axis])
            cell[axis] = min(max(at, 0), sole.shape[axis] - 1)
        for tissue in range(len(fractions)):
            first, stop = firsts[tissue], firsts[tissue + 1]
            if fractions[tissue, point] <= 0 and tissue != tissues[point]:
                stop = first
            elif sole[cell[0], cell[1], cell[2], tissue] >= 0:
                first = sole[cell[0], cell[1], cell[2], tissue]
                stop = first + 1
            rivals[tissue, 0], rivals[tissue, 1], totals[tissue] = first, stop, 0
            for row in range(first, stop):
                prior = 1.0 if stop == first + 1 else 0.0
                if len(far) and not prior:
                    prior = float(far[row, index])
                x = places[0, point] - boxes[row, 0]
                y = places[1, point] - boxes[row, 1]
                z = places[2, point] - boxes[row, 2]
                nx, ny, nz = boxes[row, 3], boxes[row, 4], boxes[row, 5]
                if prior < 1 and 0 < x < nx - 1 and 0 < y < ny - 1 and 0 < z < nz - 1:
                    i, j, k = int(x), int(y), int(z)
                    for corner in range(4):
                        a, b = i + (corner >> 1), j + (corner & 1)
                        at = boxes[row, 6] + (a * ny + b) * nz + k
                        along = priors[at] + (z - k) * (priors[at + 1] - priors[at])
                        prior += along * (1 - abs(x - a)) * (1 - abs(y - b))
                scores[row] = prior * prior
                totals[tissue] += scores[row]
            sure &= stop == first or totals[tissue] > _SURE * _SURE
        if not (sure or len(far)):
            points[waiting] = point
            waiting += 1
            continue
        for tissue in range(len(fractions)):
            best = rivals[tissue, 0]
            for row in range(rivals[tissue, 0], rivals[tissue, 1]):
                part = fractions[tissue, point] * scores[row] / totals[tissue]
                if parcelled[row]:
                    kept[point] += part
                else:
                    sums[row] += part
                if tissue == tissues[point] and scores[row] >= scores[best]:
                    labels[point], best = row, row
    return waiting
