"""Where the atlas, and any further scans, lie relative to the first scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from mrseg.air import quieted
from mrseg.atlas import Atlas, AtlasTransform
from mrseg.maps import Registration
from mrseg.registration.affine import CONVINCING, SPACING_MM, fit_atlas, reference_of
from mrseg.registration.align import align, levels_of
from mrseg.resample import resample, shrink
from mrseg.threads import parallel_map
from mrseg.volume import Scan, Volume

_LARGEST_BRAIN_ML = 2400


def register(
    scans: Sequence[Scan], atlas: Atlas | None, mask: np.ndarray | None = None
) -> Registration:
    """Register the atlas to the first scan, and align the others to it rigidly.

    `mask` lies on the first scan's grid. It is a second chance, should the whole image mislead.
    """
    first, *others = scans
    tasks: list[Callable[[], Any]] = [partial(_locate, first, atlas, mask)]
    if atlas is not None:  # the other core loads ITK while the search runs
        tasks.append(partial(import_module, "mrseg.registration.itk"))
    transform, stripped = parallel_map(lambda task: task(), tasks)[0]
    alignments = []
    if others:
        pyramid = levels_of(first)
        alignments = parallel_map(lambda other: align(first, pyramid, other), others)
    return Registration(transform, (np.eye(4), *alignments), stripped)


def _locate(
    scan: Scan, atlas: Atlas | None, mask: np.ndarray | None
) -> tuple[AtlasTransform | None, bool]:
    if atlas is None:
        filled = np.count_nonzero(scan.data)
        return None, filled < 0.8 * scan.data.size and (
            filled * scan.grid.voxel_ml < _LARGEST_BRAIN_ML
        )
    transform = fit_atlas(shrink(quieted(scan), SPACING_MM), atlas)
    if mask is not None and transform.similarity < CONVINCING:
        masked = fit_atlas(shrink(Volume(scan.data * mask, scan.affine), SPACING_MM), atlas)
        transform = max(transform, masked, key=lambda fit: fit.similarity)
    return transform, _is_stripped(scan, atlas, transform)


def _is_stripped(scan: Scan, atlas: Atlas, transform: AtlasTransform) -> bool:
    """Whether the scan is zero where the skull and the scalp would be."""
    reference = reference_of(atlas)
    values = resample(scan, reference.grid, np.linalg.inv(transform.affine), fill=np.nan)
    shell = values[(reference.nearness > 0.12) & (reference.nearness < 0.3)]
    return bool(np.count_nonzero(shell == 0) > 0.6 * np.count_nonzero(~np.isnan(shell)))
