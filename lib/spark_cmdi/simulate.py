"""Time series from dynamics on a known graph, to try `spark_cmdi.series.infer` on.

Each simulator takes a square adjacency matrix, dense or sparse, in which row i holds the weights of the components
that act on i. It returns an int8 array with a row per step and a column per component. All components change at once.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spark_cmdi.errors import InputError

__all__ = ["branching", "ising_glauber", "kinetic_ising"]


def kinetic_ising(adjacency: Any, steps: int, *, coupling: float = 1.0, seed: int = 0) -> NDArray[np.int8]:
    """Spins of -1 and +1, from a fair random start.

    A spin becomes +1 with probability 1 / (1 + exp(-2 `coupling` H)), where H is its neighbours' weighted mean spin.
    """
    graph = _checked(adjacency, steps, coupling=coupling)
    couplings = graph * (coupling * _reciprocal(abs(graph).sum(axis=1)))[:, None]
    couplings, random = couplings.tocsr(), np.random.default_rng(seed)
    spins = np.empty((steps, graph.shape[0]), np.int8)
    field = np.zeros(graph.shape[0])
    for step in range(steps):
        spins[step] = np.where(random.uniform(-1, 1, len(field)) < np.tanh(field), 1, -1)
        field = couplings @ spins[step]
    return spins


def ising_glauber(adjacency: Any, steps: int, *, beta: float = 2.0, seed: int = 0) -> NDArray[np.int8]:
    """States of 0 and 1, from a fair random start.

    With a of its k neighbours at 1, a component becomes 1 with probability 1 / (1 + exp(`beta` (k - 2a) / k)).
    That is the kinetic Ising model at half the coupling, written in other symbols.
    """
    return (kinetic_ising(adjacency, steps, coupling=beta / 2, seed=seed) > 0).astype(np.int8)


def branching(
    adjacency: Any, steps: int, *, ratio: float = 1.05, drive: float | None = None, seed: int = 0
) -> NDArray[np.int8]:
    """Avalanches: 1 where a component is active, from a start with a tenth of them active.

    An active component activates each neighbour for the next step with probability `ratio` times that edge's share
    of its weight. Besides, `drive` components a step are switched on from outside, on average: by default 0.5, or
    one in 2,000 if that is more.
    """
    graph = _checked(adjacency, steps, ratio=ratio, drive=drive or 0.0)
    if min(graph.data.min(initial=0), ratio, drive or 0) < 0:
        raise InputError("A weight, the ratio or the drive is negative; a branching process needs them at least 0.")
    n, random = graph.shape[0], np.random.default_rng(seed)
    drive = max(0.5, n / 2000) if drive is None else drive
    log_escape = (graph * (ratio * _reciprocal(graph.sum(axis=0)))).tocsr()
    log_escape.data = np.log(np.maximum(1 - log_escape.data, 1e-300))  # Finite, so that an idle neighbour adds 0.
    active = np.zeros((steps, n), np.int8)
    active[0, random.choice(n, round(n / 10), replace=False)] = 1
    for step in range(1, steps):
        active[step] = random.random(n) >= np.exp(log_escape @ active[step - 1] - drive / n)
    return active


def _checked(adjacency: Any, steps: int, **numbers: float) -> sparse.csr_array:
    shape = np.shape(adjacency)
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise InputError(f"The adjacency matrix has shape {shape}; give a row and a column for each component.")
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise InputError(f"There are {steps!r} steps; give a whole number above 0.")
    graph = sparse.csr_array(adjacency if sparse.issparse(adjacency) else np.asarray(adjacency), dtype=np.float64)
    for name, values in {"adjacency matrix": graph.data, **numbers}.items():
        if not np.isfinite(values).all():
            raise InputError(f"The {name} is not finite; give finite numbers.")
    return graph


def _reciprocal(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """1 / total, and 0 for an isolated component."""
    return np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
