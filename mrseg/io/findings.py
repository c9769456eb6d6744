"""What a result holds beside its maps and volumes, in the forms that files and pages give it."""

from __future__ import annotations

from typing import Any

import numpy as np

from mrseg.core.results import Anomaly, Segmentation
from mrseg.core.volume import apply_affine

NOT_INTRACRANIAL = "the total is no estimate of intracranial volume"


def notes(segmentation: Segmentation) -> tuple[str, ...]:
    """What to know before using a result, though it is no reason to doubt it."""
    return (*_notes_on_total(segmentation), *_notes_on_sides(segmentation))


def _notes_on_sides(segmentation: Segmentation) -> tuple[str, ...]:
    atlas = segmentation.atlas
    if segmentation.scans[0].source.oriented or not atlas:
        return ()
    if atlas.freesurfer and segmentation.regions:
        return ("with no orientation, left and right are unknown, so each region is both sides",)
    if segmentation.regions or atlas.parcellations:
        return ("with no orientation, left and right are unknown, so no regions are given",)
    return ()


def _notes_on_total(segmentation: Segmentation) -> tuple[str, ...]:
    if segmentation.total_is_intracranial:
        return ()
    if segmentation.mask_given:
        cause = "it is the volume of the mask that was given"
    elif segmentation.registration.stripped:
        cause = "the scan was stripped of its skull"
    else:
        cause = "with no atlas, the skull was not looked for"
    return (f"{NOT_INTRACRANIAL}: {cause}",)


def total_was_intracranial(record: dict[str, Any]) -> bool:
    """For a sidecar from before `TotalIsIntracranial` was written."""
    options = record["Options"]
    return not (record.get("SkullStripped") or options["mask"] or options["no_atlas"])


def describe_lesions(segmentation: Segmentation) -> dict[str, Any] | None:
    """The WM lesions' volumes and counts, and what found them. None if none were looked for."""
    if not (loads := segmentation.lesion_loads):
        return None
    contrasts = [segmentation.contrasts[index] for index in segmentation.wmh_scans]
    note = "T1 alone sees less" if contrasts == ["T1w"] else "without a FLAIR less is seen"
    return {
        "VolumesMl": {each.name: each.ml for each in loads},
        "Counts": {each.name: each.count for each in loads},
        "Contrasts": contrasts,
        "IncludesMask": segmentation.options.lesion_mask_as_wm,
        "Note": None if "FLAIR" in contrasts else f"{note}: do not pool with a FLAIR's volumes",
    }


def anomalies(segmentation: Segmentation) -> tuple[Anomaly, ...]:
    return segmentation.head.anomalies if segmentation.head else ()


def centre_in_scan(anomaly: Anomaly) -> np.ndarray:
    """In the first scan's mm: its voxel nearest to its centroid, which may itself lie outside."""
    points = apply_affine(anomaly.mask.affine, np.argwhere(anomaly.mask.data).T).T
    return points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]


def describe_anomalies(segmentation: Segmentation) -> list[dict[str, Any]]:
    return [
        {"VolumeMl": each.ml, "ScanMm": centre_in_scan(each).tolist(), "AtlasMm": [*each.centre]}
        for each in anomalies(segmentation)
    ]


def unexplained_mask(segmentation: Segmentation) -> np.ndarray | None:
    """(x, y, z) bool: all the anomalies, on the first scan's grid. None if there are none."""
    from mrseg.core.resample import resample  # Numba is slow to import

    if not anomalies(segmentation):
        return None
    grid = segmentation.scans[0].grid
    mask = np.zeros(grid.shape, bool, order="F")
    for each in anomalies(segmentation):
        mask |= resample(each.mask, grid) > 0.5
    return mask
