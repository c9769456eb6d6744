"""Line, area and scatter charts as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mrseg.report.page import swatch

_WIDTH, _HEIGHT = 400, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 386, 10, 210


@dataclass(frozen=True, eq=False)
class Series:
    name: str  # for the legend; empty to leave it out
    x: ArrayLike
    y: ArrayLike
    colour: str
    style: Literal["line", "dashed", "area", "dots", "joined"] = "line"
    links: Sequence[tuple[str, str]] = ()  # each dot's tooltip, and the id that it leads to


def ticks(low: float, high: float, *, whole: bool = False) -> np.ndarray:
    """A few round numbers, the first and last of which enclose `low` and `high`."""
    if high - low <= 1e-6 * max(abs(low), abs(high), 1e-24):
        pad = abs(low) / 10 if abs(low) > 1e-24 else 1.0
        low, high = low - pad, high + pad
    rough = max((high - low) / 6, 1.0 if whole else 0.0)
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(decade * m for m in (1, 2, 5, 10) if decade * m >= rough)
    return step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)


def chart(title: str, series: Sequence[Series], x_label: str, y_label: str) -> str:
    """A figure with its title and legend. Points that are not finite are left out."""
    points = [np.array([one.x, one.y], float) for one in series]
    kept = [np.isfinite(xy).all(0) for xy in points]
    x, y = np.hstack([np.empty((2, 0)), *(xy[:, k] for xy, k in zip(points, kept, strict=True))])
    if not x.size:
        return ""
    across = ticks(x.min(), x.max(), whole=bool(np.all(x == np.rint(x))))
    up = ticks(y.min(), y.max())
    marks = [
        _marks(
            one,
            np.flatnonzero(keep),
            np.interp(xy[0], across[[0, -1]], (_LEFT, _RIGHT)),
            np.interp(xy[1], up[[0, -1]], (_BOTTOM, _TOP)),
        )
        for one, xy, keep in zip(series, points, kept, strict=True)
        if keep.any()
    ]
    legend = " ".join(swatch(one.colour, one.name) for one in series if one.name)
    return (
        f'<figure class="chart"><h3>{escape(title)}</h3>'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{_axes(across, up, x_label, y_label)}{''.join(marks)}</svg>"
        f"<figcaption>{legend}</figcaption></figure>"
    )


def _axes(across: np.ndarray, up: np.ndarray, x_label: str, y_label: str) -> str:
    parts = [
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 5}" text-anchor="middle">'
        f"{escape(x_label)}</text>",
        f'<text transform="translate(12 {(_TOP + _BOTTOM) / 2}) rotate(-90)" text-anchor="middle">'
        f"{escape(y_label)}</text>",
    ]
    for value, x in zip(across, np.linspace(_LEFT, _RIGHT, len(across)), strict=True):
        parts.append(f'<path class="grid" d="M{x:.1f} {_BOTTOM}v4"/>')
        parts.append(f'<text x="{x:.1f}" y="{_BOTTOM + 17}" text-anchor="middle">{value:g}</text>')
    for value, y in zip(up, np.linspace(_BOTTOM, _TOP, len(up)), strict=True):
        parts.append(f'<path class="grid" d="M{_LEFT} {y:.1f}H{_RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{value:g}</text>')
    return "".join(parts)


def _marks(series: Series, shown: np.ndarray, x: np.ndarray, y: np.ndarray) -> str:
    path = " ".join(f"{x[i]:.1f},{y[i]:.1f}" for i in shown)
    if series.style == "area":
        foot = f"{x[shown[-1]]:.1f},{_BOTTOM} {x[shown[0]]:.1f},{_BOTTOM}"
        return f'<polygon points="{path} {foot}" fill="{series.colour}"/>'
    dashes = ' stroke-dasharray="4 3"' if series.style == "dashed" else ""
    line = f'<polyline points="{path}" stroke="{series.colour}"{dashes}/>'
    if series.style in ("line", "dashed"):
        return line
    dots, radius = [], 3.5 if series.links and len(shown) < 200 else 2.2
    for i in shown:
        dot = f'<circle cx="{x[i]:.1f}" cy="{y[i]:.1f}" r="{radius}"/>'
        if series.links:
            tooltip, target = series.links[i]
            dot = f'<a href="#{escape(target)}"><title>{escape(tooltip)}</title>{dot}</a>'
        dots.append(dot)
    group = f'<g fill="{series.colour}" fill-opacity="0.8">{"".join(dots)}</g>'
    return group if series.style == "dots" else line + group
