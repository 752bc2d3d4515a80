"""Parquet and GeoParquet. The driver reads footers itself, which saves the Spark job that would fetch one."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from spark_cmdi.errors import InputError
from spark_cmdi.io.read.geometry import declare, one_system
from spark_cmdi.io.read.listing import Listing, Table
from spark_cmdi.io.read.parquet_types import SHAPES, is_foreign, logical_types, translate
from spark_cmdi.io.sql import explained, quote
from spark_cmdi.runtime.files import Entry
from spark_cmdi.settings import Source
from spark_cmdi.stages.shapes import UNKNOWN

FEW_FILES = 200  # Up to this many, the driver reads all footers. Of more, it first lets the executors compare them.
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_NANOSECONDS = "spark.sql.legacy.parquet.nanosAsLong"
_PLAIN: dict[str, T.DataType] = {
    "bool": T.BooleanType(), "int8": T.ByteType(), "int16": T.ShortType(), "int32": T.IntegerType(),
    "int64": T.LongType(), "float": T.FloatType(), "double": T.DoubleType(), "date32[day]": T.DateType(),
    "string": T.StringType(), "large_string": T.StringType(),
}  # fmt: skip


def _footer(listing: Listing, entry: Entry) -> pq.FileMetaData:
    path, size = entry.path, entry.size
    try:
        length = int.from_bytes(listing.stored(entry, 4, max(size - 8, 0)), "little") + 8
        return pq.read_metadata(
            pa.BufferReader(listing.stored(entry, length, size - length if length < size else size))
        )
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file. Fetch it again, or give its --format. If it has Parquet's own "
            "geometry type, install pyarrow 21 or later."
        ) from error


def _known_schema(footer: pq.FileMetaData) -> T.StructType | None:
    """The schema that Spark would find, where that is certain."""
    arrow = footer.schema.to_arrow_schema()
    written = (footer.metadata or {}).get(_SPARK_SCHEMA)
    if written and b'"udt"' in written:  # Loading a user-defined type here would import what the file names.
        return None
    if written and [item["name"] for item in json.loads(written)["fields"]] == arrow.names:
        return T.StructType.fromJson(json.loads(written))
    schema = T.StructType()
    for item in arrow:
        nested = pa.types.is_list(item.type) or pa.types.is_fixed_size_list(item.type)
        kind = _PLAIN.get(str(item.type.value_type if nested else item.type))
        if kind is None:
            return None
        schema.add(item.name, T.ArrayType(kind) if nested else kind)
    return schema


def _geometry(footer: pq.FileMetaData) -> tuple[str, str | None] | None:
    """The file's geometry column and its system. No system means longitude and latitude."""
    facts = footer.metadata or {}
    declared = json.loads(facts.get(b"geo", "{}"))
    if (name := declared.get("primary_column")) in footer.schema.to_arrow_schema().names:
        system = declared["columns"][name].get("crs", "")
        return name, UNKNOWN if system is None else system if isinstance(system, str) else json.dumps(system)
    for column, kind in zip(footer.schema, logical_types(footer), strict=True):
        if kind["Type"] in SHAPES and column.path == column.name:
            system = kind.get("crs") or ""
            system = system if isinstance(system, str) else json.dumps(system)
            scheme, _, rest = system.partition(":")
            named = {
                "srid": rest.lstrip("0"),
                "projjson": facts.get(rest.encode(), b"").decode() or rest,
            }
            return column.name, named.get(scheme, system)
    return None


def _has_old_calendar(footer: pq.FileMetaData) -> bool:
    """Spark 2 used the Julian calendar before 1582. Spark allows for that only if a file names its version."""
    facts = footer.metadata or {}
    return _SPARK_SCHEMA in facts and b"org.apache.spark.version" not in facts and "parquet-mr" in footer.created_by


class _Alike(NamedTuple):
    """Files that one scan can read, and the footer of the first."""

    footer: pq.FileMetaData
    entries: list[Entry]


def _footers(listing: Listing, entries: list[Entry]) -> Iterator[tuple[Entry, pq.FileMetaData]]:
    with ThreadPoolExecutor(16) as pool:
        for start in range(0, len(entries), FEW_FILES):  # A few at a time, since a footer can take megabytes.
            some = entries[start : start + FEW_FILES]
            yield from zip(some, pool.map(partial(_footer, listing), some), strict=True)


def _all_like_the_first(listing: Listing, footer: pq.FileMetaData) -> bool:
    """For many files. Only times and geometries can differ without Spark's scan noticing."""
    if not any(kind["Type"] == "Timestamp" for kind in logical_types(footer)):
        return not _geometry(footer)
    listing.spark.conf.set(_NANOSECONDS, "true")
    try:
        return listing.load("parquet", {"mergeSchema": True}).schema == listing.load("parquet").schema
    except (Py4JJavaError, PySparkException, InputError):
        return False


def _kinds_of_file(listing: Listing) -> list[_Alike]:
    """Spark reads all files by the schema of one, and would take microseconds for nanoseconds without a word."""
    if len(listing.entries) > FEW_FILES and _all_like_the_first(listing, footer := _footer(listing, listing.first)):
        return [_Alike(footer, listing.entries)]
    kinds: dict[Any, _Alike] = {}
    for entry, footer in _footers(listing, listing.entries):
        columns = [(column.path, column.physical_type, str(column.logical_type)) for column in footer.schema]
        key = (*columns, _geometry(footer), _has_old_calendar(footer))
        kinds.setdefault(key, _Alike(footer, [])).entries.append(entry)
    return list(kinds.values())


def _allow_foreign_types(spark: SparkSession, footer: pq.FileMetaData, path: str) -> None:
    """The settings are read when the scan runs, so they have to stay until the job ends."""
    spark.conf.set(_NANOSECONDS, "true")
    kinds = {kind["Type"] for kind in logical_types(footer) if is_foreign(kind)}
    if kinds & set(SHAPES) and spark.version < "4.1":
        raise InputError(
            f"{path} has Parquet's own geometry type, which Spark {spark.version} cannot read. "
            "Use Spark 4.1 or newer, or save the file as GeoParquet 1.1."
        )
    if kinds - {"Timestamp"}:  # Only the reader that goes row by row takes such columns as plain bytes or numbers.
        spark.conf.set("spark.sql.parquet.enableVectorizedReader", "false")


def _read_alike(listing: Listing, files: _Alike) -> DataFrame:
    footer, old = files.footer, _has_old_calendar(files.footer)
    options = {
        "datetimeRebaseMode": "LEGACY" if old else "CORRECTED",
        "int96RebaseMode": "LEGACY" if old else "CORRECTED",
    }
    only = files.entries if len(files.entries) < len(listing.entries) else []
    if not any(map(is_foreign, logical_types(footer))):
        return listing.load("parquet", options, _known_schema(footer), only)
    _allow_foreign_types(listing.spark, footer, files.entries[0].path)
    schema, converted = translate(footer, files.entries[0].path)
    frame = listing.load("parquet", options, schema, only)
    return frame.selectExpr(*(converted.get(name, quote(name)) for name in frame.columns)).toDF(*frame.columns)


def read_parquet(listing: Listing, source: Source, edges: bool) -> Table:
    kinds = _kinds_of_file(listing)
    frames = [_read_alike(listing, files) for files in kinds]
    with explained(f"The files of {listing.path} have unlike columns"):
        frame = reduce(lambda some, more: some.unionByName(more, allowMissingColumns=True), frames)
    if declared := [found for files in kinds if (found := _geometry(files.footer))]:
        frame = declare(frame, declared[0][0], one_system([system for _, system in declared], listing.path))
    return listing.table(frame)
