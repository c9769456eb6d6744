"""Wall time and peak memory of whole processes, and Markdown tables of them.

Nothing heavy may be imported here or by run.py: a child's peak memory starts at its parent's.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
MRSEG = (sys.executable, "-P", "-m", "mrseg")
COMPILING = "compiling"  # what mrseg says on stderr when it has no cached kernel
_ENOUGH_SECONDS = 6  # a command that has had this long is not repeated
_BYTES_PER_UNIT = 1 if sys.platform == "darwin" else 1024


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    stdout: str = ""
    stderr: str = ""
    cpu_seconds: float = 0.0

    def __add__(self, later):
        return Cost(self.seconds + later.seconds, max(self.megabytes, later.megabytes))

    @property
    def cells(self):
        return f"{self.seconds:.2f}", f"{self.megabytes:.0f}"


def script(name, *words):
    return sys.executable, HERE / name, *words


def once(command, **environment):
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        with subprocess.Popen(words, stdout=out, stderr=err, env=os.environ | environment) as child:
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - start
        out.seek(0)
        err.seek(0)
        if child.returncode:
            raise Failure(f"{' '.join(words)} ended with {child.returncode}:\n{err.read()[-800:]}")
        megabytes = usage.ru_maxrss * _BYTES_PER_UNIT / 2**20
        return Cost(seconds, megabytes, out.read(), err.read(), usage.ru_utime + usage.ru_stime)


def typical(command_for, scratch, repeats):
    """The median time and the largest memory. `command_for` is given an empty output folder."""

    def attempt():
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            Path(folder).chmod(0o777)  # a container runs as another user
            return once(command_for(Path(folder)))

    first = attempt()
    costs = [attempt() if COMPILING in first.stderr else first]
    while len(costs) < repeats and sum(cost.seconds for cost in costs) < _ENOUGH_SECONDS:
        costs.append(attempt())
    seconds = statistics.median(cost.seconds for cost in costs)
    return Cost(seconds, max(cost.megabytes for cost in costs), costs[-1].stdout)


def show_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def show_heading(*names):
    print()
    show_row(*names)
    show_row("---", *["---:"] * (len(names) - 1))
