"""Parquet and GeoParquet. The driver reads one footer itself, which saves the Spark job that would fetch it."""

import json
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_cmdi.errors import InputError
from spark_cmdi.io.read.geometry import SPACE
from spark_cmdi.io.read.listing import Listing, Table
from spark_cmdi.io.sql import quote

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

MAGIC = b"PAR1"
_PLAIN: dict[str, T.DataType] = {
    "bool": T.BooleanType(), "int8": T.ByteType(), "int16": T.ShortType(), "int32": T.IntegerType(),
    "int64": T.LongType(), "float": T.FloatType(), "double": T.DoubleType(), "date32[day]": T.DateType(),
    "string": T.StringType(), "large_string": T.StringType(),
}  # fmt: skip


def _footer(listing: Listing) -> "pq.FileMetaData":
    import pyarrow as pa
    import pyarrow.parquet as pq

    path, size = listing.first.path, listing.first.size
    try:
        length = int.from_bytes(listing.files.read(path, 4, max(size - 8, 0)), "little") + 8
        return pq.read_metadata(
            pa.BufferReader(listing.files.read(path, offset=size - length if length < size else size))
        )
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file. Fetch it again, or give its --format.") from error


def _known_schema(footer: "pq.FileMetaData", arrow: "pa.Schema") -> T.StructType | None:
    """The schema that Spark would find, where that is certain."""
    import pyarrow as pa

    written = (footer.metadata or {}).get(b"org.apache.spark.sql.parquet.row.metadata")
    if written and b'"udt"' not in written:  # Loading a user-defined type would import what the file names.
        return T.StructType.fromJson(json.loads(written))
    schema = T.StructType()
    for item in arrow:
        nested = pa.types.is_list(item.type) or pa.types.is_fixed_size_list(item.type)
        kind = _PLAIN.get(str(item.type.value_type if nested else item.type))
        if kind is None:
            return None
        schema.add(item.name, T.ArrayType(kind) if nested else kind)
    return schema


def _nanosecond_columns(footer: "pq.FileMetaData") -> dict[str, str]:
    """Timestamps as pandas writes them, which Spark reads only as longs, and the SQL type that each should have."""
    kinds = {column.path: json.loads(column.logical_type.to_json()) for column in footer.schema}
    return {
        name: "TIMESTAMP" if kind["isAdjustedToUTC"] else "TIMESTAMP_NTZ"
        for name, kind in kinds.items()
        if kind.get("Type") == "Timestamp" and kind["timeUnit"] == "nanoseconds"
    }


def _mark_geometry(frame: DataFrame, geo: bytes) -> DataFrame:
    declared = json.loads(geo)
    name = declared.get("primary_column")
    if name not in frame.columns:
        return frame
    # No crs means longitude and latitude; a null one, that nobody knows.
    crs = declared["columns"][name].get("crs", {"type": "GeographicCRS"})
    text = json.dumps(crs)
    degrees = ("GeographicCRS" in text or "GEOGCRS" in text) and not ("ProjectedCRS" in text or "PROJCRS" in text)
    return frame.withMetadata(name, {SPACE: "degrees" if degrees else "plane"})


def read_parquet(listing: Listing) -> Table:
    footer = _footer(listing)
    nanoseconds = _nanosecond_columns(footer)
    if nanoseconds:
        listing.spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")  # Read when the scan runs.
    frame = listing.load(listing.spark.read.format("parquet"), _known_schema(footer, footer.schema.to_arrow_schema()))
    if nanoseconds:
        epoch = {"TIMESTAMP": "timestamp_micros(0)", "TIMESTAMP_NTZ": "TIMESTAMP_NTZ '1970-01-01'"}
        names = frame.columns
        times = {
            n: f"{epoch[kind]} + INTERVAL '0.000001' SECOND * ({quote(n)} div 1000)" for n, kind in nanoseconds.items()
        }
        frame = frame.selectExpr(*(times.get(name, quote(name)) for name in names)).toDF(*names)
    geo = (footer.metadata or {}).get(b"geo")
    return listing.table(_mark_geometry(frame, geo) if geo else frame)
