"""Measure `mrseg longitudinal`: false and known change, the visits' order, time and memory."""

import argparse
import csv
import tempfile
from operator import attrgetter
from pathlib import Path
from statistics import median

from measure import MRSEG, once, script, show_heading, show_row

SHOWN = ("brain", "GM", "WM", "Hippocampus", "Ventricles")
REPEATS = 3


def follow(out, *scans):
    """The cost, and the last visit's change in percent."""
    cost = once((*MRSEG, "longitudinal", *scans, "-o", out, "--name", "p"))
    with (out / "p_change.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["name"] in SHOWN]
    return cost, {row["name"]: float(row["change_percent"]) for row in rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("head", nargs="?", help="a T1 of a whole head (default: the demo's)")
    parser.add_argument("--visits", type=int, default=5, help="for the test of memory")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        made = once(script("visits_inputs.py", work, args.visits - 1, *filter(None, [args.head])))
        head, *copies = (work / f"copy{number}_T1w.nii.gz" for number in range(args.visits))
        before, after = work / "before_T1w.nii.gz", work / "after_T1w.nii.gz"
        _, thinning = follow(work / "thinning", before, after)
        _, backward = follow(work / "backward", copies[0], head)  # it also compiles the kernels
        costs = {"one scan": [], "2 visits": []}
        for _ in range(REPEATS):
            costs["one scan"].append(once((*MRSEG, "segment", head, "-o", work / "alone")))
            cost, forward = follow(work / "forward", head, copies[0])
            costs["2 visits"].append(cost)
        costs[f"{args.visits} visits"] = [follow(work / "many", head, *copies)[0]]

    show_heading("Change, %", *SHOWN)
    for name, found in (
        ("a moved, rescaled and re-shaded copy", forward),
        ("the same, in the other order", backward),
        (f"a phantom whose GM changed by {float(made.stdout):.2f}", thinning),
    ):
        show_row(name, *(f"{found[each]:+.3f}" for each in SHOWN))
    show_heading("", "CPU time over one scan's", "wall time, likewise", "MB")
    for name, own in costs.items():
        ratios = (
            median(map(time, own)) / median(map(time, costs["one scan"]))
            for time in map(attrgetter, ("cpu_seconds", "seconds"))
        )
        show_row(name, *(f"{each:.2f}" for each in ratios), f"{own[0].megabytes:.0f}")


if __name__ == "__main__":
    main()
