"""Check that pybids indexes every map of a derivative, and that sMRIPrep adopts them."""

import json
import sys
from pathlib import Path

from bids import BIDSLayout
from smriprep.utils.bids import collect_derivatives

SPACE = "MNI152NLin2009cAsym"
root = Path(sys.argv[1]).resolve()
layout = BIDSLayout(root, is_derivative=True, validate=False)
for suffix in ("dseg", "probseg", "mask"):
    indexed = {Path(file.path) for file in layout.get(suffix=suffix, extension=".nii.gz")}
    assert indexed, suffix
    assert indexed == set(root.rglob(f"*_{suffix}.nii.gz")), suffix

labels = layout.get(suffix="dseg", desc=None, extension=".nii.gz")
for file in labels:
    subject, session = file.entities["subject"], file.entities.get("session")
    found = collect_derivatives(root, subject, [SPACE], session_id=session)
    stem = file.path.removesuffix("_dseg.nii.gz")
    assert found["t1w_dseg"] == file.path, found
    tissues = [f"{stem}_label-{tissue}_probseg.nii.gz" for tissue in ("GM", "WM", "CSF")]
    assert found["t1w_tpms"] == tissues, found
    assert found["t1w_mask"] == f"{stem}_desc-brain_mask.nii.gz", found
    assert found["t1w_preproc"] == f"{stem}_desc-preproc_T1w.nii.gz", found
    ways = {"forward": f"from-T1w_to-{SPACE}", "reverse": f"from-{SPACE}_to-T1w"}
    pair = {way: f"{stem}_{name}_mode-image_xfm.h5" for way, name in ways.items()}
    options = json.loads(Path(f"{stem}_dseg.json").read_text())["Options"]
    is_normalised = options["standard_space"] and not options["atlas"]
    assert found["transforms"] == ({SPACE: pair} if is_normalised else {}), found
    assert found.get("t2w_preproc") in (None, f"{stem}_desc-preproc_T2w.nii.gz"), found
print(f"pybids indexes, and sMRIPrep adopts, the maps of {len(labels)} scans")
