"""`mrseg compare`: score any tool's labels against true ones."""

from __future__ import annotations

import argparse
from pathlib import Path

from mrseg.cli.console import printable, tell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, metavar="LABELS", help="the label image to score")
    parser.add_argument("truth", type=Path, metavar="TRUTH", help="the true labels, on any grid")
    parser.add_argument(
        "--order",
        help="what the codes of LABELS mean: the tissues of 1, 2 and 3 (CSF,GM,WM), each tissue's "
        "codes (GM=3+42,WM=2+41,CSF=4), or bids, spm, fast, brainweb, brainweb20 or regions "
        "(default regions for FreeSurfer's codes or named regions, else bids: GM,WM,CSF)",
    )
    parser.add_argument(
        "--truth-order",
        metavar="ORDER",
        help="the same for TRUTH (by default also BrainWeb's codes, for a file with its name)",
    )


def run(args: argparse.Namespace) -> int:
    from mrseg.validation.comparison import compare
    from mrseg.validation.scores import to_tsv

    result = compare(args.labels, args.truth, args.order, args.truth_order)
    tell(f"mrseg: note: read {args.labels.name} as {result.order}")
    tell(f"mrseg: note: read {args.truth.name} as {result.truth_order}")
    for warning in result.warnings:
        tell(f"mrseg: warning: {warning}")
    print(to_tsv([{"scan": printable(args.labels.name), **row} for row in result.rows]), end="")
    return 0
