"""Reading participants.tsv."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from mrseg.errors import InputError
from mrseg.io.bids import to_label

_KEY = "participant_id"
_KEY_CELL = re.compile(r"participant[ _]?id", re.IGNORECASE)


@dataclass(frozen=True)
class Participants:
    """The table's cells as text, which is never taken for numbers or dates."""

    columns: tuple[str, ...]  # without participant_id
    rows: dict[str, dict[str, str]]  # by subject label, then column; no empty cells


def read_participants(path: Path) -> Participants:
    """Read the table, passing over empty rows and any title above its header."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter="\t", strict=True)
            lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text, which BIDS requires; save it as UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; check its quotes") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; make it readable") from None
    filled = ((number, cells) for number, cells in lines if any(cells))
    header = _header(path, next((c for _, c in filled if any(map(_KEY_CELL.fullmatch, c))), []))
    rows: dict[str, dict[str, str]] = {}
    for number, cells in filled:
        where = f"{path}, line {number}"
        row = _row(where, header, cells)
        subject = row.pop(_KEY, "")
        if not to_label(subject):
            raise InputError(f"{where}: no {_KEY}; add one, or remove the line")
        if rows.setdefault(to_label(subject), row) != row:
            raise InputError(f"{where}: a second, different row for {subject}; keep one")
    return Participants(tuple(name for name in header if name not in ("", _KEY)), rows)


def _header(path: Path, cells: list[str]) -> list[str]:
    if not cells:
        raise InputError(f"{path}: no {_KEY} column; name it so, and separate columns with tabs")
    header = [_KEY if _KEY_CELL.fullmatch(cell) else cell for cell in cells]
    for name in filter(None, header):
        if header.count(name) > 1:
            raise InputError(f"{path}: two columns are named {name}; rename one")
    return header


def _row(where: str, header: list[str], cells: list[str]) -> dict[str, str]:
    # A short row may have lost any of its cells, so which column each belongs to is unknown.
    if any(header[len(cells) :]) or any(cells[len(header) :]):
        raise InputError(
            f"{where}: {len(cells)} cells under {len(header)} headings; separate them with "
            "single tabs, and write n/a for a missing value"
        )
    row = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
    if "" in row:
        raise InputError(f"{where}: {row['']!r} is in a column with no heading; name the column")
    return row
