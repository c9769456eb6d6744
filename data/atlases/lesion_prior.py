"""Where white-matter lesions lie: those of multiple sclerosis, and those of age."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from population import GRID

from mrseg.core.resample import resample, smooth
from mrseg.core.transform import Transform
from mrseg.core.volume import Volume
from mrseg.lesions.tuning import LEAST_PRIOR

_BLUR_MM = 2.25
_AGE_WEIGHT = 0.03  # that map runs from 0 to 1, and is no probability
_SEPTUM_MM = 6  # it has a lateral ventricle this near on both sides


def lesion_prior(
    masks: Sequence[Volume], age: Volume, priors: dict[str, np.ndarray], to_space: Transform
) -> np.ndarray:
    """On the atlas's grid. The septum and the hypothalamus, bright in any FLAIR, get none."""
    shares = np.mean(
        [resample(Volume(smooth(m.data, 0.6), m.affine), GRID, to_space) for m in masks], axis=0
    )
    prior = smooth(shares, _BLUR_MM / GRID.spacing) + _AGE_WEIGHT * resample(age, GRID, to_space)
    prior = (prior + prior[::-1]) / 2 + LEAST_PRIOR
    steps = range(round(_SEPTUM_MM / GRID.spacing[0]) + 1)
    left, right = (
        np.max([np.roll(priors[f"{side}LateralVentricle"], way * step, 0) for step in steps], 0)
        for side, way in (("Left", 1), ("Right", -1))
    )
    septum = np.clip(3 * smooth(np.minimum(left, right), 0.7), 0, 1)
    hypothalamus = np.clip(8 * smooth(priors["ThirdVentricle"], _BLUR_MM / GRID.spacing), 0, 1)
    prior *= (1 - septum) * (1 - hypothalamus)
    white = sum(prior for name, prior in priors.items() if name.endswith(("WM", "DC", "Brainstem")))
    return prior * (smooth(white, _BLUR_MM / GRID.spacing) > 0.01)
