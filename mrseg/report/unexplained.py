"""The report's section on what the model of the head cannot explain."""

from __future__ import annotations

from mrseg.core.results import Anomaly
from mrseg.io import findings
from mrseg.report import palette, slices
from mrseg.report.outlines import Layer
from mrseg.report.pictures import LARGE, Canvas, Gallery, Panel

_MOST_SHOWN = 6
_LAYER = Layer("unexplained", palette.UNEXPLAINED)


def gallery(frame: slices.Frame) -> Gallery | None:
    """Three planes through each region, the largest first; nothing if there is none."""
    found = sorted(findings.anomalies(frame.segmentation), key=lambda each: -each.ml)
    if not found:
        return None
    note = "Each outlined region had no say in the fit, but what lies in the mask is counted as "
    note += "tissue. To count it apart, copy the file that ends in desc-unexplained_mask.nii.gz, "
    note += "correct it in an editor, and give it as --lesion-mask."
    if len(found) > _MOST_SHOWN:
        note += f" These are the largest {_MOST_SHOWN} of {len(found)}."
    panels = [_panel(frame, each) for each in found[:_MOST_SHOWN]]
    look_for = "whether each is a lesion or an artefact, and how much of it the outline misses"
    return Gallery("unexplained", "Unexplained regions", note, panels, look_for)


def _panel(frame: slices.Frame, anomaly: Anomaly) -> Panel:
    tiles = []
    for view in frame.through(findings.centre_in_scan(anomaly)):
        canvas = Canvas(view, LARGE)
        tiles.append(canvas.tile(canvas.corrected(), [(_LAYER, view.from_world(anomaly.mask))]))
    place = ", ".join(f"{mm:.0f}" for mm in anomaly.centre)
    return Panel(f"{anomaly.ml:.3g} ml, at ({place}) mm in the atlas", tiles)
