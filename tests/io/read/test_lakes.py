"""Folders and files as they are found in lakes, written by many programs over many years."""

import shutil
import uuid
from datetime import date, datetime, time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark_cmdi.errors import InputError
from spark_cmdi.io.read import parquet
from spark_cmdi.io.sql import refusal
from spark_cmdi.pipelines.start import private_session
from tests.io.read.reading import read
from tests.marks import needs_iceberg

MOMENT = datetime(2024, 7, 1, 12, 30, 15, 123456)


@pytest.fixture
def own(spark):
    with private_session(spark, {}) as session:
        yield session


def test_a_streaming_sink_is_its_committed_files(own, tmp_path):
    pq.write_table(pa.table({"id": [1, 2], "day": [1, 1]}), tmp_path / "source.parquet")
    stream = own.readStream.schema("id long, day long").parquet(f"{tmp_path}/source*")
    writer = stream.writeStream.partitionBy("day").option("checkpointLocation", str(tmp_path / "state"))
    writer.trigger(availableNow=True).start(str(sink := tmp_path / "sink")).awaitTermination()
    before = read(own, sink).identity
    shutil.copy(next(sink.glob("day=1/part-*")), sink / "day=1" / "part-99999-left-over.parquet")
    (sink / "day=1" / "part-0-half-written.parquet").write_bytes(b"PAR1")
    for path in (sink, sink / "day=1", sink / "day=*"):
        assert sorted(row.id for row in read(own, path).frame.collect()) == [1, 2]
    assert read(own, sink).identity == before


@pytest.mark.parametrize(("units", "few"), [(("ns", "us", "ms"), 200), (("us", "ns"), 1)])
def test_each_file_has_its_own_unit_of_time(own, tmp_path, monkeypatch, units, few):
    monkeypatch.setattr(parquet, "FEW_FILES", few)
    moment = MOMENT.replace(microsecond=123000)
    for index, unit in enumerate(units):
        at = pa.array([moment], pa.timestamp(unit))
        trip = pa.StructArray.from_arrays([at, pa.ListArray.from_arrays([0, 1], at)], ["at", "stops"])
        (tmp_path / f"part={index}").mkdir()
        pq.write_table(pa.table({"at": at, "trip": trip}), tmp_path / f"part={index}" / "0.parquet")
    rows = read(own, tmp_path, where="at > '2024-01-01' AND trip.at > '2024-01-01'").frame.sort("part").collect()
    assert list(map(tuple, rows)) == [(moment, (moment, [moment]), index) for index in range(len(units))]


@pytest.mark.parametrize("inside", ["t", "t/2024/05", "t/2024/05/01/a.parquet", "t/*/*/*", ""])
def test_a_hudi_table_is_refused_from_any_depth(spark, tmp_path, inside):
    (tmp_path / "t/.hoodie").mkdir(parents=True)
    (tmp_path / "t/2024/05/01").mkdir(parents=True)
    pq.write_table(pa.table({"id": [1]}), tmp_path / "t/2024/05/01/a.parquet")
    with pytest.raises(InputError, match=f"Hudi table at file:{tmp_path}/t, where deleted rows linger"):
        read(spark, tmp_path / inside)


@pytest.mark.slow
@needs_iceberg
def test_an_iceberg_table_has_its_current_columns(lake):
    name, as_table = "lake.maps.altered", {"format": "table"}
    lake.sql("SELECT 1 AS id, 'a@example.org' AS email").writeTo(name).using("iceberg").create()
    before = read(lake, name, **as_table).identity
    lake.sql(f"ALTER TABLE {name} DROP COLUMN email")
    table = read(lake, name, **as_table)
    assert (table.frame.columns, table.identity != before) == (["id"], True)
    lake.sql(f"ALTER TABLE {name} ADD COLUMN email string")
    assert list(map(tuple, read(lake, name, **as_table).frame.collect())) == [(1, None)]


def test_a_flipped_bit_under_a_checksum_is_an_error(own, tmp_path):
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(pa.table({"x": np.arange(1000.0)}), path := tmp_path / "in.parquet", **options)
    data = bytearray(path.read_bytes())
    data[4000] ^= 1
    path.write_bytes(data)
    with pytest.raises(Exception, match="checksum") as stopped:
        read(own, path).frame.collect()
    assert "is damaged" in refusal(stopped.value)


@pytest.mark.parametrize("named", [True, False])
def test_dates_in_the_calendar_of_spark_2(own, tmp_path, named):
    """Spark 2.4 names its version in a file only from 2.4.6 on. Nothing in its files says which calendar they use."""
    own.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY")
    own.sql("SELECT DATE'1500-01-01' AS day").write.parquet(str(tmp_path / "new"))
    data = next(tmp_path.glob("new/part-*")).read_bytes().replace(b"spark.legacyDateTime", b"spark.other_key_name")
    data = data.replace(own.version.encode(), b"2.4.8".ljust(len(own.version), b"0"))
    (tmp_path / "old").write_bytes(data if named else data.replace(b"spark.version", b"spark.another"))
    assert read(own, tmp_path / "old").frame.selectExpr("string(day)").first()[0] == "1500-01-01"


def test_uuids_and_times_of_day_are_read_as_text_beside_other_types(own, tmp_path):
    key, clock = uuid.UUID(int=2**100 + 7), time(12, 30, 15, 500000)
    plain = {
        "small": pa.array([200], pa.uint8()), "day": pa.array([date(1500, 1, 1)]), "tags": pa.array([["a"]]),
        "kind": pa.array(["a"]).dictionary_encode(), "none": pa.nulls(1), "at": pa.array([MOMENT]),
    }  # fmt: skip
    times = {"ms": pa.array([clock], pa.time32("ms")), "ns": pa.array([clock], pa.time64("ns"))}
    pq.write_table(pa.table({"key": pa.array([key.bytes], pa.uuid())} | times | plain), tmp_path / "in")
    expected = (str(key), "12:30:15.5", "12:30:15.5", *(column[0].as_py() for column in plain.values()))
    assert tuple(read(own, tmp_path / "in").frame.first()) == expected
    pq.write_table(pa.table({"half": np.ones(1, np.float16)}), tmp_path / "in")
    with pytest.raises(InputError, match=r"Column 'half' .* Float16.*float32"):
        read(own, tmp_path / "in")
