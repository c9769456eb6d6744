"""The compiled E-step: one pass scores, normalises, updates the fractions and sums the moments.

Points go through in blocks that stay in the cache, with the point as the innermost index of
every loop, so that the loops vectorise.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from mrseg.core.compiled import kernel

_intrinsic: Any = intrinsic  # callers pass no `context`, which a type checker cannot know

BLOCK = 256
F32 = np.float32
I32 = np.int32
# exp() of less is taken as 0, which keeps slow subnormal numbers out of the sums.
_NEGLIGIBLE = F32(-50.0)


@_intrinsic
def _float_from_bits(context: Any, bits: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float32))

    return types.float32(types.int32), build


@_intrinsic
def _bits_from_float(context: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.int32))

    return types.int32(types.float32), build


@kernel
def _exp(x: np.float32) -> np.float32:
    """For x <= 0, to float32 accuracy. The C library's does not vectorise."""
    scaled = (x if x > _NEGLIGIBLE else _NEGLIGIBLE) * F32(1.4426950408889634)
    whole = np.rint(scaled)
    rest = (scaled - whole) * F32(0.6931471805599453)
    tail = F32(1 / 24) + rest * (F32(1 / 120) + rest * F32(1 / 720))
    series = F32(1) + rest * (F32(1) + rest * (F32(0.5) + rest * (F32(1 / 6) + rest * tail)))
    power = _float_from_bits(I32((I32(whole) + 127) << 23))
    return series * power if x > _NEGLIGIBLE else F32(0)


@kernel
def exp_nonpositive(values: np.ndarray, count: int) -> None:
    for i in range(count):
        values[i] = _exp(values[i])


@kernel
def log_positive(values: np.ndarray, count: int) -> None:
    """log() in place, from the exponent bits and the series of artanh."""
    for i in range(count):
        bits = _bits_from_float(values[i])
        exponent = I32(bits - 0x3F3504F3) >> 23  # leaves a mantissa between sqrt(1/2) and sqrt(2)
        mantissa = _float_from_bits(I32(bits - (exponent << 23)))
        z = (mantissa - F32(1)) / (mantissa + F32(1))
        z2 = z * z
        series = F32(2) + z2 * (F32(2 / 3) + z2 * (F32(2 / 5) + z2 * F32(2 / 7)))
        values[i] = z * series + F32(I32(exponent)) * F32(0.6931471805599453)


@kernel
def _fill(target: np.ndarray, value: np.float32, count: int) -> None:
    for i in range(count):
        target[i] = value


@kernel
def _add_scaled(target: np.ndarray, source: np.ndarray, scale: np.float32, count: int) -> None:
    if scale != 0:
        for i in range(count):
            target[i] += scale * source[i]


@kernel
def _dot(a: np.ndarray, b: np.ndarray, count: int) -> np.float32:
    total = F32(0)
    for i in range(count):
        total += a[i] * b[i]
    return total


@kernel
def _combine(target: np.ndarray, rows: np.ndarray, scales: np.ndarray, count: int) -> None:
    """target = scales @ rows"""
    _fill(target, F32(0), count)
    for row in range(len(scales)):
        _add_scaled(target, rows[row], scales[row], count)


@kernel
def _pull_of_neighbours(
    pull: np.ndarray,
    sites: np.ndarray,
    fractions: np.ndarray,
    offsets: np.ndarray,
    couplings: np.ndarray,
    guide: np.ndarray,
    coupling: np.ndarray,
) -> None:
    """pull[class, point] = the coupled sum of the neighbours' fractions."""
    count = len(sites)
    for t in range(len(pull)):
        _fill(pull[t], F32(0), count)
    for m in range(len(offsets)):
        offset = offsets[m]
        if len(guide):
            _fill(coupling, F32(0), count)
            for d in range(len(guide)):
                image = guide[d]
                for i in range(count):
                    step = image[sites[i]] - image[np.uint32(sites[i] + offset)]
                    coupling[i] -= step * step
            exp_nonpositive(coupling, count)
        else:
            _fill(coupling, F32(1), count)
        strength = couplings[m]
        for t in range(len(pull)):
            fraction, total = fractions[t], pull[t]
            for i in range(count):
                total[i] += strength * coupling[i] * fraction[np.uint32(sites[i] + offset)]


@kernel
def _distance(
    distance: np.ndarray,
    values: np.ndarray,
    first: int,
    count: int,
    mean: np.ndarray,
    whitener: np.ndarray,
    white: np.ndarray,
) -> None:
    """distance += |whitener (x - mean)|^2"""
    for d in range(len(mean)):
        _fill(white, F32(0), count)
        for e in range(d + 1):
            x, centre, scale = values[e, first:], mean[e], whitener[d, e]
            for i in range(count):
                white[i] += scale * (x[i] - centre)
        for i in range(count):
            distance[i] += white[i] * white[i]


@kernel
def _normalise(scores: np.ndarray, count: int, peak: np.ndarray, total: np.ndarray) -> float:
    """Turn scores into responsibilities. The log normalisers go to `peak`; returns their sum."""
    _fill(peak, F32(-3e38), count)
    _fill(total, F32(0), count)
    for c in range(len(scores)):
        score = scores[c]
        for i in range(count):
            peak[i] = score[i] if score[i] > peak[i] else peak[i]
    for c in range(len(scores)):
        score = scores[c]
        for i in range(count):
            score[i] = _exp(score[i] - peak[i])
            total[i] += score[i]
    for i in range(count):
        total[i] = F32(1) / total[i]
    for c in range(len(scores)):
        score = scores[c]
        for i in range(count):
            score[i] *= total[i]
    log_positive(total, count)
    bound = 0.0
    for i in range(count):
        peak[i] -= total[i]
        bound += np.float64(peak[i])
    return bound


@kernel
def _accumulate(
    sums: np.ndarray,
    weight: np.ndarray,
    values: np.ndarray,
    first: int,
    count: int,
    mean: np.ndarray,
    weighted: np.ndarray,
) -> None:
    """Add the weighted sums of x - mean to sums[:, -1], and of its products below the diagonal."""
    for d in range(len(mean)):
        x, centre, total = values[d, first:], mean[d], F32(0)
        for i in range(count):
            weighted[i] = weight[i] * (x[i] - centre)
            total += weighted[i]
        sums[d, len(mean)] += total
        for e in range(d + 1):
            x, centre, total = values[e, first:], mean[e], F32(0)
            for i in range(count):
                total += weighted[i] * (x[i] - centre)
            sums[d, e] += total


@kernel
def e_step_span(
    start: int,
    stop: int,
    values: np.ndarray,  # (channel, point)
    log_prior: np.ndarray,  # (group, point), or no rows
    means: np.ndarray,
    whiteners: np.ndarray,
    constants: np.ndarray,  # (component,): log weight + log normaliser
    spread: np.ndarray,
    dof: np.ndarray,  # 0 for a Gaussian
    group: np.ndarray,
    composition: np.ndarray,  # (class, component)
    attraction: np.ndarray,  # (component, class): composition - |composition|^2 / 2
    fractions: np.ndarray,  # (class, site), or no rows; updated in place
    sites: np.ndarray,  # (point,), or empty if a point is its own site
    offsets: np.ndarray,  # neighbours: those already updated, then the others
    couplings: np.ndarray,
    updated: int,
    guide: np.ndarray,  # (channel, site), or no rows
    table: np.ndarray,  # (row, component)
    readout: np.ndarray,  # (row, point): set to table @ (r u)
    evidence: np.ndarray,  # (point,), or empty: set to the log of the summed exp(score)
    totals: np.ndarray,  # (component, 3): adds the sums of r, r u and r log u; or no rows
    sums: np.ndarray,  # (component, channel, channel + 1)
) -> float:
    """Update points `start` to `stop`, none of them neighbours. Returns their part of the bound."""
    components, channels = means.shape
    classes = len(fractions)
    # A loop falls back to scalar code, which rounds otherwise, if its arrays lie close in memory.
    # A spare row at each end keeps the callers' arrays away, wherever they were allocated.
    rows = np.empty((2 * components + 2 * classes + 5, BLOCK), F32)
    work, other, ones = rows[1], rows[2], rows[3]
    scores = rows[4 : 4 + components]
    ratios = rows[4 + components : 4 + 2 * components]  # 1 / u for Student-t, up to a constant
    pulls = rows[4 + 2 * components : -1].reshape(2, classes, BLOCK)
    _fill(ones, F32(1), stop - start if stop - start < BLOCK else BLOCK)
    bound = 0.0
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        here = sites[first : first + count]
        pull, later = pulls[0], pulls[1]
        if len(offsets):
            _pull_of_neighbours(
                pull, here, fractions, offsets[:updated], couplings[:updated], guide, work
            )
            _pull_of_neighbours(
                later, here, fractions, offsets[updated:], couplings[updated:], guide, work
            )
            for t in range(classes):
                _add_scaled(pull[t], later[t], F32(1), count)

        for c in range(components):
            score = scores[c]
            _fill(other, spread[c], count)
            _distance(other, values, first, count, means[c], whiteners[c], work)
            falloff = F32(-0.5)
            if dof[c] > 0:
                ratio, inverse = ratios[c], F32(1) / dof[c]
                for i in range(count):
                    ratio[i] = other[i] = F32(1) + other[i] * inverse
                log_positive(other, count)
                falloff *= dof[c] + F32(channels)
            _fill(score, constants[c], count)
            _add_scaled(score, other, falloff, count)
            if len(log_prior):
                _add_scaled(score, log_prior[group[c], first:], F32(1), count)
            if len(offsets):
                for t in range(classes):
                    _add_scaled(score, pull[t], attraction[c, t], count)
        bound += _normalise(scores, count, work, other)
        if len(evidence):
            for i in range(count):
                evidence[first + i] = work[i]

        for t in range(classes):
            fraction = fractions[t]
            if len(sites):
                _combine(work, scores, composition[t], count)
                for i in range(count):
                    fraction[here[i]] = work[i]
            else:
                _combine(fraction[first:], scores, composition[t], count)
            if len(offsets):  # an edge counts once: at its later end, when both are up to date
                bound -= _dot(work, later[t], count)

        for c in range(len(totals)):
            weight = scores[c]
            mass = _dot(weight, ones, count)
            totals[c, 0] += mass
            if dof[c] > 0:
                ratio, most = ratios[c], F32(1) + F32(channels) / dof[c]
                for i in range(count):
                    ratio[i] = other[i] = most / ratio[i]
                log_positive(other, count)
                totals[c, 2] += _dot(weight, other, count)
                for i in range(count):
                    weight[i] *= ratio[i]
                mass = _dot(weight, ones, count)
            totals[c, 1] += mass
            _accumulate(sums[c], weight, values, first, count, means[c], work)
        for row in range(len(table)):
            _combine(readout[row, first:], scores, table[row], count)
    return bound
