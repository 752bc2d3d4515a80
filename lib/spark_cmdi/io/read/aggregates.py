"""The expressions of --aggregate, checked against the input before any work is done."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, NullType, StructField, StructType

from spark_cmdi.errors import InputError
from spark_cmdi.io.read.columns import Columns, Field
from spark_cmdi.io.read.numbers import decimal_mark, holds_numbers, parse
from spark_cmdi.io.sql import explained, quote
from spark_cmdi.runtime.arrow import arrow_type

# The columns that clusters/ or the zones can have of their own.
TAKEN = (
    "cluster", "rows", "volume", "cut", "di", "lat", "lon", "centre", "peak_lat", "peak_lon", "area", "weight",
    "start", "end", "exemplars", "geometry",
)  # fmt: skip
KEYS = "cmdi group", "cmdi cluster"
_NAMED = re.compile(r"(?P<body>.+?)\s*\bAS\s+(?:(?P<name>\w+)|`(?P<quoted>[^`]+)`)\s*", re.DOTALL | re.IGNORECASE)
_CODE = re.compile(r"0\d.*|\d{16,}")  # Digits that are not meant as a number, such as a postcode or a long id.


@dataclass(frozen=True)
class Aggregation:
    fields: tuple[Field, ...]  # The input's columns that the expressions use.
    readings: tuple[str, ...]  # SQL that gives each its name, and reads a text of numbers as numbers.
    expressions: Mapping[str, str]  # By the name of the result.
    types: Mapping[str, DataType]

    @property
    def schema(self) -> StructType:
        """Of the `fields`, under the names that `apply` expects."""
        return StructType([StructField(field.sql, field.type) for field in self.fields])

    def apply(self, rows: DataFrame) -> DataFrame:
        """From the `fields` and the KEYS: the keys, and the results as r0, r1, ..."""
        keys = list(map(quote, KEYS))
        # Inside another function, Spark refuses an expression that makes several rows or columns.
        results = [F.coalesce(F.expr(body)).alias(f"r{place}") for place, body in enumerate(self.expressions.values())]
        return rows.selectExpr(*self.readings, *keys).groupBy(*keys).agg(*results)


def _reading(source: Columns, field: Field, decimal: str | None) -> str:
    sample = source.first_values([field]) if field.is_text else {field.name: []}
    values = [value for value in sample[field.name] if value]
    numeric = holds_numbers(values) and not any(map(_CODE.fullmatch, values))
    return f"{parse(field.sql, decimal_mark(sample, decimal)) if numeric else field.sql} AS {quote(field.name)}"


def plan_aggregates(
    source: Columns, given: Sequence[str], by: Sequence[str], decimal: str | None
) -> Aggregation | None:
    if not given:
        return None
    words = " ".join(given).casefold().replace("``", "`")
    fields = tuple(f for f in source.fields if re.search(rf"(?<!\w){re.escape(f.name.casefold())}(?!\w)", words))
    readings = tuple(_reading(source, field, decimal) for field in fields)
    rows, expressions, types = source.frame.withColumns(dict.fromkeys(KEYS, F.lit(0))), dict[str, str](), {}
    for text in given:
        if not (found := _NAMED.fullmatch(text)):
            raise InputError(f"--aggregate {text!r} has no name; end it with one, as in 'sum(fare) AS revenue'.")
        name = found["name"] or found["quoted"]
        if name.casefold() in {other.casefold() for other in (*TAKEN, *by, *expressions)}:
            raise InputError(f"--aggregate {text!r} has a name that clusters/ has already; choose another.")
        # With all of the columns, Spark's message suggests the one that was meant.
        every = tuple(f"{field.sql} AS {quote(field.name)}" for field in source.fields if field not in fields)
        with explained(f"--aggregate {text!r} is not an aggregate of the columns"):
            Aggregation(fields, readings + every, {name: found["body"]}, {}).apply(rows)
            kind = Aggregation(fields, readings, {name: found["body"]}, {}).apply(rows).schema["r0"].dataType
        if not _is_storable(kind):
            raise InputError(f"--aggregate {text!r} gives {kind.simpleString()}; cast it to a number or a string.")
        expressions[name], types[name] = found["body"], kind
    return Aggregation(fields, readings, expressions, types)


def _is_storable(kind: DataType) -> bool:
    try:
        arrow_type(kind)
    except TypeError:
        return False
    return not isinstance(kind, NullType)
