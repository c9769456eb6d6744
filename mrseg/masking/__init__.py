"""Which voxels are brain, in a head, a stripped brain or a given mask."""

from __future__ import annotations

from itertools import product

import numpy as np

from mrseg.atlas import Atlas, AtlasTransform
from mrseg.maps import Brain, Registration
from mrseg.masking.edges import find_edges
from mrseg.masking.head import fit_head, layers_of
from mrseg.resample import resample, shrink
from mrseg.volume import Box, Grid, Scan, Volume


def find_brain(
    scan: Scan,
    atlas: Atlas | None,
    registration: Registration,
    mask: np.ndarray | None = None,
    lesion: np.ndarray | None = None,
) -> Brain:
    affine = registration.transform
    if mask is None and (registration.stripped or atlas is None):
        mask = scan.data > 0
    if atlas is None or affine is None:
        return Brain(mask, None, None)
    if mask is not None:
        head = fit_head(scan, Volume(mask, scan.affine), atlas, affine, closed=True)
        return Brain(mask, None, head.transform)
    box = _box_around(layers_of(atlas).maps.grid, scan.grid, affine)
    part = scan.crop(box)
    image = _working_image(part)
    head = fit_head(image, None, atlas, affine, closed=False)
    found = np.zeros((2, *scan.grid.shape), bool)
    for whole, region in zip(found, find_edges(image, head, atlas, None), strict=True):
        whole[box] = resample(Volume(region, image.affine), part.grid) > 0.5
    return Brain(found[0], found[1], head.transform)


def _box_around(region: Grid, grid: Grid, affine: AtlasTransform) -> Box:
    corners = np.array(list(product(*((0, size - 1) for size in region.shape), [1])))
    voxels = (corners @ (np.linalg.inv(affine.affine @ grid.affine) @ region.affine).T)[:, :3]
    low = np.clip(np.floor(voxels.min(axis=0)), 0, np.array(grid.shape) - 2).astype(int)
    high = np.clip(np.ceil(voxels.max(axis=0)) + 1, low + 2, grid.shape).astype(int)
    return tuple(map(slice, low.tolist(), high.tolist()))


def _working_image(part: Volume) -> Volume:
    spacing = max(1.0, 0.7 * float(part.grid.spacing.min()))
    small = shrink(part, spacing, 0.65)
    shape = np.maximum(np.rint(small.grid.shape * small.grid.spacing / spacing), 2).astype(int)
    if tuple(shape) == small.grid.shape:
        return small
    steps = small.grid.shape / shape
    to_parent = np.diag([*steps, 1])
    to_parent[:3, 3] = (steps - 1) / 2
    grid = Grid(tuple(shape.tolist()), small.affine @ to_parent)
    return Volume(resample(small, grid), grid.affine)
