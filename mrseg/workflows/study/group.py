"""The group level: one table and one page for the whole study."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mrseg.errors import InputError
from mrseg.io import sidecar
from mrseg.io.bids import describe_derivative, to_label
from mrseg.io.failures import read_failures
from mrseg.io.participants import read_participants
from mrseg.io.staging import write_file, writing
from mrseg.report.group import render
from mrseg.workflows.study.plan import Request, search

Row = dict[str, object]

_SIDECAR = "_dseg.json"
# What a spreadsheet would run. Numbers and codes such as "+" or "-/-" are left as they are.
_FORMULA = re.compile(r"[=@].|[+-].*[(!|]")


@dataclass(frozen=True)
class Summary:
    segmented: int
    doubtful: int
    failures: dict[str, str]  # by name
    notes: list[str]
    files: list[Path]


def summarise(request: Request) -> Summary:
    """Write group_volumes.tsv and, unless the options say not to, group_report.html."""
    folder = request.derivative
    expected = search(request).entries
    results = dict(_results(request))
    failures = {
        name: cause for name, cause in read_failures(folder).items() if _chosen(request, name)
    }
    if not results and not failures:
        raise InputError(f"{folder}: holds no results; run the participant level first")
    if expected:  # a scan that failed and was then taken out of the study is no longer of interest
        known = {*results, *(entry.name for entry in expected)}
        failures = {name: cause for name, cause in failures.items() if name in known}
    for entry in expected:
        if entry.name not in results:
            failures.setdefault(entry.name, entry.problem or "not segmented yet")
    # Results from before a failed rerun belong to another input or other options.
    results = {name: result for name, result in results.items() if name not in failures}

    rows = _aligned({name: record for name, (_, record) in results.items()})
    notes = [*_join(rows, request.source), *_mixed_methods([r for _, r in results.values()])]
    with writing(folder):
        describe_derivative(folder)
    files = {folder / "group_volumes.tsv": _as_tsv(rows)}
    if not request.options.no_report:
        reports = {
            name: home / record["Outputs"]["report"]
            for name, (home, record) in results.items()
            if "report" in record["Outputs"]
        }
        files[folder / "group_report.html"] = render(rows, failures, reports=reports, folder=folder)
    for path, text in files.items():
        write_file(path, text)
    doubtful = sum(bool(row["warnings"]) for row in rows)
    return Summary(len(rows), doubtful, dict(sorted(failures.items())), notes, list(files))


def _owner(name: str) -> tuple[str, str | None]:
    """The subject and session that a result's name begins with, as BIDS tables write them."""
    subject, second, *_ = [*name.split("_"), ""]
    return subject, second if second.startswith("ses-") else None


def _chosen(request: Request, name: str) -> bool:
    subject, session = _owner(name)
    return request.selection.takes_subject(subject) and request.selection.takes_session(session)


def _results(request: Request) -> Iterator[tuple[str, tuple[Path, dict[str, Any]]]]:
    for path in sorted(
        path
        for anat in ("sub-*/anat", "sub-*/ses-*/anat")
        for path in request.derivative.glob(f"{anat}/sub-*{_SIDECAR}")
    ):
        name = path.name.removesuffix(_SIDECAR)
        if _chosen(request, name) and (record := sidecar.read(path)):
            del record["Model"], record["Convergence"]  # most of its size
            yield name, (path.parent, record)


def _aligned(records: dict[str, dict[str, Any]]) -> list[Row]:
    """A row for each scan, all with the same columns."""
    classes = dict.fromkeys(key for record in records.values() for key in record["VolumesMl"])
    volumes = sorted(classes, key=lambda key: key == "total")
    figures = dict.fromkeys(key for record in records.values() for key in record["Quality"])
    has_sessions = any(_owner(name)[1] for name in records)
    return [
        {"participant_id": _owner(name)[0]}
        | ({"session_id": _owner(name)[1]} if has_sessions else {})
        | {"scan": name}
        | {f"{key}_ml": record["VolumesMl"].get(key) for key in volumes}
        | {key: record["Quality"].get(key) for key in figures}
        | {"contrasts": "+".join(each["Contrast"] for each in record["Inputs"])}
        | {"warnings": record["Warnings"]}
        for name, record in records.items()
    ]


def _join(rows: list[Row], source: Path) -> list[str]:
    """Add the columns of participants.tsv to each row, and say who is not in it."""
    path = source / "participants.tsv"
    if not path.exists() or not rows:
        return []
    table = read_participants(path)
    headings = {name: f"participants_{name}" if name in rows[0] else name for name in table.columns}
    absent = []
    for row in rows:
        label = to_label(str(row["participant_id"]))
        if label not in table.rows:
            absent.append(f"sub-{label}")
        cells = table.rows.get(label, {})
        row.update({heading: cells.get(name) for name, heading in headings.items()})
    return [f"{path} has no row for {', '.join(dict.fromkeys(absent))}"] if absent else []


def _mixed_methods(records: list[dict[str, Any]]) -> list[str]:
    """Volumes can be compared only if they were made alike. Each scan has masks of its own."""
    seen: dict[str, set[str]] = {}
    for record in records:
        settings = record["Options"] | {"version": record["Version"], "no_report": None}
        settings |= {"mask": bool(settings["mask"]), "lesion_mask": None, "standard_space": None}
        settings["contrasts"] = [each["Contrast"] for each in record["Inputs"]]
        for key, value in settings.items():
            seen.setdefault(key, set()).add(json.dumps(value))
    differing = [key for key, values in seen.items() if len(values) > 1]
    return [f"The scans were not all segmented alike: {', '.join(differing)}"] if differing else []


def _as_tsv(rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(map(_cell, rows[0] if rows else ["participant_id", "scan"]))
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, list):
        value = " | ".join(value)
    text = "" if value is None else " ".join(str(value).split())
    return f"'{text}" if _FORMULA.match(text) else text or "n/a"
