import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import shapely

from spark_cmdi import CMDI
from spark_cmdi.cli import main
from spark_cmdi.engines.spark.sessions import OLD_DATES
from spark_cmdi.pipelines.outcome import outcome
from tests.reference.graphs import all_distances, assert_exact, figures
from tests.samples import blobs, lattice, town

LABELS = ["cell", "cluster"]


def points(lat, lon):
    return pd.DataFrame({"lat": lat, "lon": lon}).rename_axis("id").reset_index()


@pytest.fixture(scope="module")
def frame():
    return town(1500).round(4)


@pytest.fixture(scope="module")
def run(shared_job, frame):
    return shared_job("cluster", frame, ..., "--block-size", 400)


@pytest.fixture(scope="module")
def graph(shared_job, frame):
    return shared_job("graph", frame, ..., "--id", "id", "--block-size", 400)


def test_an_approximate_run_has_the_estimators_labels_and_assigns_them_again(job, monkeypatch):
    monkeypatch.setattr("spark_cmdi.engines.spark.engine.LARGE_BYTES", 0)
    x = blobs(2000, 41, 8)[0].astype(np.float32)
    frame = pd.DataFrame({"id": range(len(x)), "x": list(x)})
    options = "--features", "x", "--metric", "cosine", "--approximate", "--block-size", 700
    run = job("cluster", job.save(frame.sample(frac=1, random_state=0), files=3), ..., *options)
    model = CMDI(metric="cosine", approximate=True, block_size=700).fit(x)
    assert run.labels.cluster.tolist() == model.labels_.tolist() and run.summary["recall"] == model.summary_["recall"]
    assert job("assign", run, frame, ...).labels.cell.tolist() == run.labels.cell.tolist()


def test_graph_is_exact_and_names_a_site_by_its_smallest_id(frame, graph):
    sites, edges = frame.drop_duplicates(["lat", "lon"]), graph.table("edges")
    place = pd.Series(range(len(sites)), sites.id)
    edges = edges.assign(src=place[edges.src].to_numpy(), dst=place[edges.dst].to_numpy())
    assert len(sites) < len(frame)
    assert_exact(edges, all_distances(sites[["lat", "lon"]].to_numpy(), "haversine"), 10)


def test_figures_equal_a_slow_recomputation_and_score(job, run, graph):
    edges, labels, summary = graph.table("edges"), run.labels, run.summary
    assert (summary["edges"], summary["volume"]) == (len(edges), pytest.approx(2 * edges.weight.sum()))
    for name in LABELS:
        expected = figures(edges, dict(zip(labels.id, labels[name], strict=True)))
        reported = summary[f"{name}s"] | {"h1": summary["h1"]}
        assert {key: reported[key] for key in expected} == pytest.approx(expected, rel=1e-6)
    scored = json.loads(job.printed("score", graph.path / "edges", run.path / "labels", "--label", "cluster"))
    assert {key: scored[key] for key in expected} == pytest.approx(expected, rel=1e-6)


def test_the_tables_of_a_run_agree(run, graph):
    labels, clusters, edges = run.labels, run.table("clusters").set_index("cluster"), graph.table("edges")
    assert clusters.rows.to_dict() == labels.cluster[labels.status == "ok"].value_counts().to_dict()
    assert clusters.di.sum() == pytest.approx(run.summary["clusters"]["di"])
    assert all(len(ids) and (labels.cluster[ids] == number).all() for number, ids in clusters.exemplars.items())
    a, b = np.sort([labels.cluster[edges.src], labels.cluster[edges.dst]], axis=0)
    between = edges.weight.groupby([a, b]).sum().loc[lambda w: [0 <= x < y for x, y in w.index]]
    assert run.table("links").set_index(["src", "dst"]).weight.to_dict() == pytest.approx(between.to_dict())
    zones = json.loads((run.path / "zones.geojson").read_text())["features"]
    assert [zone["properties"]["cluster"] for zone in zones] == sorted(clusters.index)


@pytest.mark.parametrize("small_bytes", [0, 2**24])
def test_spark_gives_the_estimators_labels_whatever_the_files_and_settings(
    job, spark, settings, monkeypatch, small_bytes
):
    monkeypatch.setattr("spark_cmdi.engines.spark.engine.SMALL_BYTES", small_bytes)
    frame = pd.DataFrame(lattice(35), columns=["x", "y"]).rename_axis("id").reset_index()
    model, shuffled = (
        CMDI(block_size=25).fit(frame[["x", "y"]]),
        job.save(frame.sample(frac=1, random_state=0), files=50),
    )
    with settings({"spark.sql.adaptive.enabled": "false", "spark.sql.execution.arrow.maxRecordsPerBatch": "7"}):
        before = spark.sql("SET").collect()
        run = job("cluster", shuffled, ..., "--features", "x,y", "--block-size", 25)
        assert spark.sql("SET").collect() == before
    assert (run.summary["exchanges"]["totals"], run.summary["exchanges"]["plan"] > 0) == (1, True)
    assert np.array_equal(run.labels[LABELS], np.c_[model.cells_, model.labels_])


def test_only_a_small_model_is_written_to_scratch(job):
    summary = job("cluster", town(60_000), ..., "--block-size", 30_000).summary
    assert 16 < summary["scratch_bytes"] / summary["rows"] < 36 < summary["shuffled_bytes"] / summary["rows"]


@pytest.mark.parametrize("store", ["hadoop"], indirect=True)
def test_scratch_and_output_on_a_hadoop_file_system(job, store, frame, run):
    job("cluster", frame, f"{store}/far", "--block-size", 400)
    job("assign", f"{store}/far", frame, job.folder / "assigned")
    for name in ("far", "assigned"):
        assert (
            pd.read_parquet(job.folder / name / "labels")
            .sort_values("id", ignore_index=True)[LABELS]
            .equals(run.labels[LABELS])
        )


def test_unusable_rows_are_kept_with_a_reason_and_change_nothing(job, frame, run):
    bad = points([None, np.inf, 91, 40, *[0] * 30], [116, 116, 116, 361, *[0] * 30]).assign(id=lambda f: f.id + 5000)
    mixed = job("cluster", pd.concat([frame, bad]), ..., "--block-size", 400)
    labels = mixed.labels
    assert labels.status[len(frame) :].tolist() == [
        "missing",
        "not_finite",
        *["out_of_range"] * 2,
        *["zero_position"] * 30,
    ]
    assert labels[LABELS][len(frame) :].isna().all(axis=None)
    assert np.array_equal(labels[LABELS][: len(frame)], run.labels[LABELS])
    assert mixed.summary["invalid_rows"] == 34
    assert job("cluster", bad, ..., "--allow-zero").summary["invalid_rows"] == 4
    assert "--max-invalid" in job.refusal("cluster", bad, ...)


def test_refusals(job, frame, run):
    assert "swap --lat and --lon" in job.refusal("cluster", frame, ..., "--lat", "lon", "--lon", "lat")
    assert "'latt'" in job.refusal("cluster", frame, ..., "--lat", "latt", "--lon", "lon")
    assert "no rows" in job.refusal("cluster", frame[:0], ...)
    assert "--overwrite" in job.refusal("cluster", frame, run)
    assert "in 2 rows" in job.refusal("graph", frame.assign(id=frame.id // 2), ..., "--id", "id")
    assert "one length" in job.refusal("cluster", pd.DataFrame({"v": [[1.0], [1.0, 2.0]]}), ..., "--features", "v")


@pytest.mark.parametrize(("rows", "sites"), [(1, 1), (5000, 1), (5, 5)])
def test_very_few_sites(job, rows, sites):
    run = job("cluster", points(40 + np.arange(rows) % sites * 1e-3, 116.0), ...)
    assert (len(run.labels), run.summary["sites"], run.labels.cell.notna().all()) == (rows, sites, True)
    assert_one_count(run)


def assert_one_count(run):
    labels, summary = run.labels, run.summary
    count, zones = labels.cluster[labels.cluster >= 0].nunique(), run.table("zones.parquet")
    assert summary["clusters"]["count"] == len(run.table("clusters")) == len(zones) == count > 0
    assert summary["cells"]["count"] == labels.cell.nunique()
    assert outcome(summary, "out").startswith(f"Found {count} cluster")


def test_clusters_without_an_edge_are_counted(job):
    frame = points(np.r_[40 + np.arange(50) * 1e-5, [41] * 200, 42], 116.0)
    run = job("cluster", frame, ..., "--eps", 50, "--clusters", "components")
    assert_one_count(run)
    model = CMDI(n_clusters="components", eps=50, lat="lat", lon="lon").fit(frame)
    assert model.n_clusters_ == model.summary_["clusters"]["count"] == run.summary["clusters"]["count"] == 3


def test_a_crowd_within_the_radius_gets_the_estimators_labels(job):
    frame = pd.concat(
        [town(2000), town(900, 1).assign(lat=lambda f: f.lat / 1e3 + 40, lon=lambda f: f.lon / 1e3 + 116)]
    )
    run = job("cluster", frame.assign(id=range(len(frame))), ..., "--eps", 200, "--block-size", 500)
    assert "ghosts" in run.summary["timings"]
    assert np.array_equal(run.labels.cell, CMDI(eps=200, lat="lat", lon="lon", block_size=500).fit(frame).cells_)


def test_a_depot_and_a_blob_across_the_date_line(job):
    rng = np.random.default_rng(0)
    lat, lon = np.r_[[10] * 5000, rng.normal(10, 0.01, 200)], np.r_[[180] * 5000, rng.normal(0, 0.01, 200) % 360 - 180]
    run = job("cluster", points(lat, lon), ..., "--kernel", "inverse", "--clusters", 1)
    assert np.isfinite(run.summary["volume"])
    assert run.labels[LABELS][:5000].nunique().tolist() == [1, 1]
    assert abs(run.table("clusters").lon[0]) > 179.99
    assert shapely.from_wkb(run.table("zones.parquet").geometry[0]).area < 0.1


def test_columns_come_back_unchanged(job, spark, settings):
    from pyspark.ml.linalg import Vectors

    moment = datetime.datetime(1500, 5, 1, 2, 3, 4, 5)
    rows = [
        (
            i,
            Vectors.dense(x),
            Vectors.sparse(5, {1: i}),
            Decimal(i) / 100,
            moment,
            moment.date(),
            {"a": [i, None]},
            "é" * 1000,
            i,
        )
        for i, x in enumerate(blobs(200, 3)[0].tolist())
    ]
    frame = spark.createDataFrame(rows, ["id", "v", "sparse", "price", "at", "day", "map", "wide. text", "Cluster"])
    source = str(job.folder / "typed")
    with settings(OLD_DATES):
        frame.selectExpr("*", "cast(price AS decimal(6, 2)) AS cents").write.parquet(source)
    run = job("cluster", source, ..., "--features", "v")
    given, back = spark.read.parquet(source), spark.read.parquet(str(run.path / "labels"))
    assert back.columns[8] == "input_Cluster"
    assert [field.dataType for field in back.schema][:10] == [field.dataType for field in given.schema]
    assert [row[:10] for row in back.sort("id").collect()] == [row[:] for row in given.sort("id").collect()]
    assert run.summary["clusters"]["count"] == 3


def test_groups_get_the_labels_that_they_would_alone(job):
    parts = {
        name: town(rows, seed) for seed, (name, rows) in enumerate((("a", 900), ("b", 1), (None, 200), ("c", 700)))
    }
    frame = pd.concat(part.assign(city=name) for name, part in parts.items()).assign(id=range(1801))
    run = job("cluster", frame, ..., "--by", "city", "--id", "id", "--block-size", 300)
    labels = run.labels.fillna({"city": "none"})
    for name, part in parts.items():
        alone, mine = CMDI(lat="lat", lon="lon", block_size=300).fit(part), labels[labels.city == (name or "none")]
        assert np.array_equal(mine.cell - mine.cell.min(), alone.cells_)
        assert np.array_equal(
            mine.cluster.where(mine.cluster < 0, mine.cluster - mine.cluster[mine.cluster >= 0].min()), alone.labels_
        )
    assert labels[labels.cluster >= 0].groupby("cluster").city.nunique().max() == 1
    assert all("city" in run.table(name) for name in ("clusters", "links", "zones.parquet"))
    assert "--by group b:" in job.refusal("cut", run, ..., "--clusters", 2)
    assigned = job("assign", run, frame.assign(city=frame.city.replace("c", "new")), ...).labels
    assert np.array_equal(assigned.cluster, labels.cluster.where(labels.city != "c", -1))


def test_a_config_file_a_prior_and_counts(job, frame, run):
    config = job.folder / "job.toml"
    config.write_text('k = 3\nblock-size = 400\nprior = "start"\ncount = "n"\noptimizer = "gdimaop"\nsrc = "a"\n')
    again = job("cluster", frame.assign(start=run.labels.cell, n=2), ..., "--config", config, "--k", 10)
    assert again.summary["cells"]["di"] >= run.summary["cells"]["di"] - 1e-7
    assert again.table("clusters").rows.sum() + again.summary["noise_rows"] == 2 * len(frame)
    config.write_text("kk = 3")
    assert "'kk'" in job.refusal("cluster", frame, ..., "--config", config)


def test_a_retry_changes_nothing(job, frame):
    source = job.save(frame)
    run = job("cluster", source, ...)
    before = {path: path.stat().st_mtime_ns for path in job.folder.rglob("*")}
    assert "Found" in job.printed("cluster", source, run)
    assert before == {path: path.stat().st_mtime_ns for path in job.folder.rglob("*")}


@pytest.mark.parametrize("harm", ["none", "lost part", "new input"])
def test_a_rerun_resumes_only_from_a_whole_matching_model(job, frame, monkeypatch, harm):
    source, output = job.save(frame), job.folder / "out"
    with monkeypatch.context() as patch:
        patch.setattr("spark_cmdi.pipelines.finish.label", None)
        assert main(["cluster", str(source), str(output)]) == 1
    assert not output.exists()
    if harm == "lost part":
        next(job.folder.rglob("model/blocks/part-*")).unlink()
    if harm == "new input":
        (frame := frame[:1000]).to_parquet(source / "0.parquet")
    job("cluster", source, output)
    assert ("optimise" in json.loads((output / "summary.json").read_text())["timings"]) == (harm != "none")
    assert np.array_equal(pd.read_parquet(output / "labels").cluster, CMDI(lat="lat", lon="lon").fit_predict(frame))
    assert sorted(job.folder.iterdir()) == [output, source]


def test_a_rerun_whose_filter_picks_other_rows_does_not_resume(job, frame, settings, monkeypatch):
    source, output = job.save(frame), job.folder / "out"
    command = ["cluster", str(source), str(output), "--where", "id % 2 = int(current_timezone() = 'Asia/Tokyo')"]
    with monkeypatch.context() as patch, settings({"spark.sql.session.timeZone": "Asia/Tokyo"}):
        patch.setattr("spark_cmdi.pipelines.finish.label", None)
        assert main(command) == 1
    assert main(command) == 0
    labels = pd.read_parquet(output / "labels").sort_values("id")
    assert np.array_equal(labels.cell, CMDI(lat="lat", lon="lon").fit(frame[::2]).cells_)


def test_rank(job):
    frame = pd.DataFrame(blobs(600, 3)[0], columns=list("abc"))
    ranking = json.loads(job.printed("rank", frame, "--features", "a,b,c", "--kernels", "unit", "--sample", 300))
    assert len(ranking) == 8
    assert 1 > ranking[0]["di_ratio"] > ranking[-1]["di_ratio"] > 0
    assert ranking[0]["h1"] < np.log2(300)


def test_more_groups_than_lanes_are_each_clustered_as_if_alone(job):
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(1200), np.where(np.arange(1200) % 128, 4, 60)))
    places = 10 + 0.1 * rng.integers(0, 2, (2, len(group))) + 0.001 * rng.normal(size=(2, len(group)))
    frame = points(*places).assign(shop=group)
    run = job("cluster", job.save(frame, files=3), ..., "--by", "shop", "--aggregate", "min(shop) AS least")
    labels, clusters = run.labels, run.table("clusters").set_index("cluster").sort_index()
    for shop in (0, 1, 128, 1024, 1025, 1152):
        alone, own = CMDI(lat="lat", lon="lon").fit(frame[group == shop]), labels[group == shop]
        assert np.array_equal(own.cell - own.cell.min(), alone.cells_)
        assert clusters.volume[clusters.shop == shop].tolist() == pytest.approx(alone.clusters_.volume.tolist())
    found = labels[labels.cluster >= 0].groupby("cluster")
    assert clusters.rows.tolist() == found.size().tolist()
    assert clusters.shop.tolist() == clusters.least.tolist() == found.shop.max().tolist()
    zones = pd.read_parquet(run.path / "zones.parquet").set_index("cluster").sort_index()
    assert zones.shop.equals(clusters.shop)
    assert shapely.contains_xy(shapely.from_wkb(zones.geometry), clusters.peak_lon, clusters.peak_lat).all()
    assert job("assign", run.path, frame, ...).labels[LABELS].equals(labels[LABELS])
