"""Agglomerative merge rounds on the graph of leaves.

A judge is a function that scores pairs of adjacent groups. `valleys` has the one for points, and `communities` the one
for edge lists. A group's id is one of its leaves.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.hierarchy.table import ROWS, VOLUME, absorb
from spark_cmdi.core.jit import Array, jit

# A group also accepts a proposal whose score is this close to its best. Otherwise a smooth gradient of scores would
# allow only one merge in each round.
SLACK = 0.1
HUB = 16.0  # In one round, a group accepts any number of groups whose volume is this many times smaller.


class Pairs(NamedTuple):
    """The pairs of adjacent groups, each listed once."""

    one: Array  # int32
    other: Array
    sums: Array  # (pairs, columns) float64, added up when merges make pairs equal. Column 0 is the edge weight.


class Verdict(NamedTuple):
    score: Array  # On a log scale. A pair with a greater score merges earlier.
    margin: Array  # Above zero if the two groups are different clusters.
    evidence: Array  # The evidence that they differ. A group keeps the maximum over its merges as ROUGHNESS.
    width: Array  # Likewise as WIDEST.


class Merges(NamedTuple):
    """In merge t, group `a[t]` absorbs group `b[t]`, to which it has edges of total weight `link[t]`."""

    a: Array
    b: Array
    link: Array
    margin: Array
    height: Array


class Split(NamedTuple):
    """A division of clusters that was found by other means than their borders. Both fields are by leaf."""

    part: Array  # As one of its leaves.
    margin: Array  # Between the parts of the leaf's cluster.


Judge = Callable[[Array, Pairs], Verdict]  # Scores the pairs, given the table of groups (see `table`).


def merge_score(weight: Array, volume: Array, other: Array) -> Array:
    """How early two groups of these volumes merge, given only the weight between them. Greater is earlier."""
    return weight * (1 / volume + 1 / other) ** 1.5


def agglomerate(table: Array, pairs: Pairs, judge: Judge, max_rows: float) -> Merges:
    """All merges, sorted by height. Changes `table`. No group grows past `max_rows`.

    The first phase merges only within clusters, at heights up to 1, until every pair left has a positive margin. The
    second phase merges those pairs too, at heights from 2.
    """
    count = len(table)
    merges = Merges(np.zeros(count, np.int32), np.zeros(count, np.int32), *np.zeros((3, count)))
    parent, done, order = np.arange(count, dtype=np.int32), 0, []
    live = parent.copy()
    for within in (True, False):
        start, costs = done, np.full(count, -np.inf)
        while len(pairs.one):
            verdict = judge(table, pairs)
            before, done = done, _accept(table, pairs, verdict, within, max_rows, live, parent, costs, merges, done)
            del verdict  # It is as large as the pairs, which are about to be copied.
            if done == before:
                break
            pairs = _contract(pairs, live, parent, merges, before, done)
            live = live[parent[live] == live]
        cost = merges.height[start:done]
        order.append(start + np.argsort(cost, kind="stable"))
        cost[:] = np.exp(cost - cost.max(initial=-np.inf)) if within else 2 + (cost - cost.min(initial=np.inf))
    by_height = np.concatenate(order)
    return Merges(*(values[by_height] for values in merges))


@jit
def _accept(
    table: Array, pairs: Pairs, verdict: Verdict, within: bool, max_rows: float,
    live: Array, parent: Array, costs: Array, merges: Merges, done: int,
) -> int:  # fmt: skip
    """Run one round, in which every group proposes to its best neighbour. Mutual proposals are taken first.

    `live` lists the groups not yet absorbed. With `within`, pairs of different clusters are skipped. Merges are
    appended to the first `done` of `merges`, and their new count is returned. Changes `table`, `parent` and `costs`. A
    merge's cost, stored in `merges.height`, is minus its score, but at least the cost of every merge inside it.
    """
    best, busy, score = np.empty(len(parent), np.int32), np.empty(len(parent), np.bool_), verdict.score
    for group in live:
        best[group], busy[group] = -1, False
    for pair in range(len(score)):
        i, j = pairs.one[pair], pairs.other[pair]
        if within and verdict.margin[pair] > 0:
            continue
        if max_rows == np.inf or table[i, ROWS] + table[j, ROWS] <= max_rows:
            for end in (i, j):
                if best[end] < 0 or score[pair] > score[best[end]]:
                    best[end] = pair
    for mutual in (True, False):
        for group in live:
            e = best[group]
            if e < 0 or (best[pairs.one[e]] == best[pairs.other[e]]) != mutual:
                continue
            a, b = pairs.one[e], pairs.other[e]
            if table[a, VOLUME] < table[b, VOLUME]:
                a, b = b, a
            if busy[b] or parent[a] != a or table[a, ROWS] + table[b, ROWS] > max_rows:
                continue
            agreed = not busy[a] and score[e] >= max(score[best[a]], score[best[b]]) - SLACK
            if agreed or (best[b] == e and table[a, VOLUME] >= HUB * table[b, VOLUME]):
                parent[b], busy[a], busy[b] = a, True, True
                costs[a] = max(costs[a], costs[b], -score[e])
                merges.a[done], merges.b[done] = a, b
                merges.margin[done], merges.height[done] = verdict.margin[e], costs[a]
                done += 1
                absorb(table, a, b, verdict.evidence[e], verdict.width[e])
    return done


@jit
def _contract(pairs: Pairs, live: Array, parent: Array, merges: Merges, before: int, done: int) -> Pairs:
    """The pairs that are left after one round's merges, `before` to `done`, whose `link` is filled in. O(pairs).

    `live` lists the groups before the round. No group both absorbs and is absorbed in one round, so one step through
    `parent` finds the new group.
    """
    head, place, absorbed = np.empty_like(parent), np.empty_like(parent), np.empty_like(parent)
    for group in live:
        head[group] = place[group] = absorbed[group] = -1
    size, columns = pairs.sums.shape
    for t in range(before, done):
        absorbed[merges.b[t]] = t
    low, high, following = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.int32)
    for e in range(size):
        i, j = parent[pairs.one[e]], parent[pairs.other[e]]
        low[e], high[e] = min(i, j), max(i, j)
        if i == j:
            merges.link[max(absorbed[pairs.one[e]], absorbed[pairs.other[e]])] += pairs.sums[e, 0]
        else:
            following[e], head[low[e]] = head[low[e]], e
    one, other, sums, end = np.empty_like(low), np.empty_like(low), np.zeros((size, columns)), 0
    for group in low:
        e, head[group], start = head[group], -1, end
        while e >= 0:
            if place[high[e]] < start:
                one[end], other[end], place[high[e]] = group, high[e], end
                end += 1
            for column in range(columns):
                sums[place[high[e]], column] += pairs.sums[e, column]
            e = following[e]
    return Pairs(one[:end], other[:end], sums[:end])
