"""Clusters in many dimensions, as of embedded texts, where density has no valleys but the graph has communities.

Any neighbour graph has communities, even that of a single cloud. So the candidates are the levels whose decoding
information most exceeds what as many parts of a cloud would have, and the shortest code chooses among them. A
cloud that is long in a few directions has such an excess too, but its parts both leak and spread up to each other.
"""

import numpy as np

from spark_cmdi.core.arrays import greatest, owners, renumber
from spark_cmdi.core.graph.centres import means_by
from spark_cmdi.core.hierarchy.communities import contracted, resolutions
from spark_cmdi.core.hierarchy.leaves import MOST_FULL, Space, Stats
from spark_cmdi.core.hierarchy.lengths import partition_bits
from spark_cmdi.core.hierarchy.merging import Split
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.graph import Graph

# Curves and sheets are left to the valleys: the leaves must spread over this many directions, and each leaf's sites
# over two thirds as many.
MANY = 6
NEAR_BEST = 0.95  # A level of communities is a candidate if it has this share of the best excess.
ENOUGH = 0.75  # The valleys' clusters stand if they have this share of it.
CLOUD_BITS = 0.08  # The excess that a cloud may have by chance.
LEAKY = 0.3  # The parts of such a cloud cut over this share of what chance would.
LOOSE = 0.22  # And their `_spread` is above this. Evenly filled slabs would have 0.29.


def is_diffuse(stats: Stats, space: Space) -> bool:
    if space.dimensions <= MOST_FULL or space.categorical or stats.vertices.sum() < MANY * 2 / 3 * stats.growth.sum():
        return False
    x = stats.mean[:: len(stats.mean) // 512 + 1]
    x = x - x.mean(axis=0)
    products = np.einsum("ia,ja->ij", x, x)
    return bool(np.trace(products) ** 2 > MANY * np.square(products).sum())  # The participation ratio.


def _shape(graph: Graph) -> tuple[float, float]:
    """The entropy of a graph's vertices by volume, and the share of its weight that is cut, over that by chance."""
    share = graph.volume[graph.volume > 0] / graph.volume.sum()
    cut = 1 - graph.inner.sum() / graph.volume.sum()
    return float(-(share * np.log2(share)).sum()), cut / max(1 - np.square(share).sum(), 1e-9)


def _excess(coarse: Graph, leaves: Graph, growth: float) -> float:
    """In a cloud of D dimensions, the share that is cut falls about as the number of parts to the power 2 / D."""
    (bits, cut), (leaf_bits, leaf_cut) = _shape(coarse), _shape(leaves)
    return (leaf_cut * 2 ** (2 * growth * (bits - leaf_bits)) - cut) * (1 - 2**-bits) * bits


def _spread(graph: Graph, stats: Stats, labels: Array) -> float:
    """How far leaves lie from their community's centre, along the way to its main neighbour and as a share of that."""
    coarse, sites = contracted(graph, labels), stats.vertices
    own = np.arange(len(coarse.volume), dtype=np.int32)
    centres = means_by(labels, stats.mean, sites)
    heaviest = greatest(np.append(coarse.weights, 0.0 * own), np.append(owners(coarse.indptr), own), len(own))
    way = centres[np.append(coarse.indices, own)[heaviest]] - centres
    way /= np.square(way).sum(axis=1, keepdims=True).clip(1e-300)
    along = np.einsum("ia,ia->i", stats.mean - centres[labels], way[labels])
    return float(np.sqrt(np.average(along**2, weights=sites)))


def topics(graph: Graph, stats: Stats, space: Space, branch: Array) -> Split:
    """Parts of the clusters. `branch` is each leaf's cluster, as one of its leaves."""
    growth, valleys = stats.growth.sum() / stats.vertices.sum(), branch.copy()
    renumber(valleys)
    levels = [
        (labels, _excess(coarse, graph, growth), _shape(coarse)[1]) for labels, coarse, _ in resolutions(graph, 4)
    ]
    excess = np.array([level[1] for level in levels])
    best, most, leak = levels[place := int(excess.argmax())]
    if most > CLOUD_BITS and leak > LEAKY and _spread(graph, stats, best) > LOOSE:
        # These are parts of clouds, but a coarser level may still tell several clouds apart.
        excess *= [index > place and _spread(graph, stats, level[0]) <= LOOSE for index, level in enumerate(levels)]
    if excess.max() < CLOUD_BITS or _excess(contracted(graph, valleys), graph, growth) > ENOUGH * excess.max():
        return Split(branch, np.full(len(branch), np.inf))
    near_best = (levels[index][0] for index in np.flatnonzero(excess >= NEAR_BEST * excess.max()))
    labels = min(near_best, key=lambda labels: partition_bits(labels, stats, space))
    _, first, part = np.unique(branch.astype(np.int64) * len(branch) + labels, return_index=True, return_inverse=True)
    return Split(first[part], np.ones(len(branch)))
