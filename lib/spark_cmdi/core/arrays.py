"""Hashing, grouping and numbering, the same on every machine."""

import numpy as np

from spark_cmdi.core.jit import Array, Whole, inline, jit


@inline
def mix(value: Whole) -> np.uint64:
    """Scramble 64 bits (the SplitMix64 step)."""
    z = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def draw(seed: Whole, index: Whole, bound: Whole) -> np.int64:
    """The `index`-th pseudo-random number of stream `seed`, in [0, bound), for bound < 2^32."""
    return np.int64(((mix(mix(seed) + np.uint64(index)) >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@jit
def hash_rows(words: Array) -> Array:
    """A non-negative int64 for each row of an (n, d) int64 matrix."""
    hashes = np.empty(len(words), np.int64)
    for i in range(len(words)):
        state = np.uint64(0)
        for a in range(words.shape[1]):
            state = mix(state ^ np.uint64(words[i, a]))
        hashes[i] = state >> np.uint64(1)
    return hashes


@jit
def distinct_rows(words: Array, hashes: Array) -> tuple[Array, Array]:
    """Number the distinct rows in order of appearance: (the first row of each, every row's number). O(n)."""
    size = 16
    while size < 1.5 * len(words):
        size *= 2
    table = np.full(size, -1, np.int32)
    first, number = np.empty(len(words), np.int32), np.empty(len(words), np.int32)
    count = 0
    for i in range(len(words)):
        slot = hashes[i] & (size - 1)
        while table[slot] >= 0:
            other = first[table[slot]]
            same = hashes[other] == hashes[i]
            if same:
                for a in range(words.shape[1]):
                    same &= words[other, a] == words[i, a]
            if same:
                break
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            table[slot], first[count] = count, i
            count += 1
        number[i] = table[slot]
    return first[:count], number


def unique(values: Array) -> tuple[Array, Array]:
    """As np.unique with its inverse, for int64, but quicker where values repeat."""
    if len(values) and int(values.max()) - (low := int(values.min())) < 2 * len(values):
        places = values - low
        present = np.zeros(places.max() + 1, bool)
        present[places] = True
        return np.flatnonzero(present) + low, (present.cumsum(dtype=np.int32) - 1)[places]
    words = np.ascontiguousarray(values, np.int64).reshape(-1, 1)
    first, number = distinct_rows(words, hash_rows(words))
    order = np.argsort(values[first])
    return values[first[order]], invert(order)[number]


def invert(order: Array) -> Array:
    """The inverse of a permutation."""
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order), dtype=np.int32)
    return rank


@jit
def group_by(labels: Array, count: int) -> tuple[Array, Array]:
    """A stable counting sort of int32 labels: `members[starts[c]:starts[c + 1]]` are the items labelled c."""
    starts = np.zeros(count + 2, np.int64)
    for label in labels:
        starts[label + 2] += 1
    for c in range(count):
        starts[c + 2] += starts[c + 1]
    members = np.empty(len(labels), np.int32)
    for i in range(len(labels)):
        members[starts[labels[i] + 1]] = i
        starts[labels[i] + 1] += 1
    return starts[: count + 1], members


@jit
def renumber(labels: Array) -> int:
    """Make labels in [0, n) dense, in order of appearance and in place. Returns how many there are."""
    new = np.full(len(labels), -1, np.int32)
    count = 0
    for i in range(len(labels)):
        if new[labels[i]] < 0:
            new[labels[i]] = count
            count += 1
        labels[i] = new[labels[i]]
    return count


@inline
def find_root(parent: Array, item: int) -> int:
    """The root of `item` in a union-find forest, halving the path on the way."""
    while parent[item] != item:
        parent[item] = parent[parent[item]]
        item = parent[item]
    return item


@jit
def grown(values: Array, size: int) -> Array:
    """A copy of `values` with room for at least `size` items."""
    larger = np.empty(max(size, 2 * len(values)), values.dtype)
    for i in range(len(values)):
        larger[i] = values[i]
    return larger


def offsets(lengths: Array) -> Array:
    """Where consecutive runs of these lengths start, and where the last ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def owners(starts: Array) -> Array:
    """The run of each item, given where the runs start: the row of each entry of a CSR matrix."""
    return np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
