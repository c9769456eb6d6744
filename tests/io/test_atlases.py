import json
import os
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from mrseg import InputError, Options
from mrseg.io import derivatives, sidecar
from mrseg.io.atlases import demo_scan, load_atlas

CLASSES = {"core": "a.nii", "rind": "b.nii"}


def save(path, data, spacing=1.0):
    nib.save(nib.Nifti1Image(data.astype(np.float32), np.diag([spacing] * 3 + [1])), path)


@pytest.fixture
def folder(tmp_path):
    for name, data in zip("tab", np.random.default_rng(0).random((3, 24, 24, 24)), strict=True):
        save(tmp_path / f"{name}.nii", np.pad(data[1:-1, 1:-1, 1:-1], 1))
    describe(tmp_path)
    return tmp_path


def describe(folder, **changes):
    manifest = {"templates": {"T1w": "t.nii"}, "classes": CLASSES} | changes
    (folder / "atlas.json").write_text(json.dumps(manifest))


def at(atlas, data, point):
    return data[*np.rint(np.linalg.solve(atlas.grid.affine, [*point, 1])[:3]).astype(int)]


def test_the_bundled_classes_and_their_surroundings_fill_space():
    atlas = load_atlas()
    assert atlas.classes == ("GM", "WM", "CSF")
    outside = sum(atlas.regions[name] for name in ("skull", "scalp", "air"))
    np.testing.assert_allclose(atlas.priors.sum(axis=0) + outside, 1, atol=0.015)
    assert np.all(atlas.regions["deepGM"] <= atlas.priors[0] + 0.01)
    assert np.all(atlas.regions["orbits"] <= atlas.regions["scalp"] + 0.01)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_nuclei_are_deep_grey_matter_and_the_capsule_and_pons_are_white(side):
    atlas = load_atlas()
    nuclei = {"thalamus": (13, -19, 7), "putamen": (26, 2, 2), "pallidum": (19, -3, -1)}
    for name, (x, y, z) in (nuclei | {"caudate": (13, 12, 9)}).items():
        assert at(atlas, atlas.regions["deepGM"], (side * x, y, z)) > 0.8, name
    for x, y, z in [(22, -13, 12), (5, -25, -33)]:
        assert at(atlas, atlas.priors[1], (side * x, y, z)) > 0.8


def test_the_bundled_data_carry_their_notices():
    for name in ("colin27", "icbm152"):
        assert "Louis Collins" in (demo_scan().parents[1] / name / "NOTICE").read_text()


def test_a_users_atlas_keeps_its_names_and_its_priors_never_exceed_one(folder):
    atlas = load_atlas(folder)
    assert (atlas.space, atlas.classes) == ("custom", ("core", "rind"))
    assert atlas.priors.sum(axis=0).max() == pytest.approx(1)


def test_an_atlas_is_read_again_only_when_a_file_changes(folder):
    before = load_atlas(folder)
    assert load_atlas(folder) is before
    save(folder / "a.nii", before.priors[0] / 2)
    os.utime(folder / "a.nii", (1, 1))
    assert load_atlas(folder).priors[0].max() < 0.51


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"classes": {"core": "a.nii"}}, "'classes' must map 2"),
        ({"templates": []}, "'templates' must map 1"),
        ({"priors": CLASSES}, "only space"),
        ({"classes": CLASSES | {"pip": "c.nii"}}, "no file 'c.nii'"),
        ({"classes": CLASSES | {"../pip": "a.nii"}}, "letters and digits"),
        ({"classes": CLASSES | {"total": "a.nii"}}, "rename 'total'"),
        ({"classes": CLASSES | {"Core": "a.nii"}}, "letter case"),
        ({"space": 3}, "rename 3"),
        ({"classes": CLASSES | {"csf": "a.nii"}}, "rename 'csf' to 'CSF'"),
        ({"classes": CLASSES | {"Skull": "a.nii"}}, "move it from classes to regions"),
        ({"regions": {"bone": "a.nii"}}, "the regions can be"),
        ({"regions": {"skull": "a.nii", "air": "b.nii"}}, "all three or none"),
        ({"regions": {"deepGM": "a.nii"}}, "part of the class GM"),
    ],
)
def test_a_bad_description_is_refused(folder, changes, complaint):
    describe(folder, **changes)
    with pytest.raises(InputError, match=complaint):
        load_atlas(folder)


@pytest.mark.parametrize(
    ("scale", "spacing", "complaint"), [(255, 1, "probabilities"), (1, 2, "not on the grid")]
)
def test_a_bad_map_is_refused(folder, scale, spacing, complaint):
    save(folder / "b.nii", scale * np.random.default_rng(0).random((24, 24, 24)), spacing)
    with pytest.raises(InputError, match=f"b.nii.*{complaint}"):
        load_atlas(folder)


def test_a_class_for_the_background_is_refused(folder):
    save(folder / "c.nii", 1 - load_atlas(folder).priors.sum(axis=0))
    describe(folder, classes=CLASSES | {"background": "c.nii"})
    with pytest.raises(InputError, match="fill its whole grid"):
        load_atlas(folder)


def test_a_map_with_no_orientation_is_refused(folder):
    nib.save(nib.Nifti1Image(load_atlas(folder).templates["T1w"], None), folder / "t.nii")
    with pytest.raises(InputError, match="t.nii: has no orientation"):
        load_atlas(folder)


def test_results_go_out_of_date_with_the_atlass_own_files_only(folder, head_file, head_result):
    (folder / "priors").mkdir()
    prior = (folder / "b.nii").rename(folder / "priors" / "b.nii")
    describe(folder, classes=CLASSES | {"rind": "priors/b.nii"})
    options, out = Options(atlas=folder), folder / "out"
    derivatives.write(replace(head_result.segmentation, options=options), out)
    (folder / "notes.txt").write_text("no part of the atlas")
    assert sidecar.is_current(out, [head_file], options)
    save(prior, np.eye(24)[:, None] * np.ones((24, 1)))
    assert not sidecar.is_current(out, [head_file], options)


def test_a_folder_with_no_description_is_refused(tmp_path):
    with pytest.raises(InputError, match="atlas.json"):
        load_atlas(tmp_path)
