import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from spark_cmdi import CMDI
from spark_cmdi.cli import main
from tests.reference.graphs import figures
from tests.samples import edges_of, matrix_of

TRIANGLES = [("007", "7", 2), ("7", "007", 3), ("7", "é", 5), ("é", "007", 5), ("é", "x", 0.1), ("é", "é", 9)]
TRIANGLES += [("x", "y", 5), ("y", "z", 5), ("z", "x", 5), ("alone", "alone", 1)]


@pytest.fixture
def triangles():
    return pd.DataFrame(TRIANGLES, columns=["src", "dst", "weight"])


def test_weights_repeats_loops_and_text_ids(job, triangles):
    run = job("partition", triangles, ..., "--clusters", "cells")
    assert sorted(run.labels.groupby("cell").id.agg(list)) == [["007", "7", "é"], ["alone"], ["x", "y", "z"]]
    summary = run.summary
    assert (summary["edges"], summary["self_loops"], summary["volume"]) == (7, 2, pytest.approx(60.2))
    assert sorted(run.table("clusters").cut) == pytest.approx([0, 0.1, 0.1])


@pytest.mark.parametrize(("column", "value"), [("weight", -1), ("weight", None), ("weight", np.inf), ("dst", None)])
def test_bad_edges_are_counted_with_an_example(job, triangles, column, value):
    triangles.loc[[6, 8], column] = value
    for message in (
        job.refusal("partition", triangles, ...),
        job.refusal("score", triangles, triangles.assign(id="x"), "--label", "src"),
    ):
        assert message.startswith("2 edges have")
        assert "src 'x'" in message


def test_blocks_on_spark_give_the_estimators_labels(job):
    edges = edges_of(nx.planted_partition_graph(4, 100, 0.15, 0.004, seed=0))
    model = CMDI(metric="weights", block_size=150).fit(matrix_of(edges))
    run = job(
        "partition",
        job.save(edges.sample(frac=1, random_state=0)[["src", "dst"]].astype("int32"), 3),
        ...,
        "--block-size",
        150,
    )
    assert run.labels.id.dtype == "int32"
    assert np.array_equal(run.labels[["cell", "cluster"]], np.c_[model.cells_, model.labels_])
    assert run.summary["clusters"]["di"] == pytest.approx(
        figures(edges, dict(enumerate(model.labels_)))["di"], rel=1e-6
    )


def test_a_prior_file_cut_and_previous(job):
    edges = edges_of(nx.ring_of_cliques(6, 5)).replace({"src": {0: 2**63 - 1}})
    prior = pd.DataFrame({"id": [*range(1, 10), 999], "team": "a"})
    run = job("partition", edges, ..., "--prior", prior, "--optimizer", "gdimaop", "--clusters", "cells")
    assert run.labels.id.iloc[-1] == 2**63 - 1
    assert run.labels.cell[:9].nunique() == 1
    assert job("cut", run, ..., "--clusters", 2).labels.cluster.nunique() == 2
    later = job("partition", edges, ..., "--previous", run, "--clusters", "cells")
    assert later.labels.cluster[10:28].equals(run.labels.cluster[10:28])
    assert later.summary["changes"]["split"] == 2


def test_score_takes_anybodys_labels(job, triangles):
    labels = pd.DataFrame({"id": ["007", "7", "7", "é", "x", "y", "other"], "mine": [1, 1, 1, 1, -1, None, 5]})
    scored = json.loads(job.printed("score", triangles, labels, "--label", "mine"))
    expected = figures(triangles, {"007": 1, "7": 1, "é": 1})
    assert {key: scored[key] for key in expected} == pytest.approx(expected)
    labels.loc[2, "mine"] = 2
    assert "such as '7'" in job.refusal("score", triangles, labels, "--label", "mine")


def test_ids_match_in_any_type_and_no_match_is_an_error(job, capsys):
    edges = edges_of(nx.ring_of_cliques(3, 4)).rename(columns={"weight": "km"})
    teams = {vertex: vertex // 4 for vertex in range(12)}
    labels = pd.DataFrame({"id": list(teams), "team": teams.values()})
    labels.astype(float).to_csv(floats := job.folder / "labels.csv", index=False)
    job("score", edges, floats)
    out, err = capsys.readouterr()
    assert json.loads(out)["di"] == pytest.approx(figures(edges.assign(weight=1), teams)["di"])
    assert "as Parquet: edges between 'src' and 'dst', no weight; 'km' left unused" in err
    strangers = labels.assign(id=labels.id + 100)
    assert "No id of the labels" in job.refusal("score", edges, strangers)
    assert "No id of the labels" in job.refusal("partition", edges, ..., "--prior", strangers)
    edges.astype({"dst": float}).to_csv(mixed := job.folder / "edges.csv", index=False)
    assert job("partition", mixed, ...).summary["vertices"] == 12


def test_equal_ids_on_two_sides_are_two_vertices(job):
    pairs = [(user, (user // 4 + 1) % 3 * 4 + item) for user in range(12) for item in range(4)] + [(0, 0)]
    ratings = job.save(pd.DataFrame(pairs, columns=["user", "item"]))
    run = job("partition", ratings, ..., "--bipartite", "--clusters", 3)
    labels = run.labels
    assert (run.summary["vertices"], run.summary["self_loops"]) == (24, 0)
    team = (labels.id // 4 + (labels.side == "src")) % 3
    assert labels.groupby([team, "cluster"]).size().tolist() == [8, 8, 8]
    scored = json.loads(job.printed("score", ratings, run.path / "labels", "--bipartite", "--label", "cluster"))
    assert scored["di"] == pytest.approx(run.summary["clusters"]["di"])


def test_a_rerun_resumes_from_the_model(job, triangles, monkeypatch):
    source, output = job.save(triangles), job.folder / "out"
    with monkeypatch.context() as patch:
        patch.setattr("spark_cmdi.pipelines.finish.label", None)
        assert main(["partition", str(source), str(output)]) == 1
    job("partition", source, output)
    assert "optimise" not in json.loads((output / "summary.json").read_text())["timings"]
    resumed = pd.read_parquet(output / "labels").sort_values("id", ignore_index=True)
    assert resumed.equals(job("partition", source, ...).labels)


@pytest.mark.slow
def test_many_rounds_keep_their_plans_small_and_leave_nothing_behind(job, spark, monkeypatch):
    monkeypatch.setattr("spark_cmdi.stages.boundaries.SETTLED", -1)
    monkeypatch.setattr("spark_cmdi.stages.boundaries.MOST_ROUNDS", {"with moves": 3})
    monkeypatch.setattr("spark_cmdi.engines.spark.engine.SMALL_BYTES", 0)
    edges, cached = edges_of(nx.random_regular_graph(6, 3000, seed=0)), set(spark.sparkContext._jsc.getPersistentRDDs())
    run = job("partition", edges, ..., "--block-size", 1000)
    assert (run.summary["exchanges"]["regroup"], run.summary["exchanges"]["checkpoint"] > 0) == (3, True)
    assert np.array_equal(run.labels.cell, CMDI(metric="weights", block_size=1000).fit(matrix_of(edges)).cells_)
    assert set(spark.sparkContext._jsc.getPersistentRDDs()) <= cached  # Those of other tests may be freed meanwhile.


@pytest.mark.slow
def test_text_ids_priors_previous_and_score_in_a_graph_too_large_for_a_task(job, monkeypatch):
    monkeypatch.setattr("spark_cmdi.stages.edges.ONE_TASK", 1000)
    monkeypatch.setattr("spark_cmdi.stages.edges.MOST_VERTICES", 500)
    edges = edges_of(nx.ring_of_cliques(400, 4)).astype({"src": str, "dst": str})
    edges[["src", "dst"]] = "v" + edges[["src", "dst"]]
    prior = pd.DataFrame({"id": [f"v{vertex}" for vertex in range(8)], "team": "a"})
    run = job("partition", edges, ..., "--prior", prior, "--optimizer", "gdimaop", "--clusters", "cells")
    assert run.summary["blocks"] > 3 and run.summary["exchanges"]["place"] > 7  # Two levels.
    cell = run.labels.set_index("id").cell
    assert cell[prior.id].nunique() == 1
    expected = figures(edges, cell.to_dict())["di"]
    assert run.summary["cells"]["di"] == pytest.approx(expected, rel=1e-6)
    assert json.loads(job.printed("score", edges, run.path / "labels"))["di"] == pytest.approx(expected, rel=1e-6)
    later = job("partition", edges, ..., "--previous", run, "--clusters", "cells")
    assert np.mean(later.labels.cluster == run.labels.cluster) > 0.9
