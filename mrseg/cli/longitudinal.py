"""`mrseg longitudinal`: one person's visits in, their maps and their change out."""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import Any

from mrseg.cli.console import printable, stage_printer, tell
from mrseg.cli.flags import keywords_from
from mrseg.cli.segment import add_settings
from mrseg.errors import OptionError

_MASKS = ("mask", "lesion_mask")
_NO_MASK = "none"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scans",
        nargs="*",
        type=Path,
        metavar="SCAN",
        help="one scan for each visit, in their order",
    )
    parser.add_argument(
        "--visit",
        nargs="+",
        action="append",
        type=Path,
        metavar="SCAN",
        help="instead: one visit's contrasts; repeat it for each visit",
    )
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument(
        "--dates", **several, metavar="DATE", help="each visit's date, as YYYY-MM-DD"
    )
    parser.add_argument(
        "--years",
        **several,
        metavar="N",
        help="instead: each visit's time in years, such as the age",
    )
    parser.add_argument(
        "--name", help="how the person's files begin (default: as all the visits' names do)"
    )
    add_keep_scale(parser)
    add_settings(parser, each_visit=_MASKS)
    parser.epilog = f"For a visit that has no mask, write {_NO_MASK} in its place."


def add_keep_scale(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep-scale",
        action="store_true",
        help="take a change in the skull's size for growth, and not for the scanner's drift",
    )


def run(args: argparse.Namespace) -> int:
    if args.scans and args.visit:
        raise OptionError(f"{args.scans[0]}: belongs to no --visit; put --visit before each one")
    options, progress = keywords_from(args), stage_printer()
    for name in filter(options.get, _MASKS):
        options[name] = [None if path == _NO_MASK else path for path in options[name]]

    from mrseg.visits import longitudinal

    found = longitudinal(
        args.visit or args.scans,
        args.output,
        dates=args.dates,
        years=args.years,
        name=args.name,
        keep_scale=args.keep_scale,
        overwrite=args.overwrite,
        progress=progress,
        **options,
    )
    progress(f"Done: see {found.files.get('report', args.output)}")
    for kind, texts in (("note", found.notes), ("warning", found.warnings)):
        for text in texts:
            tell(f"mrseg: {kind}: {text}")
    rows = [row for row in found.table if row.kind == "tissue"]
    width = max(len(row.name) for row in rows)
    for index, visit in enumerate(found.visits):
        print(printable(visit))
        for row in (row for row in rows if row.visit == visit):
            line = f"  {row.name:{width}} {row.volume_ml:9.5g} ml"
            if index and not math.isnan(row.change_percent):
                line += f" {row.change_percent:+7.2f}%"
            if not math.isnan(row.change_percent_per_year):
                line += f" {row.change_percent_per_year:+7.2f}% a year"
            print(printable(line))
    for each in found.lesions:
        new = f"{each.new_count} new lesions ({each.new_ml:.2f} ml)"
        enlarged = f"{each.enlarged_count} enlarged (by {each.enlarged_ml:.2f} ml)"
        print(printable(f"{each.visit} since {each.since}: {new}, {enlarged}"))
    return 0
