import json

import numpy as np
import pyarrow as pa

from spark_cmdi.report.view import make_view

CLUSTERS = pa.table({"cluster": [0, 1], "rows": [5, 9], "exemplars": [[2**63 - 1], None], "centre": [[0.0], [1.0]]})


def test_clusters_come_largest_first_with_ids_as_text():
    view = json.loads(json.dumps(make_view("graph", None, None, CLUSTERS, None, None), allow_nan=False))
    assert [row["exemplars"] for row in view["clusters"]] == [[], ["9223372036854775807"]]


def test_projection_parts_clusters_despite_wider_axes_and_an_outlier():
    rng = np.random.default_rng(0)
    cluster = rng.integers(0, 2, 2000)
    x = rng.normal(size=(2000, 30)) * np.r_[8, 8, 8, np.ones(27)] + 1e6
    x[:, 20] += 10 * cluster
    x[0, 5] = 1e12
    along = np.array(make_view("vectors", x, cluster, CLUSTERS, None, None)["points"]["x"])[1:]
    assert abs(np.corrcoef(along, cluster[1:])[0, 1]) > 0.95


def test_tiny_values_in_one_dimension_stay_distinct():
    points = make_view("vectors", np.arange(100.0)[:, None] * 1e-12, np.zeros(100, int), CLUSTERS, None, None)["points"]
    assert len(set(points["x"])) == 100 and set(points["y"]) == {0}


def test_a_long_curve_is_thinned_and_keeps_its_lowest_point():
    count = np.arange(100_000, 0, -1)
    bits = np.where(count == 1, np.inf, np.abs(count - 54_321.0))
    curve = make_view("graph", None, None, CLUSTERS, None, {"clusters": count, "bits": bits})["curve"]
    assert len(curve["clusters"]) <= 301 and curve["clusters"] == sorted(curve["clusters"])
    assert (curve["clusters"][0], curve["clusters"][-1], min(curve["bits"])) == (2, 100_000, 0)
