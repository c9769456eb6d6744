"""The report's section on white-matter lesions, and on a user's lesion mask."""

from __future__ import annotations

from itertools import chain

import numpy as np

from mrseg.core.results import Segmentation
from mrseg.io import findings
from mrseg.report import page, palette
from mrseg.report.outlines import Layer
from mrseg.report.pictures import LARGE, Canvas, Gallery, Panel
from mrseg.report.slices import Frame

# A row's slices, by axis. They lie at these depths where there are no lesions to show.
_ROWS = ({2: (0.62, 0.7, 0.54, 0.78, 0.46)}, {1: (0.3, 0.7), 0: (0.36, 0.64)})
_FOUND = Layer("WM lesions", palette.WM_LESION)
_GIVEN = Layer("lesion mask", palette.LESION_MASK)


def gallery(frame: Frame) -> Gallery | None:
    """With no lesion found it still shows slices, so that missed ones can be seen."""
    result = frame.segmentation
    maps = {_FOUND: result.wmh, _GIVEN: result.lesion_mask}
    if not (shown := {layer: each for layer, each in maps.items() if each is not None}):
        return None
    voxels = np.hstack([frame.find(each, lambda part: part > 0.5) for each in shown.values()])
    index, panels = _backdrop(result), []
    for row in _ROWS:
        tiles, planes = [], (frame.showing(axis, voxels, depths) for axis, depths in row.items())
        for view in chain(*planes):
            canvas = Canvas(view, LARGE)
            overlays = ([(layer, view.take(each))] for layer, each in shown.items())
            tiles.append(canvas.tile(canvas.corrected(index), *overlays))
        panels.append(Panel("", tiles))
    note = f"The corrected {result.contrasts[index]}"
    note += ", where it has the most lesion. " if voxels.size else ". "
    note += " ".join(_statements(result))
    if result.wmh is None:
        return Gallery("lesions", "Lesion mask", note, panels, "lesion that the mask misses")
    shade = "dark" if result.contrasts[index] == "T1w" else "bright"
    look_for = f"{shade} patches of WM with no outline; outlines on cortex, the septum or the "
    look_for += "choroid plexus; an infarct or a tumour, which needs a lesion mask"
    rows = [(each.name, each.ml, each.count) for each in result.lesion_loads]
    table = page.Table(["Lesions", "Volume (ml)", "Count"], rows, frame.ml_spec)
    return Gallery("lesions", "White-matter lesions", note, panels, look_for, tables=[table])


def _backdrop(result: Segmentation) -> int:
    """The FLAIR; or else, of the scans that found lesions, one in which they are bright."""
    if "FLAIR" in result.contrasts:
        return result.contrasts.index("FLAIR")
    return min(result.wmh_scans, key=lambda index: result.contrasts[index] == "T1w", default=0)


def _statements(result: Segmentation) -> list[str]:
    said = ["WM lesions were not looked for."]
    if found := findings.describe_lesions(result):
        contrasts = " and ".join(found["Contrasts"])
        said = [f"Lesions were found from {contrasts}, and count as WM."]
        if not found["Counts"]["WMH"]:
            said = [f"No lesion was found from {contrasts}."]
        said.append("Outlines and counts are of voxels that are over half lesion.")
        if note := found["Note"]:
            said.append(f"{note[0].upper()}{note[1:]}.")
    if result.has_lesion:
        said.append(f"Your mask's {result.volume_text('lesion')} ml count as no tissue.")
    elif result.lesion_mask is not None:
        said.append(f"Your mask counts as WM{', and among the lesions' if found else ''}.")
    return said
