"""The figures of a partition, from tallies that add up over tasks. The driver sees histograms of sizes only."""

import math

import numpy as np

from spark_cmdi import nml
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.objective import entropy
from spark_cmdi.flow.engine import Parcel, joined


def tally(rows: Array, linked: Array, inner: Array, volume: Array) -> Parcel:
    """Of some parts, given their rows, their vertices that have an edge, their inner weights and their volumes."""
    sizes, counts = np.unique(linked[linked > 0].astype(np.int64), return_counts=True)
    row_sizes, row_counts = np.unique(rows.astype(np.int64), return_counts=True)
    return {
        "parts": len(rows), "sizes": sizes, "counts": counts, "row_sizes": row_sizes, "row_counts": row_counts,
        "inner": inner.sum(), "inner_bits": inner @ np.log2(np.where(volume > 0, volume, 1)),
    }  # fmt: skip


def graph_figures(sizes: dict[str, Array], unit: float) -> dict:
    volume = float(sizes["volume"].sum())
    return {
        "sites": int(sizes["sites"].sum()),
        "vertices": int(sizes["vertices"].sum()),
        "edges": int(sizes["entries"].sum()) // 2,
        "volume": volume * unit,
        "h1": entropy(volume, float(sizes["spread"].sum())),
    }


def partition_figures(tallies: list[Parcel], sizes: dict[str, Array]) -> dict:
    """`count`, `di`, `di_ratio` and `nml_bits`. Vertices outside the tallied parts are noise: singletons."""
    graph = graph_figures(sizes, 1.0)
    inner, inner_bits = (math.fsum(part[field] for part in tallies) for field in ("inner", "inner_bits"))
    di = max((inner * math.log2(graph["volume"]) - inner_bits) / graph["volume"], 0.0) if inner else 0.0
    members, counts = joined(tallies, "sizes", np.int64), joined(tallies, "counts", np.int64)
    noise = graph["vertices"] - int(members @ counts)
    return {
        "count": int(counts.sum()),
        "di": di,
        "di_ratio": di / graph["h1"] if graph["h1"] else 0.0,
        "nml_bits": nml.code_length_of_sizes(np.append(members, 1), np.append(counts, noise)),
    }


def size_histogram(tallies: list[Parcel], most: int = 200) -> list[list[int]]:
    """[rows, how many parts have them], rising. Past `most` sizes, near ones are pooled under the largest."""
    sizes, counts = joined(tallies, "row_sizes", np.int64), joined(tallies, "row_counts", np.int64)
    steps = np.unique(sizes)
    if len(steps) > most:
        steps = np.unique(
            steps[np.searchsorted(steps, np.geomspace(steps[0], steps[-1], most)).clip(max=len(steps) - 1)]
        )
        steps[-1] = sizes.max()
    return np.column_stack([steps, np.bincount(np.searchsorted(steps, sizes), counts)]).astype(np.int64).tolist()
