import json
import os
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from mrseg import InputError, Options
from mrseg.io import derivatives, sidecar
from mrseg.io.atlases import demo_scan, load_atlas, phantom_anatomy

CLASSES = {"core": "a.nii", "rind": "b.nii"}


def with_row(**fields):
    return {"classes": CLASSES | {"pip": {"prior": "a.nii", **fields}}}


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


# Each row is rounded on its own, and more of the population's rows meet in a voxel.
@pytest.mark.parametrize(("load", "rounding"), [(load_atlas, 0.025), (phantom_anatomy, 0.015)])
def test_the_bundled_classes_and_their_surroundings_fill_space(load, rounding):
    atlas = load()
    assert atlas.tissue_names == ("GM", "WM", "CSF")
    gaps = np.abs(sum(each.prior for each in atlas.classes) - 1)
    assert gaps.max() <= rounding and np.mean(gaps > 0.015) < 0.001
    for name in atlas.tissue_names:
        total = sum(each.prior for each in atlas.classes_of(name))
        np.testing.assert_allclose(total, atlas.prior_of(name), atol=0.01)


@pytest.mark.parametrize("side", [-1, 1])
def test_each_deep_structure_has_the_intensity_that_it_shows(side):
    atlas = load_atlas()
    priors = {each.name: each.prior for each in atlas.classes}
    for name, intensity, (x, y, z) in [
        ("thalamus", "deepGM", (13, -19, 7)),
        ("putamen", "deepGM", (26, 2, 2)),
        ("pallidum", "WM", (19, -3, -1)),
        ("caudate", "GM", (13, 12, 9)),
        ("capsule", "WM", (22, -10, 8)),
        ("pons", "WM", (5, -25, -33)),
    ]:
        assert at(atlas, priors[intensity], (side * x, y, z)) > 0.8, name


def test_the_bundled_data_carry_their_notices():
    for name in ("colin27", "icbm152"):
        assert "Louis Collins" in (demo_scan().parents[1] / name / "NOTICE").read_text()


def test_a_users_atlas_keeps_its_names_and_its_priors_never_exceed_one(folder):
    atlas = load_atlas(folder)
    assert (atlas.space, atlas.tissue_names) == ("custom", ("core", "rind"))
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
        (with_row(prior=None), "no file None"),
        (with_row(color="#112233"), "has a field 'color'"),
        (with_row(colour="red"), "a colour like"),
        (with_row(gaussians=0), "from 1 to 8"),
        (with_row(gaussians=True), "from 1 to 8"),
        (with_row(code=7), "cannot have the code 7"),
        (with_row(tissue="gm"), "rename 'gm' to 'GM'"),
        (with_row(tissue="none"), "without quotes"),
        (with_row(tissue="Core"), "letter case"),
        (with_row(mixes="core"), "a list of names"),
        (with_row(mixes=["cor"]), "mixes with 'cor'"),
        (with_row(within="core"), "give it that tissue"),
        (with_row(tissue="core", within="core"), "an intensity of its own"),
        (with_row(tissue=None), "must fill all that is not brain"),
        ({"classes": {n: {"prior": "a.nii", "tissue": "GM"} for n in "ab"}}, "two tissues"),
        ({"classes": {n: {"prior": "a.nii", "code": 9} for n in "ab"}}, "have the code 9"),
        (
            {"classes": {n: {"prior": "a.nii", "tissue": n, "intensity": "x"} for n in "ab"}},
            "differs in tissue",
        ),
        ({"parcellations": {"lobes": "a.nii"}}, "'labels' and 'names'"),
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
    nib.save(nib.Nifti1Image(load_atlas(folder).templates["T1w"].data, None), folder / "t.nii")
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


def test_structures_that_share_gaussians_cost_one_volume(folder):
    rows = {"CSF": {"prior": "rest.nii", "code": 24}, "WM": "rest.nii"}
    parts = np.zeros((12, 24, 24, 24))
    for index, part in enumerate(parts):
        part[index + 2, 4:8, 4:8] = 0.5
        save(folder / f"{index}.nii", part)
        own = {"intensity": "nuclei", "gaussians": 2} if index >= 8 else {}
        rows[f"part{index}"] = {"prior": f"{index}.nii", "tissue": "GM", "code": 100 + index} | own
    save(folder / "rest.nii", np.pad(np.full((20, 20, 20), 0.25), 2))
    save(folder / "air.nii", np.pad(np.zeros((20, 20, 20)), 2, constant_values=1))
    describe(folder, classes=rows | {"air": {"prior": "air.nii", "tissue": None}})

    atlas = load_atlas(folder)

    assert [(each.name, each.code, each.fluid) for each in atlas.tissues] == [
        *(("CSF", 3, True), ("WM", 2, False), ("GM", 1, False))
    ]
    assert [(each.name, each.tissue, each.gaussians, each.mixes) for each in atlas.classes] == [
        ("CSF", "CSF", 1, {"WM", "GM", "nuclei"}),
        ("WM", "WM", 1, {"CSF", "GM", "nuclei"}),
        ("GM", "GM", 1, {"CSF", "WM"}),
        ("nuclei", "GM", 2, {"CSF", "WM"}),
        ("air", None, 1, set()),
    ]
    assert np.array_equal(atlas.prior_of("GM"), parts.sum(axis=0))
    assert np.array_equal(atlas.classes[3].prior, parts[8:].sum(axis=0))
    last = atlas.structures[-2]
    assert (last.name, last.intensity, last.code) == ("part11", "nuclei", 111)
    assert last.prior.data.shape == (1, 4, 4) and last.prior.affine[:3, 3].tolist() == [13, 4, 4]


def test_a_name_given_twice_is_refused(folder):
    text = (folder / "atlas.json").read_text()
    (folder / "atlas.json").write_text(text.replace('"rind"', '"core": "t.nii", "rind"'))
    with pytest.raises(InputError, match="'core' is given twice"):
        load_atlas(folder)


def parcellate(folder, names):
    save(folder / "lobes.nii", np.indices((12, 12, 12))[1] % 3 * 1000, spacing=2)
    (folder / "lobes.tsv").write_bytes(names.encode())
    describe(folder, parcellations={"lobes": {"labels": "lobes.nii", "names": "lobes.tsv"}})
    return load_atlas(folder)


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", " \r\n\r\n")])
def test_a_parcellation_has_its_own_grid_and_is_no_class(folder, start, end):
    atlas = parcellate(folder, f"{start}index\tname\n1000\tleft lobe{end}2000\tright lobe{end}")
    assert atlas.parcellations["lobes"].names == {1000: "left lobe", 2000: "right lobe"}
    assert atlas.parcellations["lobes"].labels.data[0, 2, 0] == 2000
    assert len(atlas.classes) == 2


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        ("index\tname\n1000\ta\n", "no name for label 2000"),
        ("code\tname\n1000\ta\n", "no index column"),
        ("index\tname\n1000\ta\n1000\tb\n", "repeats an index"),
    ],
)
def test_a_bad_table_of_names_is_refused(folder, names, complaint):
    with pytest.raises(InputError, match=complaint):
        parcellate(folder, names)
