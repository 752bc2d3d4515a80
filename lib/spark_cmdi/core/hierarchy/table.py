"""What merge rounds know of each group: a float64 table with a row for each leaf, after which a group is named."""

import math

import numpy as np

from spark_cmdi.core.jit import Array, inline, jit

# The columns. Those before PEAK are sums over sites. PEAK is the greatest mean density of any group that went into
# this one, and ROUGHNESS the most evidence that any of their merges had against it.
ROWS, SITES, VOLUME, DENSITY, GROWTH, PEAK, ROUGHNESS = range(7)
CAUTION = 4.5  # A mean density counts as a peak less this, divided by the root of the sample's size.


@inline
def _peak(table: Array, group: int) -> float:
    """Repeated rows make a larger sample than their one site, and a smaller one than as many sites."""
    sample = math.sqrt(table[group, SITES] * table[group, ROWS])
    return table[group, DENSITY] / table[group, SITES] - CAUTION / math.sqrt(sample)


def table_of(rows: Array, sites: Array, volume: Array, density: Array | int = 0, growth: Array | int = 0) -> Array:
    table = np.zeros((len(rows), ROUGHNESS + 1))
    for column, values in enumerate((rows, sites, volume, density, growth)):
        table[:, column] = values
    _start_peaks(table)
    return table


@jit
def _start_peaks(table: Array) -> None:
    for leaf in range(len(table)):
        table[leaf, PEAK] = _peak(table, leaf)


@inline
def absorb(table: Array, group: int, other: int, evidence: float) -> None:
    for column in range(PEAK):
        table[group, column] += table[other, column]
    table[group, PEAK] = max(table[group, PEAK], table[other, PEAK], _peak(table, group))
    table[group, ROUGHNESS] = max(table[group, ROUGHNESS], table[other, ROUGHNESS], evidence)
