"""Mail as rows, shuffled by Spark and kept as Parquet, for scratch space on any Hadoop file system."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial, reduce
from itertools import groupby

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from spark_cmdi.engines.spark.codec import ROWS, ROWS_DDL, from_rows, to_rows
from spark_cmdi.engines.spark.post import Batches, Delivery, Inbox, Post, Work
from spark_cmdi.flow.engine import REPORT, Channel, Mail, Parcel
from spark_cmdi.runtime.files import Files, literal

TASK_BYTES = 2**28
# Rows hold up to a megabyte each, so only a few may be batched at a time.
FEW_ROWS = {"spark.sql.execution.arrow.maxRecordsPerBatch": "64", "spark.sql.parquet.columnarReaderBatchSize": "32"}
PLAIN = {"compression": "none", "parquet.enable.dictionary": "false", "parquet.block.size": str(2**25)}


def in_order(rows: DataFrame, tasks: int) -> DataFrame:
    """ROWS with each key in one partition, and its parcels in the order in which kernels get them."""
    return rows.repartition(tasks, "key").sortWithinPartitions("key", "topic", "sender", "serial", "piece")


def _open(batches: Batches, roles: list[str]) -> Iterator[Delivery]:
    for key, mail in groupby(from_rows(batches), lambda item: item[1]):
        parcels: dict[str, list[Parcel]] = {role: [] for role in roles}
        for topic, _, parcel in mail:
            parcels[topic.partition(".")[0]].append(parcel)
        if parcels[roles[0]]:
            yield key, parcels


def _rows(batches: Batches, work: Work) -> Batches:
    for serial, (sender, (topic, key, parcel)) in enumerate(work(batches)):
        yield from to_rows(topic, key, sender, serial, parcel)


class ShufflePost(Post):
    def _stored(self, folder: str, topic: str) -> DataFrame:
        rows = self.spark.read.schema(ROWS_DDL.partition(", ")[2]).parquet(literal(folder))
        return rows.select(F.lit(topic).alias("topic"), *ROWS.names[1:])

    def inbox(self, inputs: Mapping[str, Channel], here: bool) -> Inbox:
        topics = {f"{role}.{i:03}": topic for role, channel in inputs.items() for i, topic in enumerate(channel)}
        rows = reduce(DataFrame.union, (self._stored(topic.folder, name) for name, topic in topics.items()))
        size = sum(topic.index["bytes"] for topic in topics.values())
        # Keys go to partitions by hash, so several times as many as there are cores keep the busiest one short.
        tasks = max(size // TASK_BYTES, min(4 * self.cores, size // 2**18 + 1))
        return Inbox(in_order(rows, tasks), partial(_open, roles=list(inputs)))

    def send(self, frame: DataFrame | None, work: Work, folder: str) -> tuple[dict[str, Parcel], list[Mail]]:
        assert frame is not None
        rows = frame.mapInArrow(partial(_rows, work=work), ROWS_DDL)
        rows.write.options(**PLAIN).partitionBy("topic").mode("overwrite").parquet(folder)
        files = Files(self.spark)
        topics = [entry for entry in files.children(folder) if entry.name.startswith("topic=")]
        indexes = {t.name.partition("=")[2]: {"bytes": sum(file.size for file in files.walk(t.path))} for t in topics}
        reports: Iterable[Mail] = ()
        if indexes.pop(REPORT, None):
            found = sorted(self._stored(f"{folder}/topic={REPORT}", REPORT).collect(), key=lambda row: row[1:5])
            reports = from_rows(pa.Table.from_pylist([row.asDict() for row in found], ROWS).to_batches())
        return indexes, list(reports)
