"""A masked lattice as a graph: its nodes are the mask's voxels, in the order of `array[mask]`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mrseg.errors import InputError, OptionError
from mrseg.mixture.lattice import neighbour_steps

_STRONGEST = 1_000_000  # beyond it, a cut's integer capacities would lose the nodes' costs


@dataclass(frozen=True, eq=False)
class Graph:
    """Edges are not listed, which would take gigabytes for a head: they follow from `steps`."""

    node: np.ndarray  # (place,) int32: the node at each place of the padded lattice, or -1
    site: np.ndarray  # (node,) int64: each node's place
    steps: np.ndarray  # (step,) int64: from a place to half of its neighbours, so each edge once
    weights: np.ndarray  # (step, node) float32, or (step, 1) if the same at every node

    @property
    def size(self) -> int:
        return len(self.site)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.node, self.site, self.steps, self.weights

    def edges_among(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Both ends, as positions in `nodes`, and the weight of each edge between them."""
        position = np.full(self.size + 1, -1, np.int32)  # the last is for node -1
        position[nodes] = np.arange(len(nodes))
        second = np.stack([position[self.node[self.site[nodes] + step]] for step in self.steps])
        step, first = np.nonzero(second >= 0)
        weights = np.broadcast_to(self.weights, (len(self.steps), self.size))
        weight = weights[step, nodes[first]].astype(np.float64)
        return first.astype(np.int32), second[step, first], weight


def lattice_graph(
    mask: np.ndarray,
    beta: float = 1.0,
    *,
    connectivity: int | None = None,
    spacing: Sequence[float] | np.ndarray | None = None,
    values: np.ndarray | None = None,
    gamma: float | None = None,
) -> Graph:
    """Join the neighbours in a 2D or 3D mask, with the weights of neighbourhood EM.

    `connectivity` is 4 or 8 in 2D and 6, 18 or 26 in 3D; the default is the least. Weights fall as
    1 / distance, and average `beta` with the least connectivity; their sum is the same with any.
    With `values` (channel, node), a weight is also multiplied by exp(-gamma |difference|²),
    where `gamma` defaults to 1 / (2 mean |difference|²).
    """
    mask = np.asarray(mask, bool)
    if mask.ndim not in (2, 3) or not mask.any():
        raise InputError("a lattice needs a 2D or 3D mask that is not empty")
    if not 0 <= beta <= _STRONGEST:
        raise OptionError(f"beta must be from 0 to {_STRONGEST:,}, not {beta}")
    sizes = np.ones(mask.ndim) if spacing is None else np.asarray(spacing, float)
    if sizes.shape != (mask.ndim,) or not np.all((sizes > 0) & np.isfinite(sizes)):
        raise OptionError(f"spacing must be {mask.ndim} positive numbers, not {spacing}")
    try:
        offsets, weights = neighbour_steps(mask.ndim, connectivity, sizes)
    except ValueError as error:
        raise OptionError(f"connectivity {connectivity}: {error}") from None
    half = slice(len(offsets) // 2, None)

    padded = np.pad(np.ascontiguousarray(mask), 1)
    site = np.flatnonzero(padded)
    node = np.full(padded.size, -1, np.int32)
    node[site] = np.arange(len(site))
    strides = np.cumprod((1, *padded.shape[:0:-1]))[::-1]
    graph = Graph(
        node, site, offsets[half] @ strides, (beta * weights[half, None]).astype(np.float32)
    )
    return graph if values is None else _weakened_at_edges(graph, values, gamma)


def contrast_gamma(graph: Graph, values: np.ndarray) -> float:
    """1 / (2 mean |difference|²) over the edges, for `values` (channel, node)."""
    return _squared_differences(graph, values)[1]


def _weakened_at_edges(graph: Graph, values: np.ndarray, gamma: float | None) -> Graph:
    squares, typical = _squared_differences(graph, values)
    squares *= -(typical if gamma is None else gamma)
    weights = np.exp(squares, out=squares)
    weights *= graph.weights
    return replace(graph, weights=weights)


def _squared_differences(graph: Graph, values: np.ndarray) -> tuple[np.ndarray, float]:
    values = np.atleast_2d(np.asarray(values, np.float32))
    if values.shape[1:] != (graph.size,) or not np.isfinite(values).all():
        raise InputError(f"values must be finite, with shape (channels, {graph.size})")
    squares = np.zeros((len(graph.steps), graph.size), np.float32)
    edges = 0
    for square, step in zip(squares, graph.steps, strict=True):
        other = graph.node[graph.site + step]
        for channel in values:
            square += np.square(channel - channel[other])
        square[other < 0] = 0
        edges += int(np.count_nonzero(other >= 0))
    total = float(squares.sum(dtype=np.float64))
    return squares, edges / (2 * total) if total else 0.0
