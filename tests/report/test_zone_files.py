import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from spark_cmdi.report.zones import geojson, geoparquet

HOLED = shapely.orient_polygons(shapely.box(0, 0, 4, 4).difference(shapely.box(1, 1, 2, 2 + 1e-12)))
TABLE = pa.table(
    {
        "cluster": [3, 9],
        "rows": [10, 2**40],
        "day": [datetime.date(2024, 5, 1), None],
        'a "b"': [float("nan"), 0.5],
        "geometry": [HOLED.wkb, shapely.MultiPolygon([shapely.box(5, 5, 6, 6), shapely.box(7, 7, 8, 8)]).wkb],
    }
)


def test_geojson_is_strict_and_exact(monkeypatch):
    whole = geojson(TABLE)
    monkeypatch.setattr("spark_cmdi.report.zones.BATCH", 1)
    assert geojson(TABLE) == whole
    first, second = json.loads(whole)["features"]
    assert first["properties"] == {"cluster": 3, "rows": 10, "day": "2024-05-01", 'a "b"': "nan"}
    assert second["properties"] == {"cluster": 9, "rows": 2**40, "day": None, 'a "b"': 0.5}
    shape = shapely.geometry.shape(first["geometry"])
    assert shape.equals_exact(HOLED, 0)


def test_geojson_of_no_clusters():
    assert json.loads(geojson(TABLE[:0])) == {"type": "FeatureCollection", "features": []}


def test_geoparquet_keeps_types_and_names_its_geometry():
    table = pq.read_table(pa.BufferReader(geoparquet(TABLE)))
    geo = json.loads(table.schema.metadata[b"geo"])
    assert geo["columns"][geo["primary_column"]]["encoding"] == "WKB"
    assert table.select(["day", "geometry"]).equals(TABLE.select(["day", "geometry"]))
