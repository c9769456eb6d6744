"""Stopping a study cleanly, whoever asks and however often."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_holding = False
_held_one = False


@contextmanager
def stop_signals_as_one_interrupt() -> Iterator[None]:
    """A scheduler's or Docker's request to stop is a Ctrl-C; a second must not cut the clean-up."""
    named = (getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP"))
    # One that is ignored stays so: nohup relies on that.
    numbers = [n for n in named if n and signal.getsignal(n) != signal.SIG_IGN]

    def interrupt(*_: object) -> None:
        global _held_one
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        _held_one = _holding
        if not _holding:
            raise KeyboardInterrupt

    handlers = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def interrupt_held() -> Iterator[None]:
    """Put that interrupt off while something is started, until it is known and can be stopped."""
    global _holding, _held_one
    _holding = True
    try:
        yield
    finally:
        _holding = False
        if _held_one:
            _held_one = False
            raise KeyboardInterrupt
