"""Slices as small pictures in true proportions, ready to embed in a page."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image, ImageColor

from mrseg.report import palette
from mrseg.report.outlines import Layer, Outline, Overlay, trace
from mrseg.report.page import Table
from mrseg.report.slices import Slice

LARGE, SMALL = 310, 220  # pixels along the longest side of the brain
_THUMBNAIL_HEIGHT = 64


@dataclass(frozen=True, eq=False)
class Tile:
    view: Slice
    url: str
    outlines: Sequence[Outline]

    def over(self, image: Image.Image) -> Tile:
        """The same outlines over another picture of this slice."""
        return Tile(self.view, data_url(image), self.outlines)


@dataclass(frozen=True, eq=False)
class Panel:
    """A row of slices."""

    heading: str
    tiles: Sequence[Tile]
    reach: float | None = None  # of a `Canvas.field`, for its key


@dataclass(frozen=True, eq=False)
class Gallery:
    """A section of slices. The page gives it switches, and enlarges and steps through them."""

    name: str
    heading: str
    note: str
    panels: Sequence[Panel]
    look_for: str = ""
    layout: str = "rows"  # or "halves" or "thirds": how much of the page's width a panel takes
    tables: Sequence[Table] = ()  # under the slices

    @property
    def layers(self) -> list[Layer]:
        """One of each name: layers that share a name share a switch."""
        tiles = (tile for panel in self.panels for tile in panel.tiles)
        return [*{line.layer.name: line.layer for tile in tiles for line in tile.outlines}.values()]


class Canvas:
    """Draws one slice. Whatever it draws is blanked away from the brain."""

    def __init__(self, view: Slice, pixels: int = SMALL) -> None:
        self.view = view
        self.visible = view.visible()
        self.size = _scaled(view.size_mm[::-1], pixels / view.frame.longest_mm)

    def grey(self, values: np.ndarray, window: tuple[float, float]) -> Image.Image:
        black, white = window
        return self._enlarged((values - black) / (white - black), Image.Resampling.BICUBIC)

    def corrected(self, index: int = 0) -> Image.Image:
        """A scan, without its bias."""
        values = np.divide(*self.view.channel(index)) if index else self.view.corrected()
        return self.grey(values, self.view.frame.window(index))

    def blend(self, fractions: Mapping[str, np.ndarray]) -> Image.Image:
        """Each class in its colour, as bright as its fraction."""
        named = palette.colours_of(self.view.segmentation)
        colours = [ImageColor.getrgb(named[name]) for name in fractions]
        mixed = np.tensordot(np.stack(list(fractions.values())), np.array(colours) / 255, (0, 0))
        return self._enlarged(mixed)

    def field(self, field: np.ndarray, reach: float) -> Image.Image:
        """White at 1, blue at 1 / `reach` and red at `reach`."""
        ramp = np.array([ImageColor.getrgb(colour) for colour in palette.FIELD_RAMP]) / 255
        level = np.log(field) / np.log(reach)
        return self._enlarged(np.dstack([np.interp(level, (-1, 0, 1), part) for part in ramp.T]))

    def tile(self, image: Image.Image, *overlays: Overlay) -> Tile:
        """The picture, under each overlay's outlines. Where lines coincide the later one shows."""
        outlines = [line for overlay in overlays for line in trace(overlay, self.visible)]
        return Tile(self.view, data_url(image), outlines)

    def _enlarged(
        self, unit: np.ndarray, method: Image.Resampling = Image.Resampling.BILINEAR
    ) -> Image.Image:
        pixels = (np.clip(unit, 0, 1) * 255 + 0.5).astype(np.uint8)
        pixels *= self.visible if pixels.ndim == 2 else self.visible[..., None]
        return Image.fromarray(pixels).resize(self.size, method)


def side_by_side(images: Sequence[Image.Image], height: int = _THUMBNAIL_HEIGHT) -> Image.Image:
    parts = [image.resize(_scaled(image.size, height / image.height)) for image in images]
    return Image.fromarray(np.hstack([np.asarray(part) for part in parts]))


def data_url(image: Image.Image, quality: int = 80) -> str:
    stream = BytesIO()
    image.save(stream, "jpeg", quality=quality, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _scaled(size: Iterable[float], factor: float) -> tuple[int, int]:
    width, height = (max(round(side * factor), 1) for side in size)
    return width, height
