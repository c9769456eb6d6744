"""Run as the image is built: use every kernel once for each processor, so that all are cached."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from mrseg_cpu_target import targets


def use_every_kernel(folder: Path) -> None:
    import mrseg
    from mrseg.validation.phantom import simulate

    scans = simulate(2.0, contrasts=("T1w", "T2w"), noise=7).save(folder)
    mrseg.segment(scans[0], standard_space=True).save(folder / "one")
    several = mrseg.segment(scans, spatial="graphcut", student_t=True, contrast_sensitive=True)
    several.save(folder / "several")
    visits = [
        simulate(3.0, contrasts=("T1w", "FLAIR"), lesions=10, seed=seed).save(
            folder, f"visit{seed}"
        )
        for seed in range(2)
    ]
    mrseg.longitudinal(visits, folder / "visits", nuisance_masks=True, fill_lesions=True)


if sys.argv[1:]:
    use_every_kernel(Path(sys.argv[1]))
else:
    for target in targets():  # Numba reads its target once, so each needs a process
        with tempfile.TemporaryDirectory() as scratch:
            environment = os.environ | {"NUMBA_CPU_NAME": target}
            subprocess.run([sys.executable, __file__, scratch], env=environment, check=True)
