"""The partition of greatest decoding information of a graph that one task holds."""

import numpy as np

from spark_cmdi.core.arrays import draw, find_root, renumber
from spark_cmdi.core.jit import Array, jit
from spark_cmdi.core.partition.graph import Graph, connected_parts, contract
from spark_cmdi.core.partition.moves import merge_best, merge_within, move_vertices, visiting_order
from spark_cmdi.core.partition.objective import Goal, cell_totals, information, worth

Trace = list[tuple[float, int]]  # After each round: this graph's share of DI in bits, and its number of cells.


def _state(graph: Graph, labels: Array, goal: Goal) -> tuple[float, int]:
    return float(information(*cell_totals(graph, labels), goal.volume).sum()), int(labels.max(initial=-1)) + 1


def merge_rounds(graph: Graph, labels: Array, goal: Goal) -> tuple[Array, Trace]:
    """GDIMAOP from dense `labels`: rounds of best-merge proposals, until no merge gains."""
    count = int(labels.max(initial=-1)) + 1
    trace = []
    merged = labels
    while True:
        graph = contract(graph, merged, count, count)
        trace.append((float(information(graph.inner, graph.volume, goal.volume).sum()), count))
        merged = merge_best(graph, goal)
        before, count = count, renumber(merged)
        if count == before:
            return labels, trace
        labels = merged[labels]


@jit
def _improve(graph: Graph, labels: Array, inner: Array, goal: Goal, seed: int) -> tuple[Array, Array]:
    """One pass: move vertices, merge them into pieces of their cells, and do the same to the graph of pieces.

    Takes and returns labels in [0, n) with the inner weight of each cell.
    """
    n = len(labels)
    cells, place = labels.copy(), np.arange(n, dtype=np.int32)
    while True:
        order = visiting_order(len(cells), seed + len(cells))
        inner = move_vertices(graph, cells, inner, order, goal)
        pieces = merge_within(graph, cells, order, goal)
        count = renumber(pieces)
        if count == len(cells):
            break
        coarse, names = np.empty(count, np.int32), np.full(len(cells), -1, np.int32)
        coarse_inner = np.zeros(count)
        for u in range(len(cells)):
            if names[cells[u]] < 0:
                names[cells[u]], coarse_inner[pieces[u]] = pieces[u], inner[cells[u]]
            coarse[pieces[u]] = names[cells[u]]
        for u in range(n):
            place[u] = pieces[place[u]]
        graph, cells, inner = contract(graph, pieces, count, count), coarse, coarse_inner
    result = np.zeros(n)
    for u in range(n):
        place[u] = cells[place[u]]
    for cell in range(len(inner)):
        result[cell] = inner[cell]
    return place, result


@jit
def _better_of(graph: Graph, ours: Array, theirs: Array, goal: Goal) -> Array:
    """In each region that is a union of whole cells of both partitions, the one that is better there."""
    n = len(ours)
    parent = np.arange(2 * n, dtype=np.int32)
    for u in range(n):
        parent[find_root(parent, n + theirs[u])] = find_root(parent, ours[u])
    lead = np.zeros(2 * n)
    for side, labels in enumerate((ours, theirs)):
        inner, volume = cell_totals(graph, labels)
        for cell in range(n):
            lead[find_root(parent, side * n + cell)] += (2 * side - 1) * worth(inner[cell], volume[cell], goal)
    names, result = np.full(2 * n, -1, np.int32), np.empty(n, np.int32)
    for u in range(n):
        cell = n + theirs[u] if lead[find_root(parent, ours[u])] >= 0 else ours[u]
        if names[cell] < 0:
            names[cell] = u
        result[u] = names[cell]
    return result


@jit
def _challenge(graph: Graph, labels: Array, goal: Goal, seed: int, tries: int) -> Array:
    """Leave local optima: dissolve the cells at some vertices, build again, and keep whatever came out better."""
    n = len(labels)
    for attempt in range(tries):
        stream = seed + 7919 * attempt
        dissolved = np.zeros(n, np.bool_)
        odds = 2 + draw(stream, -1, 3)
        for cell in range(n):
            dissolved[cell] = draw(stream, cell, odds) < 1 + attempt % 2
        names, rival = np.full(n, -1, np.int32), np.empty(n, np.int32)
        for u in range(n):
            if dissolved[labels[u]] or names[labels[u]] < 0:
                names[labels[u]] = u
            rival[u] = names[labels[u]]
        inner = cell_totals(graph, rival)[0]
        for repeat in range(2):
            rival, inner = _improve(graph, rival, inner, goal, stream + repeat)
        labels = _better_of(graph, labels, rival, goal)
    return labels


def refine(graph: Graph, labels: Array, goal: Goal, seed: int, passes: int, tries: int = 0) -> tuple[Array, Trace]:
    """Improve dense `labels` by passes of moves and merges, then by `tries` challenges. DI never falls.

    Returns dense labels of connected cells.
    """
    trace = []
    inner = cell_totals(graph, labels)[0]
    for step in range(passes):
        labels, inner = _improve(graph, labels, inner, goal, seed + 104729 * step)
        volume = np.bincount(labels, graph.volume)
        trace.append((float(information(inner[: len(volume)], volume, goal.volume).sum()), len(np.flatnonzero(np.bincount(labels)))))
    labels = connected_parts(graph, _challenge(graph, labels, goal, seed, tries))
    return labels, [*trace, _state(graph, labels, goal)]
