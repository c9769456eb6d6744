"""`mrseg segment`: one head in, its maps out."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from mrseg.cli.console import printable, stage_printer, tell
from mrseg.cli.flags import add_option_flags, options_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scans",
        nargs="+",
        type=Path,
        metavar="SCAN",
        help="a head or a stripped brain (NIfTI, MGZ, MINC or Analyze); "
        "further scans are other contrasts of the same head",
    )
    add_settings(parser)


def add_settings(parser: argparse.ArgumentParser, each_visit: Sequence[str] = ()) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="folder for the results"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace another scan's results of the same name"
    )
    add_option_flags(parser, each_visit)


def run(args: argparse.Namespace) -> int:
    return segment_into_folder(args.scans, args)


def segment_into_folder(scans: Sequence[Path], args: argparse.Namespace) -> int:
    options, progress = options_from(args), stage_printer()

    from mrseg.api import open_scans, segment_files
    from mrseg.io.derivatives import check_destination

    files = open_scans(scans, options)
    sources = [file.source for file in files]
    check_destination(args.output, sources, options, overwrite=args.overwrite)
    result = segment_files(files, options, progress)
    progress("Writing")
    paths = result.save(args.output, overwrite=args.overwrite)
    progress(f"Done: see {paths.get('report', args.output)}")
    for scan in result.segmentation.scans:
        for note in scan.source.notes:
            tell(f"mrseg: note: {scan.source.name}: {note}")
    for note in result.notes:
        tell(f"mrseg: note: {sources[0].name}: {note}")
    for warning in result.warnings:
        tell(f"mrseg: warning: {sources[0].name}: {warning}")
    width = max(map(len, result.volumes))
    for name in result.volumes:
        print(printable(f"{name:{width}} {result.segmentation.volume_text(name):>8} ml"))
    return 0
