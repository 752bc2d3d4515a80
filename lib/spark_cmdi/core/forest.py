"""What follows from a list of merges. In merge t, the group named after leaf `a[t]` absorbs that of leaf `b[t]`."""

from collections.abc import Callable

import numpy as np

from spark_cmdi.core.arrays import find_root
from spark_cmdi.core.jit import Array, jit


@jit
def groups(a: Array, b: Array, count: int) -> Array:
    """For each of `count` leaves, the first leaf of its group once every int32 pair is joined."""
    parent = np.arange(count, dtype=np.int32)
    for t in range(len(a)):
        one, other = find_root(parent, a[t]), find_root(parent, b[t])
        parent[max(one, other)] = min(one, other)
    for item in range(count):
        parent[item] = parent[parent[item]]
    return parent


@jit
def sides(a: Array, b: Array, values: Array, links: Array | None = None) -> tuple[Array, Array]:
    """The sums of the leaves' float64 `values` on the two sides of each merge. Each merge adds its `links`."""
    total, one, other = values.copy(), np.empty(len(a)), np.empty(len(a))
    for t in range(len(a)):
        one[t], other[t] = total[a[t]], total[b[t]]
        total[a[t]] += other[t] + (0.0 if links is None else links[t])
    return one, other


def sums_by_level(
    term: Callable[[Array], Array], leaves: Array, one: Array, other: Array, link: Array | int = 0
) -> Array:
    """The sum of `term` over the groups, before any merge and after each, given the values of leaves and `sides`."""
    return np.cumsum(np.concatenate([[term(leaves).sum()], term(one + other + link) - term(one) - term(other)]))
