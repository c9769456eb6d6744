"""What the commands that write one file, `color` and `grabcut`, have in common."""

from __future__ import annotations

import argparse
import math
from collections.abc import Collection
from pathlib import Path

from mrseg.errors import OptionError, OutputError


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def strength(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0")
    return float(text)


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=count, metavar="N", help="threads to use (default: every core available)"
    )


def check_output(path: Path, endings: Collection[str], *others: Path | None) -> None:
    """Refuse before the work. `others` are the command's other files, which `path` must not be."""
    from mrseg.io.staging import check_writable, writing

    with writing(path.parent):
        for other in filter(None, others):
            both_exist = path.exists() and other.exists()
            if path.samefile(other) if both_exist else path.resolve() == other.resolve():
                raise OutputError(f"{path}: would replace {other}; choose another name")
        if path.is_dir():
            raise OutputError(f"{path}: is a folder; name the file to write")
    if not path.name.lower().endswith(tuple(endings)) or not path.suffix:
        raise OptionError(f"{path}: the name must end in {' or '.join(endings)}")
    check_writable(path.parent)
