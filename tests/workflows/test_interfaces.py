import json
import runpy
import sys
from dataclasses import fields, replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from mrseg import InputError, OptionError, Options, __version__, pipeline, segment
from mrseg.core.volume import Volume
from mrseg.io.atlases import demo_scan, load_atlas
from mrseg.io.nifti import save_volume
from mrseg.io.transforms import load_transform, save_transform
from mrseg.standard_space import to_standard
from mrseg.workflows import Register, Segment, Write, init_segment_wf

ROOT = Path(__file__).parents[2]


def test_the_workflow_writes_the_very_bytes_of_segment(
    head_file, head_result, tmp_path, monkeypatch
):
    expected = head_result.save(tmp_path / "direct")
    monkeypatch.setattr(sys, "argv", ["segment.py", str(head_file), str(tmp_path / "nipype")])
    runpy.run_path(ROOT / "workflows/segment.py")
    found = {path.name: path.read_bytes() for path in (tmp_path / "nipype").iterdir()}
    assert found == {path.name: path.read_bytes() for path in expected.values()}


def test_it_does_so_with_a_lesion_too_and_hands_on_what_is_unexplained(head, tmp_path):
    voxels, lesion = np.array(head.scans[0].data), np.zeros(head.grid.shape, np.uint8)
    x, y, z = np.argwhere(head.mask).mean(axis=0).astype(int)
    voxels[x + 4 : x + 15, y - 5 : y + 6, z + 2 : z + 13] = 2 * voxels[head.mask].max()
    lesion[x - 14 : x - 6, y - 4 : y + 4, z : z + 8] = 1
    scan, drawn = tmp_path / "ill_T1w.nii", tmp_path / "lesion.nii"
    save_volume(Volume(voxels, head.grid.affine), scan)
    save_volume(Volume(lesion, head.grid.affine), drawn)
    expected = segment(scan, lesion_mask=drawn).save(tmp_path / "direct")
    workflow = init_segment_wf(lesion_mask=drawn)
    workflow.base_dir, workflow.inputs.inputnode.in_files = tmp_path, [str(scan)]
    outputs = {node.name: node.result.outputs for node in workflow.run()}
    found = {Path(path).name: Path(path).read_bytes() for path in outputs["write"].out_files}
    assert found == {path.name: path.read_bytes() for path in expected.values()}
    for node in ("segment", "write"):
        assert nib.load(outputs[node].unexplained).dataobj[x + 9, y, z + 7] == 1
    assert (outputs["segment"].total_is_intracranial, outputs["segment"].notes) == (True, [])


def test_its_outputs_reach_another_workflows_nodes(brain_files, tmp_path):
    from nipype import Merge, Node, Workflow

    inner = init_segment_wf(no_atlas=True, no_report=True, connectivity=18)
    inner.inputs.inputnode.in_files = [str(path) for path in brain_files]
    outer, sink = Workflow("outer", base_dir=tmp_path), Node(Merge(3), "sink")
    taken = [f"outputnode.{name}" for name in ("probseg", "preproc", "sidecar")]
    outer.connect([(inner, sink, list(zip(taken, ("in1", "in2", "in3"), strict=True)))])
    outer.config["execution"]["crashdump_dir"] = str(tmp_path)
    nodes = {node.name: node for node in outer.run()}
    assert set(nodes) == {"register", "segment", "write", "sink"}
    paths = [Path(path) for path in nodes["sink"].result.outputs.out]
    assert [path.name.split("_")[1] for path in paths[:3]] == ["label-GM", "label-WM", "label-CSF"]
    assert [path.name[-10:] for path in paths[3:5]] == ["T1w.nii.gz", "T2w.nii.gz"]
    assert '"connectivity": 18' in paths[5].read_text()


def test_every_option_is_a_trait_with_its_help():
    spec = Segment.input_spec()
    for setting in fields(Options):
        assert spec.trait(setting.name).desc == setting.metadata["help"]


def test_the_cache_follows_version_and_options_but_not_threads():
    def key(**inputs):
        return Segment(**inputs).inputs.get_hashval()[1]

    assert key() == key(threads=2) == key(mrseg_version=__version__)
    assert len({key(), key(mrseg_version="0"), key(beta=0.5), key(classes="auto")}) == 4


def test_a_bad_option_is_refused_as_the_workflow_is_built():
    with pytest.raises(OptionError):
        init_segment_wf(spatial="none", beta=1)


def test_another_scans_registration_is_refused(brain_files, tmp_path):
    t1, t2 = brain_files
    registration = Register(in_files=t1, no_atlas=True).run(cwd=tmp_path).outputs.registration
    with pytest.raises(InputError, match="other scans"):
        Segment(in_files=t2, no_atlas=True, registration=registration).run(cwd=tmp_path)
    with pytest.raises(InputError, match="another atlas"):
        Segment(in_files=t1, registration=registration).run(cwd=tmp_path)


def test_stated_contrasts_reach_the_nodes():
    workflow = init_segment_wf(scan_contrasts=["T1w", "FLAIR"])
    assert workflow.get_node("segment").interface._options().scan_contrasts == ("T1w", "FLAIR")


def test_write_renames_every_kind_of_file_as_save_does(brain_files, tmp_path):
    options = {"standard_space": True, "student_t": True, "scan_contrasts": ["T1w", "T2w"]}
    stem = "sub-x_space-mine_res-4"
    segment(brain_files, **options).save(tmp_path / "direct", stem=stem)
    registered = Register(in_files=brain_files).run(cwd=tmp_path).outputs
    found = Segment(in_files=brain_files, registration=registered.registration, **options)
    folder = found.run(cwd=tmp_path).outputs.segmentation
    Write(segmentation=folder, output_dir=tmp_path / "nipype", stem=stem).run(cwd=tmp_path)
    direct, nipype = (
        {path.name: path.read_bytes() for path in (tmp_path / each).iterdir()}
        for each in ("direct", "nipype")
    )
    assert nipype == direct
    endings = {path.suffix for path in Path(folder).iterdir()}
    assert endings == {".gz", ".json", ".tsv", ".html", ".h5", ".txt"}
    assert [load_transform(Path(each)).affine.shape for each in registered.scan_transforms] == [
        (4, 4)
    ]

    Path(folder, "dseg.nii.gz").unlink()
    with pytest.raises(InputError, match="no whole segmentation"):
        Write(segmentation=folder).run(cwd=tmp_path)


def test_itk_brings_the_scan_to_the_atlas_with_registers_file(head_file, tmp_path):
    path = Register(in_files=head_file).run(cwd=tmp_path).outputs.atlas_transform
    template = sitk.ReadImage(demo_scan().parents[1] / "icbm152/T1w.nii.gz")
    moved = sitk.Resample(sitk.ReadImage(head_file), template, sitk.ReadTransform(path))
    pair = [sitk.GetArrayFromImage(image).ravel() for image in (moved, template)]
    assert np.corrcoef(pair)[0, 1] > 0.8


def test_a_users_warp_and_mask_take_the_place_of_mrsegs(head, head_file, tmp_path):
    save_transform(head.to_atlas.inverse(), tmp_path / "ants.h5")
    save_volume(Volume(head.mask, head.grid.affine), tmp_path / "mine.nii")
    workflow = init_segment_wf(register=False, standard_space=True)
    workflow.base_dir = tmp_path
    workflow.inputs.inputnode.trait_set(
        in_files=[str(head_file)],
        registration=str(tmp_path / "ants.h5"),
        mask=str(tmp_path / "mine.nii"),
    )
    outputs = {node.name: node.result.outputs for node in workflow.run()}
    assert set(outputs) == {"segment", "write"}
    assert outputs["segment"].total_is_intracranial is False
    assert "the mask that was given" in outputs["segment"].notes[0]
    assert np.array_equal(nib.load(outputs["segment"].mask).get_fdata(), head.mask)
    assert json.loads(Path(outputs["write"].sidecar).read_text())["AtlasTransform"]["Supplied"]
    assert "registered beforehand" in Path(outputs["write"].report).read_text()
    grey = nib.load(outputs["segment"].probseg[0]).get_fdata(dtype=np.float32)
    standard = replace(load_atlas(), from_space=None)  # the user's warp ends in standard space
    expected = to_standard({"GM": grey}, head.grid, standard, head.to_atlas).plain["GM"].data
    assert np.abs(nib.load(outputs["write"].standard[0]).get_fdata() - expected).max() < 0.15


def test_a_users_transform_that_misses_the_head_or_has_no_atlas_is_refused(head_file, tmp_path):
    sitk.WriteTransform(sitk.TranslationTransform(3, (90, 0, 0)), path := tmp_path / "far.txt")
    with pytest.raises(InputError, match="does not lay the atlas on a brain"):
        Segment(in_files=head_file, registration=path).run(cwd=tmp_path)
    with pytest.raises(OptionError, match="cannot go with no_atlas"):
        Segment(in_files=head_file, registration=path, no_atlas=True).run(cwd=tmp_path)


def test_a_kept_base_dir_registers_once_for_two_settings(brain_files, tmp_path, monkeypatch):
    def run(**options):
        workflow = init_segment_wf(no_atlas=True, no_report=True, **options)
        workflow.base_dir, workflow.inputs.inputnode.in_files = tmp_path, [str(brain_files[0])]
        return {node.name: node for node in workflow.run()}["segment"].result.outputs.volumes_ml

    first = run(bias_degree=0)
    monkeypatch.setattr(pipeline, "register", None)
    assert run(bias_degree=2) != first


def test_registers_cache_follows_the_masks_and_the_atlass_contents(head_file, tmp_path):
    def key(**inputs):
        return Register(**inputs).inputs.get_hashval()[1]

    assert key() == key(beta=0.5)
    masks = [{"mask": head_file}, {"lesion_mask": head_file}]
    masks += [{"lesion_mask": head_file, "lesion_mask_on": 1}]
    assert len({key(), *(key(**each) for each in masks)}) == 4
    files = {name: tmp_path / f"{name}.nii" for name in ("T1w", "GM", "WM")}
    for path in files.values():
        path.write_bytes(b"old")
    classes = {"GM": "GM.nii", "WM": "WM.nii"}
    manifest = {"templates": {"T1w": "T1w.nii"}, "classes": classes}
    (tmp_path / "atlas.json").write_text(json.dumps(manifest))
    before = key(atlas=tmp_path)
    files["WM"].write_bytes(b"new")
    assert key(atlas=tmp_path) != before
