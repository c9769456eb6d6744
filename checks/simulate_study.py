"""Write a BIDS data set of three simulated heads, one with two sessions, into a new folder."""

import json
import sys
from pathlib import Path

from mrseg.validation.phantom import simulate

root = Path(sys.argv[1])
for seed, (subject, folder) in enumerate(
    [(1, "sub-01"), (2, "sub-02/ses-a"), (2, "sub-02/ses-b"), (3, "sub-03")]
):
    phantom = simulate(2.0, contrasts=("T1w", "T2w"), subject=subject, seed=seed)
    phantom.save(root / folder / "anat", stem=folder.replace("/", "_"))
description = {"Name": "Simulated heads", "BIDSVersion": "1.10.0"}
(root / "dataset_description.json").write_text(json.dumps(description))
(root / "participants.tsv").write_text("participant_id\tage\nsub-01\t31\nsub-02\t47\nsub-03\t62\n")
