"""The lesion stage: white-matter lesions are found, and moved from GM and CSF to WM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mrseg.core.atlas import TISSUES
from mrseg.core.placement import Placement
from mrseg.core.resample import smooth
from mrseg.core.results import LESION_LABEL, Brain, TissueMaps
from mrseg.core.transform import Transform
from mrseg.core.volume import Grid, Scan, Volume
from mrseg.lesions import looks, model, tuning
from mrseg.lesions.priors import priors_of
from mrseg.segmentation.fractions import round_fractions

F32 = np.float32


def with_lesions(
    maps: TissueMaps,
    scans: Sequence[Scan],
    alignments: Sequence[Transform],
    contrasts: Sequence[str],
    placed: Placement,
) -> TissueMaps:
    """The maps with their `wmh`, which counts as WM. Their arrays are changed in place.

    They are returned as they are if the atlas has no lesion prior.

    Parameters
    ----------
    scans, alignments
        As for the tissue stage.
    contrasts : sequence of str
        Each scan's BIDS suffix.
    placed : Placement
        Of the voxels that have a label.
    """
    wet_scan, bright_scan = looks.choose_scans(contrasts)
    if placed.atlas.lesions is None or (wet_scan, bright_scan) == (None, None):
        return maps
    priors = priors_of(placed, placed.crop(maps.fractions["CSF"]))
    names, labels = list(maps.fractions), placed.gather(maps.labels)
    codes = {tissue.name: tissue.code for tissue in maps.tissues}
    white = np.flatnonzero((priors.white > tuning.SURE_WM) & (labels == codes["WM"]))
    if len(white) < tuning.FEWEST_POINTS:
        return maps
    means = maps.model.class_means[[names.index(name) for name in TISSUES]]

    def values(index: int) -> np.ndarray:
        if index:
            corrected = Volume(scans[index].data / maps.fields[index], scans[index].affine)
            image = alignments[index].resample(corrected, placed.grid)
        else:
            image = placed.crop(scans[0].data) / placed.crop(maps.fields[0])
        blurred = smooth(image, tuning.IMAGE_BLUR_MM / placed.grid.spacing)
        return (blurred * (image > 0))[placed.mask]

    wet = bright = None
    if wet_scan is not None:
        own = values(wet_scan)
        wet = looks.wetness(own, means[:, wet_scan], white)
        wet.values[own == 0] = 0
    if bright_scan is not None:
        is_grey = (priors.grey > tuning.SURE_GM) & (placed.gather(maps.fractions["GM"]) > 0.8)
        grey = np.flatnonzero(is_grey & (wet.values < 1.1) if wet else is_grey)
        bright = looks.brightness(values(bright_scan), means[2, bright_scan], white, grey, placed)
    odd = np.zeros(len(labels), bool)
    if wet:
        odd |= wet.values > 0.25
    if bright:
        odd |= bright.values > 1 + bright.spread
    points = np.flatnonzero(odd & (priors.white > tuning.LEAST_WM) & (labels != LESION_LABEL))

    priors, wet, bright = priors.at(points), wet and wet.at(points), bright and bright.at(points)
    evidence = model.weigh(priors, wet, bright)
    indices = np.array(np.unravel_index(np.flatnonzero(placed.mask)[points], placed.mask.shape))
    around = model.Neighbourhood(indices, placed.grid)
    lesion, faint = model.posteriors(evidence, priors, around, placed.grid.voxel_ml)
    as_white = _sure(lesion + faint)
    lesion = model.within_half_maximum(_sure(lesion), bright, around) if bright else _sure(lesion)

    walls = np.zeros_like(as_white)
    if wet and means[0, wet_scan] == np.median(
        means[:, wet_scan]
    ):  # WM and CSF mix to look like GM
        walls = _sure(evidence.wall / evidence.normal)
    changed = (as_white > 0) | (walls > 0)
    at = tuple(indices[:, changed])
    before = np.stack([placed.crop(each)[at] for each in maps.fractions.values()])
    after = before.copy()
    if walls.any():
        grey, white, fluid = means[:, wet_scan]
        moved = walls[changed] * before[names.index("GM")]
        for name, part in zip(
            TISSUES, (-1, (fluid - grey) / (fluid - white), (grey - white) / (fluid - white))
        ):
            after[names.index(name)] += part * moved
    after *= 1 - as_white[changed]
    after[names.index("WM")] += as_white[changed]
    placed.crop(maps.labels)[at] = round_fractions(after, maps.tissues)
    for image, row in zip(maps.fractions.values(), after, strict=True):
        placed.crop(image)[at] = row
    wmh = np.zeros_like(maps.fractions["WM"])
    placed.crop(wmh)[at] = np.minimum(lesion[changed], after[names.index("WM")])
    gains = (after - before).sum(axis=1, dtype=float)
    voxels = {
        name: maps.voxels[name] + float(gain) for name, gain in zip(names, gains, strict=True)
    }
    used = sorted(
        index
        for index, look in ((wet_scan, wet), (bright_scan, bright))
        if look and index is not None
    )
    return replace(maps, voxels=voxels, wmh=wmh, wmh_scans=tuple(used))


def needs_refit(maps: TissueMaps, grid: Grid) -> bool:
    """Whether there is lesion enough to have pulled the warp and the bias field."""
    return maps.wmh is not None and maps.wmh.sum() * grid.voxel_ml > tuning.REFIT_ML


def healed(scan: Scan, maps: TissueMaps) -> Scan:
    """The first scan, with the intensity of normal WM in its lesions."""
    assert maps.wmh is not None
    level = F32(maps.model.class_means[list(maps.fractions).index("WM"), 0])
    return replace(scan, data=scan.data + maps.wmh * (level * maps.fields[0] - scan.data))


def silenced(brain: Brain, maps: TissueMaps) -> Brain:
    """The same brain, whose lesions have no say in a fit."""
    assert maps.wmh is not None
    return replace(
        brain, unexplained=(maps.wmh > 0) | (brain.unexplained is not None and brain.unexplained)
    )


def _sure(posterior: np.ndarray) -> np.ndarray:
    """Many faint chances would add up to millilitres in a healthy brain."""
    low, high = tuning.SURE_FROM
    return np.clip((posterior - F32(low)) / F32(high - low), 0, 1)
