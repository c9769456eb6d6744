#!/usr/bin/env python3
"""One picture of many heads, each in three planes with its tissues, its name and its warnings.

    python benchmarks/contact_sheet.py scans/*.nii.gz -o sheet.png
    python benchmarks/contact_sheet.py derivatives/mrseg -o sheet.png

Give scans, which are segmented with the defaults, results' *_dseg.json files, or folders of
results. The pictures are not blanked around the brain, so they may show a part of the face.
"""

import argparse
import sys
import textwrap
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

import mrseg
from mrseg.core.volume import bounding_box
from mrseg.io import sidecar
from mrseg.report import palette, slices

SIDE, LINE, LETTERS = 260, 17, 112  # pixels of a slice and of a line of text; letters in a line
MARGIN_MM, TINT = 12, 0.3


def find(paths):
    for path in paths:
        yield from (
            filter(sidecar.read, sorted(path.rglob("*_dseg.json"))) if path.is_dir() else [path]
        )


def load(path):
    """The sidecar's record, and by key the corrected scan, the labels and what is unexplained."""
    if path.suffix != ".json":
        result = mrseg.segment(path)
        images = {"preproc_0": result.corrected(), "dseg": result.dseg}
        unexplained = {"unexplained": mask} if (mask := result.unexplained) else {}
        return result.contents().record, images | unexplained
    if (record := sidecar.read(path)) is None:
        raise mrseg.InputError(f"{path}: is no sidecar of mrseg's")
    names = record["Outputs"]
    keys = ["preproc_0", "dseg", *({"unexplained"} & names.keys())]
    return record, {key: nib.load(path.with_name(names[key])) for key in keys}


def planes(record, images):
    """Axial, coronal and sagittal, with the subject's left or back on the left."""
    upright = {key: nib.as_closest_canonical(image) for key, image in images.items()}
    arrays = {key: np.asarray(image.dataobj) for key, image in upright.items()}
    spacing, inside = nib.affines.voxel_sizes(upright["dseg"].affine), arrays["dseg"] > 0
    brain, box = bounding_box(inside), bounding_box(inside, int(MARGIN_MM / spacing.min()))
    black, white = slices.window(arrays["preproc_0"][inside])
    sides = spacing * inside[box].shape
    colours = np.zeros((256, 3))
    for name, colour in palette.class_colours(record["Labels"]).items():
        colours[record["Labels"][name]] = ImageColor.getrgb(colour)
    for axis, depth in slices.CENTRAL.items():
        index = int(brain[axis].start + depth * (brain[axis].stop - brain[axis].start))
        where = (*box[:axis], index, *box[axis + 1 :])
        size = tuple(np.rint(np.delete(sides, axis) * SIDE / sides.max()).astype(int).tolist())
        cut = {
            key: np.asarray(Image.fromarray(np.rot90(array[where])).resize(size, Image.NEAREST))
            for key, array in arrays.items()
        }
        grey = 255 * np.clip((cut["preproc_0"] - black) / (white - black), 0, 1)[..., None]
        tinted = grey + TINT * (cut["dseg"] > 0)[..., None] * (colours[cut["dseg"]] - grey)
        for key, colour in (("dseg", palette.MASK), ("unexplained", palette.UNEXPLAINED)):
            if key in cut:
                across, down = (np.diff(cut[key] > 0, axis=n, prepend=False) for n in (1, 0))
                tinted[across | down] = ImageColor.getrgb(colour)
        yield Image.fromarray(tinted.astype(np.uint8))


def card(title, warnings, drawn):
    lines = [(line, "white") for line in textwrap.wrap(title, LETTERS)]
    lines += [(line, "orange") for text in warnings for line in textwrap.wrap(text, LETTERS)]
    image = Image.new("RGB", (3 * SIDE + LINE, SIDE + LINE * (len(lines) + 1)))
    for column, picture in enumerate(drawn):
        image.paste(picture, (column * SIDE, SIDE - picture.height))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    for row, (line, colour) in enumerate(lines):
        draw.text((4, SIDE + row * LINE), line, colour, font)
    return image


def card_of(path):
    """A scan that is refused keeps its place, with the cause."""
    name = f"{path.parent.name}/{path.name}".lstrip("/")
    try:
        record, images = load(path)
        drawn = list(planes(record, images))
    except (mrseg.MrsegError, OSError) as error:
        print(error, file=sys.stderr)
        return card(name, [f"Failed: {error}"], [])
    volumes = ", ".join(f"{key} {ml:.4g}" for key, ml in record["VolumesMl"].items())
    return card(f"{name}: {volumes} ml", record["Warnings"], drawn)


def sheet(cards, columns):
    rows = [cards[start : start + columns] for start in range(0, len(cards), columns)]
    tops = np.cumsum([0, *(max(each.height for each in row) for row in rows)]).tolist()
    image = Image.new("RGB", (cards[0].width * len(rows[0]), tops[-1]))
    for row, top in zip(rows, tops, strict=False):
        for column, each in enumerate(row):
            image.paste(each, (column * each.width, top))
    return image


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="+", type=Path, metavar="SCAN_OR_RESULT")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PNG")
    parser.add_argument("--columns", type=int, default=2, help="heads in a row (default 2)")
    args = parser.parse_args()
    if args.output.suffix.lower() != ".png" or args.columns < 1:
        parser.error("give an output that ends in .png, and at least one column")
    if not (found := list(find(args.paths))):
        parser.error("those folders hold no results of mrseg")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    sheet(list(map(card_of, found)), args.columns).save(args.output)
