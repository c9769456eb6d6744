"""The atlas's table decides the model: splitting a class changes nothing, and each field acts."""

import json
from dataclasses import replace

import numpy as np
import pytest

from mrseg import Options, pipeline, segment
from mrseg.core.results import Brain
from mrseg.core.threads import limit_threads
from mrseg.core.transform import Transform
from mrseg.core.volume import Volume, magnified
from mrseg.io.atlases import demo_scan, load_atlas
from mrseg.io.nifti import load_volume, save_volume
from mrseg.segmentation.priors import PlacedAtlas
from mrseg.segmentation.tissues import fit_tissues

ATLASES = demo_scan().parents[1]


def bundled_manifest(name="population"):
    folder = ATLASES / name
    manifest = json.loads((folder / "atlas.json").read_text())
    manifest["templates"] = {name: str(folder / at) for name, at in manifest["templates"].items()}
    for key in manifest.keys() & {"grid", "lesions"}:
        manifest[key] = str(folder / manifest[key])
    manifest["from_space"] = [str(folder / at) for at in manifest.get("from_space", [])]
    for files in manifest.get("parcellations", {}).values():
        files |= {key: str(folder / at) for key, at in files.items()}
    for row in manifest["classes"].values():
        row["prior"] = str(folder / row["prior"])
    return manifest


def written(manifest, folder):
    (folder / "atlas.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture(scope="module")
def demo_volumes():
    return segment(demo_scan()).volumes


@pytest.mark.parametrize(
    "names",
    [list(bundled_manifest()["classes"]), ["LeftLateralVentricle"]],
    ids=["all", "ventricle"],
)
def test_splitting_rows_changes_no_tissues_volume(names, demo_volumes, tmp_path):
    manifest = bundled_manifest()
    for name in names:
        row = manifest["classes"][name]
        whole = load_volume(row["prior"])
        y = whole.grid.points()[1]
        front = np.clip(0.5 + (y - np.average(y, weights=whole.data)) / 30, 0, 1)
        for side, part in {"Back": 1 - front, "Front": front}.items():
            save_volume(Volume(whole.data * part, whole.affine), tmp_path / f"{name}{side}.nii")
        row["prior"] = f"{name}Back.nii"
        manifest["classes"][f"{name}Front"] = row | {"prior": f"{name}Front.nii"}
    volumes = segment(demo_scan(), atlas=written(manifest, tmp_path)).volumes
    assert volumes == pytest.approx(demo_volumes, rel=0.002)


def test_plain_files_and_regions_mean_the_same_as_the_table(head_file, tmp_path):
    manifest = bundled_manifest("icbm152")
    for row in manifest["classes"].values():
        row.pop("mixes", None)
    for name in ("skull", "air"):
        manifest["classes"][name]["dark"] = True
    table = segment(head_file, atlas=written(manifest, tmp_path)).segmentation
    files = {name: row["prior"] for name, row in manifest["classes"].items()}
    manifest["classes"] = {name: files.pop(name) for name in ("GM", "WM", "CSF")}
    manifest["regions"] = dict(sorted(files.items()))
    found = segment(head_file, atlas=written(manifest, tmp_path)).segmentation
    for name, fractions in table.fractions.items():
        assert np.array_equal(found.fractions[name], fractions)


def test_a_tissues_colour_reaches_the_report(head_file, tmp_path):
    manifest = bundled_manifest()
    manifest["classes"]["WM"] = manifest["classes"].pop("LeftWM") | {"colour": "#123456"}
    assert "#123456" in segment(head_file, atlas=written(manifest, tmp_path))._repr_html_()


def fitted(head, scan, **changes):
    """The model, with these changes to the classes of these names."""
    atlas = load_atlas()
    classes = tuple(replace(each, **changes.get(each.name, {})) for each in atlas.classes)
    priors = PlacedAtlas(replace(atlas, classes=classes), head.to_atlas)
    with limit_threads(None):
        return fit_tissues([scan], [Transform()], Brain(head.mask), Options(), priors=priors).model


def test_only_partners_mix(head):
    def mix_grey_and_white(model):
        return bool(np.any((model.fractions[:, 0] > 0) & (model.fractions[:, 1] > 0)))

    apart = {name: {"mixes": frozenset({"CSF"})} for name in ("GM", "WM", "deepGM")}
    assert mix_grey_and_white(fitted(head, head.scans[0]))
    assert not mix_grey_and_white(fitted(head, head.scans[0], **apart))


def test_a_second_gaussian_finds_a_second_intensity(head):
    scan = head.scans[0]
    stripes = (np.indices(scan.grid.shape)[1] // 3 % 2).astype(np.float32)
    striped = replace(scan, data=scan.data * (1 + 0.3 * stripes * head.fractions["WM"]))
    model = fitted(head, striped, WM={"gaussians": 2})
    assert model.fractions[[1, 4], 1].tolist() == [1, 1]
    assert model.means[4, 0] / model.means[1, 0] == pytest.approx(1.3, abs=0.06)


def test_a_tenfold_smaller_head_and_atlas_give_the_same_maps(head):
    def run(factor):
        atlas = replace(load_atlas().magnified(factor), bundled=False)
        inputs = pipeline.Inputs((magnified(head.scans[0], factor),), atlas)
        return pipeline.run(inputs, Options(standard_space=True))

    large, small = run(1), run(0.1)
    expected = {name: ml / 1000 for name, ml in large.volumes_ml.items()}
    assert small.volumes_ml == pytest.approx(expected, rel=0.01)
    assert small.model.beta == pytest.approx(large.model.beta, rel=0.1)
    assert np.mean((small.labels == large.labels)[large.mask]) > 0.98
    points = head.grid.points()[:, head.mask]
    assert np.abs(10 * small.to_atlas(points / 10) - large.to_atlas(points)).mean() < 0.5
    modulated = small.standard.modulated["GM"]
    assert modulated.data.sum() * modulated.grid.voxel_ml == pytest.approx(expected["GM"], rel=0.02)
