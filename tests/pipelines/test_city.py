"""Hot spots, territories, aggregates and times, through the commands."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely

from spark_cmdi import CMDI
from tests.samples import crowds, town

RANDOM = np.random.default_rng(0)
TRIPS = pd.concat([town(1500).assign(city="a"), town(1500, seed=1).assign(city="b")], ignore_index=True).assign(
    id=range(3000), fare=RANDOM.lognormal(2, 0.5, 3000).round(2),
    at=np.datetime64("2026-05-01", "us") + RANDOM.integers(0, 86_400, 3000).astype("timedelta64[s]"),
)  # fmt: skip
TERRITORIES = "--clusters", "5", "--balance", "0.02"
SUMS = "--aggregate", "sum(fare) AS revenue", "--aggregate", "count_if(hour(at) < 10) as `before ten`"
TABLE = "--table", "city_zones", "--table-format", "parquet", "--partition"


@pytest.fixture(scope="module")
def territories(shared_job):
    options = "--by", "city", "--weight", "fare", "--keep", "id,fare", "--block-size", "600"
    return shared_job("cluster", shared_job.save(TRIPS, files=2), ..., *options, *TERRITORIES, *SUMS, *TABLE, "day=1")


def test_territories_of_each_city_with_their_sums(territories):
    rows = TRIPS.assign(cluster=territories.labels.cluster, early=TRIPS["at"].dt.hour < 10)
    table, expected = territories.table("clusters").set_index("cluster").sort_index(), rows.groupby("cluster")
    assert list(table.city) == ["a"] * 5 + ["b"] * 5 and list(territories.labels)[:4] == ["id", "fare", "city", "cell"]
    assert np.allclose(table.weight, expected.fare.sum()) and np.allclose(table.revenue, table.weight)
    assert np.array_equal(table["before ten"], expected.early.sum())
    assert (abs(table.weight / table.groupby("city").weight.transform("mean") - 1) <= 0.02).all()
    alone = CMDI(n_clusters=5, balance=0.02, lat="lat", lon="lon", block_size=600)
    assert np.array_equal(alone.fit(TRIPS[1500:], weight=TRIPS.fare[1500:]).labels_ + 5, rows.cluster[1500:])
    features = json.loads((territories.path / "zones.geojson").read_bytes())["features"]
    zones = pd.DataFrame(feature["properties"] for feature in features).set_index("cluster")
    assert list(zones) == ["city", "rows", "area", "weight", "revenue", "before ten"]
    pd.testing.assert_frame_equal(zones, table[list(zones)])
    shapes = np.array([shapely.geometry.shape(feature["geometry"]) for feature in features])
    assert shapely.intersects_xy(shapes[rows.cluster], rows.lon, rows.lat).all()


def test_cut_assign_previous_and_tables_take_divided_levels(job, spark, territories):
    options = "--max-radius", "400", "--top", "3", "--aggregate", "max(fare) AS dearest", *TABLE, "day=2"
    spots, table = job("cut", territories, ..., *options), spark.table("city_zones_clusters").toPandas()
    for day, run, names in (("1", territories, ["weight", "before ten"]), ("2", spots, ["area", "dearest"])):
        rows = table[table.day == day].sort_values("cluster"), run.table("clusters").sort_values("cluster")
        assert np.array_equal(*(some[names] for some in rows))
    fresh = CMDI(max_radius=400, top=3, lat="lat", lon="lon", block_size=600).fit(
        TRIPS[:1500], weight=TRIPS.fare[:1500]
    )
    assert np.array_equal(spots.labels.cluster[:1500], fresh.labels_)
    assert np.allclose(spots.labels.strength[:1500], fresh.strengths_)
    dearest = TRIPS.fare.groupby(spots.labels.cluster).max().loc[0:]
    assert np.array_equal(spots.table("clusters").sort_values("cluster").dearest, dearest)
    assert job("assign", spots, TRIPS, ...).labels.cluster.equals(spots.labels.cluster)
    again = job("cut", spots, ..., *TERRITORIES, "--previous", territories)
    assert again.labels.equals(territories.labels) and again.summary["drift"]["kept_share"] == 1
    assert "only the columns that the run copied" in job.refusal("cut", spots, ..., *SUMS)
    assert "weighed by: fare" in job.refusal("cut", spots, ..., "--weight", "id")


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("sum(fare)", "has no name"),
        ("sum(fair) AS x", "`fare`"),
        ("fare AS x", "is not an aggregate"),
        ("sum(fare AS x", "is not an aggregate"),
        ("explode(collect_list(fare)) AS x", "is not an aggregate"),
        ("sum(fare) AS Rows", "has already"),
        ("max(NULL) AS x", "gives void"),
    ],
)
def test_a_bad_aggregate_is_refused_before_any_work(job, spark, expression, message):
    source = job.save(TRIPS)
    assert message in job.refusal("cluster", source, ..., "--aggregate", expression)


def test_times_and_numbers_in_a_csv_file(job):
    rows = crowds(1200, venues=2, evenings=2).assign(fare=np.arange(1200) % 120 / 4)
    rows = rows.assign(at=rows["at"].dt.floor("s"))
    text = rows.assign(at=rows["at"].dt.strftime("%m/%d/%Y %H:%M:%S").mask(rows.id == 5, "never"))
    text.to_csv(source := job.folder / "visits.csv", index=False)
    aggregates = "--aggregate", "max(fare) AS dearest", "--aggregate", "max(timestamp_seconds(fare)) AS latest"
    run = job("cluster", source, ..., "--time", "at", "--time-scale", "10", *aggregates)
    assert run.table("clusters").latest.nunique() > 1
    labels = run.labels.astype({"id": int}).sort_values("id", ignore_index=True)
    assert run.summary["invalid"] == {"bad_time": 1} and labels.status[5] == "bad_time"
    expected = rows.groupby(labels.cluster).agg(start=("at", "min"), end=("at", "max"), dearest=("fare", "max")).loc[0:]
    assert len(expected) == 4 and np.array_equal(run.table("clusters").sort_values("cluster")[list(expected)], expected)
    # The same moments, as instants.
    assigned = job("assign", run, rows.assign(at=rows["at"].dt.tz_localize("UTC")), ...).labels
    assert (assigned.cluster == labels.cluster).drop(5).all()


@pytest.mark.slow
def test_aggregates_of_no_column_and_one_that_fails_on_a_value(job):
    table = job("cluster", TRIPS, ..., "--aggregate", "count(*) AS n", "--top", "2").table("clusters")
    assert len(table) == 2 and table.n.equals(table.rows)
    ansi = "--conf", "spark.sql.ansi.enabled=true"
    assert "failed on a value" in job.refusal("cluster", TRIPS, ..., "--aggregate", "sum(int(city)) AS n", *ansi)


def test_spark_ml_takes_weights_and_times(spark):
    from spark_cmdi.ml import CMDI as SparkCMDI

    rows = crowds(1200, venues=2, evenings=2).assign(fare=TRIPS.fare)
    frame, columns = spark.createDataFrame(rows), {"lat": "lat", "lon": "lon"}
    for params, options in (
        ({"clusters": 4, "balance": 0.02}, {"n_clusters": 4, "balance": 0.02}),
        (
            {"timeCol": "at", "timeScale": 10, "maxRadius": 300, "top": 3},
            {"time": "at", "time_scale": 10, "max_radius": 300, "top": 3},
        ),
    ):
        model = SparkCMDI(latCol="lat", lonCol="lon", weightCol="fare", **params).fit(frame)
        expected = CMDI(**columns, **options).fit(rows, weight=rows.fare)
        assert np.array_equal(model.transform(frame).toPandas().sort_values("id").prediction, expected.labels_)
        assert np.allclose(model.clusters_.toPandas().sort_values("cluster").weight, expected.clusters_.weight)
