"""Which rows of a table of regions the reports give."""

from __future__ import annotations

from collections.abc import Collection

from mrseg.core import freesurfer as fs
from mrseg.derived.regions import INTRACRANIAL

_STRUCTURES = (
    *("Hippocampus", "Amygdala", "Thalamus", "Caudate", "Putamen", "Pallidum", "Accumbens-area"),
    *("Lateral-Ventricle", "Inf-Lat-Vent", "Ventricles"),
)
_LARGER_PARTS = (
    *("Cerebral-Cortex", *(f"{lobe}-Lobe" for lobe in fs.LOBES)),
    *("Cerebral-White-Matter", "Cerebellum", "Brain-Stem"),
)
_MOST_ROWS = 20


def main_regions(names: Collection[str]) -> list[str]:
    """The rows of a table of regions that a report gives: the first, if codes are a user's own."""
    if has_sums(names):
        return [name for name in (*_STRUCTURES, *_LARGER_PARTS) if name in names]
    return [name for name in names if name != INTRACRANIAL][:_MOST_ROWS]


def has_sums(names: Collection[str]) -> bool:
    """Whether these are rows of an atlas with FreeSurfer's codes, as a sidecar does not say."""
    return "Subcortical-GM" in names
