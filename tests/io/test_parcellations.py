"""Users' label maps and lookup tables, from the file to the results."""

import json

import nibabel as nib
import numpy as np
import pytest

from mrseg import InputError, OptionError, segment
from mrseg.core.resample import resample, shrink
from mrseg.core.volume import Volume, magnified
from mrseg.io import names
from mrseg.io.atlases import load_atlas
from mrseg.io.nifti import load_volume, save_volume
from mrseg.io.parcellations import load_for_atlas, read_lookup

LARGE = 614454277  # as in the Allen atlas; float32 cannot hold it
AFFINE = np.array([[-8.0, 0, 0, 100], [0, 8, 0, -130], [0, 0, 8, -80], [0, 0, 0, 1]])
SIDES = np.broadcast_to(np.repeat([2, 1], 13)[:, None, None], (26, 30, 26))  # the left is 1


def save(path, data=SIDES, dtype=np.int32, affine=AFFINE):
    nib.Nifti1Image(np.asarray(data, dtype), affine, dtype=dtype).to_filename(path)
    return path


def test_a_users_map_divides_all_the_gm(head_file, head_result, tmp_path):
    data = np.where(SIDES == 1, 1, LARGE)[..., None]
    path = save(tmp_path / "tpl-MNI_res-08_atlas-Two_desc-sides_dseg.nii.gz", data, np.float64)
    table = f"index\tname\tcolor\n1\t=left\t#AA0000\n{LARGE}\tright\tn/a\n9\tabsent\tn/a\n"
    (tmp_path / "tpl-MNI_atlas-Two_desc-sides_dseg.tsv").write_text(table)
    result = segment(head_file, parcellation=path, no_report=True)
    parcels = result.parcellations["Twosides"]
    assert parcels.codes == {"=left": 1, "right": LARGE}
    assert sum(parcels.values()) == pytest.approx(result.volumes["GM"], rel=1e-4)
    assert dict(result.regions) == dict(head_result.regions)
    paths = result.save(tmp_path)
    assert paths["parcels_Twosides"].name == "sub-01_desc-Twosides_dseg.nii.gz"
    labels = np.asarray(nib.load(paths["parcels_Twosides"]).dataobj)
    assert np.array_equal(labels > 0, np.asarray(result.dseg.dataobj) == 1)
    regions = np.asarray(result.regions.dseg.dataobj)
    assert [set(labels[regions == code]) for code in (17, 53)] == [{1}, {LARGE}]
    assert "1\t'=left\t#aa0000\n" in paths["parcel_labels_Twosides"].read_text()
    assert (
        f"{LARGE}\tright\t{parcels['right']:.7g}\n" in paths["parcel_volumes_Twosides"].read_text()
    )


def test_a_small_atlas_brings_its_own_parcellations(head_file, tmp_path):
    """The first divides the cortex. The others have files, even if their names are taken."""
    bundled, small = load_atlas(), np.diag([0.1, 0.1, 0.1, 1])
    maps = dict(zip(bundled.tissue_names, bundled.priors, strict=True))
    maps["T1"] = resample(bundled.templates["T1w"], bundled.grid)
    for name, data in maps.items():
        volume = shrink(Volume(data, bundled.grid.affine), 3.0)
        save_volume(magnified(volume, 0.1), tmp_path / f"{name}.nii")
    save_volume(magnified(load_volume(head_file), 0.1), tmp_path / "mouse_T1w.nii")
    mine = save(tmp_path / "sides.nii", affine=small @ AFFINE)
    (tmp_path / "sides.tsv").write_text("index\tname\n1\tside\n2\tside\n")
    files = {"labels": "sides.nii", "names": "sides.tsv"}
    manifest = {
        "templates": {"T1w": "T1.nii"},
        "classes": {name: f"{name}.nii" for name in bundled.tissue_names},
        "parcellations": dict.fromkeys(("first", "regions", "sides"), files),
    }
    (tmp_path / "atlas.json").write_text(json.dumps(manifest))
    result = segment(tmp_path / "mouse_T1w.nii", atlas=tmp_path, parcellation=mine, no_report=True)
    assert list(result.parcellations) == ["regions2", "sides", "sides2"]
    for each in (result.regions, *result.parcellations.values()):
        assert each.codes == {"side-1": 1, "side-2": 2}
        assert each["side-1"] == pytest.approx(result.volumes["GM"] / 2, rel=0.06)
    paths = result.save(tmp_path / "out")
    assert len(set(paths.values())) == len(paths) and "wmh" not in paths
    with pytest.raises(OptionError, match="--five-tissue needs an atlas"):
        segment(tmp_path / "mouse_T1w.nii", atlas=tmp_path, five_tissue=True)

    manifest["classes"]["WM"] = {"prior": "WM.nii", "code": 2}
    (tmp_path / "atlas.json").write_text(json.dumps(manifest))
    assert load_atlas(tmp_path).cortex_parcellation is None  # 2 would mean two things

    manifest["classes"]["WMH"] = manifest["lesions"] = "WM.nii"
    (tmp_path / "atlas.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="WMH would share its map"):
        load_atlas(tmp_path)


def test_labels_survive_rounding_and_nan(tmp_path):
    data = np.where(np.arange(26) < 2, np.nan, SIDES - 5e-5)
    found = load_for_atlas(save(tmp_path / "a.nii", data, np.float32), load_atlas())
    assert found.names == {1: "parcel-1", 2: "parcel-2"}
    assert np.array_equal(found.labels.data[::-1], SIDES * (np.arange(26) >= 2))


@pytest.mark.parametrize(
    ("data", "shift", "complaint"),
    [
        (SIDES / 4, 0, "does not hold labels"),
        (-SIDES, 0, "does not hold labels"),
        (SIDES * np.inf, 0, "does not hold labels"),
        (0 * SIDES, 0, "holds no label"),
        (np.stack([SIDES] * 2, -1), 0, "series of 2 volumes"),
        (np.random.default_rng(0).integers(0, 900, SIDES.shape), 0, "as a scan does"),
        (SIDES, 500, "none of the atlas's GM"),
    ],
)
def test_what_is_no_label_map_of_the_atlas_is_refused(tmp_path, data, shift, complaint):
    affine = AFFINE + np.outer([shift, 0, 0, 0], [0, 0, 0, 1])
    with pytest.raises(InputError, match=f"a.nii: .*{complaint}"):
        load_for_atlas(save(tmp_path / "a.nii", data, np.float32, affine), load_atlas())


def test_a_scan_with_no_orientation_takes_no_parcellation(head, tmp_path):
    image = nib.Nifti1Image(head.scans[0].data, None)
    image.header.set_zooms((3, 3, 3))
    image.to_filename(tmp_path / "lost.nii")
    with pytest.raises(OptionError, match="parcels could be mirrored"):
        segment(tmp_path / "lost.nii", parcellation=save(tmp_path / "a.nii"))


@pytest.mark.parametrize(
    "text",
    [
        "index\tname\n0\t\n1\tNA\0\n2\tlobe é\n",
        '\ufeffMy atlas\r\n\r\nName;Index\r\nNA;1,0\r\n"lobe\né";2,0\r\n;\r\n',
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "a.tsv").write_bytes(text.encode())
    assert read_lookup(tmp_path / "a.tsv") == ({1: "NA", 2: "lobe é"}, {})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("index\tlabel\n1\ta\n", "no name column"),
        ("index\tname\n1.001\ta\n", "line 2: the index is '1.001'"),
        ("index\tname\n1\t\n", "line 2: .* lacks a name"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, complaint):
    (tmp_path / "a.tsv").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_lookup(tmp_path / "a.tsv")


@pytest.mark.parametrize(
    ("name", "label"),
    [("AAL3 v1_1mm.nii", "AAL3v11mm"), ("yeo_dseg.mgz", "yeo"), ("脳.nii", "parcels")],
)
def test_any_files_name_gives_a_bids_label(name, label):
    assert names.parcellation(name) == label
