"""The optimiser's steps on one graph: best-merge proposals, moves of single vertices, and merges inside cells.

Labels are int32 in [0, n). Ghosts never join a cell, so an edge to one counts only towards its vertex's volume. A
vertex's link to a cell is the total weight of its edges to that cell. Gains are measured as in `objective.worth`.
"""

from typing import Any, NamedTuple

import numpy as np

from spark_cmdi.core.arrays import draw
from spark_cmdi.core.jit import Array, Whole, inline, jit
from spark_cmdi.core.lanes import prefetch
from spark_cmdi.core.partition.graph import Graph, Links, add_links, link_weights, links_buffer, list_links
from spark_cmdi.core.partition.objective import UNBOUNDED, Goal, worth

INNER, VOLUME, WORTH, MEMBERS = range(4)  # The columns of the table of cells.
WINDOW = 4096  # Vertices are visited in windows of this many consecutive ones.
MOST_SWEEPS = 20
# A vertex is a hub to a proposer if it has this many times its volume. Vertices of similar volume merge only if they
# choose each other, since otherwise the first cells to form would swallow their surroundings.
HUB = 3
SLACK = 1e-9  # A gain below this share of the moving vertex's volume is taken for rounding error.


class _Cells(NamedTuple):
    """The state of the partition, which the steps update in place."""

    labels: Array  # The cell of each vertex.
    table: Array  # Four float64 columns, with a row for each possible cell.
    rows: Array  # Each cell's input rows. Empty unless the goal bounds them.


@jit
def visiting_order(n: int, seed: int) -> Array:
    """A pseudo-random int32 order of the vertices that keeps each one inside its window.

    In spatial order cells would grow into chains, and a full shuffle would miss the cache at every vertex.
    """
    order = np.arange(n, dtype=np.int32)
    for i in range(n):
        j = i - draw(seed, i, i % WINDOW + 1)
        order[i], order[j] = order[j], order[i]
    return order


@jit
def _cells_of(graph: Graph, labels: Array, inner: Array, goal: Goal, size: int) -> _Cells:
    """The state of `size` cells for `labels`, which it shares with the caller, given each cell's inner weight."""
    n = len(labels)
    table, rows = np.zeros((size, 4)), np.zeros(0 if goal.max_rows == UNBOUNDED else size, np.int64)
    for u in range(n):
        table[labels[u], VOLUME] += graph.volume[u]
        table[labels[u], MEMBERS] += 1
    for u in range(n if len(rows) else 0):
        rows[labels[u]] += graph.rows[u]
    for cell in range(min(len(inner), size)):
        if inner[cell]:
            table[cell, INNER], table[cell, WORTH] = inner[cell], worth(inner[cell], table[cell, VOLUME], goal)
    return _Cells(labels, table, rows)


@inline
def _add(graph: Graph, u: Whole, cells: _Cells, cell: Whole, link: float, sign: int, goal: Goal) -> None:
    """Add u to the totals of a cell to which it has this link, or remove it if `sign` is -1. Labels do not change."""
    table = cells.table
    table[cell, INNER] += sign * (graph.inner[u] + 2 * link)
    table[cell, VOLUME] += sign * graph.volume[u]
    table[cell, MEMBERS] += sign
    table[cell, WORTH] = worth(table[cell, INNER], table[cell, VOLUME], goal)
    if len(cells.rows):
        cells.rows[cell] += sign * graph.rows[u]


@inline
def _gather(graph: Graph, u: Whole, labels: Array, links: Links) -> tuple[Any, float]:
    """List u's links to other cells in `links`. Returns how many there are, and u's link to its own cell."""
    return list_links(links, add_links(graph, u, labels, links, np.uint64(0)), np.uint32(labels[u]))


@inline
def _best(graph: Graph, u: Whole, cells: _Cells, links: Links, count: Whole, goal: Goal) -> tuple[Any, float, float]:
    """Of the first `count` cells in `links`, the one whose worth rises most if u joins it.

    Returns that cell, the rise and u's link to it. The rise is -inf if no listed cell can take u's rows.
    """
    table, inner, volume = cells.table, graph.inner[u], graph.volume[u]
    best, most = np.uint64(0), -np.inf
    for t in range(np.uint64(count)):
        cell, link = links.parts[t], links.weights[t]
        added = worth(table[cell, INNER] + inner + 2 * link, table[cell, VOLUME] + volume, goal) - table[cell, WORTH]
        fits = len(cells.rows) == 0 or cells.rows[cell] + graph.rows[u] <= goal.max_rows
        best, most = (np.uint64(t), added) if (added > most) & fits else (best, most)
    return links.parts[best], most, links.weights[best]


@jit
def merge_best(graph: Graph, goal: Goal) -> Array:
    """One round of GDIMAOP: every vertex proposes its best merge, and the proposals are taken in order of gain.

    Returns labels in [0, n). A hub accepts any number of proposals, each only if it still gains after the earlier ones.
    Otherwise a hub would take one round for each of its neighbours.
    """
    n = len(graph.volume)
    labels, links = np.arange(n, dtype=np.int32), links_buffer(n, len(graph.indices))
    cells, targets, losses = _cells_of(graph, labels, graph.inner, goal, n), np.empty(n, np.int64), np.empty(n)
    for u in range(n):
        targets[u], added, _ = _best(graph, u, cells, links, _gather(graph, u, labels, links)[0], goal)
        losses[u] = cells.table[u, WORTH] - added
    joined = np.zeros(n, np.bool_)
    order: Array = np.argsort(losses, kind="mergesort")
    for u in order:
        target = targets[u]
        if losses[u] >= 0 or joined[u]:
            continue
        mutual = losses[u] <= losses[target] * (1 - 1e-12) and not joined[labels[target]]
        if not mutual and graph.volume[target] < HUB * graph.volume[u]:
            continue
        target = labels[target]
        links.parts[0], links.weights[0] = target, 0
        for e in range(graph.indptr[u], graph.indptr[u + 1]):
            if graph.indices[e] < n and labels[graph.indices[e]] == target:
                links.weights[0] += graph.weights[e]
        _, added, link = _best(graph, u, cells, links, 1, goal)
        if added - cells.table[u, WORTH] > SLACK * min(graph.volume[u], graph.volume[target]):
            _add(graph, u, cells, target, link, 1, goal)
            labels[u], joined[target] = target, True
    return labels


@jit
def merge_within(graph: Graph, enclosing: Array, order: Array, goal: Goal) -> Array:
    """Split the cells `enclosing` into pieces, and return the pieces' labels in [0, n).

    Vertices start alone. In `order`, each one that is still alone joins the best piece in its own cell, if that gains.
    """
    labels, links = np.arange(len(enclosing), dtype=np.int32), links_buffer(len(enclosing), len(graph.indices))
    cells = _cells_of(graph, labels, graph.inner, Goal(goal.volume, UNBOUNDED), len(labels))
    for i, u in enumerate(order.view(np.uint32)):
        upcoming = graph.indptr[order[min(i + 4, len(order) - 1)]]
        prefetch(graph.indices, upcoming)
        prefetch(graph.weights, upcoming)
        if cells.table[u, MEMBERS] > 1:
            continue
        count = np.uint64(0)
        for t in range(_gather(graph, u, labels, links)[0]):
            links.parts[count], links.weights[count] = links.parts[t], links.weights[t]
            count += np.uint64(enclosing[links.parts[t]] == enclosing[u])
        piece, added, link = _best(graph, u, cells, links, count, goal)
        if added > cells.table[u, WORTH]:
            _add(graph, u, cells, piece, link, 1, goal)
            labels[u] = piece
    return labels


@inline
def _if_staying(graph: Graph, u: Whole, table: Array, own: Whole, link: float, goal: Goal) -> float:
    """What u adds to its cell, to which it has this link."""
    rest = worth(table[own, INNER] - graph.inner[u] - 2 * link, table[own, VOLUME] - graph.volume[u], goal)
    return table[own, WORTH] - rest


@jit
def best_moves(
    graph: Graph, labels: Array, inner: Array, volume: Array, rows: Array, goal: Goal
) -> tuple[Array, Array]:
    """Each vertex's best other cell, and what a move there would gain: -inf if there is none. Nothing is moved.

    `labels` cover the ghosts too. `inner`, `volume` and `rows` are the cells' totals over the whole graph.
    """
    n, table = len(graph.volume), np.zeros((len(inner), 4))
    for cell in range(len(inner)):
        table[cell, INNER], table[cell, VOLUME] = inner[cell], volume[cell]
        table[cell, WORTH] = worth(inner[cell], volume[cell], goal)
    cells, links = _Cells(labels, table, rows), links_buffer(len(inner), len(graph.indices))
    targets, gains = np.empty(n, np.int32), np.empty(n)
    for u in range(n):
        count, link = _gather(graph, u, labels, links)
        targets[u], added, _ = _best(graph, u, cells, links, count, goal)
        gains[u] = added - _if_staying(graph, u, table, labels[u], link, goal)
    return targets, gains


@inline
def _move_one(graph: Graph, u: Whole, cells: _Cells, links: Links, unused: Array, goal: Goal) -> bool:
    """Move u to its best neighbouring cell or to an empty one, if that gains. Returns whether it moved.

    `unused` is a stack of the empty cells, and its last item is the stack's height.
    """
    table, own = cells.table, np.uint32(cells.labels[u])
    count, own_link = _gather(graph, u, cells.labels, links)
    cell, added, link = _best(graph, u, cells, links, count, goal)
    if_staying, alone = table[own, WORTH], table[own, MEMBERS] == 1
    if not alone:
        if_staying = _if_staying(graph, u, table, own, own_link, goal)
        if_alone = worth(graph.inner[u], graph.volume[u], goal) if graph.inner[u] else 0.0
        if if_alone > added and unused[-1]:
            cell, added, link = unused[unused[-1] - 1], if_alone, 0.0
    if added <= if_staying or added - if_staying <= SLACK * graph.volume[u] + 1e-14 * (
        table[own, WORTH] + table[cell, WORTH]
    ):
        return False
    unused[-1] -= table[cell, MEMBERS] == 0
    _add(graph, u, cells, cell, link, 1, goal)
    _add(graph, u, cells, own, own_link, -1, goal)
    cells.labels[u] = cell
    if alone:
        table[own, INNER] = table[own, VOLUME] = table[own, WORTH] = 0
        unused[unused[-1]] = own
        unused[-1] += 1
    return True


@inline
def _may_gain(graph: Graph, u: Whole, cells: _Cells, goal: Goal) -> bool:
    """A cheap test that is False only if no move of u can gain.

    It compares a lower bound on what u adds to its own cell with an upper bound on what it could add elsewhere. The
    upper bound supposes that all of u's other edges lead to one cell of no volume.
    """
    own = np.uint32(cells.labels[u])
    if cells.table[own, MEMBERS] == 1:
        return True
    inside, listed = link_weights(graph, u, cells.labels)
    if_staying = worth(graph.inner[u] + 2 * inside, cells.table[own, VOLUME], goal) - graph.volume[u]
    return if_staying < worth(graph.inner[u] + 2 * (listed - inside), graph.volume[u], goal)


@inline
def _move_in_window(
    graph: Graph, order: Array, cells: _Cells, links: Links, unused: Array, pending: Array, queue: Array, goal: Goal
) -> int:
    """Try to move the `pending` vertices of one window, in `order`, until none is left. Returns the number of moves.

    A move makes the vertex's neighbours in other cells pending. Those in this window are appended to `queue`, a ring
    buffer of 2 * WINDOW items, and the rest wait until their own window is next visited.
    """
    labels, moves, head, tail = cells.labels, 0, 0, 0
    for u in order:
        queue[np.uint64(tail)] = u
        tail += pending[u]
    while head != tail:
        u = queue[head % (2 * WINDOW)]
        head, pending[u] = head + 1, False
        # The order is shuffled, so the processor cannot predict which row comes next.
        upcoming = graph.indptr[queue[min(head + 2, tail - 1) % (2 * WINDOW)]]
        prefetch(graph.indices, upcoming)
        prefetch(graph.weights, upcoming)
        if _move_one(graph, u, cells, links, unused, goal):
            moves += 1
            for e in range(np.uint64(graph.indptr[u]), np.uint64(graph.indptr[u + 1])):
                v = np.uint32(graph.indices[e])
                if v < len(labels):
                    fresh = (labels[v] != labels[u]) & ~pending[v]
                    queue[tail % (2 * WINDOW)], pending[v] = v, pending[v] | fresh
                    tail += fresh & (v // WINDOW == u // WINDOW)
    return moves


@jit
def move_vertices(graph: Graph, labels: Array, inner: Array, seed: int, goal: Goal) -> Array:
    """Move single vertices between cells until none is pending, or for MOST_SWEEPS sweeps over the windows.

    `inner` has each cell's inner weight, and may end at the last cell in use. Changes `labels`, and returns the new
    inner weights, which may also. DI never falls.
    """
    # Few moves start a cell, so where the labels are small the table needs only some spare rows.
    n = len(labels)
    size = min(n, labels.max() + WINDOW + n // 64) if n else 0
    cells, links = _cells_of(graph, labels, inner, goal, size), links_buffer(size, len(graph.indices))
    unused, height = np.empty(size + 2, np.uint32), 0  # A stack of the empty cells; the last item is its height.
    for cell in range(size):
        unused[height] = cell
        height += cells.table[cell, MEMBERS] == 0
    unused[-1] = height
    order, pending, queue = (
        visiting_order(n, seed + n).view(np.uint32),
        np.empty(n, np.bool_),
        np.empty(2 * WINDOW, np.uint32),
    )
    for sweep in range(MOST_SWEEPS):
        moves = 0
        for start in range(0, n, WINDOW):
            # Only the first sweep screens the vertices. Later ones visit those that a move in another window marked.
            for u in range(start, start if sweep else min(start + WINDOW, n)):
                pending[u] = _may_gain(graph, np.uint32(u), cells, goal)
            moves += _move_in_window(graph, order[start : start + WINDOW], cells, links, unused, pending, queue, goal)
        if not moves or n <= WINDOW:
            break
    return cells.table[:, INNER].copy()
