import numpy as np
import pytest
from scipy import stats

from mrseg.core.resample import resample
from mrseg.core.volume import Volume
from mrseg.errors import OptionError
from mrseg.io.atlases import load_atlas
from mrseg.io.nifti import load_scan
from mrseg.validation.phantom import BRIGHTEST, SIGNALS, acquire, build_anatomy, simulate


@pytest.fixture(scope="module")
def anatomy():
    return build_anatomy(3.0)


def test_fractions_are_shares_of_a_plausible_brain(anatomy):
    phantom = acquire(anatomy)
    total = sum(phantom.fractions.values())
    assert total.max() == pytest.approx(1, abs=1e-5)
    assert np.array_equal(total > 0, phantom.mask)
    grey = phantom.fractions["GM"][phantom.mask]
    assert np.mean((grey > 0.1) & (grey < 0.9)) > 0.3
    volumes = phantom.volumes_ml
    assert 600 < volumes["GM"] < 850 and 450 < volumes["WM"] < 650 and 150 < volumes["CSF"] < 400


def test_a_clean_scan_is_the_mixture_of_its_fractions(anatomy):
    phantom = acquire(anatomy, contrasts=tuple(SIGNALS), noise=0, rf=40)
    inside = anatomy.fractions.sum(0) > 0.9999
    for scan, field in zip(phantom.scans, phantom.fields, strict=True):
        mixture = np.dot(SIGNALS[scan.source.contrast], anatomy.fractions[:, inside])
        assert scan.data[inside] == pytest.approx(BRIGHTEST * mixture * field[inside], abs=0.6)
        assert (field[phantom.mask].min(), field[phantom.mask].max()) == pytest.approx((0.8, 1.2))


def test_noise_is_rician(anatomy):
    clean, noisy = (acquire(anatomy, noise=level).scans[0].data for level in (0, 9))
    air = noisy[clean == 0][:5000]
    assert stats.kstest(air, stats.rayleigh(scale=0.09 * BRIGHTEST).cdf).statistic < 0.03


def test_the_field_is_no_polynomial(anatomy):
    phantom = acquire(anatomy, rf=40)
    points = np.argwhere(phantom.mask)[::20]
    x, y, z = (points / points.mean(0) - 1).T
    basis = np.polynomial.polynomial.polyvander3d(x, y, z, (3, 3, 3))
    basis = basis[:, np.indices((4, 4, 4)).sum(0).ravel() <= 3]
    logs = np.log(phantom.fields[0][tuple(points.T)]).astype(float)
    assert np.std(logs - basis @ np.linalg.lstsq(basis, logs)[0]) > 1e-3


def test_the_best_affine_atlas_is_not_the_answer(anatomy):
    phantom, atlas = acquire(anatomy), load_atlas(None)
    priors = Volume(atlas.priors, atlas.grid.affine)
    warped, affine = (
        np.mean((resample(priors, phantom.grid, to).argmax(0) + 1 == phantom.labels)[phantom.mask])
        for to in (phantom.to_atlas, phantom.to_atlas.affine)
    )
    assert affine < 0.8 < warped < 0.95


def test_a_subject_keeps_its_volumes_in_another_pose_and_grid(anatomy):
    first, other = acquire(anatomy), simulate((3, 3, 4), seed=1, tilt=20, head=False)
    assert other.grid.spacing == pytest.approx((3, 3, 4))
    assert not other.scans[0].data[~other.mask].any()
    for tissue in ("GM", "WM"):
        assert other.volumes_ml[tissue] == pytest.approx(first.volumes_ml[tissue], rel=0.005)


def test_saved_scans_read_back(anatomy, tmp_path):
    phantom = acquire(anatomy, contrasts=("T2w",))
    (path,) = phantom.save(tmp_path)
    scan = load_scan(path)
    assert scan.source.contrast == "T2w"
    assert np.array_equal(scan.data, acquire(anatomy, contrasts=("T2w",)).scans[0].data)


@pytest.mark.parametrize("bad", [{"noise": -1}, {"rf": 200}, {"contrasts": ("CT",)}])
def test_impossible_scans_are_refused(anatomy, bad):
    with pytest.raises(OptionError):
        acquire(anatomy, **bad)


def test_lesions_have_their_volume_lie_in_wm_and_change_nothing_else(lesioned_head):
    lesions, sound = lesioned_head.lesions, simulate(3.0, contrasts=("T1w", "FLAIR"))
    assert lesions.sum() * sound.grid.voxel_ml == pytest.approx(20, rel=1e-3)
    assert np.all(lesions <= sound.fractions["WM"])
    for ill, well, sign in zip(lesioned_head.scans, sound.scans, (-1, 1), strict=True):
        change = ill.data - well.data
        assert not change[lesions == 0].any() and np.all(sign * change[lesions > 0.5] > 100)
