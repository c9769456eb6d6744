from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mrseg.report import fit, validation
from mrseg.report.charts import Series, chart, ticks
from mrseg.report.page import _ENVIRONMENT

numbers = st.floats(-1e30, 1e30)


@given(numbers, numbers)
def test_a_few_ticks_enclose_any_range(one, other):
    low, high = sorted((one, other))
    found = ticks(low, high)
    slack = 1e-6 * (found[-1] - found[0])
    assert 2 <= len(found) <= 9
    assert found[0] - slack <= low and high <= found[-1] + slack


def test_a_dot_lies_at_its_ticks():
    drawn = chart(
        "t", [Series("", [0, 4, np.nan, 10], [0, 200, 1, 500], "red", "joined")], "x", "y"
    )
    html = _ENVIRONMENT.get_template("parts.html").module.chart(drawn)
    svg = ElementTree.fromstring(html).find("svg")
    texts = {text.text: text for text in svg.iter("text")}
    _, dot, _ = svg.iter("circle")
    assert dot.get("cx") == texts["4"].get("x")
    assert float(dot.get("cy")) == pytest.approx(float(texts["200"].get("y")), abs=5)


def test_the_drawn_mixture_is_the_fitted_one(perfect):
    model, edges = perfect.model, np.linspace(0, 1200, 601)
    density = stats.norm(model.means, 50).pdf(edges[1:] - 1) * model.weights[:, None]
    assert fit.component_fractions(model, 0, edges) == pytest.approx(2 * density, abs=1e-6)


def test_whole_numbers_make_no_comb(perfect):
    drawn = fit.histogram(perfect, 0, np.repeat(np.arange(170, dtype=np.float32), 10))
    _, points = drawn.lines[0]
    assert len({height for _, height in points[3:-10]}) == 1


def test_the_validation_page_plots_each_tissue_against_noise_and_rf(visit):
    rows = [
        {"scan": f"{noise}-{rf}", "tissue": tissue, "stage": "full"}
        | {"dice": 0.99 - noise / 100 - 0.03 * (rf == 20)}
        | {"anatomy": "normal", "contrast": "T1w", "slice_mm": 1, "noise": noise, "rf": rf}
        for noise in (1, 9)
        for rf in (0, 20, 40)
        for tissue in ("GM", "WM", "CSF")
    ]
    texts = dict.fromkeys(("title", "statement", "setting"), "<b>text")
    lists = dict.fromkeys(("references", "warnings", "failures"), ["<b>text"])
    page = visit(validation.render(rows, stages=["full"], **texts, **lists))
    assert page.locator("b").count() == 0
    assert page.locator("#means td").all_inner_texts() == ["full", *["0.9300"] * 3, "0.0700"]
    lines = [one.locator("polyline").count() for one in page.locator("svg").all()]
    assert lines == [2, 2, 2, 3, 3, 3]
    titles = page.locator(".chart h3").all_inner_texts()
    assert titles[::4] == ["GM: Dice against RF", "WM: Dice against noise"]
    assert len(set(titles)) == 6
    assert "noise 9%, RF 20% (9-20), with Dice GM 0.8700" in page.inner_text("#worst")
    page.get_by_role("button", name="dice").click()
    assert page.inner_text("#scores td") == "9-20"
