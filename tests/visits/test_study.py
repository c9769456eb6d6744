"""`mrseg run --longitudinal`: one job a person, and the long table."""

import csv
import html
import pickle
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from mrseg.cli import main
from mrseg.errors import InputError
from mrseg.io.bids import Selection
from mrseg.io.transforms import load_transform
from mrseg.options import Options
from mrseg.workflows.study.group import summarise
from mrseg.workflows.study.plan import Request, make_plan


def scan_of(study, subject, session, contrast="T1w"):
    path = study / f"sub-{subject}/ses-{session}/anat/sub-{subject}_ses-{session}_{contrast}.nii"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def request_of(study, **changes):
    options = Options(no_report=True)
    return Request(
        source=study, derivative=study.parent / "out", options=options, longitudinal=True, **changes
    )


def pending(request):
    return [job.name for job in make_plan(request).pending]


def test_a_study_with_broken_visits_and_a_strangers(tmp_path, small_scan, capsys):
    study = tmp_path / "study"
    request = request_of(study)
    for seed, session in enumerate(("pre", "post")):
        small_scan(scan_of(study, 1, session), seed)
    post = nib.load(scan_of(study, 1, "post"), mmap=False)
    blanked = np.asarray(post.dataobj) * (np.arange(post.shape[2]) < 35)  # the crown is cut off
    nib.Nifti1Image(blanked, post.affine).to_filename(post.get_filename())
    scan_of(study, 1, "absent").symlink_to("nowhere")
    stranger = small_scan(scan_of(study, 1, "wrong"), 0, subject=1)
    (broken := scan_of(study, 1, "cut")).write_bytes(stranger.read_bytes()[:9000])
    small_scan(scan_of(study, 2, "pre"), 0, subject=1)
    sessions = study / "sub-1/sub-1_sessions.tsv"
    sessions.write_text(
        "session_id\tacq_time\nses-post\t1921-07-02T08:00:00\nses-pre\t1920-01-01T09:30:00\n"
    )
    (study / "participants.tsv").write_text("participant_id\tarm\tyears\nsub-1\t=drug\t12\n")

    words = ["run", str(study), str(request.derivative), "--no-report"]
    assert main([*words, "participant", "--longitudinal", "--nprocs", "1"]) == 1
    said = capsys.readouterr().err
    assert "sub-1 done without sub-1_ses-absent, sub-1_ses-cut, sub-1_ses-wrong" in said
    assert "sub-1_ses-wrong: does not show the same head" in said
    assert "warning: sub-1_ses-post misses" in said
    assert not list(request.derivative.rglob(".*/"))

    assert main([*words, "group"]) == 0
    assert "Failed: 3" in capsys.readouterr().err
    with (request.derivative / "group_change.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["name"] == "brain"]
    assert [(row["scan"], row["visit"], row["arm"], row["participants_years"]) for row in rows] == [
        ("sub-1_ses-pre", "1", "'=drug", "12"),
        ("sub-1_ses-post", "2", "'=drug", "12"),
        ("sub-2_ses-pre", "1", "NA", "NA"),
    ]
    assert float(rows[1]["years"]) == pytest.approx(1.5, abs=0.01)
    assert 0 < abs(float(rows[1]["change_percent"])) < 0.5

    for path in (stranger, broken, scan_of(study, 1, "absent")):
        path.unlink()
    assert pending(request) == []
    assert pending(replace(request, keep_scale=True)) == ["sub-1", "sub-2"]
    assert len(pending(replace(request, longitudinal=False))) == 3
    small_scan(new := scan_of(study, 2, "post"), 1, subject=1)
    assert pending(request) == ["sub-2"]
    new.unlink()
    sessions.write_text(sessions.read_text().replace("1921", "1922"))
    assert pending(request) == ["sub-1"]


def test_a_visit_that_fails_late_leaves_nothing_in_the_template(tmp_path, small_scan, monkeypatch):
    study = tmp_path / "study"
    small_scan(scan_of(study, 1, 1), 0, head=False)
    late = small_scan(scan_of(study, 1, 2), 1, head=False)

    def assess(result):
        if result.scans[0].source.name == late.name:
            raise InputError("it is unsound")
        return result

    monkeypatch.setattr("mrseg.measures.checks.assess", assess)
    (job,) = make_plan(request_of(study)).pending
    assert job.run() is None and job.lost() == {"sub-1_ses-2": "it is unsound"}
    assert [path.name[:11] for path in job.folder.glob("*_xfm.txt")] == ["sub-1_ses-1"]
    pose = load_transform(next(job.folder.glob("*_xfm.txt")))
    assert np.allclose(pose.affine, np.eye(4), atol=1e-4)  # the mid-space is its own


def test_a_person_is_one_job_with_the_contrasts_that_every_visit_has(tmp_path):
    study = tmp_path / "study"
    for subject, session, contrasts in ((1, 10, 2), (1, 2, 1), (2, 1, 2), (2, 2, 2)):
        for contrast in ("T1w", "FLAIR")[:contrasts]:
            scan_of(study, subject, session, contrast).touch()
    plan = make_plan(request_of(study, contrasts=("T1w", "FLAIR")))
    first, second = pickle.loads(pickle.dumps(plan.pending))  # as a cluster's node gets them
    assert [(job.name, len(job.scans)) for job in first.parts] == [
        ("sub-1_ses-2", 1),
        ("sub-1_ses-10", 1),
    ]
    assert [len(job.scans) for job in second.parts] == [2, 2]
    assert "A contrast that another visit lacks is not used in sub-1_ses-10" in plan.notes

    assert first.run() is None
    assert list(first.lost()) == ["sub-1_ses-2", "sub-1_ses-10"]
    second.fail("its job was cancelled")
    assert set(second.lost().values()) == {"its job was cancelled"} and len(second.lost()) == 2


@pytest.fixture(scope="module")
def finished(tmp_path_factory, small_scan):
    """A study of a person with two dated visits and a person with one, and its results."""
    study = tmp_path_factory.mktemp("finished") / "study"
    for subject, session in ((1, 1), (1, 2), (2, 1)):
        small_scan(scan_of(study, subject, session), session)
    (study / "sub-1/sub-1_sessions.tsv").write_text("session_id\tage\nses-1\t70\nses-2\t72\n")
    words = ["run", str(study), str(study.parent / "out")]
    assert main([*words, "participant", "--longitudinal", "--nprocs", "1"]) == 0
    assert main([*words, "group"]) == 0
    return study, study.parent / "out"


def test_the_studys_page_links_each_persons_and_says_how_change_was_measured(finished):
    _, out = finished
    page = html.unescape((out / "group_report.html").read_text())
    for name in ("sub-1", "sub-2"):
        assert f'<a href="{name}/anat/{name}_change.html">{name}</a>' in page
    assert "visits were registered to their own mean" in page
    assert "share one intracranial volume (2 of 3 scans)" in page
    assert "in percent of the two volumes' mean" in page
    assert "new or enlarged" not in page


def test_a_lone_visit_is_a_baseline_and_shows_no_change(finished):
    _, out = finished
    two, one = ((out / f"sub-{n}/anat/sub-{n}_change.html").read_text() for n in (1, 2))
    assert "no change is measured" in one and "no change is measured" not in two
    assert "+0.00%" not in one and "Local change" not in one and "Local change" in two
    with (out / "group_change.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["name"] == "brain"]
    assert [row["years"] for row in rows] == ["0", "2", "0"]


@pytest.mark.parametrize(("age", "expected"), [("72", 0), ("73", 1), ("old", 2)])
def test_group_warns_of_dates_that_changed_since(finished, tmp_path, age, expected):
    study = shutil.copytree(finished[0].parent, tmp_path / "copy") / "study"
    sessions = study / "sub-1/sub-1_sessions.tsv"
    sessions.write_text(sessions.read_text().replace("72", age))
    notes = summarise(request_of(study)).notes
    assert len(notes) == expected
    assert not notes or notes[-1].endswith("years and rates of sub-1")


def test_a_run_that_would_part_a_persons_visits_says_so(finished):
    request = request_of(finished[0])
    assert make_plan(request).notes == []
    (note,) = make_plan(replace(request, longitudinal=False)).notes
    assert note.endswith("table of change: sub-1_ses-1, sub-1_ses-2, sub-2_ses-1")
    (note,) = make_plan(replace(request, selection=Selection(sessions=frozenset("2")))).notes
    assert note.endswith("table of change: sub-1_ses-1")


def test_group_says_when_a_later_visit_becomes_the_baseline(finished, tmp_path):
    study = shutil.copytree(finished[0].parent, tmp_path / "copy") / "study"
    shutil.rmtree(study / "sub-1/ses-1")
    (note,) = summarise(request_of(study)).notes
    assert note == "sub-1_ses-1 has no row, so change is counted from sub-1_ses-2"
