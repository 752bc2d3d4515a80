import pickle
import subprocess
import sys
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import is_valid_linkage
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph
from sklearn.utils.estimator_checks import parametrize_with_checks

from spark_cmdi import CMDI
from spark_cmdi.errors import InputError
from spark_cmdi.ranking import rank_graphs
from tests.samples import blobs, edges_of, matrix_of, neighbour_edges, town


@parametrize_with_checks([CMDI()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_needs_no_spark():
    code = "import sys, spark_cmdi; spark_cmdi.CMDI().fit([[0], [1], [5]]); sys.exit('pyspark' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("block_size", [None, 300])
def test_predict_returns_the_fitted_labels_and_far_points_are_noise(block_size):
    frame = town(3000)
    model = pickle.loads(pickle.dumps(CMDI(lat="lat", lon="lon", block_size=block_size).fit(frame)))
    assert np.array_equal(model.predict(frame), model.labels_)
    with pytest.warns(UserWarning, match="1 of 2 rows are unusable"):
        assert model.predict(pd.DataFrame({"lat": [45.0, np.nan], "lon": [116.0, 116.0]})).tolist() == [-1, -1]


def test_predict_takes_the_nearest_site_in_any_block():
    x, new = np.random.default_rng(0).random((2, 1500, 2))
    model = CMDI(n_clusters="cells", block_size=100).fit(x)
    assert np.array_equal(model.predict(new), model.labels_[((new[:, None] - x) ** 2).sum(axis=2).argmin(axis=1)])


def test_cut_equals_a_fresh_fit():
    x = blobs(1500, centres=5)[0]
    model = CMDI(block_size=400).fit(x)
    for level, least in ((3, None), (9, None), ("cells", 20), ("components", None), ("mdl", 50)):
        fresh, cut = CMDI(n_clusters=level, min_size=least, block_size=400).fit(x), model.cut(level, min_size=least)
        assert np.array_equal(cut.labels_, fresh.labels_)
        assert np.array_equal(fresh.cells_, model.cells_)
        assert (np.diff(np.bincount(cut.labels_[cut.labels_ >= 0])) <= 0).all()
    assert model.n_clusters_ == 5
    assert is_valid_linkage(model.linkage_)
    assert model.leaves_.max() == len(model.linkage_)


@pytest.mark.parametrize("kind", ["points", "graph"])
def test_leaves_that_outgrow_one_task_are_merged_in_rounds_first(monkeypatch, kind):
    if kind == "points":
        (data, truth), options = blobs(20_000, centres=4), {"block_size": 1000}
    else:
        grids = nx.disjoint_union_all([nx.grid_2d_graph(30, 30)] * 4)
        grids.add_edges_from([(0, 900), (901, 1800), (1801, 2700)])
        data, truth = matrix_of(edges_of(grids)), np.arange(3600) // 900
        options = {"metric": "weights", "block_size": 200}
    whole = CMDI(n_clusters=4, **options).fit(data)
    monkeypatch.setattr("spark_cmdi.stages.branches.TREE_COST", 20_000 if kind == "points" else 12_000)
    merged = CMDI(n_clusters=4, **options).fit(data)
    assert len(merged.linkage_) < 0.8 * len(whole.linkage_)
    assert np.array_equal(merged.cells_, whole.cells_)
    seeds = [CMDI(n_clusters=4, seed=seed, **options).fit_predict(data) for seed in (1, 2)]
    assert np.mean([adjusted_rand_score(truth, labels) for labels in (merged.labels_, *seeds)]) > 0.9


def test_counts_stand_for_repeated_rows():
    x, count = blobs(400)[0], np.random.default_rng(0).integers(1, 9, 400)
    assert np.array_equal(
        np.repeat(CMDI().fit(x, count=count).labels_, count), CMDI().fit_predict(np.repeat(x, count, axis=0))
    )


def test_strength_and_the_table_of_clusters():
    x = blobs(500, centres=1)[0]
    model, edges = CMDI(n_clusters=4, block_size=100).fit(x), neighbour_edges(x)
    both = pd.concat([edges, edges.rename(columns={"src": "dst", "dst": "src"})])
    both["inside"] = both.weight * (model.labels_[both.src] == model.labels_[both.dst])
    sums = both.groupby("src")[["weight", "inside"]].sum()[model.labels_ >= 0]
    np.testing.assert_allclose(model.strengths_[sums.index], sums.inside / sums.weight, atol=1e-6)
    expected, table = sums.groupby(model.labels_[sums.index]).sum(), model.clusters_
    np.testing.assert_allclose(
        table[["volume", "cut"]], np.c_[expected.weight, expected.weight - expected.inside], rtol=1e-6
    )
    np.testing.assert_allclose(
        np.stack(table.centre), [x[model.labels_ == c].mean(axis=0) for c in range(4)], atol=1e-9
    )


def test_text_columns_are_categories_under_hamming():
    rng, truth = np.random.default_rng(0), np.arange(900) % 3
    values = np.where(rng.random((900, 12)) < 0.75, truth[:, None], rng.integers(0, 5, (900, 12)))
    frame = pd.DataFrame(np.array(list("abcde"))[values]).add_prefix("c")
    assert adjusted_rand_score(truth, CMDI(metric="hamming").fit_predict(frame)) > 0.9


def test_a_matrix_keeps_its_isolated_vertices_in_place():
    matrix = np.zeros((8, 8))
    matrix[1:4, 1:4] = matrix[5:, 5:] = 1
    labels = CMDI(n_clusters="components", metric="weights", block_size=3).fit_predict(matrix)
    assert adjusted_rand_score(labels, [0, 1, 1, 1, 2, 3, 3, 3]) == 1
    with pytest.raises(ValueError, match="Negative"):
        CMDI(metric="weights").fit(-matrix)


@pytest.mark.parametrize("options", [{"n_neighbors": 0}, {"metric": "taxi"}, {"n_clusters": "many"}, {"lat": "a"}])
def test_bad_parameters(options):
    with pytest.raises(InputError):
        CMDI(**options).fit(blobs(30)[0])


@pytest.mark.parametrize(
    "options", [{}, {"n_neighbors": 4}, {"eps": 0.4}, {"eps": 0.4, "n_neighbors": 6}, {"kernel": "gaussian"}]
)
@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_distances_give_the_graph_of_their_points(form, options):
    x = blobs(600)[0]
    matrix = pairwise_distances(x) if form == "dense" else radius_neighbors_graph(x, 8, mode="distance")
    given, points = CMDI(metric="distances", **options).fit(matrix), CMDI(**options).fit(x)
    for name in ("sites", "vertices", "edges", "volume", "h1"):
        assert given.summary_[name] == pytest.approx(points.summary_[name], rel=1e-5)
    assert adjusted_rand_score(given.labels_, points.labels_) > 0.9
    assert "centre" not in given.clusters_


def test_euclidean_distances_give_back_their_points_and_so_their_shapes():
    x = make_moons(1000, noise=0.08, random_state=0)[0]
    model = CMDI(metric="distances").fit(cdist(x, x))
    positions = model._model.sites.records()[0].x
    assert positions.shape == x.shape
    np.testing.assert_allclose(cdist(positions, positions), cdist(x, x), atol=1e-9)
    assert adjusted_rand_score(CMDI(n_clusters=2).fit_predict(x), model.cut(2).labels_) > 0.9


def test_a_sparse_matrix_of_neighbours_sets_k_and_its_parts_are_never_joined_blindly():
    x, truth = blobs(600)
    matrix = kneighbors_graph(x, 7, mode="distance")
    model = CMDI(metric="distances").fit(matrix)
    assert model.summary_["h1"] == pytest.approx(CMDI(7).fit(x).summary_["h1"], rel=1e-5)
    assert adjusted_rand_score(truth, model.cut(3).labels_) > 0.95
    with pytest.raises(InputError, match="3 parts"):
        model.cut(2)


def test_rows_at_distance_zero_are_one_site_and_counts_count():
    x, count = blobs(200)[0], np.random.default_rng(0).integers(1, 20, 200)
    counted = CMDI(metric="distances").fit(cdist(x, x), count=count)
    repeated = CMDI(metric="distances").fit(cdist(*[np.repeat(x, count, axis=0)] * 2))
    assert np.array_equal(np.repeat(counted.labels_, count), repeated.labels_)
    assert counted.clusters_.rows.sum() + counted.summary_["noise_rows"] == count.sum()
    assert CMDI(metric="distances").fit(np.zeros((4, 4))).labels_.tolist() == [0] * 4


def test_a_matrix_is_never_read_the_wrong_way_and_no_argument_is_ignored():
    x = blobs(30)[0]
    matrix, twos = cdist(x, x), np.full(30, 2)
    for options, data, count, message in (
        ({"metric": "precomputed"}, matrix, None, "metric='distances'.*metric='weights'"),
        ({"metric": "distances"}, np.exp(-matrix), None, "diagonal.*metric='weights'"),
        ({"metric": "distances"}, np.triu(matrix), None, "zeros.*metric='weights'"),
        ({"metric": "distances"}, x**2, None, "square"),
        ({"metric": "distances", "standardize": True}, matrix, None, "standardize does not apply"),
        ({"metric": "distances"}, matrix, 0 * twos, "from 1"),
        ({"metric": "weights", "n_neighbors": 3}, matrix, None, "n_neighbors does not apply"),
        ({"metric": "weights"}, matrix, twos, "count does not apply"),
        ({}, x, np.append(twos[1:], 2.5), "2.5.*`weight`"),
    ):
        with pytest.raises(InputError, match=message):
            CMDI(**options).fit(data, count=count)


def test_radians_and_unusable_rows_raise_a_warning_and_good_input_none():
    places, model = town(200)[["lat", "lon"]].to_numpy(), CMDI(metric="haversine")
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.fit(places).predict(places)
        with pytest.warns(UserWarning, match="unusable") as seen:
            CMDI(metric="haversine", allow_zero=True).fit([[0, 0], [0, 0], [np.inf, 0]])
    assert not any("radians" in str(warning.message) for warning in seen)
    with pytest.warns(UserWarning, match="radians"):
        model.fit(np.radians(places))
    with pytest.warns(UserWarning, match=r"2 of 201 rows are unusable \(1 out_of_range, 1 bad_count\)"):
        model.fit(np.vstack([places, [91, 0]]), count=np.arange(201))


def test_the_report_draws_the_same_long_vectors_whether_or_not_they_are_thinned_first(tmp_path, monkeypatch):
    def view(name):
        CMDI(block_size=200).fit(np.random.default_rng(0).normal(size=(500, 24))).save(tmp_path / name)
        return (tmp_path / name / "model/view.json").read_text()

    monkeypatch.setattr("spark_cmdi.stages.summaries.SAMPLE", 60)
    thinned = view("thinned")
    monkeypatch.setattr("spark_cmdi.stages.labels.MANY_DIMENSIONS", 100)
    assert view("whole") == thinned


def test_plots():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model, (_, (left, right)) = CMDI(lat="lat", lon="lon").fit(town(500)), pyplot.subplots(1, 2)
    assert model.plot(left).collections[0].get_offsets().shape == (500, 2)
    assert model.plot_code_length(right).lines[1].get_xdata()[0] == model.n_clusters_


def test_ranking_prefers_the_metric_that_sees_the_structure():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 6.28, 800)
    x = np.column_stack([np.cos(angle), np.sin(angle), np.cos(2 * angle)]) * rng.lognormal(size=(800, 1))
    ranking = rank_graphs(x, ["euclidean", "angular"], ["unit"])
    assert [row["metric"] for row in ranking] == ["angular", "euclidean"]
    assert ranking[0]["mean_degree"] == ranking[1]["mean_degree"]


def test_a_far_depot_is_a_cluster_of_its_own():
    model = CMDI().fit(np.vstack([blobs(600)[0], np.full((5000, 2), 900)]))
    assert (model.labels_[-1], np.count_nonzero(model.labels_ == 0)) == (0, 5000)


def test_long_curves_do_not_break_at_chance_necks():
    found = [CMDI().fit(make_moons(10_000, noise=0.05, random_state=seed)[0]).n_clusters_ for seed in range(10, 16)]
    assert found.count(2) >= 5
