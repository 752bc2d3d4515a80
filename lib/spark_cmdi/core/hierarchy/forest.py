"""Union-find over leaves, and what follows from replaying a list of merges. Merge t joins `a[t]` with `b[t]`."""

import numpy as np

from spark_cmdi.core.jit import Array, inline, jit


@inline
def find(parent: Array, item: int) -> int:
    while parent[item] != item:
        parent[item] = parent[parent[item]]
        item = parent[item]
    return item


@jit
def groups(a: Array, b: Array, count: int) -> Array:
    """For each of `count` leaves, the first leaf of its group once every pair is joined."""
    parent = np.arange(count)
    for t in range(len(a)):
        one, other = find(parent, a[t]), find(parent, b[t])
        parent[max(one, other)] = min(one, other)
    for item in range(count):
        parent[item] = parent[parent[item]]
    return parent


@jit
def children(a: Array, b: Array, count: int) -> tuple[Array, Array]:
    """The two nodes that each merge joins, numbered as SciPy does: merge t makes node `count + t`."""
    parent = np.arange(count + len(a))
    left, right = np.empty_like(a), np.empty_like(a)
    for t in range(len(a)):
        left[t], right[t] = find(parent, a[t]), find(parent, b[t])
        parent[left[t]] = parent[right[t]] = count + t
    return left, right


@jit
def totals(left: Array, right: Array, values: Array) -> Array:
    """The sum of the leaves' `values` under every node."""
    total = np.zeros(len(values) + len(left), values.dtype)
    total[: len(values)] = values
    for t in range(len(left)):
        total[len(values) + t] = total[left[t]] + total[right[t]]
    return total
