"""The tab-separated tables of regions."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable, Sequence

from mrseg.derived.regions import RegionTable


def to_tsv(rows: Iterable[Sequence[object]]) -> str:
    """As BIDS has it: None and NaN are n/a."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "n/a" if math.isnan(value) else f"{value:.7g}"
    return "n/a" if value is None else value


def volumes(table: RegionTable) -> str:
    rows = ((row.code, row.name, row.ml) for row in table.rows)
    return to_tsv([("index", "name", "volume_ml"), *rows])


def lookup(table: RegionTable) -> str:
    """BIDS's lookup table."""
    rows = ((row.code, row.name, row.colour) for row in table.rows if row.code)
    return to_tsv([("index", "name", "color"), *rows])
