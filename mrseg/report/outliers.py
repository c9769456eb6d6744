"""Which scans of a study stand out from the rest, and which to look at first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# A row of the study's table: "scan", "warnings", "<class>_ml", "total_ml" and any others.
Row = Mapping[str, Any]

OUTLYING_Z = 3.5
_FEWEST = 8
_LEAST_SPREAD = 0.02  # of the median: repeats of one head must not make outliers of one another
_HIGHER_IS_BETTER = ("atlas_fit", "separation")


def reasons(rows: Sequence[Row]) -> list[list[str]]:
    """For each scan, how its total volume or a class's share of it stands out."""
    return [
        [
            f"{'high' if z > 0 else 'low'} {name} (z = {z:.1f})"
            for name, z in scores.items()
            if abs(z) > OUTLYING_Z
        ]
        for scores in _volume_scores(rows, _FEWEST)
    ]


def worst_first(rows: Sequence[Row]) -> list[Row]:
    """By their number of warnings, then outliers, then by how odd the volumes or poor the fit."""
    fits = [-_scores(values(rows, name)) for name in _HIGHER_IS_BETTER]
    ranks = [
        (len(row["warnings"]), bool(odd), np.nanmax([0, *map(abs, scores.values()), *fit]))
        for row, odd, scores, *fit in zip(
            rows, reasons(rows), _volume_scores(rows, 1), *fits, strict=True
        )
    ]
    return [rows[index] for index in sorted(range(len(rows)), key=ranks.__getitem__, reverse=True)]


def shares(rows: Sequence[Row]) -> dict[str, np.ndarray]:
    """By class, its part of each total. Volumes in columns after the total are no classes."""
    names = [name for row in rows[:1] for name in row if name.endswith("_ml")]
    total = values(rows, "total_ml")
    return {
        name.removesuffix("_ml"): values(rows, name) / total
        for name in names[: [*names, "total_ml"].index("total_ml")]
    }


def values(rows: Sequence[Row], name: str) -> np.ndarray:
    """One of mrseg's own columns, with NaN where a row has no value."""
    return np.array([row.get(name) for row in rows], float)


def _volume_scores(rows: Sequence[Row], fewest: int) -> list[dict[str, float]]:
    """A total that is no intracranial volume is compared only with others of its kind."""
    measures = {"total volume": values(rows, "total_ml")}
    measures |= {f"{name} share": part for name, part in shares(rows).items() if name != "lesion"}
    kinds = np.array([bool(row.get("total_is_intracranial")) for row in rows])
    scores = {
        name: np.where(
            kinds,
            *(_scores(np.where(kinds == kind, each, np.nan), fewest) for kind in (True, False)),
        )
        for name, each in measures.items()
    }
    return [{name: z[index] for name, z in scores.items()} for index in range(len(rows))]


def _scores(sample: np.ndarray, fewest: int = 1) -> np.ndarray:
    """In robust standard deviations from the median; NaN if there are too few values."""
    if np.isfinite(sample).sum() < fewest:
        return sample * np.nan
    median = np.nanmedian(sample)
    spread = max(1.4826 * np.nanmedian(abs(sample - median)), _LEAST_SPREAD * median, 1e-9)
    return (sample - median) / spread
