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


class Divider:
    """Some of an atlas's structures, packed for the kernel."""

    def __init__(self, atlas: Atlas, structures: Sequence[Structure]) -> None:
        def tissue(each: Structure) -> int:
            return atlas.tissue_names.index(str(atlas.tissue_of(each)))

        structures = sorted(structures, key=tissue)
        self.codes = np.array([each.code or 0 for each in structures], np.uint16)
        self.firsts = np.searchsorted(
            [tissue(each) for each in structures], np.arange(len(atlas.tissues) + 1)
        )
        crops = [np.pad(each.prior.data, 1) for each in structures]
        self.priors = np.concatenate([each.ravel() for each in crops], dtype=F32)
        starts = np.cumsum([0, *(each.size for each in crops)])
        corners = [[p.start - 1 for p in atlas.grid.box_of(each.prior.grid)] for each in structures]
        self.boxes = np.column_stack([corners, [each.shape for each in crops], starts[:-1]])

        sizes = np.ceil(atlas.grid.spacing * atlas.grid.shape / tuning.FAR_MM).astype(int)
        coarse = regridded(atlas.grid, tuple(sizes.tolist()))
        far = np.stack([resample(shrink(each.prior, tuning.FAR_MM), coarse) for each in structures])
        self.far = tuning.FAR_WEIGHT * (smooth(far, 1.0) + 1e-4 * smooth(far, 5.0)) + F32(1e-15)
        self.to_far = (sizes / atlas.grid.shape).astype(F32)[:, None]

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
        parcelled : (structure,) bool ndarray
            The structures whose fractions are kept point by point, and not summed.

        Returns
        -------
        labels : (point,) uint16 ndarray
            The structure's place in `codes`; past their end if the tissue has none.
        sums : (structure,) ndarray
        kept : (point,) float32 ndarray
        """
        labels = np.full(len(tissues), len(self.codes), np.uint16)
        kept = np.zeros(len(tissues), F32)
        table = self.priors, self.boxes, self.firsts, parcelled

        def run(span: tuple[int, int]) -> np.ndarray:
            sums, points = np.zeros(len(self.codes)), np.arange(*span)
            given, found = (places, fractions, tissues), (labels, kept, sums)
            points = points[: _divide(*table, *given, points, np.empty((0, 0), F32), *found)]
            far = interpolate(
                self.far, (places[:, points] + F32(0.5)) * self.to_far - F32(0.5), fill=None
            )
            _divide(*table, *given, points, far, *found)
            return sums

        return labels, np.sum(parallel_map(run, spans(len(tissues), _PIECE)), axis=0), kept


@kernel
def _prior_at(priors: np.ndarray, boxes: np.ndarray, row: int, x: F32, y: F32, z: F32) -> F32:
    x, y, z = x - F32(boxes[row, 0]), y - F32(boxes[row, 1]), z - F32(boxes[row, 2])
    nx, ny, nz = boxes[row, 3], boxes[row, 4], boxes[row, 5]
    if not (0 < x < nx - 1 and 0 < y < ny - 1 and 0 < z < nz - 1):
        return F32(0)
    i, j, k = int(x), int(y), int(z)
    x, y, z = x - F32(i), y - F32(j), z - F32(k)
    first, total = boxes[row, 6] + (i * ny + j) * nz + k, F32(0)
    for corner in range(4):
        a, b = corner >> 1, corner & 1
        at = np.uint64(first + (a * ny + b) * nz)
        along = priors[at] + z * (priors[at + np.uint64(1)] - priors[at])
        total += along * (x if a else F32(1) - x) * (y if b else F32(1) - y)
    return total


@kernel
def _divide(
    priors: np.ndarray,
    boxes: np.ndarray,
    firsts: np.ndarray,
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
    waiting = 0
    for index in range(len(points)):
        point, sure = points[index], True
        x, y, z = places[0, point], places[1, point], places[2, point]
        for tissue in range(len(fractions)):
            totals[tissue] = 0
            if fractions[tissue, point] > 0 or tissue == tissues[point]:
                for row in range(firsts[tissue], firsts[tissue + 1]):
                    prior = float(_prior_at(priors, boxes, row, x, y, z))
                    scores[row] = (prior + (far[row, index] if len(far) else 0)) ** 2
                    totals[tissue] += scores[row]
                sure &= totals[tissue] > _SURE * _SURE
        if not (sure or len(far)):
            points[waiting] = point
            waiting += 1
            continue
        for tissue in range(len(fractions)):
            if totals[tissue] > 0:
                best = firsts[tissue]
                for row in range(firsts[tissue], firsts[tissue + 1]):
                    if scores[row] > 0:
                        part = fractions[tissue, point] * scores[row] / totals[tissue]
                        if parcelled[row]:
                            kept[point] += part
                        else:
                            sums[row] += part
                        if scores[row] > scores[best]:
                            best = row
                if tissue == tissues[point]:
                    labels[point] = best
    return waiting
