"""Scoring one label file against another."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np

from mrseg.core.atlas import TISSUES
from mrseg.core.results import LESION_LABEL
from mrseg.core.transform import Transform
from mrseg.core.volume import Volume
from mrseg.errors import InputError
from mrseg.io.names import parcels
from mrseg.io.nifti import load_volume
from mrseg.standard_space.sampling import Sampler
from mrseg.validation import brainweb
from mrseg.validation.scores import Row, score
from mrseg.validation.structures import NamedMap, score_structures
from mrseg.validation.truth import (
    ORDERS,
    Order,
    Tissues,
    from_codes,
    on_grid,
    parse_order,
    spell_order,
)

REGIONS = "regions"  # in place of an order: by the table beside the file, or FreeSurfer's codes
_MOST_NAMED = 8  # in one warning


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    order: str  # how each file's codes were read
    truth_order: str
    warnings: tuple[str, ...]


def compare(
    labels: Path, truth: Path, order: str | None = None, truth_order: str | None = None
) -> Comparison:
    """Score on the grid of `labels`: by structure if both hold regions, and else by tissue.

    The orders are as `parse_order` takes them, or `REGIONS`. With none, a file's codes decide.
    """
    model = brainweb.crisp_model(truth)
    codes, true_codes = (
        parse_order(text) if text is not None and text.lower() != REGIONS else None
        for text in (order, truth_order)
    )
    true_codes = true_codes or (model.order if model else None)
    given = load_volume(labels)
    volume = brainweb.read_codes(model) if model else load_volume(truth)
    ours = None if codes else _regions(labels, given, stated=order is not None)
    theirs = None if true_codes else _regions(truth, volume, stated=truth_order is not None)
    if ours and theirs:
        return _by_structure(labels, truth, ours, theirs)
    codes, reading = _as_tissues(labels, ours, codes)
    true_codes, true_reading = _as_tissues(truth, theirs, true_codes)
    if model:
        given = brainweb.relocated(given, brainweb.LAYOUTS)
    found, whole = from_codes(given, codes, str(labels)), from_codes(volume, true_codes, str(truth))
    seen = on_grid(whole, found.grid)
    _require_overlap(labels, truth, found.labels, seen.labels)
    warnings = (
        *_uncovered(seen.ml / whole.ml),
        *_doubts(found, seen, codes),
        *_unlisted(given, found, seen),
    )
    return Comparison(score(found, seen), reading, true_reading, warnings)


def _regions(path: Path, volume: Volume, stated: bool) -> NamedMap | None:
    """The file as regions, unless it holds tissues."""
    stated = stated or _is_parcellation(path)
    if not stated and not (volume.data.min() >= 0 and volume.data.max() > LESION_LABEL):
        return None
    named = NamedMap.read(path)
    return named if stated or named.has_regions else None


def _is_parcellation(path: Path) -> bool:
    """One of mrseg's, with its volumes beside it. Its few codes could be taken for tissues."""
    found = re.fullmatch(r"(.+)_desc-([^_]+)_dseg\.nii\.gz", path.name)
    return bool(found and path.with_name(parcels(found[1], found[2], "parcel_volumes")).exists())


def _as_tissues(path: Path, regions: NamedMap | None, order: Order | None) -> tuple[Order, str]:
    """Each tissue's codes, and how to tell the user."""
    if regions is None:
        order = order or ORDERS["bids"]
        return order, spell_order(order)
    if not regions.is_freesurfer:
        raise InputError(
            f"{path}: holds {regions.reading}, and the other file tissues; state its label order, "
            f"or the other's as {REGIONS}"
        )
    return regions.tissue_order(), f"the tissues of {regions.reading}"


def _by_structure(labels: Path, truth: Path, ours: NamedMap, theirs: NamedMap) -> Comparison:
    grid, true_grid = ours.labels.grid, theirs.labels.grid
    seen = Sampler(true_grid, grid, Transform()).nearest(theirs.labels.data)
    _require_overlap(labels, truth, ours.labels.data, seen)
    rows, *unmatched = score_structures(ours, theirs, seen)
    if not rows:
        raise InputError(
            f"{labels}: shares no region's name with {truth}; name their codes alike, in a .tsv "
            "beside each"
        )
    whole_ml = sum(theirs.counts.values()) * true_grid.voxel_ml
    warnings = list(_uncovered(np.count_nonzero(seen) * grid.voxel_ml / whole_ml))
    for path, names in zip((labels, truth), unmatched, strict=True):
        if names:
            more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
            owner = path if labels.name == truth.name else path.name
            warnings.append(
                f"not scored, as only {owner} has them: {', '.join(names[:_MOST_NAMED])}{more}"
            )
    return Comparison(rows, ours.reading, theirs.reading, tuple(warnings))


def _require_overlap(labels: Path, truth: Path, ours: np.ndarray, true: np.ndarray) -> None:
    if not np.logical_and(ours, true).any():
        raise InputError(f"{labels}: does not overlap {truth}; register one to the other")


def _uncovered(covered: float) -> Iterator[str]:
    if covered < 0.95:
        yield f"the labels' grid covers {covered:.0%} of the truth, and only that part is scored"


def _unlisted(given: Volume, found: Tissues, seen: Tissues) -> Iterator[str]:
    """Codes that the order leaves out count as errors, which a tool with more labels must know."""
    codes = np.rint(given.data[(seen.labels > 0) & (found.labels == 0)])
    codes = codes[codes != 0]
    if (share := len(codes) / np.count_nonzero(seen.labels)) > 0.01:
        values, counts = np.unique(codes, return_counts=True)
        commonest = ", ".join(f"{code:g}" for code in values[np.argsort(-counts)][:_MOST_NAMED])
        yield (
            f"{share:.0%} of the true tissue has codes that --order does not list ({commonest}), "
            "which count as background"
        )


def _doubts(found: Tissues, seen: Tissues, order: Order) -> Iterator[str]:
    confusion = np.bincount((4 * found.labels + seen.labels).ravel(), minlength=16).reshape(4, 4)
    best = max(permutations((1, 2, 3)), key=lambda rows: confusion[rows, (1, 2, 3)].sum())
    if best != (1, 2, 3):
        better = {name: order[TISSUES[row - 1]] for name, row in zip(TISSUES, best, strict=True)}
        yield f"the labels would fit better as --order {spell_order(better)}; check both orders"
