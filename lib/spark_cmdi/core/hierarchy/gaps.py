"""How far apart leaves lie, and bridges: artificial edges that join islands to their nearest neighbours."""

import math

import numpy as np

from spark_cmdi.core.arrays import find_root, greatest, unique
from spark_cmdi.core.codes.gaussian import eliminate
from spark_cmdi.core.graph.kdtree import tree_order
from spark_cmdi.core.graph.metrics import SQUARES, Metric, project, reduced_distances
from spark_cmdi.core.graph.search import search
from spark_cmdi.core.hierarchy.leaves import FAR, FEWEST_ROWS, MOST_FULL, Space, Stats
from spark_cmdi.core.jit import Array, jit

SAMPLE = 2048  # The search for bridges samples about this many leaves from all islands.
FEWEST_EACH, MOST_EACH = 4, 64  # And between these from one island.
MOST_SEARCHED = 16  # More dimensions are projected down to this many.
TOUCHING = 6.0  # The squared Mahalanobis distance between the two halves of a strip of uniform density.


def _centres(stats: Stats, leaves: Array) -> Array:
    return stats.mean[leaves] if stats.mean.shape[1] else stats.tally[leaves] / stats.rows[leaves, None]


def kept_edges(one: Array, other: Array, stats: Stats) -> Array:
    """A mask of the edges (one, other) between leaves that remain when far outliers are cut off.

    An outlier keeps only edges to other outliers, and only those FAR times shorter than both ends' longest edges. Two
    that would each be a cluster alone must be that much nearer again.
    """
    far = stats.outlier
    kept, longest = ~far[one] & ~far[other], np.zeros(len(far))
    one, other = one[~kept], other[~kept]
    length = np.linalg.norm(_centres(stats, one) - _centres(stats, other), axis=1)
    np.maximum.at(longest, np.concatenate([one, other]), np.tile(length, 2))
    factor = np.where(np.minimum(stats.rows[one], stats.rows[other]) < FEWEST_ROWS, FAR, FAR**2)
    kept[~kept] = far[one] & far[other] & (factor * length < np.minimum(longest[one], longest[other]))
    return kept


def bridges(island: Array, degree: Array, stats: Stats) -> tuple[Array, Array]:
    """Pairs of leaves that form a spanning tree of the islands, by Borůvka's algorithm on a sample of leaves.

    `island` gives each leaf's island as one of its leaves, or -1 for a leaf that needs no bridge. The
    sample takes the leaves of least `degree`, which lie on the outlines of islands and at the ends of curves.
    """
    leaves = np.flatnonzero(island >= 0).astype(np.int32)
    parent, found = np.arange(len(island), dtype=np.int32), [np.empty((2, 0), np.int32)]
    parent[leaves] = island[leaves]
    count = int(np.count_nonzero(parent[leaves] == leaves))
    if count <= 1:
        return found[0][0], found[0][1]
    random = np.random.RandomState(0)
    degree = degree + random.rand(len(degree))
    along = np.einsum("ia,a->i", stats.mean, random.normal(size=stats.mean.shape[1]))[leaves]
    for side in (along, -along):  # The ends of a straight piece come first, whatever their degree.
        degree[leaves[greatest(side, unique(island[leaves])[1], count)]] = -2
    while count > 1:
        each = min(max(SAMPLE // count, FEWEST_EACH), MOST_EACH)
        ordered = leaves[np.lexsort((degree[leaves], parent[leaves]))]
        _, starts, sizes = np.unique(parent[ordered], return_index=True, return_counts=True)
        sample = ordered[np.arange(len(ordered)) - np.repeat(starts, sizes) < each]
        x = _centres(stats, sample)
        if x.shape[1] > MOST_SEARCHED:
            x = project(x, np.zeros(x.shape[1]), np.random.RandomState(0).normal(size=(x.shape[1], MOST_SEARCHED)))
        order, k, metric = tree_order(x), min(each, int(sizes.max())) + 1, Metric(SQUARES)
        x, sample = x[order], sample[order]
        near = search(metric, x, x, np.full(len(x), 1e300), k).found.reshape(-1, k)
        nearest = near[np.arange(len(x)), (parent[sample[near]] != parent[sample, None]).argmax(axis=1)]
        order = np.argsort(reduced_distances(metric, x, x, np.arange(len(x) + 1), nearest), kind="stable")
        order = order[np.sort(np.unique(parent[sample[order]], return_index=True)[1])]
        ends = np.stack([sample[order], sample[nearest[order]]])
        found.append(ends[:, _join(parent, ends[0], ends[1])])
        count -= found[-1].shape[1]
        np.add.at(degree, found[-1].ravel(), 1)
    one, other = np.concatenate(found, axis=1)
    return one, other


@jit
def _join(parent: Array, one: Array, other: Array) -> Array:
    """Unite the pairs in order in the union-find forest `parent`, and mark those that joined two different trees.

    Afterwards every item of `parent` points directly at its root.
    """
    joined = np.empty(len(one), np.bool_)
    for e in range(len(one)):
        i, j = find_root(parent, one[e]), find_root(parent, other[e])
        parent[j], joined[e] = i, i != j
    for item in range(len(parent)):
        parent[item] = find_root(parent, item)
    return joined


def separations(one: Array, other: Array, edges: int, stats: Stats, space: Space) -> Array:
    """For each pair of leaves, the log of their squared distance relative to their spread: about 0 if they touch.

    The first `edges` pairs are edges of the graph, and the rest are bridges. Without full covariances, leaves that
    share an edge are assumed to touch.
    """
    if space.dimensions <= MOST_FULL and not space.categorical:
        step = stats.step.min(axis=1)
        rounding = np.where(np.isfinite(step), step, 0) ** 2 / 12
        return _mahalanobis(one, other, stats.mean, stats.scatter, stats.rows, rounding)
    one, other = one[edges:], other[edges:]
    squares = np.square(_centres(stats, one) - _centres(stats, other)).sum(axis=1)
    variances = (stats.scatter[end].mean(axis=1) / stats.rows[end] for end in (one, other))
    spread = 1.0 if space.categorical else np.add(*variances)
    return np.concatenate([np.zeros(edges), np.log1p(squares / (spread + 1e-12 * squares + 1e-300) / TOUCHING)])


@jit
def _mahalanobis(one: Array, other: Array, mean: Array, scatter: Array, rows: Array, rounding: Array) -> Array:
    """`rounding` is the variance that each leaf would gain if its sites were spread over their recording step."""
    d = mean.shape[1]
    result, matrix = np.empty(len(one)), np.zeros((d + 1, d + 1, 1))
    for e in range(len(one)):
        a, b, trace, squares = one[e], other[e], 0.0, 0.0
        for i in range(d):
            for j in range(i + 1):
                matrix[i, j, 0] = scatter[a, i * d + j] / rows[a] + scatter[b, i * d + j] / rows[b]
            matrix[d, i, 0] = mean[a, i] - mean[b, i]
            trace += matrix[i, i, 0]
            squares += matrix[d, i, 0] ** 2
        for i in range(d):
            matrix[i, i, 0] += 0.01 * trace / d + rounding[a] + rounding[b] + 1e-12 * squares + 1e-300
        # Bordered by the offset u, the matrix C has the last pivot -u' C^-1 u.
        matrix[d, d, 0] = 0.0
        eliminate(matrix)
        result[e] = math.log(1e-9 - matrix[d, d, 0] / TOUCHING)
    return result
