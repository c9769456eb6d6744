"""The region stage: from the tissue maps and the warp to structures and parcels."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from mrseg.core import freesurfer
from mrseg.core.atlas import TISSUES, Parcellation, fluid_index
from mrseg.core.placement import Placement
from mrseg.core.resample import smooth
from mrseg.core.results import RegionMap, TissueMaps
from mrseg.core.volume import Scan
from mrseg.regions import tuning
from mrseg.regions.coverage import cut_parcels, cut_structures, unseen_part
from mrseg.regions.nuclei import find_nuclei, whole_structures
from mrseg.regions.parcels import labels_at
from mrseg.regions.structures import Divider

F32 = np.float32


class RegionLabeller:
    """Labels one scan, of about an adult human's size. `placed` holds its labelled voxels."""

    def __init__(self, scan: Scan, maps: TissueMaps, placed: Placement) -> None:
        self.scan, self.maps, self.placed, self.atlas = scan, maps, placed, placed.atlas
        self.unseen = unseen_part(placed)

    def regions(self) -> RegionMap | None:
        """The atlas's coded structures, with its cortex divided by its first parcellation.

        None if it has neither.
        """
        atlas, maps = self.atlas, self.maps
        parcellation = atlas.cortex_parcellation
        inside = [each for each in atlas.structures if atlas.tissue_of(each)]
        if not (parcellation or any(each.code for each in inside)):
            return None
        places = self.placed.places
        fractions = np.stack([self.placed.gather(each) for each in maps.fractions.values()])
        tissue_of = np.full(256, 255, np.uint8)
        tissue_of[np.array([tissue.code for tissue in maps.tissues])] = np.arange(len(maps.tissues))
        tissues = tissue_of[self.placed.gather(maps.labels)]
        voxels: dict[int, float] = defaultdict(float)
        labels = np.zeros(len(tissues), np.uint16)
        lesion = None
        if maps.wmh is not None and atlas.freesurfer:
            lesion = self.placed.gather(maps.wmh)
            fractions[atlas.tissue_names.index("WM")] -= lesion
            voxels[freesurfer.WM_LESION] = float(lesion.sum(dtype=float))
        if whole := whole_structures(atlas):
            self._take_nuclei(places, fractions, tissues, labels, voxels)

        divider = Divider(atlas, [each for each in inside if each not in whole])
        grey = atlas.tissue_names.index("GM") if parcellation else 0
        parcelled = np.zeros(len(divider.codes) + 1, bool)
        if parcellation:
            own = slice(*divider.firsts[grey : grey + 2])
            parcelled[own] = np.isin(divider.codes[own], (0, *freesurfer.CORTEX))
        rows, sums, cortex = divider.divide(places, fractions, tissues, parcelled)
        for code, total in zip(
            divider.codes[~parcelled[:-1]].tolist(), sums[~parcelled[:-1]].tolist(), strict=True
        ):
            voxels[code] += total
        found, cut = (
            np.append(divider.codes, np.uint16(0))[rows],
            cut_structures(atlas, self.unseen),
        )
        if parcellation:
            parcels, totals = self._parcels(parcellation, cortex)
            np.copyto(found, parcels, where=parcelled[rows])
            voxels |= totals
            cut |= cut_parcels(atlas, parcellation, self.unseen)
        np.copyto(labels, found, where=labels == 0)
        if lesion is not None:
            labels[lesion > 0.5] = freesurfer.WM_LESION
        voxels.pop(0, None)
        if atlas.freesurfer and cut == {
            freesurfer.OUTER_CSF
        }:  # stripping takes it, and cuts nothing
            cut = set()
        return RegionMap(self.placed.scatter(labels), dict(voxels), frozenset(cut & voxels.keys()))

    def parcels(self, parcellation: Parcellation) -> RegionMap:
        """All the GM, divided by a label map of the atlas's space. The atlas must have GM."""
        parcels, voxels = self._parcels(parcellation, self.placed.gather(self.maps.fractions["GM"]))
        parcels[
            self.placed.gather(self.maps.labels)
            != self.maps.tissues[self.atlas.tissue_names.index("GM")].code
        ] = 0
        cut = cut_parcels(self.atlas, parcellation, self.unseen)
        return RegionMap(self.placed.scatter(parcels), voxels, frozenset(cut))

    def _take_nuclei(
        self,
        places: np.ndarray,
        fractions: np.ndarray,
        tissues: np.ndarray,
        labels: np.ndarray,
        voxels: dict[int, float],
    ) -> None:
        """Label and measure them, and take their part out of `fractions`."""
        image = self.placed.crop(self.scan.data) / self.placed.crop(self.maps.fields[0])
        values = smooth(image, tuning.IMAGE_BLUR_MM / self.placed.grid.spacing)[self.placed.mask]
        order = [self.atlas.tissue_names.index(name) for name in TISSUES]
        found = find_nuclei(self.atlas, places, values, self.maps.model.class_means[order, 0])
        own, fluid = fractions[:, found.points], fluid_index(self.atlas.tissues)
        is_plexus = np.isin(found.codes, freesurfer.CHOROID_PLEXUS)
        sums = np.empty(len(found.codes))
        sums[is_plexus] = found.parts[is_plexus] @ own.sum(axis=0)
        own *= 1 - found.parts[is_plexus].sum(axis=0)
        solid = np.arange(len(own)) != fluid
        sums[~is_plexus] = found.parts[~is_plexus] @ own[solid].sum(axis=0)
        own[solid] *= 1 - found.parts[~is_plexus].sum(axis=0)
        fractions[:, found.points] = own
        for code, total in zip(found.codes.tolist(), sums.tolist(), strict=True):
            voxels[code] += total
        tissue = tissues[found.points]
        allowed = (tissue != fluid) | np.isin(found.best, freesurfer.CHOROID_PLEXUS)
        allowed &= (tissue == order[0]) | ~np.isin(found.best, tuning.GREY_ONLY)
        labels[found.points] = found.best * (allowed & (tissue < len(own)))

    def _parcels(
        self, parcellation: Parcellation, grey: np.ndarray
    ) -> tuple[np.ndarray, dict[int, float]]:
        """Each point's parcel where it has some `grey`, and each parcel's sum of that."""
        some, parcels = grey > 0, np.zeros(len(grey), np.uint16)
        to_world = self.atlas.grid.affine
        parcels[some] = labels_at(parcellation.labels, self.placed.places[:, some], to_world)
        sums = np.bincount(parcels, grey, max(parcellation.names) + 1)
        return parcels, {code: float(sums[code]) for code in parcellation.names}
