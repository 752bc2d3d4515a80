"""Mutual information between one component's level and another's some steps earlier: the paper's ESMBMI."""

import math

import numpy as np
from scipy import special

from spark_cmdi.core.jit import Array, inline, jit


def bitsets(levels: Array) -> Array:
    """uint64 (component, level, word): a bit for each step at which the component is at that level."""
    n, steps = levels.shape
    bits = np.zeros((n, int(levels.max()) + 1, -(-steps // 64) * 8), np.uint8)
    for level in range(bits.shape[1]):
        bits[:, level, : -(-steps // 8)] = np.packbits(levels == level, axis=1)
    return bits.view(np.uint64)


def score(before: Array, after: Array, inflation: Array) -> tuple[Array, Array]:
    """Bits, and the z of the G-test, for each row of the bitsets `after` against each row of `before`."""
    count_before, count_after = _counts(before), _counts(after)
    steps = count_before[0].sum()
    nats = _information(before, after, count_before, count_after) / steps
    free_before, free_after = (np.count_nonzero(counts, axis=1) - 1 for counts in (count_before, count_after))
    chance = special.chdtrc(np.maximum(np.outer(free_after, free_before), 1), 2 * steps * nats / inflation)
    return nats / math.log(2), -special.ndtri(chance / 2)


@inline
def _ones(word: np.uint64) -> np.uint64:
    """The number of set bits, written so that the compiler recognises it and emits the one instruction."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)


@inline
def _shared(a: Array, b: Array) -> float:
    total = np.uint64(0)
    for word in range(len(a)):
        total += _ones(a[word] & b[word])
    return float(total)


@jit
def _counts(bits: Array) -> Array:
    counts = np.empty(bits.shape[:2])
    for row, level in np.ndindex(counts.shape):
        counts[row, level] = _shared(bits[row, level], bits[row, level])
    return counts


@jit
def _information(before: Array, after: Array, count_before: Array, count_after: Array) -> Array:
    """Steps times the plug-in mutual information in nats, at a cost of levels^2 steps / 64 a pair."""
    steps = count_before[0].sum()
    result = np.empty((len(after), len(before)))
    for target, source in np.ndindex(result.shape):
        total = 0.0
        for a, b in np.ndindex(after.shape[1], before.shape[1]):
            joint = _shared(after[target, a], before[source, b])
            if joint:
                total += joint * math.log(joint * steps / (count_after[target, a] * count_before[source, b]))
        result[target, source] = max(total, 0.0)
    return result
