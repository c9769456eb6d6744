"""The table of volumes."""

from __future__ import annotations

import numpy as np

from mrseg.core.results import Measurement, TissueMaps


def measure_volumes(
    maps: TissueMaps, lesion: np.ndarray | None, voxel_ml: float
) -> tuple[Measurement, ...]:
    """Each tissue's volume from its fractions, the lesion's if one was given, and their total.

    `maps` and the boolean `lesion` lie on one grid, whose voxels truly hold `voxel_ml`.
    """
    rows = [Measurement(name, "tissue", n * voxel_ml) for name, n in maps.voxels.items()]
    if lesion is not None:
        rows.append(Measurement("lesion", "lesion", int(np.count_nonzero(lesion)) * voxel_ml))
    return (*rows, Measurement("total", "total", sum(row.ml for row in rows)))
