#!/usr/bin/env python3
"""Time mrseg's warp beside ANTs SyN, on one head and the same number of threads.

    python benchmarks/warp_ants.py [SCAN] [--threads N]

Each tool's linear registration is timed apart from its warp. mrseg takes the scan as it is, and is
timed in this process with its kernels and atlas loaded. ANTs (antsRegistration on PATH) is timed as
a process, and registers the scan inside mrseg's mask to the stripped template on a 1 mm grid:
rigid, affine, then SyN[0.2,3,0] with cross-correlation of radius 2 at 8, 4 and 2 mm. That takes
minutes.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from mrseg import Options, pipeline
from mrseg.api import load_scans
from mrseg.core.resample import regridded, resample
from mrseg.core.resources import usable_cores
from mrseg.core.threads import limit_threads
from mrseg.core.volume import Volume
from mrseg.io.atlases import demo_scan, phantom_anatomy
from mrseg.io.nifti import save_volume
from mrseg.preprocess.background import on_zeros, without_background
from mrseg.registration.nonlinear import fit_warp
from mrseg.registration.view import View


def timed(work, repeats=1):
    """The median seconds by the clock, and of CPU time with that of child processes."""
    costs = []
    for _ in range(repeats):
        clock, cpu = time.perf_counter(), sum(os.times()[:4])
        work()
        costs.append((time.perf_counter() - clock, sum(os.times()[:4]) - cpu))
    return tuple(map(statistics.median, zip(*costs, strict=True)))


def time_mrseg(inputs, result, repeats):
    scan, found = inputs.scans[0], result.registration

    def warp():
        image = without_background(on_zeros(scan) if found.stripped else scan)
        fit_warp(View.of(image, found.stripped, None), inputs.atlas, found.to_atlas)

    with limit_threads(result.options.threads):
        return timed(lambda: pipeline.register(inputs, result.options), repeats), timed(
            warp, repeats
        )


def write_brains(result, folder):
    """The template's and the scan's, as ANTs reads them."""
    template = phantom_anatomy().templates["T1w"]
    sides = np.rint(template.grid.spacing * template.grid.shape).astype(int)
    grid = regridded(template.grid, tuple(sides.tolist()))
    brain = resample(template, grid) * (resample(result.atlas.intracranial, grid) > 0.5)
    save_volume(Volume(brain, grid.affine), folder / "fixed.nii")
    scan = result.scans[0]
    save_volume(Volume(scan.data * result.mask, scan.affine), folder / "moving.nii")


def time_ants(folder, threads, linear_steps, syn_steps):
    def stage(transform, metric, steps):
        schedule = f"-c [{steps},1e-6,10] -f 8x4x2 -s 3x2x1vox"
        return f"-t {transform} -m {metric} {schedule}"

    def run(*parts):
        words = ["antsRegistration", "-d", "3", "--float", "1", *" ".join(parts).split()]
        environment = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": str(threads)}
        return timed(lambda: subprocess.run(words, cwd=folder, env=environment, check=True))

    pair = "fixed.nii,moving.nii"
    information = f"MI[{pair},1,32,Regular,0.25]"
    linear = [stage(f"{kind}[0.1]", information, linear_steps) for kind in ("Rigid", "Affine")]
    syn = stage("SyN[0.2,3,0]", f"CC[{pair},1,2]", syn_steps)
    return run(f"-o linear -r [{pair},1]", *linear), run("-o syn -r linear0GenericAffine.mat", syn)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scan", nargs="?", type=Path, help="a T1 (default: the bundled head)")
    parser.add_argument("--threads", type=int, default=usable_cores(), help="default: every core")
    parser.add_argument("--repeats", type=int, default=5, help="of mrseg's stages (default 5)")
    parser.add_argument("--linear-steps", default="1000x500x250", help="default %(default)s")
    parser.add_argument("--syn-steps", default="100x70x40", help="default %(default)s")
    args = parser.parse_args()
    if not shutil.which("antsRegistration"):
        parser.error("antsRegistration is not on PATH")
    options = Options(threads=args.threads)
    inputs = pipeline.load_inputs(load_scans(args.scan or demo_scan(), options), options)
    result = pipeline.run(inputs, options)
    ours = time_mrseg(inputs, result, args.repeats)
    with tempfile.TemporaryDirectory() as scratch:
        write_brains(result, Path(scratch))
        theirs = time_ants(scratch, args.threads, args.linear_steps, args.syn_steps)
    scan = inputs.scans[0]
    voxel = " x ".join(f"{mm:.3g}" for mm in scan.grid.spacing)
    print(f"{scan.source.name}, {voxel} mm; threads: {args.threads}; SyN: {args.syn_steps} steps\n")
    print("| Stage | mrseg: seconds | CPU | ANTs: seconds | CPU | × mrseg |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, our, their in zip(("Linear", "Warp"), ours, theirs, strict=True):
        cells = " | ".join(f"{seconds:.2f}" for seconds in (*our, *their))
        print(f"| {name} | {cells} | {their[0] / our[0]:.1f} |")


if __name__ == "__main__":
    main()
