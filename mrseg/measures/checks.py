"""Whether a result can be trusted: the warnings that its quality metrics raise, and the refusal.

Plausible maps prove little: on an image with no anatomy in it they fall back on the atlas, and
look like a brain. So the refusal rests on how well the atlas explains the intensities themselves.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import NoReturn

import numpy as np

from mrseg.core.atlas import TISSUES
from mrseg.core.results import HeadFit, Registration, Segmentation
from mrseg.core.volume import Scan, Volume
from mrseg.derived.masks import NUISANCE, nuisance_mask
from mrseg.derived.regions import parcel_tables, region_table
from mrseg.errors import InputError, NotABrainError
from mrseg.measures import tuning
from mrseg.measures.flair import is_flair
from mrseg.measures.quality import measure, separation_of
from mrseg.segmentation.tuning import DEFAULT_DEGREE

_WHITE_IS_BRIGHTER = {"T1w": True, "T2w": False, "PDw": False, "FLAIR": False}
_MOST_NAMED = 3  # regions in one warning


def require_brain(scan: Scan, registration: Registration) -> None:
    """Raise `NotABrainError` if the affine search found nothing that is worth a warp."""
    # The user's own warp is used as it is, so it must be right already.
    least = tuning.NO_SUPPLIED_MATCH if registration.supplied else tuning.NO_MATCH
    if registration.to_atlas is not None and not registration.similarity >= least:
        _refuse(
            scan,
            registration,
            f"nothing in it has a brain's inner shapes (similarity {registration.similarity:.2f})",
        )


def require_fit(scan: Scan, head: HeadFit, registration: Registration) -> None:
    """Raise `NotABrainError` if even the warped atlas does not explain the scan."""
    # With little contrast, as in a FLAIR, the fit is low although the shapes are plainly a brain's.
    is_sure = registration.similarity >= tuning.SURE_MATCH
    if not head.correlation >= (tuning.NO_FIT_IF_SURE if is_sure else tuning.NO_FIT):
        _refuse(
            scan, registration, f"the atlas does not explain it (atlas fit {head.correlation:.2f})"
        )


def _refuse(scan: Scan, registration: Registration, cause: str) -> NoReturn:
    if registration.supplied:
        raise InputError(
            f"{scan.source.name}: its registration does not lay the atlas on a brain: {cause}; "
            "check that it is of this scan and this atlas"
        )
    extent = " x ".join(f"{mm:.3g}" for mm in scan.grid.spacing * scan.grid.shape)
    raise NotABrainError(
        f"{scan.source.name}: no brain was found in its {extent} mm: {cause}; check the image and "
        "its voxel size, or use --no-atlas for another organ or species"
    )


def assess(segmentation: Segmentation) -> Segmentation:
    """The result with its `quality` and `warnings` filled in.

    Raises `NotABrainError`, or `InputError` for scans of different heads.
    """
    scan = segmentation.scans[0]
    require_brain(scan, segmentation.registration)
    if not 0 < sum(segmentation.measured("tissue").values()) < np.inf:
        raise NotABrainError(
            f"{scan.source.name}: no tissue could be fitted; check it and any mask"
        )
    quality = measure(segmentation)
    # With no atlas it may be an organ that changes shape between scans, so it gets a warning.
    if segmentation.atlas and (matched := quality.get("blocks_in_place", 1)) < tuning.TWO_HEADS:
        others = " or ".join(other.source.name for other in segmentation.scans[1:])
        raise InputError(
            f"{others}: does not show the same head as {scan.source.name} (only {matched:.0%} of "
            "the brain matches); give scans of one head, or segment them separately"
        )
    warnings = [
        *_warnings_about_metrics(quality, scan),
        *_warnings_about_anomalies(segmentation),
        *_warnings_about_drop_out(segmentation),
        *_warnings_about_volumes(segmentation),
        *_warnings_about_regions(segmentation, quality),
        *_warnings_about_contrasts(segmentation),
        *_warnings_about_order(segmentation),
        *_warnings_about_unnamed_classes(segmentation),
        *(
            f"the {trace.stage} stage did not converge"
            for trace in segmentation.model.traces
            if not trace.converged
        ),
    ]
    return replace(
        segmentation,
        quality=segmentation.quality | quality,
        warnings=(*segmentation.warnings, *warnings),
    )


def _warnings_about_order(segmentation: Segmentation) -> Iterator[str]:
    if segmentation.contrasts[0] == "FLAIR" and "T1w" in segmentation.contrasts:
        yield (
            "the first scan leads the fit, and a FLAIR hardly tells GM from WM; for sound tissues "
            "and regions, give the T1 first"
        )


def _warnings_about_metrics(quality: dict[str, float], scan: Scan) -> Iterator[str]:
    if (fit := quality.get("atlas_fit", 1)) < tuning.POOR_FIT:
        yield f"the atlas fits poorly ({fit:.2f}), so the mask and the tissues may be misplaced"
    if (
        turn := quality.get("turn_degrees", 0)
    ) > tuning.LARGEST_TURN_DEGREES and scan.source.oriented:
        yield (
            f"the head lies {turn:.0f} degrees from where its header says; "
            "if the header's axes are wrong, left and right may be too"
        )
    if (stretch := quality.get("stretch", 1)) > tuning.LARGEST_STRETCH:
        yield f"the head's proportions are {stretch - 1:.0%} off the atlas's; check the voxel size"
    if quality.get("white_reach", 0) > 1:
        yield "WM lies outside GM, so the tissues may be swapped; check the contrast in the name"
    if (area := quality.get("cut_face_cm2", 0)) > tuning.LARGEST_CUT_FACE_CM2:
        yield f"blank voxels cut through {area:.0f} cm2 of the brain, so the volumes are too low"
    if (cut := quality.get("out_of_view", 0)) > tuning.MOST_OUT_OF_VIEW:
        yield f"the field of view cuts off about {cut:.0%} of the brain, so the volumes are too low"
    if (lost := quality.get("left_out", 0)) > tuning.MOST_LEFT_OUT:
        yield f"about {lost:.0%} of the brain is blank or outside the mask, so volumes are too low"
    if (extra := quality.get("beyond_skull", 0)) > tuning.MOST_BEYOND_SKULL:
        yield f"about {extra:.0%} of the mask lies outside the brain, so CSF and total are high"
    if (extra := quality.get("brain_beyond_skull", 0)) > tuning.MOST_BRAIN_BEYOND_SKULL:
        yield f"about {extra:.0%} of the GM and WM lies outside the skull, so they are too high"
    if (extra := quality.get("lesion_beyond_skull", 0)) > tuning.MOST_LESION_BEYOND_SKULL:
        yield f"about {extra:.0%} of the lesion lies outside the brain; check that it is aligned"
    if (zeros := quality.get("zeros_in_mask", 0)) > tuning.MOST_ZEROS:
        yield (
            f"{zeros:.0%} of the mask is exactly zero, which no class is fitted to; "
            "leave it out of the mask, or add a constant to the image"
        )
    if (lost := quality.get("missing_from_others", 0)) > tuning.MOST_LEFT_OUT:
        yield f"a further scan misses about {lost:.0%} of the brain"
    if (matched := quality.get("blocks_in_place", 1)) < tuning.POOR_MATCH:
        yield (
            f"only {matched:.0%} of the brain matches between the scans; "
            "check that they show one head, undistorted"
        )
    contrast, separation = (quality.get(key, np.inf) for key in ("contrast_to_noise", "separation"))
    if (flat := quality.get("saturated", 0)) > tuning.MOST_SATURATED:
        yield f"about {flat:.0%} of the brain is clipped at one brightness; export the scan again"
    if not (contrast >= tuning.LOW_CONTRAST_TO_NOISE and separation >= tuning.LOW_SEPARATION):
        yield (
            "the tissues can hardly be told apart "
            f"(contrast to noise {contrast:.1f}, separation {separation:.1f})"
        )


def _warnings_about_drop_out(segmentation: Segmentation) -> Iterator[str]:
    """The field's degree is raised only for drop-out, which it does not follow to the edge."""
    degree = segmentation.model.bias_degree
    if segmentation.options.bias_degree is None and degree > DEFAULT_DEGREE:
        yield (
            f"the signal fades in places, so the bias field has degree {degree}; "
            "check the tissues where that field is lowest"
        )


def _warnings_about_anomalies(segmentation: Segmentation) -> Iterator[str]:
    head, atlas = segmentation.head, segmentation.atlas
    for each in head.anomalies if head and atlas else ():
        x, y, z = each.centre
        side = "" if abs(x) < 5 else " on the right" if x > 0 else " on the left"
        known = atlas and atlas.bundled and segmentation.scans[0].source.oriented
        yield (
            f"{each.ml:.3g} ml{side if known else ''}, at ({x:.0f}, {y:.0f}, {z:.0f}) mm in the "
            "atlas, looks like nothing that belongs there (a mass, a cavity or an artefact); it "
            "had no say in the fit, but is counted in the volumes unless --lesion-mask covers it"
        )


def _warnings_about_volumes(segmentation: Segmentation) -> Iterator[str]:
    volumes, total = segmentation.measured("tissue"), segmentation.total_ml
    classified, atlas = sum(volumes.values()), segmentation.atlas
    if atlas is None or not atlas.bundled:  # any species, any organ
        if atlas is None and "GM" in volumes and total > tuning.TOTAL_ML[1]:
            yield f"{total:.0f} ml is more than a brain; strip the scan, or give a mask"
        for name in segmentation.fractions:
            if volumes[name] < 1e-4 * classified:
                yield f"{name} is all but empty"
        return
    if not tuning.TOTAL_ML[0] <= total <= tuning.TOTAL_ML[1]:
        yield f"a total of {total:.0f} ml is implausible; check the mask and voxel size"
    for name in TISSUES:
        low, high = tuning.TISSUE_PROPORTIONS[name]
        if not low <= (part := volumes[name] / classified) <= high:
            yield f"{name} is {part:.0%} of the total, outside the usual {low:.0%} to {high:.0%}"


def _warnings_about_regions(segmentation: Segmentation, quality: dict[str, float]) -> Iterator[str]:
    tables = filter(None, [region_table(segmentation), *parcel_tables(segmentation).values()])
    cut = [row.name for table in tables for row in table.rows if row.code and np.isnan(row.ml)]
    if cut:
        more = f" and {len(cut) - _MOST_NAMED} more" if len(cut) > _MOST_NAMED else ""
        yield (
            f"{_what_cuts(quality)} off part of {', '.join(cut[:_MOST_NAMED])}{more}; "
            "such regions, and their sums, are n/a"
        )
    for tissue in NUISANCE if segmentation.options.nuisance_masks else ():
        if not nuisance_mask(segmentation, tissue).any():
            yield f"no voxel is pure enough for the nuisance mask of {tissue}, so it is empty"


def _what_cuts(quality: dict[str, float]) -> str:
    """A sound mask also leaves out some of the atlas's brain, so a small cut could be either's."""
    beyond = quality.get("out_of_view", 0)
    if beyond > quality.get("left_out", 0):
        return "the field of view cuts"
    return f"{'the field of view, ' if beyond else ''}the mask or blank voxels cut"


def _warnings_about_unnamed_classes(segmentation: Segmentation) -> Iterator[str]:
    """With no atlas, two classes of one intensity share their voxels at random."""
    model, names = segmentation.model, list(segmentation.fractions)
    if segmentation.atlas is not None or "GM" in names:
        return
    alike: set[int] = set()
    for pair in map(list, combinations(range(len(names)), 2)):
        if separation_of(model, pair) < tuning.LEAST_CLASS_DISTANCE:
            alike.update(pair)
    if alike:
        listed = ", ".join(names[each] for each in sorted(alike))
        yield f"{listed} can hardly be told apart; try fewer classes"


def _warnings_about_contrasts(segmentation: Segmentation) -> Iterator[str]:
    means = dict(zip(segmentation.fractions, segmentation.model.class_means, strict=True))
    if not {"GM", "WM"} <= means.keys():
        return
    scans, registration, atlas = segmentation.scans, segmentation.registration, segmentation.atlas
    brain, transform = Volume(segmentation.mask, scans[0].affine), segmentation.to_atlas
    for index, (scan, brighter) in enumerate(zip(scans, means["WM"] > means["GM"], strict=True)):
        named, alignment = scan.source.contrast, registration.alignments[index].affine
        if _WHITE_IS_BRIGHTER.get(named or "", brighter) == brighter:
            continue
        # A FLAIR's means may rank either way. That harms the maps only if it is the first scan.
        could_be_flair = named == "FLAIR" and index > 0
        if not (
            could_be_flair
            and atlas
            and transform
            and is_flair(scan, alignment, brain, atlas, transform)
        ):
            yield (
                f"{scan.source.name} is named as {named}, but its WM is "
                f"{'brighter' if brighter else 'darker'} than its GM; check the name, and the maps"
            )
