"""Reading a reviewer's marks, as the study's report downloads them. mrseg never writes these."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from mrseg.errors import InputError
from mrseg.io import tables

_STEM = "group_review"
FILE = f"{_STEM}.tsv"
_DECISIONS = ("keep", "exclude", "unsure")
_HEADINGS = ("scan", "review", "review_note", "result_id", "review_time")
_GUARD = re.compile(r"^'(?=[-+=@＝＠－＋'])")  # which the page puts before a seeming formula


@dataclass(frozen=True)
class Mark:
    scan: str
    result: str  # the `result_id` that was looked at
    decision: str  # empty for a note alone, or for a mark that was cleared
    note: str
    time: int = field(compare=False)  # milliseconds since 1970


def read_marks(folder: Path) -> tuple[list[Mark], list[str]]:
    """The latest mark of each result, and a note on each file or decision that is passed over.

    Every file whose name starts like the download's counts, since a browser numbers repeated
    downloads, and several people may share a review.
    """
    found: list[tuple[str, Mark]] = []
    notes = []
    for path in sorted(each for each in folder.iterdir() if each.name.lower().startswith(_STEM)):
        if path.suffix.lower() in tables.READABLE:
            found += _read(path)
        elif path.suffix.lower() in (*tables.WORKBOOKS, ".txt"):
            notes.append(f"{path}: is not read, so its marks are missing; save it as CSV UTF-8")
    latest: dict[tuple[str, str], tuple[str, Mark]] = {}
    overruled = {}
    for where, mark in sorted(found, key=lambda each: -each[1].time):
        first, kept = latest.setdefault((mark.scan, mark.result), (where, mark))
        if mark.time == kept.time and mark != kept:
            raise InputError(f"{where}: marks {mark.scan} otherwise than {first}; keep one")
        if mark.decision not in ("", kept.decision):
            overruled[mark.scan] = f"{mark.scan} ({mark.decision}, then {kept.decision or 'none'})"
    if overruled:
        notes.append(f"Marked twice, and the later mark is used: {', '.join(overruled.values())}")
    return [mark for _, mark in latest.values()], notes


def _read(path: Path) -> Iterator[tuple[str, Mark]]:
    header, rows = tables.read_table(path, "scan", ["scan"])
    headings = {re.sub("[ -]", "_", name.lower()): name for name in header}
    for name in _HEADINGS:
        if name not in headings:
            raise InputError(f"{path}: no {name} column; keep the headings that the report writes")
    for where, row in rows:
        cells = (row.get(headings[name], "") for name in _HEADINGS)
        scan, decision, note, result, time = ("" if c.lower() == "n/a" else c for c in cells)
        if not (decision or note or time):
            continue
        if decision and decision.lower() not in _DECISIONS:
            raise InputError(
                f"{where}: review is {decision!r}; write {', '.join(_DECISIONS)} or n/a"
            )
        if not (scan and result):
            raise InputError(f"{where}: a mark needs its scan and result_id, as in the download")
        note = " ".join(_GUARD.sub("", note).split())
        yield where, Mark(scan, result.lower(), decision.lower(), note, _time(where, time, path))


def _time(where: str, text: str, path: Path) -> int:
    """A mark that was typed in has none, and counts from when its file was saved."""
    if not text:
        return path.stat().st_mtime_ns // 10**6
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{where}: review_time is {text!r}; write it as 2030-12-31T23:59:00Z, or n/a"
        ) from None
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)
