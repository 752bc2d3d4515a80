"""Volumes and cuts, by GraphFrames."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphframes import GraphFrame
from graphframes.lib import AggregateMessages as AM
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F


@contextmanager
def volumes_and_cuts(vertices: DataFrame, edges: DataFrame, crossing: Column, both_ways: bool) -> Iterator[DataFrame]:
    """`id`, `volume` and `cut` of each vertex that has an edge. Each `weight` counts at `src`, or at both ends.

    `crossing` says of a triplet whether the edge is part of the cut.
    """
    weight = AM.edge["weight"]
    message = F.struct(weight.alias("weight"), F.when(crossing, weight).otherwise(0).alias("cut"))
    # One aggregate, because GraphFrames repeats the first of several.
    sums = F.struct(F.sum(AM.msg["weight"]).alias("volume"), F.sum(AM.msg["cut"]).alias("cut")).alias("sums")
    totals = GraphFrame(vertices, edges).aggregateMessages([sums], [message], [message] * both_ways)
    try:
        yield totals.select("id", "sums.*")
    finally:
        totals.unpersist()


@contextmanager
def totals_of_entries(entries: DataFrame) -> Iterator[DataFrame]:
    """`key`, `id`, `volume` and `cut` from `key`, `src`, `dst` and `weight`. Each key has a graph of its own."""
    ends = {end: F.struct("key", F.col(end).alias("name")) for end in ("src", "dst")}
    edges = entries.select(*(end.alias(name) for name, end in ends.items()), "weight").persist()
    vertices = edges.select(F.explode(F.array("src", "dst")).alias("id")).distinct()
    try:
        with volumes_and_cuts(vertices, edges, AM.edge["src"] != AM.edge["dst"], both_ways=False) as totals:
            yield totals.select("id.key", F.col("id.name").alias("id"), "volume", "cut")
    finally:
        edges.unpersist()
