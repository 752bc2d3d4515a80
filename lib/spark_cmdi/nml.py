"""The normalised maximum likelihood (NML) code for cluster vectors. All lengths are in bits.

A labelling of n items into m non-empty clusters of sizes h_1..h_m costs

    L(y|m) = sum_k h_k lg(n / h_k) + lg C_n(m)

where C_n(m) sums the maximised likelihood over every partition of n items into m clusters. Renaming the clusters
does not make a new partition, so C_n(m) = C*_n(m) / m! for the sum C* over labellings, and lg C is often negative.
"""

import math
from collections.abc import Callable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spark_cmdi.errors import InputError

__all__ = ["code_length", "code_length_of_sizes", "log2_normalizer", "log2_normalizers"]

MOST_ITEMS = 10**12


def log2_normalizer(n: int, m: int) -> float:
    """lg C_n(m) for 1 <= m <= n, in O(sqrt n) time.

    Sums C*_n(m) = (m/n) sum_{j=m..n} binom(j, m) n! / ((n-j)! n^j) outwards from its peak near j = sqrt(nm). The
    terms are all positive, and those left out are below 1e-20 of the largest.
    """
    n, m = _checked(n, m)
    if m == 1:
        return 0.0
    peak = math.isqrt(n * m)
    reach = 7 * math.isqrt(n - peak) + 40
    j = np.arange(max(m, peak - reach), min(n, peak + reach), dtype=np.float64)
    growth = (j + 1) / (j + 1 - m) * ((n - j) / n)
    total = 1 + np.cumprod(growth[j >= peak]).sum() + np.cumprod(1 / growth[j < peak][::-1]).sum()
    log_peak = _log_all_distinct(peak, m) + m * math.log(peak) - math.lgamma(m + 1) + _log_all_distinct(n, peak)
    return (log_peak + math.log(total * m / n) - math.lgamma(m + 1)) / math.log(2)


def backward_ratios(n: int, start: int) -> NDArray[np.float64]:
    """C*(m+1)/C*(m) at index m - 1, from a zero at m = `start`."""
    ratios = np.zeros(start)
    for m in range(start - 1, 0, -1):
        ratios[m - 1] = (n - m) / (m * (2 + ratios[m]))
    return ratios


def log2_normalizers(n: int, most: int, *, _ratios: Callable = backward_ratios) -> NDArray[np.float64]:
    """lg C_n(m) for m = 1..`most`, at index m - 1, in O(most + n^(1/3)) time.

    C*(m+2) = C*(m) (n-m)/m - 2 C*(m+1) turns negative in floating point near m = 9 n^(1/3) if it is run forwards.
    Backwards, on the ratios C*(m+1)/C*(m), it never subtracts and forgets its start: from `start`, by a factor e^-40.
    """
    n, most = _checked(n, most)
    start = min(n, math.ceil((most**1.5 + 30 * math.sqrt(n)) ** (2 / 3)) + 2)
    ratios = _ratios(n, start)[: most - 1]  # The kernels pass the same function, compiled.
    steps = np.concatenate(([0.0], np.log2(ratios / np.arange(2, most + 1))))
    # Multiples of 2^-16 add up exactly, which keeps round-off from growing over millions of steps.
    coarse = np.round(steps * 2**16) / 2**16
    return np.cumsum(coarse) + np.cumsum(steps - coarse)


def code_length(labels: ArrayLike) -> float:
    """L(y|m) of a cluster vector. Every distinct label is a cluster, -1 included."""
    vector = np.asarray(labels)
    if vector.ndim != 1:
        raise InputError(f"The labels have shape {vector.shape}; give one label per item, in one dimension.")
    try:
        sizes = np.unique(vector, return_counts=True)[1]
    except TypeError as error:
        raise InputError("The labels are of mixed types or missing; give all numbers or all text.") from error
    return code_length_of_sizes(*np.unique(sizes, return_counts=True))


def code_length_of_sizes(sizes: ArrayLike, counts: ArrayLike | None = None) -> float:
    """L(y|m) from the clusters' sizes; with `counts`, there are `counts[i]` clusters of size `sizes[i]`.

    Empty clusters are ignored, and no items at all cost nothing.
    """
    size = _whole_numbers("sizes", sizes)
    count = np.ones_like(size) if counts is None else _whole_numbers("counts", counts)
    if len(count) != len(size):
        raise InputError(f"There are {len(size)} sizes and {len(count)} counts; give one count for each size.")
    size, count = size[size > 0], count[size > 0]
    n, m = int(size @ count), int(count.sum())
    if m in (0, 1, n):
        return 0.0  # There is only one such partition, and the sum below would leave round-off.
    return float(np.sum(count * size * np.log2(n / size))) + log2_normalizer(n, m)


def _whole_numbers(name: str, values: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(values)
    if (
        array.ndim != 1
        or array.dtype.kind not in "iuf"
        or not np.all(np.isfinite(array) & (array == abs(array.round())))
    ):
        raise InputError(f"The {name} are not a list of whole numbers; give one for each cluster, none below 0.")
    return array.astype(np.float64)


def _checked(n: int, m: int) -> tuple[int, int]:
    """Python integers, whose products cannot overflow."""
    if not (isinstance(n, Integral) and isinstance(m, Integral) and 1 <= m <= n <= MOST_ITEMS):
        raise InputError(f"There are {n!r} items in {m!r} clusters; give whole numbers with 1 <= m <= n <= 10^12.")
    return int(n), int(m)


def _log_all_distinct(n: int, j: int) -> float:
    """ln(n! / ((n-j)! n^j)), the chance that j draws from n differ. Differences of lgamma would lose six digits."""
    if j == n:
        return math.log(2 * math.pi * n) / 2 - n + _stirling_error(n)
    log_share = math.log1p(-j / n) if 2 * j < n else math.log((n - j) / n)
    return -(n - j + 0.5) * log_share - j + _stirling_error(n) - _stirling_error(n - j)


def _stirling_error(x: int) -> float:
    """ln x! less Stirling's approximation of it."""
    if x < 16:
        return math.lgamma(x + 1) - (x + 0.5) * math.log(x) + x - math.log(2 * math.pi) / 2
    return 1 / (12 * x) - 1 / (360 * x**3) + 1 / (1260 * x**5) - 1 / (1680 * x**7) + 1 / (1188 * x**9)
