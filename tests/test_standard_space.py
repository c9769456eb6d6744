from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from mrseg.core.resample import resample
from mrseg.core.threads import limit_threads
from mrseg.core.transform import Transform
from mrseg.core.volume import Grid, Volume
from mrseg.io.atlases import load_atlas
from mrseg.standard_space import standard_grid, to_standard, transform_pair
from mrseg.standard_space.amounts import carry_fractions


@pytest.mark.parametrize("warped", [False, True])
def test_modulated_maps_keep_their_volume(head, warped):
    atlas = load_atlas()
    transform = head.to_atlas if warped else head.to_atlas.linear
    maps = to_standard(head.fractions, head.grid, atlas, transform)
    assert maps.space == atlas.space
    for name, share in head.fractions.items():
        volume = maps.modulated[name].data.sum() * atlas.standard_grid.voxel_ml
        assert volume == pytest.approx(share.sum() * head.grid.voxel_ml, rel=0.002)
        assert 0 <= maps.plain[name].data.min() < maps.plain[name].data.max() <= 1


def test_the_atlass_own_coordinates_come_back_to_their_places(head):
    atlas = replace(load_atlas(), from_space=None)
    grid = atlas.standard_grid
    places = (np.indices(grid.shape) / max(grid.shape)).astype(np.float32)
    in_scan = resample(Volume(places, grid.affine), head.grid, head.to_atlas, fill=None)
    maps = to_standard(dict(zip("xyz", in_scan, strict=True)), head.grid, atlas, head.to_atlas)
    back = np.stack([volume.data for volume in maps.plain.values()])
    white = resample(Volume(atlas.prior_of("WM"), atlas.grid.affine), grid) > 0.5
    assert np.abs(back - places)[:, white].max() * max(grid.shape) < 0.1  # voxels


def test_the_saved_transforms_undo_each_other_and_end_in_zeros(head):
    atlas = load_atlas()
    pair = transform_pair(head.to_atlas, atlas)
    points = head.grid.points()[:, head.labels == 2]
    assert np.abs(pair["to_atlas"](pair["to_scan"](points)) - points).max() < 0.1
    assert np.abs(atlas.from_space(pair["to_scan"](points)) - head.to_atlas(points)).max() < 0.2
    far = np.array([[400.0, 0, 0], [0, 0, -400.0]]).T
    for transform in pair.values():
        np.testing.assert_array_equal(transform(far), transform.linear(far))


def test_the_bundled_atlass_grid_is_templateflows_at_2_mm():
    atlas = load_atlas()
    default, coarse, fine = (standard_grid(atlas, mm) for mm in (None, 2, 1))
    assert default.shape == coarse.shape
    np.testing.assert_array_equal(default.affine, coarse.affine)
    np.testing.assert_array_equal(fine.affine @ [96, 132, 78, 1], [0, 0, 0, 1])


def cube(mm, side=72):
    affine = np.diag([mm, mm, mm, 1.0])
    affine[:3, 3] = (mm - side) / 2
    return Grid((round(side / mm),) * 3, affine)


@pytest.fixture(scope="module")
def strong_warp():
    """The flow of a rough field, on a 1.5 mm grid, after a mirroring affine."""
    grid = cube(1.5)
    noise = np.random.default_rng(0).normal(size=(3, *grid.shape))
    velocity = ndimage.gaussian_filter(noise, (0, 2.5, 2.5, 2.5))
    velocity *= (
        4.2 / velocity.std() * (1.2 - np.abs(grid.points()).max(axis=0) / 30).clip(0, 0.7) / 0.7
    )
    flow = Transform(displacement=Volume((velocity / 64).astype(np.float32), grid.affine))
    for _ in range(6):
        flow = flow.then(flow)
    low, high = np.percentile(flow.jacobian(grid), [0.01, 100])
    assert 0 < low < 0.1 and high > 18
    turn = np.array([[-0.9, 0.2, 0, 1], [0.2, 0.95, 0.1, 0], [0, -0.1, 1, 0], [0, 0, 0, 1]])
    return flow.then(Transform(turn))


@pytest.mark.parametrize("scan_mm", [0.6, 1, 2])
@pytest.mark.parametrize("atlas_mm", [1, 2])
def test_a_strong_warp_keeps_volumes(strong_warp, scan_mm, atlas_mm):
    """Also of a tissue that lies just where the warp stretches, as a wide ventricle does."""
    grid, target = cube(scan_mm), cube(atlas_mm)
    radius = np.linalg.norm(grid.points(), axis=0)
    stretched = np.abs(strong_warp.inverse(grid).jacobian(grid)) < 0.5
    maps = [(radius < 24) & each for each in (radius % 5 < 1.5, stretched, ~stretched)]
    _, modulated = carry_fractions(maps, grid, target, strong_warp)
    volumes = modulated.sum(axis=(1, 2, 3), dtype=float) * target.voxel_ml
    np.testing.assert_allclose(volumes, [each.sum() * grid.voxel_ml for each in maps], rtol=0.002)


def test_each_voxel_holds_what_dense_sampling_finds(strong_warp):
    grid, target = cube(1), cube(2, side=24)
    sheets = (np.linalg.norm(grid.points(), axis=0) % 4 < 1.5).astype(np.float32)
    dense = cube(0.25, side=24)
    values = strong_warp.resample(Volume(sheets, grid.affine), dense)
    wanted = [
        each.reshape(12, 8, 12, 8, 12, 8).mean(axis=(1, 3, 5))
        for each in (values, values * np.abs(strong_warp.jacobian(dense)))
    ]
    found = carry_fractions([sheets], grid, target, strong_warp)
    for (ours,), theirs in zip(found, wanted, strict=True):
        assert np.abs(ours - theirs).mean() < 0.06 * theirs.mean()
    at_centres = strong_warp.resample(Volume(sheets, grid.affine), target)
    assert np.abs(at_centres - wanted[0]).mean() > 0.3 * wanted[0].mean()
    with limit_threads(1):
        np.testing.assert_array_equal(carry_fractions([sheets], grid, target, strong_warp), found)


def test_stripes_finer_than_the_atlass_voxels_leave_no_pattern():
    grid, target = cube(0.5, side=48), cube(1, side=12)
    stripes = np.indices(grid.shape)[0] % 2
    plain, modulated = carry_fractions([stripes], grid, target, Transform(np.diag([3.1, 1, 1, 1])))
    np.testing.assert_allclose(plain, 0.5, atol=0.06)
    np.testing.assert_allclose(modulated, 3.1 * plain, rtol=1e-4)
