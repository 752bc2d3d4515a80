"""Merge rounds on the graph of leaves."""

import numpy as np

from spark_cmdi.core.hierarchy.forest import groups
from spark_cmdi.core.jit import Array


def merge_score(weight: Array, volume: Array, other: Array) -> Array:
    """How early two groups of these volumes merge, given the weight between them. Greater is earlier."""
    return weight * (1 / volume + 1 / other) ** 1.5


def merges(src: Array, dst: Array, weight: Array, volume: Array, rows: Array, max_size: float) -> tuple[Array, ...]:
    count = len(volume)
    volume, rows, floor = volume.astype(float), rows.copy(), np.full(count, np.inf)
    done = [(src[:0], dst[:0], np.zeros(0), np.zeros(0))]
    while (fits := rows[src] + rows[dst] <= max_size).any():
        src, dst, weight = src[fits], dst[fits], weight[fits]
        score = merge_score(weight, volume[src], volume[dst])
        rank = np.argsort(np.argsort(score, kind="stable"))
        best = np.full(count, -1)
        np.maximum.at(best, src, rank)
        np.maximum.at(best, dst, rank)
        pick = (best[src] == rank) & (best[dst] == rank)
        a, b = src[pick], dst[pick]
        floor[a] = np.minimum(score[pick], np.minimum(floor[a], floor[b]))
        done.append((a, b, floor[a], weight[pick] / np.minimum(volume[a], volume[b])))
        volume[a] += volume[b]
        rows[a] += rows[b]
        group = groups(a, b, count)
        src, dst, weight = group[src[~pick]], group[dst[~pick]], weight[~pick]
        pair, index = np.unique(np.minimum(src, dst) * count + np.maximum(src, dst), return_inverse=True)
        (src, dst), weight = np.divmod(pair, count), np.bincount(index, weight)
    a, b, score, conductance = map(np.concatenate, zip(*done, strict=True))
    order = np.argsort(-score, kind="stable")
    return a[order], b[order], conductance[order]
