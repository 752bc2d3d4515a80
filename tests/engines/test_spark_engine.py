from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from spark_cmdi.core.graph.search import Lists
from spark_cmdi.engines.spark.bundles import LANES, bundled, unbundled
from spark_cmdi.engines.spark.codec import PIECE, RowWriter, join_rows, rows_of
from spark_cmdi.engines.spark.engine import SparkEngine
from spark_cmdi.engines.spark.shuffle import by_key
from spark_cmdi.engines.spark.tasks import resend
from spark_cmdi.errors import InputError
from spark_cmdi.stages.engine import channel_of
from spark_cmdi.stages.halo import Searched
from spark_cmdi.stages.job import Job
from spark_cmdi.stages.read import Dimensions, PointFields, read_points
from spark_cmdi.stages.rows import ChunkRows, Positions, Reply
from spark_cmdi.stages.tables import label_table


@pytest.fixture
def engine(spark, tmp_path):
    with SparkEngine(spark, f"file:{tmp_path}/scratch") as engine:
        yield engine


def as_rows(sent):
    writer = RowWriter()
    for kind, *parcel in bundled(sent):
        writer.add(kind.__name__, *parcel)
    return list(rows_of(writer.flush()))


def received(kind, rows):
    shuffled = (rows[index] for index in np.random.default_rng(0).permutation(len(rows)))
    return unbundled(kind, join_rows(shuffled)[kind.__name__])


@pytest.mark.parametrize("value", [0, 255, 256, -128, -129, 2**16, -(2**31), 2**31, 2**63 - 1, -(2**63)])
def test_records_come_back_equal_and_whole_numbers_shrink(value):
    column = np.append(np.ones(5000, np.int64), value)
    record = Searched(column, np.empty((0, 3), np.float32), Lists(column[::-1], np.arange(3, dtype=np.int32)), 0.5)
    rows = as_rows([(0, 0, record)])
    (found,) = received(Searched, rows)[0]
    for got, given in zip((found.sites, found.rows, *found.lists), (column, record.rows, *record.lists), strict=True):
        np.testing.assert_array_equal(got, given, strict=True)
    assert found.reduced == 0.5
    assert (len(rows[0][5]) < 11_000) == (-128 <= value < 256)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("value", [7.0, -0.0, 0.5, np.nan, -np.inf, 2.0**31])
def test_floats_keep_their_bits_and_shrink_if_all_are_whole(kind, value):
    column = np.ones(5000, kind)
    column[1] = value
    rows = as_rows([(0, 0, ChunkRows(0, column))])
    assert received(ChunkRows, rows)[0][0].slots.tobytes() == column.tobytes()
    assert (len(rows[0][5]) < 6000) == (value == 7)


def test_long_records_are_cut_into_rows_and_joined_in_any_order():
    rng = np.random.default_rng(0)
    sizes = [1, PIECE // 8, 100 * PIECE // 8, 3]
    records = [ChunkRows(7, rng.random(size), pa.table({"text": ["é", None]})) for size in sizes]
    rows = as_rows((2, 5, record) for record in records)
    assert max(len(row[5]) for row in rows) == PIECE
    for got, given in zip(received(ChunkRows, rows)[5], records, strict=True):
        assert (got.tag, got.slots.tolist(), got.table) == (7, given.slots.tolist(), given.table)


@pytest.mark.parametrize("seed", range(3))
def test_small_records_share_rows_and_arrive_as_they_were_sent(seed):
    rng, sent = np.random.default_rng(seed), []
    for sender in (lane + LANES * step for lane in (1, 2) for step in range(300)):
        for _ in range(rng.integers(3)):
            shape = (10_000, 1) if rng.random() < 0.01 else rng.integers(0, 4, 2)
            slots = rng.integers(-9, 9, shape).astype(np.float32 if rng.random() < 0.01 else np.int64)
            table = None if rng.random() < 0.01 else pa.table({"text": pa.array(["é", None][: shape[1]], pa.string())})
            sent.append((sender, int(rng.choice([7, 7 + LANES, sender])), ChunkRows(len(sent), slots, table)))
    rows = as_rows(sent)
    assert len(rows) < len(sent) / 4
    found = received(ChunkRows, rows)
    assert sum(map(len, found.values())) == len(sent)
    for key, records in found.items():
        expected = [record for _, to, record in sorted(sent, key=lambda item: item[0]) if to == key]
        for got, given in zip(records, expected, strict=True):
            assert (got.tag, got.table) == (given.tag, given.table)
            np.testing.assert_array_equal(got.slots, given.slots, strict=True)


def test_consecutive_keys_go_to_consecutive_partitions(spark):
    placed = by_key(spark.range(200).toDF("key"), 7).select("key", F.spark_partition_id()).collect()
    assert sorted(placed) == [(key, key % 7) for key in range(200)]


def read(engine, frame):
    fields = PointFields(("x",), ("x",), None, (), None, False)
    return engine.scan("read", frame, partial(read_points, fields=fields, job=Job(dimensions=1)))


def test_each_task_of_a_frame_that_the_driver_holds_has_a_chunk_of_its_own(engine, spark):
    frame = spark.sql(f"SELECT double(col1) AS x FROM VALUES {', '.join(map(str, range(9)))}")
    assert len(engine.keys_of(read(engine, frame)[ChunkRows])) == frame.rdd.getNumPartitions() > 1


def labels_after_losing_the_cache(engine, frame):
    """Each row's `x`, and the label that was made from it before every persisted partition was lost."""

    def reply(chunk, positions):
        values = positions.x[:, 0].astype(np.int64)
        yield chunk, Reply(positions.tag, np.arange(len(values)), values, values)

    scanned = read(engine, frame)
    before = set(engine.spark.sparkContext._jsc.getPersistentRDDs())
    replies = engine.exchange("reply", reply, positions=scanned[Positions])[Reply]
    engine.spark.sparkContext._jsc.sc().getPersistentRDDs().apply(max(before)).unpersist(True)
    stage = partial(label_table, columns=["cluster"])
    return engine.frame("x double, cluster long", stage, replies=replies, rows=scanned[ChunkRows]).collect()


def test_a_lost_chunk_is_read_again_under_the_same_key(engine, spark):
    rows = labels_after_losing_the_cache(engine, spark.range(100, numPartitions=3).selectExpr("double(id) AS x"))
    assert sorted(rows) == [(x, x) for x in range(100)]


def test_a_lost_chunk_that_comes_back_different_fails_the_job(engine, spark):
    fresh = F.udf(lambda: float(np.random.default_rng().integers(10**9)), "double").asNondeterministic()
    with pytest.raises(Exception, match="gave other rows when Spark read it again"):
        labels_after_losing_the_cache(engine, spark.range(100, numPartitions=3).select(fresh().alias("x")))


def test_bad_input_in_a_task_is_raised_on_the_driver(engine, spark):
    def refuse(chunk, table):
        raise InputError(f"{len(table)} rows are bad")

    with pytest.raises(InputError, match=r"^9 rows are bad$"):
        engine.scan("read", spark.range(9, numPartitions=1), refuse)


def test_bad_input_on_the_map_side_of_a_shuffle_is_raised_too(engine, spark):
    def refuse(chunk, positions):
        raise InputError("no direction")

    scanned = read(engine, spark.range(9).selectExpr("double(id) AS x"))
    with pytest.raises(InputError, match=r"^no direction$"):
        engine.exchange("use", resend, records=engine.shuffle(refuse, Reply, 4, positions=scanned[Positions]))


def test_calls_in_the_background_stay_in_the_callers_job_group(engine, spark):
    spark.sparkContext.setLocalProperty("spark.jobGroup.id", "nightly")
    try:
        assert engine.background(lambda: spark.sparkContext.getLocalProperty("spark.jobGroup.id")).result() == "nightly"
    finally:
        spark.sparkContext.setLocalProperty("spark.jobGroup.id", None)


def test_the_small_topics_of_a_large_frame_are_read_without_the_rest(engine, spark, monkeypatch):
    def send(chunk, table):
        yield from ((chunk, ChunkRows(0, np.arange(3))), (chunk, Positions(0, np.ones((9000, 2)), np.ones(9000))))

    def cached_rows(*channels):
        rows = engine.rows_of(*channels)
        count, leaves = len(rows.collect()), rows._jdf.queryExecution().executedPlan().collectLeaves()
        return count, int(str(leaves.last().relation().computeStats().sizeInBytes()))

    monkeypatch.setattr("spark_cmdi.engines.spark.engine.LARGE_BYTES", 10**5)
    sent = engine.scan("read", spark.range(1, numPartitions=1), send)
    small, both = cached_rows(sent[ChunkRows]), cached_rows(sent[ChunkRows], sent[Positions])
    assert (small[0], both[0]) == (1, 3) and small[1] < 1000 < 10**5 < both[1]


def test_few_wanted_keys_do_not_put_all_rows_into_few_tasks(engine, spark, monkeypatch):
    monkeypatch.setattr("spark_cmdi.engines.spark.engine.TASK_BYTES", 1)
    one, other = (read(engine, spark.range(50, numPartitions=5).selectExpr("double(id) AS x")) for _ in range(2))
    inputs = {"wanted": channel_of([Dimensions(1)]), "rows": one[ChunkRows], "positions": other[Positions]}
    assert engine.sent(resend, **inputs).rdd.getNumPartitions() == 5
