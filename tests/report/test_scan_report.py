import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL.ImageColor import getrgb
from scipy import ndimage

from mrseg.core.atlas import Tissue
from mrseg.core.results import LESION_LABEL
from mrseg.core.transform import Transform
from mrseg.core.volume import Scan, Volume
from mrseg.io import sidecar
from mrseg.options import Options
from mrseg.report import methods, metrics, palette, slices, standard
from mrseg.report.figure import plot
from mrseg.report.outlines import Layer, trace
from mrseg.report.scan import render, render_inline

MARKUP = '<img src=x onerror="alert(1)"> & </title>'


def with_scan(result, data=None, affine=None, **source):
    old = result.scans[0]
    scan = Scan(
        old.data if data is None else data,
        old.affine if affine is None else affine,
        source=replace(old.source, **source),
    )
    return replace(result, scans=(scan,))


def without_atlas(result):
    return replace(result, atlas=None, to_atlas=None)


def test_a_real_result_shows_every_section_and_picture(head_result, visit):
    html = render(head_result.segmentation)
    assert len(html.encode()) < 2e6
    page = visit(html)
    sections = page.eval_on_selector_all("section", "all => all.map(one => one.id)")
    assert sections == [
        "outlines",
        "regions",
        "lesions",
        "maps",
        "bias",
        "atlas",
        "standard",
        "model",
        "figures",
        "methods",
    ]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    assert page.locator("#model svg").count() == 2
    assert f"{head_result.volumes['GM']:.1f}" in page.inner_text(".figures")
    assert "not for diagnosis" in page.inner_text("footer")


def test_each_switch_changes_its_own_outline(report, visit):
    page = visit(report)
    gallery = page.locator("#outlines")
    first = gallery.locator("figure").nth(2)
    pictures = [first.screenshot()]
    for name in ("filled", "filled", "hide all", "hide all", "mask", "WM", "GM", "CSF"):
        gallery.get_by_label(name).click()
        pictures.append(first.screenshot())
    assert pictures[0] == pictures[2] == pictures[4] and pictures[3] == pictures[-1]
    assert len(set(pictures)) == 6
    assert page.locator("#atlas path[hidden]").count() == 0


@pytest.mark.parametrize("window", [(1300, 600), (500, 900)])
def test_the_keyboard_enlarges_a_slice_to_fit_the_window_and_steps_on(report, visit, window):
    page = visit(report)
    page.set_viewport_size(dict(zip(("width", "height"), window, strict=True)))
    figures = page.locator("#outlines .panel figure")
    figures.nth(2).focus()
    small = figures.nth(2).bounding_box()
    page.keyboard.press("Enter")
    large = page.locator("#viewer img").bounding_box()
    assert figures.nth(2).bounding_box() == small
    assert large["x"] + large["width"] <= window[0] and large["y"] + large["height"] <= window[1]
    assert min(large["x"], large["y"]) >= 0
    assert max(large["width"] / window[0], large["height"] / window[1]) > 0.8
    shape = pytest.approx(small["width"] / small["height"], rel=0.02)
    assert large["width"] / large["height"] == shape
    for key, index in (("ArrowRight", 3), ("ArrowDown", 8), ("ArrowLeft", 7)):
        page.keyboard.press(key)
        assert page.get_attribute("#viewer img", "src") == figures.nth(index).locator(
            "img"
        ).get_attribute("src")
    assert re.search(r"Coronal slice, y = -?\d+ mm \(8 of 14\)", page.inner_text("#viewer output"))
    page.locator("#viewer").get_by_label("GM").uncheck()
    assert page.locator("#viewer path[data-layer=GM]").is_hidden()
    page.keyboard.press("Escape")
    assert page.locator("#viewer").count() == 0
    assert figures.nth(7).evaluate("figure => figure === document.activeElement")
    assert not page.locator("#outlines").get_by_label("GM").is_checked()


def test_z_enlarges_the_slice_that_was_scrolled_to(report, visit):
    page = visit(report)
    page.locator("#outlines figure").first.focus()
    page.locator("#bias").evaluate("section => section.scrollIntoView()")
    page.keyboard.press("z")
    assert page.inner_text("#viewer output").startswith("T1w before: Axial")


def test_outlines_are_thinner_than_dura(report, visit):
    page = visit(report)
    page.locator("#outlines figure").first.click()
    in_mm = """figure => parseFloat(getComputedStyle(figure.querySelector("path")).strokeWidth)
        * figure.style.getPropertyValue("--width") / figure.offsetWidth"""
    assert page.locator("#outlines .panel figure").first.evaluate(in_mm) < 0.6
    assert page.locator("#viewer figure").evaluate(in_mm) < 0.3


def test_switches_and_outlines_agree_after_back(report, visit):
    page = visit(report)
    for name in ("GM", "filled"):
        page.locator("#outlines").get_by_label(name).click()
    page.goto("about:blank")
    page.go_back()
    assert not page.locator("#outlines").get_by_label("GM").is_checked()
    assert page.locator("#outlines").get_by_label("filled").is_checked()
    assert page.locator("#outlines [data-layer=GM]:visible").count() == 0
    white = page.locator("#outlines [data-layer=WM]:visible").first
    assert white.evaluate("path => getComputedStyle(path).fill") != "none"


def test_a_scroll_does_not_move_the_switches_on_paper(report, visit, printed):
    page = visit(report)
    unscrolled = printed()
    assert any("atlas edge" in text for sheet in unscrolled for text, *_ in sheet)
    for gallery in ("#outlines", "#atlas"):
        page.locator(f"{gallery} .panels").evaluate("row => row.scrollIntoView()")
        page.evaluate("scrollBy(0, 150)")
        assert printed() == unscrolled


def test_a_slices_position_is_in_the_scans_millimetres(perfect):
    points = perfect.scans[0].grid.points()
    for view in slices.Frame(perfect).central:
        letter, mm = re.fullmatch(r"(.) = (.+) mm", view.position).groups()
        across = view.take(points["xyz".index(letter)])
        assert np.ptp(across) < 1e-3 and float(mm) == pytest.approx(across.mean(), abs=0.5)


def test_each_metric_has_its_normal_range():
    table = metrics.table("Value", dict.fromkeys(metrics.MEANINGS, 0.0))
    assert all(re.search(r"\d", normal) for _, _, normal, _ in table.rows)


def test_warnings_come_first_and_text_stays_text(perfect, visit):
    doubtful = replace(with_scan(perfect, name=MARKUP, notes=(MARKUP,)), warnings=(MARKUP,))
    page = visit(render(doubtful))
    assert page.inner_text("h1") == MARKUP
    assert page.inner_text("main > :first-child li") == MARKUP
    assert page.locator("img[src=x]").count() == 0
    assert "<img src=x" not in render_inline(doubtful)


def test_thick_slices_are_drawn_in_true_proportions(perfect, visit):
    stretched = with_scan(perfect, affine=perfect.scans[0].affine @ np.diag([1, 1, 2, 1]))
    page = visit(render(without_atlas(stretched)))
    box = page.locator("#outlines img[alt='Coronal slice']").first.bounding_box()
    width, _, height = (np.ptp(np.nonzero(perfect.mask), axis=1) + 1) * (3, 3, 6) + 12
    assert box["height"] / box["width"] == pytest.approx(height / width, rel=0.02)


def test_left_is_on_the_left_and_up_is_up(perfect):
    shape = perfect.mask.shape
    rightward, forward, upward = np.indices(shape).astype(np.float32)
    expected = [(rightward, forward, "LR"), (rightward, upward, "LR"), (forward, upward, "PA")]
    for view, (across, up, sides) in zip(slices.Frame(perfect).central, expected, strict=True):
        assert view.sides == sides
        assert (np.diff(view.take(across), axis=1) == 1).all()
        assert (np.diff(view.take(up), axis=0) == -1).all()


def test_a_file_with_no_orientation_gets_no_sides(perfect):
    assert 'class="left">L<' in render(perfect)
    unknown = render(with_scan(perfect, oriented=False))
    assert 'class="left"' not in unknown and "Axial" not in unknown


def test_nothing_away_from_the_brain_reaches_any_picture(perfect):
    far = ndimage.distance_transform_edt(~perfect.mask, 3.0) > slices.MARGIN_MM
    altered = with_scan(perfect, np.where(far, 777, perfect.scans[0].data))
    assert render(altered) == render(perfect)
    assert render_inline(altered) == render_inline(perfect)


def test_a_mask_of_the_whole_head_still_shows_no_face(perfect):
    loose = replace(perfect, mask=np.ones_like(perfect.mask))
    distance = ndimage.distance_transform_edt(~perfect.mask, 3.0)
    for view in slices.Frame(loose).central:
        assert view.take(distance)[view.visible()].max() < 20
    for view in standard.central(slices.Frame(loose)):
        assert view.take(distance)[view.visible()].max() < 20
    assert "Look for a face" in render(without_atlas(loose))


def test_the_warped_scan_is_drawn_only_in_its_mask_and_matches_the_template(perfect):
    frame = slices.Frame(perfect)
    for view in standard.central(frame):
        shown = view.visible()
        assert view.take(perfect.mask)[shown].all()
        template = view.from_atlas(frame.atlas.templates["T1w"])
        assert np.corrcoef(view.corrected()[shown], template[shown])[0, 1] > 0.7
    assert "Jacobian" in render(perfect)


def test_the_jacobian_is_the_scans_volume_over_the_atlass_without_the_affine(perfect):
    grid = perfect.atlas.grid
    swelling = Transform(displacement=Volume(0.1 * grid.points(), grid.affine))
    from_atlas = swelling.then(perfect.to_atlas.linear.inverse())
    for view in standard.central(slices.Frame(replace(perfect, to_atlas=from_atlas.inverse()))):
        np.testing.assert_allclose(np.median(view.jacobian()), 1.1**3, rtol=1e-3)


@pytest.mark.parametrize("spacing", [(1.7, 3.1, 4.3), (0.001, 0.002, 0.005)])
def test_pictures_reach_exactly_to_a_margin_that_suits_the_size(perfect, spacing):
    uneven = with_scan(perfect, affine=np.diag([*spacing, 1]))
    for view in slices.Frame(without_atlas(uneven)).central:
        distance = ndimage.distance_transform_edt(~view.take(perfect.mask), view.pixel_mm)
        assert np.array_equal(view.visible(), distance <= view.frame.margin_mm)
        assert view.frame.margin_mm < view.frame.longest_mm / 25


def test_a_lesion_has_its_own_outline_and_volume(perfect, with_volumes):
    lesion = np.zeros_like(perfect.mask)
    lesion[24:36, 30:42, 24:40] = True
    injured = with_volumes(
        perfect,
        {"lesion": 62.2, **perfect.volumes_ml},
        fractions={name: share * ~lesion for name, share in perfect.fractions.items()},
        labels=np.where(lesion, LESION_LABEL, perfect.labels),
    )
    view = slices.Frame(injured).central[0]
    assert view.take(lesion).any() and np.array_equal(view.fractions()["lesion"], view.take(lesion))
    assert 'data-layer="lesion"' in render(injured)


def test_filled_outlines_cover_their_own_voxels(perfect, report, visit):
    labels = slices.Frame(perfect).cut(2, [0.52])[0].take(perfect.labels)
    inside = """(path, [rows, columns]) => Array.from({length: rows * columns}, (_, n) =>
        path.isPointInFill(new DOMPoint(1000 * (n % columns + 0.5) / columns,
            1000 * (Math.floor(n / columns) + 0.5) / rows)))"""
    figure = visit(report).locator("#outlines figure").nth(2)
    regions = {name: labels == code for name, code in perfect.codes.items()} | {"mask": labels > 0}
    for name, region in regions.items():
        drawn = figure.locator(f"[data-layer={name}]").evaluate(inside, labels.shape)
        assert np.mean(np.reshape(drawn, labels.shape) != region) < 0.003


def test_the_outlines_of_noise_are_bounded_in_size():
    noise = np.random.default_rng(0).dirichlet([0.2] * 3, (400, 350)).transpose(2, 0, 1)
    overlay = [(Layer("", ""), each) for each in noise]
    assert 20e3 < sum(len(line.path) for line in trace(overlay, np.ones((400, 350), bool))) < 80e3


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_any_intensity_scale_is_drawn(perfect, scale):
    model = replace(
        perfect.model,
        means=perfect.model.means * scale,
        covariances=perfect.model.covariances * scale**2,
    )
    scaled = replace(with_scan(perfect, perfect.scans[0].data * scale), model=model)
    assert "fitted mixture" in render(scaled)


def test_many_unnamed_classes_and_scans_stay_under_the_size_limit(perfect, with_volumes):
    rng = np.random.default_rng(0)
    count, channels = 30, 8
    labels = (rng.integers(1, count + 1, perfect.mask.shape) * perfect.mask).astype(np.uint8)
    codes = {f"class{code}": code for code in range(1, count + 1)}
    means = rng.uniform(200, 1000, (count, channels))
    model = replace(
        perfect.model,
        means=means,
        class_means=means,
        covariances=np.tile(900 * np.eye(channels), (count, 1, 1)),
        weights=np.full(count, 1 / count),
        fractions=np.eye(count),
        noise=np.ones(channels),
    )
    crowded = with_volumes(
        perfect,
        dict.fromkeys(codes, 1.0) | {"total": 30.0},
        scans=perfect.scans * channels,
        fields=perfect.fields * channels,
        contrasts=("T1w",) * channels,
        registration=replace(perfect.registration, alignments=(Transform(),) * channels),
        fractions={name: (labels == code).astype(np.float32) for name, code in codes.items()},
        labels=labels,
        tissues=tuple(Tissue(*each) for each in codes.items()),
        atlas=None,
        to_atlas=None,
        model=model,
    )
    html = render(crowded)
    assert "30 unnamed" in html and len(html.encode()) < 2e6


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({}, ["variational Bayes", "over 6 neighbours", "degree 3", "ICBM152"], ["Student"]),
        ({}, ["(Billot et al., 2023)", "(Vercauteren et al., 2009)", "intracranial"], ["explain"]),
        ({"mask": "m.nii"}, [], ["intracranial"]),
        ({}, ["degree 3 (chosen for this scan)", "0.4, chosen for this scan"], ["scans"]),
        ({"beta": 0.4, "bias_degree": 3}, ["(β = 0.4)"], ["chosen"]),
        ({"model": "em", "connectivity": 26}, ["maximum-likelihood", "26"], ["variational"]),
        ({"spatial": "graphcut"}, ["alpha-expansion"], ["Ambroise", "partial-volume fractions"]),
        ({"spatial": "none", "no_denoise": True}, ["No neighbourhood"], ["Markov", "denoised"]),
        ({"student_t": True, "mask": "m.nii"}, ["Student-t", "supplied mask"], ["Gaussian"]),
        ({"atlas": "own", "init": "kmeans"}, ["custom atlas", "k-means++"], ["Fonov", "Billot"]),
    ],
)
def test_methods_are_true_to_the_options(perfect, options, said, unsaid):
    atlas = replace(perfect.atlas, bundled="atlas" not in options)
    result = replace(perfect, options=Options(**options), atlas=atlas, mask_given="mask" in options)
    text, works = methods.describe([methods.Method.of_result(result)])
    assert all(words in text for words in said)
    assert not any(words in text for words in unsaid)
    assert len(works) == len(set(re.findall(r"\((\D+, \d{4})\)", text)))


def test_a_sidecar_tells_of_the_same_methods_as_its_result(head_result):
    record = json.loads(sidecar.to_json(head_result.contents().record))
    told = methods.Method.of_sidecar(record), methods.Method.of_result(head_result.segmentation)
    assert methods.describe(told[:1]) == methods.describe(told[1:])


def test_plot_has_three_planes_in_millimetres(perfect):
    from matplotlib import pyplot

    figure = plot(perfect)
    figure.canvas.draw()
    pyplot.close(figure)
    assert [len(axes.images) for axes in figure.axes] == [1] * 6
    assert 120 < figure.axes[0].get_xlim()[1] < 170
    assert figure.legends[0].texts[0].get_text() == f"GM {perfect.volumes_ml['GM']:.1f} ml"


def test_the_volumes_of_a_small_brain_keep_their_digits(perfect, with_volumes):
    mouse = with_volumes(perfect, {"GM": 0.2468, "WM": 0.1, "CSF": 0.0321, "total": 0.3789})
    for html in (render(mouse), render_inline(mouse)):
        assert re.search(r"0\.0321 (<small>)?ml", html)


def test_an_atlass_own_classes_do_not_look_like_wm_or_csf():
    colours = palette.class_colours(["left", "right", "cerebellum", "nuclei", "WM", "CSF"])
    rgb = np.array([getrgb(colour) for colour in colours.values()])
    assert np.linalg.norm(rgb[:4, None] - rgb[4:], axis=2).min() > 80


def test_the_report_imports_nothing_slow():
    code = "import sys, mrseg.report.scan; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "scipy.ndimage"} & set(modules)
