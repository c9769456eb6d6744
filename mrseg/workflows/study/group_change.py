"""A longitudinal study's long table: a row for each volume of each visit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mrseg.derived.change import Change, LesionChange, Measured, changes
from mrseg.io import person, sidecar
from mrseg.io.tsv import to_tsv
from mrseg.workflows.study.census import Result, owner
from mrseg.workflows.study.group_regions import intracranial_ml

_FIRST = ("participant_id", "session_id", "scan", "visit")
_OF_A_VISIT = ("intracranial_ml", "warning_count")
_MISSING = "NA"  # R reads BIDS's n/a as text, and with it the whole column


def change_files(
    results: Sequence[Result], folder: Path, covariates: Mapping[str, Mapping[str, object]]
) -> tuple[dict[Path, str], list[str]]:
    """The table, if any result is of a person's visits, and notes on it.

    `covariates` are further cells for each result, by name, all with the same headings.
    """
    people: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if sidecar.template_of(result.record):
            people[owner(result.name)[0]].append(result)
    path = folder / "group_change.tsv"
    if not people and not path.exists():  # an earlier one must not outlive its results
        return {}, []
    headings = [*_FIRST, *Change._fields[1:], *_OF_A_VISIT]
    further = next(iter(covariates.values()), {})
    rows: list[Sequence[object]] = [
        [*headings, *(f"participants_{name}" if name in headings else name for name in further)]
    ]
    grown: list[Sequence[object]] = [[*_FIRST[:3], *LesionChange._fields[1:]]]
    notes: list[str] = []
    used: set[str] = set()
    for subject, own in people.items():
        record = person.read(folder / subject / "anat" / person.person_names(subject)["sidecar"])
        if not record:
            continue
        current = {r.name: r for r in own if sidecar.template_of(r.record) == record["Template"]}
        visits = [each for each in record["Visits"] if each["Name"] in current]
        used |= current.keys()
        notes += [f"{subject}: {warning}" for warning in record["Warnings"]]
        rows += (
            [*row, *covariates[str(row[2])].values()] for row in _rows(visits, current, record)
        )
        grown += (
            [*owner(each["Name"]), *map(each["Lesions"].get, LesionChange._fields)]
            for each in visits
            if each["Lesions"]
        )
    if others := [result.name for result in results if result.name not in used]:
        notes.append(
            f"Not in {path.name}, as they were not segmented with the person's other visits: "
            + ", ".join(others)
        )
    files = {path: to_tsv(rows, missing=_MISSING)}
    if grown[1:] or (folder / "group_lesions_change.tsv").exists():
        files[folder / "group_lesions_change.tsv"] = to_tsv(grown, missing=_MISSING)
    return files, notes


def _rows(
    visits: Sequence[Mapping[str, Any]], results: Mapping[str, Result], record: Mapping[str, Any]
) -> Iterator[list[object]]:
    measured = [
        Measured(name, math.nan if years is None else years, results[name].record)
        for name, years in ((each["Name"], each["Years"]) for each in visits)
    ]
    numbers = {each.name: number for number, each in enumerate(measured, 1)}
    for name, *cells in changes(measured) if measured else ():
        own = results[str(name)].record
        warnings = len(record["Warnings"]) + len(own["Warnings"])
        yield [*owner(str(name)), name, numbers[str(name)], *cells, intracranial_ml(own), warnings]
