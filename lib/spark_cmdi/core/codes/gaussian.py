"""The normal-inverse-Wishart code of numeric columns given the clusters, with full or diagonal covariances."""

import math

import numpy as np

from spark_cmdi.core.arrays import quantile
from spark_cmdi.core.hierarchy.leaves import Stats
from spark_cmdi.core.jit import Array, inline, jit
from spark_cmdi.core.lanes import prefetch
from spark_cmdi.core.partition.objective import quick_ln

SCALES = 16  # The prior's scale is the best of 1, 1/2, 1/4 ..., and the same for all clusters.


def gaussian_bits(a: Array, b: Array, leaves: Stats, whole: Stats, geo: bool, blur: float) -> Array:
    """The bits at each level, up to a constant, from the statistics of the `leaves` and of their union `whole`.

    If the leaves have full covariances, the shorter of the full and the diagonal code is used, and one bit says which.
    A map always gets the full code, since its axes are arbitrary. `blur` is from `blur_of`.
    """
    rows, d = leaves.rows.astype(np.float64), leaves.mean.shape[1]
    mean, scatter, step = leaves.mean - whole.mean, leaves.scatter, whole.step[0]
    full = scatter.shape[1] > d
    variance = whole.scatter[0, :: d + 1 if full else 1] / rows.sum()
    if geo:
        # Project onto the best-fitting plane, or the Earth's curvature would be coded as a third dimension.
        spreads, axes = np.linalg.eigh(whole.scatter.reshape(d, d) / rows.sum())
        plane = axes[:, 1:]
        pairs = np.einsum("ia,jb->ijab", plane, plane).reshape(d * d, 4)
        mean, scatter = np.einsum("ni,ij->nj", mean, plane), np.einsum("ni,ij->nj", scatter, pairs)
        d, variance, step = 2, spreads[1:] * (spreads[1:] > 1e-12 * spreads[2]), np.zeros(2)
    kept = np.flatnonzero(variance > 0)
    if not len(kept):
        return np.zeros(len(a) + 1)
    spread = np.sqrt(variance[kept])
    mean, rounding = mean[:, kept] / spread, np.square(np.where(np.isfinite(step), step, 0)[kept] / spread) / 12
    rounding += blur / spread**2
    forms = [scatter[:, kept[:, None] * d + kept] / np.outer(spread, spread)] if full else []
    if not geo:
        forms.append((scatter[:, kept * (d + 1) if full else kept] / spread**2)[:, :, None])
    nats = np.min(
        [_levels(a, b, rows.copy(), mean.copy(), np.ascontiguousarray(form), rounding) for form in forms], axis=0
    )
    return (nats + rows.sum() * len(kept) / 2 * math.log(math.pi)) / math.log(2) + math.log2(SCALES * len(forms))


def blur_of(leaves: Stats, geo: bool) -> float:
    """A variance that is added along every column: positions are coded no finer than a leaf.

    Otherwise every split of a curve or a sheet would pay, down to the cells. Most leaves of a map lie in its dense
    centre, so there a wider one than the median is taken.
    """
    d = leaves.mean.shape[1]
    traces = leaves.scatter[:, :: d + 1 if leaves.scatter.shape[1] > d else 1].sum(axis=1)
    return quantile(traces / leaves.rows, 0.8 if geo else 0.5) / (d - geo)


@inline
def eliminate(matrices: Array) -> None:
    """Gaussian elimination in place on m symmetric matrices, shaped (d, d, m). Only lower triangles are read.

    Afterwards each diagonal holds the pivots, whose product is the determinant.
    """
    for k in range(len(matrices)):
        for i in range(k + 1, len(matrices)):
            for j in range(k + 1, i + 1):
                for lane in range(matrices.shape[2]):
                    matrices[i, j, lane] -= matrices[i, k, lane] * matrices[j, k, lane] / matrices[k, k, lane]


@inline
def _gammas(rows: float, width: int) -> float:
    """The logarithm of the ratio of the prior's multivariate gamma function to the posterior's."""
    total = 0.0
    for j in range(width):
        total += math.lgamma((width + 2 - j) / 2) - math.lgamma((width + 2 + rows - j) / 2)
    return total


@inline
def _nats(
    rows: float, mean: Array, scatter: Array, rounding: Array, gamma_table: Array, psi: Array, work: Array, nats: Array
) -> None:
    """Fill `nats` with one cluster's code length at each prior scale.

    `scatter` is (d, width), and the columns form independent blocks of that width: d for a full covariance, 1 for a
    diagonal one. `rounding` is each column's variance from its recording step, and `gamma_table` has `_gammas` for
    small whole numbers of rows. `work[0]` holds the scales; its other rows and `psi` are buffers.
    """
    d, width = scatter.shape
    freedom, scale, shrinkage, product = width + 2, work[0], work[1], work[2]
    gammas = gamma_table[int(rows)] if rows < len(gamma_table) else _gammas(rows, width)
    for s in range(SCALES):
        shrinkage[s], product[s] = scale[s] * rows / (scale[s] + rows), 1.0
        nats[s] = d // width * gammas + d / 2 * (quick_ln(scale[s] + rows) + (freedom + 1) * s * math.log(2))
    for first in range(0, d, width):
        for i in range(width):
            for j in range(i + 1):
                fixed = scatter[first + i, j] + (i == j) * rows * rounding[first + i]
                outer = mean[first + i] * mean[first + j]
                for s in range(SCALES):
                    psi[i, j, s] = fixed + (i == j) * scale[s] + outer * shrinkage[s]
        eliminate(psi)
        for i in range(width):
            for s in range(SCALES):
                product[s] *= max(psi[i, i, s], scale[s])
        # The product of eight pivots cannot overflow, so one logarithm serves them all.
        if (first + width) % 8 == 0 or first + width == d:
            for s in range(SCALES):
                nats[s] += (freedom + rows) / 2 * quick_ln(product[s])
                product[s] = 1.0


@jit
def _levels(a: Array, b: Array, rows: Array, mean: Array, scatter: Array, rounding: Array) -> Array:
    """The nats at each level, at that level's best prior scale. Changes `rows`, `mean` and `scatter`.

    Negative steps t code the leaves, and each later step applies one merge.
    """
    count, d, width = scatter.shape
    own, total, best = np.empty((count, SCALES)), np.zeros(SCALES), np.empty(len(a) + 1)
    psi, work = np.empty((width, width, SCALES)), np.empty((3, SCALES))
    for s in range(SCALES):
        work[0, s] = 0.5**s
    gamma_table = np.array([_gammas(float(size), width) for size in range(min(count, 1024))])
    for t in range(-count, len(a)):
        node = t + count if t < 0 else a[t]
        if t >= 0:
            # Merges in order of height jump all over the leaves, so their rows are fetched ahead.
            for upcoming in (a[min(t + 8, len(a) - 1)], b[min(t + 8, len(a) - 1)]):
                prefetch(own, upcoming * SCALES)
                prefetch(scatter, upcoming * d * width)
                prefetch(mean, upcoming * d)
                prefetch(rows, upcoming)
            absorbed = b[t]
            share = rows[absorbed] / (rows[node] + rows[absorbed])
            for i in range(d):
                for j in range(width):
                    k = i if width == 1 else j
                    outer = (mean[absorbed, i] - mean[node, i]) * (mean[absorbed, k] - mean[node, k])
                    scatter[node, i, j] += scatter[absorbed, i, j] + rows[node] * share * outer
            for i in range(d):
                mean[node, i] += share * (mean[absorbed, i] - mean[node, i])
            rows[node] += rows[absorbed]
            for s in range(SCALES):
                total[s] -= own[node, s] + own[absorbed, s]
        _nats(rows[node], mean[node], scatter[node], rounding, gamma_table, psi, work, own[node])
        least = np.inf
        for s in range(SCALES):
            total[s] += own[node, s]
            least = min(least, total[s])
        best[max(t + 1, 0)] = least
    return best
