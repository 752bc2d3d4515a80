"""The hierarchy above the cells: how it is built, its code lengths, and its linkage matrix.

An island is a connected component of the graph of leaves after far outliers are cut off.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.arrays import owners, quantile
from spark_cmdi.core.forest import groups, sides
from spark_cmdi.core.hierarchy.background import ties
from spark_cmdi.core.hierarchy.blobs import Sample, blobs
from spark_cmdi.core.hierarchy.communities import merge_communities
from spark_cmdi.core.hierarchy.gaps import kept_edges
from spark_cmdi.core.hierarchy.leaves import FEWEST_ROWS, Space, Stats
from spark_cmdi.core.hierarchy.lengths import level_bits
from spark_cmdi.core.hierarchy.merging import Merges, Pairs
from spark_cmdi.core.hierarchy.points import clusters_of, merge_points, weigh_borders
from spark_cmdi.core.hierarchy.stripes import recording_steps, without_stripes
from spark_cmdi.core.hierarchy.topics import is_diffuse, topics
from spark_cmdi.core.hierarchy.valleys import ON_MAPS, RULE, Rule
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.graph import Graph

# In an edge list or within a radius, islands of a few rows arise by chance.
ENOUGH_ROWS = 100  # One of this many rows is never noise by default.
MOST_NOISE = 0.03  # By default, those of several rows that are noise hold at most this share of all rows.


class Tree(NamedTuple):
    """The hierarchy as it is stored. Merges up to height 1 make the clusters of `auto`."""

    # For each leaf.
    rows: Array
    density: Array  # The mean log density of its sites.
    component: Array  # The first leaf of its connected component.
    island: Array  # The rows of the leaf's island.
    noise: Array  # Whether its island is too small to be a cluster by default.
    bits: Array  # Indexed by level instead: the code length after that many merges.
    # For each merge, in order: group `a` absorbs group `b`. A group's id is one of its leaves.
    a: Array
    b: Array
    height: Array
    margin: Array  # Above zero if the two groups are different clusters; the greater, the surer.
    # For each leaf where density cannot tell the background: the share of its weight that stays in its cluster.
    tie: Array | None = None


def build_tree(
    graph: Graph, borders: Array | None, stats: Stats, sample: Sample | None, space: Space, max_size: int | None,
    rule: Rule | None = None,
) -> Tree:  # fmt: skip
    """Build the hierarchy over a graph of leaves, which must have no ghosts.

    `borders` is None for an edge list. For points it has a value for each entry of the graph: over the edges between
    the two leaves' sites, the sum of the weight times the mean log density of the ends.
    """
    count, src, measured = len(graph.rows), owners(graph.indptr), stats
    island = component = groups(src, graph.indices, count)
    if borders is not None and (steps := recording_steps(stats, space)).any():
        graph, borders, stats = without_stripes(stats, steps, space)
        island = groups(src := owners(graph.indptr), graph.indices, count)
    once = np.flatnonzero(src < graph.indices)
    if stats.outlier.any():
        once = once[kept_edges(src[once], graph.indices[once], stats)]
        island = groups(src[once], graph.indices[once], count)
    sizes = np.bincount(island, graph.rows, count)
    fewest = FEWEST_ROWS if borders is not None and not space.bounded else _fewest_rows(sizes)
    noise = (sizes < min(fewest, sizes.sum()))[island]

    pairs = Pairs(src[once], graph.indices[once], graph.weights[once].astype(np.float64)[:, None])
    borders = None if borders is None else borders[once]
    del src, once  # With a hundred million edges, the merge rounds need their memory.
    max_rows, diffuse = float(max_size or math.inf), borders is None or is_diffuse(stats, space)
    if borders is None:
        merges = merge_communities(pairs, graph, component, stats, max_rows)
    else:
        rule = rule or (ON_MAPS if space.geo else RULE)
        # Densities are taken relative to the median, so that the data's unit cannot make their powers overflow.
        middle = quantile(stats.density / stats.vertices, 0.5)
        centred = stats._replace(density=stats.density - middle * stats.vertices)
        borders = borders - middle * pairs.sums[:, 0]
        pairs = weigh_borders(pairs, borders, np.where(noise, -1, island), centred, space, rule)
        divide = [partial(topics, graph, stats, space)] * diffuse + ([partial(blobs, sample)] if sample else [])
        merges = merge_points(pairs, graph.volume, centred, space, rule, max_rows, divide)
    bits = np.full(count, np.inf)
    bits[: len(merges.a) + 1] = level_bits(merges.a, merges.b, merges.link, ~noise, graph, measured, space)
    tie = ties(graph, clusters_of(merges, count)) if diffuse else None
    if borders is not None and not max_size:
        merges = _completed(merges, graph.rows)
    island_rows = np.where(noise & stats.outlier, 0, sizes[island]).astype(np.int64)
    return Tree(
        graph.rows, stats.density / stats.vertices, component, island_rows, noise, bits,
        merges.a, merges.b, merges.height, merges.margin, tie,
    )  # fmt: skip


def _fewest_rows(sizes: Array) -> float:
    """The rows that an island needs in order not to be noise, given all islands' rows.

    The bound falls if small islands hold much of the data, since they are then the clusters.
    """
    if sizes.sum() == 1:
        return 1
    sizes = np.sort(np.append(sizes[sizes > 1], 1))
    total = np.cumsum(sizes)
    return max(min(ENOUGH_ROWS, math.sqrt(total[-1]) / 2, sizes[np.searchsorted(total, MOST_NOISE * total[-1])] / 2), 2)


def _completed(merges: Merges, rows: Array) -> Merges:
    """The merges, followed by those in which the group of most `rows` absorbs all that are left, smallest first."""
    if len(merges.a) == len(rows) - 1:
        return merges
    roots = np.delete(np.arange(len(rows), dtype=np.int32), merges.b)
    group = groups(merges.a, merges.b, len(rows))
    roots = roots[np.argsort(np.bincount(group, rows)[group[roots]], kind="stable")]
    top, ones = 2 * merges.height.max(initial=1.0), np.ones(len(roots) - 1)
    more = Merges(np.full(len(ones), roots[-1]), roots[:-1], 0 * ones, np.inf * ones, top * ones)
    return Merges(*map(np.concatenate, zip(merges, more, strict=True)))


def curve(tree: Tree, points: int = 200) -> tuple[Array, Array]:
    """The number of clusters, rising, and the code length in bits, at the shortest level and about `points` others."""
    counted = ~tree.noise
    levels = np.flatnonzero(np.concatenate([[counted.any()], counted[tree.b]]))
    levels = levels[np.isfinite(tree.bits[levels])][::-1]
    clusters, bits = np.count_nonzero(counted) - np.arange(len(levels))[::-1], tree.bits[levels]
    if len(levels) > points:
        shown = np.unique(np.append(np.geomspace(1, len(levels), points).round().astype(int) - 1, bits.argmin()))
        clusters, bits = clusters[shown], bits[shown]
    return clusters, bits


def linkage(tree: Tree) -> Array:
    """SciPy's linkage matrix over the leaves. What never merges is joined at the top."""
    count = len(tree.rows)
    merges = _completed(Merges(tree.a, tree.b, tree.margin, tree.margin, tree.height), tree.rows)
    node, matrix = list(range(count)), np.empty((count - 1, 4))
    for t, (a, b) in enumerate(zip(merges.a.tolist(), merges.b.tolist(), strict=True)):
        matrix[t, :2], node[a] = sorted((node[a], node[b])), count + t
    matrix[:, 2], matrix[:, 3] = merges.height, np.add(*sides(merges.a, merges.b, np.ones(count)))
    return matrix
