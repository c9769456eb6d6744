"""Reading a table that somebody typed, or saved from a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mrseg.errors import InputError

_SEPARATORS = "\t;,"
_LONGEST_TITLE = 50  # lines
READABLE = (".tsv", ".csv")
WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

_Lines = Iterator[tuple[str, list[str]]]


def read_table(
    path: Path, key_name: str, key_cells: Sequence[str]
) -> tuple[list[str], Iterator[tuple[str, dict[str, str]]]]:
    """The headings, and each row with its place in the file. Cells are text, and never empty.

    The header is the first line with a cell that matches one of `key_cells`, tried in order, and
    that column is renamed `key_name`. Empty rows and any title above it are passed over.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; make it readable") from None
    header, lines = _header(path, text, key_name, key_cells)
    rows = ((where, _row(where, header, cells)) for where, cells in lines)
    return list(filter(None, header)), rows


def _header(
    path: Path, text: str, key_name: str, key_cells: Sequence[str]
) -> tuple[list[str], _Lines]:
    """The headings and the lines below. The separator is the one that gives the most headings."""
    lines = text.split("\n")
    for key in (re.compile(cell, re.IGNORECASE) for cell in key_cells):
        for skipped, line in enumerate(lines[:_LONGEST_TITLE]):
            splits = {
                separator: cells
                for separator in _SEPARATORS
                if any(map(key.fullmatch, cells := _cells(line, separator)))
            }
            if not splits:
                continue
            separator = max(splits, key=lambda each: len(splits[each]))
            header = [key_name if key.fullmatch(cell) else cell for cell in splits[separator]]
            for name in filter(None, header):
                if header.count(name) > 1:
                    raise InputError(f"{path}: two columns are named {name}; rename one")
            return header, _lines(path, "\n".join(lines[skipped + 1 :]), separator, skipped + 1)
    raise InputError(
        f"{path}: no {key_name} column; name it so, and separate columns with tabs or commas"
    )


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _lines(path: Path, text: str, separator: str, skipped: int) -> _Lines:
    """Each row that is not empty, with its place in the file."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{path}, line {skipped + reader.line_num}", cells
    except csv.Error as error:
        where = f"{path}, line {skipped + reader.line_num}"
        raise InputError(f"{where}: {error}; check its quotes") from None


def _row(where: str, header: list[str], cells: list[str]) -> dict[str, str]:
    # A short row may have lost any of its cells, so which column each belongs to is unknown.
    if any(header[len(cells) :]) or any(cells[len(header) :]):
        raise InputError(
            f"{where}: {len(cells)} cells under {len(header)} headings; write n/a for a missing "
            "value, and put quotes round one that holds the separator"
        )
    row = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
    if "" in row:
        raise InputError(f"{where}: {row['']!r} is in a column with no heading; name the column")
    return row
