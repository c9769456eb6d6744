"""Images for fMRI and diffusion: masks of pure WM and CSF, and MRtrix's five tissues.

All need regions in FreeSurfer's codes, and the tissues GM, WM and CSF.
"""

from __future__ import annotations

import numpy as np

from mrseg.core import freesurfer as fs
from mrseg.core.morphology import dilated_by_ball, neighbour_sums
from mrseg.core.results import Segmentation
from mrseg.core.volume import bounding_box
from mrseg.derived.regions import has_codes

# By tissue: its regions, and how far from their edge the mask begins. Each depth is tried in turn,
# since young ventricles are narrow.
NUISANCE = {
    "WM": ((*fs.CEREBRAL_WM, *fs.CORPUS_CALLOSUM), (3.0, 2.0, 1.0, 0.0)),
    "CSF": (fs.LATERAL_VENTRICLE, (2.0, 1.0, 0.0)),
}
FIVE_TISSUES = ("cortical GM", "subcortical GM", "WM", "CSF", "pathological")
_ENOUGH_ML = 0.5
_PURE, _TRACE = 0.9, 0.05  # of a voxel: the least of its tissue, and the most of lesion


def nuisance_mask(segmentation: Segmentation, tissue: str) -> np.ndarray:
    """(x, y, z) bool: the core of the cerebral WM, or of the lateral ventricles for "CSF"."""
    assert segmentation.regions and segmentation.atlas
    codes, depths = NUISANCE[tissue]
    region, grid = has_codes(segmentation.regions.labels, codes), segmentation.scans[0].grid
    if segmentation.wmh is not None:
        region &= segmentation.wmh <= _TRACE
    if segmentation.lesion_mask is not None:
        region &= ~segmentation.lesion_mask
    if not region.any():
        return region
    box, factor = bounding_box(region, 1), segmentation.atlas.magnification
    outside, pure = ~region[box], segmentation.fractions[tissue][box] >= _PURE
    for mm in depths:
        region[box] = pure & ~dilated_by_ball(outside, mm, grid.spacing * factor)
        if region.sum() * grid.voxel_ml * factor**3 >= _ENOUGH_ML:
            break
    return region


def five_tissues(segmentation: Segmentation) -> np.ndarray:
    """(x, y, z, tissue) float32, in the order of `FIVE_TISSUES`. They sum to 1 in the mask."""
    assert segmentation.regions
    box = bounding_box(segmentation.mask)
    whole = np.zeros((*segmentation.mask.shape, len(FIVE_TISSUES)), np.float32, order="F")
    image, labels = whole[box], segmentation.regions.labels[box]
    fractions = {name: each[box] for name, each in segmentation.fractions.items()}
    cortex, nuclei, white, fluid, lesion = np.moveaxis(image, 3, 0)
    if segmentation.wmh is not None:
        lesion[:] = segmentation.wmh[box]
    white[:], fluid[:] = fractions["WM"] - lesion, fractions["CSF"]
    for name in sorted(fractions.keys() - {"WM", "CSF"}):
        cortex += fractions[name]

    def move(where: np.ndarray, sources: list[np.ndarray], target: np.ndarray) -> None:
        for source in sources:
            np.add(target, source, out=target, where=where)
            np.copyto(source, 0, where=where)

    # Streamlines end at cortical GM, so none may be left in the tracts or round the nuclei.
    deep = has_codes(labels, fs.DEEP_GM)
    is_grey = segmentation.labels[box] == segmentation.codes["GM"]
    move(deep, [cortex, white], nuclei)
    move(has_codes(labels, (*fs.VENTRAL_DC, fs.BRAINSTEM, fs.OPTIC_CHIASM)), [cortex], white)
    move(has_codes(labels, fs.CHOROID_PLEXUS), [cortex, white], fluid)
    move(neighbour_sums(deep, 1) & ~is_grey, [cortex], nuclei)
    if segmentation.lesion_mask is not None:
        masked = segmentation.lesion_mask[box]
        image[masked] = 0
        lesion[masked] = 1
    image.clip(0, 1, out=image)
    return whole
