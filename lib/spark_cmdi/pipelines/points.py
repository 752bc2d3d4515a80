"""The jobs that start from points: `cluster` and `graph`."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql.types import NumericType, TimestampType

from spark_cmdi.core.jit import Array
from spark_cmdi.engines.spark.engine import SparkEngine
from spark_cmdi.errors import InputError
from spark_cmdi.io.outputs import check_ids, write_edges
from spark_cmdi.io.read import Points, Table, read_table, select_points
from spark_cmdi.io.scan import Copied, Scanned, scan_points
from spark_cmdi.io.stored import Opened, Stored
from spark_cmdi.pipelines.finish import Previous, find_previous, finish
from spark_cmdi.pipelines.work import flat, working
from spark_cmdi.settings import (
    LIBRARY_PRIORS,
    Aggregates,
    Blocking,
    Cells,
    Level,
    Neighbours,
    PointColumns,
    Source,
    Tables,
    Values,
    check_timing,
)
from spark_cmdi.stages.blocks import BlockSize, sizes_of
from spark_cmdi.stages.divide import check_divisible
from spark_cmdi.stages.figures import graph_figures
from spark_cmdi.stages.graph import whole_graph
from spark_cmdi.stages.halo import find_origins, index_points
from spark_cmdi.stages.job import Job
from spark_cmdi.stages.levels import check_level
from spark_cmdi.stages.model import fit_points
from spark_cmdi.stages.recall import TrueNeighbours, recall_figures
from spark_cmdi.stages.rows import RowCounts
from spark_cmdi.stages.values import align_groups

log = logging.getLogger(__name__)


def typed_values(before: Stored | None) -> dict[str, bool]:
    """The setting of a run whose categories and ids are coded by their types, as in format 1. Codes are hashes, which
    cannot be converted, so a run that builds on such a one needs it too.
    """
    return {"typed_values": True} if before and (before.version == 1 or before.settings.get("typed_values")) else {}


def prepare_points(table: Table, values: Values, before: Stored | None = None) -> tuple[Points, Job]:
    """The columns that the options name, and the job, which learns its dimensions when the points are read.

    `before` is a run whose sites the points will be compared with.
    """
    neighbours, cells = Neighbours.pick(values), Cells.pick(values)
    check_timing(values)
    needs_plane = neighbours.metric != "euclidean" or neighbours.standardize
    points = select_points(
        table.frame, PointColumns.pick(values), decimal=values.get("decimal"),
        categorical=neighbours.metric == "hamming",
        extra={"prior": cells.prior} if cells.prior and cells.prior not in LIBRARY_PRIORS else {},
        sample=table.sample, flat=not before.model.context.job.geo if before else needs_plane,
        typed=bool(typed_values(before)), aggregates=Aggregates.pick(values).aggregate,
    )  # fmt: skip
    log.info("Read %s: %s.", table.title or "a DataFrame", points)
    utc = points.time is not None and isinstance(points.frame.schema[points.time].dataType, TimestampType | NumericType)
    return points, Job(neighbours, cells, Blocking.pick(values), points.geo, 1, bool(points.weight), utc)


def with_groups_of(stored: Opened, copied: Copied, hashes: Array) -> Opened:
    """The run, with its --by groups known by the `hashes` of the equal ones in `copied`, whatever their types."""
    old, new, context = stored.copied.groups, copied.groups, stored.model.context
    if not (old and new):
        return stored
    partitioner = replace(context.partitioner, groups=align_groups(old, context.partitioner.groups, new, hashes))
    return replace(stored, model=replace(stored.model, context=replace(context, partitioner=partitioner)))


def match_previous(previous: Previous, job: Job, copied: Copied, hashes: Array) -> Previous:
    """The previous run with today's hashes for its groups. It is refused if nothing in it could match."""
    previous.check(job, copied.by)
    if not (previous.stored and (old := previous.stored.copied.groups) and (new := copied.groups)):
        return previous
    stored = with_groups_of(previous.stored, copied, hashes)
    if not np.isin(stored.model.context.partitioner.groups, hashes).any():
        here, there = (", ".join(map(repr, table.slice(0, 1).to_pylist()[0].values())) for table in (new, old))
        raise InputError(
            f"No --by group of the input, such as {here}, is among those of the earlier run, such as {there}. Check "
            f"the column {', '.join(copied.by)}, or give a run of the same groups."
        )
    return replace(previous, stored=stored)


def _scan(engine: SparkEngine, points: Points, job: Job) -> tuple[Scanned, Job]:
    scanned = scan_points(engine, points, job)
    return scanned, replace(job, dimensions=scanned.dimensions)


def settings_of(values: Values, points: Points, job: Job) -> dict[str, Any]:
    options = flat(Source.pick(values), points.resolved, job.neighbours, job.cells, job.blocking)
    return {"input": values.get("input")} | options | {"k": job.neighbours.nearest or None}


def level_settings(values: Values) -> dict[str, Any]:
    """The settings that `finish` reads."""
    check_level(Level.pick(values), Cells.pick(values).max_size)
    return flat(Level.pick(values), Aggregates.pick(values), Tables.pick(values)) | {"previous": values.get("previous")}


def cluster_table(spark: SparkSession, name: str, table: Table, values: Values) -> dict[str, Any]:
    previous = find_previous(spark, values)
    points, job = prepare_points(table, values, previous.stored)
    settings = settings_of(values, points, job) | level_settings(values)
    check_divisible(Level.pick(values), job)
    settings |= typed_values(previous.stored) if job.space.categorical else {}
    with working(spark, name, values, settings, [table, previous.identity], previous.run_id) as work:
        engine, (scanned, job) = work.engine, _scan(work.engine, points, job)
        previous = match_previous(previous, job, scanned.copied, scanned.hashes)
        if model := work.checkpoint.resume(sum(counts.checksum for counts in scanned.read[RowCounts].records())):
            origins, indexed = find_origins(engine, job, model.context.partitioner, scanned.read), None
        else:
            indexed = index_points(engine, job, scanned.read, scanned.hashes, scanned.usable)
            model, origins = fit_points(engine, indexed, work.checkpoint.save_blocks), indexed.origins
            work.checkpoint.save_rest(model, scanned.copied.groups)
        return finish(work, model, scanned.copied, origins, scanned.counts, previous, indexed)


def cluster(spark: SparkSession, values: Values) -> dict[str, Any]:
    return cluster_table(spark, "cluster", read_table(spark, values["input"], Source.pick(values)), values)


def graph_table(spark: SparkSession, table: Table, values: Values) -> dict[str, Any]:
    points, job = prepare_points(table, {**values, "keep": (), "prior": None, "aggregate": ()})
    with working(spark, "graph", values, settings_of(values, points, job), [table]) as work:
        engine, (scanned, job) = work.engine, _scan(work.engine, points, job)
        check_ids(engine, scanned.copied)
        indexed = index_points(engine, job, scanned.read, scanned.hashes, scanned.usable)
        built = whole_graph(engine, indexed)
        figures = graph_figures(sizes_of(built[BlockSize]), 1.0) | {"blocks": indexed.partitioner.blocks}
        figures |= recall_figures(job, built[TrueNeighbours])
        write_edges(engine, f"{work.draft.folder}/edges", indexed, built, scanned.copied)
        return work.commit(scanned.counts | figures)


def graph(spark: SparkSession, values: Values) -> dict[str, Any]:
    return graph_table(spark, read_table(spark, values["input"], Source.pick(values)), values)
