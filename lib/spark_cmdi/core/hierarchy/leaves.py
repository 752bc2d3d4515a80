"""The hierarchy's leaves and their statistics. A leaf is a cell less its far outliers, or one far outlier."""

from typing import NamedTuple

import numpy as np

from spark_cmdi.core.jit import Array, jit

Stats = dict[str, Array]

FAR = 10.0  # A site is far if it reaches this many times further than its neighbours do.
MOST_FULL = 8  # Above this many dimensions only the diagonal of the covariance is kept.
VALUES = 32  # The values that a categorical column's code tells apart.


class Space(NamedTuple):
    """Where the sites lie. An edge list has no dimensions; latitude and longitude are three, as unit vectors."""

    dimensions: int = 0
    geo: bool = False
    categorical: bool = False


def density(rows: Array, reach: Array, space: Space) -> Array:
    """The logarithm of the rows per unit of area at each site, up to a constant."""
    return np.log(rows) - min(space.dimensions, 2) * np.log(np.maximum(reach, 1e-300))


@jit
def far_outliers(indptr: Array, indices: Array, reach: Array) -> Array:
    """Which of a block's sites lie far from all that is near them. `reach` covers the ghosts too.

    The test is geometric. Whether such a site is noise or a cluster depends on its rows, and is decided in the tree.
    """
    far = np.zeros(len(indptr) - 1, np.bool_)
    for site in range(len(far)):
        tighter = 0
        for neighbour in indices[indptr[site] : indptr[site + 1]]:
            tighter += FAR * reach[neighbour] < reach[site]
        far[site] = 4 * tighter > indptr[site + 1] - indptr[site]
    return far


def describe(x: Array | None, rows: Array, densities: Array | None, leaf: Array, count: int, space: Space) -> Stats:
    """Statistics that merge, for each of `count` leaves. `densities` is `density` of each site."""
    stats = {"rows": np.bincount(leaf, rows, count).astype(np.int64)}
    if x is None or densities is None:
        return stats
    stats["density"] = np.bincount(leaf, densities, count)
    if space.categorical:
        whole = np.where(x == np.round(x), x, x * 7919.0 * 7919.0)  # Fractions are scattered over the values.
        stats["tally"] = _tally(np.mod(whole, VALUES).astype(np.uint8), rows, leaf, count)
    else:
        full = space.dimensions <= MOST_FULL
        stats["mean"], stats["scatter"], stats["step"] = _moments(x, rows, leaf, count, full)
    return stats


def combine(stats: Stats, label: Array, count: int, space: Space) -> Stats:
    """The statistics of `count` unions of leaves. Names not known here are summed; flags hold if all parts' do."""
    merged = {}
    for name, values in stats.items():
        if values.dtype == bool:
            merged[name] = np.bincount(label, ~values, count) == 0
        elif name not in ("mean", "scatter", "step"):
            merged[name] = _sums(values, label, count)
    if "mean" in stats:
        full = space.dimensions <= MOST_FULL
        merged["mean"], between, step = _moments(stats["mean"], stats["rows"], label, count, full)
        merged["scatter"] = between + _sums(stats["scatter"], label, count)
        step[:] = np.inf
        np.minimum.at(step, label, stats["step"])
        merged["step"] = step
    return merged


def _sums(values: Array, label: Array, count: int) -> Array:
    total = np.zeros((count, *values.shape[1:]), values.dtype)
    np.add.at(total, label, values)
    return total


@jit
def _tally(values: Array, rows: Array, leaf: Array, count: int) -> Array:
    tally = np.zeros((count, values.shape[1] * VALUES), np.int64)
    for site in range(len(values)):
        for column in range(values.shape[1]):
            tally[leaf[site], column * VALUES + values[site, column]] += rows[site]
    return tally


@jit
def _moments(x: Array, rows: Array, leaf: Array, count: int, full: bool) -> tuple[Array, Array, Array]:
    """Means, centred scatters (flattened if `full`, else diagonals) and the least step seen along each column."""
    sites, d = x.shape
    mean, scatter = np.zeros((count, d)), np.zeros((count, d * d if full else d))
    step, last = np.full((count, d), np.inf), np.zeros(count, np.int64)
    total, offset = np.zeros(count), np.empty(d)
    for site in range(sites):
        own, before = leaf[site], total[leaf[site]]
        total[own] += rows[site]
        share = rows[site] / max(total[own], 1.0)
        for i in range(d):
            offset[i] = x[site, i] - mean[own, i]
            mean[own, i] += share * offset[i]
            gap = abs(x[site, i] - x[last[own], i])
            if before > 0 and 0 < gap < step[own, i]:
                step[own, i] = gap
        last[own] = site
        for i in range(d):
            if full:
                for j in range(d):
                    scatter[own, i * d + j] += before * share * offset[i] * offset[j]
            else:
                scatter[own, i] += before * share * offset[i] * offset[i]
    return mean, scatter, step
