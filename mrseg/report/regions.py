"""The report's section on the brain's structures and parcels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from mrseg.core import freesurfer as fs
from mrseg.derived.regions import (
    Region,
    RegionTable,
    has_codes,
    parcel_tables,
    region_table,
)
from mrseg.report import palette
from mrseg.report.main_regions import has_sums, main_regions
from mrseg.report.outlines import Layer, trace_labels
from mrseg.report.page import Table
from mrseg.report.pictures import LARGE, Canvas, Gallery, Panel, Tile, data_url
from mrseg.report.slices import CENTRAL, Frame

# Each switch's structures. FreeSurfer's own colours are too dark for a thin line.
_OUTLINED = {
    Layer("ventricles", "#3d8bf2"): fs.VENTRICLES,
    Layer("choroid plexus", "#c9a27a"): fs.CHOROID_PLEXUS,
    Layer("thalamus", "#2ecc40"): fs.THALAMUS,
    Layer("caudate", "#b48cff"): fs.CAUDATE,
    Layer("putamen", "#ff4fc8"): fs.PUTAMEN,
    Layer("pallidum", "#ff3b30"): fs.PALLIDUM,
    Layer("accumbens", "#ffa500"): fs.ACCUMBENS,
    Layer("amygdala", "#2fe0e0"): fs.AMYGDALA,
    Layer("hippocampus", "#f0e614"): fs.HIPPOCAMPUS,
}
# Each slice's axis, and the structures of which it is to show the most.
_SHOWING = (
    (2, fs.PUTAMEN + fs.PALLIDUM),
    (2, fs.HIPPOCAMPUS),
    (1, fs.ACCUMBENS),
    (1, fs.HIPPOCAMPUS),
    (0, fs.HIPPOCAMPUS),
)
_DEPTHS = {2: (0.5, 0.78), 1: (0.55,), 0: (0.14, 0.45)}
_SEARCH_MM = 2.5


def gallery(frame: Frame) -> Gallery | None:
    result = frame.segmentation
    table, further = region_table(result), parcel_tables(result)
    if not (table or further):
        return None
    canvases = [
        Canvas(view, LARGE) for axis, depths in _DEPTHS.items() for view in frame.cut(axis, depths)
    ]
    panels = _atlas_panels(frame, table, canvases) if table else []
    for name, own in [*further.items()][-1:]:  # the user's comes last; more would swell the page
        panels.append(_panel(f"Parcellation {name}", canvases, own, _layers("parcels", own.rows)))
    note = f"{frame.sides_note} Point at a region for its name. The files that end in regions.tsv "
    note += "have every volume."
    if table and table.found.cut:
        note += " A region that the field of view, a mask or blank voxels cut is n/a."
    look_for = "outlines that stray from the edges in the scan"
    if table and has_sums(table.volumes_ml):
        look_for = "a hippocampus that takes in the ventricle or the cortex below it; nuclei that "
        look_for += "spill into the internal capsule; ventricles that are not filled"
    tables = _tables(table.volumes_ml, frame.ml_spec) if table else []
    return Gallery("regions", "Regions", note, panels, look_for, tables=tables)


def _atlas_panels(frame: Frame, table: RegionTable, canvases: Sequence[Canvas]) -> list[Panel]:
    assert frame.atlas
    cortex = frame.atlas.cortex_parcellation
    parcels = {table.code_of(label) for label in cortex.names} if cortex else set()
    coded, panels = [row for row in table.rows if row.code], []
    if has_sums(table.volumes_ml):
        names = {row.code: row.name for row in coded}
        layers = {
            code: replace(layer, title=names[code])
            for layer, labels in _OUTLINED.items()
            for code in map(table.code_of, labels)
            if code in names
        }
        panels.append(_panel("Structures", _showing(frame, table), table, layers))
    elif layers := _layers("structures", (row for row in coded if row.code not in parcels)):
        panels.append(_panel("Structures", canvases, table, layers))
    if layers := _layers("parcels", (row for row in coded if row.code in parcels)):
        panels.append(_panel("Cortical parcels", canvases, table, layers))
    return panels


def _layers(switch: str, rows: Iterable[Region]) -> dict[int, Layer]:
    return {
        row.code: Layer(switch, palette.lightened(row.colour), title=row.name)
        for row in rows
        if row.code and row.colour
    }


def _showing(frame: Frame, table: RegionTable) -> list[Canvas]:
    wanted = {code for _, codes in _SHOWING for code in codes}
    labels = table.found.labels
    voxels = frame.find(labels, lambda part: has_codes(part, wanted), every_mm=_SEARCH_MM)
    found = labels[tuple(voxels)]
    return [
        Canvas(view, LARGE)
        for axis, codes in _SHOWING
        for view in frame.showing(axis, voxels[:, np.isin(found, codes)], [CENTRAL[axis]])
    ]


def _panel(
    heading: str, canvases: Sequence[Canvas], table: RegionTable, layers: Mapping[int, Layer]
) -> Panel:
    tiles = []
    for canvas in canvases:
        labels = table.recode(canvas.view.take(table.found.labels)) * canvas.visible
        tiles.append(Tile(canvas.view, data_url(canvas.corrected()), trace_labels(labels, layers)))
    return Panel(heading, tiles)


def _tables(ml: Mapping[str, float], spec: str) -> list[Table]:
    """Two, to stand side by side. A file with no orientation has no rows for the sides."""
    names = main_regions(ml)
    sides = [side for side in ("Left", "Right") if any(f"{side}-{name}" in ml for name in names)]
    rows = [(name, *(ml.get(f"{side}-{name}", "") for side in sides), ml[name]) for name in names]
    headings = ["Region", *(f"{side} (ml)" for side in sides), "Whole (ml)"]
    half = (len(rows) + 1) // 2
    return [Table(headings, part, spec) for part in (rows[:half], rows[half:]) if part]
