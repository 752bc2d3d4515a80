"""Hashing, grouping and numbering of arrays. Results are the same on every machine."""

from typing import Any

import numpy as np

from spark_cmdi.core.jit import Array, Whole, inline, jit
from spark_cmdi.core.lanes import prefetch

FEW = 256  # So few values are sorted sooner than they are counted or hashed.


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
def hash_floats(x: Array) -> Array:
    """`hash_rows` of the bits of a matrix as float64. Rows go side by side, so that their steps overlap."""
    states = np.zeros(len(x), np.uint64)
    for base in range(0, len(x), 8):
        for a in range(x.shape[1]):
            for i in range(np.uint64(base), np.uint64(min(base + 8, len(x)))):
                states[i] = mix(states[i] ^ np.float64(x[i, a]).view(np.uint64))
    states >>= np.uint64(1)
    return states.view(np.int64)


def words_of(x: Array) -> Array:
    """The bits of a C-ordered matrix of floats, as int64."""
    return (x.astype(np.float64) if x.shape[1] * x.itemsize % 8 else x).view(np.int64)


def hash_values(values: Array) -> Array:
    """A non-negative int64 for each int64."""
    return hash_rows(np.ascontiguousarray(values).reshape(-1, 1))


@jit
def distinct_rows(words: Array) -> tuple[Array, Array]:
    """Number the distinct rows of an (n, d) int64 matrix in order of appearance. O(n).

    Returns two int32 arrays: the first row that has each number, and the number of every row.
    """
    hashes, size = hash_rows(words), 16
    while size < 3 * len(words):
        size *= 2
    table = np.full(size, -1, np.int32)
    first, number = np.empty(len(words), np.int32), np.empty(len(words), np.int32)
    count = 0
    for i in range(len(words)):
        prefetch(table, hashes[min(i + 16, len(words) - 1)] & (size - 1))
        slot = hashes[i] & (size - 1)
        while table[slot] >= 0 and _compare(words, hashes, first[table[slot]], i):
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            table[slot], first[count] = count, i
            count += 1
        number[i] = table[slot]
    return first[:count], number


def sorted_distinct_rows(words: Array) -> tuple[Array, Array]:
    """As `distinct_rows`, but numbered by hash and then by content, so that the input order does not matter."""
    hashes, mask = hash_rows(words), 2 ** len(words).bit_length() - 1
    keys = hashes & ~mask
    keys |= np.arange(len(words))
    keys.sort()  # Several times quicker than an argsort.
    return _number_sorted(words, hashes, keys, mask)


@inline
def _compare(words: Array, hashes: Array, i: int, j: int) -> int:
    """-1, 0 or 1 as row i sorts before, with or after row j, by hash and then by content."""
    if hashes[i] != hashes[j]:
        return 1 if hashes[i] > hashes[j] else -1
    for a in range(words.shape[1]):
        if words[i, a] != words[j, a]:
            return 1 if words[i, a] > words[j, a] else -1
    return 0


@jit
def _number_sorted(words: Array, hashes: Array, keys: Array, mask: int) -> tuple[Array, Array]:
    """Finish `sorted_distinct_rows`. Each of the sorted `keys` is a hash with a row index in the bits of `mask`.

    Keys whose remaining bits are equal are first put into full order, in place, by an insertion sort.
    """
    for end in range(1, len(keys)):
        i = end
        while i and keys[i - 1] ^ keys[i] <= mask and _compare(words, hashes, keys[i - 1] & mask, keys[i] & mask) > 0:
            keys[i - 1], keys[i], i = keys[i], keys[i - 1], i - 1
    first, number, count = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32), 0
    for i in range(len(keys)):
        if not i or keys[i - 1] ^ keys[i] > mask or _compare(words, hashes, keys[i - 1] & mask, keys[i] & mask):
            first[count], count = keys[i] & mask, count + 1
        number[keys[i] & mask] = count - 1
    return first[:count], number


@jit
def take_rows(x: Array, chosen: Array) -> Array:
    """`x[chosen]` of a matrix, for int32 `chosen`. NumPy is slow at this for short rows."""
    rows = np.empty((len(chosen), x.shape[1]), x.dtype)
    for i in range(len(chosen)):
        row = np.uint32(chosen[i])
        for a in range(x.shape[1]):
            rows[i, a] = x[row, a]
    return rows


@jit
def sum_by(labels: Array, values: Array, count: int) -> Array:
    """The float64 sum of `values` for each label below `count`. Unlike np.bincount, it copies neither array."""
    sums = np.zeros(count)
    for i in range(len(labels)):
        sums[np.uint32(labels[i])] += values[i]
    return sums


@jit
def greatest(values: Array, labels: Array, count: int) -> Array:
    """For each label below `count`, the index of its greatest value; the last one if several tie.

    Every label must occur.
    """
    best, most = np.empty(count, np.int64), np.full(count, -np.inf)
    for i in range(len(labels)):
        if values[i] >= most[labels[i]]:
            best[labels[i]], most[labels[i]] = i, values[i]
    return best


def unique(values: Array) -> tuple[Array, Array]:
    """As np.unique with its inverse, for int64, but quicker where values repeat."""
    if len(values) <= FEW:
        ordered = np.sort(values)
        distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]], dtype=np.int64)
        return distinct, distinct.searchsorted(values).astype(np.int32)
    if int(values.max()) - (low := int(values.min())) < 2 * len(values):
        places = values - low
        present = np.zeros(places.max() + 1, bool)
        present[places] = True
        return np.flatnonzero(present) + low, (present.cumsum(dtype=np.int32) - 1)[places]
    first, number = distinct_rows(np.ascontiguousarray(values, np.int64).reshape(-1, 1))
    order = np.argsort(values[first])
    return values[first[order]], invert(order)[number]


def quantile(values: Array, share: float) -> float:
    """As np.quantile, whose checks take ten times as long as the work of a small group."""
    ordered, (place, beyond) = np.sort(values), divmod(share * (len(values) - 1), 1)
    low, high = ordered[int(place)], ordered[int(place) + (beyond > 0)]
    return float(low if low == high else low * (1 - beyond) + high * beyond)


def invert(order: Array) -> Array:
    """The inverse of a permutation."""
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse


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
def find_root(parent: Array, item: Any) -> int:
    """The root of `item` in a union-find forest, halving the path on the way."""
    while parent[item] != item:
        parent[item] = parent[parent[item]]
        item = parent[item]
    return item


@jit
def grown(values: Array, size: int) -> Array:
    """A copy of `values`, at least twice as long and at least `size` long. The new items are uninitialised."""
    larger = np.empty(max(size, 2 * len(values)), values.dtype)
    for i in range(len(values)):
        larger[i] = values[i]
    return larger


def offsets(lengths: Array) -> Array:
    """CSR offsets from row lengths: where each row starts, followed by where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(dtype=np.int64, out=starts[1:])
    return starts


def owners(starts: Array) -> Array:
    """The int32 row of each entry of a CSR matrix, given its offsets."""
    return np.arange(len(starts) - 1, dtype=np.int32).repeat(starts[1:] - starts[:-1])
