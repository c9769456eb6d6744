"""Whether a result can be trusted: figures, the warnings that they raise, and the refusal.

Plausible maps prove little: on an image with no anatomy in it they fall back on the atlas, and
look like a brain. So the refusal rests on how well the atlas explains the intensities themselves.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from mrseg.atlas import TISSUES, Atlas, AtlasTransform
from mrseg.errors import NotABrainError
from mrseg.maps import LESION_LABEL, FittedModel, Segmentation
from mrseg.resample import resample, sample
from mrseg.volume import Grid, Scan, Volume

NO_FIT, POOR_FIT = 0.40, 0.48
LOW_CONTRAST_TO_NOISE, LOW_SEPARATION = 1.5, 2.5
MOST_OUT_OF_VIEW, MOST_LEFT_OUT = 0.01, 0.06
MOST_BEYOND_SKULL, MOST_LESION_BEYOND_SKULL = 0.08, 0.25
LEAST_CLASS_DISTANCE = 1.0
MOST_SATURATED = 0.12
LARGEST_CUT_FACE_CM2 = 15
LARGEST_TURN_DEGREES, LARGEST_STRETCH = 60, 1.38
TOTAL_ML = (700, 2300)
TISSUE_SHARES = {"GM": (0.30, 0.68), "WM": (0.18, 0.50), "CSF": (0.04, 0.45)}

_SURVEY_POINTS = 120_000  # in the atlas's box: about 4 mm apart in a human head
_WHITE_IS_BRIGHTER = {"T1w": True, "T2w": False, "PDw": False, "FLAIR": False}


def require_brain(scan: Scan, transform: AtlasTransform | None) -> None:
    """Raise `NotABrainError` if the atlas fits the scan no better than it would by chance."""
    if transform is not None and not transform.similarity >= NO_FIT:
        extent = " x ".join(f"{mm:.3g}" for mm in scan.grid.spacing * scan.grid.shape)
        raise NotABrainError(
            f"{scan.source.name}: no brain was found in its {extent} mm (atlas fit "
            f"{transform.similarity:.2f}); check the image and its voxel size, "
            "or use --no-atlas for another organ or species"
        )


def assess(segmentation: Segmentation, atlas: Atlas | None) -> Segmentation:
    """The result with its `quality` and `warnings` filled in. Raises `NotABrainError`."""
    scan, transform = segmentation.scans[0], segmentation.registration.transform
    require_brain(scan, transform)
    if not 0 < sum(segmentation.volumes_ml[name] for name in segmentation.shares) < np.inf:
        raise NotABrainError(
            f"{scan.source.name}: no tissue could be fitted; check it and any mask"
        )
    quality = _contrast(segmentation) if {"GM", "WM"} <= segmentation.shares.keys() else {}
    if atlas is not None and transform is not None:
        quality["atlas_fit"] = float(transform.similarity)
        quality |= _pose(transform) | _coverage(segmentation, atlas, transform)
        quality |= _beyond_skull(segmentation, atlas, transform)
        if not segmentation.options.atlas:
            quality["cut_face_cm2"] = _cut_face_cm2(segmentation)
    warnings = [
        *_doubts_about_figures(quality, scan),
        *_doubts_about_volumes(segmentation),
        *_doubts_about_contrasts(segmentation),
        *_doubts_about_unnamed_classes(segmentation),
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


def _contrast(segmentation: Segmentation) -> dict[str, float]:
    """How far GM lies from WM over all scans, against the noise and their own spread."""
    model, classes = segmentation.model, list(segmentation.shares)
    tissues = [classes.index("GM"), classes.index("WM")]
    gap = np.subtract(*model.class_means[tissues]) / model.noise
    return {
        "contrast_to_noise": float(np.linalg.norm(gap)),
        "separation": _separation(model, tissues),
    }


def _separation(model: FittedModel, pair: list[int]) -> float:
    """The distance between two classes, in their own standard deviations."""
    gap = np.subtract(*model.class_means[pair]) / model.noise
    purest = model.fractions.argmax(axis=0)[pair]
    spread = model.covariances[purest].mean(axis=0) / np.outer(model.noise, model.noise)
    return float(np.sqrt(gap @ np.linalg.pinv(spread) @ gap))


def _pose(transform: AtlasTransform) -> dict[str, float]:
    left, scales, right = np.linalg.svd(transform.affine[:3, :3])
    turn = np.arccos(np.clip((np.trace(left @ right) - 1) / 2, -1, 1))
    return {"turn_degrees": float(np.degrees(turn)), "stretch": float(scales[0] / scales[2])}


def _cut_face_cm2(segmentation: Segmentation) -> float:
    """The area of brain that borders on blank voxels, as where a cut scan was padded with zeros.

    A stripped brain does so all over, so there only WM counts, and only in a single plane.
    """
    scan, stripped = segmentation.scans[0], segmentation.registration.stripped
    steps = np.maximum(np.rint(2 / scan.grid.spacing), 1).astype(int)
    coarse = tuple(slice(None, None, step) for step in steps)
    labels = segmentation.labels[coarse].copy(order="K")
    solid = labels == segmentation.codes["WM"]
    if not stripped:
        solid |= labels == segmentation.codes["GM"]
    blank = (scan.data[coarse] == 0) & (labels == 0)
    spacing, areas = scan.grid.spacing * steps, []
    for axis in range(3):
        inner, outer = np.moveaxis(solid, axis, 0), np.moveaxis(blank, axis, 0)
        for face in (inner[:-1] & outer[1:], inner[1:] & outer[:-1]):
            areas += list(np.count_nonzero(face, axis=(1, 2)) * spacing.prod() / spacing[axis])
    return float(max(areas, default=0) if stripped else sum(areas)) / 100


def _coverage(
    segmentation: Segmentation, atlas: Atlas, transform: AtlasTransform
) -> dict[str, float]:
    """The shares of the atlas's brain that the scan or its mask misses, or that it clips."""
    scan = segmentation.scans[0]
    solid = [
        prior for name, prior in zip(atlas.classes, atlas.priors, strict=True) if name != "CSF"
    ]
    first, steps, lattice = _lattice_over(atlas, scan.grid, transform)
    # By the affine alone: the warp would shrink the atlas into whatever is left.
    brain = (
        resample(Volume(np.sum(solid, axis=0), atlas.grid.affine), lattice, transform.affine) > 0.8
    )
    voxels = (np.argwhere(brain) * steps + first).astype(np.int32)
    count = max(len(voxels), 1)
    visible = voxels[((voxels >= 0) & (voxels < scan.grid.shape)).all(axis=1)].T
    values = scan.data[*visible]
    is_lesion = (segmentation.labels[*visible] == LESION_LABEL) & (
        "lesion" in segmentation.volumes_ml
    )
    kept = visible[:, segmentation.mask[*visible] & ((values != 0) | is_lesion)]
    figures = {
        "out_of_view": 1 - visible.shape[1] / count,
        "left_out": (visible.shape[1] - kept.shape[1]) / count,
        "saturated": _saturated(values[~is_lesion]),
    }
    others = zip(segmentation.scans[1:], segmentation.registration.alignments[1:], strict=True)
    missing = [np.mean(sample(other, scan.grid, kept, moved) == 0) for other, moved in others]
    return figures | ({"missing_from_others": float(max(missing))} if missing else {})


def _saturated(values: np.ndarray) -> float:
    """How much commoner the highest value is than any other. With no noise, others pile up too."""
    counts = np.unique(values, return_counts=True)[1]
    return max(int(counts[-1:].sum() - counts[:-1].max(initial=0)), 0) / max(len(values), 1)


def _beyond_skull(
    segmentation: Segmentation, atlas: Atlas, transform: AtlasTransform
) -> dict[str, float]:
    """The share of each of the user's masks that lies where the atlas has no class."""
    options, figures = segmentation.options, {}
    regions = {"beyond_skull": segmentation.mask} if options.mask else {}
    if options.lesion_mask:
        regions["lesion_beyond_skull"] = segmentation.labels == LESION_LABEL
    for name, region in regions.items():
        cavity = Volume(atlas.priors.sum(axis=0), atlas.grid.affine)
        places = np.flatnonzero(region.T)  # transposed, as it lies in memory
        places = places[:: 1 + len(places) // _SURVEY_POINTS]
        voxels = np.array(np.unravel_index(places, region.shape, order="F"), np.int32)
        inside = sample(cavity, segmentation.scans[0].grid, voxels, transform)
        figures[name] = float(np.mean(inside < 0.02))
    return figures


def _lattice_over(
    atlas: Atlas, grid: Grid, transform: AtlasTransform
) -> tuple[np.ndarray, np.ndarray, Grid]:
    """The first voxel, steps and grid of a lattice on `grid` that runs on to cover the atlas."""
    to_voxels = np.linalg.solve(transform.affine @ grid.affine, atlas.grid.affine)
    corners = np.array([(*corner, 1) for corner in product(*((0, n) for n in atlas.grid.shape))])
    ends = (corners @ to_voxels.T)[:, :3]
    step_mm = np.cbrt(np.prod(atlas.grid.shape * atlas.grid.spacing) / _SURVEY_POINTS)
    steps = np.maximum(np.rint(step_mm / grid.spacing), 1).astype(int)
    first = np.floor(ends.min(axis=0) / steps).astype(int) * steps
    to_grid = np.diag([*steps, 1.0])
    to_grid[:3, 3] = first
    shape = ((ends.max(axis=0) - first) // steps + 1).astype(int)
    return first, steps, Grid(tuple(shape.tolist()), grid.affine @ to_grid)


def _doubts_about_figures(quality: dict[str, float], scan: Scan) -> Iterator[str]:
    if (fit := quality.get("atlas_fit", 1)) < POOR_FIT:
        yield f"the atlas fits poorly ({fit:.2f}), so the mask and the tissues may be misplaced"
    if (turn := quality.get("turn_degrees", 0)) > LARGEST_TURN_DEGREES and scan.source.oriented:
        yield (
            f"the head lies {turn:.0f} degrees from where its header says; "
            "if the header's axes are wrong, left and right may be too"
        )
    if (stretch := quality.get("stretch", 1)) > LARGEST_STRETCH:
        yield f"the head's proportions are {stretch - 1:.0%} off the atlas's; check the voxel size"
    if (area := quality.get("cut_face_cm2", 0)) > LARGEST_CUT_FACE_CM2:
        yield f"blank voxels cut through {area:.0f} cm2 of the brain, so the volumes are too low"
    if (cut := quality.get("out_of_view", 0)) > MOST_OUT_OF_VIEW:
        yield f"the field of view cuts off about {cut:.0%} of the brain, so the volumes are too low"
    if (lost := quality.get("left_out", 0)) > MOST_LEFT_OUT:
        yield f"about {lost:.0%} of the brain is blank or outside the mask, so volumes are too low"
    if (extra := quality.get("beyond_skull", 0)) > MOST_BEYOND_SKULL:
        yield f"about {extra:.0%} of the mask lies outside the brain, so volumes are too high"
    if (extra := quality.get("lesion_beyond_skull", 0)) > MOST_LESION_BEYOND_SKULL:
        yield f"about {extra:.0%} of the lesion lies outside the brain; check that it is aligned"
    if (lost := quality.get("missing_from_others", 0)) > MOST_LEFT_OUT:
        yield f"a further scan misses about {lost:.0%} of the brain"
    contrast, separation = (quality.get(key, np.inf) for key in ("contrast_to_noise", "separation"))
    if (flat := quality.get("saturated", 0)) > MOST_SATURATED:
        yield f"about {flat:.0%} of the brain is clipped at one brightness; export the scan again"
    if not (contrast >= LOW_CONTRAST_TO_NOISE and separation >= LOW_SEPARATION):
        yield (
            "the tissues can hardly be told apart "
            f"(contrast to noise {contrast:.1f}, separation {separation:.1f})"
        )


def _doubts_about_volumes(segmentation: Segmentation) -> Iterator[str]:
    volumes, options = segmentation.volumes_ml, segmentation.options
    classified = sum(volumes[name] for name in segmentation.shares)
    if options.atlas or options.no_atlas:  # any species, any organ
        if options.no_atlas and "GM" in volumes and volumes["total"] > TOTAL_ML[1]:
            yield f"{volumes['total']:.0f} ml is more than a brain; strip the scan, or give a mask"
        for name in segmentation.shares:
            if volumes[name] < 1e-4 * classified:
                yield f"{name} is all but empty"
        return
    if not TOTAL_ML[0] <= volumes["total"] <= TOTAL_ML[1]:
        yield f"a total of {volumes['total']:.0f} ml is implausible; check the mask and voxel size"
    for name in TISSUES:
        low, high = TISSUE_SHARES[name]
        if not low <= (share := volumes[name] / classified) <= high:
            yield f"{name} is {share:.0%} of the total, outside the usual {low:.0%} to {high:.0%}"


def _doubts_about_unnamed_classes(segmentation: Segmentation) -> Iterator[str]:
    """With no atlas, two classes of one intensity share their voxels at random."""
    model, names = segmentation.model, list(segmentation.shares)
    if not segmentation.options.no_atlas or "GM" in names:
        return
    alike: set[int] = set()
    for pair in map(list, combinations(range(len(names)), 2)):
        if _separation(model, pair) < LEAST_CLASS_DISTANCE:
            alike.update(pair)
    if alike:
        listed = ", ".join(names[each] for each in sorted(alike))
        yield f"{listed} can hardly be told apart; try fewer classes"


def _doubts_about_contrasts(segmentation: Segmentation) -> Iterator[str]:
    means = dict(zip(segmentation.shares, segmentation.model.class_means, strict=True))
    if not {"GM", "WM"} <= means.keys():
        return
    for scan, brighter in zip(segmentation.scans, means["WM"] > means["GM"], strict=True):
        named = scan.source.contrast
        if _WHITE_IS_BRIGHTER.get(named or "", brighter) != brighter:
            yield (
                f"{scan.source.name} is named as {named}, but its WM is "
                f"{'brighter' if brighter else 'darker'} than its GM; check the name, and the maps"
            )
