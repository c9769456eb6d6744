"""The colours that all pictures and charts share."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import cycle

from mrseg.core.results import Segmentation

INK, GREY, PALE = "#1d2530", "#8794a3", "#dde2e8"
MASK, UNEXPLAINED = "#ff4fa3", "#ff2d2d"
WM_LESION, LESION_MASK = "#ff453a", "#f5e642"
DOUBTFUL, OUTLYING = "#d98a00", "#7040d0"
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5cc7", "#9a8f1e")
FIELD_RAMP = ("#2166ac", "#f7f7f7", "#b2182b")
_NAMED = {"GM": "#f09a2a", "WM": "#14b88a", "CSF": "#3d8bf2", "lesion": LESION_MASK}
_BESIDE_NAMED = ("#d55e00", "#7a5cc7", "#9a8f1e", "#cc79a7", "#8c564b", GREY)  # no green or blue
_LEAST_BRIGHTNESS = 200


def class_colours(names: Iterable[str]) -> dict[str, str]:
    names = list(names)
    spare = cycle(_BESIDE_NAMED if {"WM", "CSF"} & set(names) else SERIES)
    return {name: _NAMED.get(name) or next(spare) for name in names}


def colours_of(result: Segmentation) -> dict[str, str]:
    """Each tissue's colour, as its atlas gives it or else the usual one; then any lesion's."""
    usual = class_colours([*result.fractions, *result.measured("lesion")])
    return usual | {tissue.name: tissue.colour for tissue in result.tissues if tissue.colour}


def lightened(colour: str) -> str:
    """A "#rrggbb" colour, made bright enough to show as a thin line over a scan."""
    parts = bytes.fromhex(colour[1:])
    lift = max(_LEAST_BRIGHTNESS - max(parts), 0)
    return "#" + bytes(part + lift for part in parts).hex()
