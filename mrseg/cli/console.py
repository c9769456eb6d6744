"""What the commands say to the person running them."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable


def printable(text: str) -> str:
    """Spell out control characters, so that a file's name stays on one line and stays text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def tell(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def stage_printer() -> Callable[[str], None]:
    """On a terminal, a line for each stage as it begins. In a log or a pipe, nothing."""
    start = time.monotonic()

    def show(stage: str) -> None:
        if sys.stderr.isatty():
            tell(f"{time.monotonic() - start:5.1f} s  {stage}")

    return show
