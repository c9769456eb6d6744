import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL.ImageColor import getrgb

from mrseg.report import group, outliers, palette
from mrseg.report.columns import column

MARKUP = '"></script><script>alert(1)</script><!--'
AGES = ["58,72", "n/a", "89+", "9", "fifty", "61.5", "70", "33", "45", "52", "101", "24"]


def table_rows(count):
    rng = np.random.default_rng(0)
    rows = []
    for number in range(count):
        gm, wm, csf = rng.uniform(0.9, 1.1) * rng.uniform((680, 480, 280), (720, 520, 320))
        volumes = {"GM_ml": gm, "WM_ml": wm, "CSF_ml": csf, "total_ml": gm + wm + csf}
        review = {"outlier": False, "outlier_reason": [], "result_id": f"r{number}"}
        rows.append({"scan": f"sub-{number}", **volumes, "warnings": [], **review})
    return rows


def cells(page, heading):
    index = page.locator(".long th").all_inner_texts().index(heading) + 1
    return page.locator(f".long td:nth-child({index})").all_inner_texts()


@pytest.fixture
def page(study, tab):
    lines = [f"sub-{n}\t{age}\t{'FM'[n % 2]}\n" for n, age in enumerate(AGES)]
    (study.source / "participants.tsv").write_text("participant_id\tAge\tsex\n" + "".join(lines))
    return study.open(tab)


def test_the_worst_come_first_and_sorting_is_numeric_with_gaps_last(page):
    worst_first = cells(page, "scan")
    assert worst_first[:3] == ["sub-9", "sub-4", "sub-7"]
    doubtful, outlying, fine, *_ = cells(page, "look because")
    assert "cuts off" in doubtful and outlying.startswith("outlying: low") and not fine
    ages = ["9", "24", "33", "45", "52", "58,72", "61.5", "70", "89+", "101"]
    for expected in (ages, ages[::-1]):
        page.get_by_role("button", name="Age").click()
        assert cells(page, "Age") == [*expected, "fifty", "n/a"]
    page.keyboard.press("Enter")
    assert cells(page, "scan") == worst_first
    page.get_by_role("button", name="scan", exact=True).click()
    assert cells(page, "scan") == [f"sub-{number}" for number in range(12)]


def test_the_filter_takes_names_words_and_values_and_counts(page):
    found = {
        " SUB-1 ": {1, 10, 11},
        "11": {11},  # and not the 11% of a warning
        cells(page, "GM_ml")[0][:3]: set(),
        "field CUTS": {9},
        "outlying": {4},
        "sex: f sub-1": {10},
        "age:89+": {2},
        "": set(range(12)),
    }
    for words, numbers in found.items():
        page.fill("[type=search]", words)
        assert set(cells(page, "scan")) == {f"sub-{number}" for number in numbers}
        assert page.inner_text("#scans output") == f"{len(numbers)} of 12 scans"


def test_the_table_fits_and_its_names_stay_in_view_when_it_does_not(page):
    box, name = page.locator(".long"), page.locator(".long td").first
    assert box.evaluate("box => box.scrollWidth <= box.clientWidth")
    page.get_by_label("processing").check()
    page.get_by_label("shares").check()
    left = name.bounding_box()["x"]
    assert box.evaluate("box => (box.scrollLeft = 1e4, box.scrollLeft)") > 200
    assert name.bounding_box()["x"] == left


@pytest.mark.parametrize("way", ["back", "link"])
def test_the_table_is_as_it_was_left_after_a_visit_to_a_scan(page, perfect, way):
    page.get_by_role("button", name="Age").click()
    page.fill("[type=search]", "sub-1")
    page.select_option("[name=x]", "Age")
    page.get_by_role("link", name="sub-10").click()
    assert page.inner_text("h1") == perfect.scans[0].source.name
    page.go_back() if way == "back" else page.get_by_role("link", name="study's report").click()
    assert page.input_value("[type=search]") == "sub-1"
    assert cells(page, "scan") == ["sub-11", "sub-10", "sub-1"]
    assert page.inner_text("[aria-sort=ascending]") == "Age"
    assert page.inner_text("#chosen h3") == "total_ml against Age"


def test_only_a_studys_scan_links_back(study, tab, report, visit):
    study.add("sub-1_ses-a")
    study.table()
    tab.goto((study.out / "sub-1/ses-a/anat/sub-1_ses-a_report.html").as_uri())
    tab.get_by_role("link", name="study's report").click()
    assert tab.inner_text(".found td") == "sub-1_ses-a"
    assert tab.locator(".found img").evaluate("image => image.naturalHeight") == 64
    assert visit(report).get_by_role("link").count() == 0


def test_every_scan_is_plotted_or_named_and_a_dot_leads_to_its_row(page):
    plot = page.locator("#usual figure", has_text="GM (% of total) against Age")
    assert (plot.locator("circle").count(), plot.locator(".bound").count()) == (10, 1)
    assert all(words in plot.inner_text() for words in ("sub-1 (n/a)", "(fifty)", "sub-2 (89+)"))
    ticks = [float(plot.get_by_text(t, exact=True).first.get_attribute("x")) for t in ("0", "100")]
    age = np.interp(float(plot.locator(".bound").get_attribute("cx")), ticks, (0, 100))
    assert age == pytest.approx(89)
    page.select_option("[name=y]", "CSF_ml")
    page.select_option("[name=x]", "sex")
    assert page.locator("#chosen circle").count() == 12
    assert {"F", "M", "CSF_ml"} < set(page.locator("#chosen text").all_text_contents())
    page.fill("[type=search]", "sub-1")
    page.locator("#chosen .doubtful").click()
    assert page.inner_text(".found td") == "sub-9"
    assert page.input_value("[type=search]") == ""


def test_doubtful_has_one_colour(page):
    colours = {
        page.locator(selector).first.evaluate(f"one => getComputedStyle(one).{style}")
        for selector, style in [
            ("circle.doubtful", "fill"),
            ("tr.doubtful td", "borderLeftColor"),
            ("#scans .key i", "backgroundColor"),
        ]
    }
    assert colours == {f"rgb{getrgb(palette.DOUBTFUL)}"}


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["58,72", "58,725", ">89", "≥ 90", "-.5"], [58.72, 58.725, 89, 90, -0.5]),
        (["1,234", "999", "0.5", None], [None, 999, 0.5, None]),
        (["５８．７２", "−3"], [58.72, -3]),
        (["20-25", "25-30", "7"], None),
        ([None, "n/a"], None),
    ],
)
def test_numbers_are_read_as_people_write_them(texts, numbers):
    assert column("age", texts).get("numbers") == numbers


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([3.021, 0.00345, None], ["3.02", "0.00", "n/a"]),
        ([1370.24, 9.0], ["1370.2", "9.0"]),
        ([0.0321, float("nan")], ["0.0321", "n/a"]),
        ([0.0], ["0.0"]),
    ],
)
def test_a_column_of_volumes_has_one_number_of_decimals(values, texts):
    assert column("WMH_ml", values)["texts"] == texts


def test_a_short_heading_prints_whole_beside_long_reasons(visit, printed, tmp_path):
    rows = [row | {"warnings": ["a long reason " * 20]} for row in table_rows(2)]
    visit(group.render(rows, {}, reports={}, folder=tmp_path))
    assert any(
        re.search("CSF_ml *total_ml", " ".join(text for text, *_ in s)) for s in printed()[:1]
    )


def test_a_wide_table_prints_every_number_whole_after_a_scroll(visit, printed, tmp_path):
    extra = [f"score{index}" for index in range(25)]
    rows = [
        row | {name: f"{1000 + number}.{100 + index}" for index, name in enumerate(extra)}
        for number, row in enumerate(table_rows(30))
    ]
    page = visit(group.render(rows, {}, reports={}, folder=tmp_path, participants=extra))
    page.locator(".long").evaluate("box => (box.scrollIntoView(), box.scrollTo(500, 500))")
    sheets = printed()
    words = {word for sheet in sheets for text, *_ in sheet for word in text.split()}
    assert {row[name] for row in rows for name in extra} <= words
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 900})  # A4, less its margins
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.documentElement.scrollWidth") == 700


def test_every_cell_stays_text(visit, tmp_path):
    own = {MARKUP: MARKUP, "id": "007"}
    rows = [table_rows(1)[0] | {"scan": MARKUP, "warnings": [MARKUP]} | own]
    page = visit(
        group.render(rows, {MARKUP: MARKUP}, reports={}, folder=tmp_path, participants=own)
    )
    assert page.locator("td, th").all_inner_texts().count(MARKUP) == 5
    assert cells(page, "id") == ["007"]
    page.click("#start")
    assert page.locator("#review :is(h2, .notice)").all_inner_texts() == [MARKUP] * 2
    assert "no pictures" in page.inner_text(".frames")
    assert page.locator("script").count() == 2


def test_two_thousand_scans_are_drawn_a_page_at_a_time(visit, tmp_path):
    rows = table_rows(2000)
    page = visit(group.render(rows, {}, reports={}, folder=tmp_path))
    page.locator("th button", has_text="total_ml").click()
    names = [row["scan"] for row in sorted(rows, key=lambda row: row["total_ml"])]
    assert cells(page, "scan") == names[:100]
    page.locator("#scans [data-turn='1']").click()
    assert cells(page, "scan") == names[100:200]
    page.locator("#usual circle").evaluate_all(
        """dots => dots.slice(0, 2000).sort((a, b) => b.cx.baseVal.value - a.cx.baseVal.value)[0]
            .dispatchEvent(new Event("click", {bubbles: true}))"""
    )
    assert page.inner_text(".found td") == names[-1]


def test_a_study_of_failures_has_its_page(visit, tmp_path):
    page = visit(group.render([], {"sub-99": "truncated"}, reports={}, folder=tmp_path))
    assert page.locator("#failures td").all_inner_texts() == ["sub-99", "truncated"]


def test_the_studys_methods_give_ranges_and_count_the_exceptions(study, tab):
    model = json.loads((study.out / "sub-0/anat/sub-0_dseg.json").read_text())["Model"]
    study.add("sub-0", Model=model | {"Beta": 0.25})
    study.add("sub-1", "sub-2", SkullStripped=True)
    text = study.open(tab).inner_text("#methods blockquote")
    assert "β = 0.25 to 0.4, chosen for each scan" in text
    assert re.findall(r"(\w+) \((\d+) of 12 scans\)", text) == [
        ("volume", "10"),
        ("beforehand", "2"),
    ]
    assert "Billot B" in text


@pytest.mark.parametrize("rows", [table_rows(30), table_rows(1) * 10, table_rows(3), []])
def test_ordinary_studies_have_no_outliers(rows):
    assert not any(outliers.reasons(rows))


def test_a_total_is_compared_only_with_its_own_kind():
    rows = [row | {"total_is_intracranial": n % 8 > 0} for n, row in enumerate(table_rows(16))]
    for row in rows[::8]:
        row |= {"CSF_ml": 100, "total_ml": row["GM_ml"] + row["WM_ml"] + 100}
    rows[3]["GM_ml"] /= 2
    assert [index for index, odd in enumerate(outliers.reasons(rows)) if odd] == [3]


def test_a_poor_fit_comes_first_and_a_good_one_does_not():
    (row,) = table_rows(1)
    rows = [row | {"atlas_fit": fit} for fit in (0.9, 1.0, 0.9, 0.8, 0.9)]
    assert [row["atlas_fit"] for row in outliers.worst_first(rows)] == [0.8, 0.9, 1.0, 0.9, 0.9]


def test_regions_and_lesions_sort_and_plot_and_do_not_widen_the_table(study, tab):
    for n in range(11):  # sub-11 is of a release that had neither
        regions = {"Hippocampus": 6 + n % 5 + n / 100 if n else None, "Ventricles": 20.0 + n}
        volumes = {"WMH": 30.0 - n, "WMH-deep": 1.0}
        lesions = {"VolumesMl": volumes, "Counts": {"WMH": n}, "Contrasts": ["T1w"]}
        study.add(f"sub-{n}", RegionsMl=regions | {"Subcortical-GM": 60.0}, Lesions=lesions)
    page = study.open(tab)
    assert page.locator(".long th").all_inner_texts()[-2:] == ["total_ml", "WMH_ml"]
    page.get_by_role("button", name="WMH_ml").click()
    assert cells(page, "scan") == [f"sub-{n}" for n in (*range(10, -1, -1), 11)]
    page.get_by_label("regions", exact=True).check()
    page.get_by_role("button", name="Hippocampus (ml)").click()
    assert cells(page, "scan")[:3] == ["sub-5", "sub-10", "sub-1"]
    assert cells(page, "Hippocampus (ml)")[-3:] == ["10.1", "n/a", "n/a"]
    plot = page.locator("#usual figure", has_text="Hippocampus (ml) against total_ml")
    assert plot.locator("circle").count() == 10 and "sub-0 (n/a)" in plot.inner_text()
    page.select_option("[name=y]", "Ventricles (% of total)")
    page.select_option("[name=x]", "WMH_count")
    assert page.locator("#chosen circle").count() == 11
    page.get_by_label("regions' shares").check()
    ml, total, share = (
        float(cells(page, name)[0])
        for name in ("Ventricles (ml)", "total_ml", "Ventricles (% of total)")
    )
    assert share == pytest.approx(100 * ml / total, abs=0.006)
    assert "as white matter (11 of 12 scans)" in page.inner_text("#methods")


def test_the_studys_report_does_not_wait_for_numba():
    code = "import sys, mrseg.report.group; print(*sys.modules)"
    assert "numba" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
