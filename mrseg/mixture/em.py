"""The one loop: coordinate ascent on a lower bound of the log-likelihood."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mrseg.mixture.bias import BiasField
from mrseg.mixture.components import Components, Estimator, Moments
from mrseg.mixture.prior import FixedPrior
from mrseg.mixture.sweep import Neighbourhood, Sweep, sweep


@dataclass(frozen=True, eq=False)
class Fit:
    components: Components
    moments: Moments  # from the last sweep, which used `components`; 0 if nothing was `summed`
    bounds: tuple[float, ...]  # per point, after each iteration
    converged: bool


def fit(
    values: np.ndarray,
    start: Components,
    estimator: Estimator | None,
    *,
    prior: FixedPrior | None = None,
    bias: BiasField | None = None,
    neighbourhood: Neighbourhood | None = None,
    tolerance: float = 1e-5,
    max_iterations: int = 100,
    summed: bool = True,
) -> Fit:
    """Climb from `start` until an iteration gains less than `tolerance` a point.

    `values` is (channel, point). With no estimator the components stay as they are. The prior,
    the bias field and the neighbourhood's shares are updated in place. When only the shares are,
    the moments need not be `summed`.

    One sweep comes before the first iteration. Its bound is not recorded: the start is not this
    estimator's work, and the neighbours may have no shares yet.
    """
    values = np.ascontiguousarray(values, np.float32)
    corrected = values if bias is None else bias.correct(values)
    components = start

    def expect(table: np.ndarray | None = None) -> Sweep:
        log_prior = None if prior is None else prior.log_prior
        return sweep(
            corrected,
            components,
            log_prior=log_prior,
            neighbourhood=neighbourhood,
            table=table,
            summed=summed,
        )

    swept = expect()
    bounds: list[float] = []
    converged = False
    while len(bounds) < max_iterations and not converged:
        if prior is not None:
            prior.update(swept.moments, components)
        if estimator is not None:
            components = estimator.update(swept.moments, components)
        if bias is not None:
            bias.update(corrected, expect(bias.table(components)).readout)
            corrected = bias.correct(values)
        swept = expect()
        penalty = components.penalty + (0 if bias is None else bias.penalty)
        bounds.append((swept.bound + penalty) / values.shape[1])
        converged = len(bounds) > 1 and abs(bounds[-1] - bounds[-2]) < tolerance
    return Fit(components, swept.moments, tuple(bounds), converged)
