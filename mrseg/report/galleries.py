"""The sections of a scan's report that show slices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, islice

import numpy as np

from mrseg.core.atlas import Atlas
from mrseg.core.threads import parallel_map
from mrseg.core.volume import Volume
from mrseg.report import lesions, palette, regions, slices, standard, unexplained
from mrseg.report.outlines import Layer
from mrseg.report.pictures import LARGE, Canvas, Gallery, Panel, Tile
from mrseg.report.slices import Frame, Slice

# By axis, the slices' fractions of the way through the mask.
_DEPTHS = {
    2: (0.18, 0.36, 0.52, 0.68, 0.86),
    1: (0.14, 0.32, 0.5, 0.66, 0.84),
    0: (0.18, 0.36, 0.53, 0.76),
}
_JACOBIAN_REACH = 4
_MOST_MAPS = 12  # with more classes or scans than this, the page would outgrow its size
_MASK = Layer("mask", palette.MASK, fills=False)
_ATLAS_EDGE = Layer("atlas edge", palette.MASK, fills=False)


def tissues(frame: Frame) -> Gallery:
    result = frame.segmentation
    planes = [frame.cut(axis, depths) for axis, depths in _DEPTHS.items()]
    colours = palette.colours_of(result)
    # Where outlines coincide the later one shows: the cortex's two edges matter most.
    fluids = [tissue.name for tissue in result.tissues if tissue.fluid]
    names = sorted(colours, key=lambda name: name not in fluids)
    layers = {name: Layer(name, colours[name]) for name in names[:_MOST_MAPS]}

    def draw(view: Slice) -> Tile:
        canvas, fractions = Canvas(view, LARGE), view.fractions()
        classes = [(layers.get(name), fractions[name]) for name in names]
        return canvas.tile(canvas.corrected(), classes, [(_MASK, view.take(result.mask))])

    tiles = iter(parallel_map(draw, chain(*planes)))
    note = f"The corrected scan, blanked from {frame.margin_mm:.2g} mm beyond the mask. "
    note += f"{frame.sides_note} Positions are those of the scan's header."
    look_for = "outlines that stray from the edges in the scan"
    if {"GM", "WM"} <= colours.keys():
        look_for = "eyes, dura or neck inside the GM; cortex or cerebellum outside the mask; WM "
        look_for += "that stops short of the gyri; ringing or blur from motion"
    panels = [Panel("", list(islice(tiles, len(plane)))) for plane in planes]
    return Gallery("outlines", "Mask and tissues", note, panels, look_for)


def maps(frame: Frame) -> Gallery:
    result, central = frame.segmentation, [Canvas(view) for view in frame.central]
    shown = dict(islice(result.fractions.items(), _MOST_MAPS))
    if result.outliers is not None:
        shown["Outliers"] = result.outliers
    panels = [
        Panel(name, [c.tile(c.grey(c.view.take(fraction), (0, 1))) for c in central])
        for name, fraction in shown.items()
    ]
    note = "Each tissue's partial-volume fraction, from 0 (black) to 1 (white)."
    look_for = "a tissue that fades across the head"
    return Gallery("maps", "Tissue maps", note, panels, look_for, "thirds")


def bias(frame: Frame) -> Gallery:
    result, central, panels = frame.segmentation, [Canvas(view) for view in frame.central], []
    for index, contrast in enumerate(result.contrasts[: _MOST_MAPS // 2]):
        window = frame.window(index)
        drawn = [(canvas, *canvas.view.channel(index)) for canvas in central]
        logs = (np.log(field[c.view.take(result.mask)]) for c, _, field in drawn)
        reach = float(np.exp(max(abs(log).max(initial=0.05) for log in logs)))
        panels += [
            Panel(f"{contrast} before", [c.tile(c.grey(x, window)) for c, x, _ in drawn]),
            Panel(f"{contrast} after", [c.tile(c.grey(x / f, window)) for c, x, f in drawn]),
            Panel(f"{contrast} field", [c.tile(c.field(f, reach)) for c, _, f in drawn], reach),
        ]
    note = "Scan = corrected × field."
    look_for = "white matter that is still uneven afterwards; a field that resembles the anatomy"
    if not result.model.bias_degree:
        note, look_for = "No bias field was estimated, so the scan is unchanged.", ""
    return Gallery("bias", "Bias correction", note, panels, look_for, "thirds")


def atlas_fit(frame: Frame) -> Gallery | None:
    if frame.atlas is None:
        return None
    panels = _beside_template(frame.atlas, [Canvas(view) for view in frame.central], "Scan")
    note = "The atlas's outlines should follow the scan's main shapes, though not every fold."
    look_for = "a shift, a tilt or a wrong size"
    return Gallery("atlas", "Atlas fit", note, panels, look_for, "halves")


def warp(frame: Frame) -> Gallery | None:
    if frame.atlas is None:
        return None
    drawn = [(Canvas(view), view.jacobian()) for view in standard.central(frame)]
    panels = _beside_template(frame.atlas, [c for c, _ in drawn], "Warped scan", edge=False)
    jacobians = [c.tile(c.field(jacobian, _JACOBIAN_REACH)) for c, jacobian in drawn]
    panels.append(Panel("Jacobian", jacobians, _JACOBIAN_REACH))
    note = f"The corrected scan in {frame.atlas.space} space, inside its mask. The Jacobian is red "
    note += "where the scan is larger than the template and blue where it is smaller, apart from "
    note += "the head's size."
    look_for = "ventricles or lobes that differ from the template's; a patch of deep red or blue "
    look_for += "that the anatomy does not explain"
    return Gallery("standard", "Warp", note, panels, look_for, "halves")


def _beside_template(
    atlas: Atlas, canvases: Sequence[Canvas], heading: str, *, edge: bool = True
) -> list[Panel]:
    """The scan and the atlas's template, each under the atlas's outlines."""
    result = canvases[0].view.segmentation
    inner = "WM" if "WM" in atlas.tissue_names else atlas.tissue_names[0]
    layers = {inner: Layer(f"atlas {inner}", palette.colours_of(result)[inner])}
    template = atlas.templates.get(result.contrasts[0], next(iter(atlas.templates.values())))
    cuts = [canvas.view.from_atlas(template) * canvas.visible for canvas in canvases]
    window = slices.window(np.concatenate([cut[cut > 0] for cut in cuts]))
    on_scan, on_template = [], []
    for canvas, cut in zip(canvases, cuts, strict=True):
        priors = canvas.view.from_atlas(Volume(atlas.priors, atlas.grid.affine))
        classes = list(zip(map(layers.get, atlas.tissue_names), priors, strict=True))
        tile = canvas.tile(canvas.corrected(), classes, [(_ATLAS_EDGE, priors.sum(0))] * edge)
        on_scan.append(tile)
        on_template.append(tile.over(canvas.grey(cut, window)))
    return [Panel(heading, on_scan), Panel("Template", on_template)]


# In the page's order. Each gives None for a result that it does not apply to.
GALLERIES: tuple[Callable[[Frame], Gallery | None], ...] = (
    unexplained.gallery,
    tissues,
    regions.gallery,
    lesions.gallery,
    maps,
    bias,
    atlas_fit,
    warp,
)
