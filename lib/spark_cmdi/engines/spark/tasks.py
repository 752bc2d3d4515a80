"""What runs inside Spark's tasks: the steps between a partition's Arrow batches and a stage."""

import gc
import json
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING
from zipimport import zipimporter

import numpy as np
import pyarrow as pa

from spark_cmdi.engines.spark.bundles import bundled, lane_of, unbundled
from spark_cmdi.engines.spark.codec import ROWS_DDL, Row, RowWriter, join_rows, rows_of
from spark_cmdi.errors import InputError
from spark_cmdi.stages.engine import Entries, Message, Record, Report, Sent, Stage, Totals, bind, by_destination, concat

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Batches = Iterator[pa.RecordBatch]
TableStage = Callable[..., Iterable[pa.Table]]
Work = Callable[[Batches], Iterable[tuple[int, int, Record]]]  # Gives (sender, key, record).
CHUNK_ROWS, CHUNK_BYTES, BATCH_BYTES = 2**19, 2**26, 2**22
LEAST_BYTES = 2**12  # What a record counts for at the least, on its way through the driver.
MANIFEST, REFUSAL = "manifest", "refusal"  # Topics of the engine's own.


@dataclass
class Summary:
    """What a task sent of one kind of record."""

    bytes: int = 0
    records: int = 0
    keys: set[int] = field(default_factory=set)
    local: bool = True  # Whether each went to its sender's own key.
    collected: bool = True  # Whether all were marked for the driver.


def _lane(row: Row) -> int:
    return row[1] if row[1] < 0 else lane_of(row[1])


def _by_lane(rows: Iterable[Row]) -> Iterator[Row]:
    """Each row is let go of as it is handed over."""
    ordered = sorted(rows, key=_lane, reverse=True)
    while ordered:
        yield ordered.pop()


@dataclass(frozen=True)
class Inbox:
    """Where a task finds the parts of each input: in its rows, under a topic, or in a dict from the driver."""

    inputs: Mapping[str, list[tuple[str, type[Record]] | dict[int, list[Record]]]]
    rowless: list[list[int]]  # Keys that have no rows. The task that gets a row with the key ~i takes the i-th list.
    # Whether the rows of a lane may lie apart. The task then holds all of its rows, which costs less than Spark's sort.
    scattered: bool = False

    def open(self, batches: Batches) -> Iterator[tuple[int, dict[str, list[Record]]]]:
        """Each key of the first input, with its records."""
        given = rows_of(batches)
        kinds = dict(part for parts in self.inputs.values() for part in parts if isinstance(part, tuple))
        for lane, rows in groupby(_by_lane(given) if self.scattered else given, _lane):
            parcels = join_rows(rows)
            for topic in filter(lambda topic: topic.endswith(REFUSAL), parcels):
                raise InputError(parcels[topic][0].data.decode())
            stored = {topic: unbundled(kinds[topic], parcels.pop(topic)) for topic in kinds.keys() & parcels.keys()}
            for key in self.rowless[~lane] if lane < 0 else sorted(set[int]().union(*stored.values())):
                own = {topic: by_key.pop(key, ()) for topic, by_key in stored.items()}
                records: dict[str, list[Record]] = {name: [] for name in self.inputs}
                for name, parts in self.inputs.items():
                    for part in parts:
                        records[name] += part.get(key, ()) if isinstance(part, dict) else own.get(part[0], ())
                if next(iter(records.values())):
                    yield key, records


def tidy_worker() -> None:
    """Spare the worker two chores that PySpark does for every task, and that take longer than a small stage."""
    gc.collect()
    gc.freeze()  # Later collections need not visit the libraries' objects.
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, zipimporter):  # Each would read the whole index of its zip again.
            del sys.path_importer_cache[path]


def sending(batches: Batches, work: Work, budget: int) -> Batches:
    """The rows of what `work` sends, and then a manifest. Up to `budget` bytes of each kind of message are marked for
    the driver. Bad input is reported, not raised, so that Spark neither retries the task nor logs a traceback.
    """
    writer, summaries, task = RowWriter(), dict[str, Summary](), uuid.uuid4().int >> 65
    try:
        for kind, keys, senders, buffers in bundled(work(batches)):
            summary = summaries.setdefault(kind.__name__, Summary())
            summary.bytes += sum(map(len, buffers))
            summary.records += len(keys)
            summary.keys.update(keys)
            summary.local &= keys == senders
            small = max(summary.bytes, summary.records * LEAST_BYTES) <= budget
            summary.collected &= issubclass(kind, Report) or (issubclass(kind, Message) and small)
            writer.add(kind.__name__, keys, senders, buffers, summary.collected)
            del buffers
            if writer.bytes >= BATCH_BYTES:
                yield from writer.flush()
    except InputError as error:
        writer.add(REFUSAL, [0], [task], [str(error).encode()], collected=True)
    manifest = json.dumps({topic: vars(summary) for topic, summary in summaries.items()}, default=sorted)
    writer.add(MANIFEST, [0], [task], [manifest.encode()], collected=True)
    yield from writer.flush()
    tidy_worker()


def sent(source: "DataFrame", work: Work, budget: int) -> "DataFrame":
    """On the driver: the lazy frame of `sending`."""
    return source.mapInArrow(partial(sending, work=work, budget=budget), ROWS_DDL)


def exchanging(batches: Batches, inbox: Inbox, stage: Stage) -> Iterator[tuple[int, int, Record]]:
    call = bind(stage)
    for sender, records in inbox.open(batches):
        yield from ((sender, *item) for item in call(sender, records))


def regrouped(tables: Iterable[pa.Table], most_rows: int, most_bytes: int) -> Iterator[pa.Table]:
    """Consecutive tables put together, until they reach either size."""
    held, rows, size = [], 0, 0
    for table in tables:
        held.append(table)
        rows, size = rows + table.num_rows, size + table.get_total_buffer_size()
        if rows >= most_rows or size >= most_bytes:
            yield pa.concat_tables(held)
            held, rows, size = [], 0, 0
    if rows:
        yield pa.concat_tables(held)


def numbered(frame: "DataFrame") -> "DataFrame":
    """On the driver: the frame as `scanning` takes it, with each row's partition and its place there in a last column.

    A task's own number would differ where Spark recomputes the partition inside a union. The partition's number alone
    is not enough: Spark gives all the rows of a frame that the driver holds the number 0, and then deals them out.
    """
    return frame.selectExpr("*", "monotonically_increasing_id() AS place")


def scanning(batches: Batches, stage: Stage) -> Iterator[tuple[int, int, Record]]:
    for index, table in enumerate(regrouped(map(pa.table, batches), CHUNK_ROWS, CHUNK_BYTES)):
        if not index:
            partition, first = divmod(table.columns[-1][0].as_py(), 2**33)
        chunk = (partition << 20) + first + index
        yield from ((chunk, *item) for item in stage(chunk, table.remove_column(table.num_columns - 1)))


def tabulating(batches: Batches, inbox: Inbox, stage: TableStage) -> Batches:
    call = bind(stage)
    tables = (table for key, records in inbox.open(batches) for table in call(key, records))
    for table in regrouped(tables, 2**14, BATCH_BYTES):
        yield from table.to_batches(2**16)
    tidy_worker()


def resend(key: int, records: list[Record]) -> Sent:
    return ((key, record) for record in records)


def entry_table(key: int, entries: list[Entries]) -> Iterator[pa.Table]:
    columns = {name: concat(getattr(part, name) for part in entries) for name in vars(entries[0])}
    yield pa.table({"key": np.full(len(columns["src"]), key)} | columns)


def read_totals(chunk: int, table: pa.Table) -> Sent:
    columns = [table[name].to_numpy() for name in ("id", "volume", "cut")]
    for key, rows in by_destination(table["key"].to_numpy()):
        yield key, Totals(*(values[rows] for values in columns))
