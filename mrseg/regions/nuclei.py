"""The deep nuclei, the hippocampus and the choroid plexus, which have intensities of their own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mrseg.core import freesurfer
from mrseg.core.atlas import TISSUES, Atlas, Structure
from mrseg.core.resample import interpolate, resample, smooth
from mrseg.core.threads import parallel_map
from mrseg.core.volume import Grid, Volume
from mrseg.regions import tuning

F32 = np.float32
_GREY_ONLY = (*freesurfer.HIPPOCAMPUS, *freesurfer.AMYGDALA)
_MARGIN = 2  # voxels round a prior, for its blur


@dataclass(frozen=True, eq=False)
class Nuclei:
    """Posteriors at the points where there may be a nucleus."""

    points: np.ndarray  # (point,): indices into the list that `find_nuclei` was given
    codes: np.ndarray  # (structure,)
    # (structure, point): a nucleus's part of the voxel's solid tissue; the plexus's of the voxel.
    parts: np.ndarray
    best: np.ndarray  # (point,): the code of the likeliest, or 0 if that is none of these

    def take_from(self, fractions: np.ndarray) -> dict[int, float]:
        """Take their part out of the (3, point) fractions of GM, WM and CSF. Returns its sums."""
        amounts = np.empty_like(self.parts)
        plexus, grey = (
            np.isin(self.codes, each) for each in (freesurfer.CHOROID_PLEXUS, _GREY_ONLY)
        )
        amounts[plexus] = self.parts[plexus] * fractions.sum(axis=0)
        fractions *= 1 - self.parts[plexus].sum(axis=0)
        amounts[~plexus] = self.parts[~plexus] * fractions[:2].sum(axis=0)
        fractions[:2] *= np.maximum(1 - self.parts[~plexus & ~grey].sum(axis=0), 0)
        wanted = amounts[grey].sum(axis=0)
        given = np.minimum(wanted, fractions[0])
        amounts[grey] *= given / (wanted + F32(1e-20))
        fractions[0] -= given
        voxels: dict[int, float] = {}
        for code, total in zip(self.codes.tolist(), amounts.sum(axis=1, dtype=float), strict=True):
            voxels[code] = voxels.get(code, 0) + float(total)
        return voxels

    def labels(self, tissues: np.ndarray) -> np.ndarray:
        """(point,): `best`, where the (3, point) bool labels of GM, WM and CSF allow it."""
        grey, white, fluid = tissues
        allowed = grey | (white & ~np.isin(self.best, _GREY_ONLY))
        return self.best * (allowed | (fluid & np.isin(self.best, freesurfer.CHOROID_PLEXUS)))


def whole_structures(atlas: Atlas) -> list[Structure]:
    """Those that are told by an intensity of their own."""
    if not atlas.freesurfer or not set(TISSUES) <= set(atlas.tissue_names):
        return []
    codes = (*freesurfer.NUCLEI, *freesurfer.CHOROID_PLEXUS, *_GREY_ONLY)
    return [
        each for each in atlas.structures if each.code in codes and atlas.tissue_of(each) in TISSUES
    ]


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
    codes = np.array([each.code for each in structures])
    anywhere = _blurred(atlas.joined(structures, _MARGIN))
    points = np.flatnonzero(_read(anywhere, atlas, places) > tuning.LEAST_PRIOR)
    places, values = places[:, points], values[points]
    priors = [atlas.joined([each], _MARGIN) for each in structures]
    priors += [_rest_of(tissue, atlas, structures, anywhere.grid) for tissue in TISSUES]

    def score(prior: Volume, kind: int | str) -> np.ndarray:
        prior = _blurred(prior)
        found = _read(prior, atlas, places)
        some, core = np.flatnonzero(found), values[found > tuning.CORE * prior.data.max()]
        found[some] *= _likelihood(kind, values[some], core, means)
        return found + F32(1e-9 * (kind in TISSUES))

    kinds = zip(priors, [*codes.tolist(), *TISSUES], strict=True)
    scores = np.stack(parallel_map(lambda each: score(*each), kinds))
    is_plexus = np.isin(codes, freesurfer.CHOROID_PLEXUS)
    solid = np.flatnonzero([*~is_plexus, True, True, False])
    totals = np.where(is_plexus[:, None], scores.sum(axis=0), scores[solid].sum(axis=0))
    parts = scores[: len(codes)] / totals
    best = np.append(codes, [0, 0])[solid[scores[solid].argmax(axis=0)]]
    for code, part in zip(codes[is_plexus], parts[is_plexus], strict=True):
        best[part > 0.5] = code
    return Nuclei(points, codes, parts, best)


def _likelihood(
    kind: int | str, values: np.ndarray, core: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """Of a structure, by its code, or of the rest of a tissue. `core` holds its surest values."""
    grey, white, fluid = means
    is_broad = kind in tuning.BROAD or kind == "WM"
    level = np.median(core) if len(core) else grey
    spread = (tuning.BROAD_SPREAD if is_broad else tuning.SPREAD) * abs(white - grey)
    if kind in (*freesurfer.CHOROID_PLEXUS, "CSF"):  # mostly mixed, so their medians say little
        level, spread = fluid if kind == "CSF" else grey, tuning.FLUID_SPREAD * abs(grey - fluid)
    distances = (values - F32(level)) / F32(spread + 1e-9)
    peak = tuning.SPREAD / tuning.BROAD_SPREAD if is_broad else 1
    floor = tuning.LAYERED_FLOOR if kind in _GREY_ONLY else tuning.FLOOR
    odds = tuning.ODDS.get(kind, 1) if isinstance(kind, int) else 1
    return (np.exp(-0.5 * np.minimum(distances**2, 50)) * peak + floor) * odds


def _rest_of(tissue: str, atlas: Atlas, structures: list[Structure], grid: Grid) -> Volume:
    """A tissue's prior without the structures, on a `grid` that holds them."""
    prior = resample(Volume(atlas.prior_of(tissue), atlas.grid.affine), grid)
    for each in structures:
        if atlas.tissue_of(each) == tissue:
            prior[grid.box_of(each.prior.grid)] -= each.prior.data
    return Volume(prior.clip(0), grid.affine)


def _blurred(prior: Volume) -> Volume:
    return Volume(smooth(prior.data, tuning.PRIOR_BLUR_MM / prior.grid.spacing), prior.affine)


def _read(prior: Volume, atlas: Atlas, places: np.ndarray) -> np.ndarray:
    """(point,): a prior that lies in a box of the atlas's grid."""
    corner = np.array([part.start for part in atlas.grid.box_of(prior.grid)], F32)
    return interpolate(prior.data, places - corner[:, None])
