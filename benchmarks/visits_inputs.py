"""Write the scans of visits.py, and print the phantom's true change in GM: FOLDER COPIES [HEAD]."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mrseg.core.volume import Volume
from mrseg.io.atlases import demo_scan
from mrseg.io.nifti import load_scan, save_volume
from mrseg.validation.phantom import acquire, build_anatomy

SCALE, THINNING = 1.01, 0.02


def altered(data, random):
    """Turned, shifted and enlarged by linear interpolation, under a further bias field."""
    matrix = Rotation.from_rotvec(random.normal(0, 0.06, 3)).as_matrix() / SCALE
    centre = np.array(data.shape) / 2
    offset = centre - matrix @ centre + random.normal(0, 2, 3)
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in data.shape), indexing="ij", sparse=True)
    a, b, c = random.uniform(0.1, 0.2, 3)
    field = np.exp(a * x - b * y * z + c * np.sin(3 * z))
    return np.rint(ndimage.affine_transform(data, matrix, offset, order=1) * field)


def thinned(anatomy):
    """The cortex's surface moves inwards, so each voxel loses GM by the area of surface in it."""
    grey, white, fluid = anatomy.fractions
    lost = np.sqrt(grey * fluid)
    lost *= THINNING * grey.sum() / lost.sum()
    return replace(anatomy, fractions=np.stack([grey - lost, white, fluid + lost]))


def main(folder, copies, head=None):
    scan = load_scan(head or demo_scan())
    data = np.rint(scan.data * (1000 / scan.data.max()))
    for number in range(int(copies) + 1):
        own = altered(data, np.random.default_rng(number)) if number else data
        save_volume(
            Volume(own.astype(np.int16), scan.affine), Path(folder, f"copy{number}_T1w.nii.gz")
        )
    before = acquire(build_anatomy(1.0, seed=0), seed=0)
    after = acquire(thinned(build_anatomy(1.0, seed=1)), seed=1)
    before.save(Path(folder), "before")
    after.save(Path(folder), "after")
    one, other = before.volumes_ml["GM"], after.volumes_ml["GM"]
    print(200 * (other - one) / (other + one))


if __name__ == "__main__":
    main(*sys.argv[1:])
