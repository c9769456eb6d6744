"""The region stage: from the tissue maps and the warp to structures and parcels."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from mrseg.core import freesurfer
from mrseg.core.atlas import TISSUES, Atlas, Parcellation, fluid_index
from mrseg.core.resample import sample, shrink, smooth
from mrseg.core.results import RegionMap, TissueMaps
from mrseg.core.transform import Transform
from mrseg.core.volume import Scan, Volume, apply_affine, bounding_box
from mrseg.regions import tuning
from mrseg.regions.coverage import cut_parcels, cut_structures, unseen_part
from mrseg.regions.nuclei import find_nuclei, whole_structures
from mrseg.regions.parcels import labels_at
from mrseg.regions.structures import Divider

F32 = np.float32


class RegionLabeller:
    """One scan's brain voxels, and where each lies in the atlas.

    All are of about an adult human's size. `to_atlas` is from the scan's world.
    """

    def __init__(self, scan: Scan, maps: TissueMaps, atlas: Atlas, to_atlas: Transform) -> None:
        self.scan, self.maps, self.atlas = scan, maps, atlas
        # Scans are stored with x varying fastest, so the axes here run z, y, x.
        self.box = bounding_box(maps.labels.T > 0)
        self.grid = scan.grid.transposed().crop(self.box)
        self.mask = np.ascontiguousarray(self._cropped(maps.labels) > 0)
        self.indices = np.array(np.nonzero(self.mask), np.int32)
        self.points = apply_affine(
            (to_atlas.affine @ self.grid.affine).astype(F32), self.indices.astype(F32)
        )
        if (shifts := to_atlas.displacement) is not None:
            shifts = shrink(shifts, tuning.WARP_BLUR_MM, tuning.WARP_BLUR_MM)
            self.points += sample(shifts, self.grid, self.indices, fill=None)
        self.unseen = unseen_part(Volume(maps.labels > 0, scan.affine), atlas, to_atlas)

    def regions(self) -> RegionMap | None:
        """The atlas's coded structures, with its cortex divided by its first parcellation.

        None if it has neither.
        """
        atlas, maps = self.atlas, self.maps
        parcellation = (
            next(iter(atlas.parcellations.values()), None) if "GM" in maps.fractions else None
        )
        inside = [each for each in atlas.structures if atlas.tissue_of(each)]
        if not (parcellation or any(each.code for each in inside)):
            return None
        places = apply_affine(np.linalg.inv(atlas.grid.affine).astype(F32), self.points)
        places = np.ascontiguousarray(places)
        fractions = np.stack([self._listed(each) for each in maps.fractions.values()])
        tissue_of = np.full(256, 255, np.uint8)
        tissue_of[np.array([tissue.code for tissue in maps.tissues])] = np.arange(len(maps.tissues))
        tissues = tissue_of[self._listed(maps.labels)]
        voxels: dict[int, float] = defaultdict(float)
        labels = np.zeros(len(tissues), np.uint16)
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
        voxels.pop(0, None)
        if atlas.freesurfer and cut == {
            freesurfer.OUTER_CSF
        }:  # stripping takes it, and cuts nothing
            cut = set()
        return RegionMap(self._image(labels), dict(voxels), frozenset(cut & voxels.keys()))

    def parcels(self, parcellation: Parcellation) -> RegionMap:
        """All the GM, divided by a label map of the atlas's space. The atlas must have GM."""
        parcels, voxels = self._parcels(parcellation, self._listed(self.maps.fractions["GM"]))
        parcels[
            self._listed(self.maps.labels)
            != self.maps.tissues[self.atlas.tissue_names.index("GM")].code
        ] = 0
        cut = cut_parcels(self.atlas, parcellation, self.unseen)
        return RegionMap(self._image(parcels), voxels, frozenset(cut))

    def _take_nuclei(
        self,
        places: np.ndarray,
        fractions: np.ndarray,
        tissues: np.ndarray,
        labels: np.ndarray,
        voxels: dict[int, float],
    ) -> None:
        """Label and measure them, and take their part out of `fractions`."""
        image = self._cropped(self.scan.data) / self._cropped(self.maps.fields[0])
        values = smooth(image, tuning.IMAGE_BLUR_MM / self.grid.spacing)[self.mask]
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
        labels[found.points] = found.best * (allowed & (tissue < len(own)))

    def _parcels(
        self, parcellation: Parcellation, grey: np.ndarray
    ) -> tuple[np.ndarray, dict[int, float]]:
        """Each point's parcel where it has some `grey`, and each parcel's sum of that."""
        some, parcels = grey > 0, np.zeros(len(grey), np.uint16)
        parcels[some] = labels_at(parcellation.labels, self.points[:, some])
        sums = np.bincount(parcels, grey, max(parcellation.names) + 1)
        return parcels, {code: float(sums[code]) for code in parcellation.names}

    def _cropped(self, image: np.ndarray) -> np.ndarray:
        return image.T[self.box]

    def _listed(self, image: np.ndarray) -> np.ndarray:
        return self._cropped(image)[self.mask]

    def _image(self, values: np.ndarray) -> np.ndarray:
        image = np.zeros(self.scan.grid.shape, values.dtype, order="F")
        self._cropped(image)[self.mask] = values
        return image
