"""The review, from the keyboard to the study's table."""

import json
import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from mrseg.errors import InputError
from mrseg.io import sidecar
from mrseg.io.reviews import read_marks
from mrseg.report.scan import render
from mrseg.workflows.study.review import result_id

NOTE = '=1+1 "motion"; <b>é</b>, k'
TSV = (
    "scan\treview\treview_note\tresult_id\treview_time\n"
    "sub-1\texclude\tmotion\tr1\t2030-01-01T10:00:00.000Z\n"
    "sub-2\tn/a\tn/a\tr2\tn/a\n"
)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def shown(page):
    """The frame of the scan under review, once it listens."""
    page.wait_for_function("() => review.frame.ready")
    return page.frame_locator("iframe.shown")


def name(page):
    return page.inner_text("#review h2")


def tally(page):
    return page.inner_text("#marks .tally")


def download(page, path):
    with page.expect_download() as started:
        page.locator(".download:visible").last.click()
    started.value.save_as(path)
    return started.value.suggested_filename


@pytest.fixture
def marked(study, tab):
    """sub-9 is excluded with a note, sub-4 unsure and sub-7 kept; the review is at the next."""
    study.open(tab).focus("#start")
    press(tab, "Enter", "n")
    tab.keyboard.type(NOTE)
    press(tab, "Enter", "x", "u", "K")
    return tab


def test_marks_survive_a_reload_and_a_new_report_and_join_the_table(study, marked):
    at = name(marked)
    marked.reload()
    assert (name(marked), marked.inner_text(".place")) == (at, "4 of 12")
    press(marked, "Escape")
    assert marked.inner_text(".found td") == at
    study.add("sub-12")
    study.open(marked)
    assert tally(marked) == "1 keep · 1 exclude · 1 unsure · 10 unmarked"
    assert marked.inner_text("#marks .unsaved").endswith("table: 3.")

    path = study.out / "group_review.tsv"
    assert download(marked, path) == path.name
    assert "\t\"'=1+1 " in path.read_text("utf-8") and "True\tlow " in path.read_text("utf-8")
    rows = study.table()
    decided = {scan: row["review"] for scan, row in rows.items() if row["review"] != "n/a"}
    assert decided == {"sub-9": "exclude", "sub-4": "unsure", "sub-7": "keep"}
    assert rows["sub-9"]["review_note"] == f"'{NOTE}"
    assert [scan for scan, row in rows.items() if row["outlier"] == "True"] == ["sub-4"]
    assert "low GM share (z = -" in rows["sub-4"]["outlier_reason"]

    marked.evaluate("localStorage.clear()")  # as on a colleague's computer
    marked.reload()
    assert marked.locator(".long small").first.inner_text() == NOTE
    assert marked.locator("#marks .unsaved").is_hidden()
    marked.click("#start")
    assert marked.inner_text(".place") == "4 of 13"


@pytest.mark.parametrize("downloaded", [False, True])
def test_a_mark_lapses_with_its_result_and_is_not_lost(study, marked, downloaded):
    path = study.out / "group_review.tsv"
    if downloaded:
        download(marked, path)
        marked.evaluate("localStorage.clear()")
    study.add("sub-9", Warnings=["another"])
    assert study.table()["sub-9"]["review"] == "n/a"
    assert ("review them again: sub-9\n" in study.said) == downloaded
    study.open(marked)
    assert tally(marked) == "1 keep · 1 unsure · 1 lapsed · 9 unmarked"
    marked.click("#start")
    assert f"since it was marked: exclude: {NOTE}" in marked.inner_text(".about")
    press(marked, "k")
    download(marked, path)
    assert study.table()["sub-9"]["review"] == "keep" and "lapsed" not in study.said
    marks, _ = read_marks(study.out)
    assert [mark.decision for mark in marks if mark.scan == "sub-9"] == ["keep", "exclude"]


def test_a_result_changes_with_its_regions_or_lesions_and_keeps_its_id_without_them():
    old = {"Inputs": [{"SHA256": "ab"}], "VolumesMl": {"GM": 1.5, "total": 3.0}}
    assert result_id(old) == result_id(old | {"RegionsMl": {}, "Lesions": None}) == "rac1f6a2692d4"
    changes = [
        {},
        *({"RegionsMl": {"Hippocampus": ml, "Ventricles": 9.0}} for ml in (7.0, 7.1, None)),
        *(
            {"Lesions": {"VolumesMl": {"WMH": ml}, "Counts": {"WMH": count}}}
            for ml, count in ((1.0, 1), (1.1, 1), (1.0, 2))
        ),
    ]
    assert len({result_id(old | change) for change in changes}) == len(changes)


def test_the_chosen_section_stays_in_view_from_scan_to_scan(study, head_result, tab):
    record = json.loads(sidecar.to_json(head_result.contents().record))
    study.add(*(f"sub-{n}" for n in range(12)), **{k: record[k] for k in ("RegionsMl", "Lesions")})
    html = render(head_result.segmentation)
    for path in study.out.rglob("sub-*_report.html"):
        path.write_text(html, "utf-8")
    study.open(tab).click("#start")
    for key, wanted, other in (("3", "#lesions", "#outlines"), ("1", "#outlines", "#lesions")):
        for keys in ([key], ["k"], ["k", "k", "k"]):
            press(tab, *keys)
            expect(shown(tab).locator(f"{wanted} figure").first).to_be_in_viewport()
            expect(shown(tab).locator(f"{other} figure").first).not_to_be_in_viewport()


def test_a_report_on_some_subjects_keeps_the_others_marks(study, marked):
    path = study.out / "group_review.tsv"
    download(marked, path)
    marked.evaluate("localStorage.clear()")
    download(study.open(marked, "--participant-label", "1"), path)
    assert "warning" not in study.said.replace("with warnings", "")
    assert study.table()["sub-9"]["review"] == "exclude"
    (study.source / "sub-9/anat/sub-9_T1w.nii.gz").unlink()
    study.table()
    assert "Marked, but with no row: sub-9" in study.said


def test_the_later_of_the_file_and_the_browser_wins(study, marked):
    path = study.out / "group_review.tsv"
    download(marked, path)
    path.write_text(path.read_text("utf-8").replace("\tunsure", "\tKeep"), "utf-8")
    press(marked, "ArrowLeft", "c")
    assert tally(study.open(marked)) == "1 keep · 1 exclude · 10 unmarked"
    download(marked, study.out / "group_review (1).tsv")
    rows = study.table()
    assert (rows["sub-4"]["review"], rows["sub-7"]["review"]) == ("keep", "n/a")
    assert "sub-7 (keep, then none)" in study.said


def test_backspace_undoes_the_marks_of_stray_letters(marked):
    press(marked, "ArrowLeft", "ArrowLeft", "s", "k", "u", "l", "l")
    assert marked.inner_text(".last") == "sub-7: unsure."
    press(marked, "Backspace")
    assert (name(marked), marked.inner_text("[aria-pressed=true]")) == ("sub-7", "Keep K")
    press(marked, "Backspace")
    assert (name(marked), marked.inner_text("[aria-pressed=true]")) == ("sub-4", "Unsure U")


def test_two_tabs_and_a_moved_folder_share_their_marks(study, marked):
    other = marked.context.new_page()
    other.goto(marked.url)
    press(other, "k")
    marked.wait_for_function("() => document.querySelector('.tally').innerText.includes('2 keep')")
    press(marked, "ArrowRight", "u")
    study.out = study.out.rename(study.out.with_name("moved"))
    assert tally(study.open(marked)) == "2 keep · 1 exclude · 2 unsure · 7 unmarked"


def test_the_keyboard_works_from_inside_the_pictures(study, tab):
    study.open(tab).click("#start")
    assert shown(tab).locator("#outlines .panel img").first.bounding_box()["width"] > 180
    press(tab, "z")
    viewer = shown(tab).locator("#viewer")
    viewer.wait_for()
    press(tab, "ArrowRight", "f")
    assert "(2 of 14)" in viewer.inner_text()
    press(tab, "Escape", "ArrowRight")
    tab.get_by_role("heading", name="sub-4").wait_for()
    shown(tab).locator("#outlines.filled").wait_for()
    shown(tab).locator("#outlines figure").first.click()
    press(tab, "x")
    tab.get_by_role("heading", name="sub-7").wait_for()
    for _ in range(3):
        tab.keyboard.down("k")
    assert tally(tab) == "1 keep · 1 exclude · 10 unmarked"
    assert tab.locator("iframe").count() == 3


def test_a_report_of_an_earlier_release_does_not_keep_the_keyboard(study, tab):
    (study.out / "sub-9/anat/sub-9_report.html").write_text("<html><p>pictures</p></html>")
    study.open(tab).click("#start")
    tab.frame_locator("iframe.shown").get_by_text("pictures").click()
    tab.wait_for_function("() => document.activeElement.localName === 'aside'")
    press(tab, "x")
    assert name(tab) == "sub-4"


def test_a_row_reviews_the_filtered_table_and_back_returns_to_it(study, tab):
    study.open(tab).get_by_role("button", name="scan", exact=True).click()
    tab.fill("[type=search]", "sub-1 review:unmarked")
    tab.locator(".long td button").nth(1).click()
    assert (name(tab), tab.inner_text(".place")) == ("sub-10", "2 of 3")
    press(tab, "k", "k")
    assert "last scan" in tab.inner_text(".last")
    tab.go_back()
    tab.locator("#review").wait_for(state="hidden")
    assert tab.input_value("[type=search]") == "sub-1 review:unmarked"
    assert tab.locator(".long td:first-child").all_inner_texts() == ["sub-1"]


def test_a_browser_that_cannot_store_marks_says_so_and_still_downloads(study, tab):
    tab.add_init_script("Storage.prototype.setItem = key => { if (/mark/.test(key)) throw key }")
    study.open(tab).click("#start")
    press(tab, "x")
    assert "cannot store" in tab.inner_text("#review .unsaved")
    download(tab, study.out / "group_review.tsv")
    assert study.table()["sub-9"]["review"] == "exclude"


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        (".tsv", "\ufeffOur review\r\n" + TSV.replace("\n", "\r\n\t\t\r\n")),
        (" (2).csv", TSV.replace("\t", ";").replace("n/a", "")),
        (".tsv", TSV.replace("exclude", " Exclude ").replace("review_note", "Review Note")),
        (".tsv", TSV.replace("T10:00:00.000Z", " 10:00:00")),
    ],
)
def test_marks_are_the_same_however_the_file_was_saved(tmp_path, ending, text):
    (tmp_path / f"group_review{ending}").write_text(text, "utf-8", newline="")
    (mark,), notes = read_marks(tmp_path)
    assert (mark.scan, mark.result, mark.decision, mark.note) == (
        "sub-1",
        "r1",
        "exclude",
        "motion",
    )
    assert (mark.time, notes) == (1_893_492_000_000, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TSV.replace("exclude", "drop"), "line 2: review is 'drop'"),
        (TSV.replace("result_id", "id"), "no result_id column"),
        (TSV.replace("r1", ""), "line 2: a mark needs its scan and result_id"),
        (TSV.replace("2030-01-01T", "1/1/30 "), "line 2: review_time is"),
        (TSV + TSV.splitlines()[1].replace("exclude", "keep"), "line 4: marks sub-1 otherwise"),
    ],
)
def test_marks_that_could_be_misread_are_refused(tmp_path, text, cause):
    (tmp_path / "group_review.tsv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_marks(tmp_path)


def test_a_typed_mark_counts_from_when_its_file_was_saved(tmp_path):
    path = tmp_path / "group_review.tsv"
    path.write_text(TSV.replace("sub-2\tn/a", "sub-2\tkeep"))
    os.utime(path, (0, 2e9))
    (tmp_path / "group_review.xlsx").touch()
    (typed, _), (note,) = read_marks(tmp_path)
    assert (typed.scan, typed.time) == ("sub-2", 2e12) and "xlsx: is not read" in note


def test_a_faulty_file_stops_group_and_changes_nothing(study):
    study.table()
    (study.out / "group_review.tsv").write_text(TSV.replace("exclude", "drop"))
    before = list(map(Path.read_bytes, sorted(study.out.glob("group_*"))))
    assert study.run("--overwrite") == 3
    assert list(map(Path.read_bytes, sorted(study.out.glob("group_*")))) == before
