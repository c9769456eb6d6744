"""Adjusting the fitted components so that they give unbiased partial-volume fractions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mrseg.core.atlas import TISSUES, solid_indices
from mrseg.mixture.components import Components
from mrseg.segmentation import tuning
from mrseg.segmentation.layout import Layout


def settle(
    components: Components, weights: np.ndarray, layout: Layout, flat: Components | None
) -> Components:
    """The pure components to classify with. `flat` holds those fitted to flat voxels only.

    They get one spread, or the broadest would claim voxels that it only half fills. Blur draws
    the solid tissues' means together; the flat voxels' means escape that, but favour thick
    structures. So each is put between the two.
    """
    pure = components.select(slice(len(layout.pure)))
    solid = np.isin(layout.pure, solid_indices(layout.tissues))
    influence = (weights[: len(pure)] + 1e-9) * (solid + 1e-9)
    means, spread = pure.means, np.average(pure.covariances, 0, influence)
    if flat is not None:
        means = means + _trust_in_flat(pure, layout) * solid[:, None] * (flat.means - means)
    # A blurred or misaligned further scan fits the thinnest tissue worst. Give it that variance.
    shortfall = np.diag(pure.covariances.max(0) - spread) * (np.arange(len(spread)) > 0)
    spread = spread + np.diag(shortfall)
    return replace(pure, means=means, covariances=np.broadcast_to(spread, pure.covariances.shape))


def _trust_in_flat(pure: Components, layout: Layout) -> float:
    """More if the first scan's fluid lies far off, as in T2, for a little of it moves GM far."""
    if not set(TISSUES) <= set(layout.names):
        return tuning.TRUST_IN_FLAT
    grey, white, fluid = (pure.means[layout.names.index(name), 0] for name in TISSUES)
    far = abs(fluid - grey) / (abs(grey - white) + 1e-9)
    return float(np.interp(far, tuning.FAR_FLUID, (tuning.TRUST_IN_FLAT, tuning.FAR_TRUST_IN_FLAT)))


def with_fluid_beyond(pure: Components, layout: Layout, values: np.ndarray) -> Components:
    """Place the mean of CSF that was blanked: the intensities end halfway from GM's to it."""
    grey, fluid = layout.names.index("GM"), layout.names.index("CSF")
    means = pure.means.copy()
    low, high = np.quantile(values, [tuning.CUT_QUANTILE, 1 - tuning.CUT_QUANTILE], axis=1)
    end = np.where(means[fluid] < means[grey], low, high)
    beyond = 2 * end - means[grey]
    # No signal is negative: the sulci were kept, and the intensities end at the fluid itself.
    means[fluid] = np.where(beyond < -tuning.BELOW_ZERO * means[grey], end, beyond)
    return replace(pure, means=means)


def with_steady_fluid(
    pure: Components, layout: Layout, values: np.ndarray, ventricles: np.ndarray, noise: np.ndarray
) -> Components:
    """Move the fluid's mean towards that of the ventricles, which blur hardly changes.

    `values` are (channel, point), `ventricles` their (point,) prior, and `noise` (channel,) their
    standard deviation before denoising.
    """
    fluid, cortex = layout.fluid_and_cortex(pure)
    purest = values[:, ventricles >= np.quantile(ventricles, 1 - tuning.PUREST_FLUID)]
    low, high = np.quantile(purest, [tuning.FLUID_QUANTILE, 1 - tuning.FLUID_QUANTILE], axis=1)
    # As far as noise spreads them, and not their walls, their middle is the better guess.
    middle, means, slack = np.median(purest, axis=1), pure.means.copy(), tuning.NOISE_LEFT * noise
    low, high = np.minimum(low + slack, middle), np.maximum(high - slack, middle)
    level = np.where(means[fluid] < means[cortex], low, high)
    # Purer fluid lies farther from the tissue. If not, the warp has missed slit-like ventricles.
    farther = (level - means[fluid]) * (means[fluid] - means[cortex]) > 0
    means[fluid] += (1 - tuning.FITTED_FLUID) * (level - means[fluid]) * farther
    return replace(pure, means=means)


def meninges_weight(
    pure: Components, layout: Layout, values: np.ndarray, folds: np.ndarray
) -> float:
    """Their weight, by how much of them shows: they may look like fluid, or be stripped off.

    `values` are (channel, point), and `folds` the (point,) prior of the meninges away from the
    skull. Left to the mixture, the weight would fall to 0, as a broad GM explains them as well.
    """
    fluid, cortex = (pure.means[each, 0] for each in layout.fluid_and_cortex(pure))
    places = (values[0, folds > tuning.SURE_MENINGES] - fluid) / (cortex - fluid + 1e-9)
    place = np.quantile(places, tuning.VISIBLE) if len(places) > 10 else 0.0
    return tuning.MENINGES_WEIGHT * float(np.interp(place, tuning.VISIBLE_FROM, (1e-3, 1))) ** 2
