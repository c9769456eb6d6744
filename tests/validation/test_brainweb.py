"""Stand-ins for BrainWeb's files: its names, sizes and encodings, holding a few boxes."""

import gzip

import nibabel as nib
import numpy as np
import pytest

from mrseg.errors import InputError
from mrseg.validation import brainweb
from mrseg.validation.brainweb import find_trials
from mrseg.validation.comparison import compare

SHAPE = (181, 217, 181)
CRISP = "phantom_1.0mm_normal_crisp"
T1 = "t1_icbm_normal_1mm_pn3_rf20"
AFFINE = nib.affines.from_matvec(np.eye(3), (-90, -126, -72))


@pytest.fixture(scope="module")
def codes():
    """Boxes of CSF, GM, WM, fat and glia, which no swap of x and z leaves in place."""
    volume = np.zeros(SHAPE, np.uint8, order="F")
    for index, code in enumerate((1, 2, 3, 4, 8)):
        volume[20 + 10 * index : 30 + 10 * index, 50:90, 98:123] = code
    return volume


def write_raw(path, values, dtype="u1"):
    content = values.astype(dtype).tobytes(order="F")
    path.write_bytes(gzip.compress(content, 1) if path.suffix.lower() == ".gz" else content)


def load_only(folder):
    (trial,) = find_trials(folder)
    (scan,), truth = trial.load()
    return scan, truth


@pytest.mark.parametrize(
    ("ending", "dtype", "stretch"),
    [(".rawb", "u1", 1), (".RAWB.GZ", "u1", 1), (".raws", "<u2", 16), (".raws.gz", ">u2", 455)],
)
def test_raw_files_in_every_encoding(codes, tmp_path, ending, dtype, stretch):
    for name in (CRISP, T1):
        write_raw(tmp_path / f"{name}{ending}", codes.astype(int) * stretch, dtype)
    scan, truth = load_only(tmp_path)
    assert np.array_equal(scan.affine, AFFINE)
    assert scan.data[25:75:10, 60, 100].tolist() == [stretch * code for code in (1, 2, 3, 4, 8)]
    assert truth.labels[25:75:10, 60, 100].tolist() == [3, 1, 2, 0, 1]
    assert truth.fractions is None


def test_thick_slices_meet_a_nifti_truth_that_lost_its_origin(codes, tmp_path):
    nib.Nifti1Image(codes, np.eye(4)).to_filename(tmp_path / f"{CRISP}.nii")
    write_raw(tmp_path / "pd_icbm_normal_5mm_pn0_rf40.rawb", codes[..., :180:5])
    (trial,) = find_trials(tmp_path)
    assert (trial.contrast, trial.slice_mm, trial.noise, trial.rf) == ("PDw", 5, 0, 40)
    (scan,), truth = trial.load()
    assert scan.grid.spacing.tolist() == [1, 1, 5]
    assert np.array_equal(truth.labels == 2, scan.data == 3)


def test_labels_that_lost_their_origin_still_meet_the_truth(codes, tmp_path):
    write_raw(tmp_path / f"{CRISP}.rawb", codes)
    nib.Nifti1Image(codes, np.eye(4)).to_filename(tmp_path / "labels.nii")
    result = compare(tmp_path / "labels.nii", tmp_path / f"{CRISP}.rawb", "brainweb")
    assert [row["dice"] for row in result.rows] == [1, 1, 1]


def test_fuzzy_truth_alone_with_glia_as_grey_matter(codes, tmp_path):
    write_raw(tmp_path / f"{T1}.rawb", codes)
    for part, code in {"csf": 1, "gry": 2, "wht": 3}.items():
        write_raw(tmp_path / f"phantom_1.0mm_normal_{part}.rawb", 255 * (codes == code))
    write_raw(tmp_path / "phantom_1.0mm_normal_gli.raws", 3276 * (codes == 8), ">u2")
    _, truth = load_only(tmp_path)
    assert truth.fractions["GM"][25:75:10, 60, 100] == pytest.approx([0, 1, 0, 0, 0.8])
    assert truth.labels[25:75:10, 60, 100].tolist() == [3, 1, 2, 0, 1]


def test_the_twenty_anatomies_pair_by_subject_on_their_own_grids(tmp_path, monkeypatch):
    small = {"_SUBJECT_MODEL": (20, 24, 16), "_SUBJECT_T1": (60, 40, 10)}
    for name, shape in small.items():  # the real origins and spacings, with fewer voxels
        layout = getattr(brainweb, name)
        monkeypatch.setattr(brainweb, name, brainweb.Layout(shape, layout.spacing, layout.origin))
    for subject, code in {"04": 8, "05": 3}.items():
        model = np.zeros(small["_SUBJECT_MODEL"])
        model[2:18, 2:22, 2:14], model[0, 0, 0] = code, 1
        write_raw(tmp_path / f"subject{subject}_crisp_v.rawb", model)
        write_raw(tmp_path / f"subject{subject}_t1w_p4.rawb", np.ones(small["_SUBJECT_T1"]))
    # x = -85.75 mm and y = -120.75 mm
    assert [trial.load()[1].labels[42, 25, 4] for trial in find_trials(tmp_path)] == [3, 2]


def test_results_and_stray_files_are_not_taken_for_scans(tmp_path):
    for name in (CRISP, T1, f"._{T1}", f"{T1}_dseg", f"{T1}_desc-preproc_T1w", "notes"):
        (tmp_path / f"{name}.nii.gz").touch()
    assert [trial.name for trial in find_trials(tmp_path)] == [T1]


def test_missing_files_are_named_before_any_work(tmp_path):
    with pytest.raises(InputError, match="download .*t1_icbm_normal"):
        find_trials(tmp_path)
    for name in ("subject06_t1w_p4", "subject05_crisp_v", CRISP):
        (tmp_path / f"{name}.mnc.gz").touch()
    with pytest.raises(InputError, match="download .*subject06_crisp_v"):
        find_trials(tmp_path)


@pytest.mark.parametrize("ending", [".rawb", ".raws", ".rawb.gz", ".mnc", ".nii.gz"])
def test_misshapen_files_say_what_to_download(tmp_path, ending):
    (tmp_path / f"{CRISP}.rawb").touch()
    (tmp_path / f"{T1}{ending}").write_bytes(b"<html>Not found</html>")
    with pytest.raises(InputError, match=f"download {T1} from"):
        load_only(tmp_path)
