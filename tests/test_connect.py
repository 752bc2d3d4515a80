import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import spark_cmdi
from spark_cmdi.engines.spark.totals import ENTRIES, grouped_totals, totals_of_entries
from tests.samples import town


@pytest.mark.parametrize("server", [[], pytest.param(["bare"], marks=pytest.mark.slow)], ids=["usual", "bare"])
def test_a_client_without_java_fits_transforms_saves_and_loads(connect, tmp_path, server):
    (tmp_path / "points").mkdir()
    (points := town(1200)).to_parquet(tmp_path / "points/0.parquet")
    no_java = os.environ | {"PATH": "", "JAVA_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "tests.connect_client", connect, tmp_path, *server], env=no_java, check=True)

    expected = spark_cmdi.CMDI(lat="lat", lon="lon", block_size=400).fit(points)
    for name in ["fitted", "batches"] + ["streamed"] * (not server):
        found = pd.read_parquet(tmp_path / name).sort_values("id")
        assert np.array_equal(found[["prediction", "cell"]].T, [expected.labels_, expected.cells_])
    saved = spark_cmdi.CMDI.load(tmp_path / "model")
    assert np.array_equal(saved.predict(points), expected.labels_)
    sums = ["rows", "volume", "cut", "di"]
    pd.testing.assert_frame_equal(saved.clusters_[sums], expected.clusters_[sums], check_exact=True)


def test_the_group_by_gives_the_sums_of_graphframes(spark):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(0, 60, (2, 500))
    columns = {"key": src // 20, "src": src, "dst": dst + 10, "weight": rng.integers(-(2**50), 2**52, 500)}
    entries = spark.createDataFrame(pd.DataFrame(columns).assign(crossing=rng.random(500) < 0.3), ENTRIES)
    with totals_of_entries(entries, 2) as totals:
        expected = sorted(totals.select("key", "id", "volume", "cut").collect())
    assert len(expected) == 60
    assert sorted(grouped_totals(entries, 2).collect()) == expected
