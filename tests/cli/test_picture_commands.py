"""`mrseg color` and `mrseg grabcut`, from files to files."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from mrseg.cli import main

OBJECT = np.zeros((30, 44), bool)
OBJECT[6:16, 20:38] = True
FLAT = np.where(OBJECT[..., None], [220, 180, 40], [30, 60, 120]).astype(np.uint8)
BOX = "--box 16,3,41,20"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(FLAT).save("in.png")


def run(line):
    return main(line.split())


def read(name):
    with Image.open(name) as image:
        return np.asarray(image)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1", "RGBA", "LA", "CMYK"])
def test_every_kind_of_picture_keeps_its_flat_colours(mode):
    image = Image.fromarray(FLAT).convert(mode, dither=Image.Dither.NONE)
    image.save("in.tif")
    assert run("color in.tif --classes 2 -o out.png --labels labels.png") == 0
    np.testing.assert_allclose(read("out.png")[..., :3], np.asarray(image.convert("RGB")), atol=1)
    assert np.array_equal(read("labels.png"), OBJECT + 1)


def test_sixteen_bits_are_not_clipped():
    Image.fromarray(np.where(OBJECT, 4000, 800).astype(np.uint16)).save("deep.png")
    assert run("color deep.png --classes 2 -o out.png") == 0
    assert np.array_equal(read("out.png")[..., 0], np.where(OBJECT, 255, 51))


def test_transparent_pixels_are_left_out_and_stay_transparent(capsys):
    rgba = np.dstack([FLAT, np.full(OBJECT.shape, 200, np.uint8)])
    rgba[20:] = (255, 0, 255, 0)
    Image.fromarray(rgba).save("in.png")
    assert run("color in.png --max-classes 4 -o out.png") == 0
    assert capsys.readouterr().out.startswith("2 regions")
    assert np.array_equal(read("out.png")[..., 3], rgba[..., 3])


def test_a_turned_photograph_is_taken_as_shown_and_its_exif_is_dropped():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x013B: "the photographer"})
    Image.fromarray(np.rot90(FLAT)).save("in.jpg", exif=exif, quality=100, subsampling=0)
    assert run("color in.jpg --classes 2 -o out.png") == 0
    np.testing.assert_allclose(read("out.png"), FLAT, atol=3)
    assert b"photographer" not in Path("out.png").read_bytes()
    assert run(f"grabcut in.jpg {BOX} -o mask.png") == 0
    assert np.array_equal(read("mask.png"), OBJECT * 255)


def test_each_colour_option_changes_the_result():
    noise = np.random.default_rng(0).normal(0, 70, FLAT.shape)
    Image.fromarray(np.clip(FLAT + noise, 0, 255).astype(np.uint8)).save("in.png")
    choices = ["", "--model em", "--model map", "--init kmeans", "--student-t"]
    for method in ("nem", "graphcut"):
        more = ("", "--beta 0.3", "--connectivity 8", "--contrast-sensitive")
        choices += [f"--spatial {method} {option}" for option in more]
    results = set()
    for choice in choices:
        assert run(f"color in.png --classes 3 -o out.png {choice}") == 0
        results.add(read("out.png").tobytes())
    assert len(results) == len(choices)


@pytest.mark.parametrize("painted", [False, True])
def test_seeds_alone_cut_a_picture(painted):
    seeds = np.zeros(OBJECT.shape, np.uint8)
    seeds[10, 24:34], seeds[25, 3:40] = 1, 2
    strokes = np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255]], np.uint8)[seeds]
    Image.fromarray(np.where(seeds[..., None], strokes, FLAT) if painted else seeds).save("s.png")
    assert run("grabcut in.png --seeds s.png -o mask.png") == 0
    assert np.array_equal(read("mask.png"), OBJECT * 255)


def test_a_volume_is_boxed_and_written_in_its_own_axes():
    truth = np.zeros((20, 24, 16), bool)
    truth[3:10, 12:20, 4:11] = True
    data = (300 * truth - 900 + np.random.default_rng(0).normal(0, 20, truth.shape)).astype("i2")
    affine = np.array([[0, 0, -2, 5], [1, 0, 0, 6], [0, -1.5, 0, 7], [0, 0, 0, 1]])
    seeds = np.zeros(truth.shape, np.uint8)
    seeds[5, 15, 6], truth[5, 15, 6] = 2, False
    nib.save(nib.Nifti1Image(data, affine), "in.nii.gz")
    nib.save(nib.Nifti1Image(seeds, affine), "seeds.nii")
    assert run("grabcut in.nii.gz --box 1,10,2,12,22,13 --seeds seeds.nii -o mask.nii.gz") == 0
    mask = nib.load("mask.nii.gz")
    assert np.array_equal(mask.dataobj, truth) and np.allclose(mask.affine, affine)
    nib.save(nib.Nifti1Image(seeds, np.eye(4)), "seeds.nii")
    assert run("grabcut in.nii.gz --box 1,10,2,12,22,13 --seeds seeds.nii -o mask.nii.gz") == 3


def test_an_empty_result_is_announced(capsys):
    assert run("grabcut in.png --box 1,20,10,28 -o mask.png") == 0
    assert "no object" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("color in.png -o in.png", 5),
        ("color in.png -o link.png", 5),
        ("color link.png -o in.png", 5),
        ("color in.png -o new/../in.png", 5),
        ("color in.png -o out.png --labels in.png", 5),
        ("color in.png -o out.png --labels out.png", 5),
        ("color in.png -o text.png/out.png", 5),
        ("color in.png -o out.jpg", 2),
        ("color absent.png -o out.png", 3),
        ("color text.png -o out.png", 3),
        ("color cut.png -o out.png", 3),
        ("color . -o out.png", 3),
        ("color in.png -o out.png --classes 0", 2),
        ("color in.png -o out.png --classes 256", 2),
        ("color in.png -o out.png --classes 2 --selection prune", 2),
        ("color in.png -o out.png --beta 2", 2),
        ("color in.png -o out.png --spatial nem --beta nan", 2),
        ("color in.png -o out.png --classes 2 --spatial graphcut --beta 1e300", 2),
        ("color in.png -o out.png --spatial nem --beta 0 --connectivity 8", 2),
        ("color in.png -o out.png --selection prune --model em", 2),
        ("color in.png -o out.png --selection stick-breaking --model map", 2),
        (f"grabcut in.png {BOX} -o in.png", 5),
        (f"grabcut in.png {BOX} --seeds cut.png -o cut.png", 5),
        (f"grabcut in.png {BOX} --seeds in.png -o out.png", 3),
        (f"grabcut in.png {BOX} --connectivity 6 -o out.png", 2),
        (f"grabcut in.png {BOX} --connectivity 4 --beta 0 -o out.png", 2),
        (f"grabcut in.png {BOX} -o out.nii", 2),
        ("grabcut in.png -o out.png", 2),
        ("grabcut in.png --box 1,2,3 -o out.png", 2),
        ("grabcut in.png --box a,b,c,d -o out.png", 2),
        ("grabcut in.png --box 9,9,3,3 -o out.png", 2),
        ("grabcut in.png --box 1,1,30,44 -o out.png", 2),
        ("grabcut in.png --box 0,0,44,30 -o out.png", 2),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(line, code, capsys):
    Path("link.png").symlink_to("in.png")
    Path("text.png").write_text("words")
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:70])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(line) == code
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
