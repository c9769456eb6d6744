"""White-matter lesions, planted in a stripped 2 mm brain."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mrseg import Options, pipeline
from mrseg.core import freesurfer
from mrseg.core.volume import Grid, Scan, Source
from mrseg.lesions import model, tuning
from mrseg.lesions.looks import Brightness, Wetness, choose_scans
from mrseg.lesions.priors import Priors
from mrseg.validation.phantom import build_anatomy

# GM, WM, CSF and lesion. In T1 a lesion is just like GM.
SIGNALS = {"T1w": (0.7, 1, 0.25, 0.7), "T2w": (0.5, 0.36, 1, 0.7), "FLAIR": (0.62, 0.5, 0.1, 0.95)}


@cache
def anatomy():
    """With confluent lesions in the deep WM."""
    made = build_anatomy(2.0)
    x, y, z = made.to_atlas(made.grid.points())
    centres = ((24, 22, 18), (28, -14, 30), (30, -52, 20))
    near = np.any(
        [(abs(x) - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 < 11**2 for a, b, c in centres], 0
    )
    return made, near & ndimage.binary_erosion(made.fractions[1] > 0.6)


def scan_of(contrast, planted):
    made, lesion = anatomy()
    *tissues, wet = SIGNALS[contrast]
    signal = np.where(lesion & planted, wet, np.tensordot(tissues, made.fractions, 1))
    noise = np.random.default_rng(len(contrast)).normal(0, 0.02, signal.shape)
    data = 1000 * np.abs(signal + noise) * (made.fractions.sum(0) > 0.5)
    source = Source(f"sub-01_{contrast}.nii", made.grid.affine, contrast=contrast)
    return Scan(np.asfortranarray(data, np.float32), made.grid.affine, source=source)


def run(scans, **options):
    return pipeline.run(pipeline.load_inputs(scans, Options(**options)), Options(**options))


@cache
def result(*contrasts, planted=True):
    return run([scan_of(contrast, planted) for contrast in contrasts])


def dice(found):
    truth = anatomy()[1]
    return 2 * np.sum((found.wmh > 0.5) & truth) / (np.sum(found.wmh > 0.5) + truth.sum())


@pytest.mark.parametrize(
    ("contrasts", "least"),
    [(["T1w"], 0.8), (["T1w", "T2w"], 0.88), (["T1w", "FLAIR"], 0.93), (["FLAIR"], 0.85)],
)
def test_lesions_are_found_and_count_as_white_matter(contrasts, least):
    found = result(*contrasts)
    assert dice(found) > least
    assert found.wmh_scans == tuple(range(len(contrasts)))
    assert np.mean(found.labels[anatomy()[1]] == 1) < 0.15
    assert np.array_equal(sum(found.fractions.values()), found.mask)
    assert (found.wmh <= found.fractions["WM"]).all()
    assert np.array_equal(found.regions.labels == freesurfer.WM_LESION, found.wmh > 0.5)
    for name, fraction in found.fractions.items():
        assert found.volumes_ml[name] == pytest.approx(fraction.sum(dtype=float) * 0.008, rel=1e-6)


@pytest.mark.parametrize("contrasts", [["T1w"], ["T1w", "FLAIR"]])
def test_a_healthy_brain_has_next_to_none(contrasts):
    assert result(*contrasts, planted=False).wmh.sum() * 0.008 < 0.5


def test_lesions_pull_neither_the_warp_nor_the_field():
    made, lesion = anatomy()
    ill, well = result("T1w", "FLAIR"), result("T1w", "FLAIR", planted=False)
    points = made.grid.points()[:, lesion]
    assert np.linalg.norm(ill.to_atlas(points) - well.to_atlas(points), axis=0).mean() < 0.5
    for one, other in zip(ill.fields, well.fields, strict=True):
        assert np.std(one[ill.mask] / other[ill.mask]) < 0.004
    assert ill.volumes_ml["GM"] == pytest.approx(well.volumes_ml["GM"], rel=0.005)


def test_beyond_a_short_flair_the_t1_finds_them():
    flair, lesion = scan_of("FLAIR", True), anatomy()[1]
    shown = np.arange(flair.grid.shape[2]) < np.median(np.nonzero(lesion)[2])
    found = run([scan_of("T1w", True), replace(flair, data=flair.data * shown)])
    assert np.mean(found.wmh[lesion & ~shown]) > 0.7


def test_an_unnamed_flair_is_told_by_its_lesions_and_should_not_come_first():
    made, lesion = anatomy()
    flair = scan_of("FLAIR", True)
    dim = flair.data * (1 - 0.3 * made.fractions[0] * ~lesion)  # GM darker than WM, as in the old
    unnamed = replace(flair, data=dim, source=replace(flair.source, contrast=None))
    found = run([unnamed, scan_of("T1w", True)])
    assert found.contrasts == ("FLAIR", "T1w")
    assert any("give the T1 first" in warning for warning in found.warnings)


def test_marrow_that_a_flair_smears_over_the_surface_is_seldom_lesion():
    flair, t1 = scan_of("FLAIR", False), scan_of("T1w", False)
    rim = (t1.data > 0) & ~ndimage.binary_erosion(t1.data > 0, iterations=3)
    rim[..., : 2 * rim.shape[2] // 3] = False
    found = run([t1, replace(flair, data=np.where(rim, np.float32(1000), flair.data))])
    assert found.wmh[rim].mean() < 0.03


def test_a_hard_method_stays_hard():
    found = run([scan_of("T1w", True)], spatial="graphcut")
    assert dice(found) > 0.75
    for image in (*found.fractions.values(), found.wmh):
        assert set(np.unique(image)) == {0, 1}


@pytest.mark.parametrize(
    ("contrasts", "chosen"),
    [
        (["T1w"], (0, None)),
        (["FLAIR", "T2w", "T1w"], (2, 0)),
        (["T1w", "PDw", "T2w"], (0, 2)),
        (["PDw", "T2w"], (1, None)),
        (["FLAIR"], (None, 0)),
        (["image"], (None, None)),
    ],
)
def test_the_scans_that_show_most_are_chosen(contrasts, chosen):
    assert choose_scans(contrasts) == chosen


@given(st.integers(0, 1000))
def test_brighter_is_never_less_like_a_lesion(seed):
    random = np.random.default_rng(seed)
    priors = Priors(*np.repeat(random.random((5, 1), np.float32), 50, axis=1))
    wet = Wetness(np.full(50, random.uniform(0, 2), np.float32), 0.15)
    values = np.linspace(0.5, 2.5, 50, dtype=np.float32)
    evidence = model.weigh(
        priors, wet, Brightness(values, 0.06, 1.15, 0.08, np.full(50, random.random()))
    )
    odds = evidence.lesion / (evidence.white + evidence.wall + evidence.grey)
    assert np.all(np.diff(odds) >= -1e-6 * odds[1:])
    assert odds[-1] > 100 * odds[0]


def test_the_neighbourhood_is_a_gaussian_mean():
    grid, random = Grid((20, 22, 24), np.diag([2.0, 2, 2, 1])), np.random.default_rng(0)
    image = np.pad(random.random((6, 8, 10)) * (random.random((6, 8, 10)) > 0.5), 7)
    around = model.Neighbourhood(np.argwhere(image).T, grid)
    wanted = ndimage.gaussian_filter(image, tuning.NEARBY_MM / 2)[image > 0]
    assert around.mean(image[image > 0]) == pytest.approx(wanted, abs=1e-3)
