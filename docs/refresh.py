#!/usr/bin/env python3
"""Remake the parts of the documentation that come from running mrseg.

python docs/refresh.py picture                  docs/demo.png
python docs/refresh.py stages [BRAINWEB_DIR]    the tables of stages in docs/validation.md
"""

import argparse
import re
from io import BytesIO
from pathlib import Path

from PIL import Image

import mrseg
from mrseg.io.atlases import demo_scan
from mrseg.report.validation import stage_means
from mrseg.validation.brainweb import find_trials
from mrseg.validation.trials import FULL, STAGES, phantom_trials, run_trials

DOCS = Path(__file__).parent


def picture():
    drawn = BytesIO()
    mrseg.segment(demo_scan()).plot().savefig(drawn, format="png", dpi=90)
    Image.open(drawn).convert("RGB").quantize(128).save(DOCS / "demo.png", optimize=True)


def table(trials):
    lines = [["Stage"], ["---"], *([stage] for stage in (*STAGES, FULL))]
    for trial in trials:
        outcome = run_trials([trial], mrseg.Options(), stages=True, progress=print)
        if outcome.failures:
            raise outcome.failures[0]
        lines[0].append(f"`{trial.name}`")
        lines[1].append("---")
        for line in lines[2:]:
            *dice, error = stage_means(outcome.rows, line[0])
            line.append(f"**{error:.3f}** ({', '.join(f'{one:.3f}' for one in dice)})")
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def stages(brainweb):
    """Without a BrainWeb folder, its table is left as it is."""
    trials = {"phantom": phantom_trials(1, [3], [20]) + phantom_trials(1, [9], [40])}
    if brainweb:
        trials["brainweb"] = find_trials(brainweb)
    page = DOCS / "validation.md"
    for name, its in trials.items():
        block = f"<!-- {name} -->\n\n{table(its)}\n<!-- end -->"
        text = page.read_text("utf-8")
        page.write_text(re.sub(f"(?s)<!-- {name} -->.*?<!-- end -->", block, text), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=("picture", "stages"))
    parser.add_argument("brainweb", nargs="?", type=Path)
    args = parser.parse_args()
    if args.part == "picture":
        picture()
    else:
        stages(args.brainweb)
