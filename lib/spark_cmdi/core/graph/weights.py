"""From neighbour lists to a weighted graph. A site's list starts with the site itself."""

import math
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.graph.metrics import Metric, distance_of, rank_between
from spark_cmdi.core.jit import Array, inline, jit
from spark_cmdi.settings import KERNELS

ADAPTIVE, GAUSSIAN, INVERSE = map(KERNELS.index, ("adaptive", "gaussian", "inverse"))
WIDTH_AT = 5  # A site's width is the distance to this neighbour.
REACH_AT = 10  # And its reach is the distance to this one, where --k does not say.


class Kernel(NamedTuple):
    form: int  # Its place in KERNELS.
    sigma: float
    least: float  # Lighter edges are dropped.


@inline
def _weight(kernel: Kernel, distance: float, width: float, other_width: float) -> np.float32:
    """Floors keep every edge above zero, and keep a pair that nearly coincides from outweighing the whole graph."""
    widths = max(width * other_width, 1e-300)
    weight = 1.0
    if kernel.form == ADAPTIVE:
        weight = max(math.exp(-distance * distance / widths), 1e-6)
    elif kernel.form == GAUSSIAN:
        weight = math.exp(-0.5 * (distance / kernel.sigma) ** 2)
    elif kernel.form == INVERSE:
        weight = 1 / max(distance, 0.005 * math.sqrt(widths))
    return np.float32(min(max(weight, 1e-30), 1e30) if weight >= kernel.least else 0.0)


@jit
def weigh_pairs(metric: Metric, kernel: Kernel, ranks: Array, widths: Array, other_widths: Array) -> Array:
    """The weights of single edges; zero for those that are dropped."""
    weights = np.empty(len(ranks), np.float32)
    for e in range(len(ranks)):
        weights[e] = _weight(kernel, distance_of(metric, ranks[e]), widths[e], other_widths[e])
    return weights


@jit
def weigh_lists(
    metric: Metric, kernel: Kernel, x: Array, starts: Array, found: Array, kept: Array, width: Array, mutual: bool
) -> tuple[Array, Array]:
    """The weight of each edge among the first `kept` entries of each list, given once, and each site's edge count.

    The other entries get zero. `mutual` promises that sites list each other, as they do within a radius.
    """
    weights, degrees = np.zeros(len(found), np.float32), np.zeros(len(x), np.int64)
    mine, earlier = np.empty(kept.max() + 1, np.uint64), np.empty(kept.max() + 1, np.uint64)
    for i in range(len(x)):
        count = doubts = np.uint64(0)
        for e in range(np.uint64(starts[i]), np.uint64(starts[i] + kept[i])):
            mine[count] = earlier[doubts] = e
            count += np.uint64(found[e] > i)
            doubts += np.uint64(found[e] < i)
        # An edge to an earlier site is that site's to give, if it lists this one.
        for doubt in range(np.uint64(0) if mutual else doubts):
            j, listed = np.uint32(found[earlier[doubt]]), False
            for f in range(np.uint64(starts[j]), np.uint64(starts[j] + kept[j])):
                listed |= found[f] == i
            mine[count] = earlier[doubt]
            count += np.uint64(not listed)
        for m in range(count):
            e = mine[m]
            j = np.uint32(found[e])
            weights[e] = _weight(kernel, distance_of(metric, rank_between(metric, x, i, x, j)), width[i], width[j])
            degrees[i] += weights[e] > 0
            degrees[j] += weights[e] > 0
    return weights, degrees


@jit
def list_both_ends(
    starts: Array, found: Array, weights: Array, indptr: Array, sites: Array, ghosts: Array, ghost_weights: Array
) -> tuple[Array, Array]:
    """CSR indices and weights under `indptr`, from `weigh_lists` and the edges from `sites` to `ghosts`."""
    indices, listed = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32)
    ends = indptr.astype(np.uint64)
    mine = np.empty(len(starts), np.uint64)
    for i in range(len(starts) - 1):
        count = 0
        for e in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            mine[np.uint64(count)] = e
            count += weights[e] > 0
        for m in range(count):
            j, weight = np.uint32(found[mine[m]]), weights[mine[m]]
            indices[ends[i]], listed[ends[i]], indices[ends[j]], listed[ends[j]] = j, weight, i, weight
            ends[i] += np.uint64(1)
            ends[j] += np.uint64(1)
    for e in range(len(sites)):
        indices[ends[sites[e]]], listed[ends[sites[e]]] = ghosts[e], ghost_weights[e]
        ends[sites[e]] += np.uint64(1)
    return indices, listed
