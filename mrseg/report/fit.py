"""Charts of how the model fitted: the histogram with its mixture, and the bound's convergence."""

from __future__ import annotations

import math
from itertools import cycle

import numpy as np

from mrseg.core.results import FittedModel, Segmentation
from mrseg.report import palette
from mrseg.report.charts import Chart, Series, chart

_BINS = 110


def histogram(result: Segmentation, channel: int, values: np.ndarray) -> Chart | None:
    """Corrected intensities from inside the mask, under the mixture's marginal density."""
    if not values.size or not np.ptp(values):
        return None
    edges = _bin_edges(values)
    x = (edges[1:] + edges[:-1]) / 2
    counts = np.histogram(values, edges)[0]
    model = result.model
    curves = 100 * component_fractions(model, channel, edges)
    pure = model.fractions > 1 - 1e-6
    series = [Series("scan", x, 100 * counts / values.size, palette.PALE, "area")]
    series.append(Series("sum", x, curves.sum(0), palette.INK))
    colours = palette.colours_of(result)
    for name, own in zip(result.fractions, pure.T, strict=True):
        series.append(Series(name, x, curves[own].sum(0), colours[name]))
    if (mixed := ~pure.any(1)).any():
        series.append(Series("mixed", x, curves[mixed].sum(0), palette.GREY, "dashed"))
    title = f"{result.contrasts[channel]} histogram and fitted mixture"
    return chart(title, series, "corrected intensity", "voxels in the mask (%)")


def component_fractions(model: FittedModel, channel: int, edges: np.ndarray) -> np.ndarray:
    """(component, bin): the fraction of all voxels that each component expects in each bin."""
    spreads = np.sqrt(model.covariances[:, channel, channel])
    scores = (edges - model.means[:, channel, None]) / spreads[:, None]
    return model.weights[:, None] * np.diff(np.vectorize(math.erf)(scores / math.sqrt(2))) / 2


def _bin_edges(values: np.ndarray) -> np.ndarray:
    low, high = np.percentile(values.astype(float), (0.05, 99.8))
    pad = 0.06 * ((high - low) or np.ptp(values))
    low, high = max(low - pad, min(low, 0)), high + pad
    if np.array_equal(values, np.rint(values)):  # bins of unequal numbers of integers make a comb
        step = np.ceil((high - low) / _BINS)
        return np.arange(np.floor(low) - 0.5, high + step, step)
    return np.linspace(low, high, _BINS + 1)


def convergence(model: FittedModel) -> Chart | None:
    """The stages end to end. Their bounds are of different models, so each starts from zero."""
    series, done = [], 0
    for trace, colour in zip(model.traces, cycle(palette.SERIES)):
        if trace.bounds:
            name = trace.stage if trace.converged else f"{trace.stage} (not converged)"
            iterations = done + 1 + np.arange(len(trace.bounds))
            gain = np.subtract(trace.bounds, trace.bounds[0])
            series.append(Series(name, iterations, gain, colour, "joined"))
            done += len(trace.bounds)
    return chart("Convergence", series, "iteration", "rise of the bound (nats a voxel)")
