"""The pieces of the longitudinal method, each against what is known of it."""

import math
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mrseg.core.resample import resample
from mrseg.core.shelf import Shelf
from mrseg.core.transform import Transform
from mrseg.core.volume import Grid, Volume, apply_affine
from mrseg.errors import InputError
from mrseg.io import dates, names
from mrseg.io.atlases import load_atlas
from mrseg.measures.protocols import Protocol, differences
from mrseg.measures.same_person import cut_short
from mrseg.registration.midspace import MidSpace, sketch
from mrseg.segmentation.matching import _ChannelMatch


@given(st.integers(0, 2**16))
def test_cubic_interpolation_is_keys_kernel(seed):
    random = np.random.default_rng(seed)
    data, place = random.normal(size=(5, 6, 7)), random.uniform(0, (4, 5, 6))

    def keys(x):
        near, far = 1.5 * x**3 - 2.5 * x**2 + 1, -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2
        return np.where(x < 1, near, far * (x < 2))

    weights = [
        keys(np.abs(np.arange(-2, n + 2) - at)) for n, at in zip(data.shape, place, strict=True)
    ]
    expected = np.einsum("i,j,k,ijk", *weights, np.pad(data, 2, "edge"))
    point = Grid((1, 1, 1), np.vstack([np.column_stack([np.eye(3), place]), [0, 0, 0, 1]]))
    found = resample(Volume(data, np.eye(4)), point, cubic=True).item()
    assert found == pytest.approx(expected, abs=1e-5)


def test_the_mid_space_favours_no_visit_and_finds_a_swelling(head, tmp_path):
    scan, atlas = head.scans[0], load_atlas()
    moved = np.eye(4)
    moved[:3] = np.column_stack([Rotation.from_rotvec([0.1, -0.05, 0.08]).as_matrix(), [9, -4, 6]])
    centre = head.to_atlas.inverse()(np.array([[0.0], [-15], [15]]))[:, 0]
    arms = (scan.grid.points().T - centre).T
    inwards = -0.05 * arms * np.exp(-(arms**2).sum(0) / 2 / 20**2)
    swollen = resample(
        scan, scan.grid, Transform(displacement=Volume(inwards, scan.affine)), cubic=True
    )
    scans = [scan, Volume(3 * swollen * np.exp(arms[1] / 400), moved @ scan.affine)]
    wrong = np.eye(4)
    wrong[:3, 3] = 3  # the atlas's affine is only a start
    to_atlas = [head.to_atlas.affine, wrong @ head.to_atlas.affine @ np.linalg.inv(moved)]
    sketches, warps = Shelf(tmp_path), Shelf(tmp_path)
    for key, each in enumerate(scans):
        for mm, level in sketch(each, None).items():
            sketches[key, mm] = level

    found = []
    for order in ((0, 1), (1, 0)):
        grids, affines = {k: scans[k].grid for k in order}, {k: to_atlas[k] for k in order}
        space, poses = MidSpace.of(sketches, grids, affines, atlas)
        found.append(space.aligned(poses))
    assert np.allclose(found[0][1], found[1][1], atol=1e-3)
    poses = found[0]
    there = apply_affine(poses[1] @ np.linalg.inv(poses[0]), centre)
    assert np.linalg.norm(there - apply_affine(moved, centre)) < 0.15
    turns = [Rotation.from_matrix(poses[key][:3, :3]).as_rotvec() for key in (0, 1)]
    assert np.allclose(turns[0], -turns[1], atol=0.01)

    space.deform(poses, warps)
    grid = warps[0].displacement.grid
    near = (
        np.linalg.norm(grid.points().T - apply_affine(np.linalg.inv(poses[0]), centre), axis=-1).T
        < 15
    )
    first, second = (warps[key].jacobian(grid)[near].mean() for key in (0, 1))
    true = 1 / Transform(displacement=Volume(inwards, scan.affine)).jacobian(scan.grid)
    assert second / first - 1 == pytest.approx(
        true[np.linalg.norm(arms, axis=0) < 15].mean() - 1, rel=0.25
    )
    assert first * second == pytest.approx(1, abs=0.02)


def test_matching_recovers_a_field_a_contrast_and_a_blur():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 60, 60)), 3)
    labels = np.digitize(noise / noise.std(), (-0.6, 0.3))
    near = ndimage.gaussian_filter(np.float32([labels == n for n in range(3)]), (0, 0.8, 0.8, 0.8))
    levels, grid = np.array([0.3, 0.9, 1.3]), Grid(labels.shape, np.diag([2.0, 2, 2, 1]))
    wanted = np.tensordot(levels, near, 1).astype(np.float32)
    x, y, _ = np.indices(labels.shape) / 60
    field = np.exp(0.3 * x + 0.04 * np.sin(12 * y))  # no polynomial of low degree
    own = ndimage.convolve1d(np.interp(wanted, levels, (0.36, 0.93, 1.3)), [0.1, 0.8, 0.1], 2)
    at = np.indices((28, 28, 28)).reshape(3, -1) * 2 + 2
    slopes = 2 * np.array(np.gradient(wanted))[:, *at]
    sites = np.vstack([near[:, *at] ** 4, np.ones(at.shape[1], np.float32)])
    match = _ChannelMatch(np.float32(own * field), grid, at, wanted[*at], slopes, sites, levels, 4)
    match.fit()
    found = match.own(levels)  # the gain may take any common factor
    assert found * 1.3 / found[2] == pytest.approx((0.36, 0.93, 1.3), abs=0.005)
    assert match.blur == pytest.approx((0, 0, -0.11), abs=0.03)
    assert np.log(match.gain / field[*at]).std() < 0.008


USUAL = Protocol(
    np.ones(3), 0.3, 0.1, 0.0, 1.0, False, 1.0, {"EchoTime": 0.003, "Manufacturer": "GE"}
)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"spacing": np.array([1, 1, 1.2])}, "1 x 1 x 1.2 mm in b"),
        ({"contrast": 0.33}, "10% higher in b"),
        ({"noise": 0.2}, "b is much noisier"),
        ({"sharpness": -0.1}, "b is more blurred"),
        ({"drift": 0.98}, "2.0% more in a"),
        ({"stripped": True}, "b was stripped"),
        ({"has_lesion": True}, "b has a lesion mask and a has none"),
        ({"coverage": 0.97}, "b misses 3%"),
        ({"stated": {"EchoTime": 0.004}}, "EchoTime differs (0.003 in a, 0.004 in b)"),
        ({"contrast": 0.31, "stated": {"EchoTime": 0.00301, "Manufacturer": "ge "}}, None),
    ],
)
def test_a_difference_of_protocol_is_named(changes, words):
    found = list(differences({"a": USUAL, "b": replace(USUAL, **changes)}))
    assert [words in each for each in found] == [True] * bool(words)


def test_only_a_visit_that_most_outdo_is_cut_short():
    labels = dict(enumerate("abc"))
    assert list(cut_short({0: 1.0, 1: 0.9, 2: 0.99}, labels)) == [1]
    assert not cut_short({0: 1.0, 1: 0.9}, labels)


@given(
    st.lists(st.dates(date(1900, 1, 1), date(2100, 1, 1)), min_size=2, max_size=4),
    st.sampled_from(
        ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d 09:30", "%d %b %Y", "%B %d, %Y", "%d.%m.%Y", "%m/%d/%Y"]
    ),
)
def test_dates_are_read_rightly_or_refused(days, form):
    try:
        years = dates.years_of_dates([day.strftime(form) for day in days])
    except InputError:
        assert form in ("%d.%m.%Y", "%m/%d/%Y") and all(day.day <= 12 for day in days)
    else:
        assert np.diff(years) * 365.25 == pytest.approx([d.days for d in np.diff(days)], abs=1e-6)


@pytest.mark.parametrize("text", ["2020-02-30", "1/2/20", "44197", "soon", "5 Ju 2020"])
def test_what_is_no_date_is_named(text):
    with pytest.raises(InputError, match=text):
        dates.years_of_dates(["2020-01-01", text])


def test_sessions_may_have_ages_in_a_table_of_the_whole_study(tmp_path):
    table = "Subject;Session;Date;Age\n1;;(date);\n1;ses-a;n/a;840\n"
    table += "sub-1;b;;858,0\n1;c;;n/a\n2;a;;3\n"
    (tmp_path / "sessions.tsv").write_text(table)
    (tmp_path / "sessions.json").write_text('{"Age": {"Units": "months"}}')
    expected = {"a": 70, "b": 71.5, "c": math.nan}
    assert dates.session_years(tmp_path, "1") == pytest.approx(expected, nan_ok=True)


def test_visits_that_no_folder_tells_apart_are_numbered():
    assert names.visit_stems(["scan", "Scan"], [None, None]) == ["visit1_scan", "visit2_Scan"]
