"""The `transform` of Spark ML: `assign` as a lazy frame."""

import uuid
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StructType

from spark_cmdi.engines.spark.bundles import unbundled
from spark_cmdi.engines.spark.codec import join_rows
from spark_cmdi.engines.spark.engine import SparkEngine
from spark_cmdi.engines.spark.labelling import Labeller, labels_by_shuffle, labels_in_place
from spark_cmdi.engines.spark.storage import opener
from spark_cmdi.errors import InputError
from spark_cmdi.io.read import Table
from spark_cmdi.io.read.columns import Columns
from spark_cmdi.io.read.numbers import is_vector, to_array
from spark_cmdi.io.sql import quote
from spark_cmdi.io.stored import Opened, Stored
from spark_cmdi.pipelines.assign import points_for
from spark_cmdi.runtime.connect import cores_of, is_connect
from spark_cmdi.runtime.shipping import Shipped, most_bytes
from spark_cmdi.settings import Values
from spark_cmdi.stages.assign import Lookup, make_lookups
from spark_cmdi.stages.engine import Channel
from spark_cmdi.stages.model import Model
from spark_cmdi.stages.read import PointFields


def _bytes(model: Model) -> int:
    job = model.context.job
    return int(model.context.first_vertex[-1]) * 8 * ((2 if job.geo else job.dimensions) + 1)


def _selected(frame: DataFrame, stored: Stored, values: Values, mark: str) -> tuple[list[Column], PointFields]:
    """The columns that say where the points are, under names that start with `mark`, and how tasks read them.

    They are added to the caller's frame, so that its own columns stay the very same.
    """
    # A stream has no first rows to look at.
    sample: dict[str, list] = {name: [] for name in frame.columns} if frame.isStreaming else {}
    given = {"decimal": stored.settings.get("decimal"), **values, "keep": (mark,)}
    chosen = values.get("features") or (() if values.get("lat") else stored.settings.get("features")) or ()
    for field in (Columns(frame).find(name, "featuresCol") for name in chosen if name in frame.columns):
        if frame.isStreaming and len(chosen) == 1 and field.type.typeName() in ("string", "binary"):
            raise InputError(
                f"The form of {field.name!r} is found from its first rows, and a stream has none yet. Give latCol and "
                "lonCol or a column of vectors, or call `transform` in foreachBatch."
            )
    points = points_for(stored, Table(frame.withColumn(mark, F.lit(True)), sample=sample), given)
    columns, source, wanted = [], Columns(frame), points.frame.schema
    names = [*points.titles[: len(points.x)], *points.resolved.by, *filter(None, [points.resolved.time])]
    aliases = [*points.x, *points.by, *filter(None, [points.time])]
    for place, (name, alias) in enumerate(zip(names, aliases, strict=True)):
        kind, column = source.find(name, "The model").type, F.col(quote(name) if source.has(name) else name)
        if isinstance(kind.elementType if isinstance(kind, ArrayType) else kind, StructType):
            raise InputError(f"The points in {name!r} are structs; give their coordinates as latCol and lonCol.")
        column = to_array(column) if is_vector(kind) else column.cast(wanted[alias].dataType)
        columns.append(column.alias(f"{mark}{place}"))
    marked, count = tuple(f"{mark}{place}" for place in range(len(names))), len(points.x)
    fields = PointFields(
        (), marked[:count], None, marked[count:][: len(points.by)], None, points.resolved.allow_zero, points.form
    )
    return columns, replace(fields, time=marked[-1]) if points.time else fields


class Transformer:
    """Labels new points from a model, which it holds on the driver if that is small enough to be shipped."""

    def __init__(self, engine: SparkEngine, stored: Opened, folder: str | None) -> None:
        """`stored` is loaded. A large model lasts in `folder`, or else on the executors."""
        model = stored.model
        self._labeller, self._lookups = Labeller(model.context, stored.copied.groups), None
        self._shipped: dict[str, Shipped[Labeller]] = {}
        self._stored = replace(stored, model=Model(model.context, {}), numbers=Channel())
        if model.context.job.dimensions:
            inputs = {"numbers": stored.numbers, "sites": model.sites, "members": model.members, "leaves": model.leaves}
            lookups = engine.sent(make_lookups, **inputs).where(f"topic = '{Lookup.__name__}'")
            with engine.progress.stage("lookups"):
                if _bytes(model) > most_bytes(engine.spark):
                    self._lookups = opener(lookups, folder)
                else:
                    found = unbundled(Lookup, join_rows(engine.fetch(lookups))[Lookup.__name__])
                    self._labeller = replace(self._labeller, lookups=Channel((found,)).records())

    def __getstate__(self) -> dict[str, Any]:
        """Spark Connect pickles the function of `foreachBatch`, which then ships the model for itself."""
        return vars(self) | {"_shipped": {}}

    def _ship(self, spark: SparkSession) -> Shipped[Labeller]:
        key = "" if is_connect(spark) else spark.sparkContext.applicationId
        if key not in self._shipped:
            self._shipped[key] = Shipped(spark, self._labeller, Labeller.indexed)
        return self._shipped[key]

    def transform(self, frame: DataFrame, values: Values, added: Mapping[str, str]) -> DataFrame:
        """`frame`, with each label that `added` has under the name that it gives. `values` may name the points."""
        mark, spark = f"cmdi{uuid.uuid4().hex}_", frame.sparkSession
        columns, fields = _selected(frame, self._stored, values, mark)
        points = frame.select("*", *columns)
        if self._lookups is None:
            points = points.withColumn(mark, labels_in_place(self._ship(spark), points, fields, list(added)))
            points = points.select("*", *(F.col(mark)[label].alias(name) for label, name in added.items()))
            return points.drop(mark, *fields.placing)
        if frame.isStreaming:
            raise InputError(
                f"This model has {_bytes(self._stored.model) >> 20:,} MiB of sites, and the limit for a stream is "
                f"{most_bytes(spark) >> 20:,} MiB. Call `transform` in foreachBatch, or fit to fewer distinct points."
            )
        names = tuple(f"c{place}" for place in range(len(frame.columns)))
        points, fields = points.toDF(*names, *fields.placing), replace(fields, names=names)
        labelled = labels_by_shuffle(self._labeller, self._lookups(spark), points, fields, cores_of(spark))
        return labelled.select(*names, *added).toDF(*frame.columns, *added.values())
