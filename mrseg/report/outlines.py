"""Regions of a slice as SVG paths, which stay thin at any size and can be filled too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from contourpy import contour_generator
from PIL import Image

SPAN = 1000  # a path's coordinates run from 0 to this, across and down the slice
# In one overlay of one slice, to bound a page's size. A sound 1 mm scan is within both.
_MOST_PIXELS, _MOST_POINTS = 210, 13_000


@dataclass(frozen=True)
class Layer:
    name: str  # of its switch
    colour: str
    fills: bool = True  # False for one that encloses others


@dataclass(frozen=True)
class Outline:
    layer: Layer
    path: str


# Regions that share a slice, each with its (row, column) fractions. A pixel belongs to the largest,
# if together they fill half of it. One with no layer takes its pixels, but is not drawn.
Overlay = Sequence[tuple[Layer | None, np.ndarray]]


def trace(overlay: Overlay, visible: np.ndarray) -> list[Outline]:
    """Each layer's outline. Too fine or noisy a slice is traced on a coarser grid."""
    if not overlay:
        return []
    whole = np.array([fraction * visible for _, fraction in overlay], np.float32)
    scale, size = 1.0, np.minimum(visible.shape[::-1], _MOST_PIXELS)
    while True:
        coarse = tuple(np.ceil(scale * size).astype(int).tolist())
        shrunk = [Image.fromarray(each).resize(coarse, Image.Resampling.HAMMING) for each in whole]
        leads = _leads(np.array(shrunk))
        loops = [(own, _loops(lead)) for (own, _), lead in zip(overlay, leads, strict=True) if own]
        excess = sum(len(points) for _, (points, _) in loops) / _MOST_POINTS
        if excess <= 1:
            return [Outline(layer, _path(*own)) for layer, own in loops]
        scale *= 0.9 / excess**0.7


def _leads(fractions: np.ndarray) -> np.ndarray:
    """Positive in each region and 0 at its edge, so that neighbours' outlines coincide."""
    first = second = np.zeros_like(fractions[0])
    for each in fractions:
        first, second = np.maximum(first, each), np.maximum(second, np.minimum(first, each))
    rivals = np.where(fractions == first, second, first)
    return np.minimum(fractions - rivals, 2 * fractions.sum(0) - 1)


def _loops(lead: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(point, 2) whole coordinates, and the index at which each closed loop of them starts."""
    rows, columns = (np.flatnonzero((lead > 0).any(axis)) for axis in (1, 0))
    if not rows.size:
        return np.empty((0, 2), int), np.empty(0, int)
    box = np.pad(lead, 1, constant_values=-1)[rows[0] : rows[-1] + 3, columns[0] : columns[-1] + 3]
    found: Any = contour_generator(z=box, line_type="ChunkCombinedOffset").lines(0)
    (points,), (starts,) = found
    points = (points + (columns[0] - 0.5, rows[0] - 0.5)) * SPAN / lead.shape[::-1]
    return np.rint(points).astype(int), starts[:-1]


def _path(points: np.ndarray, starts: np.ndarray) -> str:
    """In relative steps, which are short, and few enough in kind to be spelled once each."""
    steps = np.diff(points, axis=0, prepend=[[0, 0]]) + SPAN
    kinds, which = np.unique(steps @ (4 * SPAN, 1), return_inverse=True)
    pairs = (np.array(np.divmod(kinds, 4 * SPAN)).T - SPAN).tolist()
    words = np.array([f" {x} {y}".replace(" -", "-") for x, y in pairs], object)[which]
    words[starts] = "m" + words[starts]
    return "".join(words.tolist())
