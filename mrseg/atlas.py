"""A probabilistic atlas, and the mapping from a scan onto it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from mrseg.volume import Grid, Volume

TISSUES = ("GM", "WM", "CSF")


@dataclass(frozen=True, eq=False)
class Atlas:
    """Templates and class priors on one grid. All arrays are float32."""

    space: str  # the BIDS `space-` label of its grid
    grid: Grid
    templates: dict[str, np.ndarray]  # by BIDS suffix
    classes: tuple[str, ...]
    priors: np.ndarray  # (class, x, y, z); they sum to 1 inside the skull and 0 outside
    # Optional maps that only some atlases have, such as "deepGM": the part of the GM prior
    # that belongs to the thalamus and basal ganglia.
    regions: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class AtlasTransform:
    """Takes a scan's world point p to the atlas's: `affine` p + `displacement`(p)."""

    affine: np.ndarray
    similarity: float  # how well the template fits the scan
    displacement: Volume | None = None  # (3, x, y, z) atlas mm, on a coarse grid of the scan
