"""A reference segmentation: label codes turned into tissues, on whichever grid is to be scored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mrseg.core.atlas import TISSUES
from mrseg.core.resample import resample
from mrseg.core.volume import Grid, Volume
from mrseg.errors import InputError, OptionError

Order = Mapping[str, Sequence[int]]  # each tissue's codes in a label image

ORDERS: dict[str, Order] = {
    "bids": {"GM": (1,), "WM": (2,), "CSF": (3,)},
    "spm": {"GM": (1,), "WM": (2,), "CSF": (3,)},
    "fast": {"GM": (2,), "WM": (3,), "CSF": (1,)},
    # Glial matter (8) relaxes like GM, and lesions (10) lie in WM.
    "brainweb": {"GM": (2, 8), "WM": (3, 10), "CSF": (1,)},
    # In the twenty anatomies 8 is vessels, which run in the CSF.
    "brainweb20": {"GM": (2,), "WM": (3,), "CSF": (1, 8)},
}


@dataclass(frozen=True, eq=False)
class Tissues:
    """A segmentation, true or estimated, in the form that is scored."""

    grid: Grid
    labels: np.ndarray  # uint8: GM 1, WM 2, CSF 3
    fractions: Mapping[str, np.ndarray] | None = None
    lesions: np.ndarray | None = None  # the fraction that is WM lesion, if it is to be scored

    @property
    def ml(self) -> float:
        return int(np.count_nonzero(self.labels)) * self.grid.voxel_ml


def parse_order(text: str) -> Order:
    """A name in `ORDERS`, the tissues of codes 1 to 3 ("CSF,GM,WM"), or "GM=3+42,WM=2,CSF=4"."""
    if text.lower() in ORDERS:
        return ORDERS[text.lower()]
    refusal = OptionError(
        f"{text!r} is not a label order; give each tissue once, as CSF,GM,WM or as "
        f"GM=3+42,WM=2+41,CSF=4, or one of {', '.join(ORDERS)}, regions"
    )
    items = [item.strip().partition("=") for item in text.upper().split(",")]
    try:
        order = {
            name: tuple(map(int, codes.split("+"))) if equals else (position,)
            for position, (name, equals, codes) in enumerate(items, 1)
        }
    except ValueError:
        raise refusal from None
    codes = [code for own in order.values() for code in own]
    if sorted(item[0] for item in items) != sorted(TISSUES) or len(set(codes)) < len(codes):
        raise refusal
    return order


def spell_order(order: Order) -> str:
    return ",".join(f"{tissue}={'+'.join(map(str, order[tissue]))}" for tissue in TISSUES)


def from_codes(volume: Volume, order: Order, name: str) -> Tissues:
    """Codes that `order` does not list are background."""
    codes = np.rint(volume.data)
    if np.abs(volume.data - codes).max() > 0.05:
        raise InputError(f"{name}: holds values that are not whole; give labels, not a map")
    labels = np.zeros_like(codes, np.uint8)
    for label, tissue in enumerate(TISSUES, 1):
        labels[np.isin(codes, order[tissue])] = label
    if not labels.any():
        raise InputError(f"{name}: holds none of {spell_order(order)}; state its label order")
    return Tissues(volume.grid, labels)


def largest(maps: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """`argmax(0)` as uint8, without its transposed copy."""
    winner, best = np.zeros_like(maps[0], np.uint8), maps[0].copy(order="K")
    for index, one in enumerate(maps[1:], 1):
        winner[one > best] = index
        np.maximum(best, one, out=best)
    return winner


def label_fractions(fractions: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each voxel's largest tissue, where the three together fill over half of it."""
    maps = [fractions[tissue] for tissue in TISSUES]
    return (largest(maps) + 1) * (sum(maps) > 0.5)


def on_grid(truth: Tissues, grid: Grid) -> Tissues:
    """The truth as it is seen in the voxels of `grid`, which may be thicker or shifted."""
    if truth.grid.shape == grid.shape and np.allclose(truth.grid.affine, grid.affine, atol=1e-3):
        return truth

    def moved(data: np.ndarray) -> np.ndarray:
        return _average(Volume(data.astype(np.float32, copy=False), truth.grid.affine), grid)

    crisp = {tissue: moved(truth.labels == code) for code, tissue in enumerate(TISSUES, 1)}
    fractions = truth.fractions and {name: moved(one) for name, one in truth.fractions.items()}
    return Tissues(grid, label_fractions(crisp), fractions)


def _average(volume: Volume, grid: Grid) -> np.ndarray:
    """The exact mean over each voxel where the grids are parallel; otherwise interpolation."""
    to_source = np.linalg.solve(volume.affine, grid.affine)[:3]
    widths = np.diag(to_source)
    if np.abs(to_source[:, :3] - np.diag(widths)).max() > 1e-4:
        return resample(volume, grid)
    weights = []
    for axis, (width, start) in enumerate(zip(widths, to_source[:, 3], strict=True)):
        offsets = start + width * np.arange(grid.shape[axis])[:, None]
        offsets = offsets - np.arange(volume.grid.shape[axis])
        half = abs(width) / 2
        overlap = (np.minimum(offsets + half, 0.5) - np.maximum(offsets - half, -0.5)).clip(0)
        weights.append((overlap / np.maximum(overlap.sum(1), half)[:, None]).astype(np.float32))
    return np.einsum("xyz,ix,jy,kz->ijk", volume.data, *weights, optimize=True)
