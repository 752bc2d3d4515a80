"""Engines that hold what a job writes, in place of files. The Python interfaces run the commands' own code on them, and
pay for a table or a model's bytes only when somebody reads or saves it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql.types import StructType

from spark_cmdi.engines.spark.bundles import bundled, unbundled
from spark_cmdi.engines.spark.codec import ROWS, RowWriter, join_rows, rows_of
from spark_cmdi.engines.spark.tasks import TableStage
from spark_cmdi.engines.threads import ThreadEngine
from spark_cmdi.runtime.arrow import arrow_schema
from spark_cmdi.stages.engine import Channel, Outputs, Record, bind

PART = "part-00000.parquet"
GROUP_ROWS = 256  # The rows of records in a row group, which a reader holds at once.


class HeldFiles(dict[str, Any]):
    """As much of `Files` as a job needs. A file is its bytes, a folder of records is their `Channel`, and a table is
    the engine's `frame`.
    """

    read = dict.__getitem__
    write = dict.__setitem__
    exists = dict.__contains__

    def __missing__(self, path: str) -> bytes:
        raise FileNotFoundError(path)

    def walk(self, scratch: str) -> Iterator[Any]:
        """Nothing is written to scratch space."""
        return iter(())

    def below(self, folder: str, to: str) -> "HeldFiles":
        """What is in `folder`, as if it were in the folder `to`."""
        inside = (path for path in self if path.startswith(f"{folder}/"))
        return HeldFiles({to + path.removeprefix(folder): self[path] for path in inside})


def held_records(channels: Iterable[Channel], kind_of: Callable[[Any], type[Record]]) -> Outputs:
    """Channels in which each kind of record has one part."""
    return Outputs({kind_of(part): part for channel in channels for part in channel.parts})


def kind_in(part: Mapping[int, list[Record]]) -> type[Record]:
    return type(next(iter(part.values()))[0])


def _table(schema: pa.Schema, stage: TableStage, inputs: Mapping[str, Channel]) -> pa.Table:
    records, call = {role: channel.by_key() for role, channel in inputs.items()}, bind(stage)
    keys = next(iter(records.values()))
    tables = (table for key in keys for table in call(key, {role: records[role].get(key, []) for role in records}))
    return pa.concat_tables(
        [schema.empty_table(), *(table.rename_columns(schema.names).cast(schema) for table in tables)]
    )


def _rows(channel: Channel) -> pa.Table:
    writer = RowWriter()
    sent = ((key, key, record) for key, records in channel.by_key().items() for record in records)
    for kind, keys, senders, buffers in bundled(sent):
        writer.add(kind.__name__, keys, senders, buffers)
    return pa.Table.from_batches(writer.flush(), ROWS)


def _parquet(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True, **options)
    return sink.getvalue().to_pybytes()


class HeldThreadEngine(ThreadEngine):
    """The thread engine, with the methods by which `SparkEngine` reads and writes a run."""

    spark, shuffled_bytes = SimpleNamespace(version=None), 0  # For the summary: no Spark takes part.

    def __init__(self, files: HeldFiles, threads: int | None = None) -> None:
        super().__init__(threads)
        self.files = files

    def frame(self, schema: StructType, stage: TableStage, /, **inputs: Channel) -> Callable[[], pa.Table]:
        return partial(_table, arrow_schema(schema), stage, inputs)

    def write(self, name: str, path: str, frame: Callable[[], pa.Table], distinct: Iterable[str] = ()) -> None:
        self.files[path] = frame

    def save(self, name: str, path: str, *channels: Channel, most_tasks: int | None = None) -> None:
        self.files[path] = sum(channels, Channel())

    def load(self, name: str, paths: list[str], kinds: Mapping[str, type[Record]]) -> tuple[Outputs, dict[str, int]]:
        parts = dict(held_records((self.files[path] for path in paths if path in self.files), kind_in).parts)
        batches = (batch for path in paths for table in self._parts(path) for batch in table.to_batches())
        parts |= {kinds[topic]: unbundled(kinds[topic], some) for topic, some in join_rows(rows_of(batches)).items()}
        loaded = Outputs(parts)
        return loaded, {topic: len(loaded[kind].records()) for topic, kind in kinds.items()}

    def _parts(self, path: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
        for _, content in sorted(item for item in self.files.items() if item[0].startswith(f"{path}/part-")):
            file = pq.ParquetFile(
                pa.BufferReader(content), coerce_int96_timestamp_unit="us", page_checksum_verification=True
            )
            yield file.read(columns)

    def table(self, path: str, columns: list[str] | None = None) -> pa.Table | None:
        """A table that was written or read, if there is one."""
        if path in self.files:
            table = self.files[path]()
            return table.select(columns) if columns else table
        parts = list(self._parts(path, columns))
        return pa.concat_tables(parts) if parts else None

    def contents(self) -> Iterator[tuple[str, bytes]]:
        """Each file that the job would have written."""
        for path, content in self.files.items():
            if isinstance(content, Channel):
                options = {"row_group_size": GROUP_ROWS, "use_dictionary": False, "write_statistics": False}
                yield f"{path}/{PART}", _parquet(_rows(content), **options)
            else:
                yield (f"{path}/{PART}", _parquet(content())) if callable(content) else (path, content)
