"""The two edges of a head's brain, at about 1 mm: the inner skull, and the surface of the cortex."""

from __future__ import annotations

import os
import numpy as np

from mrseg.atlas import Atlas
from mrseg.masking.flood import filled, flood
from mrseg.masking.head import Head, layers_of
from mrseg.resample import resample, shrink, smooth
from mrseg.volume import Grid, Volume

P = dict(core=0.75, es=1.2, reach=0.03, rs=1.5, rise=0.03, hull=0.25, icv=0.5, lo=0.65)
DEBUG = {}


def _knots(head: Head, atlas: Atlas) -> list[float]:
    """The intensities at which likeness to GM or WM starts, is whole, starts to fall, and ends."""
    means = head.components.means[: len(atlas.classes), 0]
    solid = means[layers_of(atlas).solid]
    darkest, brightest = solid.min(), solid.max()
    fluid = means[atlas.classes.index("CSF")] if "CSF" in atlas.classes else darkest
    low = [fluid, darkest] if fluid < 0.8 * darkest else [0.3 * darkest, 0.8 * darkest]
    high = [brightest, fluid] if fluid > 1.25 * brightest else [1.2 * brightest, 1.6 * brightest]
    return [*low, *high]


def find_edges(
    image: Volume, head: Head, atlas: Atlas, lesion: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    layers, grid = layers_of(atlas), image.grid
    mm = 1 / grid.spacing
    maps = layers.maps
    inside = smooth(maps.data[: layers.classes].sum(axis=0), 1.0)
    solid = smooth(maps.data[layers.solid].sum(axis=0), 0.5)
    coarse = Grid(tuple(n // 2 + 1 for n in grid.shape), grid.affine @ np.diag([2, 2, 2, 1.0]))
    w = resample(Volume(np.stack([inside, solid]), maps.affine), coarse, head.transform, fill=None)
    w = np.concatenate([w, resample(head.gain, coarse, fill=None)[None]])
    inside, solid, gain = resample(Volume(w, coarse.affine), grid)
    values = image.data * gain
    a, b, c, d = map(float, _knots(head, atlas))
    likeness = np.minimum(np.minimum((values - a) / (b - a), (d - values) / (d - c)), 1)
    tissue = (likeness > P["lo"]) & (solid > P["hull"])
    core = smooth(tissue, P["es"] * mm) > P["core"]
    core = flood(core & (inside > 0.99) & (solid > 0.9), core)
    near = smooth(core, P["rs"] * mm) > P["reach"]
    envelope = flood(core, near, likeness, P["rise"])
    mask = filled((inside > P["icv"]) | (envelope & (likeness > 0.5)))
    DEBUG.update(locals())
    return mask, envelope & mask
