"""The bundled atlas, the keys of the format that it uses, and its recoding of label maps."""

import json
import runpy
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from mrseg import InputError
from mrseg.core.resample import resample
from mrseg.core.transform import Transform
from mrseg.core.volume import Volume, apply_affine
from mrseg.io.atlases import demo_scan, load_atlas, phantom_anatomy

# Roughly where each lies in MNI space, in mm; a paired one's on the right.
PAIRED = {
    "Cortex": (35, -22, 14),
    "WM": (28, -18, 20),
    "Thalamus": (11, -19, 7),
    "Caudate": (13, 9, 10),
    "Putamen": (26, 2, 0),
    "Pallidum": (20, -4, -1),
    "Accumbens": (9, 11, -8),
    "Hippocampus": (26, -22, -14),
    "Amygdala": (23, -4, -20),
    "CerebellarCortex": (25, -62, -37),
    "CerebellarWM": (20, -53, -35),
    "LateralVentricle": (14, -12, 15),
    "ChoroidPlexus": (22, -30, 8),
}
MIDLINE = {"Brainstem": (0, -30, -35), "ThirdVentricle": (0, -9, -3)}


def centre_of(prior):
    voxels = np.indices(prior.grid.shape).reshape(3, -1)
    return apply_affine(prior.affine, np.average(voxels, 1, prior.data.ravel()))


def test_the_bundled_priors_sum_to_one_on_a_fine_grid_in_under_15_mb():
    atlas = load_atlas()
    np.testing.assert_allclose(sum(each.prior for each in atlas.classes), 1, atol=0.025)
    assert atlas.space == "MNI152NLin2009cAsym"
    assert atlas.grid.spacing.max() <= 1.5
    folder = demo_scan().parents[1] / "population"
    assert sum(file.stat().st_size for file in folder.iterdir()) < 15e6
    assert all(name in (folder / "NOTICE").read_text() for name in ("SynthSeg", "Louis Collins"))


def test_each_bundled_structure_lies_in_its_place_and_on_its_side():
    priors = {each.name: each.prior for each in load_atlas().structures}
    places = MIDLINE | {
        side + name: (sign * x, y, z)
        for name, (x, y, z) in PAIRED.items()
        for side, sign in (("Left", -1), ("Right", 1))
    }
    for name, place in places.items():
        assert np.linalg.norm(centre_of(priors[name]) - place) < 10, name


def test_the_bundled_layers_around_the_brain_have_their_tissue_and_flags():
    atlas = load_atlas()
    classes = {each.name: (each.tissue, each.dark, each.variable) for each in atlas.classes}
    kinds = {each.name: classes[each.intensity] for each in atlas.structures}
    assert kinds["OuterCSF"] == ("CSF", False, False)
    assert kinds["Dura"] == kinds["Veins"] == ("CSF", False, True)
    assert kinds["Bone"] == kinds["Air"] == (None, True, False)
    assert kinds["Marrow"] == kinds["SoftTissue"] == kinds["Eyes"] == (None, False, False)
    assert 10 < atlas.ventricles.sum() * atlas.grid.voxel_ml < 40


DEPTH = np.abs(np.indices((20, 20, 20)) - 9.5).max(axis=0)
MAPS = {
    "ventricle": DEPTH < 2,
    "WM": (DEPTH > 2) & (DEPTH < 5),
    "dura": (DEPTH > 5) & (DEPTH < 6),
    "air": DEPTH > 6,
}
ROWS = {
    "ventricle": {"tissue": "CSF", "code": 4},
    "WM": {},
    "dura": {"tissue": "CSF", "intensity": "dura", "variable": True},
    "air": {"tissue": None, "dark": True},
}


def save(path, data, first=0.0, mm=2.0):
    affine = np.diag([mm, mm, mm, 1])
    affine[:3, 3] = 2 * first
    nib.save(nib.Nifti1Image(data.astype(np.float32), affine), path)


def describe(folder, rows=None, **keys):
    classes = {
        name: {"prior": f"{name}.nii"} | row | (rows or {}).get(name, {})
        for name, row in ROWS.items()
    }
    manifest = {"templates": {"T1w": "T1w.nii"}, "grid": "air.nii", "classes": classes} | keys
    (folder / "atlas.json").write_text(json.dumps({k: v for k, v in manifest.items() if v}))


@pytest.fixture
def folder(tmp_path):
    """An atlas whose priors are cropped, and whose template has a grid of its own."""
    save(tmp_path / "T1w.nii", DEPTH[::2, ::2, ::2], mm=4.0)
    for name, prior in MAPS.items():
        first = int(np.argwhere(prior).min())
        save(tmp_path / f"{name}.nii", prior[(slice(first, 20 - first),) * 3], first)
    describe(tmp_path)
    return tmp_path


def test_cropped_priors_take_their_places_on_the_grid(folder):
    atlas = load_atlas(folder)
    assert (atlas.grid.shape, atlas.standard_grid.shape) == ((20, 20, 20), (10, 10, 10))
    for found, prior in zip(atlas.classes, MAPS.values(), strict=True):
        assert np.array_equal(found.prior, prior), found.name
    assert np.array_equal(atlas.prior_of("CSF"), MAPS["ventricle"] | MAPS["dura"])
    assert np.array_equal(atlas.ventricles, MAPS["ventricle"])
    assert [each.name for each in atlas.classes if each.dark] == ["air"]
    assert [each.name for each in atlas.classes if each.variable] == ["dura"]


@pytest.mark.parametrize(("first", "mm"), [(8.5, 2.0), (-1, 2.0), (17, 2.0), (8, 1.0)])
def test_a_prior_that_is_no_part_of_the_grid_is_refused(folder, first, mm):
    save(folder / "ventricle.nii", np.ones((4, 4, 4)), first, mm)
    with pytest.raises(InputError, match="ventricle.nii: is not on the grid of the atlas's 'grid'"):
        load_atlas(folder)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"grid": None}, "not on the grid of the atlas's first template"),
        ({"grid": "none.nii"}, "no file 'none.nii' for 'grid'"),
        ({"codes": "mine"}, "'codes' can only be FreeSurfer"),
        ({"lesions": "WM.nii"}, "'lesions' needs the tissues GM, WM and CSF"),
        ({"from_space": ["WM.nii"]}, "'from_space' must list three files"),
        ({"from_space": ["WM.nii", "air.nii", "air.nii"]}, "air.nii: is not on the grid of WM.nii"),
        ({"rows": {"air": {"dark": "yes"}}}, "give true or false"),
        ({"rows": {"dura": {"variable": 1}}}, "give true or false"),
        ({"rows": {"ventricle": {"intensity": "dura", "variable": False}}}, "differs in variable"),
    ],
)
def test_a_wrong_key_is_refused(folder, changes, complaint):
    describe(folder, **changes)
    with pytest.raises(InputError, match=complaint):
        load_atlas(folder)


@pytest.fixture(scope="module")
def sources():
    return runpy.run_path(str(Path(__file__).parents[2] / "data/atlases/sources.py"))


@pytest.fixture(scope="module")
def toy():
    """Two hemispheres over a cerebellum, in CSF that runs on down the neck, within bone."""
    labels = np.full((40, 30, 60), 515, np.float32)
    labels[4:36, 4:26, 16:52] = labels[15:25, 10:20, :16] = 24
    labels[8:19, 8:22, 30:48], labels[21:32, 8:22, 30:48] = 3, 42
    labels[8:20, 8:22, 20:28], labels[20:32, 8:22, 20:28] = 8, 47
    labels[11:20, 12:18, 31:33], labels[20:29, 12:18, 31:33] = 2, 41  # they meet as the callosum
    labels[12, 14, 32] = 25  # a lesion
    labels[16:24, 8:22, 51:56] = labels[:2, :2, 57:] = 514  # a sinus, and a vein of the scalp
    return Volume(labels, np.eye(4))


def test_recoding_adds_dura_and_sinuses_and_ends_the_cavity_under_the_cerebellum(sources, toy):
    labels = sources["recoded"](toy).data
    expected = {
        (12, 14, 32): "LeftWM",
        (20, 14, 46): "Dura",  # the falx
        (20, 14, 36): "OuterCSF",  # under its free edge
        (4, 14, 40): "Dura",
        (6, 14, 40): "OuterCSF",
        (20, 14, 52): "Veins",
        (0, 0, 58): "SoftTissue",
        (20, 14, 10): "SoftTissue",  # the spinal canal
        (1, 14, 40): "Bone",
    }
    names = {code: name for name, code in sources["CODES"].items()}
    assert {place: names[labels[place]] for place in expected} == expected
    brain = np.isin(toy.data, (2, 3, 8, 41, 42, 47))
    assert np.array_equal(labels[brain], toy.data[brain])


def test_an_unknown_code_stops_the_build(sources, toy):
    with pytest.raises(SystemExit, match="unknown code 99"):
        sources["recoded"](Volume(np.where(toy.data == 25, 99, toy.data), toy.affine))


def test_the_bundled_atlas_is_its_own_mirror_image():
    atlas = load_atlas()
    assert np.array_equal(atlas.grid.points()[0], -atlas.grid.points()[0, ::-1])
    for each in atlas.classes:
        np.testing.assert_allclose(each.prior, each.prior[::-1], atol=0.02, err_msg=each.name)
    left, right = (atlas.prior_of_codes([code]) for code in (17, 53))
    np.testing.assert_allclose(left, right[::-1], atol=0.01)
    parcels = atlas.parcellations["DKT"].labels.data.astype(int)
    assert set(np.unique(parcels - parcels[::-1])) == {-1000, 0, 1000}


def test_the_way_from_standard_space_makes_its_template_the_atlas_s():
    atlas, standard = load_atlas(), phantom_anatomy().templates["T1w"]
    brain = resample(atlas.intracranial, standard.grid) > 0.9

    def misfit(transform):
        moved = transform.resample(atlas.templates["T1w"], standard.grid)
        return np.std((moved - standard.data)[brain])

    assert misfit(atlas.from_space) < 0.85 * misfit(Transform())
