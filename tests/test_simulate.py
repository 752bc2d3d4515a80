import networkx as nx
import numpy as np
import pytest

from spark_cmdi import simulate
from spark_cmdi.errors import InputError

SIMULATORS = [simulate.kinetic_ising, simulate.ising_glauber, simulate.branching]
STAR = nx.to_numpy_array(nx.disjoint_union(nx.star_graph(3), nx.empty_graph(1)))  # Hub 0, leaves 1 to 3, loner 4.


def test_kinetic_ising_follows_the_mean_spin_of_the_neighbours():
    spins = simulate.kinetic_ising(STAR, 20_000, coupling=0.7)
    for total in (-3, -1, 1, 3):
        answers = spins[1:, 0][spins[:-1, 1:4].sum(axis=1) == total]
        assert answers.mean() == pytest.approx(np.tanh(0.7 * total / 3), abs=0.05)
    assert np.mean(spins[1:, 1] * spins[:-1, 0]) == pytest.approx(np.tanh(0.7), abs=0.03)
    assert spins[:, 4].mean() == pytest.approx(0, abs=0.03)


def test_ising_glauber_follows_the_number_of_active_neighbours():
    states = simulate.ising_glauber(STAR, 20_000, beta=3)
    for active in range(4):
        answers = states[1:, 0][states[:-1, 1:4].sum(axis=1) == active]
        assert answers.mean() == pytest.approx(1 / (1 + np.exp(3 * (3 - 2 * active) / 3)), abs=0.04)


def test_branching_shares_the_ratio_among_the_sources_neighbours():
    active = simulate.branching(STAR, 20_000, ratio=0.9, drive=0.5)
    undriven = np.exp(-0.5 / 5)
    assert active[1:, 4].mean() == pytest.approx(1 - undriven, abs=0.01)
    assert active[1:, 1][active[:-1, 0] == 1].mean() == pytest.approx(1 - undriven * (1 - 0.9 / 3), abs=0.03)
    assert active[1:, 0][active[:-1, 1:4].sum(axis=1) == 1].mean() == pytest.approx(1 - undriven * 0.1, abs=0.03)


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_the_seed_decides_and_sparse_equals_dense(simulator):
    graph = nx.ring_of_cliques(3, 4)
    dense = simulator(nx.to_numpy_array(graph), 50, seed=3)
    assert dense.shape == (50, 12)
    assert np.array_equal(dense, simulator(nx.to_scipy_sparse_array(graph), 50, seed=3))
    assert not np.array_equal(dense, simulator(nx.to_numpy_array(graph), 50, seed=4))


@pytest.mark.parametrize("simulator", SIMULATORS)
@pytest.mark.parametrize(("adjacency", "steps"), [(np.ones((2, 3)), 5), (STAR, 0), (STAR * np.nan, 5)])
def test_bad_arguments_are_refused(simulator, adjacency, steps):
    with pytest.raises(InputError):
        simulator(adjacency, steps)
