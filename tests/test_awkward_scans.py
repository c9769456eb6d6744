"""One head, sent in the ways that clinics send them, from file to volumes."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import mrseg
from mrseg.core.volume import Volume
from mrseg.io.nifti import save_volume

TISSUES = ("GM", "WM", "CSF")
SAGITTAL = [[2, -1], [0, -1], [1, 1]]


@pytest.fixture
def data(head):
    return head.scans[0].data.copy()


@pytest.fixture
def run(head):
    def segment(data, affine=head.grid.affine, **options):
        return mrseg.segment(nib.Nifti1Image(np.asarray(data, np.float32), affine), **options)

    return segment


def assert_volumes(result, reference, within):
    for name in (*TISSUES, "total"):
        assert result.volumes[name] == pytest.approx(reference.volumes[name], rel=within), name
    assert result.warnings == ()
    assert np.isfinite(list(result.quality.values())).all()


def overlap(result, head, label, region=True):
    found, true = (result.segmentation.labels == label) & region, (head.labels == label) & region
    return 2 * np.sum(found & true) / (found.sum() + true.sum())


def assert_as_good(result, reference, head, region=True):
    for label in (1, 2):
        usual = overlap(reference, head, label, region)
        assert overlap(result, head, label, region) > usual - 0.03


def air(head):
    solid = ndimage.binary_closing(np.pad(head.scans[0].data > 150, 3, "edge"), iterations=2)
    return ~ndimage.binary_dilation(ndimage.binary_fill_holes(solid)[3:-3, 3:-3, 3:-3] | head.mask)


def moved(affine, degrees=(0, 0, 0), shift=(0, 0, 0), shear=0.0):
    matrix = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ (
        np.eye(3) + shear * np.eye(3, k=1)
    )
    return nib.affines.from_matvec(matrix, shift) @ affine


def test_another_format_and_axis_order_with_a_fourth_axis(head, head_result, data, tmp_path):
    turned = nib.Nifti2Image(data, head.grid.affine).as_reoriented(SAGITTAL)
    image = nib.Nifti2Image(turned.get_fdata()[..., None], turned.affine)
    image.to_filename(tmp_path / "é ö_T1w.NII")
    result = mrseg.segment(tmp_path / "é ö_T1w.NII")
    assert_volumes(result, head_result, 1e-6)
    expected = head_result.dseg.as_reoriented(SAGITTAL)
    np.testing.assert_array_equal(result.dseg.dataobj, expected.dataobj)
    np.testing.assert_allclose(result.dseg.affine, turned.affine, atol=1e-4)


@pytest.mark.parametrize(
    "motion",
    [{"degrees": (20, -9, 12)}, {"shift": (3000, -900, 500)}, {"shear": 0.01}],
    ids=["oblique", "far from the origin", "sheared"],
)
def test_other_geometries(run, head, head_result, data, motion):
    assert_volumes(run(data, moved(head.grid.affine, **motion)), head_result, 0.005)


@pytest.mark.parametrize("scale", [1e-25, 3e22])
def test_any_intensity_scale(run, head_result, data, scale):
    assert_volumes(run(data * scale), head_result, 0.005)


def test_nan_infinite_and_negative_air(run, head, head_result, data):
    outside = air(head)
    data[outside] = np.random.default_rng(0).choice([np.nan, np.inf, -80, 30], outside.sum())
    assert_volumes(run(data), head_result, 0.005)


def test_defaced_with_air_exactly_zero(run, head, head_result, data):
    data[air(head)] = 0
    face = np.zeros_like(head.mask)
    face[:, -22:, :18] = True
    data[face & ~ndimage.binary_dilation(head.mask, iterations=2)] = 0
    result = run(data)
    assert not result.segmentation.registration.stripped
    assert_volumes(result, head_result, 0.02)


def test_mp2rage_air_as_bright_as_tissue(run, head, head_result, data):
    no_signal = (data < 150) & ~head.mask  # bone as well as air
    data[no_signal] = np.random.default_rng(0).uniform(0, 1200, no_signal.sum())
    assert_as_good(run(data), head_result, head)


def test_a_few_very_bright_vessels(run, head, head_result, data):
    random = np.random.default_rng(0)
    vessels = (head.labels == 3) & (random.random(data.shape) < 0.02)
    data[vessels] = random.uniform(3000, 5000, vessels.sum())
    result = run(data)
    assert_as_good(result, head_result, head)
    ratio = (result.segmentation.fields[0] / head_result.segmentation.fields[0])[head.mask]
    assert ratio.std() < 0.01


def test_already_stripped_among_mostly_zeros(run, head, head_result, data):
    result = run(np.pad(data * head.mask, [(0, 50)] * 3))
    assert result.segmentation.registration.stripped
    assert result.warnings == ()
    assert result.volumes["total"] == pytest.approx(sum(head.volumes_ml.values()), rel=0.02)


def test_a_long_neck(run, head, head_result, data):
    lowered = head.grid.affine @ nib.affines.from_matvec(np.eye(3), [0, 0, -40])
    x, y = np.ogrid[: data.shape[0], : data.shape[1]]
    neck = 600.0 * (np.hypot(x - 30, y - 30) < 20)[..., None]
    neck = np.abs(neck + np.random.default_rng(0).normal(0, 30, (*data.shape[:2], 40)))
    result = run(np.concatenate([neck, data], axis=2), lowered)
    assert not result.segmentation.mask[..., :38].any()
    for tissue in ("GM", "WM"):
        assert result.volumes[tissue] == pytest.approx(head_result.volumes[tissue], rel=0.02)


@pytest.mark.parametrize("padded", [False, True])
def test_a_cut_off_crown_segments_with_a_warning(run, head, head_result, data, padded):
    top = np.flatnonzero(head.mask.any(axis=(0, 1)))[-10]
    data[..., top:] = 0
    result = run(data if padded else data[..., :top])
    assert any("too low" in warning for warning in result.warnings)
    assert all("too low" in warning or "n/a" in warning for warning in result.warnings)
    assert np.isnan(result.regions["Frontal-Lobe"])
    same = result.segmentation.labels[..., :top] == head_result.segmentation.labels[..., :top]
    assert same[head.mask[..., :top]].mean() > 0.93


def test_a_mask_that_lacks_a_lobe(run, head, head_result, data, tmp_path):
    mask = head.mask.copy()
    mask[:30, 45:] = False
    save_volume(
        Volume(mask * np.float32(255), head.grid.affine + 1e-5 * np.eye(4, k=3)), tmp_path / "m.nii"
    )
    result = run(data, mask=tmp_path / "m.nii")
    np.testing.assert_array_equal(result.segmentation.mask, mask)
    assert_as_good(result, head_result, head, mask)
    assert any("outside the mask" in warning for warning in result.warnings)


def test_a_child_with_little_csf_keeps_its_tissues_names(run, head, head_result, data):
    sulci = ndimage.binary_erosion(head.mask) & ~ndimage.binary_erosion(head.mask, iterations=10)
    data += (720 - 280) * head.fractions["CSF"] * head.fields[0] * sulci  # now cortex
    result = run(data, head.grid.affine * [0.85, 0.85, 0.85, 1])
    assert_as_good(result, head_result, head, np.isin(head.labels, (1, 2)))


def test_no_tissue_inside_a_stroke_cavity(run, head, head_result, data, tmp_path):
    lesion = np.zeros_like(head.mask)
    lesion[14:24, 30:42, 30:40] = True
    lesion &= head.mask
    data[lesion] = 280
    save_volume(Volume(lesion, head.grid.affine), tmp_path / "lesion.nii")
    result = run(data, lesion_mask=str(tmp_path / "lesion.nii"))
    assert (result.segmentation.labels[lesion] == 7).all()
    assert not any(share[lesion].any() for share in result.segmentation.fractions.values())
    assert result.volumes["lesion"] == pytest.approx(lesion.sum() * 0.027)
    assert_as_good(result, head_result, head, ~lesion)


def test_more_classes_than_values_give_no_nan(run, head):
    result = run(head.labels, no_atlas=True, classes=5)
    assert np.isfinite(list(result.volumes.values())).all()
    assert result.volumes["total"] == pytest.approx(head.mask.sum() * 0.027, rel=1e-4)


def test_no_orientation_in_another_axis_order(head, head_result, data, tmp_path):
    shuffled = nib.orientations.apply_orientation(data, SAGITTAL)
    nib.AnalyzeImage(shuffled, np.diag([3, 3, 3, 1])).to_filename(tmp_path / "old.img")
    result = mrseg.segment(tmp_path / "old.img")
    # This order is a mirror image, which the atlas is not, so the thin outer CSF may differ more.
    assert_volumes(result, head_result, 0.05)
    for name in ("GM", "WM", "total"):
        assert result.volumes[name] == pytest.approx(head_result.volumes[name], rel=0.01)
    assert result.dseg.header["sform_code"] == result.dseg.header["qform_code"] == 0


def test_wrong_axes_that_registration_rescues_are_doubted(run, head, data):
    (warning,) = run(data.transpose(0, 2, 1)).warnings
    assert "left and right" in warning


def not_brains(data):
    random = np.random.default_rng(0)
    radius = np.linalg.norm(np.indices(data.shape).T - np.array(data.shape) / 2, axis=-1).T
    return {
        "sphere": np.abs((radius < 25) + random.normal(0, 0.03, data.shape)),
        "scrambled": data.reshape(data.shape[1], data.shape[0], -1),
    }


@pytest.mark.parametrize("kind", ["sphere", "scrambled"])
def test_what_is_no_brain_is_refused(run, data, kind):
    with pytest.raises(mrseg.NotABrainError, match="no brain was found"):
        run(not_brains(data)[kind])


@pytest.mark.parametrize("factor", [0.001, 0.1, 10])
def test_a_wrong_voxel_size_is_refused(run, head, data, factor):
    with pytest.raises(mrseg.NotABrainError, match="voxel size"):
        run(data, head.grid.affine * [factor, factor, factor, 1])


def test_blanked_ventricles_beside_kept_sulci_do_not_swell_the_cortex(run, head, head_result, data):
    ventricles = np.isin(head_result.segmentation.regions.labels, (4, 43))
    result = run(data * (head.mask & ~ventricles))
    assert result.segmentation.model.class_means[2, 0] > 0
    assert result.volumes["GM"] == pytest.approx(head_result.volumes["GM"], rel=0.05)
