"""The Hamming-Ipsen-Mikhailov (HIM) distance between two undirected, unweighted graphs on the same vertices."""

import math

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse import csgraph

from spark_cmdi.core.jit import Array
from spark_cmdi.errors import InputError

MOST_VERTICES = 10_000  # All eigenvalues of a dense Laplacian take n^3 time and 8 n^2 bytes.


def check_size(n: int) -> None:
    if n > MOST_VERTICES:
        raise InputError(
            f"The graphs have {n:,} vertices, and comparing their spectra is limited to {MOST_VERTICES:,}. "
            "Compare smaller subgraphs."
        )


def adjacency(pairs: Array, n: int) -> sparse.csr_array:
    """A symmetric boolean matrix from (m, 2) vertex numbers, without repeats or self-loops."""
    src, dst = pairs[pairs[:, 0] != pairs[:, 1]].T
    return sparse.csr_array((np.ones(2 * len(src), bool), (np.r_[src, dst], np.r_[dst, src])), shape=(n, n))


def distances(first: sparse.csr_array, second: sparse.csr_array, xi: float) -> dict[str, float]:
    """The share of pairs that differ, the distance between the spectra, and their mean square weighted 1 : `xi`."""
    n = first.shape[0]
    if n < 2:
        return {"hamming": 0.0, "ipsen_mikhailov": 0.0, "him": 0.0}
    hamming = (first != second).nnz / (n * (n - 1))
    spectral = _spectral_distance(_frequencies(first), _frequencies(second), line_width(n)) if hamming else 0.0
    return {
        "hamming": hamming,
        "ipsen_mikhailov": spectral,
        "him": math.sqrt((hamming**2 + xi * spectral**2) / (1 + xi)),
    }


def line_width(n: int) -> float:
    """The Lorentzian half-width that puts the empty and the complete graph at spectral distance 1."""
    empty, complete = np.zeros(1), np.full(1, math.sqrt(n))
    return optimize.brentq(lambda width: _spectral_distance(empty, complete, width) - 1, 0.01, 2, xtol=1e-15)


def _frequencies(graph: sparse.csr_array) -> Array:
    """The square roots of the Laplacian's eigenvalues, less the first."""
    laplacian = csgraph.laplacian(graph.astype(np.float64)).toarray(order="F")
    eigenvalues = linalg.eigvalsh(laplacian, overwrite_a=True, check_finite=False)
    # One per component is exactly 0, and the root would turn its round-off of 1e-15 into 3e-8.
    eigenvalues[: csgraph.connected_components(graph, directed=False)[0]] = 0
    return np.sqrt(eigenvalues[1:])


def _spectral_distance(a: Array, b: Array, width: float) -> float:
    """The L2 distance on [0, inf) between two densities, each a sum of Lorentzians centred on the frequencies."""
    return math.sqrt(max(0.0, _overlap(a, a, width) + _overlap(b, b, width) - 2 * _overlap(a, b, width)))


def _overlap(a: Array, b: Array, width: float) -> float:
    """The integral of the product of two densities, in closed form and one row at a time."""
    mass_a, mass_b = (math.pi / 2 + np.arctan(centres / width) for centres in (a, b))
    total = 0.0
    for centre, mass in zip(a, mass_a, strict=True):
        gap, slope = centre - b, (centre + b) / (b**2 + width**2)
        np.divide(np.log1p(gap * slope), gap, out=slope, where=gap != 0)
        total += np.sum(width * (mass + mass_b + width * slope) / (gap**2 + 4 * width**2))
    return float(total / (mass_a.sum() * mass_b.sum()))
