"""The judge of points: two groups are different clusters if their border is narrow for their size, and lies in a valley.

Everything is a natural logarithm. The constants were fitted together, so change none alone: tests/benchmarks/quality.py
measures the effect.
"""

import math
from functools import partial

import numpy as np

from spark_cmdi.core.hierarchy.gaps import bridges, separations
from spark_cmdi.core.hierarchy.leaves import Space, Stats
from spark_cmdi.core.hierarchy.merging import (
    DENSITY,
    GROWTH,
    PEAK,
    ROUGHNESS,
    SITES,
    VOLUME,
    Judge,
    Pairs,
    Verdict,
    peak_of,
)  # fmt: skip
from spark_cmdi.core.jit import Array, jit

SHARPNESS = 4.0  # The power of the mean along a border, so that its densest stretch counts most.
STRIDE, CHASM = 1.7, 0.6  # Leaves further apart than STRIDE lower the density between them by CHASM for each unit more.
HIGHER = 0.3  # The part of the higher peak in the height from which a valley is measured.
THREAD = 0.07  # The least that a border weighs, in the volume of one site.
VALLEY, THINNESS, ALLOWANCE = 2.4, 5.5, 3.2  # The terms of the evidence.
THRESHOLD, ROUGHER, SMOOTHER = 1.95, 0.47, 0.18  # The terms of what it must exceed.
BY_SIZE, BY_VALLEY = 1.5, 2.0  # How much size and valley put off a merge.
BRIDGE = 1e-9  # The weight that joins components, in the volume of one site.


def prepare(
    table: Array, pairs: Pairs, borders: Array, island: Array, stats: Stats, space: Space
) -> tuple[Pairs, Judge]:
    """Fill in the table's densities. Returns the pairs with bridges between the islands, and their judge."""
    table[:, DENSITY], table[:, GROWTH] = stats["density"], stats["growth"]
    height = table[:, DENSITY] / table[:, SITES]
    middle, weight = np.median(height), pairs.sums[:, 0]
    table[:, DENSITY] -= middle * table[:, SITES]
    degree = table[:, VOLUME].sum() / table[:, SITES].sum() or 1.0
    # An island without edges gets the volume that it would have with them.
    table[:, VOLUME] = np.where(table[:, VOLUME] > 0, table[:, VOLUME], degree * table[:, SITES])
    _start_peaks(table)

    one, other = bridges(island, stats)
    border = np.concatenate([borders / weight, (height[one] + height[other]) / 2]) - middle
    degrees = (table[one, VOLUME] + table[other, VOLUME]) / (table[one, SITES] + table[other, SITES])
    weight = np.concatenate([weight, BRIDGE * degrees])
    one, other = np.concatenate([pairs.one, one]), np.concatenate([pairs.other, other])
    border -= CHASM * np.maximum(separations(one, other, len(borders), stats, space) - STRIDE, 0)
    sums = np.column_stack([weight, weight * np.exp(SHARPNESS * border.clip(-140, 140))])
    return Pairs(one, other, sums), partial(_judge, 1 / (2 if space.geo else space.dimensions))


@jit
def _start_peaks(table: Array) -> None:
    for leaf in range(len(table)):
        table[leaf, PEAK] = peak_of(table, leaf)


@jit
def _judge(least_growth: float, table: Array, pairs: Pairs) -> Verdict:
    count = len(pairs.one)
    score, margin, evidence = np.empty(count), np.empty(count), np.empty(count)
    for e in range(count):
        i, j, weight = pairs.one[e], pairs.other[e], pairs.sums[e, 0]
        sites = table[i, SITES] + table[j, SITES]
        size = math.log(table[i, SITES] * table[j, SITES] / sites)
        border = weight * sites / (table[i, VOLUME] + table[j, VOLUME])
        width = math.log(border + THREAD)
        low, high = min(table[i, PEAK], table[j, PEAK]), max(table[i, PEAK], table[j, PEAK])
        valley = low + HIGHER * (high - low) - math.log(pairs.sums[e, 1] / weight) / SHARPNESS
        score[e] = width - BY_SIZE * size - BY_VALLEY * valley

        # In D dimensions, a cut through a solid of n sites is about n^(1 - 1/D) wide. Thin shapes break by chance.
        growth = min(max((table[i, GROWTH] + table[j, GROWTH]) / sites, least_growth), 1.0)
        evidence[e] = (1 - growth) * size - width + VALLEY * valley - THINNESS * growth + ALLOWANCE
        low, high = min(table[i, ROUGHNESS], table[j, ROUGHNESS]), max(table[i, ROUGHNESS], table[j, ROUGHNESS])
        margin[e] = evidence[e] - THRESHOLD - ROUGHER * high - SMOOTHER * low
        # Only along a line does chance part a neighbour graph.
        if border < 100 * BRIDGE and least_growth < 1:
            margin[e] = max(margin[e], THRESHOLD)
    return Verdict(score, margin, evidence)
