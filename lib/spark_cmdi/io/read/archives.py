"""Files that Spark's readers cannot open by path. The driver holds them, so their size is limited."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from spark_cmdi.errors import InputError
from spark_cmdi.io.read.columns import SAMPLE_ROWS, Sample, choose
from spark_cmdi.io.read.listing import MOST_HELD, Listing, Table, check_size
from spark_cmdi.io.sql import explained
from spark_cmdi.runtime.arrow import arrow_schema
from spark_cmdi.runtime.files import Entry

_TASK_BYTES = 2**23
# What comes with a table without being one: macOS's attributes, notes, pictures, and the other parts of a shapefile.
_NO_TABLE = re.compile(
    r"(?i)(^|/)(\.|__MACOSX/|(readme|licen[cs]e|citations?|rights)[^/]*$)"
    r"|\.(html?|xml|pdf|md|docx?|png|jpe?g|gif|shx|dbf|prj|cpg|sbn|sbx|qix|qpj|qmd|qml|lyr)$"
)


class Held(Listing):
    """Files in the driver's memory, which came out of those of `origin`."""

    def __init__(self, origin: Listing, contents: Mapping[str, bytes], tables: Sequence[str]) -> None:
        """`contents` is by path, and `tables` has the paths of those that hold rows."""
        self.spark, self.path, self.roots, self.sources = origin.spark, origin.path, origin.roots, origin.sources
        self._contents = contents
        self.entries = [self._entry(path) for path in tables]

    def _entry(self, path: str) -> Entry:
        return Entry(path, len(self._contents[path]), 0, False)

    def stored(self, entry: Entry, size: int, offset: int = 0) -> bytes:
        return self._contents[entry.path][offset : offset + size]

    def logs(self, name: str) -> list[str]:
        return []

    def beside(self, entry: Entry) -> list[Entry]:
        folder = entry.path.rpartition("/")[0]
        return [self._entry(path) for path in self._contents if path.rpartition("/")[0] == folder]

    def table(self, frame: DataFrame, sample: Sample | None = None, in_order: bool = False) -> Table:
        return super().table(frame, sample, in_order=len(self.entries) == 1)

    def load(
        self, kind: str, options: Mapping[str, Any] = {}, schema: StructType | None = None, only: Sequence[Entry] = ()
    ) -> DataFrame:
        """Spark's CSV and JSON readers also take records as strings, which the driver sends to the tasks."""
        if kind not in ("csv", "json", "text"):
            raise InputError(f"{self.first.path} is {kind.title()} in a zip archive; unzip it.")
        check_size(self.path, sum(entry.size for entry in self.entries))
        texts = (self.text(entry, options.get("encoding"), MOST_HELD) for entry in self.entries)
        records = [record for text in texts for record in _records(text, kind, options)]
        rows = self.spark.sparkContext.parallelize(records, 1 + sum(map(len, records)) // _TASK_BYTES)
        if kind == "text":
            return self.spark.createDataFrame(rows, "string")
        kept = {
            key: value for key, value in options.items() if key not in ("encoding", "header", "lineSep", "multiLine")
        }
        reader = self.spark.read.options(**kept)
        with explained(f"Cannot read {self.path}"):
            return reader.csv(rows, schema) if kind == "csv" else reader.json(rows, schema)  # type: ignore[arg-type]


def _records(text: str, kind: str, options: Mapping[str, Any]) -> Iterator[str]:
    lines = text.split("\n")
    if not options.get("multiLine"):
        yield from lines
    elif kind == "json":
        yield text
    else:
        escape = None if options["escape"] == '"' else options["escape"]
        reader, start = csv.reader(lines, delimiter=options["sep"], escapechar=escape, skipinitialspace=True), 0
        try:
            for _ in reader:
                yield "\n".join(lines[start : reader.line_num])
                start = reader.line_num
        except csv.Error as error:
            raise InputError(f"Line {start + 1} of the zipped table cannot be read ({error}); unzip it.") from None


def unzip(listing: Listing, layer: str | None) -> tuple[Held, str | None]:
    """The one table of each archive, and `layer` unless it was needed to choose that."""
    check_size(listing.path, sum(entry.size for entry in listing.entries))
    contents: dict[str, bytes] = {}
    tables, size, left = [], 0, layer
    for entry in listing.entries:
        try:
            with zipfile.ZipFile(io.BytesIO(listing.whole(entry))) as archive:
                members = [member for member in archive.infolist() if member.file_size]
                names = [member.filename for member in members if not _NO_TABLE.search(member.filename)]
                name = choose(names, layer if len(names) > 1 else None, entry.path, "files")
                left = None if len(names) > 1 else left
                stem = name.rpartition(".")[0]
                parts = (m for m in members if m.filename == name or (stem and m.filename.startswith(f"{stem}.")))
                for member in parts:
                    check_size(listing.path, size := size + member.file_size)
                    contents[f"{entry.path}/{member.filename}"] = archive.read(member)
        except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:  # The last is for passwords and rare methods.
            raise InputError(f"{entry.path} cannot be unpacked ({error}); fetch it again, or unzip it.") from None
        tables.append(f"{entry.path}/{name}")
    return Held(listing, contents, tables), left


def _unpacked(batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    return (pa.ipc.read_record_batch(data.as_buffer(), schema) for batch in batches for data in batch.column(0))


def frame_of(spark: SparkSession, table: pa.Table) -> tuple[DataFrame, Sample]:
    """An Arrow table as a frame in the same order, and its first values. Spark 3.5 takes no Arrow table directly."""
    # Spark has no type for a time of day.
    kinds = [pa.string() if pa.types.is_time(kind) or pa.types.is_null(kind) else kind for kind in table.schema.types]
    numbered = pa.schema((f"c{index}", kind) for index, kind in enumerate(kinds))
    schema = from_arrow_schema(numbered, prefer_timestamp_ntz=True)
    rows = table.rename_columns(numbered.names).cast(arrow_schema(schema)).combine_chunks()
    pieces = [
        (batch.serialize().to_pybytes(),) for batch in rows.to_batches(1 + len(rows) * _TASK_BYTES // (rows.nbytes + 1))
    ]
    packed = spark.createDataFrame(spark.sparkContext.parallelize(pieces, len(pieces) or 1), "data binary")
    frame = packed.mapInArrow(partial(_unpacked, schema=rows.schema), schema).toDF(*table.column_names)
    first = zip(table.column_names, rows.slice(0, SAMPLE_ROWS).columns, strict=True)
    return frame, {name: column.to_pylist() for name, column in first if not pa.types.is_nested(column.type)}
