"""`mrseg run`: a whole study, in the manner of a BIDS App."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mrseg.cli.console import printable, tell
from mrseg.cli.flags import add_option_flags, options_from
from mrseg.cli.longitudinal import add_keep_scale
from mrseg.errors import OptionError

if TYPE_CHECKING:
    from mrseg.workflows.study.plan import Plan, Request

SOME_FAILED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="STUDY_DIR", help="a BIDS data set, or a folder of subjects"
    )
    parser.add_argument(
        "derivative", type=Path, metavar="OUT_DIR", help="folder for the results, a BIDS derivative"
    )
    parser.add_argument(
        "level",
        choices=("participant", "group"),
        help="segment each scan, or gather the results into one table and report",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files in the way that mrseg did not make"
    )
    parser.add_argument(
        "--longitudinal",
        action="store_true",
        help="segment each person's sessions together, and measure their change",
    )
    add_keep_scale(parser)
    _add_selection(parser.add_argument_group("which scans"))
    _add_execution(parser.add_argument_group("where to run"))
    add_option_flags(parser)
    parser.epilog = (
        "To give each scan its own --mask or --lesion-mask, put {subject}, {session} or {scan} "
        "in the path."
    )


def _add_selection(group: Any) -> None:
    several = {"nargs": "+", "action": "extend", "default": []}
    for entity, noun in (("participant", "subjects"), ("session", "sessions")):
        flags = (f"--{entity}-label", f"--{entity}_label")
        group.add_argument(*flags, **several, metavar="LABEL", help=f"only these {noun}")
    group.add_argument(
        "--contrasts",
        **several,
        choices=("T1w", "T2w", "PDw", "FLAIR", "UNIT1"),
        help="in BIDS: segment each scan of the first (default T1w), together with its "
        "session's scans of the others; with --pattern: what each pattern finds",
    )
    group.add_argument(
        "--pattern",
        action="append",
        default=[],
        help="not BIDS: where the scans lie, such as '{subject}/anat/t1*.nii.gz'; it may hold "
        "{session}; repeat it for each further contrast",
    )
    group.add_argument("--dry-run", action="store_true", help="list the scans, and write nothing")


def _add_execution(group: Any) -> None:
    group.add_argument(
        "--nprocs",
        "--n_cpus",
        type=_positive(int),
        metavar="N",
        help="cores for all scans together (default: every core available)",
    )
    group.add_argument(
        "--omp-nthreads",
        dest="threads",
        type=_positive(int),
        metavar="N",
        help="threads for each scan, as --threads (default: one, or more if cores would idle)",
    )
    group.add_argument(
        "--mem-gb",
        type=_positive(float),
        metavar="GB",
        help="memory for all scans together (default: all that is available)",
    )
    group.add_argument(
        "-w",
        "--work-dir",
        type=Path,
        metavar="DIR",
        help="for scratch files, and registrations to reuse (default: OUT_DIR, keeping none)",
    )
    group.add_argument(
        "--plugin", default="MultiProc", help="a Nipype plugin, such as SLURM (default: run here)"
    )
    group.add_argument(
        "--plugin-args",
        action="append",
        default=[],
        metavar="ARGS",
        help="its arguments: a JSON object, or KEY=VALUE; may be repeated",
    )


def _positive(kind: type) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        with suppress(ValueError):
            if kind(text) > 0:
                return kind(text)
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a {'whole ' * (kind is int)}number above zero"
        )

    return parse


def plugin_arguments(texts: list[str]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        try:
            if equals and key.isidentifier():
                arguments[key] = value
                with suppress(ValueError):  # a value that is not JSON is text
                    arguments[key] = json.loads(value)
            else:
                arguments |= json.loads(text).items()
        except (ValueError, AttributeError):
            raise OptionError(
                f"--plugin-args {text}: give a JSON object, or KEY=VALUE, "
                "such as 'sbatch_args=--time=10 --mem=2G'"
            ) from None
    return arguments


def run(args: argparse.Namespace) -> int:
    if sys.platform == "win32":  # Nipype imports modules that only Unix has
        raise OptionError("`mrseg run` needs Linux or macOS; on Windows, run it inside WSL")
    request = _request(args)
    if args.level == "participant":
        return _participant(request, args)
    if args.dry_run:
        raise OptionError("--dry-run lists the scans to segment; use it with participant")
    return _group(request)


def _request(args: argparse.Namespace) -> Request:
    from mrseg.io.bids import Selection, to_label
    from mrseg.workflows.study.plan import Request

    options = options_from(args)
    if args.keep_scale and not args.longitudinal:
        raise OptionError("--keep-scale has no effect without --longitudinal; add that")
    if args.pattern and args.contrasts:
        if options.scan_contrasts:
            raise OptionError("with --pattern, --contrasts is --scan-contrasts; give one of them")
        stated = tuple("T1w" if name == "UNIT1" else name for name in args.contrasts)
        options = replace(options, scan_contrasts=stated)
    return Request(
        source=args.source.resolve(),
        derivative=args.derivative.resolve(),
        options=options,
        selection=Selection(
            frozenset(to_label(label) for label in args.participant_label),
            frozenset(to_label(label, "ses") for label in args.session_label),
        ),
        contrasts=tuple(dict.fromkeys(args.contrasts or ["T1w"])),
        patterns=tuple(args.pattern),
        work=args.work_dir and args.work_dir.resolve(),
        overwrite=args.overwrite,
        longitudinal=args.longitudinal,
        keep_scale=args.keep_scale,
    )


def _participant(request: Request, args: argparse.Namespace) -> int:
    from mrseg.workflows.study.participant import Executor, carry_out
    from mrseg.workflows.study.plan import make_plan
    from mrseg.workflows.study.progress import Progress

    executor = Executor(
        plugin=args.plugin,
        plugin_args=plugin_arguments(args.plugin_args),
        cores=args.nprocs,
        memory_gb=args.mem_gb,
    )
    plan = make_plan(request)
    _describe(plan, args.dry_run, "People" if request.longitudinal else "Scans")
    progress = Progress(len(plan.pending), plan.problems, tell)
    try:
        if not args.dry_run:
            carry_out(request, plan, executor, progress)
    finally:
        if progress.segmented:
            tell(f"Segmented {progress.segmented}, of which {progress.doubtful} with warnings")
        _list("Failed", progress.failures)
    return SOME_FAILED if progress.failures else 0


def _describe(plan: Plan, in_full: bool, noun: str) -> None:
    if in_full:
        for state, jobs in (("to do", plan.pending), ("up to date", plan.current)):
            for job in jobs:
                print(*(printable(str(cell)) for cell in (job.name, state, *job.inputs)), sep="\t")
    for note in plan.notes:
        tell(note)
    counts = {
        "to do": len(plan.pending),
        "of them replacing outdated results": sum(job.sidecar.exists() for job in plan.pending),
        "up to date": len(plan.current),
        "that cannot be run": len(plan.problems),
    }
    tell(f"{noun}: " + ", ".join(f"{count} {what}" for what, count in counts.items() if count))


def _group(request: Request) -> int:
    from mrseg.workflows.study.group import summarise

    summary = summarise(request)
    for note in summary.notes:
        tell(f"mrseg: warning: {note}")
    for remark in summary.remarks:
        tell(f"mrseg: note: {remark}")
    tell(f"Gathered {summary.segmented}, of which {summary.doubtful} with warnings")
    _list("Left out", summary.left_out)
    _list("Failed", summary.failures)
    for path in summary.files:
        print(printable(str(path)))
    return 0


def _list(heading: str, causes: Mapping[str, str]) -> None:
    if causes:
        tell(f"{heading}: {len(causes)}")
    for name, cause in sorted(causes.items()):
        tell(f"  {name}: {cause}")
