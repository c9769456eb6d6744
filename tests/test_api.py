import json

import nibabel as nib
import numpy as np

import mrseg


def test_the_results_images_are_those_that_it_saves(head_result, tmp_path):
    paths = head_result.save(str(tmp_path), stem="other")
    images = {f"probseg_{name}": image for name, image in head_result.probseg.items()}
    images |= {"dseg": head_result.dseg, "mask": head_result.mask}
    images |= {"preproc_0": head_result.corrected(), "biasfield_0": head_result.bias_field()}
    for key, image in images.items():
        assert paths[key].name.startswith("other_")
        np.testing.assert_array_equal(nib.load(paths[key]).dataobj, image.dataobj)
        np.testing.assert_array_equal(nib.load(paths[key]).affine, image.affine)


def test_a_nibabel_image_is_the_same_scan_as_its_file(head_result, head_file, tmp_path):
    stages = []
    result = mrseg.segment(nib.load(head_file), progress=stages.append)
    assert result.volumes == head_result.volumes
    assert stages[:2] == ["Reading", "Registering"]
    assert head_result.save(tmp_path) == result.save(tmp_path)
    assert "sub-01_T1w.nii.gz: GM" in repr(result)


def test_a_relative_mask_is_still_known_from_another_folder(head, head_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nib.Nifti1Image(head.mask.astype(np.uint8), head.grid.affine).to_filename("mask.nii")
    result = mrseg.segment(head_file, mask="mask.nii", no_atlas=True, no_report=True)
    monkeypatch.chdir(head_file.parent)
    record = json.loads(result.save(tmp_path / "out")["sidecar"].read_text())
    assert record["Options"]["mask"]["SHA256"]
