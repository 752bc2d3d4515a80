"""Numbers that stand for labels. They are hashes, which need no pass over the data and ignore its order."""

from pyspark.sql.types import (
    ArrayType,
    BooleanType,
    DecimalType,
    FractionalType,
    IntegralType,
    MapType,
    NumericType,
    StructType,
    UserDefinedType,
)

from spark_cmdi.errors import InputError
from spark_cmdi.io.read.columns import Field


def check_scalar(field: Field, option: str) -> Field:
    if isinstance(field.type, ArrayType | MapType | StructType | UserDefinedType):
        kind = field.type.simpleString()
        raise InputError(f"{option} names {field.name!r}, of type {kind}; give a column of single values.")
    return field


def category(field: Field) -> str:
    """SQL for a finite double that is equal where the values are. Numbers that a double holds stand for themselves."""
    check_scalar(field, "--features")
    hashed = f"double(shiftrightunsigned(xxhash64({field.sql}), 12) + {2**52}) * 4"  # Exact, and from 2^54 up.
    too_fine = isinstance(field.type, DecimalType) and field.type.precision > 15
    if too_fine or not isinstance(field.type, NumericType | BooleanType):
        return hashed
    return f"if(abs(double({field.sql})) < {2**53}, double({field.sql}) + 0, {hashed})"  # Adding 0 turns -0 into 0.


def label(field: Field, option: str) -> str:
    """SQL for a long that is equal where the labels are, and null for a missing label or -1."""
    sql = check_scalar(field, option).sql
    if isinstance(field.type, IntegralType):
        return f"nullif(bigint({sql}), -1)"
    if isinstance(field.type, FractionalType):
        return f"if({sql} != -1 AND NOT isnan({sql}), xxhash64({sql} + 0), NULL)"
    return f"if(trim(string({sql})) NOT IN ('', '-1', '-1.0'), xxhash64({sql}), NULL)"
