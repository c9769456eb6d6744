"""How each volume changed from a person's first visit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

BRAIN = "brain"


class Change(NamedTuple):
    """One row of the table of change. NaN is unknown."""

    visit: str
    years: float  # since the first visit
    kind: str  # "tissue", "region" or "parcellation-<name>"
    name: str
    volume_ml: float
    change_ml: float
    change_percent: float  # of the mean of the two volumes, so that their order sets only its sign
    change_ml_per_year: float
    change_percent_per_year: float


class LesionChange(NamedTuple):
    """The lesions that a visit has and the one before it had not."""

    visit: str
    since: str
    new_count: int
    new_ml: float
    enlarged_count: int
    enlarged_ml: float  # what they gained


@dataclass(frozen=True)
class Measured:
    """One visit, once it is segmented."""

    name: str
    years: float  # on any clock; NaN if unknown
    record: Mapping[str, Any]  # its sidecar


def changes(visits: Sequence[Measured]) -> Iterator[Change]:
    """A row for each volume of each visit, the first included."""
    first = _volumes(visits[0].record)
    for visit in visits:
        years = visit.years - visits[0].years if visits[1:] else 0.0  # a lone one needs no date
        for key, ml in _volumes(visit.record).items():
            before = first.get(key, math.nan)
            gain = ml - before
            percent = gain and 200 * gain / (ml + before)
            rates = (each / years if years else math.nan for each in (gain, percent))
            yield Change(visit.name, years, *key, ml, gain, percent, *rates)


def _volumes(record: Mapping[str, Any]) -> dict[tuple[str, str], float]:
    tissues = dict(record["VolumesMl"])
    if {"GM", "WM"} <= tissues.keys():
        tissues = {BRAIN: tissues["GM"] + tissues["WM"]} | tissues
    tables = [
        ("tissue", tissues),
        ("region", record["RegionsMl"]),
        *((f"parcellation-{name}", each) for name, each in record["ParcellationsMl"].items()),
    ]
    return {
        (kind, name): math.nan if ml is None else ml
        for kind, table in tables
        for name, ml in table.items()
    }
