"""The atlas is its own mirror image, so that it favours neither side of a head."""

from __future__ import annotations

import numpy as np
from population import GRID

from mrseg.core.resample import resample, shrink
from mrseg.core.transform import Transform
from mrseg.core.volume import Grid, Volume
from mrseg.registration.demons import Stiffness, coarse_to_fine

_LEVELS = ((4.0, 30, Stiffness(1.3)), (2.0, 40, Stiffness(1.3)), (1.0, 10, Stiffness(1.5, 0.15)))
_FIELD_MM, _FIELD_BLUR_MM = 3.0, 1.5


def halfway(template: Volume) -> Transform:
    """From the template's world to the symmetric one, midway between it and its mirror image."""
    image = (template.data / np.quantile(template.data[template.data > 0], 0.8))[None]
    shifts = coarse_to_fine(Volume(image, template.affine), image[:, ::-1], _LEVELS)
    on_grid = Volume(resample(Volume(shifts / 2, template.affine), GRID), GRID.affine)
    return Transform(np.eye(4), shrink(on_grid, _FIELD_MM, _FIELD_BLUR_MM))


def symmetric_template(template: Volume, from_space: Transform) -> Volume:
    to_space, grid = from_space.inverse(), template.grid
    mirrored = Grid(grid.shape, np.diag([-1, 1, 1, 1]) @ grid.affine)
    sides = [to_space.resample(template, each, fill=None) for each in (grid, mirrored)]
    return Volume(np.mean(sides, axis=0), template.affine)


def symmetric_priors(priors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The mean of each prior on `GRID` and the mirror image of its other side's."""

    def other(name: str) -> str:
        return name.replace("Left", "Right") if "Left" in name else name.replace("Right", "Left")

    return {name: (prior + priors[other(name)][::-1]) / 2 for name, prior in priors.items()}
