"""White-matter lesions for the phantom: caps round the ventricles, and spots in the deep WM."""

from __future__ import annotations

import numpy as np
from scipy import ndimage, optimize

from mrseg.core.volume import Grid
from mrseg.errors import OptionError

_DEEP_SPOTS = 12
_SPOT_SIZES = (0.5, 1.2)  # of the caps' depth
_FROM_CORTEX_MM = 3.0
_PATCH_MM, _PATCHINESS = 8.0, 0.7


def plant(
    white: np.ndarray, ventricles: np.ndarray, grid: Grid, ml: float, random: np.random.Generator
) -> np.ndarray:
    """(x, y, z) float32: the part of each voxel that is lesion, within `white`; `ml` in all.

    `white` is WM's fraction, and `ventricles` a mask. Caps and spots grow until they are enough.
    """

    def mm_from(region: np.ndarray) -> np.ndarray:
        return ndimage.distance_transform_edt(~region, grid.spacing)

    from_ventricles = mm_from(ventricles)
    depth = mm_from((white < 0.5) & (from_ventricles > _FROM_CORTEX_MM + grid.spacing.max()))
    allowed = (white > 0) & (depth > _FROM_CORTEX_MM)
    room = int(white[allowed].sum() * grid.voxel_ml)
    if not 0 < ml < room:
        raise OptionError(f"cannot plant {ml:g} ml of lesions: choose from 0 to under {room}")
    points = np.argwhere(allowed) * grid.spacing
    patches = ndimage.gaussian_filter(
        random.standard_normal(grid.shape, np.float32), _PATCH_MM / grid.spacing
    )
    # For each seed: how far each point is from it, and how fast it grows there.
    distances = [from_ventricles[allowed]]
    rates = [1 + _PATCHINESS * np.tanh(patches[allowed] / patches.std())]
    is_deep = (distances[0] > 15) & (distances[0] < 35) & (depth[allowed] > 5)
    for centre in random.permutation(points[is_deep])[:_DEEP_SPOTS]:
        distances.append(np.linalg.norm(points - centre, axis=1))
        rates.append(random.uniform(*_SPOT_SIZES))

    def fractions(reach: float) -> np.ndarray:
        inside = np.max([reach * rate - mm for mm, rate in zip(distances, rates, strict=True)], 0)
        return white[allowed] * np.clip(inside / grid.spacing.mean(), 0, 1)

    reach = optimize.brentq(lambda mm: fractions(mm).sum() * grid.voxel_ml - ml, 0, 1000, xtol=1e-4)
    lesions = np.zeros_like(white)
    lesions[allowed] = fractions(reach)
    return lesions
