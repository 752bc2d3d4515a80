"""One round on one graph: best-merge proposals, moves of single vertices, or merges inside given cells.

Labels are int32 in [0, n). A table holds a row for each possible cell; ghosts count towards cuts only.
"""

from typing import Any, NamedTuple

import numpy as np

from spark_cmdi.core.arrays import draw
from spark_cmdi.core.jit import Array, inline, jit
from spark_cmdi.core.partition.graph import Graph
from spark_cmdi.core.partition.objective import UNBOUNDED, Goal, worth

INNER, VOLUME, WORTH, LINK = range(4)
WINDOW = 4096
MOST_SWEEPS = 20
HUB = 3  # A hub has this many times its proposer's volume. Near equals must choose each other, or cells snowball.
SLACK = 1e-9  # A gain counts if it is above this share of the mover's volume.


@jit
def visiting_order(n: int, seed: int) -> Array:
    """Shuffled inside windows: in plain order cells grow into chains, and a full shuffle leaves the cache cold."""
    order = np.arange(n, dtype=np.int32)
    for i in range(n):
        j = i - draw(seed, i, i % WINDOW + 1)
        order[i], order[j] = order[j], order[i]
    return order


@jit
def _table(inner: Array, volume: Array, goal: Goal) -> Array:
    table = np.zeros((len(volume), 4))
    for cell in range(len(inner)):
        table[cell, INNER], table[cell, VOLUME] = inner[cell], volume[cell]
        if inner[cell]:
            table[cell, WORTH] = worth(inner[cell], volume[cell], goal)
    return table


@inline
def _add(table: Array, cell: int, inner: float, volume: float, goal: Goal) -> None:
    table[cell, INNER] += inner
    table[cell, VOLUME] += volume
    table[cell, WORTH] = worth(table[cell, INNER], table[cell, VOLUME], goal)


@inline
def _gather(graph: Graph, u: int, labels: Array, table: Array, touched: Array) -> Any:
    """Add up u's weight to each neighbouring cell in the table's LINK column, and list those cells."""
    seen = np.uint64(0)
    for e in range(np.uint64(graph.indptr[u]), np.uint64(graph.indptr[u + 1])):
        if graph.indices[e] < len(labels):
            cell = np.uint32(labels[np.uint32(graph.indices[e])])
            touched[seen] = cell
            seen += np.uint64(table[cell, LINK] == 0)
            table[cell, LINK] += graph.weights[e]
    return np.int64(seen)


@inline
def _best(
    graph: Graph, u: int, own: int, table: Array, touched: Array, seen: int, rows: Array, goal: Goal
) -> tuple[Any, float, float]:
    """Of the gathered cells other than `own`, the one that u adds most to: (cell, what u adds, link). Clears LINK."""
    best, most, best_link = np.int64(-1), -np.inf, 0.0
    inner, volume = graph.inner[u], graph.volume[u]
    for t in range(seen):
        cell = touched[t]
        link, table[cell, LINK] = table[cell, LINK], 0
        added = worth(table[cell, INNER] + inner + 2 * link, table[cell, VOLUME] + volume, goal) - table[cell, WORTH]
        fits = goal.max_rows == UNBOUNDED or rows[cell] + graph.rows[u] <= goal.max_rows
        better = (added > most) & (cell != own) & fits
        best, most, best_link = (np.int64(cell), added, link) if better else (best, most, best_link)
    return best, most, best_link


@jit
def merge_best(graph: Graph, goal: Goal) -> Array:
    """A round of GDIMAOP. Every vertex proposes its best merge; the proposals are taken in order of gain.

    A hub accepts any number of them, each only while its true gain is positive, so hubs do not stall the rounds.
    """
    n = len(graph.volume)
    labels, rows = np.arange(n, dtype=np.int32), graph.rows.copy()
    table, touched = _table(graph.inner, graph.volume, goal), np.empty(n + 1, np.uint32)
    targets, losses = np.empty(n, np.int64), np.empty(n)
    for u in range(n):
        seen = _gather(graph, u, labels, table, touched)
        targets[u], added, _ = _best(graph, u, u, table, touched, seen, rows, goal)
        losses[u] = table[u, WORTH] - added
    joined = np.zeros(n, np.bool_)
    for u in np.argsort(losses, kind="mergesort"):
        target = targets[u]
        if losses[u] >= 0 or joined[u]:
            continue
        mutual = losses[u] <= losses[target] * (1 - 1e-12) and not joined[labels[target]]
        if not mutual and graph.volume[target] < HUB * graph.volume[u]:
            continue
        target = labels[target]
        for e in range(graph.indptr[u], graph.indptr[u + 1]):
            if graph.indices[e] < n and labels[graph.indices[e]] == target:
                table[target, LINK] += graph.weights[e]
        touched[0] = target
        _, added, link = _best(graph, u, u, table, touched, 1, rows, goal)
        if added - table[u, WORTH] > SLACK * min(graph.volume[u], graph.volume[target]):
            _add(table, target, graph.inner[u] + 2 * link, graph.volume[u], goal)
            labels[u], joined[target] = target, True
            rows[target] += graph.rows[u]
    return labels


@jit
def merge_within(graph: Graph, cells: Array, order: Array, goal: Goal) -> Array:
    """Labels of pieces of `cells`: each vertex that is still alone makes its best merge inside its cell."""
    n = len(cells)
    labels, alone = np.arange(n, dtype=np.int32), np.ones(n, np.bool_)
    table, touched = _table(graph.inner, graph.volume, goal), np.empty(n + 1, np.uint32)
    unbounded = Goal(goal.volume, UNBOUNDED)
    for u in order:
        if not alone[u]:
            continue
        seen = 0
        for t in range(_gather(graph, u, labels, table, touched)):
            piece = touched[t]
            inside = cells[piece] == cells[u]
            table[piece, LINK] *= inside
            touched[np.uint64(seen)] = piece
            seen += inside
        piece, added, link = _best(graph, u, u, table, touched, seen, graph.rows, unbounded)
        if added > table[u, WORTH]:
            _add(table, piece, graph.inner[u] + 2 * link, graph.volume[u], goal)
            labels[u], alone[piece] = piece, False
    return labels


class _Cells(NamedTuple):
    """What is kept of each cell while vertices move."""

    table: Array
    rows: Array
    members: Array
    unused: Array  # A stack of the empty cells; the last item is its height.


@inline
def _move_one(graph: Graph, u: int, labels: Array, cells: _Cells, touched: Array, goal: Goal) -> bool:
    """Move a vertex to its best cell, or out on its own, if that gains."""
    table, rows, members, unused = cells
    own, seen = labels[u], _gather(graph, u, labels, table, touched)
    held = graph.inner[u] + 2 * table[own, LINK]
    if seen == 1 and touched[0] == own and graph.inner[u] == 0:
        table[own, LINK] = 0
        return False
    cell, added, link = _best(graph, u, own, table, touched, seen, rows, goal)
    stays = table[own, WORTH]
    if members[own] > 1:
        stays -= worth(table[own, INNER] - held, table[own, VOLUME] - graph.volume[u], goal)
        apart = worth(graph.inner[u], graph.volume[u], goal) if graph.inner[u] else 0.0
        if apart > added:
            cell, added, link = unused[unused[-1] - 1], apart, 0.0
    if added - stays <= SLACK * graph.volume[u] + 1e-14 * (table[own, WORTH] + table[cell, WORTH]):
        return False
    unused[-1] -= members[cell] == 0
    _add(table, cell, graph.inner[u] + 2 * link, graph.volume[u], goal)
    _add(table, own, -held, -graph.volume[u], goal)
    labels[u] = cell
    members[cell], members[own] = members[cell] + 1, members[own] - 1
    rows[cell], rows[own] = rows[cell] + graph.rows[u], rows[own] - graph.rows[u]
    if members[own] == 0:
        table[own, INNER] = table[own, VOLUME] = table[own, WORTH] = 0
        unused[unused[-1]] = own
        unused[-1] += 1
    return True


@inline
def _sweep(
    graph: Graph, labels: Array, cells: _Cells, order: Array, due: Array, waiting: Array, touched: Array, goal: Goal
) -> int:
    """Give each vertex that is due a turn, and count the moves. A mover's neighbours in other cells become due."""
    n, moves = len(labels), 0
    for start in range(0, n, WINDOW):
        # Each window settles while it is in the cache. `waiting` is a ring.
        head = tail = 0
        for i in range(start, min(start + WINDOW, n)):
            waiting[np.uint64(tail)] = order[i]
            tail += due[np.uint32(order[i])]
        while head != tail:
            u = waiting[head % (2 * WINDOW)]
            head, due[u] = head + 1, False
            if _move_one(graph, u, labels, cells, touched, goal):
                moves += 1
                for e in range(np.uint64(graph.indptr[u]), np.uint64(graph.indptr[u + 1])):
                    v = np.uint32(graph.indices[e])
                    if v < n:
                        fresh = (labels[v] != labels[u]) & ~due[v]
                        waiting[tail % (2 * WINDOW)], due[v] = v, due[v] | fresh
                        tail += fresh & (v // WINDOW == u // WINDOW)
    return moves


@jit
def move_vertices(graph: Graph, labels: Array, inner: Array, seed: int, goal: Goal) -> Array:
    """Move vertices until no neighbour of a mover wants to follow, or for MOST_SWEEPS.

    `inner` is each cell's inner weight, and may stop at the last cell in use. Changes `labels`, and returns the new
    inner weights.
    """
    n = len(labels)
    volume, rows, members = np.zeros(n), np.zeros(n, np.int64), np.zeros(n, np.int32)
    for u in range(n):
        volume[labels[u]] += graph.volume[u]
        rows[labels[u]] += graph.rows[u]
        members[labels[u]] += 1
    unused = np.zeros(n + 2, np.int32)
    for cell in range(n):
        unused[unused[-1]] = cell
        unused[-1] += members[cell] == 0
    cells, order = _Cells(_table(inner, volume, goal), rows, members, unused), visiting_order(n, seed + n)
    due, waiting, touched = np.ones(n, np.bool_), np.empty(2 * WINDOW, np.uint32), np.empty(n + 1, np.uint32)
    for _ in range(MOST_SWEEPS):
        if not _sweep(graph, labels, cells, order, due, waiting, touched, goal) or n <= WINDOW:
            break
    return cells.table[:, INNER].copy()
