import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import signal
from scipy.spatial import distance
from sklearn.metrics import mutual_info_score

from spark_cmdi import simulate
from spark_cmdi.errors import InputError
from spark_cmdi.series import infer
from tests.reference.series import adjacency, f1, mean_degree, pairs, paper_graphs

GRAPHS = paper_graphs(seed=5)
RING = simulate.kinetic_ising(adjacency(GRAPHS["ring"]), 2001)
METHODS = ["mle", "mi", "correlation", "glasso", "euclidean"]


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("simulator", [simulate.kinetic_ising, simulate.ising_glauber, simulate.branching])
def test_the_papers_graphs_are_recovered(simulator, name):
    graph = GRAPHS[name]
    series = simulator(adjacency(graph), 2001, seed=1)
    assert f1(pairs(infer(series)), graph) >= 0.99
    assert f1(pairs(infer(series, "mi", mean_degree=mean_degree(graph))), graph) >= 0.99


def test_mi_keeps_the_weak_link_between_two_hubs():
    graph = nx.disjoint_union_all([nx.star_graph(15), nx.star_graph(15), nx.path_graph(4)])
    graph.add_edge(0, 16)
    series = simulate.kinetic_ising(adjacency(graph), 20_000)
    assert f1(pairs(infer(series, "mi", threshold=0).nlargest(len(graph.edges), "weight")), graph) < 1
    assert f1(pairs(infer(series, "mi", mean_degree=mean_degree(graph))), graph) == 1


@pytest.mark.parametrize("method", ["mle", "mi"])
def test_targets_in_several_chunks(method):
    graph = nx.random_regular_graph(3, 150, seed=0)
    series = simulate.kinetic_ising(adjacency(graph), 2000)
    assert f1(pairs(infer(series, method, mean_degree=3)), graph) == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "noise",
    [
        normal(2001, 30) > 0,
        normal(2001, 30) > 1,
        normal(2001, 30),
        np.exp(2 * normal(2001, 30)),
        normal(2001, 30) > 3,
        signal.lfilter([1], [1, -0.98], normal(2001, 30), axis=0),
    ],
    ids=["fair", "biased", "normal", "heavy-tailed", "rare", "slow"],
)
def test_unrelated_series_get_no_edges(method, noise):
    assert infer(noise, method).empty


def test_mle_does_not_overrate_coincidences_of_rare_events():
    assert all(infer(np.random.default_rng(seed).normal(size=(2001, 30)) > 2.5).empty for seed in range(40))


@pytest.mark.parametrize("method", ["mle", "mi", "correlation"])
def test_unrelated_random_walks_get_no_edges(method):
    assert infer(normal(2001, 30).cumsum(axis=0), method).empty


@pytest.mark.parametrize("method", ["mle", "mi"])
def test_the_symbols_for_two_states_do_not_matter(method):
    expected = infer(RING, method)
    for series in (RING > 0, (RING > 0) + 1e-6 * normal(*RING.shape), 1e9 + RING.astype(float)):
        pd.testing.assert_frame_equal(infer(series, method), expected)


@pytest.mark.parametrize("method", ["mle", "mi", "correlation"])
def test_a_continuous_negative_one_way_influence_is_found_at_its_lag(method):
    series = normal(1500, 6)
    series[3:, 1] -= series[:-3, 4]
    assert pairs(infer(series, method, lag=3)) == [(1, 4)]
    assert infer(series, method, lag=2).empty


def test_mi_sees_what_correlation_cannot():
    series = normal(1500, 4)
    series[:, 2] += 2 * np.cos(2 * series[:, 0])
    assert pairs(infer(series, "mi", lag=0)) == [(0, 2)]
    assert infer(series, "correlation").empty


def test_mi_weights_are_bits_averaged_over_both_directions():
    series = np.random.default_rng(0).integers(0, [2, 3, 5], (333, 3))
    edges = infer(series, "mi", bins=5, threshold=0)
    assert len(edges) == 3
    for a, b, weight in zip(edges.src, edges.dst, edges.weight, strict=True):
        nats = mutual_info_score(series[1:, a], series[:-1, b]) + mutual_info_score(series[1:, b], series[:-1, a])
        assert weight == pytest.approx(nats / 2 / np.log(2))


def test_glasso_leaves_out_the_indirect_link_that_correlation_keeps():
    chain = normal(3000, 3).cumsum(axis=1)
    assert pairs(infer(chain, "glasso")) == [(0, 1), (1, 2)]
    assert infer(chain, "correlation").weight.tolist() == pytest.approx(1 - distance.pdist(chain.T, "correlation"))


@pytest.mark.parametrize(
    ("method", "name", "options"),
    [
        *[(name, name, {}) for name in ("euclidean", "chebyshev", "canberra", "mahalanobis", "cosine", "hamming")],
        ("manhattan", "cityblock", {}),
        ("minkowski", "minkowski", {"p": 3}),
        ("pearson", "correlation", {}),
        ("angular", "cosine", {}),
    ],
)
def test_metrics_equal_scipy(method, name, options):
    series = normal(20, 70).round(1)
    expected = distance.pdist(series.T, name, **options)
    expected = np.arccos(1 - expected) if method == "angular" else expected
    edges = infer(series, method, threshold=0, **options)
    assert edges.distance.to_numpy() == pytest.approx(expected)
    assert edges.weight.to_numpy() == pytest.approx(np.exp(-(expected**2) / (2 * np.median(expected) ** 2)))


def test_the_rules_that_choose_edges():
    series = normal(40, 12)
    every = infer(series, "euclidean", threshold=0)
    assert pairs(infer(series, "euclidean", threshold=0.65)) == pairs(every[every.weight >= 0.65])
    assert pairs(infer(series, "euclidean", mean_degree=3)) == pairs(every.nsmallest(18, "distance").sort_index())
    nearest = distance.cdist(series.T, series.T).argsort(axis=1)[:, 1:3]
    assert set(pairs(infer(series, "euclidean", k=2))) == {
        (min(a, b), max(a, b)) for a in range(12) for b in nearest[a]
    }
    assert len(infer(RING, significance=0.5)) > len(infer(RING))


@pytest.mark.parametrize("method", METHODS)
def test_constant_columns_get_no_edges(method):
    table = pd.DataFrame(RING).add_prefix("s")
    padded = table.assign(flat=0.1)[["flat", *table]]
    pd.testing.assert_frame_equal(infer(padded, method), infer(table, method))
    assert infer(padded[["flat", "s0"]], method).empty


@pytest.mark.parametrize(
    "times",
    [np.arange(2001), np.arange(2001).astype(str), pd.date_range("2020", periods=2001, freq="h").astype(str)],
    ids=["numbers", "numbers as text", "times as text"],
)
def test_the_time_column_orders_the_rows(times):
    shuffled = pd.DataFrame(RING).assign(when=times).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(infer(shuffled, time="when"), infer(RING), check_dtype=False)
    pd.testing.assert_frame_equal(infer(shuffled.rename(columns={"when": "Step"})), infer(RING), check_dtype=False)


TABLE = pd.DataFrame(normal(40, 3), columns=list("abc"))


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        (TABLE.assign(b=TABLE.b.where(TABLE.index != 7)), {}, "'b' lacks a finite number .* step 7"),
        (TABLE.assign(b="x"), {}, "'b' does not hold numbers"),
        (TABLE.assign(b=pd.date_range("2020", periods=40)), {}, "--time"),
        (TABLE.assign(t=1), {"time": "t"}, "twice"),
        (TABLE.assign(t="3 May"), {"time": "t"}, "ISO 8601"),
        (TABLE.assign(date=1, time=2), {}, "name one with --time"),
        (TABLE, {"time": "t"}, "no column 't'"),
        (TABLE, {"components": ["a"]}, "two components"),
        (TABLE, {"lag": 39}, "steps"),
        (TABLE, {"threshold": 1, "mean_degree": 2}, "give one of them"),
        (TABLE, {"bins": 3}, "belongs to --method mi"),
        (TABLE, {"degree": 3}, "not an option"),
        (TABLE, {"method": "mahalanobis"}, "more components than steps"),
        (normal(2001, 30).cumsum(axis=0), {"method": "glasso"}, "Raise --penalty"),
        (TABLE.a, {}, "not a table"),
        (normal(40, 30), {}, "two steps for each component"),
        (np.zeros((10, 5001)), {}, "5,000"),
    ],
)
def test_bad_input_is_refused(series, options, message):
    with pytest.raises(InputError, match=message):
        infer(series, **options)
