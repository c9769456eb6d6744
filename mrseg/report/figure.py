"""A Matplotlib figure of a segmentation."""

from __future__ import annotations

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL.Image import Image

from mrseg.core.results import Segmentation
from mrseg.report import palette, slices
from mrseg.report.pictures import LARGE, Canvas


def plot(segmentation: Segmentation) -> Figure:
    """The corrected scan above its tissues, in three planes. Axes are in millimetres.

    The figure is pyplot's, so that a notebook or `pyplot.show()` displays it.
    """
    from matplotlib import pyplot

    views = slices.Frame(segmentation).central
    heights, widths = zip(*(view.size_mm for view in views), strict=True)
    inches = 9 * min(2 * max(heights) / sum(widths), 1.5) + 0.5
    figure, axes = pyplot.subplots(
        2, 3, figsize=(9, inches), width_ratios=widths, layout="constrained", facecolor="black"
    )
    for view, (above, below) in zip(views, axes.T, strict=True):
        canvas = Canvas(view, LARGE)
        _show(above, view, canvas.corrected())
        _show(below, view, canvas.blend(view.fractions()))
    keys = [
        Patch(color=colour, label=f"{name} {segmentation.volume_text(name)} ml")
        for name, colour in palette.colours_of(segmentation).items()
    ]
    figure.legend(
        handles=keys, loc="outside lower center", ncols=5, frameon=False, labelcolor="white"
    )
    if segmentation.warnings:
        figure.suptitle("Doubtful: read this result's warnings", color=palette.DOUBTFUL)
    return figure


def _show(axes: Axes, view: slices.Slice, image: Image) -> None:
    height, width = view.size_mm
    axes.imshow(image, cmap="gray", vmin=0, vmax=255, extent=(0, width, 0, height))
    axes.set_axis_off()
    for x, letter in zip((0.03, 0.97), view.sides, strict=False):
        axes.text(x, 0.97, letter, color="white", ha="center", va="top", transform=axes.transAxes)
