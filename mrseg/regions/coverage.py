"""Which regions reach beyond what a scan shows."""

from __future__ import annotations

import numpy as np

from mrseg.core.atlas import Atlas, Parcellation
from mrseg.core.morphology import dilated, filled
from mrseg.core.resample import resample, shrink
from mrseg.core.transform import Transform
from mrseg.core.volume import Volume, apply_affine
from mrseg.regions import tuning
from mrseg.regions.parcels import labels_at

_EVERY_SECOND = (slice(None, None, 2),) * 3


def unseen_part(mask: Volume, atlas: Atlas, to_atlas: Transform) -> Volume:
    """On a coarse grid of the atlas: what lies outside the image, or well beyond its `mask`."""
    coarse = shrink(mask, tuning.CUT_MM)
    seen = Volume(filled(dilated(coarse.data > 0.2, 1)), coarse.affine)
    grid = atlas.grid.crop(_EVERY_SECOND)
    return Volume(1 - to_atlas.inverse().resample(seen, grid), grid.affine)


def cut_structures(atlas: Atlas, unseen: Volume) -> set[int]:
    """The codes of those that are partly unseen. The outer fluid is cut only where the brain is."""
    lost: dict[int, np.ndarray] = {}
    for each in atlas.structures:
        if each.code and atlas.tissue_of(each):
            prior = each.prior.crop(_EVERY_SECOND)
            part = (prior.data * resample(unseen, prior.grid, fill=None)).sum()
            lost[each.code] = lost.get(each.code, 0) + np.array([part, prior.data.sum()])
    return {code for code, (part, whole) in lost.items() if part > tuning.CUT_PART * whole}


def cut_parcels(atlas: Atlas, parcellation: Parcellation, unseen: Volume) -> set[int]:
    """The codes of those whose GM is partly unseen."""
    grey = atlas.prior_of("GM")[_EVERY_SECOND]
    present = grey > 0.2
    codes = labels_at(parcellation.labels, apply_affine(unseen.affine, np.argwhere(present).T))
    whole = np.bincount(codes, grey[present])
    part = np.bincount(codes, (grey * unseen.data)[present])
    return set(np.flatnonzero(part > tuning.CUT_PART * whole).tolist()) - {0}
