"""The tables of a run: labels/, clusters/, links/ and changes/."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql.types import ArrayType, DataType, DoubleType, FloatType, LongType, StringType, StructField, StructType

from spark_cmdi.core.hierarchy.matching import CHANGES, VANISHED
from spark_cmdi.core.jit import Array
from spark_cmdi.engines.spark.engine import SparkEngine
from spark_cmdi.flow.engine import REPORT, Channel, Mail, Parcel, joined
from spark_cmdi.flow.job import Job
from spark_cmdi.flow.rows import STATUSES, labels_of_rows
from spark_cmdi.io.read.points import output_names
from spark_cmdi.io.scan import Copied

LONG, DOUBLE = LongType(), DoubleType()
LABELS = {"cell": LONG, "cluster": LONG, "status": StringType(), "strength": FloatType(), "vertex": LONG}
LINKS = {"src": LONG, "dst": LONG, "weight": DOUBLE}
CHANGE_COLUMNS = {"change": StringType(), "previous": LONG, "cluster": LONG, "rows": LONG}


def _named(codes: Array, names: tuple[str, ...]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), pa.array(names), safe=False)


def _label_table(
    chunk: int, rows: list[Parcel], replies: list[Parcel], columns: list[str], choose: Callable
) -> Iterator[pa.Table]:
    table = rows[0]["table"]
    labels = labels_of_rows(rows[0]["slots"], choose(replies), tuple(name for name in columns if name != "status"))
    unusable = labels["status"] > 1
    for name in columns:
        values: Array = labels[name].astype(np.float32 if name == "strength" else np.int64, copy=False)
        absent = unusable | (values < 0) if name == "cell" else unusable
        column = (
            _named(values, STATUSES) if name == "status" else pa.array(values, mask=absent if absent.any() else None)
        )
        table = table.append_column(name, column)
    yield table


def write_labels(
    engine: SparkEngine, path: str, copied: Copied, replies: Channel, columns: int = 5, choose: Callable = list
) -> None:
    """The copied columns and the first so many of LABELS, from the replies that `choose` keeps."""
    added = [StructField(*item) for item in LABELS.items()][:columns]
    kernel = partial(_label_table, columns=[field.name for field in added], choose=choose)
    engine.write("labels", path, StructType([*copied.schema, *added]), kernel, rows=copied.rows, replies=replies)


def with_group(table: pa.Table, groups: pa.Table | None, group: int) -> pa.Table:
    """A table of one group, with that group's --by values in front."""
    if groups is None:
        return table
    names = output_names(groups.column_names, table.column_names)
    values = groups.take(np.full(len(table), group))
    return pa.table([*values.columns, *table.columns], [*names, *table.column_names])


def schema_with_group(columns: Mapping[str, DataType], copied: Copied) -> StructType:
    names = output_names(copied.by, list(columns))
    by = [StructField(name, field.dataType) for name, field in zip(names, copied.by_fields, strict=True)]
    return StructType([*by, *(StructField(*item) for item in columns.items())])


def cluster_columns(job: Job, copied: Copied) -> dict[str, DataType]:
    columns: dict[str, DataType] = {"cluster": LONG, "rows": LONG, "volume": DOUBLE, "cut": DOUBLE, "di": DOUBLE}
    if job.geo:
        columns |= {"lat": DOUBLE, "lon": DOUBLE}
    elif job.dimensions and not job.space.categorical:
        columns["centre"] = ArrayType(DOUBLE)
    return columns | {"exemplars": ArrayType(copied.schema[copied.id].dataType if copied.id else LONG)}


def _tables(group: int, parcels: list[Parcel], groups: pa.Table | None) -> Iterator[pa.Table]:
    return (with_group(parcel["table"] if "table" in parcel else pa.table(parcel), groups, group) for parcel in parcels)


def write_by_group(
    engine: SparkEngine, folder: str, name: str, columns: Mapping[str, DataType], copied: Copied, parcels: Channel
) -> None:
    """Per group, parcels that are columns or hold a `table`."""
    kernel = partial(_tables, groups=copied.groups)
    engine.write(name, f"{folder}/{name}", schema_with_group(columns, copied), kernel, parcels=parcels)


def _change_table(group: int, changes: list[Parcel], groups: pa.Table | None, gone: bool) -> Iterator[Mail]:
    columns = changes[0]
    if gone:
        previous = np.unique(joined(changes, "cluster"))
        same = partial(np.full, len(previous))
        columns = {"change": same(VANISHED), "previous": previous, "cluster": same(-1), "rows": same(0)}
    table = {name: pa.array(columns[name], mask=columns[name] < 0) for name in CHANGE_COLUMNS}
    table["change"] = pa.array(CHANGES).take(table["change"])
    yield "tables", group, {"table": with_group(pa.table(table), groups, group)}
    yield REPORT, 0, dict(zip(CHANGES, np.bincount(columns["change"], minlength=len(CHANGES)), strict=True))


def change_tables(
    engine: SparkEngine, changes: Channel, copied: Copied, gone: Channel, before: Copied
) -> tuple[Channel, dict[str, int]]:
    """The changes, those of the groups that have `gone` included, and how many there are of each kind."""
    old_groups = before.groups and copied.groups and before.groups.rename_columns(copied.by).cast(copied.groups.schema)
    steps = [
        engine.exchange("changes", partial(_change_table, groups=copied.groups, gone=False), changes=changes),
        engine.exchange("changes", partial(_change_table, groups=old_groups, gone=True), changes=gone),
    ]
    counts = {name: int(sum(step.total(name, 1)[0] for step in steps)) for name in CHANGES}
    return steps[0]["tables"] + steps[1]["tables"], counts


def write_changes(engine: SparkEngine, folder: str, copied: Copied, tables: Channel) -> None:
    schema = schema_with_group(CHANGE_COLUMNS, copied)
    engine.write("changes", f"{folder}/changes", schema, partial(_tables, groups=None), parcels=tables)
