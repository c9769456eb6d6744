import csv
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from mrseg.cli import main
from mrseg.core.volume import Volume
from mrseg.io.nifti import save_volume
from mrseg.validation.trials import FULL, STAGES

SCRIPT = Path(__file__).parents[2] / "workflows" / "validate_brainweb.py"
T1 = "t1_icbm_normal_3mm_pn3_rf20"


def table(text):
    return list(csv.DictReader(text.splitlines(), delimiter="\t"))


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture
def downloads(head, tmp_path):
    """The simulated head under BrainWeb's names and codes."""
    folder = tmp_path / "downloads"
    folder.mkdir()
    codes = np.array([0, 2, 3, 1], np.uint8)[head.labels]
    save_volume(Volume(codes, head.grid.affine), folder / "phantom_1.0mm_normal_crisp.nii.gz")
    save_volume(head.scans[0], folder / f"{T1}.nii.gz")
    return folder


def test_validate_agrees_with_segment_and_outlives_a_broken_file(
    downloads, head, head_result, tmp_path, capsys
):
    (downloads / "t1_icbm_normal_1mm_pn9_rf0.rawb").write_bytes(b"cut short")
    assert run("validate", "brainweb", downloads, "-o", tmp_path) == 3
    assert "download t1_icbm_normal_1mm_pn9_rf0" in capsys.readouterr().err
    rows = table((tmp_path / "scores.tsv").read_text())
    assert list(rows[0])[:4] == ["scan", "tissue", "dice", "jaccard"]
    assert [(row["scan"], row["tissue"]) for row in rows] == [(T1, t) for t in ("GM", "WM", "CSF")]
    ours, true = head_result.segmentation.labels == 1, head.labels == 1
    dice = 2 * np.sum(ours & true) / (ours.sum() + true.sum())
    assert float(rows[0]["dice"]) == pytest.approx(dice, abs=1e-3)
    assert "1 scan failed" in (tmp_path / "validation_report.html").read_text("utf-8")


def test_the_script_scores_every_stage(downloads, tmp_path):
    subprocess.run([sys.executable, SCRIPT, downloads, tmp_path], check=True)
    rows = table((tmp_path / "scores.tsv").read_text())
    dice = {row["stage"]: float(row["dice"]) for row in rows if row["tissue"] == "WM"}
    assert set(dice) == {*STAGES, FULL}
    assert dice[FULL] > dice["plain EM"] and dice["+ bias"] > dice["+ atlas"]


def test_the_phantom_page_owns_up_and_has_fuzzy_scores(tmp_path):
    conditions = ["--voxel-size", 3, "--noise", 1, "--rf", 20, "--true-mask"]
    assert run("validate", "phantom", "-o", tmp_path, *conditions) == 0
    rows = table((tmp_path / "scores.tsv").read_text())
    assert len(rows) == 3 and all(0 < float(row["rmse"]) < 0.15 for row in rows)
    assert "no independent test" in (tmp_path / "validation_report.html").read_text("utf-8")


def test_planted_lesions_are_scored(tmp_path):
    conditions = ["--voxel-size", 3, "--noise", 3, "--rf", 20, "--contrast", "T1w+FLAIR"]
    assert run("validate", "phantom", "-o", tmp_path, "--lesions", 20, *conditions) == 0
    *tissues, lesions = table((tmp_path / "scores.tsv").read_text())
    assert [row["false_lesions"] for row in tissues] == ["n/a"] * 3
    assert (lesions["tissue"], lesions["contrast"]) == ("WMH", "T1w+FLAIR")
    assert float(lesions["dice"]) > 0.6 and float(lesions["lesions_found_percent"]) > 40


@pytest.mark.parametrize(
    "words",
    [
        ["--compare", "--model", "em"],
        ["--mask", "m.nii"],
        ["--no-atlas"],
        ["--noise", "nan"],
        ["--voxel-size", "0"],
        ["--seed", "-1"],
        ["--contrast", "T1w+DWI"],
        ["--lesions", "-1", "--voxel-size", "6"],
        ["--lesions", "900", "--voxel-size", "6"],
    ],
)
def test_bad_settings_are_refused_with_nothing_written(tmp_path, words):
    assert run("validate", "phantom", "-o", tmp_path / "out", *words) == 2
    assert not list(tmp_path.iterdir())


def test_compare_reads_the_stated_order_on_any_axes(downloads, head, tmp_path, capsys):
    truth, labels = downloads / "phantom_1.0mm_normal_crisp.nii.gz", tmp_path / "labels.nii"
    image = nib.Nifti1Image(np.array([0, 42, 2, 4], np.uint8)[head.labels], head.grid.affine)
    image.as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(labels)
    assert run("compare", labels, truth, "--order", "GM=3+42,WM=2+41,CSF=4") == 0
    out, err = capsys.readouterr()
    assert [row["dice"] for row in table(out)] == ["1"] * 3
    assert "GM=2+8,WM=3+10,CSF=1" in err and "warning" not in err


def test_compare_points_out_a_wrong_order(downloads, capsys):
    truth = downloads / "phantom_1.0mm_normal_crisp.nii.gz"
    assert run("compare", truth, truth) == 0
    assert "fit better as --order GM=2,WM=3,CSF=1" in capsys.readouterr().err


def test_compare_points_out_codes_that_it_left_out(downloads, head, tmp_path, capsys):
    labels = head.labels.copy()
    labels[:25][labels[:25] == 1] = 42
    save_volume(Volume(labels, head.grid.affine), tmp_path / "a.nii")
    assert run("compare", tmp_path / "a.nii", *downloads.glob("phantom*")) == 0
    assert "--order does not list (42)" in capsys.readouterr().err


def test_compare_refuses_maps_and_distant_grids(downloads, head, tmp_path, capsys):
    far = head.grid.affine + np.outer([500, 0, 0, 0], [0, 0, 0, 1])
    for cause, volume in {
        "not whole": Volume(head.fractions["GM"], head.grid.affine),
        "does not overlap": Volume(head.labels, far),
    }.items():
        save_volume(volume, tmp_path / "a.nii")
        assert run("compare", tmp_path / "a.nii", *downloads.glob("phantom*")) == 3
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize("words", ["--mask-on 1", "--lesion-mask-on 1", "--scan-contrasts T2w"])
def test_options_about_a_users_files_are_refused(words, tmp_path, capsys):
    assert run("validate", "phantom", "--voxel-size", 5, "-o", tmp_path, *words.split()) == 2
    assert "has no place in a validation" in capsys.readouterr().err
