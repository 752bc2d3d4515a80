"""The weighted graph that a task holds, and the ways of making a smaller one from it."""

from typing import NamedTuple

import numpy as np

from spark_cmdi.core.arrays import find_root, group_by, renumber
from spark_cmdi.core.jit import Array, jit


class Graph(NamedTuple):
    """n vertices with each edge listed at both ends. Neighbours from n on are ghosts: vertices of other blocks."""

    indptr: Array  # int64, n + 1
    indices: Array  # int32
    weights: Array  # float32, above zero
    volume: Array  # float64: the weighted degree in the whole graph, edges that are not listed here included
    inner: Array  # float64: twice the weight inside a vertex that stands for several
    rows: Array  # int64: the input rows that a vertex stands for


@jit
def contract(graph: Graph, labels: Array, count: int, targets: int) -> Graph:
    """The graph of `count` parts, from int32 labels in [0, count). O(edges).

    `labels` may go on over the ghosts, with values below `targets`. Edges to ghosts without a label are left out.
    """
    indptr, indices, weights = graph.indptr, graph.indices, graph.weights
    starts, members = group_by(labels[: len(graph.volume)], count)
    new_indptr = np.zeros(count + 1, np.int64)
    new_indices, new_weights = np.empty(len(indices), np.int32), np.empty(len(indices), np.float32)
    volume, inner, rows = np.zeros(count), np.zeros(count), np.zeros(count, np.int64)
    link, touched = np.zeros(targets), np.empty(targets + 1, np.uint32)
    end = 0
    for part in range(count):
        seen = 0
        for m in range(starts[part], starts[part + 1]):
            u = members[m]
            volume[part] += graph.volume[u]
            inner[part] += graph.inner[u]
            rows[part] += graph.rows[u]
            for e in range(np.uint64(indptr[u]), np.uint64(indptr[u + 1])):
                if indices[e] < len(labels):
                    other = np.uint32(labels[np.uint32(indices[e])])
                    touched[np.uint64(seen)] = other
                    seen += link[other] == 0
                    link[other] += weights[e]
        inner[part] += link[part]
        for t in range(seen):
            other = touched[t]
            new_indices[end], new_weights[end] = other, link[other]
            end += other != part
            link[other] = 0
        new_indptr[part + 1] = end
    return Graph(new_indptr, new_indices[:end].copy(), new_weights[:end].copy(), volume, inner, rows)


@jit
def select(graph: Graph, chosen: Array, numbers: Array) -> Graph:
    """The `chosen` vertices, with their neighbours renamed by int32 `numbers`. Edges to a -1 are left out."""
    size = 0
    for u in chosen:
        size += graph.indptr[u + 1] - graph.indptr[u]
    indptr = np.zeros(len(chosen) + 1, np.int64)
    indices, weights = np.empty(size, np.int32), np.empty(size, np.float32)
    volume, inner, rows = np.empty(len(chosen)), np.empty(len(chosen)), np.empty(len(chosen), np.int64)
    end = 0
    for i, u in enumerate(chosen):
        for e in range(graph.indptr[u], graph.indptr[u + 1]):
            indices[end], weights[end] = numbers[graph.indices[e]], graph.weights[e]
            end += indices[end] >= 0
        indptr[i + 1], volume[i], inner[i], rows[i] = end, graph.volume[u], graph.inner[u], graph.rows[u]
    return Graph(indptr, indices[:end], weights[:end], volume, inner, rows)


@jit
def row_sums(indptr: Array, weights: Array) -> Array:
    sums = np.zeros(len(indptr) - 1)
    for u in range(len(sums)):
        for e in range(indptr[u], indptr[u + 1]):
            sums[u] += weights[e]
    return sums


@jit
def from_entries(count: int, src: Array, dst: Array, weights: Array) -> Graph:
    """A graph from int32 entries that already list each edge at both ends. Each vertex is one row."""
    indptr, order = group_by(src, count)
    indices, listed = np.empty(len(order), np.int32), np.empty(len(order), np.float32)
    for e in range(len(order)):
        indices[e], listed[e] = dst[order[e]], weights[order[e]]
    return Graph(indptr, indices, listed, row_sums(indptr, listed), np.zeros(count), np.ones(count, np.int64))


@jit
def connected_parts(graph: Graph, labels: Array) -> Array:
    """Dense labels in which each part of `labels` is split into its connected pieces."""
    n = len(labels)
    parent = np.arange(n, dtype=np.int32)
    for u in range(n):
        root = find_root(parent, u)
        for e in range(graph.indptr[u], graph.indptr[u + 1]):
            v = graph.indices[e]
            if (v < u) & (labels[min(u, v)] == labels[u]) & (parent[min(u, v)] != root):
                other = find_root(parent, v)
                parent[max(root, other)] = min(root, other)
                root = min(root, other)
    for u in range(n):
        parent[u] = parent[parent[u]]
    renumber(parent)
    return parent


@jit
def contract_values(graph: Graph, values: Array, labels: Array, coarse: Graph) -> Array:
    """For each entry of `coarse`, which `contract` made with `labels`, the sum of the values of the entries in it."""
    starts, members = group_by(labels[: len(graph.volume)], len(coarse.volume))
    sums, place = np.zeros(len(coarse.indices) + 1), np.empty(labels.max() + 1, np.uint64)
    for part in range(len(coarse.volume)):
        place[part] = len(coarse.indices)
        for e in range(coarse.indptr[part], coarse.indptr[part + 1]):
            place[coarse.indices[e]] = e
        for m in range(starts[part], starts[part + 1]):
            for e in range(np.uint64(graph.indptr[members[m]]), np.uint64(graph.indptr[members[m] + 1])):
                sums[place[np.uint32(labels[np.uint32(graph.indices[e])])]] += values[e]
    return sums[:-1]


@jit
def leaving(graph: Graph, labels: Array, values: Array) -> tuple[Graph, Array]:
    """The same vertices, each with its weight to its own part as `inner`, and one entry for each other part it touches.

    Part p is ghost n + p. Also returns, per entry, the sum over its edges of the weight times the mean of their ends'
    `values`. Labels and values go on over the ghosts.
    """
    n, size, indptr, indices, weights = (
        len(graph.volume),
        len(graph.indices),
        graph.indptr,
        graph.indices,
        graph.weights,
    )
    starts, inner = np.zeros(n + 1, np.int64), graph.inner.copy()
    parts, links, sums = np.empty(size, np.int32), np.empty(size), np.empty(size)
    place, outer, end = np.full(labels.max() + 1, -1), np.empty(len(labels) + 1, np.uint64), 0
    for u in range(n):
        count, inside = np.uint64(0), 0.0
        for e in range(np.uint64(indptr[u]), np.uint64(indptr[u + 1])):
            leaves = labels[np.uint32(indices[e])] != labels[u]
            outer[count] = e
            count += np.uint64(leaves)
            inside += weights[e] * np.float32(not leaves)
        for o in range(count):
            v, weight = np.uint32(indices[outer[o]]), weights[outer[o]]
            part = np.uint32(labels[v])
            if place[part] < starts[u]:
                place[part], parts[end], links[end], sums[end] = end, n + part, 0, 0
                end += 1
            links[place[part]] += weight
            sums[place[part]] += weight * (values[u] + values[v]) / 2
        starts[u + 1], inner[u] = end, inner[u] + inside
    return Graph(starts, parts[:end].copy(), links[:end].astype(np.float32), graph.volume, inner, graph.rows), sums[
        :end
    ]
