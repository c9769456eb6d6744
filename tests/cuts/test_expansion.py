from itertools import combinations, product

import maxflow
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrseg.cuts.expansion import alpha_expansion, binary_cut, energy
from mrseg.cuts.graph import lattice_graph
from mrseg.errors import InputError, OptionError

REACH = {4: 1, 8: 2, 6: 1, 18: 2, 26: 3}


def listed_edges(mask, beta, connectivity, spacing, values):
    """Every pair of voxels, tried one by one."""
    places = np.argwhere(mask)
    edges = []
    steps = np.abs(list(product((-1, 0, 1), repeat=mask.ndim)))
    steps = steps[(steps.sum(1) > 0) & (steps.sum(1) <= REACH[connectivity])]
    unit = 2 * mask.ndim / np.sum(1 / np.linalg.norm(steps * spacing, axis=1))
    for (n, here), (m, there) in combinations(enumerate(places), 2):
        step = np.abs(here - there)
        if step.max() == 1 and step.sum() <= REACH[connectivity]:
            square = 0 if values is None else np.sum((values[:, n] - values[:, m]) ** 2)
            edges.append((n, m, beta * unit / np.linalg.norm(step * spacing), square))
    mean = np.mean([square for *_, square in edges] or [0]) or 1
    return [(n, m, weight * np.exp(-square / (2 * mean))) for n, m, weight, square in edges]


def slow_energies(costs, edges, labellings):
    unary = costs[labellings, np.arange(costs.shape[1])].sum(axis=1)
    return unary + sum(w * (labellings[:, n] != labellings[:, m]) for n, m, w in edges)


@st.composite
def problems(draw, labels):
    connectivity = draw(st.sampled_from(list(REACH)))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    mask = rng.random((3, 4) if connectivity in (4, 8) else (2, 3, 2)) < 0.9
    if draw(st.booleans()):
        mask = np.asfortranarray(mask)
    spacing = rng.uniform(0.5, 2, mask.ndim)
    values = rng.normal(size=(2, mask.sum())) if draw(st.booleans()) else None
    beta = draw(st.sampled_from([0, 0.1, 0.3, 1, 5]))
    graph = lattice_graph(mask, beta, connectivity=connectivity, spacing=spacing, values=values)
    costs = rng.exponential(size=(labels, graph.size))
    return costs, graph, listed_edges(mask, beta, connectivity, spacing, values), rng


def every_choice(size):
    return np.array(list(product((0, 1), repeat=size)))


@given(problems(2), st.booleans())
def test_binary_cut_equals_brute_force(problem, seeded):
    costs, graph, edges, rng = problem
    seeds = rng.integers(0, 6, graph.size) * seeded
    choices = every_choice(graph.size)
    choices = choices[choices[:, seeds == 1].all(axis=1) & ~choices[:, seeds == 2].any(axis=1)]
    cut = binary_cut(costs, graph, foreground=seeds == 1, background=seeds == 2).astype(int)
    assert cut[seeds == 1].all() and not cut[seeds == 2].any()
    found = slow_energies(costs, edges, cut[None])[0]
    assert found == pytest.approx(slow_energies(costs, edges, choices).min(), abs=1e-5)
    assert energy(costs, graph, cut) == pytest.approx(found, abs=1e-4)


@given(problems(4))
def test_expansion_descends_to_where_no_move_helps(problem):
    costs, graph, edges, rng = problem
    start = rng.integers(0, 4, graph.size)
    result = alpha_expansion(costs, graph, start)
    assert result.converged
    assert np.all(np.diff(result.energies) < 0)
    first, last = slow_energies(costs, edges, np.stack([start, result.labels]))
    assert (result.energies[0], result.energies[-1]) == pytest.approx((first, last), abs=1e-4)
    for alpha in range(4):
        moved = np.where(every_choice(graph.size), alpha, result.labels)
        assert slow_energies(costs, edges, moved).min() >= last - 1e-5


@pytest.mark.parametrize(
    ("shape", "connectivity", "beta"),
    [((200, 150), 4, 1.0), ((200, 150), 8, 0.8), ((30, 32, 34), 6, 0.4), ((24, 26, 28), 26, 0.3)],
)
def test_binary_cut_reaches_the_energy_of_pymaxflow(shape, connectivity, beta):
    rng = np.random.default_rng(0)
    waves = sum(np.sin(axis / 4) for axis in np.indices(shape))
    costs = np.stack([np.zeros(shape), np.sign(waves) * 0.3 + rng.normal(size=shape)])
    costs -= costs.min(axis=0)
    step = np.abs(np.indices((3,) * len(shape)) - 1).sum(axis=0)
    structure = ((step > 0) & (step <= REACH[connectivity])) / np.sqrt(step.clip(1))
    structure *= beta * 2 * len(shape) / structure.sum()
    oracle = maxflow.Graph[float]()
    nodes = oracle.add_grid_nodes(shape)
    oracle.add_grid_edges(nodes, 1, structure, symmetric=False)
    oracle.add_grid_tedges(nodes, costs[1], costs[0])

    graph = lattice_graph(np.ones(shape, bool), beta, connectivity=connectivity)
    costs = costs.reshape(2, -1)
    cut = binary_cut(costs, graph)
    assert 0.1 < cut.mean() < 0.9
    least = oracle.maxflow()
    assert energy(costs, graph, cut) == pytest.approx(least, rel=1e-7)
    assert alpha_expansion(costs, graph).energies[-1] == pytest.approx(least, rel=1e-7)


def test_a_barred_label_is_never_taken():
    costs = np.array([[0.0] * 9, [1.0] * 9, [2.0] * 9])
    costs[0, 4] = np.inf
    labels = alpha_expansion(costs, lattice_graph(np.ones((3, 3)), 0.1)).labels
    assert labels.tolist() == [0, 0, 0, 0, 1, 0, 0, 0, 0]


def test_bad_problems_are_refused():
    graph = lattice_graph(np.ones((2, 2)))
    everywhere = np.ones(4, bool)
    with pytest.raises(InputError, match="barred"):
        binary_cut(np.zeros((2, 4)), graph, foreground=everywhere, background=everywhere)
    with pytest.raises(InputError, match="NaN"):
        alpha_expansion(np.full((3, 4), np.nan), graph)
    with pytest.raises(InputError, match="shape"):
        alpha_expansion(np.zeros((4, 3)), graph)
    with pytest.raises(InputError, match="start"):
        alpha_expansion(np.zeros((3, 4)), graph, np.full(4, 3))
    with pytest.raises(InputError, match="empty"):
        lattice_graph(np.zeros((2, 2)))
    with pytest.raises(OptionError, match="connectivity"):
        lattice_graph(np.ones((2, 2)), connectivity=6)
    with pytest.raises(OptionError, match="beta"):
        lattice_graph(np.ones((2, 2)), -1)
