"""Segmenting scans whose truth is known, with the whole method or stage by stage."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from mrseg.core.atlas import TISSUES
from mrseg.core.results import Segmentation
from mrseg.core.threads import limit_threads
from mrseg.core.volume import Scan, Volume
from mrseg.errors import MrsegError, OptionError
from mrseg.options import Options, flag
from mrseg.validation import phantom
from mrseg.validation.scores import Row, score
from mrseg.validation.truth import Tissues

FULL = "full"  # the stage that has the options as they were given

_ATLAS = {"model": "em", "bias_degree": 0, "spatial": "none"}
_PLAIN = {"no_partial_volume": True, "no_denoise": True}
STAGES: dict[str, dict[str, Any]] = {
    "plain EM": _PLAIN | _ATLAS | {"no_atlas": True},
    "+ atlas": _PLAIN | _ATLAS,
    "+ bias": _PLAIN | {"model": "em", "spatial": "none"},
    "+ VB": _PLAIN | {"spatial": "none"},
    **{f"+ neighbourhood EM, {n}": _PLAIN | {"connectivity": n} for n in (6, 18, 26)},
    "+ partial volume": {"no_denoise": True},
}
_ALWAYS_REFUSED = (
    *("mask", "mask_on", "lesion_mask", "lesion_mask_on", "scan_contrasts"),
    *("classes", "standard_space", "standard_resolution", "aligned_scans", "no_report"),
    *("lesion_mask_as_wm", "fill_lesions", "parcellation", "nuisance_masks", "five_tissue"),
)


@dataclass(frozen=True, eq=False)
class Trial:
    """A scan to score, and the conditions that it was simulated under."""

    name: str
    anatomy: str
    contrast: str  # several of one head are joined by "+"
    noise: float  # percent of the brightest tissue
    rf: float  # percent; NaN if it is not stated
    slice_mm: float
    load: Callable[[], tuple[tuple[Scan, ...], Tissues]]


@dataclass(frozen=True, eq=False)
class Outcome:
    rows: list[Row] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[MrsegError] = field(default_factory=list)


def phantom_trials(
    voxel_mm: float,
    noises: Sequence[float],
    rfs: Sequence[float],
    contrasts: Sequence[str] = ("T1w",),
    seed: int = 0,
    lesions: float = 0.0,
) -> list[Trial]:
    """One simulated head under every combination of conditions. Nothing is simulated yet."""
    anatomy = cache(
        partial(phantom.build_anatomy, voxel_mm, subject=seed, seed=seed, lesions=lesions)
    )

    def load(contrasts: list[str], noise: float, rf: float) -> tuple[tuple[Scan, ...], Tissues]:
        made = phantom.acquire(anatomy(), contrasts=contrasts, noise=noise, rf=rf, seed=seed)
        return made.scans, Tissues(made.grid, made.labels, made.fractions, made.lesions)

    trials = []
    for contrast, noise, rf in dict.fromkeys(product(contrasts, noises, rfs)):
        phantom.check_conditions(contrast.split("+"), noise, rf)
        name = f"phantom_{contrast}_{voxel_mm:g}mm_pn{noise:g}_rf{rf:g}"
        name += f"_wmh{lesions:g}" if lesions else ""
        loader = partial(load, contrast.split("+"), noise, rf)
        trials.append(Trial(name, "phantom", contrast, noise, rf, voxel_mm, loader))
    return trials


def changed(options: Options) -> dict[str, Any]:
    """The settings that differ from their defaults and can alter a result."""
    values = {one.name: (getattr(options, one.name), one.default) for one in fields(options)}
    return {k: now for k, (now, usual) in values.items() if now != usual and k != "threads"}


def check_options(options: Options, *, true_mask: bool, stages: bool) -> None:
    for name in changed(options):
        if name in _ALWAYS_REFUSED:
            raise OptionError(f"{flag(name)} has no place in a validation; drop it")
        if stages:
            raise OptionError(f"--compare chooses each stage's options; drop {flag(name)}")
    if options.no_atlas and not true_mask:
        raise OptionError("--no-atlas cannot find the brain in a whole head; add --true-mask")


def run_trials(
    trials: Sequence[Trial],
    options: Options,
    *,
    true_mask: bool = False,
    stages: bool = False,
    progress: Callable[[str], None] = lambda line: None,
) -> Outcome:
    """Score each trial. One that is refused is recorded, and does not stop the others."""
    check_options(options, true_mask=true_mask, stages=stages)
    outcome = Outcome()
    with limit_threads(options.threads):
        for number, trial in enumerate(trials, 1):
            try:
                scans, truth = trial.load()
                mask = truth.labels > 0 if true_mask else None
                for stage, result in _segment(scans, options, mask, STAGES if stages else {}):
                    rows = _rows(trial, stage, result, truth)
                    outcome.rows.extend(rows)
                    if stage == FULL:
                        outcome.warnings.extend(f"{trial.name}: {w}" for w in result.warnings)
                    dice = ", ".join(f"{row['tissue']} {row['dice']:.3f}" for row in rows)
                    progress(f"{number}/{len(trials)} {trial.name}, {stage}: Dice {dice}")
            except OptionError:
                raise
            except MrsegError as error:
                outcome.failures.append(error)
    return outcome


def _segment(
    scans: Sequence[Scan],
    options: Options,
    mask: np.ndarray | None,
    stages: Mapping[str, dict[str, Any]],
) -> Iterator[tuple[str, Segmentation]]:
    from mrseg import pipeline
    from mrseg.registration.masks import DrawnMask

    def given(voxels: np.ndarray) -> DrawnMask:
        return DrawnMask(Volume(voxels, scans[0].affine), "the mask")

    inputs = pipeline.load_inputs(scans, options)
    if mask is not None:
        inputs = replace(inputs, mask=given(mask))
    registration = pipeline.register(inputs, options)
    full = pipeline.segment(inputs, registration, options)
    yield FULL, full
    for stage, settings in stages.items():
        staged = replace(options, **settings)
        if staged.no_atlas:  # it cannot find the brain, so it is lent the full method's mask
            yield stage, pipeline.run(replace(inputs, atlas=None, mask=given(full.mask)), staged)
        else:
            yield stage, pipeline.segment(inputs, registration, staged)


def _rows(trial: Trial, stage: str, result: Segmentation, truth: Tissues) -> list[Row]:
    if not set(TISSUES) <= set(result.fractions):
        raise OptionError(f"only {', '.join(TISSUES)} can be scored; use an atlas that has them")
    labels = np.zeros(256, np.uint8)
    labels[[result.codes[tissue] for tissue in TISSUES]] = 1, 2, 3
    conditions = ("anatomy", "contrast", "slice_mm", "noise", "rf")
    found = Tissues(truth.grid, labels[result.labels], result.fractions, result.wmh)
    return [
        {"scan": trial.name, **row, "stage": stage, **{k: getattr(trial, k) for k in conditions}}
        for row in score(found, truth)
    ]
