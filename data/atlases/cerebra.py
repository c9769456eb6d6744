"""CerebrA's parcels and nuclei, which lie on the symmetric template."""

from __future__ import annotations

import csv
from pathlib import Path

import numpy as np
from population import GRID
from scipy import ndimage
from sources import PAIRED

from mrseg.core.resample import resample, smooth
from mrseg.core.volume import Volume, bounding_box
from mrseg.regions.parcels import labels_at

_NUCLEI = ("Thalamus", "Caudate", "Putamen", "Pallidum", "Amygdala", "Accumbens", "VentralDC")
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


def recoded(labels: Volume, codes: np.ndarray) -> Volume:
    return Volume(codes[np.rint(labels.data).astype(int)], labels.affine)


def parcels(labels: Volume, priors: dict[str, np.ndarray]) -> Volume:
    """On the atlas's grid, the nearest parcel of the same side. The midline has none."""
    own = (labels.data > 1000) & (labels.data < 2000)
    nearest = ndimage.distance_transform_edt(~own, return_distances=False, return_indices=True)
    low, high = (labels.grid.points()[:, end, end, end, None] for end in (0, -1))
    points = GRID.points().reshape(3, -1).clip(low, high)
    left = labels_at(Volume(labels.data[*nearest], labels.affine), points, np.eye(4))
    left, x = left.reshape(GRID.shape), GRID.points()[0]
    whole = Volume(np.select([x < 0, x > 0], [left, left[::-1] + 1000]), GRID.affine)
    return whole.crop(bounding_box(priors["LeftCortex"] + priors["RightCortex"] > 0, 8))


def with_nuclei(
    priors: dict[str, np.ndarray], stiff: dict[str, np.ndarray], labels: Volume
) -> dict[str, np.ndarray]:
    """The priors, whose nuclei are the mean of CerebrA's corrected ones and the population's.

    The population's are automatic. They are taken from `stiff`, its mean under smoothed warps.
    So is the hippocampus, which CerebrA draws too thin.
    """
    nuclei = {name: stiff[name] for name in ("LeftHippocampus", "RightHippocampus")}
    for name in _NUCLEI:
        for side, code in zip(("Left", "Right"), PAIRED[name], strict=True):
            drawn = resample(Volume(smooth(labels.data == code, _EDGE_MM), labels.affine), GRID)
            nuclei[side + name] = (drawn + stiff[side + name]) / 2
    free = np.clip(1 - sum(nuclei.values()), 0, 1)
    near = smooth(sum(priors[name] for name in nuclei) + 1 - free, 1.0) > 0
    # What they leave free goes to the other structures, as the population has them nearby.
    others = {
        name: prior + 1e-3 * near * smooth(prior, 2.0)
        for name, prior in priors.items()
        if name not in nuclei
    }
    total = sum(others.values()) + 1e-12
    return nuclei | {name: free * prior / total for name, prior in others.items()}
