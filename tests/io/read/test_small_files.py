"""The files that the driver reads whole: zip archives, NumPy arrays, and those of GIS and office programs."""

import json
import zipfile

import numpy as np
import pyarrow as pa
import pyogrio.raw
import pytest
import shapely

from spark_cmdi.errors import InputError
from spark_cmdi.io.read.archives import frame_of
from spark_cmdi.io.read.listing import MOST_HELD
from tests.io.read.reading import coordinates, read

PLACES = [(0, 15), (0, 15)]
STOPS = 'Stops\r\nid,name,lat,lon\r\n007,"North\r\nside",1.5,2.5\r\n7,South,,\r\n'


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def layer(path, shapes, crs="EPSG:4326", kind="Point", **options):
    options["driver"] = "KML" if path.suffix == ".kml" else None
    names = np.array(["é"] * len(shapes), object)
    pyogrio.raw.write(path, shapely.to_wkb(shapes), [names], ["name"], geometry_type=kind, crs=crs, **options)
    return path


def test_one_table_in_a_zip(spark, tmp_path, store):
    zipped(tmp_path / "in.zip", {"readme.txt": "Hello", "__MACOSX/._stops.csv": "x", "data/stops.csv": STOPS})
    rows = read(spark, f"{store}/in.zip").frame.collect()
    assert list(map(tuple, rows)) == [("007", "North\nside", "1.5", "2.5"), ("7", "South", None, None)]


def test_several_tables_in_a_zip_need_a_choice(spark, tmp_path):
    path = zipped(tmp_path / "in.zip", {"stops.txt": STOPS, "docks.json": json.dumps([{"lat": 1, "lon": 2}], indent=1)})
    with pytest.raises(InputError, match=r"'stops\.txt', 'docks\.json'; choose one of them with --layer"):
        read(spark, path)
    assert coordinates(read(spark, path, layer="docks")) == (True, [(1, 2)])


def test_what_is_too_large_for_the_driver_is_refused_unread(spark, tmp_path):
    with open(tmp_path / "in.npy", "wb") as file:
        file.write(b"\x93NUMPY")
        file.truncate(MOST_HELD + 1)
    with pytest.raises(InputError, match=r"over 256 MB.*Parquet"):
        read(spark, tmp_path / "in.npy")


def test_a_held_time_with_a_zone_keeps_its_instant(spark):
    frame, _ = frame_of(spark, pa.table({"at": pa.array([86_400], pa.timestamp("s", "Europe/Oslo"))}))
    assert frame.selectExpr("unix_seconds(at)").first()[0] == 86_400


def test_a_numpy_matrix_is_a_vector_for_each_row(spark, tmp_path):
    x = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    np.save(tmp_path / "in.npy", x)
    assert coordinates(read(spark, tmp_path / "in.npy", where="id = 1")) == (False, [(3, 4, 5)])
    np.save(tmp_path / "in.npy", np.array([{}]))
    with pytest.raises(InputError, match="matrix of numbers"):
        read(spark, tmp_path / "in.npy")


@pytest.mark.parametrize("ending", ["shp", "gpkg", "fgb", "gpx", "kml"])
def test_gis_formats(spark, tmp_path, ending):
    system, xy = ("EPSG:4326", (15, 0)) if ending in ("gpx", "kml") else ("EPSG:32633", (5e5, 0))
    table = read(spark, layer(tmp_path / f"in.{ending}", shapely.points([xy] * 2), system), where="name = 'é'")
    assert coordinates(table) == (True, [pytest.approx(place) for place in PLACES])


def test_a_shapefile_in_a_folder_or_a_zip_and_its_other_parts(spark, tmp_path):
    (folder := tmp_path / "in").mkdir()
    path = layer(folder / "a.shp", [shapely.MultiPoint([(5e5, 0)])] * 2, "EPSG:32633", "MultiPoint")
    archive = zipped(tmp_path / "in.zip", {f"in/{part.name}": part.read_bytes() for part in folder.iterdir()})
    for source in (folder, archive):
        assert coordinates(read(spark, source)) == (True, [pytest.approx(place) for place in PLACES])
    before = read(spark, path).identity
    path.with_suffix(".prj").unlink()
    assert read(spark, path).identity != before
    path.with_suffix(".dbf").unlink()
    with pytest.raises(InputError, match=r"lacks its \.dbf"):
        read(spark, path)


def test_the_layer_of_points_is_found_and_polygons_are_refused(spark, tmp_path):
    path = layer(tmp_path / "in.gpkg", [shapely.box(0, 0, 1, 1)], kind="Polygon", layer="areas")
    layer(path, [shapely.Point(15, 0)], layer="stops")
    assert read(spark, path).sample["geometry"] == [shapely.Point(15, 0).wkb]
    with pytest.raises(InputError, match=r"holds Polygon .* centroid"):
        coordinates(read(spark, path, layer="areas"))


def test_a_sheet_with_a_title(spark, tmp_path):
    cells = {"Stops": [None, "id", "007"], " ": [None, "lat", "1.5"], "  ": [None, "lon", "2.5"]}
    pyogrio.write_arrow(pa.table(cells), tmp_path / "in.xlsx")
    table = read(spark, tmp_path / "in.xlsx", where="id = '007'")
    assert (table.frame.columns, coordinates(table)) == (["id", "lat", "lon"], (True, [(1.5, 2.5)]))
