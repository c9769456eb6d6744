"""Each warning, provoked by changing one thing in a good result."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy.ndimage import binary_dilation

from mrseg import InputError, NotABrainError, segment
from mrseg.core.results import Trace
from mrseg.core.transform import Transform
from mrseg.measures.checks import assess, require_fit


@pytest.fixture
def good(head_result):
    return replace(head_result.segmentation, quality={}, warnings=())


def warning(segmentation):
    (only,) = assess(segmentation).warnings
    return only


def with_fit(good, correlation):
    return replace(good, head=replace(good.head, correlation=correlation))


def test_a_good_result_raises_none(good):
    assert assess(good).warnings == ()


def test_atlas_fit(good):
    assert "atlas fits poorly (0.70)" in warning(with_fit(good, 0.7))


@pytest.mark.parametrize("hopeless", [0.1, float("nan")])
def test_a_search_that_found_nothing_is_refused(good, hopeless):
    with pytest.raises(NotABrainError, match="inner shapes"):
        assess(replace(good, registration=replace(good.registration, similarity=hopeless)))


@pytest.mark.parametrize("hopeless", [0.5, float("nan")])
def test_a_scan_that_the_warped_atlas_does_not_explain_is_refused(good, hopeless):
    scan, head = good.scans[0], with_fit(good, hopeless).head
    require_fit(scan, with_fit(good, 0.7).head, good.registration)
    with pytest.raises(NotABrainError, match="no brain was found.*atlas does not explain it"):
        require_fit(scan, head, good.registration)
    with pytest.raises(InputError, match="its registration does not lay the atlas on a brain"):
        require_fit(scan, head, replace(good.registration, supplied=True))


def test_a_sure_brain_may_fit_as_poorly_as_a_flair(good):
    scan, head = good.scans[0], with_fit(good, 0.65).head
    require_fit(scan, head, replace(good.registration, similarity=0.5))
    with pytest.raises(NotABrainError):
        require_fit(scan, head, replace(good.registration, similarity=0.3))


def test_a_field_raised_for_drop_out_but_not_one_that_was_asked_for(good):
    raised = replace(good, model=replace(good.model, bias_degree=6))
    assert "signal fades in places, so the bias field has degree 6" in warning(raised)
    assert assess(replace(raised, options=replace(good.options, bias_degree=6))).warnings == ()


def test_scalp_labelled_as_brain_but_not_as_fluid(good):
    scalp = binary_dilation(good.mask, iterations=3) & ~binary_dilation(good.mask, iterations=2)
    grey, fluid = (
        assess(replace(good, labels=np.where(scalp, np.uint8(good.codes[name]), good.labels)))
        for name in ("GM", "CSF")
    )
    assert any("of the GM and WM lies outside the skull" in each for each in grey.warnings)
    assert fluid.warnings == ()
    assert fluid.quality["brain_beyond_skull"] < 0.002


def test_contrast(good):
    noisy = replace(good.model, noise=good.model.noise * 30)
    assert "told apart" in warning(replace(good, model=noisy))
    overlapping = replace(good.model, covariances=good.model.covariances * 100)
    assert "told apart" in warning(replace(good, model=overlapping))


def test_proportions_that_no_head_has(good):
    transform = good.registration.to_atlas
    squeezed = replace(transform, affine=np.diag([1.5, 1, 1, 1]) @ transform.affine)
    result = replace(good, registration=replace(good.registration, to_atlas=squeezed))
    assert "proportions" in assess(result).warnings[0]


def test_a_second_scan_that_covers_half_the_brain(good):
    half = replace(good.scans[0], data=good.scans[0].data[:30])
    registration = replace(good.registration, alignments=(Transform(),) * 2)
    model = replace(
        good.model,
        class_means=np.tile(good.model.class_means, 2),
        covariances=good.model.covariances * np.eye(2),
        noise=np.tile(good.model.noise, 2),
    )
    both = replace(good, scans=(*good.scans, half), registration=registration, model=model)
    assert "further scan misses" in warning(both)


def test_a_name_that_contradicts_the_tissues(good):
    scan = replace(good.scans[0], source=replace(good.scans[0].source, contrast="T2w"))
    assert "named as T2w, but its WM is brighter" in warning(replace(good, scans=(scan,)))


def test_volumes(good, with_volumes):
    halved = {name: ml / 3 for name, ml in good.volumes_ml.items()}
    assert "implausible" in warning(with_volumes(good, halved))
    no_fluid = {"GM": 800, "WM": 600, "CSF": 14, "total": 1414}
    assert "CSF is 1%" in warning(with_volumes(good, no_fluid))
    with pytest.raises(NotABrainError):
        assess(with_volumes(good, no_fluid | {"GM": float("nan")}))


def test_without_an_atlas_a_small_brain_is_fine_and_a_whole_head_is_not(good, with_volumes):
    def scaled(factor):
        volumes = {name: ml * factor for name, ml in good.volumes_ml.items()}
        return with_volumes(good, volumes, atlas=None)

    assert assess(scaled(0.001)).warnings == ()
    assert "more than a brain" in warning(scaled(2.5))


def test_a_given_mask_that_takes_in_the_scalp(good):
    given = replace(good, mask_given=True)
    assert assess(given).warnings == ()
    loose = replace(given, mask=binary_dilation(good.mask, iterations=3))
    assert "of the mask lies outside the brain" in warning(loose)


def test_a_lesion_that_lies_beside_the_head(good, with_volumes):
    def with_lesion(corner):
        labels = good.labels.copy()
        labels[*(slice(start, start + 5) for start in corner)] = 7
        return with_volumes(
            good, {"lesion": 3.4} | good.volumes_ml, labels=labels, lesion_mask=labels == 7
        )

    assert assess(with_lesion(np.array(good.labels.shape) // 2)).warnings == ()
    assert "100% of the lesion lies outside" in warning(with_lesion((0, 0, 0)))


def test_a_blanked_lesion_is_not_missing_brain(good, with_volumes):
    lesion = np.zeros_like(good.mask)
    lesion[30:48, 25:45, 25:45] = good.mask[30:48, 25:45, 25:45]
    scan = replace(good.scans[0], data=good.scans[0].data * ~lesion)
    hurt = with_volumes(
        good,
        {"lesion": 0.0} | good.volumes_ml,
        scans=(scan,),
        labels=np.where(lesion, np.uint8(7), good.labels),
        lesion_mask=lesion,
    )
    assert "blank or outside" in warning(replace(good, scans=(scan,)))
    assert assess(hurt).warnings == ()


def test_a_scan_whose_white_matter_is_clipped(head):
    scan = head.scans[0]
    clipped = np.minimum(scan.data, np.quantile(scan.data[head.mask], 0.65))
    (only,) = segment(nib.Nifti1Image(clipped, scan.affine)).warnings
    assert "clipped at one brightness" in only


def test_more_classes_than_the_image_has_levels():
    levels = 100 + 100 * (np.indices((18, 18, 18), np.float32)[0] // 6)
    image = nib.Nifti1Image(levels, np.eye(4))
    assert segment(image, no_atlas=True, classes=3).warnings == ()
    assert "try fewer classes" in segment(image, no_atlas=True, classes=5).warnings[0]


def test_zeros_in_a_mask_when_no_class_is_for_them(tmp_path):
    levels = 100 * (np.indices((18, 18, 18), np.float32)[0] // 6)
    nib.Nifti1Image(levels + 1, np.eye(4)).to_filename(tmp_path / "all.nii")
    options = {"no_atlas": True, "mask": tmp_path / "all.nii"}
    blank, raised = (segment(nib.Nifti1Image(levels + k, np.eye(4)), **options) for k in (0, 100))
    assert "33% of the mask is exactly zero" in blank.warnings[0]
    assert raised.warnings == ()


def test_convergence(good):
    model = replace(good.model, traces=(Trace("bias", (0.0, 1.0), converged=False),))
    assert "bias stage did not converge" in warning(replace(good, model=model))
