"""The regions as users get them: the map, its names, the volumes and their sums."""

import math
import re
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrseg import Result, segment
from mrseg.core import freesurfer as fs
from mrseg.derived.lesions import measure_lesions
from mrseg.derived.regions import region_table
from mrseg.io.atlases import load_atlas
from mrseg.measures import checks


def unoriented(segmentation, **changes):
    scan = segmentation.scans[0]
    scan = replace(scan, source=replace(scan.source, oriented=False))
    return Result(replace(segmentation, scans=(scan,), **changes))


def test_the_three_files_agree_with_each_other_and_the_api(head_result, read_rows, tmp_path):
    paths, regions = head_result.save(tmp_path), head_result.regions
    image, lookup = nib.load(paths["regions"]), read_rows(paths["region_labels"])
    rows = read_rows(paths["region_volumes"])
    assert image.get_data_dtype() == np.uint16
    assert np.array_equal(image.dataobj, regions.dseg.dataobj)
    assert {row["name"]: int(row["index"]) for row in lookup} == regions.codes
    assert set(np.unique(image.dataobj)) - {0} <= set(regions.codes.values())
    assert all(re.fullmatch("#[0-9a-f]{6}", row["color"]) for row in lookup)
    assert {"index": "17", "name": "Left-Hippocampus", "color": "#dcd814"} in lookup
    assert {row["name"]: float(row["volume_ml"]) for row in rows} == pytest.approx(dict(regions))
    assert [row["index"] for row in rows[len(lookup) :]] == ["n/a"] * (len(rows) - len(lookup))


def test_the_atlas_names_its_parcels_as_freesurfer_does():
    names = load_atlas().parcellations["DKT"].names
    assert names == {code: fs.NAMES[code] for code in names}


def test_the_sums_add_up(head_result):
    ml = head_result.regions
    whole = sum(ml[name] for name, code in ml.codes.items() if code not in fs.CORTEX)
    assert whole == pytest.approx(head_result.volumes["total"], rel=1e-3)
    assert ml["Intracranial"] == head_result.volumes["total"]
    for side in ("Left-", "Right-", ""):
        lobes = sum(ml[f"{side}{lobe}-Lobe"] for lobe in fs.LOBES)
        assert lobes == pytest.approx(ml[f"{side}Cerebral-Cortex"])
    assert ml["Hippocampus"] == ml["Left-Hippocampus"] + ml["Right-Hippocampus"]
    parts = ("Cerebrum", "Cerebellum", "Brain-Stem", "Ventricles", "choroid-plexus", "CSF")
    assert sum(map(ml.get, parts)) + ml["Optic-Chiasm"] == pytest.approx(whole)


@given(data=st.data())
def test_a_row_is_missing_just_if_it_holds_a_cut_region(head_result, data):
    whole = head_result.segmentation
    code = data.draw(st.sampled_from(sorted(whole.regions.voxels.keys() - {2, 41, fs.WM_LESION})))

    def volumes(**changes):
        return region_table(replace(whole, regions=replace(whole.regions, **changes))).volumes_ml

    larger, before = volumes(voxels=whole.regions.voxels | {code: 1e6}), volumes()
    holders = {name for name in before if larger[name] != before[name]} | {"Intracranial"}
    assert {name for name, ml in volumes(cut={code}).items() if math.isnan(ml)} == holders


def test_lesions_are_cut_where_the_wm_is(head_result):
    whole = head_result.segmentation
    ml = Result(replace(whole, regions=replace(whole.regions, cut=frozenset({41})))).regions
    assert math.isnan(ml["WM-hypointensities"]) and math.isnan(ml["WMH-deep"])


def test_a_short_field_of_view_gives_no_cerebellum(head_file, head_result, read_rows, tmp_path):
    is_cerebellum = np.isin(head_result.regions.dseg.dataobj, fs.CEREBELLAR_CORTEX)
    middle = int(np.median(np.nonzero(is_cerebellum)[2]))
    result = segment(nib.load(head_file).slicer[:, :, middle:], no_report=True)
    rows = read_rows(result.save(tmp_path)["region_volumes"])
    ml = {row["name"]: row["volume_ml"] for row in rows}
    assert {ml[name] for name in ("Left-Cerebellum-Cortex", "Cerebellum", "Intracranial")} == {
        "n/a"
    }
    assert float(ml["Thalamus"]) == pytest.approx(head_result.regions["Thalamus"], rel=0.1)
    assert any(re.match("the field of view cuts .*Cerebellum.* n/a", w) for w in result.warnings)


def test_with_no_orientation_nothing_has_a_side(head_result, tmp_path):
    result, sided = unoriented(head_result.segmentation), head_result.regions
    paths = result.save(tmp_path)
    for key in ("region_labels", "region_volumes"):
        assert not re.search("left|right|-[lr]h-", paths[key].read_text(), re.IGNORECASE)
    assert dict(result.regions) == pytest.approx({name: sided[name] for name in result.regions})
    labels = np.asarray(nib.load(paths["regions"]).dataobj)
    assert not np.isin(labels, list(fs.WITHOUT_SIDE)).any()
    both = labels == result.regions.codes["Hippocampus"]
    assert np.array_equal(both, np.isin(sided.dseg.dataobj, fs.HIPPOCAMPUS))
    assert np.array_equal(labels > 0, np.asarray(sided.dseg.dataobj) > 0)
    assert "left and right are unknown" in result.notes[-1]


def test_an_atlas_with_its_own_codes_has_its_own_names_and_no_sums(head_result):
    whole = head_result.segmentation
    own = replace(whole.atlas, freesurfer=False)
    voxels = {code: n for code, n in whole.regions.voxels.items() if code != fs.WM_LESION}
    changes = {"atlas": own, "regions": replace(whole.regions, voxels=voxels), "lesion_loads": ()}
    regions = Result(replace(whole, **changes)).regions
    assert regions.codes["LeftHippocampus"] == 17
    assert regions.keys() - regions.codes.keys() == {"Intracranial"}
    lost = unoriented(whole, **changes)
    assert lost.regions is None and "no regions are given" in lost.notes[-1]


def test_a_sum_is_left_out_if_the_atlas_lacks_a_part(head_result):
    whole = head_result.segmentation
    voxels = {code: whole.regions.voxels[code] for code in (*fs.HIPPOCAMPUS, fs.THIRD_VENTRICLE)}
    few = replace(whole, regions=replace(whole.regions, voxels=voxels))
    regions = Result(replace(few, lesion_loads=measure_lesions(few))).regions
    assert regions.keys() - regions.codes.keys() == {"Hippocampus", "Intracranial"}


def test_only_freesurfers_parcels_take_the_place_of_its_cortex():
    atlas = load_atlas()
    own = {"mine": replace(atlas.cortex_parcellation, names={101: "front", 102: "back"})}
    assert replace(atlas, parcellations=own).cortex_parcellation is None
    assert replace(atlas, parcellations=own, freesurfer=False).cortex_parcellation is own["mine"]


def test_a_field_of_view_that_clips_the_crown_is_named_as_a_cause(head_result, monkeypatch):
    whole = head_result.segmentation
    cut = replace(whole, regions=replace(whole.regions, cut=frozenset({1028})))
    monkeypatch.setattr(checks, "measure", lambda _: {"out_of_view": 0.001, "left_out": 0.008})
    assert any(re.match("the field of view.* n/a", each) for each in checks.assess(cut).warnings)
