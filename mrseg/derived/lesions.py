"""White-matter lesions: their volumes and their number, and a user's mask counted among them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mrseg.core import freesurfer as fs
from mrseg.core.morphology import dilated_by_ball, pieces
from mrseg.core.results import LesionLoad, Maps, Segmentation
from mrseg.core.volume import bounding_box
from mrseg.derived.regions import has_codes

PERIVENTRICULAR_MM = 10.0  # DeCarli et al. (2005), Stroke 36, 50-55
_VENTRICLES = (*fs.LATERAL_VENTRICLE, *fs.INFERIOR_VENTRICLE, *fs.CHOROID_PLEXUS)


def as_white_matter(maps: Maps, masked: np.ndarray) -> Maps:
    """The maps with the `masked` voxels, which had no tissue, as lesions within WM.

    Their arrays are changed in place.
    """
    maps.fractions["WM"][masked] = 1
    maps.labels[masked] = next(tissue.code for tissue in maps.tissues if tissue.name == "WM")
    if maps.wmh is not None:
        maps.wmh[masked] = 1
    return replace(maps, voxels=maps.voxels | {"WM": maps.voxels["WM"] + int(masked.sum())})


def measure_lesions(segmentation: Segmentation) -> tuple[LesionLoad, ...]:
    """All of them; then, if the regions show the ventricles, the periventricular and the deep.

    Volume is divided voxel by voxel. A lesion is counted where most of its voxels lie.
    """
    wmh, atlas, grid = segmentation.wmh, segmentation.atlas, segmentation.scans[0].grid
    if wmh is None or atlas is None:
        return ()
    spacing = grid.spacing * atlas.magnification
    present, margin = wmh > 0, int(PERIVENTRICULAR_MM / spacing.min()) + 1
    box = bounding_box(present, margin) if present.any() else (slice(1),) * 3
    # Scans are stored with x varying fastest, so the axes here run z, y, x.
    present = present[box].T
    parts, numbers = wmh[box].T[present], pieces(wmh[box].T > 0.5)[present]
    sizes = np.bincount(numbers)[1:]
    loads = [LesionLoad("WMH", float(parts.sum(dtype=float)) * segmentation.voxel_ml, len(sizes))]
    regions = segmentation.regions
    if regions and atlas.freesurfer and regions.voxels.keys() >= set(fs.LATERAL_VENTRICLE):
        ventricles = has_codes(regions.labels[box].T, _VENTRICLES)
        near = dilated_by_ball(ventricles, PERIVENTRICULAR_MM, spacing[::-1])[present]
        is_near = 2 * np.bincount(numbers, near)[1:] >= sizes
        for name, voxels, whole in (("periventricular", near, is_near), ("deep", ~near, ~is_near)):
            ml = float(parts[voxels].sum(dtype=float)) * segmentation.voxel_ml
            loads.append(LesionLoad(f"WMH-{name}", ml, int(whole.sum())))
    return tuple(loads)
