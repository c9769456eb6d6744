"""The review's columns of the study's table: which scans stand out, and what was decided."""

from __future__ import annotations

import json
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from mrseg.io.reviews import Mark, read_marks
from mrseg.report import outliers
from mrseg.workflows.study.census import Result, is_chosen
from mrseg.workflows.study.plan import Request


def result_id(record: dict[str, Any]) -> str:
    """Changes with a result's scans, volumes, regions or lesions, and with nothing else.

    The letter keeps a spreadsheet from taking it for a number.
    """
    identity = [[each["SHA256"] for each in record["Inputs"]], sorted(record["VolumesMl"].items())]
    lesions = record.get("Lesions") or {}
    further = record.get("RegionsMl"), lesions.get("VolumesMl"), lesions.get("Counts")
    identity += [sorted(each.items()) for each in further if each]
    return "r" + sha256(json.dumps(identity).encode()).hexdigest()[:12]


def join_review(
    rows: Sequence[dict[str, Any]], results: Sequence[Result], request: Request
) -> tuple[list[Mark], list[str]]:
    """Add the columns to each row. Returns all marks, and notes on those that are not used."""
    marks, notes = read_marks(request.derivative)
    by_result = {(mark.scan, mark.result): mark for mark in marks}
    for row, result, reasons in zip(rows, results, outliers.reasons(rows), strict=True):
        identity = result_id(result.record)
        mark = by_result.get((result.name, identity))
        row |= {"outlier": bool(reasons), "outlier_reason": reasons, "result_id": identity}
        row |= {"review": mark and mark.decision, "review_note": mark and mark.note}
    marked = {mark.scan for mark in marks if mark.decision and is_chosen(request, mark.scan)}
    lists = {
        "Marks that lapsed, since these scans' results have changed; review them again": [
            row["scan"] for row in rows if row["scan"] in marked and not row["review"]
        ],
        "Marked, but with no row": sorted(marked - {row["scan"] for row in rows}),
    }
    return marks, notes + [f"{what}: {', '.join(names)}" for what, names in lists.items() if names]
