import json
from pathlib import Path

import pytest

from mrseg.errors import OutputError
from mrseg.io.bids import Selection, describe_derivative, find_scans


def search(root, *files, contrasts=("T1w",), **chosen):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    selection = Selection(**{key: frozenset(labels) for key, labels in chosen.items()})
    return find_scans(root, contrasts, selection)


def scans_of(study):
    return {entry.name: [scan.name for scan in entry.scans] for entry in study.entries}


def test_sessions_and_runs_are_entries_of_their_own(tmp_path):
    study = search(
        tmp_path,
        "sub-1/anat/sub-1_T1w.nii",
        "sub-2/ses-a/anat/sub-2_ses-a_acq-x_run-1_T1w.nii.gz",
        "sub-2/ses-a/anat/sub-2_ses-a_acq-x_run-2_T1w.nii.gz",
        "sub-2/ses-b/func/sub-2_ses-b_task-rest_bold.nii.gz",
        "sub-3/anat/sub-3_T2w.nii.gz",
    )
    assert {entry.name: entry.folder for entry in study.entries} == {
        "sub-1": Path("sub-1/anat"),
        "sub-2_ses-a_acq-x_run-1": Path("sub-2/ses-a/anat"),
        "sub-2_ses-a_acq-x_run-2": Path("sub-2/ses-a/anat"),
    }
    assert not any(entry.problem for entry in study.entries)
    assert study.empty == ["sub-2/ses-b", "sub-3"]


def test_strays_phase_images_and_derivatives_are_ignored(tmp_path):
    study = search(
        tmp_path,
        "sub-1/anat/sub-1_part-mag_T1w.nii.gz",
        "sub-1/anat/sub-1_part-phase_T1w.nii.gz",
        "sub-1/anat/sub-1_part-mag_T1w.json",
        "sub-1/anat/sub-1_part-mag_T1w.nii.gz.bak",
        "sub-1/anat/._sub-1_T1w.nii.gz",
        "sub-1/anat/.DS_Store",
        "sub-1.zip",
        "._sub-1",
        "derivatives/other/sub-1/anat/sub-1_T1w.nii.gz",
    )
    assert scans_of(study) == {"sub-1_part-mag": ["sub-1_part-mag_T1w.nii.gz"]}


def test_a_broken_link_is_kept_so_that_it_fails_in_sight(tmp_path):
    (tmp_path / "sub-1/anat").mkdir(parents=True)
    (tmp_path / "sub-1/anat/sub-1_T1w.nii.gz").symlink_to("not-fetched")
    assert list(scans_of(search(tmp_path))) == ["sub-1"]


def test_labels_choose_whole_names(tmp_path):
    files = [f"sub-{a}/ses-{b}/anat/sub-{a}_ses-{b}_T1w.nii" for a in (1, 10) for b in (1, 2)]
    assert list(scans_of(search(tmp_path, *files, subjects="1", sessions="2"))) == ["sub-1_ses-2"]


@pytest.mark.parametrize(
    ("present", "partner"),
    [
        (["_acq-space"], "_acq-space"),
        (["_run-1", "_run-2"], "_run-2"),
        (["_acq-space_run-1", "_acq-space_run-2"], "_acq-space_run-2"),
        (["", "_acq-hippocampus"], ""),
    ],
)
def test_another_contrast_is_paired_by_its_entities(tmp_path, present, partner):
    files = [f"sub-1/anat/sub-1{entities}_T2w.nii" for entities in present]
    study = search(tmp_path, "sub-1/anat/sub-1_run-2_T1w.nii", *files, contrasts=("T1w", "T2w"))
    assert scans_of(study) == {"sub-1_run-2": ["sub-1_run-2_T1w.nii", f"sub-1{partner}_T2w.nii"]}


@pytest.mark.parametrize(
    "rivals",
    [
        ["sub-1_T1w.nii", "sub-1_T1w.nii.gz"],
        ["sub-1_T1w.nii", "sub-1_desc-defaced_T1w.nii"],
        ["sub-1_run-1_T2w.nii", "sub-1_run-2_T2w.nii"],
    ],
)
def test_an_ambiguous_match_names_its_files(tmp_path, rivals):
    files = [f"sub-1/anat/{name}" for name in {"sub-1_T1w.nii", *rivals}]
    (entry,) = search(tmp_path, *files, contrasts=("T1w", "T2w")).entries
    assert "ambiguous" in entry.problem
    assert all(name in entry.problem for name in rivals)


def test_a_scan_in_another_subjects_folder_is_refused(tmp_path):
    good, bad = search(tmp_path, "sub-1/anat/sub-1_T1w.nii", "sub-2/anat/sub-1_T1w.nii").entries
    assert good.problem is None
    assert bad.name == "sub-2"
    assert "different subjects" in bad.problem


def test_a_rerun_keeps_what_the_owner_added_to_the_description(tmp_path):
    describe_derivative(tmp_path)
    path = tmp_path / "dataset_description.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"License": "CC0"}))
    (tmp_path / ".bidsignore").write_text("notes/")
    describe_derivative(tmp_path)
    description = json.loads(path.read_text())
    assert (description["License"], description["DatasetType"]) == ("CC0", "derivative")
    assert {"notes/", "*_report.html"} <= set((tmp_path / ".bidsignore").read_text().split())


@pytest.mark.parametrize("text", ['{"Name": "raw"}', '{"GeneratedBy": [{"Name": "other"}]}', "{"])
def test_another_data_set_is_never_taken_over(tmp_path, text):
    (tmp_path / "dataset_description.json").write_text(text)
    with pytest.raises(OutputError, match="not made by mrseg"):
        describe_derivative(tmp_path)
    assert (tmp_path / "dataset_description.json").read_text() == text
