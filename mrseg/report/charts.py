"""Where a chart's ticks and points lie. A template draws them as SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

# The plotting area in a picture of 400 by 250: left and right, then bottom and top.
ACROSS, UP = (62, 386), (210, 10)


@dataclass(frozen=True, eq=False)
class Series:
    name: str  # for the legend; empty to leave it out
    x: ArrayLike
    y: ArrayLike
    colour: str
    style: Literal["line", "dashed", "area", "joined"] = "line"


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: list[tuple[float, str]]  # each one's place in the picture, and its text
    ends: tuple[int, int]


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: list[tuple[Series, list[list[float]]]]  # with their points' places in the picture


def ticks(low: float, high: float, *, whole: bool = False) -> np.ndarray:
    """A few round numbers, the first and last of which enclose `low` and `high`."""
    if high - low <= 1e-6 * max(abs(low), abs(high), 1e-24):
        pad = abs(low) / 10 if abs(low) > 1e-24 else 1.0
        low, high = low - pad, high + pad
    rough = max((high - low) / 6, 1.0 if whole else 0.0)
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(decade * m for m in (1, 2, 5, 10) if decade * m >= rough)
    return step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)


def chart(title: str, series: Sequence[Series], x_label: str, y_label: str) -> Chart | None:
    """Points that are not finite are left out, and with none there is no chart."""
    points = [np.array([one.x, one.y], float) for one in series]
    points = [xy[:, np.isfinite(xy).all(0)] for xy in points]
    x, y = np.hstack([np.empty((2, 0)), *points])
    if not x.size:
        return None
    across = ticks(x.min(), x.max(), whole=bool(np.all(x == np.rint(x))))
    up = ticks(y.min(), y.max())
    places = (
        np.c_[np.interp(xy[0], across[[0, -1]], ACROSS), np.interp(xy[1], up[[0, -1]], UP)]
        for xy in points
    )
    lines = [(one, at.round(1).tolist()) for one, at in zip(series, places, strict=True) if at.size]
    return Chart(title, _axis(x_label, across, ACROSS), _axis(y_label, up, UP), lines)


def _axis(label: str, values: np.ndarray, ends: tuple[int, int]) -> Axis:
    places = np.linspace(*ends, len(values)).round(1).tolist()
    return Axis(label, [(at, f"{value:g}") for at, value in zip(places, values, strict=True)], ends)
