"""Imported as the image's Python starts: aims Numba at a processor that kernels were built for.

Numba files its cache under the exact processor, so an image would compile again on any machine
but the one that built it.
"""

import os
from pathlib import Path

_X86_64_V3 = {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"}


def targets() -> list[str]:
    """The targets that this machine can run, fastest first."""
    with Path("/proc/cpuinfo").open() as lines:
        flags = next((line for line in lines if line.startswith("flags")), "").split()
    return ["x86-64-v3", "generic"] if _X86_64_V3.issubset(flags) else ["generic"]


os.environ.setdefault("NUMBA_CPU_NAME", targets()[0])
os.environ.setdefault("NUMBA_CPU_FEATURES", "")
