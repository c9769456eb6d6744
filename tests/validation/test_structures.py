"""`compare` on maps of regions."""

import nibabel as nib
import numpy as np
import pytest

from mrseg import InputError
from mrseg.core import freesurfer as fs
from mrseg.validation.comparison import compare


@pytest.fixture
def save(head, tmp_path):
    """Saves labels with other axes than the scan's, and any names in a table beside them."""

    def write(name, labels, names=None):
        image = nib.Nifti1Image(labels.astype(np.int32), head.grid.affine)
        image.as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(tmp_path / f"{name}.nii")
        if names:
            rows = "".join(f"{code}\t{text}\n" for code, text in names.items())
            (tmp_path / f"{name}.tsv").write_text(f"index\tname\n{rows}")
        return tmp_path / f"{name}.nii"

    return write


@pytest.fixture(scope="module")
def ours(head_result, tmp_path_factory):
    return head_result.save(tmp_path_factory.mktemp("ours"))


@pytest.fixture
def aseg(head_result):
    labels = head_result.segmentation.regions.labels.astype(int)
    return np.select([labels > 2000, labels > 1000], [42, 3], labels)


def scores(comparison):
    return {row["structure"]: row for row in comparison.rows}


def test_parcels_are_scored_as_cortex_against_an_aseg(ours, aseg, save):
    left = np.flatnonzero(aseg == 17)
    aseg.flat[left[: len(left) // 2]] = 30
    kept = np.mean(aseg.flat[left] == 17)
    comparison = compare(ours["regions"], save("aseg", aseg))
    rows = scores(comparison)
    hippocampus = rows.pop("Left-Hippocampus")
    assert hippocampus["dice"] == pytest.approx(2 * kept / (1 + kept))
    assert hippocampus["volume_error_percent"] == pytest.approx(100 / kept - 100)
    assert hippocampus["volume_ml"] == pytest.approx(len(left) * 0.027)
    assert {row["dice"] for row in rows.values()} == {1} and "Right-Cerebral-Cortex" in rows
    assert comparison.warnings == ("not scored, as only aseg.nii has them: Left-vessel",)
    assert scores(compare(ours["regions"], ours["regions"]))["ctx-lh-insula"]["dice"] == 1


def test_other_codes_are_matched_by_name(ours, aseg, save):
    theirs = np.select([aseg == 17, aseg == 10, aseg == 2], [1, 2, 30], 0)
    names = {1: "left hippocampus", 2: "Left-Thalamus-Proper", 30: "Mine"}
    rows = scores(compare(ours["regions"], save("theirs", theirs, names)))
    assert {name: row["dice"] for name, row in rows.items()} == {
        "Left-Hippocampus": 1,
        "Left-Thalamus": 1,
    }
    with pytest.raises(InputError, match="state its label order"):
        compare(save("theirs", theirs, names), ours["dseg"])
    with pytest.raises(InputError, match="shares no region's name"):
        compare(ours["regions"], save("theirs", theirs, dict.fromkeys(names, "Mine")))


def test_a_structure_that_is_named_but_missing_scores_nothing(ours, aseg, save):
    lacking = save("lacking", aseg * (aseg != 18), fs.NAMES)
    assert scores(compare(lacking, ours["regions"]))["Left-Amygdala"]["dice"] == 0


def test_a_map_with_no_sides_is_scored_against_both(ours, aseg, save):
    merged = np.vectorize(lambda code: fs.WITHOUT_SIDE.get(code, code))(aseg)
    rows = scores(compare(save("merged", merged), ours["regions"]))
    assert rows["Hippocampus"]["dice"] == rows["Cerebral-Cortex"]["dice"] == 1
    assert "Left-Hippocampus" not in rows


@pytest.mark.parametrize("way", [1, -1])
def test_an_aseg_is_not_taken_for_tissue_codes(ours, aseg, save, way):
    comparison = compare(*[ours["dseg"], save("aseg", aseg)][::way])
    assert [row["tissue"] for row in comparison.rows if row["dice"] > 0.95] == ["GM", "WM", "CSF"]
    assert "FreeSurfer" in comparison.order + comparison.truth_order


def test_a_few_regions_can_be_stated_as_such(aseg, save):
    path = save("one", 17 * (aseg == 17))
    assert list(scores(compare(path, path, "regions", "regions"))) == ["Left-Hippocampus"]


def test_a_few_parcels_are_not_taken_for_tissues(ours, aseg, save, tmp_path):
    path = tmp_path / "sub-01_desc-Two_dseg.nii.gz"
    nib.load(save("sub-01_desc-Two_dseg", (aseg == 3) + 2 * (aseg == 42))).to_filename(path)
    (tmp_path / "sub-01_desc-Two_dseg.tsv").write_text("index\tname\n1\tleft\n2\tright\n")
    (tmp_path / "sub-01_desc-Two_regions.tsv").touch()
    assert list(scores(compare(path, path))) == ["left", "right"]
    assert "tissue" in compare(ours["dseg"], ours["dseg"]).rows[0]


def test_two_files_of_one_name_are_told_apart_by_their_folders(ours, aseg, save, tmp_path):
    other = tmp_path / ours["regions"].name
    nib.load(save("aseg", np.where(aseg == 17, 30, aseg))).to_filename(other)
    assert f"only {other} has them: Left-vessel" in compare(ours["regions"], other).warnings[-1]
