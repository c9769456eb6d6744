"""The deep nuclei and the choroid plexus, which have intensities of their own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mrseg.core import freesurfer
from mrseg.core.atlas import TISSUES, Atlas, Structure
from mrseg.core.resample import interpolate, smooth
from mrseg.core.volume import Volume
from mrseg.regions import tuning

F32 = np.float32


@dataclass(frozen=True, eq=False)
class Nuclei:
    """Posteriors at the points where there may be a nucleus."""

    points: np.ndarray  # (point,): indices into the list that `find_nuclei` was given
    codes: np.ndarray  # (structure,)
    # (structure, point): a nucleus's part of the voxel's solid tissue; the plexus's of the voxel.
    parts: np.ndarray
    best: np.ndarray  # (point,): the code of the likeliest, or 0 if that is none of these


def whole_structures(atlas: Atlas) -> list[Structure]:
    """Those that are not bound to one tissue."""
    if not atlas.freesurfer or not set(TISSUES) <= set(atlas.tissue_names):
        return []
    codes = (*freesurfer.NUCLEI, *freesurfer.CHOROID_PLEXUS, *tuning.GREY_ONLY)
    return [each for each in atlas.structures if each.code in codes]


def find_nuclei(atlas: Atlas, places: np.ndarray, values: np.ndarray, means: np.ndarray) -> Nuclei:
    """Weigh each of `whole_structures` against the rest of each tissue.

    Parameters
    ----------
    places : (3, point) float32 ndarray
        In the voxels of the atlas's grid.
    values : (point,) ndarray
        Corrected intensities.
    means : (3,) ndarray
        Those of GM, WM and CSF.
    """
    structures = whole_structures(atlas)
    codes, maps = np.array([each.code for each in structures]), _priors(atlas, structures)
    corner = np.array([part.start for part in atlas.grid.box_of(maps.grid)], F32)[:, None]
    within = np.array(maps.grid.shape, F32)[:, None] + corner
    points = np.flatnonzero(((places >= corner) & (places < within)).all(axis=0))
    places = places[:, points] - corner
    near = interpolate(maps.data[:-3].sum(axis=0), places) > tuning.LEAST_PRIOR
    points, scores = points[near], interpolate(maps.data, places[:, near]) + F32(1e-6)
    values = values[points]

    grey, white, fluid = means
    is_plexus = np.isin(codes, freesurfer.CHOROID_PLEXUS)
    for index, score in enumerate(scores):
        code = int(codes[index]) if index < len(codes) else 0
        core = values[score > tuning.CORE * maps.data[index].max()]
        level = np.median(core) if len(core) else grey
        broad = code in tuning.BROAD or index == len(codes) + 1
        spread = (tuning.BROAD_SPREAD if broad else tuning.SPREAD) * abs(white - grey)
        if code in freesurfer.CHOROID_PLEXUS or index == len(codes) + 2:
            # Both are mostly mixed, so their medians say little.
            level, spread = grey if code else fluid, tuning.FLUID_SPREAD * abs(grey - fluid)
        distances = (values - F32(level)) / F32(spread + 1e-9)
        peak = tuning.SPREAD / tuning.BROAD_SPREAD if broad else 1
        score *= np.exp(-0.5 * np.minimum(distances**2, 50)) * F32(peak) + F32(tuning.FLOOR)
        score *= F32(tuning.ODDS.get(code, 1))

    solid = np.flatnonzero([*~is_plexus, True, True, False])
    totals = np.where(is_plexus[:, None], scores.sum(axis=0), scores[solid].sum(axis=0))
    parts = scores[:-3] / totals
    best = np.append(codes, [0, 0])[solid[scores[solid].argmax(axis=0)]]
    for code, part in zip(codes[is_plexus], parts[is_plexus], strict=True):
        best[part > 0.5] = code
    return Nuclei(points, codes, parts, best)


def _priors(atlas: Atlas, structures: list[Structure]) -> Volume:
    """(structure + 3, x, y, z) in a box round them: each one's, then the rest of GM, WM and CSF."""
    boxes = [atlas.grid.box_of(each.prior.grid) for each in structures]
    box = tuple(
        slice(max(min(p.start for p in parts) - 1, 0), max(p.stop for p in parts) + 1)
        for parts in zip(*boxes, strict=True)
    )
    grid = atlas.grid.crop(box)
    maps = np.zeros((len(structures) + 3, *grid.shape), F32)
    maps[-3:] = [atlas.prior_of(tissue)[box] for tissue in TISSUES]
    for own, each in zip(maps, structures, strict=False):
        own[place := grid.box_of(each.prior.grid)] = each.prior.data
        if (tissue := atlas.tissue_of(each)) in TISSUES:
            maps[TISSUES.index(tissue) - 3][place] -= each.prior.data
    return Volume(smooth(maps.clip(0), tuning.PRIOR_BLUR_MM / grid.spacing), grid.affine)
