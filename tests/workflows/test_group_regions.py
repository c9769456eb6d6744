"""Regions, parcellations and lesions through a study and through Nipype."""

import csv
import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from mrseg.cli import main
from mrseg.workflows import Segment, init_segment_wf


def read(path):
    with path.open(encoding="utf-8") as file:
        return {row["scan"]: row for row in csv.DictReader(file, delimiter="\t")}


@pytest.fixture
def halves(tmp_path, monkeypatch):
    """A relative path to a link, as in DataLad, with a table beside the link."""
    monkeypatch.chdir(tmp_path)
    affine = np.array([[8.0, 0, 0, -100], [0, 8, 0, -130], [0, 0, 8, -80], [0, 0, 0, 1]])
    labels = np.broadcast_to(np.repeat(np.uint8([1, 2]), 13)[:, None, None], (26, 30, 26))
    nib.Nifti1Image(labels, affine).to_filename("key.nii")
    (tmp_path / "halves.nii").symlink_to("key.nii")
    (tmp_path / "halves.tsv").write_text("index\tname\n1\t=left\n2\tscan\n")
    return "halves.nii"


def test_a_study_has_tables_of_regions(
    plant, head_file, brain_files, halves, tmp_path, monkeypatch
):
    done = []

    def here(jobs, budget, progress):
        for job in jobs:
            done.append(job.name)
            progress.finished(job, job.run())

    def run(level, *words):
        return main(["run", str(study), str(out), level, "--no-report", *words])

    monkeypatch.setattr("mrseg.workflows.study.participant.run_locally", here)
    study, out = plant("sub-a/anat/sub-a_T1w.nii.gz", like=head_file), tmp_path / "out"
    plant("sub-b/anat/sub-b_T1w.nii.gz", like=brain_files[0])
    assert run("participant", "--parcellation", "missing.nii") == 3
    assert run("participant", "--lesion-mask-as-wm") == 2
    for _ in range(2):
        assert run("participant", "--parcellation", halves) == 0
    assert sorted(done) == ["sub-a", "sub-b"]

    assert run("group") == run("group") == 0
    ml, percent = read(out / "group_regions.tsv"), read(out / "group_regions_percent.tsv")
    volumes = read(out / "group_volumes.tsv")["sub-a"]
    own = (out / "sub-a/anat/sub-a_regions.tsv").read_text()
    assert f"17\tLeft-Hippocampus\t{ml['sub-a']['Left-Hippocampus']}\n" in own
    share = float(ml["sub-a"]["Ventricles"]) / float(volumes["total_ml"])
    assert float(percent["sub-a"]["Ventricles"]) == pytest.approx(100 * share)
    assert float(ml["sub-b"]["Ventricles"]) > 0 and percent["sub-b"]["Ventricles"] == "n/a"
    assert volumes["WMH_ml"] == ml["sub-a"]["WM-hypointensities"] and volumes["WMH_count"].isdigit()
    parcels = read(out / "group_desc-halves_regions.tsv")["sub-a"]
    grey = float(parcels["'=left"]) + float(parcels["region_scan"])
    assert grey == pytest.approx(float(volumes["GM_ml"]), rel=1e-4)

    sidecar = out / "sub-b/anat/sub-b_dseg.json"
    record = json.loads(sidecar.read_text())
    for key in ("RegionsMl", "ParcellationsMl", "Lesions"):  # as version 0.2 wrote it
        del record[key]
    sidecar.write_text(json.dumps(record))
    assert run("group") == 0
    assert read(out / "group_regions.tsv")["sub-b"]["Ventricles"] == "n/a"
    assert read(out / "group_volumes.tsv")["sub-b"]["WMH_ml"] == "n/a"

    shutil.rmtree(study / "sub-a")
    (tmp_path / "halves.tsv").write_text("index\tname\n1\tleft\n2\tright\n")
    assert run("participant", "--parcellation", halves) == 0
    assert done[2:] == ["sub-b"]
    assert run("participant", "--no-atlas") == run("group") == 0
    assert not list(out.glob("sub-b/anat/*regions*"))
    assert list(read(out / "group_regions.tsv")["sub-b"]) == ["participant_id", "scan"]


def test_nipype_hands_on_each_file_apart_from_the_tissues(brain_files, halves, tmp_path):
    options = ("fill_lesions", "nuisance_masks", "five_tissue", "standard_space", "no_report")
    workflow = init_segment_wf(parcellation=halves, **dict.fromkeys(options, True))
    workflow.base_dir, workflow.inputs.inputnode.in_files = tmp_path, [str(brain_files[0])]
    outputs = {node.name: node.result.outputs for node in workflow.run()}
    endings = {
        "regions": "desc-regions_dseg.nii.gz",
        "region_labels": "desc-regions_dseg.tsv",
        "region_volumes": "01_regions.tsv",
        "parcels": "desc-halves_dseg.nii.gz",
        "parcel_labels": "desc-halves_dseg.tsv",
        "parcel_volumes": "desc-halves_regions.tsv",
        "wmh": "01_label-WMH_probseg.nii.gz",
        "warped_wmh": "Asym_label-WMH_probseg.nii.gz",
        "warped_wmh_modulated": "label-WMH_desc-modulated_probseg.nii.gz",
        "lesion_volumes": "lesions.tsv",
        "filled": "desc-filled_T1w.nii.gz",
        "five_tissue": "desc-5tt_probseg.nii.gz",
    }
    written = outputs["write"]
    assert [key for key, end in endings.items() if not getattr(written, key).endswith(end)] == []
    assert [len(each) for each in (written.probseg, written.standard, written.nuisance)] == [
        3,
        3,
        2,
    ]
    assert outputs["segment"].regions_ml["Intracranial"] == outputs["segment"].volumes_ml["total"]


def test_a_changed_table_of_names_misses_nipypes_cache(brain_files, halves, tmp_path):
    inputs = Segment(in_files=str(brain_files[0]), parcellation=halves).inputs
    before = inputs.get_hashval()[1]
    (tmp_path / "halves.tsv").write_text("index\tname\n1\tleft\n2\tright\n")
    assert inputs.get_hashval()[1] != before
