import numpy as np
import pytest

from mrseg.cuts import grabcut as module
from mrseg.cuts.grabcut import grabcut
from mrseg.errors import InputError, OptionError

BOX = np.s_[8:56, 8:56]


def disc_on_stripes():
    """Each side has two colours with the same mean, so one Gaussian a side would not do."""
    y, x = np.indices((64, 80))
    truth = np.hypot(y - 32, x - 32) < 18
    palette = np.array([[200, 60, 60], [60, 200, 200], [60, 200, 60], [200, 60, 200]])
    image = palette[2 * truth + x // 5 % 2]
    return image + np.random.default_rng(0).normal(0, 20, image.shape), truth


def dice(one, other):
    return 2 * np.sum(one & other) / (one.sum() + other.sum())


@pytest.mark.parametrize("connectivity", [4, 8])
def test_a_box_finds_a_textured_object(connectivity):
    image, truth = disc_on_stripes()
    cutout = grabcut(image, BOX, channel_axis=-1, connectivity=connectivity)
    assert cutout.converged and dice(cutout.mask, truth) > 0.99


@pytest.mark.parametrize("connectivity", [6, 18, 26])
def test_a_noisy_ball_is_found_far_from_the_air(connectivity):
    truth = np.linalg.norm(np.indices((60, 28, 28)) - 14, axis=0) < 8
    image = 10 + 3 * truth + np.random.default_rng(0).normal(size=truth.shape)
    image[32:] = 0
    assert (
        dice(grabcut(image, np.s_[3:25, 3:25, 3:25], connectivity=connectivity).mask, truth) > 0.96
    )


@pytest.mark.parametrize("most_free", [10**6, 2000])
@pytest.mark.parametrize("box", [BOX, None])
def test_seeds_are_obeyed_at_any_scale(box, most_free, monkeypatch):
    monkeypatch.setattr(module, "MOST_FREE", most_free)
    image, truth = disc_on_stripes()
    foreground, background = np.zeros((2, *truth.shape), bool)
    foreground[33, 17:47] = background[3, :] = True
    foreground[61, 77] = background[25, 33] = True  # against the colours
    mask = grabcut(image, box, foreground=foreground, background=background, channel_axis=-1).mask
    assert mask[foreground].all() and not mask[background].any()
    assert dice(mask, truth) > 0.98


def test_a_blank_image_has_no_object():
    assert not grabcut(np.ones((64, 64)), BOX).mask.any()


def test_what_cannot_be_cut_is_refused():
    image, seeds = np.zeros((20, 20)), np.eye(20)
    for box, reason in (
        (None, "give a box"),
        (np.s_[:, :], "no background"),
        (np.s_[5:5], "empty"),
    ):
        with pytest.raises(OptionError, match=reason):
            grabcut(image, box)
    with pytest.raises(InputError, match="both"):
        grabcut(image, foreground=seeds, background=seeds)
    with pytest.raises(InputError, match="shape"):
        grabcut(image, BOX, foreground=seeds[1:])
    with pytest.raises(InputError, match="NaN"):
        grabcut(image * np.nan, BOX)
