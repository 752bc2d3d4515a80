"""Standardising and whitening, from moments that merge across blocks."""

from typing import NamedTuple

import numpy as np

from spark_cmdi.core.graph.metrics import project
from spark_cmdi.core.jit import Array


class Scaling(NamedTuple):
    """x becomes (x - origin) times `forward`, which is a matrix, or a vector of factors. `back` undoes it."""

    origin: Array
    forward: Array
    back: Array

    def apply(self, x: Array) -> Array:
        scaled = project(x, self.origin, self.forward) if self.forward.ndim == 2 else (x - self.origin) * self.forward
        return scaled + 0.0

    def undo(self, x: Array) -> Array:
        return self.origin + (x @ self.back if self.back.ndim == 2 else x * self.back)


def moments(x: Array, rows: Array, full: bool) -> tuple[Array, Array]:
    """The mean and the centred scatter (its diagonal unless `full`) of points that stand for `rows` rows each."""
    mean = x[0] + ((x - x[0]) * rows[:, None]).sum(axis=0) / rows.sum()
    centred = (x - mean) * np.sqrt(rows)[:, None]
    return mean, np.einsum("ia,ib->ab" if full else "ia,ia->a", centred, centred)


def fit_scaling(rows: Array, means: Array, scatters: Array) -> Scaling:
    """From each block's moments: unit variances, or with full scatters the whitening by the sample covariance.

    Directions without variance map to zero, which is the Mahalanobis distance by the pseudo-inverse.
    """
    full = scatters.ndim == 3
    origin, between = moments(means, rows, full)
    scatter = scatters.sum(axis=0) + between
    spread = np.sqrt((np.diag(scatter) if full else scatter) / max(rows.sum() - full, 1))
    factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    if not full:
        return Scaling(origin, factor, spread)
    variances, axes = np.linalg.eigh(scatter / max(rows.sum() - 1, 1) * factor * factor[:, None])
    real = variances > 1e-12 * len(variances)
    roots = np.sqrt(np.where(real, variances, 1))
    forward, back = factor[:, None] * axes * (real / roots), (spread[:, None] * axes * (real * roots)).T
    return Scaling(origin, np.ascontiguousarray(forward), np.ascontiguousarray(back))
