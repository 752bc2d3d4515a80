"""The jobs that start from an edge list: `partition` and `score`."""

from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_cmdi.errors import InputError
from spark_cmdi.flow.figures import graph_figures, partition_figures
from spark_cmdi.flow.job import Job
from spark_cmdi.flow.model import fit
from spark_cmdi.io.read import Table, read_table, select_edges
from spark_cmdi.io.read.codes import label
from spark_cmdi.io.read.columns import Columns, listed
from spark_cmdi.io.scan_edges import refuse_bad_edges, scan_edges
from spark_cmdi.pipelines.finish import find_previous, finish
from spark_cmdi.pipelines.points import level_settings
from spark_cmdi.pipelines.work import Values, flat, session_for, working
from spark_cmdi.settings import Blocking, Cells, EdgeColumns, LabelColumns, Source


def read_edges(spark: SparkSession, path: str, values: Values) -> tuple[Table, DataFrame]:
    source = Source.pick(values)
    table = read_table(spark, path, source, edges=True)
    return table, select_edges(table.frame, EdgeColumns.pick(values), decimal=source.decimal, sample=table.sample)


def select_labels(frame: DataFrame, wanted: LabelColumns, edges: DataFrame) -> DataFrame:
    """`id`, of the type of the edges' ends, and a long `label`, which is null for -1 and for a missing one."""
    columns = Columns(frame)
    identifier = columns.find(wanted.id, "--id")
    others = [name for name in columns.names if name != identifier.name]
    name = wanted.label or next(filter(columns.has, ("label", "cell")), others[0] if len(others) == 1 else None)
    if name is None:
        raise InputError(f"The labels have the columns {listed(columns.names)}; name the right one with --label.")
    kind, code = edges.schema["src"].dataType.simpleString(), label(columns.find(name, "--label"), "--label")
    return columns.frame.selectExpr(f"try_cast({identifier.sql} AS {kind}) AS id", f"{code} AS label")


def _read_labels(spark: SparkSession, path: str, values: Values, edges: DataFrame) -> tuple[Table, DataFrame]:
    table = read_table(spark, path, Source(encoding=values.get("encoding")))
    return table, select_labels(table.frame, LabelColumns.pick(values), edges)


def _job(values: Values) -> Job:
    return Job(cells=Cells.pick(values), blocking=Blocking.pick(values))


def partition_table(
    spark: SparkSession, values: Values, edges: DataFrame, prior: DataFrame | None, inputs: list[Table]
) -> dict[str, Any]:
    job, previous = _job(values), find_previous(spark, values)
    options = flat(Source.pick(values), EdgeColumns.pick(values), LabelColumns.pick(values), job.cells, job.blocking)
    settings = {"input": values["edges"]} | options | level_settings(values)
    with working(spark, "partition", values, settings, [*inputs, previous.identity], previous.run_id) as work:
        graph, copied, counts = scan_edges(work.engine, edges, job, prior)
        previous.check(job, copied)
        model, origins = fit(work.engine, job, graph), graph.origins
        del graph
        return finish(work, model, copied, origins, counts, previous)


def partition(values: Values) -> dict[str, Any]:
    labelled = _job(values).labelled
    with session_for(values, values["edges"]) as spark:
        table, edges = read_edges(spark, values["edges"], values)
        if not labelled:
            return partition_table(spark, values, edges, None, [table])
        given, prior = _read_labels(spark, values["prior"], values, edges)
        return partition_table(spark, values, edges, prior, [table, given])


def _check_edges(edges: DataFrame) -> None:
    bad = "src IS NULL OR dst IS NULL OR weight IS NULL OR NOT (weight >= 0 AND weight < double('inf'))"
    found = edges.agg(F.count("*"), F.count_if(F.expr(bad)), F.min(F.when(F.expr(bad), F.struct("*")))).collect()[0]
    if not found[0]:
        raise InputError("The edge list has no rows; check the path, and --where if it is given.")
    if found[1]:
        refuse_bad_edges(found[1], found[2].asDict())


def score_frames(edges: DataFrame, labels: DataFrame) -> dict[str, Any]:
    """The figures of a labelling, from GraphFrames' aggregation over the full graph."""
    from graphframes.lib import AggregateMessages as AM

    from spark_cmdi.engines.spark.totals import volumes_and_cuts

    edges = edges if "weight" in edges.columns else edges.withColumn("weight", F.lit(1.0))
    _check_edges(edges)
    edges = edges.where("src != dst AND weight > 0")
    variants = F.size(F.collect_set(F.struct("label"))).alias("variants")
    given = labels.groupBy("id").agg(F.min("label").alias("label"), variants)
    vertices = edges.select(F.explode(F.array("src", "dst")).alias("id")).distinct().join(given, "id", "left")
    crossing = ~F.coalesce(AM.src["label"] == AM.dst["label"], F.lit(False))
    with volumes_and_cuts(vertices, edges, crossing, both_ways=True) as totals:
        parts = totals.join(given, "id", "left").groupBy("label").agg(
            *map(F.expr, ("count(*) size", "sum(volume) volume", "sum(volume - cut) inner", "min_by(id, -variants) worst")),
            *map(F.expr, ("sum(volume * log2(volume)) spread", "count_if(variants > 1) conflicts")),
        )  # fmt: skip
        by_size = parts.groupBy(F.col("label").isNull().alias("noise"), "size").agg(
            *(F.sum(name).alias(name) for name in ("volume", "inner", "spread", "conflicts")),
            *map(F.expr, ("count(*) parts", "sum(`inner` * log2(volume)) inner_bits", "max_by(worst, conflicts) worst")),
        ).collect()  # fmt: skip
    if conflicts := sum(row.conflicts for row in by_size):
        example = next(row.worst for row in by_size if row.conflicts)
        raise InputError(f"{conflicts:,} ids, such as {example!r}, have several different labels; give each id one.")
    by_size.sort(key=lambda row: row[:2])
    sizes = {name: np.array([row[name] for row in by_size], float) for name in ("volume", "spread")}
    sizes |= dict.fromkeys(("vertices", "sites", "entries"), np.array([row.size * row.parts for row in by_size], int))
    tallies = [row.asDict() | {"sizes": [row.size], "counts": [row.parts]} for row in by_size if not row.noise]
    whole = graph_figures(sizes, 1.0)
    return {name: whole[name] for name in ("vertices", "volume", "h1")} | partition_figures(tallies, sizes)


def score(values: Values) -> dict[str, Any]:
    with session_for(values, values["edges"], values["labels"]) as spark:
        edges = read_edges(spark, values["edges"], values)[1]
        return score_frames(edges, _read_labels(spark, values["labels"], values, edges)[1])
