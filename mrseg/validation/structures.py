"""Scoring one map of regions against another, structure by structure."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mrseg.core import freesurfer as fs
from mrseg.core.atlas import TISSUES
from mrseg.core.results import LESION_LABEL
from mrseg.core.threads import parallel_map
from mrseg.core.volume import Volume, bounding_box
from mrseg.io.nifti import load_labels
from mrseg.io.parcellations import read_lookup, table_beside
from mrseg.validation.scores import Row, overlap
from mrseg.validation.truth import Order

_TISSUES = {
    "GM": (*fs.CORTEX, *fs.CEREBELLAR_CORTEX, *fs.DEEP_GM, *fs.HIPPOCAMPUS, *fs.AMYGDALA),
    "WM": (
        *(*fs.CEREBRAL_WM, *fs.CEREBELLAR_WM, *fs.VENTRAL_DC, *fs.CORPUS_CALLOSUM),
        *(fs.BRAINSTEM, fs.WM_LESION, fs.OPTIC_CHIASM),
    ),
    "CSF": (*fs.VENTRICLES, *fs.CHOROID_PLEXUS, fs.OUTER_CSF),
}
_MOSTLY = 0.8  # of the labelled voxels


def _plain(name: str) -> str:
    """Tools differ in case and punctuation, and FreeSurfer 6 has a "Thalamus-Proper"."""
    return re.sub(r"[\W_]", "", name.casefold()).replace("thalamusproper", "thalamus") or name


_FREESURFER = {_plain(name): code for code, name in fs.NAMES.items()}


@dataclass(frozen=True, eq=False)
class NamedMap:
    """A label image, read as regions."""

    labels: Volume  # int32
    counts: dict[int, int]  # the voxels of each code that it has
    names: dict[int, str]  # from its lookup table; empty if it has none
    table: Path | None

    @classmethod
    def read(cls, path: Path) -> NamedMap:
        labels, table = load_labels(path), table_beside(path)
        codes, counts = np.unique(labels.data[labels.data > 0], return_counts=True)
        names = read_lookup(table)[0] if table else {}
        return cls(labels, dict(zip(codes.tolist(), counts.tolist(), strict=True)), names, table)

    @property
    def reading(self) -> str:
        return f"regions named by {self.table.name}" if self.table else "FreeSurfer's codes"

    @property
    def freesurfer(self) -> dict[int, int]:
        """FreeSurfer's code for each of its own that has one: by name, if it has a table."""
        if not self.table:
            return {code: code for code in self.counts}
        found = {code: _FREESURFER.get(_plain(name)) for code, name in self.names.items()}
        return {code: theirs for code, theirs in found.items() if theirs}

    @property
    def shown(self) -> dict[int, int]:
        """`freesurfer`, without the codes that only its table has."""
        return {own: code for own, code in self.freesurfer.items() if own in self.counts}

    @property
    def is_freesurfer(self) -> bool:
        """Whether it shows both sides of several of FreeSurfer's structures, and little else."""
        codes = {own: code for own, code in self.shown.items() if _is_known(code)}
        present = set(codes.values())
        pairs = sum(
            set(pair) <= present or fs.WITHOUT_SIDE[pair[0]] in present for pair in fs.PAIRS
        )
        known = sum(self.counts[own] for own in codes)
        return pairs > 1 and known > _MOSTLY * sum(self.counts.values())

    @property
    def has_regions(self) -> bool:
        """A table that names a WM, or only a few classes, is one of tissues."""
        is_named = bool(self.names) and "WM" not in self.names.values()
        return self.is_freesurfer or (is_named and max(self.counts, default=0) > LESION_LABEL)

    def tissue_order(self) -> Order:
        """Its codes, by the tissue that FreeSurfer's structures are made of."""
        whole = {own: fs.cortex_of(code) or code for own, code in self.freesurfer.items()}
        return {
            tissue: [own for own, code in whole.items() if code % fs.BOTH_SIDES in _TISSUES[tissue]]
            for tissue in TISSUES
        }

    def structures(self, sides: bool, parcels: bool) -> dict[str, list[int]]:
        """Its codes by name. Parcels are also cortex; codes with one name are one structure."""
        named, freesurfer = defaultdict(list), self.freesurfer
        for own in sorted(self.counts.keys() | self.names.keys()):
            code = freesurfer.get(own, 0)
            cortex = fs.cortex_of(code)
            for each in filter(None, [cortex, code if parcels or not cortex else None]):
                each = each if sides else fs.WITHOUT_SIDE.get(each, each)
                named[fs.NAMES.get(each, f"code-{each}")].append(own)
            if not code:
                named[self.names.get(own, f"code-{own}")].append(own)
        return named


def _is_known(code: int) -> bool:
    return code in fs.NAMES or fs.cortex_of(code) is not None


def score_structures(
    found: NamedMap, truth: NamedMap, seen: np.ndarray
) -> tuple[list[Row], list[str], list[str]]:
    """`seen` is the truth's labels on the grid of `found`.

    Returns a row for each structure that both name, then the names that only each of them has.
    """
    codes = [set(each.shown.values()) for each in (found, truth)]
    sides = not any(code > fs.BOTH_SIDES and code in fs.NAMES for code in set.union(*codes))
    parcels = all(any(map(fs.cortex_of, own)) for own in codes)
    ours, theirs = (each.structures(sides, parcels) for each in (found, truth))
    # One that its table names, but that `found` lacks, scores 0.
    theirs = {name: own for name, own in theirs.items() if truth.counts.keys() & own}
    own_names = {_plain(name): name for name in ours}
    pairs = {name: own_names[_plain(name)] for name in theirs if _plain(name) in own_names}
    box = bounding_box((found.labels.data > 0) | (seen > 0))
    grid, images = found.labels.grid, (found.labels.data[box], seen[box])

    def measure(name: str) -> Row:
        one, other = np.isin(images[0], ours[pairs[name]]), np.isin(images[1], theirs[name])
        near = bounding_box(either) if (either := one | other).any() else (slice(1),) * 3
        return (
            {"structure": name}
            | overlap(one[near], other[near], grid)
            | {
                "volume_ml": one.sum() * grid.voxel_ml,
                "true_volume_ml": other.sum() * grid.voxel_ml,
            }
        )

    only_ours = [n for n in ours if n not in pairs.values() and found.counts.keys() & ours[n]]
    return parallel_map(measure, list(pairs)), only_ours, [n for n in theirs if n not in pairs]
