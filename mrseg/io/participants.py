"""Reading a study's table of participants, as BIDS defines it or a spreadsheet saves it."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mrseg.errors import InputError
from mrseg.io import links, tables
from mrseg.io.bids import to_label

_KEY = "participant_id"
# The headings that can stand over the subjects' names, the surest first.
_KEY_CELLS = (r"participant[ _-]?id", r"participant|subject([ _-]?id)?", r"id")


@dataclass(frozen=True)
class Participants:
    """The table's cells as text, which is never taken for numbers or dates."""

    columns: tuple[str, ...]  # without participant_id
    rows: dict[str, dict[str, str]]  # by subject, without "sub-", then column; no empty cells
    prefixed: frozenset[str] = field(default=frozenset(), compare=False)  # those that had "sub-"

    def row_of(self, subject: str) -> dict[str, str] | None:
        """The row of a subject as the study spells it.

        P1_11 and P11_1 have one BIDS label but are two people, so a row must have the same
        words as the subject, or be written as its BIDS name.
        """
        subject, rivals = _bare(subject), self.namesakes(subject)
        for matches in (
            [name for name in rivals if name == subject],
            [name for name in rivals if _words(name) == _words(subject)],
            [name for name in rivals if name == to_label(subject) and name in self.prefixed],
        ):
            if matches:
                return self.rows[matches[0]] if len(matches) == 1 else None
        return None

    def namesakes(self, subject: str) -> list[str]:
        """The table's subjects that have the same BIDS label."""
        return self._by_label.get(to_label(subject), [])

    @cached_property
    def _by_label(self) -> dict[str, list[str]]:
        subjects = defaultdict(list)
        for name in self.rows:
            subjects[to_label(name)].append(name)
        return subjects


def _bare(subject: str) -> str:
    return unicodedata.normalize("NFC", subject).removeprefix("sub-")


def _words(subject: str) -> list[str]:
    return [to_label(word) for word in re.findall(r"[^\W_]+", subject)]


def find_table(study: Path) -> tuple[Path | None, list[str]]:
    """The table to read, if there is one, and a note on each that is passed over."""
    present = sorted(study.iterdir())
    found = [
        path
        for ending in (*tables.READABLE, *tables.WORKBOOKS)
        for path in present
        if path.name.lower() == f"participants{ending}"
    ]
    if not found:
        return None, []
    first, *others = found
    if first.suffix.lower() not in tables.READABLE:
        return None, [f"{first}: is not read, so its columns are missing; save it as CSV UTF-8"]
    try:
        links.check_fetched(first)
    except InputError as error:
        return None, [f"{error}. Until then its columns are missing"]
    rivals = [path for path in others if path.suffix.lower() in tables.READABLE]
    return first, [f"{path}: is not read, since there is a {first.name}" for path in rivals]


def read_participants(path: Path) -> Participants:
    header, lines = tables.read_table(path, _KEY, _KEY_CELLS)
    rows: dict[str, dict[str, str]] = {}
    prefixed = set()
    for where, row in lines:
        subject = row.pop(_KEY, "")
        if not to_label(subject):
            raise InputError(f"{where}: no {_KEY}; add one, or remove the line")
        if rows.setdefault(_bare(subject), row) != row:
            raise InputError(f"{where}: a second, different row for {subject}; keep one")
        if subject.startswith("sub-"):
            prefixed.add(_bare(subject))
    return Participants(tuple(name for name in header if name != _KEY), rows, frozenset(prefixed))
