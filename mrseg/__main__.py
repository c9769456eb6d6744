"""The `mrseg` program, also run as `python -m mrseg`."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from contextlib import suppress

from mrseg.cli import main

_M_ARENA_MAX = -8  # from malloc.h


def program() -> None:
    """`main`, with the savings that are only safe in a process of one's own."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or it starts a thread for each core
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    if platform.libc_ver()[0] == "glibc":  # or each thread keeps a heap of freed images to itself
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    status: list[int] = []
    atexit.register(_leave, status)  # registered first, so it runs after every other clean-up
    status.append(main())
    sys.exit(status[0])


def _leave(status: list[int]) -> None:
    """Skip the interpreter's freeing of Numba and ITK, object by object."""
    if status:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        os._exit(status[0])


if __name__ == "__main__":
    program()
