"""The paper's comparison of EM with variational EM, on any folder of pictures.

    python benchmarks/paper.py FOLDER -o OUT

Writes runs.tsv (every fit), bic.tsv and curves.png (BIC against the number of components, and the
bound against the iteration), and prints each method's mean and standard deviation over the runs.
The paper changes the estimator and the start together; the other methods here tell those apart.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

from mrseg.color import psnr, segment_colors, to_luv
from mrseg.errors import InputError
from mrseg.io.pictures import load_picture
from mrseg.mixture import Mixture

METHODS = {
    "EM, random start": {"model": "em", "init": "random"},
    "VEM, dual-EM start": {"model": "vb", "init": "dual-em"},
    "EM, dual-EM start": {"model": "em", "init": "dual-em"},
    "VEM, random start": {"model": "vb", "init": "random"},
    "VEM, k-means start": {"model": "vb", "init": "kmeans"},
}
MEASURES = {"log_likelihood": ".3f", "psnr_db": ".2f", "iterations": ".0f"}


def pictures_in(folder):
    """Each readable picture's RGB, by name."""
    pictures = {}
    for path in sorted(folder.glob("*")):
        try:
            pictures[path.name] = load_picture(path).rgb
        except InputError as error:
            print(f"skipped {error}")
    if not pictures:
        raise SystemExit(f"{folder}: holds no pictures")
    return pictures


def measure(rgb, classes, method, run):
    """One fit's figures over every pixel, and its bounds."""
    regions = segment_colors(rgb, Mixture(classes, random_state=run, **METHODS[method]))
    fitted = regions.mixture
    luv = to_luv(rgb.reshape(-1, 3) / 255)[:, : fitted.n_features_in_]
    figures = (fitted.score(luv), psnr(rgb, regions.painted), fitted.n_iter_)
    return dict(zip(MEASURES, figures, strict=True)), fitted.lower_bounds_


def compare(name, rgb, args, axes):
    """The rows of runs.tsv for one picture."""
    rows = []
    for index, method in enumerate(METHODS):
        runs = [measure(rgb, args.classes, method, run) for run in range(args.runs)]
        spreads = []
        for key, form in MEASURES.items():
            column = [figures[key] for figures, _ in runs]
            spreads.append(f"{np.mean(column):{form}} ± {np.std(column, ddof=1):{form}}")
        print(name, method, *spreads, sep="\t", flush=True)
        for run, (figures, bounds) in enumerate(runs):
            rows.append({"picture": name, "method": method, "run": run, **figures})
            if index < 2:
                steps = np.arange(1, len(bounds) + 1)
                axes.semilogx(steps, bounds, f"C{index}", lw=0.8, label=None if run else method)
    axes.set(xlabel="iteration", ylabel="lower bound for each pixel")
    axes.legend()
    return rows


def bic_curve(name, rgb, args, axes):
    """The rows of bic.tsv for one picture."""
    mixture = Mixture("auto", init="dual-em", max_components=args.max_classes)
    scores = segment_colors(rgb, mixture).mixture.selection_scores_
    print(name, f"BIC is highest at {max(scores, key=scores.get)} of {args.max_classes}", sep="\t")
    axes.plot(list(scores), list(scores.values()), "o-")
    axes.set(xlabel="components", ylabel="BIC (equation 22)")
    axes.set_title(name, parse_math=False)
    return [{"picture": name, "components": count, "bic": bic} for count, bic in scores.items()]


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main():
    from matplotlib.figure import Figure

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--classes", type=int, default=8, help="in the comparison (default 8)")
    parser.add_argument("--max-classes", type=int, default=16, help="of the BIC curve (default 16)")
    parser.add_argument("--runs", type=int, default=10)
    args = parser.parse_args()
    if args.runs < 2 or args.output.resolve() == args.folder.resolve():
        parser.error("it takes two runs or more, and an output folder apart from the pictures")
    pictures = pictures_in(args.folder)
    args.output.mkdir(parents=True, exist_ok=True)

    figure = Figure(figsize=(10, 3.2 * len(pictures)), layout="constrained")
    grid = figure.subplots(len(pictures), 2, squeeze=False)
    runs, criteria = [], []
    print("picture", "method", *MEASURES, sep="\t")
    for (name, rgb), (left, right) in zip(pictures.items(), grid, strict=True):
        runs += compare(name, rgb, args, right)
        criteria += bic_curve(name, rgb, args, left)
    write_table(args.output / "runs.tsv", runs)
    write_table(args.output / "bic.tsv", criteria)
    figure.savefig(args.output / "curves.png", dpi=90)


if __name__ == "__main__":
    main()
