"""Lazy frames that label new points. They run in the caller's session, under any settings, and persist nothing.

A model that fits a worker is shipped to each, and a vectorised function labels the rows where they are. That suits a
stream. A larger one stays a frame, and the rows are shuffled to its blocks.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, IntegralType, LongType, StructField, StructType, TimestampType

from spark_cmdi.engines.spark import tasks
from spark_cmdi.engines.spark.shuffle import LANE, by_key
from spark_cmdi.engines.threads import ThreadEngine
from spark_cmdi.runtime.arrow import arrow_type
from spark_cmdi.runtime.shipping import Shipped
from spark_cmdi.stages.assign import Forwarded, Lookup, Offer, best_offers, look_up, make_offers, read_new_points
from spark_cmdi.stages.engine import Record, Sent, channel_of
from spark_cmdi.stages.job import Context
from spark_cmdi.stages.read import PointFields
from spark_cmdi.stages.routing import Arrivals, route
from spark_cmdi.stages.rows import ChunkRows, Positions, check_tags
from spark_cmdi.stages.tables import label_table

LABELS = ("cell", "cluster")


@dataclass(frozen=True)
class Labeller:
    """What a task needs of a model. A model that stays a frame has no `lookups` here."""

    context: Context
    groups: pa.Table | None
    lookups: Sequence[Lookup] = ()

    def indexed(self) -> "Labeller":
        return replace(self, lookups=[lookup.indexed(self.context.job) for lookup in self.lookups])

    def read(self, chunk: int, table: pa.Table, fields: PointFields) -> tuple[ChunkRows, list[Positions]]:
        rows, *positions = (record for _, record in read_new_points(chunk, table, fields, self.context, self.groups))
        assert isinstance(rows, ChunkRows)
        return rows, [record for record in positions if isinstance(record, Positions)]


def _labelled(chunk: int, records: list[Record]) -> Iterator[pa.Table]:
    """Takes a chunk's rows and offers, and gives its copied columns with LABELS."""
    rows = next(record for record in records if isinstance(record, ChunkRows))
    offers = [record for record in records if isinstance(record, Offer)]
    check_tags(rows, [offer.tag for offer in offers])
    return label_table(chunk, rows, [best_offers(rows.tag, offers)], list(LABELS))


def _exact(column: Column, kind: DataType) -> Column:
    """pandas would round whole numbers that come with a null, and move times to the session's zone."""
    column = F.unix_micros(column) if isinstance(kind, TimestampType) else column
    return column.cast("string") if isinstance(kind, IntegralType | TimestampType) else column


def _restored(values: pd.Series, kind: pa.DataType) -> pa.Array:
    if pa.types.is_integer(kind) or (pa.types.is_timestamp(kind) and kind.tz):
        return pa.array(values, pa.string()).cast(pa.int64()).cast(kind)
    return pa.array(values, kind, from_pandas=True)


def labels_in_place(shipped: Shipped[Labeller], frame: DataFrame, fields: PointFields, wanted: list[str]) -> Column:
    """A struct of the `wanted` LABELS, from the columns of `frame` that `fields` name."""
    given = [frame.schema[name] for name in fields.placing]
    kinds = {item.name: arrow_type(item.dataType) for item in given}

    def label(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        columns = (batch if isinstance(batch, tuple) else [batch] for batch in batches)  # One column comes bare.
        tables = (pa.table(list(map(_restored, batch, kinds.values())), list(kinds)) for batch in columns)
        # A search is quicker for many points, since those that it takes together then lie nearer to each other.
        for table in tasks.regrouped(tables, tasks.CHUNK_ROWS, tasks.CHUNK_BYTES):
            model = shipped.open()
            rows, positions = model.read(0, table, fields)
            offers = look_up(ThreadEngine(1), model.context, channel_of(model.lookups), channel_of(positions))
            for labels in _labelled(0, [rows, *offers.records()]):
                yield labels.select(wanted).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        tasks.tidy_worker()

    function: Any = F.pandas_udf(label, StructType([StructField(name, LongType()) for name in wanted]))  # type: ignore[call-overload]
    return function(*(_exact(F.col(item.name), item.dataType) for item in given))


def _read_and_route(chunk: int, table: pa.Table, model: Labeller, fields: PointFields) -> Sent:
    """Takes a chunk of the input. Keeps its rows, and sends each position to its block."""
    rows, positions = model.read(chunk, table, fields)
    yield chunk, rows
    routed = route(ThreadEngine(1), model.context.job, model.context.partitioner, channel_of(positions))
    yield from ((block, arrivals) for block, records in routed.by_key().items() for arrivals in records)


def _search(key: int, records: list[Record], lookup: Lookup | None, context: Context) -> Sent:
    """Takes all that is on its way under one key. It answers the queries, and passes the rest on."""
    queries = [record for record in records if isinstance(record, Arrivals | Forwarded)]
    yield from ((key, record) for record in records if isinstance(record, ChunkRows | Offer))
    if queries and lookup:
        yield from make_offers(key, queries, lookup, context)


def _sorted_by_key(rows: DataFrame, partitions: int) -> DataFrame:
    """Nobody knows how large a partition will be, so Spark sorts it, and a task holds one lane at a time."""
    return by_key(rows, partitions).sortWithinPartitions(F.expr(LANE))


def _inbox(**kinds: Iterable[type[Record]]) -> tasks.Inbox:
    return tasks.Inbox({role: [(kind.__name__, kind) for kind in kinds[role]] for role in kinds}, [])


def labels_by_shuffle(
    model: Labeller, lookups: DataFrame, frame: DataFrame, fields: PointFields, cores: int
) -> DataFrame:
    """The columns that `fields` copy, and LABELS. The rows travel beside their positions, so `frame` is read once."""
    count, travelling = max(cores, model.context.partitioner.blocks), (ChunkRows, Arrivals, Forwarded, Offer)
    read = partial(tasks.scanning, stage=partial(_read_and_route, model=model, fields=fields))
    rows = tasks.sent(tasks.numbered(frame), read, 0)
    inbox = _inbox(records=travelling, lookup=[Lookup])
    for _ in ("own block", "other blocks"):
        search = partial(tasks.exchanging, inbox=inbox, stage=partial(_search, context=model.context))
        rows = tasks.sent(_sorted_by_key(rows.union(lookups), count), search, 0)
    copied = [
        StructField(item.name, item.dataType, True, item.metadata) for item in frame.schema.fields[: len(fields.names)]
    ]
    schema = StructType([*copied, *(StructField(name, LongType()) for name in LABELS)])
    return _sorted_by_key(rows, count).mapInArrow(
        partial(tasks.tabulating, inbox=_inbox(records=travelling), stage=_labelled), schema
    )
