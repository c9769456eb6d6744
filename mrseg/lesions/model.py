"""The lesion class against normal WM, GM and the ventricles' walls. Arrays in, arrays out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mrseg.core.resample import smooth
from mrseg.core.volume import Grid
from mrseg.lesions import tuning
from mrseg.lesions.looks import Brightness, Wetness
from mrseg.lesions.priors import Priors

F32 = np.float32


@dataclass(frozen=True, eq=False)
class Evidence:
    """(point,) densities. Those of normal tissue are times their priors."""

    normal: np.ndarray
    wall: np.ndarray  # the part of `normal` that is WM mixed with a ventricle's fluid
    lesion: np.ndarray
    faint: np.ndarray  # wet WM that is not bright


@dataclass(frozen=True, eq=False)
class Classes:
    """(point,) parts of a voxel, from 0 to 1."""

    lesion: np.ndarray
    white: np.ndarray  # to be counted as WM: the lesion, and wet WM that is not bright
    wall: np.ndarray  # of its GM: what is WM mixed with a ventricle's fluid


class Neighbourhood:
    """Local means over scattered points, taken on a coarse grid."""

    def __init__(self, indices: np.ndarray, grid: Grid) -> None:
        """`indices` are (3, point), in the voxels of `grid`."""
        steps = np.maximum(np.rint(tuning.NEARBY_MM / 1.5 / grid.spacing), 1).astype(int)
        self.shape = tuple(-(-np.array(grid.shape) // steps))
        self.voxel_ml = grid.voxel_ml
        self.cells = np.ravel_multi_index(tuple(indices // steps[:, None]), self.shape)
        self.sigma, self.size = tuning.NEARBY_MM / (steps * grid.spacing), int(steps.prod())

    def mean(self, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(self.cells, values / self.size, np.prod(self.shape))
        return smooth(sums.reshape(self.shape), self.sigma).ravel()[self.cells]


def _step(values: np.ndarray, at: float, width: float) -> np.ndarray:
    """A logistic step from 0 to 1."""
    return F32(0.5) + F32(0.5) * np.tanh((values - F32(at)) / F32(2 * width))


def _no_brighter(values: np.ndarray, level: np.ndarray | float, spread: float) -> np.ndarray:
    """Student's t with 8 degrees of freedom above the level, and flat below: fluid only darkens."""
    excess = np.maximum(values - level, 0) / F32(spread)
    return (1 + excess * excess / 8) ** F32(-4.5)


def classify(
    priors: Priors, wet: Wetness | None, bright: Brightness | None, around: Neighbourhood
) -> Classes:
    """One of `wet` and `bright` must be given."""
    evidence = weigh(priors, wet, bright)
    lesion, faint = posteriors(evidence, priors, around)
    part = within_half_maximum(_sure(lesion), bright, around) if bright else _sure(lesion)
    return Classes(part, _sure(lesion + faint), _sure(evidence.wall / evidence.normal))


def _sure(posterior: np.ndarray) -> np.ndarray:
    """Many faint chances would add up to millilitres in a healthy brain."""
    low, high = tuning.SURE_FROM
    return np.clip((posterior - F32(low)) / F32(high - low), 0, 1)


def weigh(priors: Priors, wet: Wetness | None, bright: Brightness | None) -> Evidence:
    """The evidence of each point's own intensities."""
    white, grey, wall = priors.white + F32(0.02), priors.grey, priors.wall
    wetness = lesion = pale = np.zeros_like(white)
    if wet:
        wetness, spread = np.maximum(wet.values, 0), wet.spread
        white *= np.exp(-0.5 * np.minimum(wetness / spread, 12) ** 2) / (
            2.5 * spread
        ) + 0.3 * np.exp(-6 * wetness)
        mixed = _step(wetness, 0.1, 0.1)
        grey = grey * F32(0.6) * mixed
        wall = wall * mixed + 3 * (priors.ventricle + F32(0.01)) * _step(wetness, 1.6, 0.1)
        lesion = _step(wetness, tuning.LESION_WETNESS, 1 / 12) * np.exp(1 - np.maximum(wetness, 1))
        pale = F32(tuning.PALE_LESION) * (wetness < 1)
    faint = np.zeros_like(white)
    if bright:
        values, spread = bright.values, bright.spread
        # Where fluid is bright, so is whatever holds some, or lies beside it in a blurred scan.
        fluid = np.maximum(wetness - 1, 0) + np.minimum(priors.wall, 1)
        glow = F32(max(bright.fluid - 1, 0))
        white = white * _no_brighter(values, 1 + glow * fluid, spread)
        grey = grey * _no_brighter(values, bright.grey + glow * fluid, bright.grey_spread)
        wall = wall * _no_brighter(
            values, 1 + glow * (fluid + wetness / 2), tuning.WALL_SPREAD * spread
        )
        shown = _step(values, 1 + tuning.BRIGHT_SPREADS * spread, 0.4 * spread)
        faint = F32(tuning.FAINT_LESION) * lesion * (1 - shown) * (values > 0)
        seen = F32(tuning.BRIGHT_DENSITY) * shown * (lesion + pale if wet else 1)
        lesion = np.where(values > 0, seen, lesion)
    return Evidence(white + grey + wall + F32(1e-20), wall, lesion, faint)


def posteriors(
    evidence: Evidence, priors: Priors, around: Neighbourhood
) -> tuple[np.ndarray, np.ndarray]:
    """The (point,) posteriors of lesion and of faint lesion.

    The prior is the atlas's times the person's load, plus a part for the lesion nearby. Each
    round estimates both from the last one's posterior.
    """
    prior = priors.lesion * F32(tuning.FIRST_LOAD)
    for remaining in reversed(range(tuning.ROUNDS + 1)):
        scale = prior / (evidence.normal + prior * (evidence.lesion + evidence.faint))
        lesion = scale * evidence.lesion
        if remaining:
            load = tuning.LEAST_LOAD + lesion.sum(dtype=float) * around.voxel_ml / tuning.USUAL_ML
            nearby = F32(tuning.NEARBY_WEIGHT) * around.mean(lesion * lesion)
            prior = priors.lesion * F32(load) + priors.white * nearby
    return lesion, scale * evidence.faint


def within_half_maximum(
    lesion: np.ndarray, bright: Brightness, around: Neighbourhood
) -> np.ndarray:
    """A very bright lesion shows in voxels that it barely touches: count only its part of them."""
    excess = np.maximum(bright.values - 1, 0)
    weights = (lesion * excess) ** 2
    peak = around.mean(weights * excess) / (around.mean(weights) + F32(1e-9))
    return np.where(bright.values > 0, np.minimum(lesion, excess / (peak + F32(1e-6))), lesion)
