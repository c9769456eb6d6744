"""The study's report: a table and plots of every scan, and a review that steps through them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from mrseg.io import reviews
from mrseg.report import charts, metrics, outliers, page
from mrseg.report.columns import column
from mrseg.report.main_regions import main_regions
from mrseg.report.methods import Method, describe
from mrseg.report.outliers import Row

_THUMBNAIL = re.compile(rb'<meta name="thumbnail" content="(data:image/jpeg;base64,[\w+/=]+)">')
_HEAD_BYTES = 1 << 15
# The page shows these in its own way.
_APART = ("scan", "warnings", "outlier", "outlier_reason", "result_id", "review", "review_note")
# The groups of columns, and whether each is shown at first.
_GROUPS = {
    "volumes": True,
    "shares": False,
    "lesions": False,
    "regions": False,
    "regions' shares": False,
    "participants": True,
    "quality metrics": False,
    "processing": False,
}
_LESIONS, _PLOTTED = "WMH_ml", ("Hippocampus", "Ventricles")


def render(
    rows: Sequence[Row],
    failures: Mapping[str, str],
    *,
    reports: Mapping[str, Path],
    folder: Path,
    left_out: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
    remarks: Sequence[str] = (),
    participants: Collection[str] = (),
    marks: Sequence[reviews.Mark] = (),
    methods: Sequence[Method] = (),
    regions: Mapping[str, Mapping[str, float | None]] | None = None,
    people: Mapping[str, Path] | None = None,
) -> str:
    """The page, to be written into `folder`.

    `rows` are those of the study's table, and `participants` its columns that are the user's own.
    `failures` gives each failed scan's cause, and `reports` each scan's own report, if it has one.
    `left_out` gives the reason for each result that has no row, and `notes` concern them all,
    as do `remarks`, which are no reasons for doubt. `marks` are those of any earlier review.
    `regions` gives each scan's millilitres by region, and `people` each one's page of change.
    """
    rows = outliers.worst_first(rows)
    scans = [_scan(row, reports.get(row["scan"]), folder) for row in rows]
    states = [scan["state"] for scan in scans]
    main = _main_regions(rows, regions or {})
    columns = _columns(rows, participants, main)
    quality = [each["name"] for each in columns if each["group"] == "quality metrics"]
    return page.render(
        "study.html",
        title=folder.resolve().name,
        totals={
            "Segmented": len(rows),
            "Doubtful": states.count("doubtful"),
            "Outlying": states.count("outlying"),
            "Failed": len(failures),
        },
        notes=notes,
        remarks=remarks,
        failures=page.Table(["Scan", "Cause"], list(failures.items())),
        left_out=page.Table(["Scan", "Cause"], list((left_out or {}).items())),
        people={name: _link(at, folder) for name, at in (people or {}).items() if at.is_file()},
        groups={each["group"]: _GROUPS[each["group"]] for each in columns},
        sections=[
            ("outlines", "Tissues"),
            *[("regions", "Regions")] * bool(main),
            *(("lesions", "Lesions") for row in rows[:1] if _LESIONS in row),
        ],
        outlying_z=outliers.OUTLYING_Z,
        metrics=metrics.table("Median (range)", {name: _spread(rows, name) for name in quality}),
        methods=describe(methods),
        study={
            "scans": scans,
            "columns": columns,
            "plots": _plots(rows, participants, main),
            "area": [charts.ACROSS, charts.UP],
            "marks": [asdict(mark) for mark in marks],
            "file": reviews.FILE,
        },
    )


def _scan(row: Row, report: Path | None, folder: Path) -> dict[str, Any]:
    scan = {
        "name": row["scan"],
        "result": row["result_id"],
        "state": "doubtful" if row["warnings"] else "outlying" if row["outlier"] else "",
        "warnings": row["warnings"],
        "oddities": row["outlier_reason"],
    }
    if report is None or not report.is_file():
        return scan
    with report.open("rb") as stream:
        thumbnail = _THUMBNAIL.search(stream.read(_HEAD_BYTES))
    return scan | {
        "report": _link(report, folder),
        "thumbnail": thumbnail and thumbnail[1].decode(),
    }


def _link(report: Path, folder: Path) -> str:
    return quote(os.fsencode(Path(os.path.relpath(report, folder)).as_posix()))


def _main_regions(
    rows: Sequence[Row], regions: Mapping[str, Mapping[str, float | None]]
) -> dict[str, np.ndarray]:
    """Millilitres by region, with NaN where a scan has none. A class has its columns already."""
    volumes = [regions.get(row["scan"], {}) for row in rows]
    names = dict.fromkeys(name for own in volumes for name in own)
    return {
        name: outliers.values(volumes, name)
        for name in main_regions(names)
        if f"{name}_ml" not in rows[0]
    }


def _columns(
    rows: Sequence[Row], participants: Collection[str], regions: Mapping[str, np.ndarray]
) -> list[dict[str, Any]]:
    """In the groups that the page's switches show and hide."""
    groups: dict[str, dict[str, list[Any]]] = {name: {} for name in _GROUPS}
    for name in (name for row in rows[:1] for name in row if name not in _APART):
        cells, group = [row[name] for row in rows], "processing"
        if name in participants:
            group = "participants"
        elif name in metrics.MEANINGS:
            group = "quality metrics"
        elif name.startswith("WMH_") and name != _LESIONS:
            group = "lesions"
        elif name.endswith("_ml"):
            group = "volumes"
        groups[group][name] = cells
    for name, share in outliers.shares(rows).items():
        groups["shares"][_share(name)] = (100 * share).tolist()
    total = outliers.values(rows, "total_ml")
    for name, ml in regions.items():
        groups["regions"][f"{name} (ml)"] = ml.tolist()
        groups["regions' shares"][_share(name)] = (100 * ml / total).tolist()
    return [column(*each, group) for group, own in groups.items() for each in own.items()]


def _share(name: str) -> str:
    return f"{name} (% of total)"


def _plots(
    rows: Sequence[Row], participants: Collection[str], regions: Collection[str]
) -> list[tuple[str, str]]:
    """The columns, up and across, of the plots that the page always shows."""
    classes = outliers.shares(rows)
    ages = [name for name in participants if re.match(r"age(?![a-z])", name, re.IGNORECASE)]
    across = min(ages, key=len, default="total_ml")
    return [
        *((f"{name}_ml", "total_ml") for name in classes),
        *((_share(name), across) for name in classes if ages),
        *((f"{name} (ml)", across) for name in _PLOTTED if name in regions),
        *((_LESIONS, across) for row in rows[:1] if _LESIONS in row),
    ]


def _spread(rows: Sequence[Row], name: str) -> str:
    known = (each := outliers.values(rows, name))[np.isfinite(each)]
    if not known.size:
        return "n/a"
    return f"{np.median(known):.3g} ({known.min():.3g} to {known.max():.3g})"
