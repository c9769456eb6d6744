"""A coarse model of the whole head: a mixture with non-brain classes, a bias field and a warp.

It is fitted in the atlas's world, where the affine transform has put the scan, so that neither
its cost nor its behaviour depends on the scan's voxels or pose.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mrseg.atlas import Atlas, AtlasTransform
from mrseg.errors import NotABrainError
from mrseg.masking import warp
from mrseg.mixture.bias import BiasField, Polynomials
from mrseg.mixture.components import Components
from mrseg.mixture.em import fit
from mrseg.mixture.estimators import MaximumLikelihood
from mrseg.mixture.prior import SpatialPrior
from mrseg.mixture.sweep import class_shares
from mrseg.resample import resample, sample, shrink, smooth
from mrseg.volume import Grid, Volume, bounding_box

# Grid spacing and the warp's reach in mm, then rounds of fitting, and warp steps after each.
_LEVELS = ((4.5, 9.0, 2, 4), (3.0, 6.0, 2, 3))
_SURROUNDINGS = {"skull": 2, "scalp": 3, "air": 1}  # Gaussians for each
_BIAS_DEGREE = 3
_SAMPLE = 12_000
_DOUBT = 0.06  # the share of each prior that is spread over the other classes


@dataclass(frozen=True, eq=False)
class Head:
    """What was found. Its volumes lie in the scan's world."""

    transform: AtlasTransform
    gain: Volume  # the scan times this has no bias, and the units of `components`
    components: Components  # their groups are the atlas's classes, then its surroundings
    stray: float  # the share of the fitted voxels that is not brain


class Layers:
    """The atlas's classes and their surroundings, which sum to 1, around the skull's cavity."""

    def __init__(self, atlas: Atlas) -> None:
        inside = atlas.priors.sum(axis=0)
        if set(_SURROUNDINGS) <= set(atlas.regions):
            outside = [atlas.regions[name] for name in _SURROUNDINGS]
            self.gaussians = list(_SURROUNDINGS.values())
        else:
            outside, self.gaussians = [1 - inside], [4]
        self.classes = len(atlas.classes)
        self.solid = [index for index, name in enumerate(atlas.classes) if name != "CSF"]
        box = bounding_box(inside > 0.5, int(14 / atlas.grid.spacing.min()))
        whole = Volume(np.stack([*atlas.priors, *outside]), atlas.grid.affine)
        self.maps = shrink(whole.crop(box), 2.0, 1.2)
        self.levels = [shrink(self.maps, spacing) for spacing, *_ in _LEVELS]


@lru_cache(maxsize=2)
def layers_of(atlas: Atlas) -> Layers:
    return Layers(atlas)


class _Level:
    """The scan's voxels near the brain, on one coarse grid."""

    def __init__(
        self, image: Volume, usable: Volume | None, maps: Volume, layers: Layers, closed: bool
    ) -> None:
        self.grid, self.layers, self.closed = maps.grid, layers, closed
        values = resample(image, self.grid, fill=np.nan)
        self.seen = ~np.isnan(values)
        near = smooth(maps.data[: layers.classes].sum(axis=0), 8 / self.grid.spacing) > 0.1
        self.fitted = near & self.seen
        if usable is not None:
            state = resample(usable, self.grid, fill=None)
            self.seen &= state > -0.1
            self.fitted &= state > 0.9
        if np.count_nonzero(self.fitted) < 200:
            raise NotABrainError("the scan, or its mask, holds too little of a brain to segment")
        self.points = np.flatnonzero(self.fitted)
        self.values = values.reshape(1, -1)[:, self.points]
        self.some = np.random.default_rng(0).permutation(len(self.points))[:_SAMPLE]

    def doubted(self, priors: np.ndarray) -> np.ndarray:
        """Priors at the points, such that any tissue can be anywhere in the skull."""
        priors = priors.reshape(len(priors), -1).take(self.points, axis=1)
        for part in (priors[: self.layers.classes], priors[self.layers.classes :]):
            part += _DOUBT * (part.mean(axis=0) - part)
        return priors + 1e-3

    def posteriors(self, priors: np.ndarray, shares: np.ndarray) -> tuple[Volume, np.ndarray]:
        """The maps that the warp matches: the atlas's, and the scan's."""
        classes = self.layers.classes
        found = np.where(self.seen & self.closed, 0, priors[:classes])
        found.reshape(classes, -1)[:, self.points] = shares[:classes]
        atlas, scan = (
            maps[self.layers.solid]
            if self.closed  # stripping may or may not have left the outer CSF
            else np.concatenate([maps[self.layers.solid], maps[:classes].sum(0, keepdims=True)])
            for maps in (priors, found)
        )
        return Volume(atlas, self.grid.affine), scan


def _start(values: np.ndarray, priors: np.ndarray, layers: Layers) -> Components:
    """A Gaussian for each class where its prior is sure; several at quantiles for the others."""
    order = np.argsort(values, kind="stable")
    means, variances, groups = [], [], []
    for group, count in enumerate([1] * layers.classes + layers.gaussians):
        weights = np.cumsum(priors[group, order].astype(float) ** 4)
        quantiles = (np.arange(count)[:, None] + [0.25, 0.5, 0.75]) / count
        low, middle, high = np.interp(quantiles * weights[-1], weights, values[order]).T
        means += list(middle)
        variances += list((high - low) ** 2 + 0.05**2)
        groups += [group] * count
    return Components.gaussians(
        np.reshape(means, (-1, 1)),
        np.reshape(variances, (-1, 1, 1)),
        group=np.array(groups),
        fractions=np.eye(len(priors))[groups],
    )


class _Model:
    """The mixture and the field, carried from level to level."""

    def __init__(self, level: _Level, priors: np.ndarray) -> None:
        weights = priors[level.layers.solid].sum(axis=0) ** 2
        self.scale = max(float(np.average(level.values[0], weights=weights)), 1e-35)
        self.components = _start(level.values[0] / self.scale, priors, level.layers)
        self.coefficients: np.ndarray | None = None
        self.offset = 0.0

    def refit(self, level: _Level, priors: np.ndarray) -> np.ndarray:
        """Returns the gain on the level's grid."""
        polynomials = Polynomials(level.grid.shape, _BIAS_DEGREE)
        indices = np.array(np.unravel_index(level.points[level.some], level.grid.shape))
        bias = BiasField(
            polynomials.at(indices),
            1,
            additive=False,
            stiffness=300.0 * (polynomials.powers.sum(axis=1) - 0.9) ** 2,
            coefficients=self.coefficients,
        )
        self.components = fit(
            np.minimum(level.values[:, level.some] / self.scale, 6),
            self.components,
            MaximumLikelihood(0.03**2),
            prior=SpatialPrior(priors[:, level.some]),
            bias=bias,
            tolerance=5e-4,
            max_iterations=10,
        ).components
        self.coefficients = bias.coefficients
        log_field = polynomials.image(bias.coefficients[0]) - float(bias.levels[0])
        return np.exp(-np.clip(log_field, -1.5, 1.5)) / self.scale


def fit_head(
    image: Volume, usable: Volume | None, atlas: Atlas, affine: AtlasTransform, *, closed: bool
) -> Head:
    """`usable` is 1 where to fit, 0 outside a `closed` (stripped or masked) brain, -1 in a lesion."""
    layers = layers_of(atlas)
    image = Volume(image.data, affine.affine @ image.affine)
    if usable is not None:
        usable = Volume(usable.data, affine.affine @ usable.affine)
    displacement = warp.no_displacement(layers.maps.grid)
    model = None
    for maps, (_, fluid_mm, rounds, steps) in zip(layers.levels, _LEVELS, strict=True):
        level = _Level(image, usable, maps, layers, closed)
        for step in range(rounds * steps):
            warped = resample(
                maps, level.grid, AtlasTransform(np.eye(4), 0, displacement), fill=None
            )
            priors = level.doubted(warped)
            if step % steps == 0:
                model = model or _Model(level, priors)
                gain = model.refit(level, priors)
                values = np.minimum(level.values * gain.take(level.points), 6)
            assert model is not None
            shares = class_shares(values, model.components, np.log(priors))
            displacement = warp.stepped(displacement, *level.posteriors(warped, shares), fluid_mm)
    assert model is not None
    to_scan = np.linalg.inv(affine.affine)
    displacement = warp.unfolded(displacement)
    in_scan = Volume(displacement.data, to_scan @ displacement.affine)
    return Head(
        AtlasTransform(affine.affine, affine.similarity, in_scan),
        Volume(gain, to_scan @ level.grid.affine),
        model.components,
        float(shares[layers.classes :].sum(axis=0).mean()),
    )
