"""One scan's report, and the summary that a notebook shows."""

from __future__ import annotations

from functools import partial

import numpy as np

from mrseg.core.results import Segmentation
from mrseg.core.threads import limit_threads, together
from mrseg.io import findings
from mrseg.report import fit, methods, metrics, page, palette, pictures, slices
from mrseg.report.charts import Chart
from mrseg.report.galleries import GALLERIES
from mrseg.report.pictures import Canvas

_SAMPLED_VOXELS = 150_000


def render(segmentation: Segmentation) -> str:
    """The report, as one HTML page that needs no other file."""
    with limit_threads(segmentation.options.threads):
        frame = slices.Frame(segmentation)
        charts, *galleries = together(*(partial(part, frame) for part in (_charts, *GALLERIES)))
    thumbnail = pictures.side_by_side([Canvas(v).blend(v.fractions()) for v in frame.central])
    return page.render(
        "scan.html",
        **_summary(segmentation),
        thumbnail=pictures.data_url(thumbnail, 60),
        galleries=[gallery for gallery in galleries if gallery],
        charts=charts,
        tables=_tables(segmentation),
        methods=methods.describe([methods.Method.of_result(segmentation)]),
    )


def render_inline(segmentation: Segmentation) -> str:
    """A fragment with no script or style sheet, which a notebook would strip or leak."""
    frame = slices.Frame(segmentation)
    central = [Canvas(view, pictures.LARGE) for view in frame.central]
    rows = (
        [canvas.corrected() for canvas in central],
        [canvas.blend(canvas.view.fractions()) for canvas in central],
    )
    urls = [pictures.data_url(pictures.side_by_side(row, 220)) for row in rows]
    return page.render("inline.html", **_summary(segmentation), urls=urls, sides=frame.sides_note)


def _summary(result: Segmentation) -> dict[str, object]:
    return {
        "result": result,
        "title": ", ".join(scan.source.name for scan in result.scans),
        "notes": findings.notes(result),
        "colours": palette.colours_of(result),
    }


def _charts(frame: slices.Frame) -> list[Chart | None]:
    result = frame.segmentation
    across = np.count_nonzero(result.mask) ** (2 / 3)
    count = int(np.clip(_SAMPLED_VOXELS / across, 8, 40))
    views = frame.cut(2, (np.arange(count) + 0.5) / count)
    histograms = [
        fit.histogram(result, index, slices.corrected_sample(views, index))
        for index in range(len(result.scans))
    ]
    return [*histograms, fit.convergence(result.model)]


def _tables(result: Segmentation) -> list[page.Table]:
    model, grid = result.model, result.scans[0].grid
    classes = [
        (name, result.volumes_ml[name], *means.tolist())
        for name, means in zip(result.fractions, model.class_means, strict=True)
    ]
    classes.append(("noise (SD)", "", *model.noise.tolist()))
    facts = [
        ("voxel (mm)", " × ".join(f"{mm:.3g}" for mm in grid.spacing)),
        ("matrix", " × ".join(map(str, grid.shape))),
        *(("reading", note) for scan in result.scans for note in scan.source.notes),
    ]
    return [
        page.Table(
            ["Class", "Volume (ml)", *(f"{c} intensity" for c in result.contrasts)], classes
        ),
        page.Table(["Scan", ""], facts),
        metrics.table("Value", {name: float(value) for name, value in result.quality.items()}),
    ]
