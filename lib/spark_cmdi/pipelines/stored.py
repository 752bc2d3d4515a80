"""The jobs that start from a finished run: `cut`, `assign` and `report`."""

import json
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from spark_cmdi.core.jit import Array
from spark_cmdi.engines.spark.engine import SparkEngine
from spark_cmdi.errors import InputError
from spark_cmdi.flow.assign import assign as nearest_sites
from spark_cmdi.flow.assign import best_offers
from spark_cmdi.flow.engine import REPORT, Mail, Parcel, by_destination
from spark_cmdi.flow.rows import STATUSES, labels_of_rows
from spark_cmdi.io.outputs import LABELS, write_labels
from spark_cmdi.io.publish import recover
from spark_cmdi.io.read import Points, Table, read_table
from spark_cmdi.io.scan import scan_points
from spark_cmdi.io.stored import Stored, damaged, load, read_json
from spark_cmdi.pipelines.finish import find_previous, finish, open_run, publish_tables
from spark_cmdi.pipelines.points import level_settings, prepare_points
from spark_cmdi.pipelines.work import Values, flat, session_for, working
from spark_cmdi.runtime.files import Files, literal
from spark_cmdi.settings import Blocking, Cells, EdgeColumns, Neighbours, PointColumns, Source, Tables, flag

FIXED = Source, PointColumns, EdgeColumns, Neighbours, Cells, Blocking  # The options that cells depend on.


def _as_input(run: str, stored: Stored) -> Table:
    return Table(None, stored.run_id, (literal(run),), 0)  # type: ignore[arg-type]


def _check_unchanged(values: Values, stored: Stored) -> None:
    """A config file that made the run may be given again, but nothing in it may differ."""
    for group in FIXED:
        for name in (item.name for item in fields(group) if item.name in values):
            given, made = getattr(group.pick({**stored.settings, **values}), name), stored.settings.get(name)
            if json.dumps(given).casefold() != json.dumps(made).casefold():
                raise InputError(
                    f"{flag(name)} {given} would change the cells, which were made with {made}. `cut` takes --clusters "
                    f"and --min-size; for anything else, run `{'cluster' if stored.model.job.dimensions else 'partition'}` again."
                )


def _scan_labels(chunk: int, table: pa.Table, first_vertex: Array) -> Iterator[Mail]:
    """Labelled rows know their vertex, so each is a slot of its own."""
    status = pc.index_in(table["status"], pa.array(STATUSES)).to_numpy()
    slots = np.where(status > 1, 1 - status, np.arange(len(table))).astype(np.int32)
    yield "rows", chunk, {"table": table.select(range(table.num_columns - 2)), "slots": slots}
    yield REPORT, 0, {"rows": len(table)}
    usable = slots[slots >= 0]
    vertex = table["vertex"].fill_null(0).to_numpy()[usable]
    for home, members in by_destination(np.searchsorted(first_vertex, vertex, side="right") - 1):
        site = (vertex[members] - first_vertex[home]).astype(np.int32)
        yield "origins", home, {"chunk": chunk, "slots": usable[members], "site": site}


def cut(values: Values) -> dict[str, Any]:
    with session_for(values) as spark:
        (folder, stored), previous = open_run(spark, values["run"]), find_previous(spark, values)
        _check_unchanged(values, stored)
        settings = stored.settings | level_settings({**values, "max_size": stored.model.job.cells.max_size})
        previous.check(stored.model.job, stored.copied)
        inputs: list = [_as_input(values["run"], stored), previous.identity]
        with working(spark, "cut", values, settings, inputs, previous.run_id) as work:
            engine, labels = work.engine, f"{folder.removesuffix('/model')}/labels"
            model, size = (
                load(engine, folder, stored).model,
                sum(file.size for file in engine.files.walk(labels) if not file.name.startswith((".", "_"))),
            )
            if size != read_json(engine.files, folder.removesuffix("/model"), "summary.json")["bytes"]["labels"]:
                raise damaged(labels, "files are missing or have changed")
            schema = (
                StructType(list(stored.copied.schema)).add("status", LABELS["status"]).add("vertex", LABELS["vertex"])
            )
            rows = spark.read.schema(schema).parquet(literal(labels))
            step = engine.scan("read", rows, partial(_scan_labels, first_vertex=model.first_vertex))
            copied = replace(stored.copied, rows=step["rows"])
            return finish(work, model, copied, step["origins"], stored.counts, previous)


def points_for(stored: Stored, frame: DataFrame, values: Values, sample: Any = None) -> Points:
    """New points, in the columns that the run had unless `values` name others."""
    job = stored.model.job
    if not job.dimensions:
        raise InputError("That run was made from an edge list, so it has no positions; give a run of `cluster`.")
    inherited = ["by", "allow_zero", "metric"]
    if not (values.get("features") or values.get("lat")):
        known = {name.casefold() for name in frame.columns}
        named = str(stored.settings["lat"]).casefold() in known and str(stored.settings["lon"]).casefold() in known
        inherited += ["lat", "lon"] if named else [] if job.geo else ["features"]
    given = {"max_invalid": 1} | {name: stored.settings[name] for name in inherited} | dict(values)
    points = prepare_points(frame, given, sample)[0]
    if points.geo != job.geo or len(points.by) != len(stored.copied.by):
        wanted = ("--lat and --lon" if job.geo else "--features") + f" and {len(stored.copied.by)} --by columns"
        raise InputError(f"The run was made with {wanted}; give the new points in the same way.")
    return points


def _count_noise(chunk: int, rows: list[Parcel], offers: list[Parcel]) -> Iterator[Mail]:
    replies = best_offers(offers)
    yield "replies", chunk, replies[0]
    yield REPORT, 0, {"noise": (labels_of_rows(rows[0]["slots"], replies, ("cluster",))["status"] == 1).sum()}


def assign_points(engine: SparkEngine, folder: str, stored: Stored, points: Points, path: str) -> dict[str, Any]:
    """Write the points' labels to `path`, and return their counts."""
    job, scanned = stored.model.job, scan_points(engine, points, stored.model.job)
    if scanned.points and scanned.dimensions != job.dimensions:
        raise InputError(
            f"The run has {job.dimensions} features and the new points {scanned.dimensions}; give the same."
        )
    stored = load(engine, folder, stored)
    offers = nearest_sites(engine, stored.model, stored.numbers, scanned.points)
    step = engine.exchange("nearest", _count_noise, rows=scanned.copied.rows, offers=offers)
    write_labels(engine, path, scanned.copied, step["replies"], columns=3)
    return scanned.counts | {"noise_rows": int(step.total("noise", 1)[0])}


def assign(values: Values) -> dict[str, Any]:
    with session_for(values, values["input"]) as spark:
        folder, stored = open_run(spark, values["run"])
        table = read_table(spark, values["input"], Source.pick(values))
        points = points_for(stored, table.frame, {"max_invalid": PointColumns().max_invalid, **values}, table.sample)
        options = flat(Source.pick(values), points.resolved, Tables.pick(values))
        settings = {"run": values["run"], "input": values["input"]} | options
        with working(spark, "assign", values, settings, [table, _as_input(values["run"], stored)]) as work:
            counts = assign_points(work.engine, folder, stored, points, f"{work.draft.folder}/labels")
            publish_tables(work, "labels")
            return work.commit(counts | {"model": stored.run_id})


def report(values: Values) -> dict[str, Any]:
    from spark_cmdi.report.page import render

    with session_for(values) as spark:
        recover(spark, values["run"])
        files = Files(spark)
        run = files.qualify(values["run"])
        read_json(files, f"{run}/model", "model.json")
        summary = read_json(files, run, "summary.json")
        try:
            zones = files.read(f"{run}/zones.geojson") if files.exists(f"{run}/zones.geojson") else None
            page = render(summary, json.loads(files.read(f"{run}/model/view.json")), zones)
        except (OSError, ValueError, KeyError) as error:
            raise damaged(f"{run}/model/view.json or zones.geojson", error) from error
        files.write(f"{run}/report.html", page.encode())
        return {"report": f"{values['run'].rstrip('/')}/report.html"}
