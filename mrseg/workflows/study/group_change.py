"""A longitudinal study's long table: a row for each volume of each visit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mrseg.derived.change import Change, LesionChange, Measured, changes
from mrseg.io import dates, person, sidecar
from mrseg.io.tsv import to_tsv
from mrseg.workflows.study.census import Result, owner
from mrseg.workflows.study.group_regions import intracranial_ml

_FIRST = ("participant_id", "session_id", "scan", "visit")
_OF_A_VISIT = ("intracranial_ml", "warning_count")
_MISSING = "NA"  # R reads BIDS's n/a as text, and with it the whole column


@dataclass(frozen=True)
class Person:
    """One whose visits were segmented together."""

    name: str
    path: Path  # of the person's sidecar
    record: dict[str, Any]
    results: dict[str, Result]  # by name: those of its visits that still stand

    @property
    def report(self) -> Path | None:
        name = self.record["Outputs"].get("report")
        return self.path.with_name(name) if name else None


def find_people(results: Sequence[Result], folder: Path) -> list[Person]:
    by_subject: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if sidecar.template_of(result.record):
            by_subject[owner(result.name)[0]].append(result)
    people = []
    for name, own in by_subject.items():
        if record := person.read(path := person.sidecar_in_study(folder, name)):
            kept = {r.name: r for r in own if sidecar.template_of(r.record) == record["Template"]}
            people += [Person(name, path, record, kept)] * bool(kept)
    return people


def date_notes(people: Sequence[Person], source: Path) -> list[str]:
    """The intervals are those of the participant level, and the dates may be mended since."""
    notes: list[str] = []
    outdated = []
    for each in people:
        names = [visit["Name"] for visit in each.record["Visits"]]
        subject = next(iter(each.results.values())).subject
        years = dates.visit_years(source, subject, (owner(name)[1] for name in names), notes)
        if not person.has_intervals(each.record, dict(zip(names, years, strict=True))):
            outdated.append(each.name)
    if outdated:
        notes.append(
            "Dates have changed since, so run the participant level again before using the years "
            f"and rates of {', '.join(outdated)}"
        )
    return notes


def change_files(
    results: Sequence[Result],
    people: Sequence[Person],
    folder: Path,
    covariates: Mapping[str, Mapping[str, object]],
) -> tuple[dict[Path, str], list[str]]:
    """The table, if any result is of a person's visits, and notes on it.

    `covariates` are further cells for each result, by name, all with the same headings.
    """
    path = folder / "group_change.tsv"
    has_visits = any(sidecar.template_of(result.record) for result in results)
    if not has_visits and not path.exists():  # an earlier one must not outlive its results
        return {}, []
    headings = [*_FIRST, *Change._fields[1:], *_OF_A_VISIT]
    further = next(iter(covariates.values()), {})
    rows: list[Sequence[object]] = [
        [*headings, *(f"participants_{name}" if name in headings else name for name in further)]
    ]
    grown: list[Sequence[object]] = [[*_FIRST[:3], *LesionChange._fields[1:]]]
    notes: list[str] = []
    used: set[str] = set()
    for one in people:
        record, current = one.record, one.results
        visits = [each for each in record["Visits"] if each["Name"] in current]
        used |= current.keys()
        notes += [f"{one.name}: {warning}" for warning in record["Warnings"]]
        if visits and (first := record["Visits"][0]["Name"]) not in current:
            notes.append(f"{first} has no row, so change is counted from {visits[0]['Name']}")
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
