"""`mrseg longitudinal` and its Nipype workflow, on stripped brains; and what they refuse."""

import csv
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from mrseg.cli import main


def rows_of(visit, path):
    with Path(path).open() as file:
        rows = csv.DictReader(file, delimiter="\t")
        return {(row["kind"], row["name"]): row for row in rows if row["visit"] == visit}


@pytest.fixture(scope="module")
def pair(tmp_path_factory, small_scan):
    folder = tmp_path_factory.mktemp("pair")
    return [
        str(small_scan(folder / f"{n}_T1w.nii", seed, head=False)) for seed, n in enumerate("ab")
    ]


def test_the_order_changes_only_the_sign_and_nipype_agrees(pair, tmp_path, capsys):
    from mrseg.workflows import init_longitudinal_wf

    scan, lesion = nib.load(pair[1]), str(tmp_path / "lesion.nii")
    drawn = np.zeros(scan.shape, np.uint8)
    drawn[15:18, 26:29, 27:30] = 1
    nib.Nifti1Image(drawn, scan.affine).to_filename(lesion)
    words = ["-o", str(tmp_path / "out"), "--lesion-mask", "none", lesion]
    assert main(["longitudinal", *pair, *words]) == 0
    printed, said = capsys.readouterr()
    assert "no skull in view" in said and "b has a lesion mask and a has none" in said
    assert "nan%" not in printed + (tmp_path / "out/person_change.html").read_text()
    workflow = init_longitudinal_wf(no_report=True)
    workflow.base_dir = str(tmp_path)
    workflow.inputs.inputnode.trait_set(
        in_files=[[pair[1]], pair[0]], lesion_mask=[lesion, None], years=[70, 72]
    )
    (node,) = workflow.run().nodes
    outputs = node.result.outputs
    assert [Path(each).name for each in outputs.dseg] == ["b_dseg.nii.gz", "a_dseg.nii.gz"]

    forward, backward = (
        rows_of("b", tmp_path / "out/person_change.tsv"),
        rows_of("a", outputs.change),
    )
    assert float(forward.pop(("tissue", "lesion"))["volume_ml"]) == pytest.approx(27 * 0.064)
    assert forward.keys() == backward.keys()
    for key, row in forward.items():
        if row["change_percent"] != "n/a":
            assert float(row["change_percent"]) == -float(backward[key]["change_percent"])
    assert 0 < abs(float(forward["tissue", "brain"]["change_percent"])) < 0.5
    assert float(backward["tissue", "brain"]["years"]) == 2


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("A", 2, "two visits or more"),
        ("A A", 3, "the same scan as"),
        ("A --visit B", 2, "belongs to no --visit"),
        ("--visit A B --visit OTHER", 3, "other contrasts"),
        ("A T2", 3, "other contrasts"),
        ("A B --dates 2020-01-01", 2, "each of the 2 visits"),
        ("A B --dates 01/02/2020 03/04/2021", 2, "day or the month first"),
        ("A B --years 70 old", 2, "'old' is no number"),
        ("A B --years 1 2 --dates 2020-01-01 2021-01-01", 2, "give one of them"),
        ("A B --mask A", 2, "each of the 2 visits"),
        ("A B --no-atlas", 2, "drop --no-atlas"),
        ("A B --name ../p", 2, "names a folder"),
        ("A OTHER", 3, "does not show the same head"),
        ("A B --name taken", 5, "taken_change.tsv: exists"),
    ],
)
def test_a_refusal_writes_nothing(words, code, message, pair, small_scan, tmp_path, capsys):
    files = dict(zip("AB", pair, strict=True))
    if "OTHER" in words:
        files["OTHER"] = small_scan(tmp_path / "c_T1w.nii", 0, subject=1, head=False)
    if "T2" in words:
        files["T2"] = small_scan(tmp_path / "c_T2w.nii", 0)
    (tmp_path / "out").mkdir()
    (theirs := tmp_path / "out/taken_change.tsv").write_text("mine")
    given = [str(files.get(word, word)) for word in words.split()]
    assert main(["longitudinal", "-o", str(theirs.parent), *given]) == code
    assert message in capsys.readouterr().err
    assert list(theirs.parent.iterdir()) == [theirs] and theirs.read_text() == "mine"
