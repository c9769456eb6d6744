"""Region maps as users get them: with names, colours, millilitres and sums."""

from __future__ import annotations

import colorsys
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mrseg.core import freesurfer as fs
from mrseg.core.atlas import Atlas
from mrseg.core.results import RegionMap, Segmentation

INTRACRANIAL = "Intracranial"
_SIDES = ("Left", "Right")
_GOLDEN_TURN = 0.381966  # of the hue circle: neighbouring codes get distant colours

_SUBCORTICAL = (
    *(fs.THALAMUS, fs.CAUDATE, fs.PUTAMEN, fs.PALLIDUM),
    *(fs.HIPPOCAMPUS, fs.AMYGDALA, fs.ACCUMBENS, fs.VENTRAL_DC),
)
# Sums for each side and for both: their pairs, and what else belongs to the sum of both.
_GROUPS: dict[str, tuple[tuple[tuple[int, int], ...], tuple[int, ...]]] = {
    **{f"{lobe}-Lobe": (pairs, ()) for lobe, pairs in fs.LOBES.items()},
    "Subcortical-GM": (_SUBCORTICAL, ()),
    "Cerebrum": ((fs.CORTEX, fs.CEREBRAL_WM, *_SUBCORTICAL), (fs.WM_LESION, *fs.CORPUS_CALLOSUM)),
    "Cerebellum": ((fs.CEREBELLAR_CORTEX, fs.CEREBELLAR_WM), ()),
}
# An atlas that lacks one of these has it within a neighbour, as DKT has the poles.
_MAY_LACK = frozenset(
    [fs.WM_LESION, *fs.CORPUS_CALLOSUM, *fs.INFERIOR_VENTRICLE, *filter(fs.cortex_of, fs.NAMES)]
)


@dataclass(frozen=True)
class Region:
    """One row of a table of regions."""

    name: str  # no other row has it
    ml: float  # NaN if part of it is cut off
    code: int | None = None  # None for a sum
    colour: str | None = None  # "#rrggbb"; None for a sum


@dataclass(frozen=True, eq=False)
class RegionTable:
    """A row for each code, then the sums; and the map that has those codes."""

    rows: tuple[Region, ...]
    found: RegionMap
    recoded: Mapping[int, int] | None = None  # from the codes of `found`, where they differ

    @cached_property
    def volumes_ml(self) -> dict[str, float]:
        return {row.name: row.ml for row in self.rows}

    def labels(self) -> np.ndarray:
        """(x, y, z) on the first scan's grid."""
        return self.recode(self.found.labels)

    def code_of(self, label: int) -> int:
        """The table's code for a label of `found`."""
        return label if self.recoded is None else self.recoded.get(label, 0)

    def recode(self, labels: np.ndarray) -> np.ndarray:
        """Any part of `found`'s map, in the table's codes."""
        if self.recoded is None:
            return labels
        largest = max(self.recoded.values(), default=0)
        lookup = np.zeros(1 << 16, np.uint16 if largest < 1 << 16 else np.int32)
        lookup[list(self.recoded)] = list(self.recoded.values())
        return lookup[labels]


def region_table(segmentation: Segmentation) -> RegionTable | None:
    """None if the atlas has no regions, or if neither it nor the scan tells left from right."""
    found, atlas, scan = segmentation.regions, segmentation.atlas, segmentation.scans[0]
    if found is None or atlas is None or not (scan.source.oriented or atlas.freesurfer):
        return None
    if atlas.freesurfer and found.cut.intersection(fs.CEREBRAL_WM):
        found = replace(found, cut=found.cut | {fs.WM_LESION})
    ml = _millilitres(found, segmentation.voxel_ml)
    names, colours = _legend(atlas)
    sums: list[Region] = []
    if atlas.freesurfer:
        ml = _with_cortex(ml)
        sums = list(_sums(ml, scan.source.oriented))
    recoded = None
    if not scan.source.oriented:
        ml, recoded = _without_sides(ml)
    for zone in segmentation.lesion_loads[1:]:
        sums.append(Region(zone.name, math.nan if fs.WM_LESION in found.cut else zone.ml))
    sums.append(Region(INTRACRANIAL, math.nan if found.cut else segmentation.total_ml))
    return RegionTable(_rows(ml, names, colours, sums), found, recoded)


def parcel_tables(segmentation: Segmentation) -> dict[str, RegionTable]:
    """By name, for each parcellation that is not part of the regions."""
    tables = {}
    for name, parcels in segmentation.parcels.items():
        given, ml = parcels.parcellation, _millilitres(parcels.found, segmentation.voxel_ml)
        rows = _rows(ml, given.names, given.colours, codes=given.codes)
        tables[name] = RegionTable(rows, parcels.found, given.codes)
    return tables


def has_codes(labels: np.ndarray, codes: Iterable[int]) -> np.ndarray:
    """Where a uint16 map has one of the `codes`."""
    lookup = np.zeros(1 << 16, bool)
    lookup[list(codes)] = True
    return lookup[labels]


def _millilitres(found: RegionMap, voxel_ml: float) -> dict[int, float]:
    """NaN for those that are cut, and so for any sum that holds one."""
    return {
        code: math.nan if code in found.cut else voxels * voxel_ml
        for code, voxels in found.voxels.items()
    }


def _legend(atlas: Atlas) -> tuple[dict[int, str], dict[int, str]]:
    """Names and colours by code. Of the rows that share a code, the first speaks for it."""
    coded = [(each.code, each) for each in reversed(atlas.structures) if each.code]
    names = {code: each.name for code, each in coded}
    colours = {code: each.colour for code, each in coded if each.colour}
    if parcellation := atlas.cortex_parcellation:
        names, colours = names | parcellation.names, colours | parcellation.colours
    if atlas.freesurfer:
        return names | fs.NAMES, fs.COLOURS | colours
    return names, colours


def _with_cortex(ml: dict[int, float]) -> dict[int, float]:
    """Parcels take the place of the cortex in the map, which is then their sum."""
    whole = dict(ml)
    for code, volume in ml.items():
        if cortex := fs.cortex_of(code):
            whole[cortex] = whole.get(cortex, 0) + volume
    return whole


def _sums(ml: Mapping[int, float], sided: bool) -> Iterator[Region]:
    def total(name: str, codes: Sequence[int]) -> list[Region]:
        """Nothing if the atlas lacks a part: its hippocampi alone are no cerebrum."""
        parts = [ml[code] for code in codes if code in ml]
        is_whole = parts and _MAY_LACK.issuperset(code for code in codes if code not in ml)
        return [Region(name, sum(parts))] if is_whole else []

    for pair, name in fs.PAIRS.items() if sided else ():
        yield from total(name, pair)
    for name, (pairs, midline) in _GROUPS.items():
        left, right = zip(*pairs, strict=True)
        for side, codes in zip(_SIDES, (left, right), strict=True) if sided else ():
            yield from total(f"{side}-{name}", codes)
        yield from total(name, (*left, *right, *midline))
    yield from total("Ventricles", fs.VENTRICLES)


def _without_sides(ml: Mapping[int, float]) -> tuple[dict[int, float], dict[int, int]]:
    """Each pair as one region, and the new code of each old one. Unknown codes may have a side."""
    recoded = fs.WITHOUT_SIDE | {code: code for code in fs.MIDLINE}
    merged: dict[int, float] = {}
    for code in sorted(ml.keys() & recoded.keys()):
        merged[recoded[code]] = merged.get(recoded[code], 0) + ml[code]
    parcels = {code: recoded[cortex] for code in ml if (cortex := fs.cortex_of(code))}
    return merged, parcels | recoded


def _rows(
    ml: Mapping[int, float],
    names: Mapping[int, str],
    colours: Mapping[int, str],
    sums: Iterable[Region] = (),
    codes: Mapping[int, int] | None = None,
) -> tuple[Region, ...]:
    """Many tables give both sides one name. A name that is not unique is followed by its code."""
    rows = [
        Region(names[n], ml[n], codes[n] if codes else n, colours.get(n) or _colour(n))
        for n in sorted(ml)
    ]
    rows += sums
    counts = Counter(row.name for row in rows)
    return tuple(
        replace(row, name=f"{row.name}-{row.code}") if row.code and counts[row.name] > 1 else row
        for row in rows
    )


def _colour(code: int) -> str:
    parts = colorsys.hsv_to_rgb(code * _GOLDEN_TURN % 1, 0.7, 0.95 - 0.15 * (code % 3))
    return "#" + bytes(round(255 * part) for part in parts).hex()
