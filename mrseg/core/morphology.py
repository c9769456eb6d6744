"""Morphology of masks: connected regions, holes, dilation and boundaries."""

from __future__ import annotations

import numpy as np

from mrseg.core.compiled import kernel
from mrseg.core.volume import bounding_box

_OPEN, _REACHED = 1, 2
_RADIUS = 30000  # twice this fits uint16
_FLAT = np.empty(0, np.uint8)


@kernel
def _spread(
    state: np.ndarray, steps: np.ndarray, height: np.ndarray, rise: int, stack: np.ndarray
) -> None:
    """Each voxel is pushed once at most, and the border is shut."""
    for start in range(len(state)):
        if state[start] != _REACHED:
            continue
        stack[0], size = start, 1
        while size:
            size -= 1
            here = stack[size]
            for step in steps:
                there = here + step
                if state[there] == _OPEN and (
                    len(height) == 0 or height[there] <= height[here] + rise
                ):
                    state[there] = _REACHED
                    if there < start:  # the scan will come to the others
                        stack[size] = there
                        size += 1


def _padded(image: np.ndarray) -> np.ndarray:
    return np.pad(np.ascontiguousarray(image), 1)


def flood(
    seeds: np.ndarray, allowed: np.ndarray, height: np.ndarray | None = None, rise: int = 0
) -> np.ndarray:
    """The seeds, and the allowed voxels that they reach face to face.

    With a uint8 `height`, no step may climb more than `rise`.
    """
    state = _padded((allowed | seeds).view(np.uint8) + seeds.view(np.uint8))
    steps = np.array([sign * stride for stride in state.strides for sign in (1, -1)], np.int64)
    heights = _FLAT if height is None else _padded(height).ravel()
    _spread(state.ravel(), steps, heights, rise, np.empty(state.size, np.int32))
    return state[1:-1, 1:-1, 1:-1] == _REACHED


def filled(mask: np.ndarray) -> np.ndarray:
    """The mask with its enclosed holes."""
    border = ~mask
    border[1:-1, 1:-1, 1:-1] = False
    return ~flood(border, ~mask)


def neighbour_sums(data: np.ndarray, passes: int) -> np.ndarray:
    """Sums over 3x3x3 boxes, `passes` times over; for booleans, a dilation. Edges are mirrored."""
    for axis in [0, 1, 2] * passes:
        source = np.moveaxis(data, axis, 0)
        data = data.copy()
        total = np.moveaxis(data, axis, 0)
        total[1:] += source[:-1]
        total[:-1] += source[1:]
        total[0] += source[0]
        total[-1] += source[-1]
    return data


def dilated(mask: np.ndarray, steps: int) -> np.ndarray:
    """By nearly a ball: one step in three is to all 26 neighbours, the others to 6."""
    for step in range(steps):
        if step % 3 == 1:
            mask = neighbour_sums(mask, 1)
            continue
        grown = mask.copy()
        for axis in range(3):
            source, target = np.moveaxis(mask, axis, 0), np.moveaxis(grown, axis, 0)
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
        mask = grown
    return mask


def dilated_by_ball(region: np.ndarray, mm: float, spacing: np.ndarray) -> np.ndarray:
    """Exact dilation by a radius of `mm`, in any number of dimensions."""
    if not (mm and region.any()):
        return region.copy()
    reach = (mm / spacing + 1e-4).astype(int)
    box = bounding_box(region, int(reach.max()))
    # Squared distances add up axis by axis. They are held in parts of the radius's square.
    squares = np.where(region[box], np.uint16(0), np.uint16(_RADIUS + 1))
    for axis, steps in enumerate(reach.tolist()):
        source = np.ascontiguousarray(np.moveaxis(squares, axis, 0))
        target = source.copy()
        for step in range(1, steps + 1):
            further = source + np.uint16(_RADIUS * (step * spacing[axis] / mm) ** 2)
            np.minimum(target[step:], further[:-step], out=target[step:])
            np.minimum(target[:-step], further[step:], out=target[:-step])
        squares = np.moveaxis(target, 0, axis)
    grown = np.zeros_like(region, bool)
    grown[box] = squares <= _RADIUS
    return grown


@kernel
def _number(state: np.ndarray, starts: np.ndarray, steps: np.ndarray, stack: np.ndarray) -> None:
    """The mask's voxels hold -1 until they are reached."""
    count = 0
    for start in starts:
        if state[start] > 0:
            continue
        count += 1
        state[start], stack[0], size = count, start, 1
        while size:
            size -= 1
            here = stack[size]
            for step in steps:
                if state[here + step] < 0:
                    state[here + step], stack[size] = count, here + step
                    size += 1


def pieces(mask: np.ndarray) -> np.ndarray:
    """int32: the number of each voxel's piece, from 1. A shared corner is enough to join two."""
    padded = _padded(mask)
    starts, state = np.flatnonzero(padded), np.zeros(padded.shape, np.int32)
    state.ravel()[starts] = -1
    steps = (np.indices((3, 3, 3)).reshape(3, -1).T - 1) @ padded.strides
    _number(state.ravel(), starts, steps, np.empty_like(starts))
    return state[1:-1, 1:-1, 1:-1]


def boundary(mask: np.ndarray) -> np.ndarray:
    """The mask's voxels that have a face on its outside, or on the array's."""
    return mask & dilated(~np.pad(mask, 1), 1)[1:-1, 1:-1, 1:-1]
