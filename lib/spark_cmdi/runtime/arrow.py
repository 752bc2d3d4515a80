"""Spark's types as Arrow's, in the same way on every Spark."""

import inspect
from typing import Any

import pyarrow as pa
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DataType, StructType

# Up to Spark 4.1 an instant is in UTC without saying so. Later ones must be told.
_ZONE: dict[str, Any] = {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_type).parameters else {}


def arrow_type(kind: DataType) -> pa.DataType:
    return to_arrow_type(kind, **_ZONE)


def arrow_schema(schema: StructType) -> pa.Schema:
    return pa.schema(list(arrow_type(schema)))
