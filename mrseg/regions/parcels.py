"""Reading a label map of the atlas's space in a scan's grey matter."""

from __future__ import annotations

import numpy as np

from mrseg.core.atlas import Parcellation
from mrseg.core.compiled import kernel
from mrseg.core.threads import parallel_map, spans
from mrseg.core.volume import Grid, Volume, apply_affine

F32 = np.float32


def parcels_at(parcellation: Parcellation, places: np.ndarray, grid: Grid) -> np.ndarray:
    """(point,): the labels at (3, point) places in the voxels of an atlas's `grid`."""
    if parcellation.to_labels is None:
        return labels_at(parcellation.labels, places, grid.affine)
    points = parcellation.to_labels(apply_affine(grid.affine, places))
    return labels_at(parcellation.labels, points, np.eye(4))


def labels_at(labels: Volume, points: np.ndarray, to_world: np.ndarray) -> np.ndarray:
    """The label with most weight among the eight voxels around each of the (3, point) places.

    The (4, 4) `to_world` takes those to the map's world. 0 wins only where there is no other,
    and beyond the map.
    """
    places = apply_affine(np.linalg.solve(labels.affine, to_world).astype(F32), points)
    places, data = np.ascontiguousarray(places, F32), np.ascontiguousarray(labels.data, np.uint16)
    found = np.zeros(places.shape[1], np.uint16)
    parallel_map(lambda span: _vote(data, places, *span, found), spans(len(found), 1 << 16))
    return found


@kernel
def _vote(labels: np.ndarray, places: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    codes, weights = np.zeros(8, np.uint16), np.zeros(8, F32)
    nx, ny, nz = labels.shape
    for point in range(start, stop):
        x, y, z = places[0, point], places[1, point], places[2, point]
        i, j, k = int(np.floor(x)), int(np.floor(y)), int(np.floor(z))
        x, y, z, count = x - i, y - j, z - k, 0
        for corner in range(8):
            a, b, c = corner >> 2, corner >> 1 & 1, corner & 1
            if 0 <= i + a < nx and 0 <= j + b < ny and 0 <= k + c < nz:
                code, slot = labels[i + a, j + b, k + c], 0
                while slot < count and codes[slot] != code:
                    slot += 1
                if slot == count:
                    codes[slot], weights[slot], count = code, 0, count + 1
                weights[slot] += (x if a else 1 - x) * (y if b else 1 - y) * (z if c else 1 - z)
        most = F32(0)
        for slot in range(count):
            if codes[slot] and weights[slot] > most:
                out[point], most = codes[slot], weights[slot]
