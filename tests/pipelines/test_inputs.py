"""From the command line to the labels, for inputs as they land."""

import json
import uuid

import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from pyspark.sql import functions as F

from spark_cmdi import CMDI
from spark_cmdi.cli import main
from spark_cmdi.io.read.listing import HEAD_BYTES
from tests.marks import needs_iceberg


@pytest.fixture(scope="module")
def city():
    rng = np.random.default_rng(0)
    places = (rng.normal(size=(3, 2)).repeat(40, axis=0) + rng.normal(size=(120, 2)) * 0.05 + (48, 11)).round(6)
    ids = ["007", "7", "Zoë 北京", *(f"p{index}" for index in range(117))]
    return pd.DataFrame({"id": ids, "big": 2**63 - 1 - np.arange(120), "lat": places[:, 0], "lon": places[:, 1]})


def labels(source, output, *options):
    assert main(["cluster", str(source), str(output), *options]) == 0
    return pd.read_parquet(output / "labels").sort_values("id", ignore_index=True)


def test_an_export_gives_the_labels_of_the_parquet_file_and_ids_come_back_as_given(spark, tmp_path, city):
    city.to_parquet(tmp_path / "city.parquet")
    text = "Stops of the city\n" + city.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "city.csv").write_bytes(text.encode("gb18030"))
    clean = labels(tmp_path / "city.parquet", tmp_path / "a")
    exported = labels(tmp_path / "city.csv", tmp_path / "b", "--encoding", "gb18030")
    assert clean[city.columns].equals(city.sort_values("id", ignore_index=True))
    assert clean.cell.nunique() > 1
    assert exported[["id", "cell", "cluster"]].equals(clean[["id", "cell", "cluster"]])


def test_a_view_with_lazily_made_ids_is_evaluated_once(spark, tmp_path, city):
    made = spark.sparkContext.accumulator(0)

    @F.udf
    def new_id():
        made.add(1)
        return str(uuid.uuid4())

    spark.createDataFrame(city).withColumn("id", new_id.asNondeterministic()()).createOrReplaceTempView("lazy")
    assert labels("lazy", tmp_path / "out", "--format", "table").id.nunique() == len(city)
    assert made.value == len(city)


def test_a_broken_row_deep_in_a_file_is_bad_input(spark, tmp_path, capsys):
    rows = f"{'x' * 999},48,11\n" * (HEAD_BYTES // 999)
    (tmp_path / "in.csv").write_text(f"name,lat,lon\n{rows}cut short,48\n")
    assert main(["cluster", str(tmp_path / "in.csv"), str(tmp_path / "out")]) == 2
    assert "does not have 3 fields: cut short,48" in capsys.readouterr().err
    assert not (tmp_path / "out" / "labels").exists()


def test_projected_points_get_zones_and_the_job_says_what_it_read(job, city, capsys):
    x, y = pyproj.Transformer.from_crs(4326, 25832, always_xy=True).transform(city.lon, city.lat)
    shapes = shapely.to_wkb(shapely.set_srid(shapely.points(x, y), 25832), hex=True, include_srid=True)
    city[["id"]].assign(the_geom=shapes).to_csv(source := job.folder / "in.csv", index=False)
    run = job("cluster", source, ...)
    assert "in.csv as CSV: points in 'the_geom' (ETRS89 / UTM zone 32N)." in capsys.readouterr().err
    zones = pd.read_parquet(run.path / "zones.parquet").set_index("cluster").geometry
    rows = run.labels.merge(city).query("cluster >= 0")
    assert shapely.contains_xy(shapely.from_wkb(zones[rows.cluster]), rows.lon, rows.lat).mean() > 0.95


def test_longitudes_from_0_to_360_are_the_same_places(city):
    east = np.c_[city.lat, (city.lon + 169.5).round(6)]
    model = CMDI(metric="haversine").fit(east)
    assert (east[:, 1] > 180).any() and model.summary_["invalid_rows"] == 0
    assert np.array_equal(model.labels_, CMDI(metric="haversine").fit(east - (0, 360) * (east > 180)).labels_)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"lon": "east"}, [], "(120 not_finite): column 'lon' holds 'east'."),
        ({"fare": 12.5}, ["--count", "fare"], "(120 bad_count): column 'fare' holds 12.5. --count takes whole"),
    ],
)
def test_unusable_rows_are_shown_by_column_and_value(job, city, change, options, message):
    refusal = job.refusal("cluster", city.assign(**change), ..., "--id", "id", *options)
    assert message in refusal and "--max-invalid" not in refusal


def test_groups_may_have_the_names_of_our_columns_and_match_in_another_type(job, city):
    names = ["volume", "rows", "centre", "geometry", "src", "change", "cluster", "a.b"]
    first = city.assign(**dict.fromkeys(names, np.arange(120) // 40 + 7))
    run = job("cluster", first, ..., "--by", ",".join(names))
    assert sorted(set(run.table("clusters").input_volume)) == [7, 8, 9]
    later = first[:80].astype(dict.fromkeys(names, float)).astype({"src": str})
    again = job("cluster", later, ..., "--by", ",".join(names), "--previous", run)
    assert again.labels.cluster.tolist() == run.labels.set_index("id").cluster[again.labels.id].tolist()
    assert set(again.table("changes").query("change == 'vanished'").volume) == {9.0}
    assert job("assign", run, later, ...).labels.cluster.tolist() == again.labels.cluster.tolist()
    others = first.assign(volume="none")
    assert "No --by group" in job.refusal("cluster", others, ..., "--by", ",".join(names), "--previous", run)


def test_categories_are_the_same_in_parquet_and_in_csv(job):
    rng = np.random.default_rng(0)
    kind = np.arange(150) % 3
    frame = pd.DataFrame({name: np.where(rng.random(150) < 0.8, kind, rng.integers(3, 9, 150)) for name in "abcd"})
    frame = frame.assign(id=np.arange(150), b=frame.b / 4, c="text " + frame.c.astype(str), e=kind > 0)
    frame.astype({"a": float}).to_csv(source := job.folder / "in.csv", index=False)
    options = "--features", "a,b,c,d,e", "--metric", "hamming"
    run = job("cluster", frame, ..., *options)
    later = job("cluster", source, ..., *options, "--previous", run).labels.astype({"id": int}).sort_values("id")
    assert run.labels.cluster.nunique() > 1
    assert run.labels.cluster.fillna(-1).tolist() == CMDI(metric="hamming").fit(frame[[*"abcde"]]).labels_.tolist()
    assert later[["cell", "cluster"]].to_numpy().tolist() == run.labels[["cell", "cluster"]].to_numpy().tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name"), [("delta", "nightly"), pytest.param("iceberg", "lake.maps.nightly", marks=needs_iceberg)]
)
def test_from_a_table_to_tables(lake, tmp_path, city, kind, name):
    city.to_parquet(tmp_path / "city.parquet")
    clean = labels(tmp_path / "city.parquet", tmp_path / "a")
    lake.read.parquet(str(tmp_path / "city.parquet")).writeTo(name).using(kind).create()
    assert labels(name, tmp_path / "b", "--format", "table", "--table", name, "--partition", "day=1").equals(clean)
    run_id = json.loads((tmp_path / "b" / "summary.json").read_text())["run_id"]
    written = lake.table(f"{name}_labels").toPandas().sort_values("id", ignore_index=True)
    assert written.equals(clean.assign(run_id=run_id, day="1"))
    assert lake.table(f"{name}_clusters").count() == clean.cluster[clean.cluster >= 0].nunique()
