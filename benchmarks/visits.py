"""Measure `mrseg longitudinal`: false change, a known change, the visits' order, time and memory."""

import argparse
import csv
import tempfile
from pathlib import Path

from measure import MRSEG, once, script, show_heading, show_row

SHOWN = ("brain", "GM", "WM", "Hippocampus", "Ventricles")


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
        _, thinning = follow(work / "thinning", before, after)  # it also compiles the kernels
        alone = once((*MRSEG, "segment", head, "-o", work / "alone"))
        two, forward = follow(work / "forward", head, copies[0])
        again = once((*MRSEG, "segment", copies[0], "-o", work / "alone"))
        _, backward = follow(work / "backward", copies[0], head)
        many, _ = follow(work / "many", head, *copies)

    show_heading("Change, %", *SHOWN)
    for name, found in (
        ("a moved, rescaled and re-shaded copy", forward),
        ("the same, in the other order", backward),
        (f"a phantom whose GM changed by {float(made.stdout):.2f}", thinning),
    ):
        show_row(name, *(f"{found[each]:+.3f}" for each in SHOWN))
    show_heading("", "CPU time over one scan's", "wall time, likewise", "MB")
    both = alone + again
    cpu_seconds, seconds = (alone.cpu_seconds + again.cpu_seconds) / 2, both.seconds / 2
    show_row("one scan", 1, 1, f"{both.megabytes:.0f}")
    for name, cost in (("2 visits", two), (f"{args.visits} visits", many)):
        ratios = (cost.cpu_seconds / cpu_seconds, cost.seconds / seconds)
        show_row(name, *(f"{each:.2f}" for each in ratios), f"{cost.megabytes:.0f}")


if __name__ == "__main__":
    main()
