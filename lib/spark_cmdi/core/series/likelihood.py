"""Couplings of the kinetic Ising model by maximum likelihood: the paper's ESMBMLE.

A target's next spin is +1 with probability 1 / (1 + exp(-2H)), H = bias + sum_j W_j s_j. Newton's method on all n
couplings would cost T n^2 a step for each target. But its first step has the same Hessian for all targets, so that
step is taken for every pair at once, and the rest only for the couplings that it does not show to be nil.
"""

import numpy as np

from spark_cmdi.core.jit import Array

SHORTLIST_Z = 2.5  # Far below any significant z, and passed by one unrelated pair in eighty.
TOLERANCE = 1e-3  # In nats of likelihood still to gain.
SLAB = 4096  # Steps multiplied at a time. Sums of that many spins are exact in float32.


def first_step(spins: Array, lag: int) -> tuple[Array, Array]:
    """Each target's least-squares couplings and their z, targets by sources, from int8 spins of -1 and +1."""
    before, after = spins[:, : spins.shape[1] - lag], spins[:, lag:]
    n, steps = before.shape
    gram, cross = np.zeros((2, n, n))
    for start in range(0, steps, SLAB):
        sources = before[:, start : start + SLAB].astype(np.float32)
        gram += sources @ sources.T
        cross += after[:, start : start + SLAB].astype(np.float32) @ sources.T
    mean_before, mean_after = before.mean(axis=1), after.mean(axis=1)
    cross -= steps * np.outer(mean_after, mean_before)
    inverse = np.linalg.inv(gram - steps * np.outer(mean_before, mean_before) + np.eye(n))
    couplings = cross @ inverse
    unexplained = steps * (1 - mean_after**2) - np.sum(couplings * cross, axis=1)
    variance = np.maximum(unexplained, 1) / (steps - n - 1)
    return couplings.astype(np.float32), (couplings / np.sqrt(np.outer(variance, inverse.diagonal()))).astype(
        np.float32
    )


def refine(spins: Array, lag: int, couplings: Array, z: Array, targets: slice) -> tuple[Array, Array, Array]:
    """From the targets' rows of `first_step`: the sizes of their couplings and z, and their prediction errors."""
    couplings, z, steps = couplings.copy(), np.abs(z), spins.shape[1] - lag
    errors = np.empty((len(z), steps), np.float32)
    for row, target in enumerate(range(len(spins))[targets]):
        shortlist = np.flatnonzero(z[row] > SHORTLIST_Z)
        design = np.vstack([spins[shortlist, :steps], np.ones(steps)]) * spins[target, lag:]
        fitted, evidence = fit(design, np.append(couplings[row, shortlist], 0.0))
        couplings[row, shortlist], z[row, shortlist] = fitted[:-1], evidence[:-1]
        errors[row] = spins[target, lag:] * (1 - np.tanh(fitted @ design))
    return np.abs(couplings), z, errors


def fit(design: Array, start: Array) -> tuple[Array, Array]:
    """The most likely couplings and the sizes of their z. A row of `design` is a source's spins times the target's.

    A standard normal prior keeps the couplings finite when a source predicts the target perfectly.
    """
    couplings, loss = start, _loss(start, design)
    while True:
        miss = 1 - np.tanh(couplings @ design)
        gradient = design @ miss - couplings
        scaled = design * np.sqrt(miss * (2 - miss))
        covariance = np.linalg.inv(scaled @ scaled.T + np.eye(len(design)))
        step = covariance @ gradient
        if step @ gradient < 2 * TOLERANCE:
            break
        while (better := _loss(couplings + step, design)) > loss:
            step /= 2
        couplings, loss = couplings + step, better
    wald = couplings**2 / covariance.diagonal()
    # Wald's z makes far too much of one coincidence between two rare events, so cap it by the likelihood that is
    # lost when a coupling is set to 0 and the others make up for it.
    without = couplings - covariance * (couplings / covariance.diagonal())[:, None]
    return couplings + step, np.sqrt(np.clip(2 * (_loss(without, design) - loss), 0, wald))


def _loss(couplings: Array, design: Array) -> Array:
    """Minus the log posterior, for one vector of couplings or a row of each."""
    field = -2 * couplings @ design
    return np.log1p(np.exp(np.minimum(field, 700))).sum(axis=-1) + np.sum(couplings**2, axis=-1) / 2
