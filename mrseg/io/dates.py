"""When a person's visits took place, as people type it and as BIDS's tables hold it."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from mrseg.errors import InputError
from mrseg.io import links, tables
from mrseg.io.bids import to_label

_DAYS_A_YEAR = 365.25
_MISSING = ("", "n/a", "na", "nan", "none", "null", "-")
_MONTHS = "january february march april may june july august september october november december"
_TIME = re.compile(r"(T|,? +)\d{1,2}:\d\d.*$")
_KEY, _KEY_CELLS = "session_id", (r"session[ _-]?id", r"session|visit([ _-]?id)?")
_DATE_HEADINGS = (r"acq[ _-]?time", r"((acq|scan|session|visit|mri)[ _-]?)?date")
_AGE_HEADING = r"age([ _-]?(at[ _-]?(scan|visit)|years))?"
_A_YEAR = {"year": 1, "month": 12, "week": _DAYS_A_YEAR / 7, "day": _DAYS_A_YEAR}


def years_of_dates(dates: Sequence[str | date | None]) -> list[float]:
    """Years on one clock; NaN where there is no date. A time of day is passed over.

    A date such as 03/04/2021 is read only if the others leave one way to read it.

    >>> years = years_of_dates(["2020-03-04T09:30:00", "4 Sep 2020", "2022/03/04"])
    >>> [round(each - years[0], 2) for each in years]
    [0.0, 0.5, 2.0]
    """
    texts = ["" if each is None else str(each).strip() for each in dates]
    readings = [[_day(text, day_first) for text in texts] for day_first in (True, False)]
    whole = [each for each in readings if None not in each]
    if not whole:
        text = min(zip(texts, *readings, strict=True), key=lambda row: row[1:] != (None, None))[0]
        raise InputError(f"{text!r} is no date, or not written as the others; write YYYY-MM-DD")
    for text, one, other in zip(texts, whole[0], whole[-1], strict=True):
        if one != other:
            raise InputError(f"{text!r} may have the day or the month first; write YYYY-MM-DD")
    return [(day or math.nan) / _DAYS_A_YEAR for day in whole[0]]


def _day(text: str, day_first: bool) -> int | None:
    """The day's ordinal; 0 if it is marked as missing, and None if it cannot be read."""
    if text.lower() in _MISSING:
        return 0
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", _TIME.sub("", text))
    parts = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower()))
    if len(parts) != 3:
        return None
    if len(parts[0]) == 4 and parts[0].isdecimal():
        year, month, day = parts
    elif parts[1].isalpha() or (day_first and parts[0].isdecimal()):
        day, month, year = parts
    else:
        month, day, year = parts
    named = [n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(month.ljust(3))]
    with suppress(ValueError):
        if len(year) == 4:
            return date(int(year), named[0] if named else int(month), int(day)).toordinal()
    return None


def number(text: str) -> float:
    """With a decimal point or comma; NaN if it is marked as missing."""
    if text.strip().lower() in _MISSING:
        return math.nan
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)", text.strip()):
        raise InputError(f"{text!r} is no number; write one such as 71.5, or n/a")
    return float(text.replace(",", "."))


def session_years(study: Path, subject: str) -> dict[str, float]:
    """By session's label, from the subject's `sessions.tsv` or else the study's.

    Dates are preferred to ages. Raises `InputError` for a table that cannot be read.
    """
    label = to_label(subject)
    own = study / f"sub-{subject}" / f"sub-{subject}_sessions.tsv"
    path = next(
        (each for each in (own, study / "sessions.tsv") if each.is_symlink() or each.exists()), None
    )
    if path is None:
        return {}
    links.check_fetched(path)
    header, lines = tables.read_table(path, _KEY, _KEY_CELLS)
    person = _heading(header, r"participant([ _-]?id)?|subject([ _-]?id)?")
    if path != own and not person:
        raise InputError(f"{path}: no participant_id column; add one")
    rows: dict[str, dict[str, str]] = {}
    for where, row in lines:
        session = to_label(row.pop(_KEY, ""), "ses")
        is_theirs = session and (path == own or to_label(row.get(person or "", "")) == label)
        if is_theirs and rows.setdefault(session, row) != row:
            raise InputError(f"{where}: a second, different row for ses-{session}; keep one")
    for pattern in (*_DATE_HEADINGS, _AGE_HEADING):
        heading = _heading(header, pattern) or ""
        cells = [row.get(heading, "") for row in rows.values()]
        if all(cell.lower() in _MISSING for cell in cells):
            continue
        try:
            if pattern != _AGE_HEADING:
                return dict(zip(rows, years_of_dates(cells), strict=True))
            unit = _age_unit(heading, path.with_suffix(".json"), study / "sessions.json")
            return {key: number(cell) / unit for key, cell in zip(rows, cells, strict=True)}
        except InputError as error:
            raise InputError(f"{path}: under {heading}, {error}") from None
    return {}


def visit_years(
    study: Path, subject: str, sessions: Iterable[str | None], notes: list[str]
) -> tuple[float, ...]:
    """Each session's, or NaN. A table that cannot be read adds to `notes`, once for everyone."""
    try:
        known = session_years(study, subject)
    except InputError as error:
        known, note = {}, f"{error}. Until then its dates are missing"
        notes += [note] * (note not in notes)
    return tuple(known.get(to_label(each or "", "ses"), math.nan) for each in sessions)


def _heading(header: Sequence[str], pattern: str) -> str | None:
    return next((name for name in header if re.fullmatch(pattern, name, re.IGNORECASE)), None)


def _age_unit(heading: str, *descriptions: Path) -> float:
    """How many make a year, by the first description that says."""
    for path in descriptions:
        with suppress(OSError, ValueError, LookupError, TypeError):
            unit = str(json.loads(path.read_bytes())[heading]["Units"])
            break
    else:
        return 1
    if (count := _A_YEAR.get(unit.lower().removesuffix("s"))) is None:
        raise InputError(f"the unit is {unit!r}; give year, month, week or day")
    return count
