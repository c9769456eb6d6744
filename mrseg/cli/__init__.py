"""The command line. A command is a module with `add_arguments(parser)` and `run(args) -> int`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from mrseg.cli.console import tell
from mrseg.core.resources import reporting_exhaustion
from mrseg.errors import MrsegError, OptionError
from mrseg.version import __version__

COMMANDS = {
    "segment": "segment one head into grey matter, white matter and CSF",
    "demo": "segment the bundled Colin27 head",
    "longitudinal": "measure change over several visits of one person",
    "run": "segment a whole study: BIDS, or a folder for each subject",
    "warp": "carry any image, series or label map between a scan and the atlas",
    "validate": "score mrseg on BrainWeb or on its own phantoms",
    "compare": "score any tool's labels against true ones",
    "color": "segment a picture by colour",
    "grabcut": "cut an object out of a picture or a volume",
}
OUT_OF_MEMORY = 6
INTERRUPTED = 130
BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}; see '{self.prog} --help'")


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    """Only the chosen command's module is imported."""
    parser = _Parser(
        prog="mrseg",
        description="Grey matter, white matter and CSF maps from a raw brain MRI.",
        epilog="For research, not for diagnosis.",
    )
    parser.add_argument("--version", action="version", version=f"mrseg {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description)
        if name == chosen:
            module = import_module(f"mrseg.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run_command=module.run)
    return parser


def main(words: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    words = list(sys.argv[1:] if words is None else words)
    try:
        with reporting_exhaustion():
            parser = build_parser(next((word for word in words if word[:1] != "-"), None))
            args = parser.parse_args(words)
            return args.run_command(args)
    except MrsegError as error:
        tell(f"mrseg: error: {error}")
        return error.exit_code
    except MemoryError:
        tell("mrseg: error: out of memory; allow more, or crop or downsample the input")
        return OUT_OF_MEMORY
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        return BROKEN_PIPE
    except KeyboardInterrupt:
        tell("mrseg: interrupted")
        return INTERRUPTED
