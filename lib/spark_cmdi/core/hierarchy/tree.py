"""The stored hierarchy."""

import numpy as np

from spark_cmdi.core.hierarchy.forest import children, groups, totals
from spark_cmdi.core.hierarchy.leaves import Space, Stats
from spark_cmdi.core.hierarchy.merging import merges
from spark_cmdi.core.jit import Array

Tree = dict[str, Array]


def build_tree(
    indptr: Array,
    indices: Array,
    weights: Array,
    borders: Array | None,
    stats: Stats,
    space: Space,
    max_size: int | None,
) -> Tree:
    """The hierarchy over the leaves of a symmetric CSR graph, as arrays with an entry per leaf or per merge.

    `borders` (None for an edge list) goes with `weights`: over the edges between two leaves' sites, the sum of
    weight * (density[i] + density[j]) / 2, where density is `leaves.density`.
    `stats` holds what `describe` gives, and `vertices`, `volume`, `inner`, `outlier`; for an edge list also
    `squares`, the sum of the squared weights of a leaf's CSR entries.
    """
    count = len(indptr) - 1
    src, dst = np.repeat(np.arange(count), np.diff(indptr)), indices.astype(np.int64)
    component = groups(src, dst, count)
    keep = (src < dst) & (stats["outlier"][src] == stats["outlier"][dst])
    a, b, conductance = merges(src[keep], dst[keep], weights[keep], stats["volume"], stats["rows"], max_size or np.inf)
    return {
        "rows": stats["rows"], "component": component, "a": a, "b": b,
        "height": np.maximum.accumulate(0.02 / (conductance + 1e-9)), "bits": np.zeros(len(a)),
    }  # fmt: skip


def curve(tree: Tree, points: int = 200) -> tuple[Array, Array]:
    """The number of clusters, rising, and the code length in bits, at up to `points` levels."""
    clusters = len(tree["rows"]) - 1 - np.arange(len(tree["a"]))
    return clusters[::-1][:points], tree["bits"][::-1][:points]


def linkage(tree: Tree) -> Array:
    """SciPy's linkage matrix over the leaves."""
    count = len(tree["rows"])
    roots = np.unique(groups(tree["a"], tree["b"], count))
    left, right = children(np.r_[tree["a"], roots[:-1]], np.r_[tree["b"], roots[1:]], count)
    height = np.r_[tree["height"], np.full(len(roots) - 1, 2 * tree["height"].max(initial=1))]
    return np.column_stack([left, right, height, totals(left, right, np.ones(count))[count:]])
