"""A study's tables of regions, and its columns for lesions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mrseg.derived.regions import INTRACRANIAL
from mrseg.io.tsv import to_tsv
from mrseg.workflows.study.census import Result, owner

Row = dict[str, object]


def identities(results: Sequence[Result]) -> list[Row]:
    """The columns that begin each of a study's tables."""
    owners = {result.name: owner(result.name) for result in results}
    has_sessions = any(session for _, session in owners.values())
    return [
        {"participant_id": subject}
        | ({"session_id": session} if has_sessions else {})
        | {"scan": name}
        for name, (subject, session) in owners.items()
    ]


def lesion_columns(results: Sequence[Result]) -> list[Row]:
    """For group_volumes.tsv. There are none unless some scan was searched for lesions."""
    found = [result.record.get("Lesions") or {} for result in results]
    names = dict.fromkeys(name for each in found for name in each.get("VolumesMl", ()))
    return [
        {f"{name.replace('-', '_')}_ml": each.get("VolumesMl", {}).get(name) for name in names}
        | ({"WMH_count": each.get("Counts", {}).get("WMH")} if names else {})
        for each in found
    ]


def region_files(results: Sequence[Result], folder: Path) -> dict[Path, str]:
    """For the regions and each parcellation: a table in ml, and one in shares of the cavity."""
    by_scan = [
        {"group_regions": record.get("RegionsMl")}
        | {
            f"group_desc-{name}_regions": ml
            for name, ml in record.get("ParcellationsMl", {}).items()
            if re.fullmatch("[A-Za-z0-9]+", name)
        }
        for record in (result.record for result in results)
    ]
    cavities, files = [intracranial_ml(result.record) for result in results], {}
    for stem in dict.fromkeys(stem for each in by_scan for stem in each):
        volumes, path = [each.get(stem) or {} for each in by_scan], folder / f"{stem}.tsv"
        if any(volumes) or path.exists():  # an earlier one must not outlive its results
            shares = [
                {name: 100 * ml / cavity for name, ml in own.items() if cavity and ml is not None}
                for own, cavity in zip(volumes, cavities, strict=True)
            ]
            # The fullest first, since a scan with no orientation has its own order.
            ordered = sorted(volumes, key=len, reverse=True)
            names = list(dict.fromkeys(name for own in ordered for name in own))
            files[path] = _table(results, names, volumes)
            files[folder / f"{stem}_percent.tsv"] = _table(results, names, shares)
    return files


def intracranial_ml(record: Mapping[str, Any]) -> float | None:
    """None if the skull was hidden, or part of the cavity cut off."""
    total = (record.get("RegionsMl") or {}).get(INTRACRANIAL, record["VolumesMl"]["total"])
    return total if record["TotalIsIntracranial"] else None


def _table(results: Sequence[Result], names: list[str], rows: Sequence[Mapping[str, Any]]) -> str:
    starts = identities(results)
    first = [*starts[0]] if starts else ["participant_id", "scan"]
    headings = [f"region_{name}" if name in first else name for name in names]
    cells = ([*own.values(), *map(row.get, names)] for own, row in zip(starts, rows, strict=True))
    return to_tsv([[*first, *headings], *cells])
