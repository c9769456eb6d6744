import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mrseg.core.morphology import (
    boundary,
    dilated,
    dilated_by_ball,
    filled,
    flood,
    neighbour_sums,
    pieces,
)

seeds = st.integers(0, 2**32 - 1)
shapes = st.tuples(*[st.integers(1, 12)] * 3)


@given(seeds, shapes, st.sampled_from("CF"))
def test_flooding_and_filling_equal_scipys(seed, shape, order):
    draw = np.asarray(np.random.default_rng(seed).random(shape), order=order)
    starts, allowed = draw < 0.02, draw < 0.4
    assert np.array_equal(flood(starts, allowed), ndimage.binary_propagation(starts, mask=allowed))
    assert np.array_equal(filled(~allowed), ndimage.binary_fill_holes(~allowed))


def test_a_flood_runs_down_and_over_ripples_but_up_no_bank():
    height = np.array([90, 20, 100, 60, 62, 10, 50, 0], np.uint8).reshape(1, 1, -1)
    reached = flood(height == 100, np.ones(height.shape, bool), height, rise=2)
    assert reached.ravel().tolist() == [0, 1, 1, 1, 1, 1, 0, 0]


@given(seeds, shapes)
def test_neighbour_sums_equal_a_box_filter(seed, shape):
    data = np.random.default_rng(seed).integers(0, 2, shape, np.uint16)
    expected = ndimage.convolve(data, np.ones((3, 3, 3)), mode="nearest")
    assert np.array_equal(neighbour_sums(data, 1), expected)


def test_dilation_is_nearly_round():
    point = np.zeros((15, 15, 15), bool)
    point[7, 7, 7] = True
    distance, grown = ndimage.distance_transform_edt(~point), dilated(point, 4)
    assert distance[grown].max() < 4.3 and distance[~grown].min() > 3.7


@given(seeds, shapes)
def test_the_boundary_is_what_erosion_removes(seed, shape):
    mask = np.random.default_rng(seed).random(shape) < 0.9
    assert np.array_equal(boundary(mask), mask & ~ndimage.binary_erosion(mask))


@given(seeds, st.integers(2, 3))
def test_dilation_by_a_ball_equals_a_threshold_on_distance(seed, dimensions):
    random = np.random.default_rng(seed)
    mask, spacing = random.random((12,) * dimensions) < 0.02, random.uniform(0.7, 3, dimensions)
    mask.flat[5] = True
    expected = ndimage.distance_transform_edt(~mask, spacing) <= 3.3
    assert np.array_equal(dilated_by_ball(mask, 3.3, spacing), expected)


@given(seeds, shapes)
def test_pieces_are_scipys(seed, shape):
    mask = np.random.default_rng(seed).random(shape) < 0.1
    assert np.array_equal(pieces(mask), ndimage.label(mask, np.ones((3, 3, 3)))[0])
