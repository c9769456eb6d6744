"""WM lesions' measures, filling, and the images for fMRI and diffusion."""

import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from mrseg import OptionError, Result, segment
from mrseg.core import freesurfer as fs
from mrseg.derived.lesions import measure_lesions
from mrseg.measures.checks import assess

FLIPPED = [[2, -1], [0, 1], [1, -1]]


def voxels(image):
    return np.asarray(nib.as_closest_canonical(image).dataobj)


@pytest.fixture(scope="module")
def files(lesioned_head, tmp_path_factory):
    """A scaled T1 and a plain FLAIR, with other axes than RAS, and a mask within sound WM."""
    folder, head = tmp_path_factory.mktemp("lesioned"), lesioned_head
    depth = ndimage.distance_transform_edt((head.labels == 2) & (head.lesions == 0))
    drawn = ndimage.binary_dilation(depth == depth.max())
    t1, flair = (scan.data.astype(np.int16) for scan in head.scans)
    t1[0, 0, :3] = -7  # the reader sets these to 0
    paths = {}
    for name, data in {"T1w": t1, "FLAIR": flair, "roi": drawn.astype(np.uint8)}.items():
        image = nib.Nifti1Image(data, head.grid.affine).as_reoriented(FLIPPED)
        if name == "T1w":
            image.header.set_slope_inter(0.37, 0)
        image.to_filename(paths.setdefault(name, folder / f"sub-01_{name}.nii"))
    return paths


@pytest.fixture(scope="module")
def result(files):
    options = ("fill_lesions", "nuisance_masks", "five_tissue", "standard_space", "no_report")
    scans, options = [files["T1w"], files["FLAIR"]], dict.fromkeys(options, True)
    return segment(scans, lesion_mask=files["roi"], **options)


@pytest.fixture(scope="module")
def paths(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("results"))


def test_the_tables_and_the_sidecar_agree_with_the_map(result, paths, read_rows):
    wmh = voxels(nib.load(paths["wmh"]))
    assert np.array_equal(wmh, voxels(result.wmh))
    whole, near, deep = rows = read_rows(paths["lesion_volumes"])
    assert 10 < float(whole["volume_ml"]) == pytest.approx(wmh.sum() * 0.027, rel=1e-4)
    for column in ("volume_ml", "count"):
        assert float(near[column]) + float(deep[column]) == pytest.approx(float(whole[column]))
    assert int(whole["count"]) == ndimage.label(wmh > 0.5, np.ones((3, 3, 3)))[1]
    in_regions = [result.regions[n] for n in ("WM-hypointensities", near["name"], deep["name"])]
    assert in_regions == pytest.approx([float(row["volume_ml"]) for row in rows])
    lesions = json.loads(paths["sidecar"].read_text())["Lesions"]
    assert lesions == result.lesions
    assert (lesions["Contrasts"], lesions["Note"]) == (["T1w", "FLAIR"], None)
    *parts, total = (float(row["volume_ml"]) for row in read_rows(paths["volumes"]))
    assert sum(parts) == pytest.approx(total)


def test_the_sidecar_says_that_a_t1_sees_less(head_result):
    assert head_result.lesions["Contrasts"] == ["T1w"]
    assert "T1 alone sees less" in head_result.lesions["Note"]


def test_periventricular_is_within_ten_millimetres(head_result):
    whole = head_result.segmentation
    ventricles = np.isin(whole.regions.labels, (4, 43, 5, 44, 31, 63))
    near = ndimage.distance_transform_edt(~ventricles, 3.0) <= 10
    wmh = (np.random.default_rng(0).random(near.shape, np.float32) ** 40) * whole.mask
    _, periventricular, deep = measure_lesions(replace(whole, wmh=wmh))
    assert periventricular.ml == pytest.approx(wmh[near].sum() * 0.027, rel=1e-4)
    assert deep.ml == pytest.approx(wmh[~near].sum() * 0.027, rel=1e-4)
    numbers, count = ndimage.label(wmh > 0.5, np.ones((3, 3, 3)))
    assert periventricular.count == np.sum(ndimage.mean(near, numbers, range(1, count + 1)) >= 0.5)
    none = measure_lesions(replace(whole, wmh=0 * wmh))
    assert [(each.ml, each.count) for each in none] == [(0, 0)] * 3


def test_lesions_keep_their_volume_in_standard_space(result, paths):
    plain, modulated = (nib.load(paths[key]) for key in ("warped_wmh", "warped_wmh_modulated"))
    ml = modulated.get_fdata().sum() * 0.008
    assert ml == pytest.approx(result.lesions["VolumesMl"]["WMH"], rel=0.01)
    assert np.all(plain.get_fdata() <= nib.load(paths["standard_WM"]).get_fdata() + 1e-4)


def test_a_mask_can_count_as_wm(files, result):
    scans, drawn = [files["T1w"], files["FLAIR"]], voxels(nib.load(files["roi"])) > 0
    counted = segment(scans, lesion_mask=files["roi"], lesion_mask_as_wm=True)
    apart = result.volumes
    apart["WM"] += (ml := apart.pop("lesion"))
    assert counted.volumes == pytest.approx(apart)
    assert counted.lesions["VolumesMl"]["WMH"] == pytest.approx(
        result.regions["WM-hypointensities"] + ml
    )
    for image, value in ((counted.dseg, 2), (counted.probseg["WM"], 1), (counted.regions.dseg, 77)):
        assert np.all(voxels(image)[drawn] == value)
    assert np.all(voxels(result.dseg)[drawn] == 7)
    assert counted.quality["lesion_beyond_skull"] == result.quality["lesion_beyond_skull"]


@pytest.mark.parametrize(("index", "contrast"), [(0, "T1w"), (1, "FLAIR")])
def test_filling_gives_normal_wm_and_changes_nothing_else(
    files, result, paths, lesioned_head, index, contrast
):
    given, filled = (voxels(nib.load(at)) for at in (files[contrast], paths[f"filled_{index}"]))
    assert filled.dtype == given.dtype
    assert np.array_equal(filled, voxels(result.filled(index)))
    drawn, wmh = voxels(nib.load(files["roi"])) > 0, voxels(result.wmh)
    lesion = (
        ndimage.binary_dilation(drawn | (wmh > 0), iterations=1) if index else drawn | (wmh > 0)
    )
    assert np.array_equal(filled[~lesion], given[~lesion])
    assert np.mean(filled[drawn] != given[drawn]) > 0.8
    before, after = (each / lesioned_head.fields[index] for each in (given, filled))
    normal = before[(lesioned_head.fractions["WM"] == 1) & (lesioned_head.lesions == 0)]
    assert abs(before[wmh > 0.5].mean() / normal.mean() - 1) > 0.2
    assert after[wmh > 0.5].mean() == pytest.approx(normal.mean(), rel=0.02)
    assert after[wmh > 0.5].std() == pytest.approx(normal.std(), rel=0.3)


def test_the_nuisance_masks_are_pure(result, paths, lesioned_head):
    white, fluid = (voxels(nib.load(paths[f"nuisance_{name}"])) > 0 for name in ("WM", "CSF"))
    labels = voxels(result.regions.dseg)
    assert white.sum() * 0.027 > 30 and fluid.sum() * 0.027 > 0.5
    assert np.isin(labels[ndimage.binary_dilation(white)], fs.CEREBRAL_WM).all()
    assert np.isin(labels[fluid], fs.LATERAL_VENTRICLE).all()
    assert lesioned_head.fractions["WM"][white].mean() > 0.98
    assert lesioned_head.lesions[white].mean() < 0.01
    assert lesioned_head.fractions["CSF"][fluid].mean() > 0.95
    assert np.array_equal(voxels(result.nuisance_masks()["WM"]), white)


def test_narrow_ventricles_are_eroded_less(head_result):
    whole = head_result.segmentation
    scan = replace(whole.scans[0], affine=np.diag([1.0, 1, 1, 1]))  # now 2 mm would leave nothing
    mask = Result(replace(whole, scans=(scan,))).nuisance_masks()["CSF"]
    pure = np.isin(whole.regions.labels, fs.LATERAL_VENTRICLE) & (whole.fractions["CSF"] >= 0.9)
    assert np.array_equal(voxels(mask), pure)


def test_an_empty_nuisance_mask_is_warned_of(result):
    whole = result.segmentation
    mixed = replace(whole, fractions=whole.fractions | {"CSF": 0.8 * whole.fractions["CSF"]})
    added = set(assess(mixed).warnings) - set(whole.warnings)
    assert ["nuisance mask of CSF" in each for each in added] == [True]


def test_the_five_tissues_fill_the_mask(files, result, paths):
    image = nib.load(paths["five_tissue"])
    assert image.shape == (*nib.load(files["T1w"]).shape, 5)
    cortex, nuclei, white, fluid, lesion = five = np.moveaxis(voxels(image), 3, 0)
    assert five.dtype == np.float32 and five.min() == 0
    np.testing.assert_allclose(five.sum(axis=0), voxels(result.mask), atol=1e-5)
    assert np.array_equal(lesion, np.maximum(voxels(result.wmh), voxels(nib.load(files["roi"]))))
    labels = voxels(result.regions.dseg)
    expected = [(cortex, 1028), (nuclei, 13), (nuclei, 49), (white, 16), (white, 2), (fluid, 4)]
    assert all(part[labels == code].mean() > 0.7 for part, code in expected)
    assert not cortex[np.isin(labels, fs.NUCLEI)].any()


def test_what_cannot_be_made_is_refused(head_result, head_file):
    whole = head_result.segmentation
    own = Result(replace(whole, atlas=replace(whole.atlas, freesurfer=False)))
    for make in (own.five_tissue, own.nuisance_masks):
        with pytest.raises(OptionError, match="FreeSurfer's codes"):
            make()
    with pytest.raises(OptionError, match="fill_lesions=True"):
        head_result.filled()
    with pytest.raises(OptionError, match="without --lesion-mask"):
        segment(head_file, lesion_mask_as_wm=True)
