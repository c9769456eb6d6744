"""One simulated person, seen several times. Do not modify these."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import mrseg
from mrseg.core.volume import Volume, magnified
from mrseg.io.nifti import save_volume
from mrseg.validation.phantom import acquire, build_anatomy

OLD_LESION, NEW_LESION = (-27, -12, 32), (27, -12, 32)  # in the atlas's mm
anatomy_of = cache(build_anatomy)


def with_lesions(anatomy, radii):
    points = anatomy.to_atlas(anatomy.grid.points()).T
    balls = [mm > np.linalg.norm(points - at, axis=-1).T for at, mm in radii.items()]
    return replace(anatomy, lesions=np.any(balls, axis=0) * anatomy.fractions[1])


def thinned(anatomy, part):
    """GM turns to CSF where the two share a voxel."""
    grey, white, fluid = anatomy.fractions
    lost = np.minimum(grey, fluid)
    lost *= part * grey.sum() / lost.sum()
    return replace(anatomy, fractions=np.stack([grey - lost, white, fluid + lost]))


def scanned(anatomy, paths, seed, scale=1.0, **conditions):
    """Save a scan for each path, of the contrast in its name. Returns the true volumes."""
    contrasts = [path.name.split(".")[0].split("_")[-1] for path in paths]
    phantom = acquire(anatomy, contrasts=contrasts, seed=seed, **{"noise": 1.5} | conditions)
    for scan, path in zip(phantom.scans, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        save_volume(magnified(Volume(scan.data, scan.affine), scale), path)
    return phantom.volumes_ml


@pytest.fixture(scope="session")
def three_visits(tmp_path_factory):
    """A baseline; a rescan, moved and 1% too large; and one with less cortex and more lesion.

    All have the same file names, and they are given out of order.
    """
    folder = tmp_path_factory.mktemp("three")
    lesions = ({OLD_LESION: 6}, {OLD_LESION: 6}, {OLD_LESION: 12, NEW_LESION: 7})
    paths, truths = {}, {}
    for seed, (name, radii) in enumerate(zip(("first", "rescan", "later"), lesions, strict=True)):
        anatomy = with_lesions(anatomy_of(3.0, seed=seed), radii)
        anatomy = thinned(anatomy, 0.02) if name == "later" else anatomy
        paths[name] = [folder / name / f"p_{each}.nii" for each in ("T1w", "FLAIR")]
        truths[f"{name}_p"] = scanned(anatomy, paths[name], seed, 1.01 if seed == 1 else 1)
    found = mrseg.longitudinal(
        [paths[name] for name in ("later", "first", "rescan")],
        folder / "out",
        dates=["2022-01-01", "2020-01-01", "1 Feb 2020"],
        name="<b>&p",
    )
    return found, truths


@pytest.fixture(scope="session")
def small_scan():
    """Saves a T1 of 4 mm. `seed` places the head, and `subject` picks whose it is."""

    def save(path, seed, subject=0, **conditions):
        scanned(anatomy_of(4.0, seed=seed, subject=subject), [path], seed, **conditions)
        return path

    return save
