"""What `mrseg.longitudinal` finds in three simulated visits."""

import csv
import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from mrseg.core.volume import apply_affine
from mrseg.io.transforms import load_transform


def percent(found, name):
    return [row.change_percent for row in found.of(name)]


def sidecars(found):
    return [json.loads(files["sidecar"].read_text()) for files in found.visits.values()]


def test_dates_set_the_order_and_namesakes_keep_their_own_results(three_visits):
    found, truths = three_visits
    assert list(found.visits) == list(truths) == ["first_p", "rescan_p", "later_p"]
    assert [row.years for row in found.of("GM")] == pytest.approx([0, 31 / 365.25, 731 / 365.25])
    assert len({each["Inputs"][0]["SHA256"] for each in sidecars(found)}) == 3
    assert not [path for path in found.files["change"].parent.iterdir() if path.is_dir()]


def test_a_rescan_at_another_scale_shows_no_change_and_says_so(three_visits):
    found, _ = three_visits
    first, rescan, _ = (each["Longitudinal"]["Drift"] for each in sidecars(found))
    assert rescan / first == pytest.approx(1.01**3, abs=0.002)
    assert abs(percent(found, "brain")[1]) < 0.2
    assert np.abs(percent(found, "total")).max() < 0.005
    assert np.abs(percent(found, "Intracranial")).max() < 0.005
    assert [text for text in found.warnings if "more in rescan_p" in text]


def test_thinning_is_recovered(three_visits):
    found, truths = three_visits
    before, _, after = (each["GM"] for each in truths.values())
    last = found.of("GM")[-1]
    assert last.change_percent == pytest.approx(200 * (after - before) / (after + before), rel=0.25)
    assert last.change_percent_per_year == pytest.approx(last.change_percent / last.years)
    assert percent(found, "Cerebral-Cortex")[-1] < -1.4


def test_the_table_holds_each_visits_own_volumes(three_visits):
    found, _ = three_visits
    with found.files["change"].open() as file:
        rows = {(r["visit"], r["kind"], r["name"]): r for r in csv.DictReader(file, delimiter="\t")}
    for (visit, files), record in zip(found.visits.items(), sidecars(found), strict=True):
        grey = nib.load(files["probseg_GM"])
        ml = grey.get_fdata().sum() * np.prod(grey.header.get_zooms()) / 1000
        assert float(rows[visit, "tissue", "GM"]["volume_ml"]) == pytest.approx(
            ml / record["Longitudinal"]["Drift"], rel=1e-5
        )
        assert float(rows[visit, "region", "Hippocampus"]["volume_ml"]) == pytest.approx(
            record["RegionsMl"]["Hippocampus"], rel=1e-5
        )
    assert rows["first_p", "tissue", "GM"]["change_ml_per_year"] == "n/a"


def test_new_and_enlarged_lesions_are_told_apart_and_a_rescan_has_none(three_visits):
    found, _ = three_visits
    rescan, later = found.lesions
    assert rescan == ("rescan_p", "first_p", 0, 0, 0, 0)
    assert (later.since, later.new_count, later.enlarged_count) == ("rescan_p", 1, 1)
    assert 0.5 < later.new_ml < 1.6  # about 1.1 were planted
    image = nib.load(found.visits["later_p"]["growth"])
    new, enlarged = (
        apply_affine(image.affine, np.argwhere(image.get_fdata() == code).T).mean(axis=1)
        for code in (1, 2)
    )
    assert 40 < new[0] - enlarged[0] < 60


def test_the_map_is_flat_for_a_rescan_and_the_transforms_lay_the_visits_on_it(three_visits):
    found, _ = three_visits
    template = nib.load(found.files["template"])
    local = nib.load(found.visits["rescan_p"]["change"])
    assert "change" not in found.visits["first_p"]
    assert np.array_equal(local.affine, template.affine)
    inside = local.get_fdata() != 0
    assert abs(local.get_fdata()[inside].mean()) < 0.3  # and not the 3% of the scale
    points = apply_affine(template.affine, np.argwhere(inside).T)
    for files in found.visits.values():
        scan = nib.load(files["preproc_0"])
        at = apply_affine(np.linalg.inv(scan.affine), load_transform(files["midway_xfm"])(points))
        values = scan.get_fdata()[*np.rint(at).astype(int)]
        assert np.corrcoef(values, template.get_fdata()[inside])[0, 1] > 0.85


def test_the_page_flips_between_the_visits_and_keeps_a_name_as_text(three_visits):
    program = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=program).new_page()
        tab.goto(three_visits[0].files["report"].as_uri())

        def shown():
            return tab.locator("#flip img:visible").evaluate_all("all => all.map(i => i.src)")

        assert tab.inner_text("h1") == "<b>&p"
        later = shown()
        assert len(later) == tab.locator("#flip figure").count() == 20
        tab.keyboard.press("ArrowRight")
        assert tab.inner_text("[aria-pressed=true]") == "first_p"
        assert len(shown()) == 20 and not set(shown()) & set(later)
        tab.click("text=later_p (+2.00 years)")
        assert shown() == later
