"""`mrseg validate`: segment scans whose truth is known, and score the results."""

from __future__ import annotations

import argparse
from pathlib import Path

from mrseg.cli.console import printable, tell
from mrseg.cli.flags import add_option_flags, options_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources = parser.add_subparsers(title="data", dest="source", required=True)
    brainweb = sources.add_parser("brainweb", help="files downloaded from BrainWeb")
    brainweb.add_argument(
        "folder",
        type=Path,
        metavar="DIR",
        help="scans and anatomical models, under their own names",
    )
    phantom = sources.add_parser("phantom", help="mrseg's own simulations; needs no download")
    _add_conditions(phantom)
    for source in (brainweb, phantom):
        source.add_argument(
            "-o", "--output", type=Path, required=True, metavar="OUT", help="folder for the scores"
        )
        source.add_argument(
            "--true-mask", action="store_true", help="segment within the true mask, not the head"
        )
        source.add_argument(
            "--compare", action="store_true", help="also score the method stage by stage"
        )
        add_option_flags(source)


def _add_conditions(parser: argparse.ArgumentParser) -> None:
    for name, levels, what in (
        ("--noise", (0, 1, 3, 5, 7, 9), "Rician noise, in percent of the brightest tissue"),
        ("--rf", (0, 20, 40), "the bias field's range over the brain, in percent"),
    ):
        text = f"{what} (default {' '.join(map(str, levels))})"
        parser.add_argument(name, type=float, nargs="+", default=levels, metavar="P", help=text)
    parser.add_argument(
        "--contrast",
        nargs="+",
        default=["T1w"],
        metavar="C",
        help="T1w (the default), T2w, PDw or FLAIR; or several of one head, as T1w+FLAIR",
    )
    parser.add_argument(
        "--lesions", type=float, default=0.0, metavar="ML", help="plant WM lesions, and score them"
    )
    parser.add_argument("--voxel-size", type=float, default=1.0, metavar="MM", help="default 1")
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="picks the anatomy, position, field and noise",
    )


def run(args: argparse.Namespace) -> int:
    options = options_from(args)

    from mrseg.validation import brainweb, summary
    from mrseg.validation.trials import phantom_trials

    if args.source == "brainweb":
        trials, provenance = brainweb.find_trials(args.folder), summary.BRAINWEB
    else:
        conditions = args.voxel_size, args.noise, args.rf, args.contrast
        trials = phantom_trials(*conditions, args.seed, args.lesions)
        provenance = summary.PHANTOM
    outcome = summary.validate(
        trials,
        provenance,
        args.output,
        options,
        true_mask=args.true_mask,
        stages=args.compare,
        progress=lambda line: print(printable(line), flush=True),
    )
    for warning in outcome.warnings:
        tell(f"mrseg: warning: {warning}")
    for failure in outcome.failures:
        tell(f"mrseg: error: {failure}")
    print(printable(f"See {args.output / summary.PAGE} and {args.output / summary.SCORES}"))
    return outcome.failures[0].exit_code if outcome.failures else 0
