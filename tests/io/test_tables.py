"""Catalog, Delta and Iceberg tables, read and written."""

import uuid
from pathlib import Path

import pytest
from pyspark.sql import functions as F

from spark_cmdi.errors import InputError
from spark_cmdi.io.read import read_table
from spark_cmdi.io.sql import describe
from spark_cmdi.io.tables import check_tables, table_needs, write_tables
from spark_cmdi.pipelines.start import private_session
from spark_cmdi.runtime.conf import adopt
from spark_cmdi.settings import Platform, Source, Tables
from tests.marks import needs_iceberg

LAKES = ["delta", pytest.param("iceberg", marks=needs_iceberg)]
ODD = "it's ${env:HOME} \\ %2F/é"


@pytest.fixture(autouse=True)
def dynamic_overwrite(spark):
    """As many platforms set it. In this mode a plain overwrite with no rows would keep the old ones."""
    spark.conf.set("spark.sql.sources.partitionOverwriteMode", "dynamic")
    yield
    spark.conf.unset("spark.sql.sources.partitionOverwriteMode")


def fresh(kind):
    return f"{'lake.maps.' if kind == 'iceberg' else ''}t{uuid.uuid4().hex}"


def labels(spark, count):
    return spark.range(count, numPartitions=1).selectExpr("id", "'given' AS Day").withColumn("a b${env:HOME}", F.lit(1))


def held(spark, name):
    return sorted(map(tuple, spark.table(name).select("day", "run_id", "id").collect()))


def nightly_runs(spark, kind):
    name = fresh(kind)

    def run(day, run_id, **frames):
        values = {"table": name, "partition": f"day={day}", "table_format": kind}
        with private_session(spark, values) as own:
            write_tables(own, Tables.pick(values), {key: adopt(frames[key], own) for key in frames}, run_id)

    run("01", "a", labels=labels(spark, 1))
    run(ODD, "b", labels=labels(spark, 2), changes=labels(spark, 1))
    run(ODD, "c", labels=labels(spark, 1).withColumn("new", F.array(F.struct(F.lit(1).alias("x y")))))
    assert held(spark, f"{name}_labels") == [("01", "a", 0), (ODD, "c", 0)]
    assert held(spark, f"{name}_changes") == []
    assert {"input_Day", "a b${env:HOME}", "new"} < set(spark.table(f"{name}_labels").columns)
    assert describe(spark, f"{name}_labels")["Provider"] == kind
    run(ODD, "d", labels=labels(spark, 0))
    assert held(spark, f"{name}_labels") == [("01", "a", 0)]
    with pytest.raises(InputError, match="Give --partition day=VALUE"), private_session(spark, {"table": name}):
        pass
    return name, run


def test_a_run_replaces_its_own_partition_of_a_plain_table(spark):
    name, run = nightly_runs(spark, "parquet")
    assert spark.conf.get("spark.sql.variable.substitute") == "true"
    spark.sql(f"DROP TABLE {name}_labels")  # As the next job finds it: the files are there, the catalog is new.
    run("02", "e", labels=labels(spark, 1))
    assert held(spark, f"{name}_labels") == [("01", "a", 0), ("02", "e", 0)]


@pytest.mark.parametrize("partition", [None, "day=given"])
def test_the_old_rows_of_a_plain_table_outlive_a_failed_write(spark, partition):
    values = {"table": fresh("parquet"), "partition": partition, "table_format": "parquet"}

    def run(run_id, frame):
        with private_session(spark, values) as own:
            write_tables(own, Tables.pick(values), {"labels": adopt(frame, own)}, run_id)

    run("a", labels(spark, 1))
    folder = describe(spark, f"{values['table']}_labels")["Location"]
    with pytest.raises(Exception, match="lost"):
        run("b", spark.range(4, numPartitions=2).selectExpr("if(id < 3, id, raise_error('lost')) AS id"))
    assert [(row.run_id, row.id) for row in spark.read.parquet(folder).collect()] == [("a", 0)]
    run("c", labels(spark, 2))
    assert held(spark, f"{values['table']}_labels") == [("given", "c", 0), ("given", "c", 1)]
    assert not list(Path(folder.removeprefix("file:")).parent.rglob(".cmdi-*"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", LAKES)
def test_a_partition_of_a_lake_table_is_replaced_whole_or_not_at_all(lake, kind):
    name, run = nightly_runs(lake, kind)
    if kind == "delta":
        lake.sql(f"DROP TABLE {name}_labels")
    failing = lake.range(4, numPartitions=2).selectExpr("if(id < 3, id, raise_error('lost')) AS id")
    with pytest.raises(Exception, match="lost"):
        run("01", "e", labels=failing)
    assert held(lake, f"{name}_labels") == [("01", "a", 0)]
    whole = Tables(table=fresh(kind), table_format=kind)
    for count in (2, 0, 1):
        write_tables(lake, whole, {"labels": labels(lake, count)}, "f")
    assert held(lake, f"{whole.table}_labels") == [("given", "f", 0)]


def test_tables_that_cannot_be_written_are_refused_before_the_work(spark):
    name = fresh("parquet")
    spark.sql(f"CREATE TABLE {name}_clusters (id INT) USING parquet")
    for options, message in (
        ({"table": name}, "not a run's"),
        ({"table": "zones", "table_format": "iceberg"}, "not in an Iceberg catalog"),
        ({"table": "zones", "partition": "cluster=1"}, "column of the results"),
        ({"table": "nowhere.maps.zones"}, "unknown catalog"),
        ({"table": "zones; DROP TABLE x"}, "name in the catalog"),
        ({"table": "zones", "partition": "day"}, "COL=VALUE"),
        ({"partition": "day=1"}, "add --table"),
    ):
        with pytest.raises(InputError, match=message), private_session(spark, {}) as own:
            check_tables(own, Tables(**options))


def test_needs():
    assert table_needs(Tables(), Platform()) == set()
    assert table_needs(Tables(table="zones"), Platform()) == {"delta", "hive"}
    assert table_needs(Tables(table="zones", table_format="parquet"), Platform()) == {"hive"}
    assert table_needs(Tables(table="lake.zones"), Platform(conf=["spark.sql.catalog.lake=X"])) == set()


def test_a_plain_table_is_vouched_for_by_its_files_and_a_view_by_nothing(spark):
    name, source = fresh("parquet"), Source(format="table")
    spark.range(1, numPartitions=1).write.saveAsTable(name, format="parquet")
    first = read_table(spark, name, source)
    spark.sql(f"INSERT INTO {name} VALUES (5)")
    assert first.identity not in (None, read_table(spark, name, source).identity)
    spark.table(name).createTempView(f"{name}_view")
    view = read_table(spark, f"{name}_view", source)
    assert (view.identity, view.paths, view.frame.count()) == (None, first.paths, 2)
    with pytest.raises(InputError, match="Cannot read the table absent"):
        read_table(spark, "absent", source)


@pytest.mark.slow
@pytest.mark.parametrize("kind", LAKES)
def test_a_lake_table_is_read_at_the_version_that_its_identity_names(lake, kind):
    name = fresh(kind)
    lake.range(4, numPartitions=1).writeTo(name).using(kind).create()
    lake.sql(f"INSERT OVERWRITE {name} VALUES (1), (2)")
    ways = [(name, Source(format="table", where="id > 1")), (describe(lake, name)["Location"], Source(where="id > 1"))]
    before = [read_table(lake, *way) for way in ways]
    assert [read_table(lake, *way).identity for way in ways] == [table.identity for table in before]
    lake.sql(f"INSERT INTO {name} VALUES (3)")
    for way, old in zip(ways, before, strict=True):
        new = read_table(lake, *way)
        assert [sorted(row.id for row in table.frame.collect()) for table in (old, new)] == [[2], [2, 3]]
        assert new.identity != old.identity
        assert new.paths == before[0].paths
