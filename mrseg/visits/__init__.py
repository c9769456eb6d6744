"""`longitudinal`: several visits of one person, and what changed between them."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from datetime import date
from numbers import Real
from pathlib import Path
from typing import Any

from mrseg.api import Progress, open_scans, options_of
from mrseg.errors import InputError, OptionError
from mrseg.io import dates as calendar
from mrseg.io import names
from mrseg.io.nifti import ImageLike
from mrseg.io.sidecar import MASKS
from mrseg.options import Options, flag
from mrseg.visits.follow import Changes, PlannedVisit, follow

__all__ = ["Changes", "longitudinal"]


def longitudinal(
    visits: Sequence[ImageLike | Sequence[ImageLike]],
    output: str | os.PathLike[str],
    *,
    dates: Sequence[str | date | None] | None = None,
    years: Sequence[float] | None = None,
    name: str | None = None,
    keep_scale: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Changes:
    """Segment one person's visits together, and measure what changed.

    Each visit is written as soon as it is done, so memory does not grow with their number.

    Parameters
    ----------
    visits : sequence
        Two or more. Each is a path or a nibabel image, or a sequence of them: its contrasts.
    output : path
        The folder for the results.
    dates, years : sequence, optional
        One of them, with a value for each visit: dates, or years on any clock, such as ages.
        They put the visits in order, and give the change per year.
    name : str, optional
        How the person's files begin; by default as all the visits' names do, or "person".
    keep_scale : bool
        Take a change in the skull's size for growth, and not for the scanner's drift.
    overwrite : bool
        Replace other scans' results of the same names.
    **options
        The fields of `Options`. `mask` and `lesion_mask` take a sequence, with a path or None
        for each visit.

    Raises
    ------
    OptionError, InputError, NotABrainError, OutputError
        All are `MrsegError`. Visits of different people are an `InputError`.
    """
    if isinstance(visits, str) or not isinstance(visits, Sequence) or len(visits) < 2:
        raise OptionError("give two visits or more; for one, use segment")
    settings = _options_of_each(options, len(visits))
    times = _times(dates, years, len(visits))
    files = [open_scans(*each) for each in zip(visits, settings, strict=True)]
    firsts = [own[0].source for own in files]
    stems = names.visit_stems([each.name for each in firsts], [each.path for each in firsts])
    folder = Path(output)
    planned = [
        PlannedVisit(stem, own, setting, folder, time)
        for stem, own, setting, time in zip(stems, files, settings, times, strict=True)
    ]
    name = name or names.person_stem(stems)
    return follow(planned, folder, name, keep_scale, overwrite, progress=progress)


def _options_of_each(options: dict[str, Any], count: int) -> list[Options]:
    masks: dict[str, Any] = {key: options.get(key) or [None] * count for key in MASKS}
    for key, paths in masks.items():
        if not isinstance(paths, list | tuple) or len(paths) != count:
            raise OptionError(f"{flag(key)} needs a file for each of the {count} visits, in order")
    each = []
    for index in range(count):
        own = options | {key: paths[index] for key, paths in masks.items()}
        for key in MASKS:  # what is said of the masks holds for the visits that have one
            if own[key] is None and any(masks[key]):
                own = {k: v for k, v in own.items() if not k.startswith(key)}
        each.append(options_of(own))
    return each


def _times(
    dates: Sequence[str | date | None] | None, years: Sequence[float] | None, count: int
) -> list[float]:
    if dates is not None and years is not None:
        raise OptionError("--dates and --years say the same; give one of them")
    given: Any = years if dates is None else dates
    if given is None:
        return [math.nan] * count
    what = "--years" if dates is None else "--dates"
    if isinstance(given, str) or len(given) != count:
        raise OptionError(f"{what} needs a value for each of the {count} visits, in order")
    try:
        if dates is not None:
            return calendar.years_of_dates(dates)
        return [float(x) if isinstance(x, Real) else calendar.number(str(x)) for x in given]
    except InputError as error:
        raise OptionError(f"{what}: {error}") from None
