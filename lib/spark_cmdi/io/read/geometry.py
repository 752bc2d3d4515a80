"""Coordinates out of point geometries: WKB, WKT, GeoJSON and GeoArrow. All in SQL, so that no row visits Python."""

from collections import Counter
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql.types import BinaryType, StructType

from spark_cmdi.errors import InputError
from spark_cmdi.io.read.columns import SAMPLE_ROWS, Columns, Field, fold
from spark_cmdi.io.read.numbers import NAN

SPACE = "cmdi.space"
"""The key in a column's metadata by which a reader marks a geometry: "degrees", or "plane" for a projected one."""

_NAMES = ("geometry", "geom", "the_geom", "wkb_geometry", "wkb", "wkt")
_KINDS = ("Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection")


class Shape(NamedTuple):
    """SQL for a geometry's kind in capitals, and for its x and y, which mean something only for a POINT."""

    kind: str
    x: str
    y: str
    steps: tuple[tuple[str, ...], ...] = ()  # Columns to add first, so that each is computed once.


def _wkb(sql: str) -> Shape:
    def integer(data: str) -> str:
        backwards = f"encode(reverse(decode({data}, 'ISO-8859-1')), 'ISO-8859-1')"
        return f"try_cast(conv(hex(if(substr({sql}, 1, 1) = X'01', {backwards}, {data})), 16, -10) AS BIGINT)"

    def double(bits: str) -> str:
        # Spark cannot reinterpret bits, but each factor of IEEE 754's formula is exact.
        exponent = f"(shiftright({bits}, 52) & 2047)"
        mantissa = f"(({bits} & {2**52 - 1}) + if({exponent} = 0, 0, {2**52}))"
        value = f"if({bits} < 0, -1, 1) * {mantissa} * pow(2, greatest({exponent}, 1) - 1075)"
        return f"if({exponent} < 2047 AND length({sql}) >= 21, {value}, NULL)"

    # In the code for the kind, ISO adds thousands for Z and M; PostGIS sets high bits, one for an SRID before x.
    code = integer(f"substr({sql}, 2, 4)")
    x, y = (integer(f"substr({sql}, {start} + if((code & {1 << 29}) = 0, 0, 4), 8)") for start in (6, 14))
    kinds = " ".join(f"WHEN {index} THEN '{kind.upper()}'" for index, kind in enumerate(_KINDS, 1))
    steps = ((f"{code} AS code",), (f"{x} AS x_bits", f"{y} AS y_bits"))
    return Shape(f"CASE (code & 65535) % 1000 {kinds} END", double("x_bits"), double("y_bits"), steps)


def _wkt(sql: str) -> Shape:
    x, y = (rf"try_cast(regexp_extract({sql}, r'\(\s*(\S+)\s+([^\s)]+)', {group}) AS DOUBLE)" for group in (1, 2))
    return Shape(rf"upper(regexp_extract({sql}, r'^(?:SRID=\d+;)?\s*([A-Za-z]*)', 1))", x, y)


def shape(field: Field) -> Shape | None:
    """How to read `field` as a geometry, if its type allows it."""
    if isinstance(field.type, BinaryType):
        return _wkb(field.sql)
    if field.is_text:
        return _wkt(field.sql) if fold(field.name) in _NAMES else None
    inner = set(field.type.names) if isinstance(field.type, StructType) else set()
    if {"type", "coordinates"} <= inner:
        # Through text, because a file that mixes kinds of geometry nests its coordinates to different depths.
        x, y = (f"try_cast(string(get({field.sql}.coordinates, {index})) AS DOUBLE)" for index in (0, 1))
        return Shape(f"upper({field.sql}.type)", x, y)
    return Shape("'POINT'", f"double({field.sql}.x)", f"double({field.sql}.y)") if {"x", "y"} <= inner else None


def find_geometry(columns: Columns) -> Field | None:
    """The column that the file declares as its geometry, or else one with a geometry's usual name."""
    declared = [field for field, item in zip(columns.fields, columns.schema, strict=True) if SPACE in item.metadata]
    named = [field for field in columns.fields if fold(field.name) in _NAMES and shape(field)]
    return next(iter(declared + named), None)


def in_degrees(columns: Columns, field: Field) -> bool:
    return not any(item.name == field.name and item.metadata.get(SPACE) == "plane" for item in columns.schema)


def coordinates(columns: Columns, field: Field) -> tuple[DataFrame, list[str]]:
    """A frame, and SQL for x and y in it: null for no geometry, NaN for an empty point or a stray other shape."""
    found = shape(field)
    kind = field.type.simpleString()
    if found:
        frame = columns.frame
        for step in found.steps:
            frame = frame.selectExpr("*", *step)
        first = frame.where(f"{field.sql} IS NOT NULL").selectExpr(found.kind).take(SAMPLE_ROWS)
        kinds = Counter(row[0] for row in first)
        if 2 * kinds["POINT"] >= len(first):
            values = (f"coalesce(if({found.kind} = 'POINT', {value}, NULL), {NAN})" for value in (found.x, found.y))
            return frame, [f"if({field.sql} IS NULL, NULL, {value})" for value in values]
        del kinds["POINT"]
        kind = {name.upper(): name for name in _KINDS}.get(kinds.most_common(1)[0][0], "unreadable")
    raise InputError(
        f"Column {field.name!r} holds {kind} geometries, and only points can be clustered, not lines or polygons. "
        "Reduce each shape to a point, such as its centroid, or name other columns with --lat and --lon."
    )
