"""Writing tables as BIDS has them, in which a user's text stays text."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable

# What a spreadsheet would run. Numbers, and codes such as "+" or "-/-", are left as they are.
_FORMULA = re.compile(r"[=@＝＠].|[-+－＋](?![-+/ ]*$|\d*[.,]?\d+([eE][-+]?\d+)?%?$)")


def to_tsv(
    rows: Iterable[Iterable[object]], digits: int = 7, escape: bool = True, missing: str = "n/a"
) -> str:
    """The first row is the headings. None, NaN and empty text are `missing`."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([_cell(value, digits, escape) or missing for value in row] for row in rows)
    return text.getvalue()


def _cell(value: object, digits: int, escape: bool) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.{digits}g}"
    if isinstance(value, list):
        value = " | ".join(value)
    text = "" if value is None else " ".join(str(value).split())
    return f"'{text}" if escape and _FORMULA.match(text) else text
