"""From the command line to the labels, for inputs as they land."""

import json
import uuid

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from spark_cmdi.cli import main
from spark_cmdi.io.read.listing import HEAD_BYTES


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
    exported = labels(tmp_path / "city.csv", tmp_path / "b", "--skip-rows", "1", "--encoding", "gb18030")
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


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), [("delta", "nightly"), ("iceberg", "lake.maps.nightly")])
def test_from_a_table_to_tables(lake, tmp_path, city, kind, name):
    city.to_parquet(tmp_path / "city.parquet")
    clean = labels(tmp_path / "city.parquet", tmp_path / "a")
    lake.read.parquet(str(tmp_path / "city.parquet")).writeTo(name).using(kind).create()
    assert labels(name, tmp_path / "b", "--format", "table", "--table", name, "--partition", "day=1").equals(clean)
    run_id = json.loads((tmp_path / "b" / "summary.json").read_text())["run_id"]
    written = lake.table(f"{name}_labels").toPandas().sort_values("id", ignore_index=True)
    assert written.equals(clean.assign(run_id=run_id, day="1"))
    assert lake.table(f"{name}_clusters").count() == clean.cluster[clean.cluster >= 0].nunique()
