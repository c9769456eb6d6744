import numpy as np
import pytest

from mrseg.color import from_luv, psnr, segment_colors, to_luv
from mrseg.errors import InputError
from mrseg.mixture import Mixture


def test_luv_has_the_published_values():
    rgb = np.array([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [0, 0, 0], [0.5, 0.5, 0.5]])
    luv = [
        [53.24, 175.01, 37.76],
        [87.73, -83.08, 107.40],
        [32.30, -9.41, -130.34],
        [100, 0, 0],
        [0, 0, 0],
        [53.39, 0, 0],
    ]
    np.testing.assert_allclose(to_luv(rgb), luv, atol=0.06)


def test_colours_come_back_from_luv():
    rgb = np.random.default_rng(0).random((2000, 3)) ** 3
    np.testing.assert_allclose(from_luv(to_luv(rgb)), rgb, atol=1e-7)


def test_psnr():
    black = np.zeros((4, 4, 3), np.uint8)
    assert psnr(black, black + 51) == pytest.approx(20 * np.log10(5))
    assert psnr(black, black) == np.inf


def test_the_default_recovers_a_noisy_flag():
    palette = np.array([[20, 40, 150], [200, 30, 30], [230, 230, 220]])
    truth = np.indices((70, 90))[1] // 30
    noise = np.random.default_rng(0).normal(0, 3, (70, 90, 3))
    regions = segment_colors(np.rint(palette[truth] + noise).astype(np.uint8))
    assert np.array_equal(regions.labels, truth)
    np.testing.assert_allclose(regions.painted, palette[truth], atol=2)


def test_a_picture_out_of_range_is_refused():
    for rgb in (np.full((4, 4, 3), 200.0), np.zeros((4, 4)), np.full((4, 4, 3), np.nan)):
        with pytest.raises(InputError):
            segment_colors(rgb, Mixture(2))
