import networkx as nx
import numpy as np
import pytest
from scipy import optimize

from spark_cmdi import simulate
from spark_cmdi.core.series import likelihood


def test_the_fit_equals_a_general_optimiser():
    spins = simulate.kinetic_ising(nx.to_numpy_array(nx.wheel_graph(6)), 800).T.astype(float)
    sources, target = np.vstack([spins[:, :-1], np.ones(799)]), spins[1, 1:]

    def loss(w):
        field = w @ sources
        return np.sum(np.log(2 * np.cosh(field)) - target * field) + w @ w / 2

    best = optimize.minimize(loss, np.zeros(7))
    couplings, z = likelihood.fit(sources * target, np.full(7, 5.0))  # Plain Newton steps diverge from there.
    assert couplings == pytest.approx(best.x, abs=1e-4)
    for j in range(7):
        without = optimize.minimize(lambda w, j=j: loss(np.insert(w, j, 0)), np.zeros(6))
        assert z[j] == pytest.approx(np.sqrt(2 * (without.fun - best.fun)), rel=0.04, abs=0.05)


def test_the_first_step_is_least_squares_across_slabs():
    spins = simulate.kinetic_ising(nx.to_numpy_array(nx.path_graph(4)), likelihood.SLAB + 500).T
    sources = np.column_stack([spins[:, :-2].T, np.ones(spins.shape[1] - 2)])
    expected = np.linalg.lstsq(sources, spins[:, 2:].T, rcond=None)[0][:-1].T
    assert likelihood.first_step(spins, 2)[0] == pytest.approx(expected, abs=1e-3)
