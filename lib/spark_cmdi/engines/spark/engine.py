"""Stages as Spark jobs, through the DataFrame API alone.

Records travel as binary rows. A stage is a shuffle of its inputs by key, a `mapInArrow`, and a `persist` of all that
it sends, so Spark's lineage recomputes whatever a lost executor held. Two things save time. Small messages come to the
driver with the stage's reports, and go on as a broadcast would; a stage that takes nothing else needs no job. And an
input that is already in its key's partition is not shuffled.
"""

import json
import math
import threading
import uuid
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from spark_cmdi.core.jit import Array
from spark_cmdi.engines.progress import Progress
from spark_cmdi.engines.spark import tasks
from spark_cmdi.engines.spark.bundles import lane_of, unbundled
from spark_cmdi.engines.spark.codec import ADDRESSES, ROWS, ROWS_DDL, Row, addresses_in, join_rows
from spark_cmdi.engines.spark.sessions import OWN_PARTS, RECORD_FILES, TABLE_FILES, Sessions, in_job_group, parts_for
from spark_cmdi.engines.spark.shuffle import by_key
from spark_cmdi.engines.spark.storage import lasting, persisted
from spark_cmdi.engines.spark.totals import ENTRIES, totals_of_entries
from spark_cmdi.engines.threads import ThreadEngine
from spark_cmdi.errors import InputError
from spark_cmdi.runtime.conf import adopt
from spark_cmdi.runtime.connect import cores_of, files_of, setting
from spark_cmdi.runtime.files import literal
from spark_cmdi.stages.engine import (
    Channel,
    Engine,
    Entries,
    Message,
    Outputs,
    R,
    Record,
    Report,
    Stage,
    Totals,
    concat,
)

SMALL_BYTES = 2**24  # The most of one kind of message that passes through the driver.
TASK_BYTES = 2**26  # The input that a task should take, where there is a choice.
LARGE_BYTES = 2**30  # A frame of this size keeps its small topics apart.
MOST_PATHS = 8  # `checkpoint` writes a frame whose plan holds its inputs more often than this.
T = TypeVar("T")


@dataclass(eq=False)
class _Rows:
    """A frame of ROWS, which is persisted unless it has `sources`."""

    frame: DataFrame
    partitions: int
    paths: int  # Spark's plans are trees, so they repeat a frame for every path by which it is used.
    sources: Sequence["_Topic"] = ()  # Kept alive until the frame has been evaluated.
    in_place: bool = True  # Whether its partitions are still those of the tasks that sent it.
    small: tuple[frozenset[str], "_Rows"] | None = None  # Some of its topics, and a frame that has only those.

    def holding(self, names: Collection[str]) -> DataFrame:
        """A frame that has these topics, with any refusal that the driver has not seen yet."""
        rows = self.small[1] if self.small and self.small[0].issuperset(names) else self
        return rows.frame.where(f"topic IN {(tasks.REFUSAL, *names)}")


@dataclass(eq=False)
class _Topic:
    """The part of a channel that is on the executors: the records of one kind in one frame."""

    rows: _Rows
    name: str
    kind: type[Record]
    bytes: int
    keys: Array
    local: bool = False  # Whether each record went to its sender's own key.


@dataclass(frozen=True)
class _Input:
    frame: DataFrame
    inbox: tasks.Inbox
    tasks: int
    paths: int


def _topics(channels: Iterable[Channel]) -> list[_Topic]:
    return [part for channel in channels for part in channel.parts if isinstance(part, _Topic)]


def _keys(parts: Iterable[_Topic | dict]) -> Array:
    return np.unique(concat((part.keys if isinstance(part, _Topic) else np.fromiter(part, int) for part in parts), int))


def _select(topics: list[_Topic]) -> dict[_Rows, DataFrame]:
    """The rows of these topics in each frame that has some."""
    names = defaultdict[_Rows, list[str]](list)
    for topic in topics:
        names[topic.rows].append(topic.name)
    return {rows: rows.holding(names[rows]) for rows in names}


class SparkEngine(Engine):
    """Use it in a `with` block. It changes no setting of `spark`, and leaves nothing persisted."""

    def __init__(self, spark: SparkSession, scratch: str | None, progress: Progress | None = None) -> None:
        """`scratch` is the absolute URI of a folder for checkpoints, which the caller deletes. Without one they stay on
        the executors.
        """
        self.spark, self.files, self.progress = spark, files_of(spark), progress or Progress()
        self.cores = max(cores_of(spark), 64 * (setting(spark, "spark.dynamicAllocation.enabled") == "true"))
        self.shuffled_bytes = 0
        self.scratch, self._sessions, self._driver = scratch, Sessions(spark), ThreadEngine(1, self.progress)
        self._pool, self._lock = ThreadPoolExecutor(8), threading.Lock()
        self._persisted: list[tuple[weakref.ref[_Rows], Callable[[], object]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
        self._release(everything=True)

    def background(self, call: Callable[[], T]) -> Future[T]:
        return self._pool.submit(in_job_group(self.spark, call))

    def exchange(self, name: str, stage: Stage, /, **inputs: Channel) -> Outputs:
        first = next(iter(inputs.values()))
        if not first:
            return Outputs()
        if not _topics(inputs.values()) and all(isinstance(record, Message) for record in first.records()):
            return self._driver.exchange(name, stage, **inputs)
        with self.progress.stage(name):
            given = self._gather(inputs, self._sessions.records)
            work = partial(tasks.exchanging, inbox=given.inbox, stage=stage)
            return self._run(given.frame, work, SMALL_BYTES // given.tasks, given.paths)

    def shuffle(self, stage: Stage, kind: type[R], keys: int, /, **inputs: Channel) -> Channel[R]:
        """The stage becomes the map side of the next stage's shuffle."""
        if not (topics := _topics(inputs.values())):
            return super().shuffle(stage, kind, keys, **inputs)
        given = self._gather(inputs, self._sessions.records)
        rows = _Rows(
            tasks.sent(given.frame, partial(tasks.exchanging, inbox=given.inbox, stage=stage), 0),
            0,
            given.paths,
            topics,
        )
        return Channel((_Topic(rows, kind.__name__, kind, sum(topic.bytes for topic in topics), np.arange(keys)),))

    def scan(self, name: str, frame: DataFrame, stage: Stage) -> Outputs:
        """Evaluate a frame once, and call `stage(chunk, table)` on Arrow tables of bounded size."""
        with self.progress.stage(name):
            return self._scan(frame, stage, 1)

    def _scan(self, frame: DataFrame, stage: Stage, paths: int) -> Outputs:
        return self._run(tasks.numbered(frame), partial(tasks.scanning, stage=stage), SMALL_BYTES // 16, paths)

    def frame(self, schema: StructType | str, stage: tasks.TableStage, /, **inputs: Channel) -> DataFrame:
        """The Arrow tables that `stage(key, **records)` gives. The caller keeps the inputs while it uses the frame."""
        given = self._gather(inputs, self._sessions.tables)
        return given.frame.mapInArrow(partial(tasks.tabulating, inbox=given.inbox, stage=stage), schema)

    def write(self, name: str, path: str, frame: DataFrame, distinct: Iterable[str] = ()) -> None:
        """Write a frame as Parquet. The `distinct` columns seldom repeat a value, so they get no dictionary."""
        options = TABLE_FILES | {f"parquet.enable.dictionary#{column}": "false" for column in distinct}
        with self.progress.stage(name):
            frame.write.options(**options).parquet(path)

    def totals(self, entries: Channel[Entries]) -> Channel[Totals]:
        if not entries:
            return Channel()
        size = sum(topic.bytes for topic in _topics([entries]))
        with self.progress.stage("totals"):
            rows = adopt(
                self.frame(ENTRIES, tasks.entry_table, entries=entries), self._sessions.totals(size, self.cores)
            )
            with totals_of_entries(rows, parts_for(size, self.cores)) as totals:
                return self._scan(totals, tasks.read_totals, 4 * MOST_PATHS)[Totals]

    def sent(self, stage: Stage, /, **inputs: Channel) -> DataFrame:
        """The lazy ROWS of what a stage sends. The caller keeps the inputs while it uses the frame."""
        given = self._gather(inputs, self._sessions.records)
        return tasks.sent(given.frame, partial(tasks.exchanging, inbox=given.inbox, stage=stage), 0)

    def rows_of(self, *channels: Channel) -> DataFrame:
        """The ROWS of these records. Those on the executors do not pass through Python."""
        frames, session = list(_select(_topics(channels)).values()), self._sessions.records
        if held := tuple(part for channel in channels for part in channel.parts if isinstance(part, dict)):
            given = self._gather({"records": Channel(held)}, session, most_tasks=1)
            work = partial(tasks.exchanging, inbox=given.inbox, stage=tasks.resend)
            frames.append(tasks.sent(given.frame, work, 0).where(f"topic != '{tasks.MANIFEST}'"))
        return self._sessions.union(session, frames)

    @staticmethod
    def keys_of(channel: Channel) -> Array:
        return _keys(channel.parts)

    @staticmethod
    def fetch(rows: DataFrame) -> Iterator[Row]:
        """Bring ROWS to the driver, whose JVM holds only two partitions at a time."""
        return map(tuple, rows.select(*ROWS.names[:5], "payload").toLocalIterator(prefetchPartitions=True))

    def save(self, name: str, path: str, *channels: Channel, most_tasks: int | None = None) -> None:
        """Write records as Parquet."""
        with self.progress.stage(name):
            self.rows_of(*channels).coalesce(most_tasks or self.cores).write.options(**RECORD_FILES).parquet(path)

    def load(self, name: str, paths: list[str], kinds: Mapping[str, type[Record]]) -> tuple[Outputs, dict[str, int]]:
        """The saved records of these kinds, by topic, and how many there are of each. The files are read once."""
        reader = self._sessions.records.read.schema(ROWS_DDL).options(**RECORD_FILES, **OWN_PARTS)
        # The mark keeps Spark from taking the frame for one that another job has persisted.
        return self._open(name, reader.parquet(*map(literal, paths)).where(f"'{uuid.uuid4()}' IS NOT NULL"), kinds)

    def _open(self, name: str, frame: DataFrame, kinds: Mapping[str, type[Record]]) -> tuple[Outputs, dict[str, int]]:
        with self.progress.stage(name):
            rows, sizes, keys = self._persist(frame, 1), Counter[str](), defaultdict[str, list[int]](list)
            listed = f"if(piece = {ADDRESSES}, payload, NULL)"
            for topic, key, piece, size, addresses in rows.frame.selectExpr(
                "topic", "key", "piece", "length(payload)", listed
            ).collect():
                sizes[topic] += size
                keys[topic] += addresses_in(addresses)[0][1:] if addresses else [key] * (piece == 0)
        topics = (_Topic(rows, topic, kinds[topic], sizes[topic], np.unique(keys[topic])) for topic in keys)
        return Outputs({topic.kind: topic for topic in topics}), {topic: len(keys[topic]) for topic in keys}

    def checkpoint(self, *channels: Channel) -> tuple[Channel, ...]:
        topics = _topics(channels)
        if max((topic.rows.paths for topic in topics), default=0) <= MOST_PATHS:
            return channels
        with self.progress.stage("checkpoint"):
            rows = lasting(self.rows_of(Channel(tuple(topics))).coalesce(self.cores), self.scratch)
        loaded = self._open("checkpoint", rows, {topic.name: topic.kind for topic in topics})[0].parts
        return tuple(
            Channel(tuple(loaded[part.kind] if isinstance(part, _Topic) else part for part in channel.parts))
            for channel in channels
        )

    def _gather(self, inputs: Mapping[str, Channel], session: SparkSession, most_tasks: float = math.inf) -> _Input:
        """A frame in which each key has its rows in one partition, and how its tasks find their records."""
        keys, topics = self.keys_of(next(iter(inputs.values()))), _topics(inputs.values())
        with_rows = _keys(topics)
        selected, size = _select(topics), sum(topic.bytes for topic in topics)
        # Two frames may hold the same topic, so each one's names are marked.
        marks = {rows: f"{index}:" for index, rows in enumerate(selected)}
        frames = [selected[rows].selectExpr(f"'{marks[rows]}' || topic AS topic", *ROWS.names[1:]) for rows in selected]
        waves = math.ceil(size / (self.cores * TASK_BYTES)) or 1
        # A task holds its whole partition, so the keys that only the other inputs have need room too.
        lanes = np.unique(lane_of(np.append(keys, with_rows)))
        count = int(max(min(self.cores * waves, len(lanes), most_tasks), 1))
        frame, before = self._sessions.union(session, frames), topics and topics[0].rows
        in_place = len(frames) == 1 and all(topic.local and topic.rows.in_place for topic in topics)
        shuffled = bool(before)
        if before and in_place and before.partitions >= min(count, self.cores):
            count, shuffled = before.partitions, False
        elif before:
            frame = by_key(frame, count)
            with self._lock:
                self.shuffled_bytes += size
        rowless = np.setdiff1d(keys, with_rows)
        rowless = rowless[np.argsort(lane_of(rowless), kind="stable")]
        more = min(count, len(rowless)) if topics else count
        if more:
            markers = "''", "~id", "0L", "0L", "0L", "false", "X''"
            frame = frame.union(session.range(more, numPartitions=more).selectExpr(*markers))
        parts = {
            role: [(marks[p.rows] + p.name, p.kind) if isinstance(p, _Topic) else p for p in channel.parts]
            for role, channel in inputs.items()
        }
        inbox = tasks.Inbox(parts, [rowless[index::more].tolist() for index in range(more)], shuffled)
        return _Input(frame, inbox, count, sum(rows.paths for rows in selected) or 1)

    def _run(self, source: DataFrame, work: tasks.Work, budget: int, paths: int) -> Outputs:
        """Do the work in one job, which persists all that is sent and brings the small part of it to the driver."""
        self._release()
        rows = self._persist(tasks.sent(source, work, budget), paths)
        fetched = rows.frame.where("collected").select(*ROWS.names[:5], "payload").collect()
        collected, summaries = join_rows(map(tuple, fetched)), defaultdict[str, list[tasks.Summary]](list)
        for refusal in collected.get(tasks.REFUSAL, ()):
            raise InputError(refusal.data.decode())
        for manifest in collected.get(tasks.MANIFEST, ()):
            rows.partitions += 1
            for topic, part in json.loads(manifest.data).items():
                summaries[topic].append(tasks.Summary(**part))
        parts: dict[type[Record], object] = {}
        for topic, some in summaries.items():
            if issubclass(kind := Record.KINDS[topic], Report):
                parts[kind] = partial(unbundled, kind, collected[topic])  # As bytes they take far less memory.
            elif all(part.collected for part in some):
                parts[kind] = unbundled(kind, collected[topic])
            else:
                keys, size = np.unique(concat(part.keys for part in some)), sum(part.bytes for part in some)
                parts[kind] = _Topic(rows, topic, kind, size, keys, all(part.local for part in some))
        self._set_apart(rows, [part for part in parts.values() if isinstance(part, _Topic)])
        return Outputs(parts)

    def _set_apart(self, rows: _Rows, topics: list[_Topic]) -> None:
        """Spark reads all of a persisted frame for any part of it, as it would all vectors for the rows' ids."""
        size = sum(topic.bytes for topic in topics)
        names = [topic.name for topic in topics if 12 * topic.bytes < size]
        if size >= LARGE_BYTES and names:
            rows.small = frozenset(names), self._persist(rows.holding(names), rows.paths)

    def _persist(self, frame: DataFrame, paths: int) -> _Rows:
        frame, release = persisted(frame, self.scratch)
        rows = _Rows(frame, 0, paths, in_place=release is not None)
        if release is None:
            return rows
        with self._lock:
            self._persisted.append((weakref.ref(rows), release))
        return rows

    def _release(self, everything: bool = False) -> None:
        """Unpersist the frames that no channel refers to."""
        with self._lock:
            unused = [item for item in self._persisted if everything or item[0]() is None]
            self._persisted = [item for item in self._persisted if all(item is not other for other in unused)]
        for _, release in reversed(unused):
            release()
