"""The validation page: scores against noise and RF level, and stage by stage."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

import numpy as np

from mrseg.core.atlas import TISSUES
from mrseg.report import page, palette
from mrseg.report.charts import Chart, Series, chart
from mrseg.report.columns import column

Row = Mapping[str, str | float]

_MEASURES = {
    "dice": "Dice",
    "volume_error_percent": "volume error (%)",
    "hausdorff95_mm": "95% Hausdorff distance (mm)",
    "rmse": "RMSE of the fractions",
}
_AXES = {"noise": "noise", "rf": "RF"}
_LEGENDS = {"noise": "noise {:g}%", "rf": "RF {:g}%"}


def render(
    rows: Sequence[Row],
    *,
    title: str,
    statement: str,
    references: Sequence[str],
    setting: str,
    stages: Sequence[str],
    warnings: Sequence[str],
    failures: Sequence[str],
) -> str:
    """`rows` are those of scores.tsv. The last of `stages` is the whole method, and is plotted."""
    whole = [row for row in rows if row["stage"] == stages[-1]]
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in whole:
        anatomy = "twenty anatomies" if "subject" in str(row["anatomy"]) else row["anatomy"]
        groups[f"{_protocol(row)} ({anatomy})"].append(row)
    means = [[stage, *stage_means(rows, stage)] for stage in stages]
    return page.render(
        "validation.html",
        title=title,
        statement=statement,
        references=references,
        setting=setting,
        warnings=warnings,
        failures=failures,
        worst=_worst(whole, stages[-1]),
        means=page.Table(["Stage", *TISSUES, "Error"], means, "%.4f"),
        charts={heading: list(_charts(own)) for heading, own in groups.items()},
        columns=[column(name, [row.get(name) for row in rows]) for name in max(rows, key=len)],
    )


def stage_means(rows: Sequence[Row], stage: str) -> list[float]:
    """Mean Dice of each tissue at one stage, and then the error."""
    dice = [
        [float(row["dice"]) for row in rows if row["stage"] == stage and row["tissue"] == tissue]
        for tissue in TISSUES
    ]
    means = [float(np.mean(values)) if values else np.nan for values in dice]
    return [*means, 1 - (means[0] + means[1]) / 2]


def _protocol(row: Row) -> str:
    return f"{row['contrast']}, {row['slice_mm']:g} mm slices"


def _worst(rows: Sequence[Row], stage: str) -> str:
    """The condition with the largest error, if there are several."""
    by_scan = defaultdict(list)
    for row in rows:
        by_scan[row["scan"]].append(row)
    if len(by_scan) < 2:
        return ""
    own = max(by_scan.values(), key=lambda own: stage_means(own, stage)[-1])
    *dice, error = stage_means(own, stage)
    row = own[0]
    levels = [form.format(row[name]) for name, form in _LEGENDS.items() if not np.isnan(row[name])]
    scores = ", ".join(f"{name} {value:.4f}" for name, value in zip(TISSUES, dice, strict=True))
    condition = ", ".join([_protocol(row), *levels])
    return f"{condition} ({row['scan']}), with Dice {scores} and error {error:.4f}"


def _charts(rows: Sequence[Row]) -> Iterator[Chart | None]:
    for measure, along in [("dice", "rf"), *((measure, "noise") for measure in _MEASURES)]:
        other = "rf" if along == "noise" else "noise"
        for tissue in TISSUES:
            lines: dict[str, list[tuple[float, float]]] = defaultdict(list)
            for row in sorted(rows, key=lambda row: (row[other], row[along])):
                if row["tissue"] == tissue and measure in row:
                    name = "" if np.isnan(row[other]) else _LEGENDS[other].format(row[other])
                    lines[name].append((float(row[along]), float(row[measure])))
            series = [
                Series(name, [x for x, _ in points], [y for _, y in points], colour, "joined")
                for (name, points), colour in zip(lines.items(), cycle(palette.SERIES))
            ]
            title = f"{tissue}: {_MEASURES[measure]} against {_AXES[along]}"
            yield chart(title, series, f"{_AXES[along]} (%)", _MEASURES[measure])
