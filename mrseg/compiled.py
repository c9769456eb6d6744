"""How mrseg's kernels are compiled: cached on disk, and free of the GIL so that threads help."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

# Not `fastmath=True`, which would also assume that there are no infinities.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use. Keep its helpers in its file: the cache sees no edits elsewhere."""
    return numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
