import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist
from sklearn.metrics import f1_score, jaccard_score

from mrseg.core.volume import Grid
from mrseg.errors import OptionError
from mrseg.validation.scores import hausdorff95, score, to_tsv
from mrseg.validation.truth import ORDERS, Tissues, on_grid, parse_order, spell_order

GRID = Grid((10, 12, 8), np.diag([1.0, 1.5, 3.0, 1.0]))
seeds = st.integers(0, 10**6)


def blobs(seed, grid=GRID):
    maps = np.random.default_rng(seed).standard_normal((4, *grid.shape))
    labels = ndimage.gaussian_filter(maps, (0, 1, 1, 1)).argmax(0).astype(np.uint8)
    shares = {
        name: (labels == k).astype(np.float32) for k, name in enumerate(("GM", "WM", "CSF"), 1)
    }
    return Tissues(grid, labels, shares)


@given(seeds)
def test_overlaps_agree_with_scikit_learn(seed):
    one, other = blobs(seed), blobs(seed + 1)
    pair = other.labels.ravel(), one.labels.ravel()
    rows = score(one, other)
    for name, theirs in {"dice": f1_score, "jaccard": jaccard_score}.items():
        expected = theirs(*pair, labels=[1, 2, 3], average=None)
        assert [row[name] for row in rows] == pytest.approx(expected)


@given(seeds, st.sampled_from([0.002, 0.02, 0.5]))
def test_hausdorff_agrees_with_brute_force(seed, flipped):
    one = blobs(seed).labels < 2
    other = one ^ (np.random.default_rng(seed).random(one.shape) < flipped)
    points = (np.argwhere(r & ~ndimage.binary_erosion(r)) * GRID.spacing for r in (one, other))
    distances = cdist(*points)
    expected = max(np.percentile(distances.min(axis), 95) for axis in (0, 1))
    assert hausdorff95(one, other, GRID) == pytest.approx(expected)


def test_volume_and_rmse_come_from_fractions_only_if_the_truth_has_them():
    truth = blobs(0)
    found = Tissues(GRID, truth.labels, {k: 0.9 * v for k, v in truth.fractions.items()})
    fuzzy, crisp = score(found, truth)[0], score(found, Tissues(GRID, truth.labels))[0]
    assert fuzzy["volume_error_percent"] == pytest.approx(-10, abs=1e-4)
    assert fuzzy["rmse"] == pytest.approx(0.1 * np.mean(truth.labels[truth.labels > 0] == 1) ** 0.5)
    assert crisp["volume_error_percent"] == 0 and "rmse" not in crisp


def test_a_missing_tissue_scores_zero_and_has_no_distance():
    truth = blobs(0)
    rows = score(Tissues(GRID, np.where(truth.labels == 3, 0, truth.labels)), truth)
    assert to_tsv(rows).splitlines()[3] == "CSF\t0\t0\t-100\tn/a"


def test_truth_is_averaged_over_thick_slices():
    truth = blobs(1, Grid((6, 7, 16), np.eye(4)))
    thick = on_grid(truth, Grid((6, 7, 3), np.diag([1.0, 1, 5, 1])))
    grey = truth.fractions["GM"]
    for k, covered in enumerate((slice(0, 3), slice(3, 8), slice(8, 13))):
        assert thick.fractions["GM"][..., k] == pytest.approx(grey[..., covered].mean(2), abs=1e-6)


@pytest.mark.parametrize("text", ["CSF,GM,WM", "csf, gm, wm", "FAST", "WM=3,GM=2,CSF=1"])
def test_orders_can_be_stated_in_several_ways(text):
    assert parse_order(text) == ORDERS["fast"]
    assert parse_order(spell_order(ORDERS["brainweb"])) == ORDERS["brainweb"]


@pytest.mark.parametrize("text", ["", "GM,WM", "GM,GM,WM,CSF", "GM=1,WM=1,CSF=2", "GM=a,WM,CSF"])
def test_bad_orders_are_refused(text):
    with pytest.raises(OptionError):
        parse_order(text)


def test_lesions_are_matched_one_by_one():
    ours, true = np.zeros((2, *GRID.shape), np.float32)
    true[1:3, 1, 1] = true[6, 6, 6] = ours[2:4, 1, 1] = ours[8, 1, 1] = ours[8, 9, 1] = 1
    labels = blobs(0).labels
    *_, row = score(Tissues(GRID, labels, None, ours), Tissues(GRID, labels, None, true))
    assert (row["lesions_found_percent"], row["false_lesions"]) == (50, 2)
    assert (row["tissue"], row["dice"]) == ("WMH", pytest.approx(2 / 7))
