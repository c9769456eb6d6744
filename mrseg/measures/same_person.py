"""Whether visits show one person, and the same part of that person."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from mrseg.core.resample import sample
from mrseg.core.volume import Volume
from mrseg.errors import InputError
from mrseg.measures import tuning
from mrseg.measures.same_head import blocks_in_place
from mrseg.registration.midspace import MidSpace, Poses
from mrseg.registration.tuning import VISIT_MM


def strangers(space: MidSpace, poses: Poses, names: Mapping[int, str]) -> dict[int, InputError]:
    """The visits that do not show the head that most do, each with its refusal.

    Raises `InputError` if no head has a majority.
    """
    people: list[list[int]] = []
    for key in poses:
        own = next((each for each in people if _match(space, poses, each[0], key)), None)
        if own is None:
            people.append([key])
        else:
            own.append(key)
    most, *others = sorted(people, key=len, reverse=True)
    errors = {
        key: InputError(
            f"{names[key]}: does not show the same head as {names[most[0]]}, or not in the same "
            "contrast; give one person's visits, each with the same contrast first"
        )
        for each in others
        for key in each
    }
    if 2 * len(most) <= len(poses):
        raise next(iter(errors.values()))
    return errors


def _match(space: MidSpace, poses: Poses, one: int, other: int) -> bool:
    grid, inside = space.around(space.brain, VISIT_MM, 0)
    first, second = (space.read(key, poses[key], grid, VISIT_MM) for key in (one, other))
    shared = (inside > tuning.SURELY_INSIDE) & ~np.isnan(first + second)
    if shared.sum() < tuning.LEAST_SHARED * inside.sum():
        return False
    if not np.corrcoef(first[shared], second[shared])[0, 1] > 0:
        return False
    fixed, moving = (Volume(np.nan_to_num(each), grid.affine) for each in (first, second))
    matched = blocks_in_place(fixed, moving, np.eye(4), shared)
    return matched is not None and matched >= tuning.POOR_MATCH


def coverage(space: MidSpace, shown: Volume, pose: np.ndarray) -> float:
    """The part of the brain that a visit shows. `shown` is 0 where its scan is blank."""
    points = np.array(np.nonzero(space.brain.data > tuning.SURELY_INSIDE))
    return float(np.mean(sample(shown, space.brain.grid, points, pose) > 0))


def cut_short(coverage: Mapping[int, float], names: Mapping[int, str]) -> dict[int, InputError]:
    """The visits that miss much of what most show. All are measured in the part that all show."""
    usual = sorted(coverage.values())[(len(coverage) - 1) // 2]
    return {
        key: InputError(
            f"{names[key]}: it misses {usual - own:.0%} of the brain that the other "
            "visits show, which they would lose too"
        )
        for key, own in coverage.items()
        if usual - own > tuning.MOST_LOST
    }
