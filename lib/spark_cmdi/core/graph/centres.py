"""Centres by k-means, and the distances to them, with the same bits on every machine.

A BLAS adds in an order that depends on the processor, the threads and a row's place in its matrix. So rows are first
rounded to whole numbers, so small that no partial sum of a product exceeds 2^24. Then float32 holds each sum exactly.
"""

from collections.abc import Iterator

import numpy as np

from spark_cmdi.core.graph.metrics import squared_length
from spark_cmdi.core.jit import Array, jit

LENGTH = 4000  # Of a rounded row. Rounding 8,192 coordinates leaves it below 2^12.
ROUNDS = 5
BATCH = 512  # Rows. A multiple of eight, so that masks of batches can be packed into bits.
MOST_RATIO = 1e12  # A row may lie exactly at its centre.


@jit
def _rounded(x: Array, origin: Array) -> tuple[Array, Array, Array]:
    """The rows less `origin` as float32 whole numbers, what one is worth in each row, and their squared lengths."""
    whole, steps, squares = np.empty(x.shape, np.float32), np.empty(len(x)), np.empty(len(x))
    offset = np.empty((1, x.shape[1]))
    for i in range(len(x)):
        for a in range(x.shape[1]):
            offset[0, a] = x[i, a] - origin[a]
        steps[i] = max(np.sqrt(squared_length(offset, 0)), 1e-150) / LENGTH
        scale = 1 / steps[i]
        for a in range(x.shape[1]):
            whole[i, a] = np.rint(offset[0, a] * scale)
        squares[i] = squared_length(whole, i) * steps[i] * steps[i]
    return whole, steps, squares


@jit
def _squares(products: Array, steps: Array, squares: Array, other_steps: Array, other_squares: Array) -> Array:
    result = np.empty(products.shape)
    for i in range(len(steps)):
        for j in range(len(other_steps)):
            result[i, j] = max(squares[i] + other_squares[j] - 2 * steps[i] * other_steps[j] * products[i, j], 1e-300)
    return result


def squares_to(centres: Array, x: Array) -> Iterator[Array]:
    """For each batch of rows in turn, their squared distances to the centres. None is zero."""
    origin = centres.mean(axis=0)
    targets, *known = _rounded(centres, origin)
    for start in range(0, max(len(x), 1), BATCH):
        whole, steps, squares = _rounded(x[start : start + BATCH], origin)
        yield _squares(whole @ targets.T, steps, squares, *known)


def nearest_centres(centres: Array, x: Array) -> Array:
    """As int32."""
    return np.concatenate([squares.argmin(axis=1) for squares in squares_to(centres, x)], dtype=np.int32)


def means_by(labels: Array, x: Array, weights: Array) -> Array:
    """The weighted mean of the rows that have each of the dense `labels`."""
    from scipy.sparse import csr_array

    return csr_array((weights / np.bincount(labels, weights)[labels], (labels, np.arange(len(x))))) @ x


def k_means(x: Array, count: int) -> Array:
    """At most `count` float64 centres, after a few of Lloyd's rounds from evenly spaced rows."""
    x = np.ascontiguousarray(x, np.float64)
    centres = x[np.arange(count) * len(x) // count]
    for _ in range(ROUNDS):
        centres = means_by(np.unique(nearest_centres(centres, x), return_inverse=True)[1], x, np.ones(len(x)))
    return centres


def in_chain(centres: Array) -> Array:
    """The centres in the order of a dendrogram's leaves, so that a run of them is compact."""
    from scipy.cluster.hierarchy import leaves_list, ward

    if len(centres) < 3:
        return centres
    squares = np.concatenate(list(squares_to(centres, centres)))
    return centres[leaves_list(ward(np.sqrt(squares[np.triu_indices(len(centres), 1)])))]


def ratios(centres: Array, x: Array, others: Array) -> Array:
    """For each row of `x`, its squared distance to the nearest centre of that row of `others`, over that to its own.

    A search from the one must look so far, among the centres, to find the other.
    """
    squares = np.concatenate(list(squares_to(centres, x)))
    theirs = squares[np.arange(len(x)), nearest_centres(centres, others)]
    return theirs / np.maximum(squares.min(axis=1), theirs / MOST_RATIO)
