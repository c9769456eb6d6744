"""The files that the manual's examples name, simulated and small."""

import json
import re
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from mrseg.core.resample import resample, shrink
from mrseg.core.volume import Volume
from mrseg.io import names
from mrseg.io.atlases import load_atlas
from mrseg.io.nifti import save_volume
from mrseg.validation.phantom import acquire, build_anatomy

VOXEL_MM = 4.0
BRAINWEB_TRUTH = "phantom_1.0mm_normal_crisp"


class Inputs:
    """Makes, in the working folder, what an example names. Add any new kind of input here."""

    def __init__(self):
        self.anatomy = build_anatomy(VOXEL_MM)
        self.head = acquire(self.anatomy)
        self.by_name = {
            **dict.fromkeys(("bids", "BIDS_DIR"), self.bids),
            **dict.fromkeys(("labels.nii", "truth.nii", "brain_seg.nii.gz"), self.labels),
            **dict.fromkeys(("scan.nii.gz", "seeds.nii.gz"), self.volume_with_seeds),
            "SUBJECTS_DIR": lambda folder: self.image(folder / "anna/anat/t1.nii.gz"),
            "DIR": self.brainweb_downloads,
            f"{BRAINWEB_TRUTH}.rawb.gz": self.brainweb_raw,
            "study": self.study,
            "aseg.mgz": self.aseg,
            "cohort": self.cohort,
            "trial": self.trial,
            "atlas-Quadrants_dseg.nii.gz": self.quadrants,
            "mni_regions.nii.gz": self.atlas_regions,
            "my-atlas": self.atlas,
            "photo.jpg": self.photo,
        }

    def provide(self, word):
        """Make the file or folder that `word` names, if it is an input and not there yet."""
        path = Path(re.sub(r"\{\w+\}", "01", word).replace("*", ""))
        if "\n" in word or path.exists():
            return
        if path.name in self.by_name:
            self.by_name[path.name](path)
        elif path.name.endswith((".nii", ".nii.gz")):
            self.image(path)

    def image(self, path):
        """A lesion, a mask or a scan of the one head, as the name says."""
        contrast = names.contrast(path.name) or "T1w"
        year = path.parent.name if path.parent.name.isdigit() else ""  # a visit has its own noise
        if re.search(
            "lesion|roi", str(path.relative_to(Path.cwd()) if path.is_absolute() else path)
        ):
            data = np.zeros_like(self.head.mask)
            data[15:18, 26:29, 27:30] = True
        elif "mask" in path.name:
            data = self.head.mask
        else:
            data = (
                acquire(
                    self.anatomy,
                    contrasts=[contrast],
                    head="brain" not in path.name,
                    seed=zlib.crc32(f"{year}{path.name}".encode()),
                )
                .scans[0]
                .data
            )
        self.save(data, path)

    def save(self, data, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        save_volume(Volume(data, self.head.grid.affine), path)

    def bids(self, folder):
        self.image(folder / "sub-01/anat/sub-01_T1w.nii.gz")
        description = {"Name": "Example", "BIDSVersion": "1.10.1"}
        (folder / "dataset_description.json").write_text(json.dumps(description))

    def study(self, folder):
        """The fewest people that a model with four columns can be fitted to."""
        self.bids(folder)
        rows = ["participant_id\tage\tsex"]
        for number, (age, sex) in enumerate(zip((31, 47, 62, 55, 78), "FMFMM", strict=True), 1):
            name = f"sub-{number:02}"
            scan = acquire(self.anatomy, seed=number).scans[0]
            self.save(scan.data, folder / name / f"anat/{name}_T1w.nii.gz")
            rows.append(f"{name}\t{age}\t{sex}")
        (folder / "participants.tsv").write_text("\n".join(rows) + "\n")

    def cohort(self, folder):
        self.bids(folder)
        self.image(folder / "sub-01/anat/sub-01_FLAIR.nii.gz")

    def trial(self, folder):
        for session in (1, 2):
            self.image(folder / f"sub-01/ses-{session}/anat/sub-01_ses-{session}_T1w.nii.gz")

    def quadrants(self, path):
        grid = load_atlas().grid
        x, y, _ = grid.points()
        save_volume(Volume(1 + (x > 0) + 2 * (y > 0), grid.affine), path)

    def atlas_regions(self, path):
        atlas = load_atlas()
        save_volume(Volume(atlas.prior_of("WM") > 0.5, atlas.grid.affine), path)

    def labels(self, path):
        self.save(self.head.labels, path)

    def aseg(self, path):
        is_left = self.anatomy.to_atlas(self.head.grid.points())[0] < 0
        codes = np.int32([[0, 42, 41, 43], [0, 3, 2, 4]])[is_left.astype(int), self.head.labels]
        nib.MGHImage(codes, self.head.grid.affine).to_filename(path)

    def brainweb_downloads(self, folder):
        codes = np.array([0, 2, 3, 1], np.uint8)[self.head.labels]
        self.save(codes, folder / f"{BRAINWEB_TRUTH}.nii.gz")
        self.image(folder / "t1_icbm_normal_1mm_pn3_rf20.nii.gz")

    def brainweb_raw(self, path):
        labels = np.zeros((181, 217, 181), np.uint8)
        for code, margin in ((1, 20), (2, 30), (3, 50)):
            labels[(slice(margin, -margin),) * 3] = code
        path.write_bytes(zlib.compress(labels.tobytes(), 1, wbits=31))

    def volume_with_seeds(self, path):
        block = np.zeros((130, 164, 110), np.uint8)
        block[70:110, 90:140, 82:98] = 1
        noise = np.random.default_rng(0).integers(0, 20, block.shape, np.uint8)
        data = 100 * block + noise if path.name == "scan.nii.gz" else block * (noise == 0)
        save_volume(Volume(data, np.eye(4)), path)

    def photo(self, path):
        pixels = np.full((500, 420, 3), (60, 110, 200))
        pixels[100:440, 220:360] = (220, 200, 160)
        pixels += np.random.default_rng(0).integers(-20, 20, pixels.shape)
        Image.fromarray(pixels.astype(np.uint8)).save(path)

    def atlas(self, folder):
        """The maps that the manual's atlas.json lists; that example itself becomes the manifest."""
        bundled = load_atlas()
        grey, white, fluid = bundled.priors
        nuclei = np.minimum(bundled.classes_of("GM")[-1].prior, grey)
        maps = {"cortex": grey - nuclei, "nuclei": nuclei, "wm": white, "csf": fluid}
        folder.mkdir()
        maps["template"] = resample(bundled.templates["T2w"], bundled.grid)
        for name, data in maps.items():
            small = shrink(Volume(data, bundled.grid.affine), VOXEL_MM)
            save_volume(small, folder / f"{name}.nii.gz")


@pytest.fixture(scope="session")
def inputs():
    return Inputs()
