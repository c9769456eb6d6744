"""CerebrA's parcels and nuclei, carried from the symmetric template to the asymmetric one."""

from __future__ import annotations

import csv
from pathlib import Path

import numpy as np
from population import GRID
from scipy import ndimage
from sources import PAIRED

from mrseg.core.resample import resample, smooth
from mrseg.core.volume import Volume, bounding_box
from mrseg.io.nifti import load_volume
from mrseg.regions.parcels import labels_at
from mrseg.registration.demons import Stiffness, coarse_to_fine

_LEVELS = ((4.0, 30, Stiffness(1.3)), (2.0, 40, Stiffness(1.3)), (1.0, 10, Stiffness(1.5, 0.15)))
_NUCLEI = (
    "Thalamus",
    "Caudate",
    "Putamen",
    "Pallidum",
    "Hippocampus",
    "Amygdala",
    "Accumbens",
    "VentralDC",
)
_EDGE_MM = 0.9  # one rater's edge is about as unsure as a population's


def read_table(path: Path) -> tuple[np.ndarray, dict[int, str]]:
    """FreeSurfer's code for each of CerebrA's, and FreeSurfer's names of the parcels."""
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    codes, names = np.zeros(len(rows), np.uint16), {}
    left_of = {right: left for left, right in PAIRED.values()}
    for row in rows:
        code, is_left = int(float(row["Mindboggle ID"])), row["hemisphere"] == "Left"
        # The table gives both sides of a deep structure the right side's code.
        codes[int(row["CerebrA ID"])] = left_of.get(code, code) if is_left else code
        if row["cortical"] == "True":
            name = row["Label Name"].replace(" ", "").lower()
            names[code] = f"ctx-{'lh' if is_left else 'rh'}-{name}"
    return codes, dict(sorted(names.items()))


def carried(labels: Path, codes: np.ndarray, template: Volume) -> Volume:
    """The symmetric template lies halfway between the asymmetric one and its mirror image."""
    own = np.rint(load_volume(labels).data).astype(int)
    image = (template.data / np.quantile(template.data[template.data > 0], 0.8))[None]
    shifts = coarse_to_fine(Volume(image, template.affine), image[:, ::-1], _LEVELS)
    halfway = np.indices(own.shape) + shifts / 2
    return Volume(codes[ndimage.map_coordinates(own, halfway, order=0)], template.affine)


def parcels(labels: Volume, priors: dict[str, np.ndarray]) -> Volume:
    """On the atlas's grid, the nearest parcel of the same hemisphere everywhere."""
    sides = []
    for first in (1000, 2000):
        own = (labels.data > first) & (labels.data < first + 1000)
        nearest = ndimage.distance_transform_edt(~own, return_distances=False, return_indices=True)
        filled = Volume(labels.data[*nearest], labels.affine)
        top = (np.array(labels.grid.shape) - 1) @ labels.affine[:3, :3].T + labels.affine[:3, 3]
        points = GRID.points().reshape(3, -1).clip(labels.affine[:3, 3:], top[:, None])
        sides.append(labels_at(filled, points, np.eye(4)).reshape(GRID.shape))
    left, right = (priors[f"{side}Cortex"] + priors[f"{side}WM"] for side in ("Left", "Right"))
    lean = smooth(left - right, 1.0) - 1e-6 * GRID.points()[0]
    whole = Volume(np.where(lean > 0, *sides), GRID.affine)
    return whole.crop(bounding_box(left + right > 0, 8))


def with_second_opinion(priors: dict[str, np.ndarray], labels: Volume) -> dict[str, np.ndarray]:
    """The mean of the population's nuclei, which are automatic, and CerebrA's corrected ones."""
    theirs = {
        side + name: resample(Volume(smooth(labels.data == code, _EDGE_MM), labels.affine), GRID)
        for name in _NUCLEI
        for side, code in zip(("Left", "Right"), PAIRED[name], strict=True)
    }
    free = np.clip(1 - sum(theirs.values()), 0, 1)
    near = smooth(sum(priors[name] for name in theirs) + 1 - free, 1.0) > 0
    # What CerebrA leaves free goes to the other structures as the population has them nearby.
    others = {
        name: prior + 1e-3 * near * smooth(prior, 2.0)
        for name, prior in priors.items()
        if name not in theirs
    }
    total = sum(others.values()) + 1e-12
    theirs |= {name: free * prior / total for name, prior in others.items()}
    return {name: (prior + theirs[name]) / 2 for name, prior in priors.items()}
