"""The two files of zones. Each is made from a table of `cluster`, `rows`, any other columns, and `geometry` as WKB.

Outer rings must run anticlockwise, and holes clockwise.
"""

import io
import json

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shapely

from spark_cmdi.report.plain import plain

BATCH = 4096  # The zones that are shapes at a time, which takes several times their bytes.
_TEXT = pa.large_string()


def geojson(table: pa.Table) -> bytes:
    """An RFC 7946 feature collection, a feature to a line, with the other columns as properties."""
    text = io.BytesIO()
    text.write(b'{"type":"FeatureCollection","features":[')
    for start in range(0, len(table), BATCH):
        text.write(b"," * bool(start))
        text.write(_features(table.slice(start, BATCH)))
    text.write(b"\n]}\n")
    return text.getvalue()


def _features(table: pa.Table) -> pa.Buffer:
    """With commas between them."""
    pieces: list[str | pa.Array] = ['\n{"type":"Feature","properties":{']
    for place, name in enumerate(table.drop_columns("geometry").column_names):
        pieces += ["," * bool(place) + json.dumps(name) + ":", _as_json(table[name].combine_chunks())]
    shapes = shapely.to_geojson(shapely.from_wkb(table["geometry"].to_numpy()))
    pieces += ['},"geometry":', pa.array(shapes, _TEXT), "},", ""]  # The last is what stands between the others.
    features = pc.binary_join_element_wise(*(pa.scalar(p, _TEXT) if isinstance(p, str) else p for p in pieces))
    return features.buffers()[2][: pc.sum(pc.binary_length(features)).as_py() - 1]


def _as_json(column: pa.Array) -> pa.Array:
    """Each value as JSON. A sum of money is a number to whoever colours a map by it."""
    column = column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column
    if pa.types.is_integer(column.type):
        return column.cast(_TEXT).fill_null("null")
    encode = json.JSONEncoder(separators=(",", ":")).encode
    values = map(plain, column.to_pylist())
    return pa.array([repr(value) if isinstance(value, float) else encode(value) for value in values], _TEXT)


def geoparquet(table: pa.Table) -> bytes:
    """A GeoParquet 1.1 file. With no `crs` given, the format means longitude and latitude on WGS 84."""
    column = {"encoding": "WKB", "geometry_types": ["Polygon", "MultiPolygon"]}
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({"geo": json.dumps(geo)}), sink)
    return sink.getvalue().to_pybytes()
