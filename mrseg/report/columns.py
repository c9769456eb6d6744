"""A long table's columns as a page's script takes them, to show, sort, filter and plot."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

from mrseg.report.charts import ticks

MISSING = "n/a"
_VOLUMES = ("_ml", "(ml)", "(% of total)")  # how their names end
# A number, perhaps as a bound, which is how an age over 89 is anonymised.
_NUMBER = re.compile(r"[<>≤≥]?=? ?([-+]?\d{0,30}[.,]?\d{1,30}(?:[eE][-+]?\d{1,2})?) ?\+?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def column(name: str, values: Sequence[object], group: str = "") -> dict[str, Any]:
    """Each cell's text; and, if most are numbers, each one's number and an axis's ticks.

    Only floats are reformatted, so that an identifier such as 007 survives.
    """
    spec = _aligned(values) if name.endswith(_VOLUMES) else ".4g"
    texts = [_text(value, spec) for value in values]
    described: dict[str, Any] = {"name": name, "group": group, "texts": texts}
    matches = (_NUMBER.fullmatch(normalize("NFKC", text).replace("−", "-")) for text in texts)
    spelled = [match[1] if match else "" for match in matches]
    if 2 * sum(map(bool, spelled)) < max(len(texts) - texts.count(MISSING), 1):
        return described
    # 1,234 may be a thousand or about one. Only the column's other commas can tell.
    decimal_commas = any("," in each and not _THOUSANDS.fullmatch(each) for each in spelled)
    numbers = [
        None
        if not text or (_THOUSANDS.fullmatch(text) and not decimal_commas)
        else float(f"{value:.7g}" if isinstance(value, float) else text.replace(",", "."))
        for value, text in zip(values, spelled, strict=True)
    ]
    known = [number for number in numbers if number is not None] or [0.0]
    marks = ticks(min(known), max(known), whole=all(map(float.is_integer, known)))
    return described | {"numbers": numbers, "ticks": [f"{mark:.10g}" for mark in marks]}


def _aligned(values: Sequence[object]) -> str:
    """The same decimals in every row, enough for three digits of the largest, even a mouse's."""
    sizes = (abs(each) for each in values if isinstance(each, float) and math.isfinite(each))
    return f".{max(2 - math.floor(math.log10(max(sizes, default=0) or 10)), 1)}f"


def _text(value: object, spec: str) -> str:
    if isinstance(value, float):
        return format(value, spec) if math.isfinite(value) else MISSING
    return MISSING if value is None else str(value)
