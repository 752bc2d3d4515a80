"""One pass over the input, after which only parcels are used: the copied columns, and what there is to cluster."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.types import StructField, StructType

from spark_cmdi.core.arrays import hash_rows, unique
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.priors import UNLABELLED
from spark_cmdi.engines.spark.engine import SparkEngine
from spark_cmdi.errors import InputError
from spark_cmdi.flow.engine import REPORT, Channel, Mail, Parcel, joined
from spark_cmdi.flow.job import Job
from spark_cmdi.flow.rows import Rows, check_counts, check_rows, count_rows
from spark_cmdi.io.direct import plan_reading
from spark_cmdi.io.read import Points

MOST_GROUPS = 200_000
MOST_DIMENSIONS = 8192


@dataclass(frozen=True)
class Copied:
    """The input's own columns, waiting for their labels."""

    rows: Channel  # Per chunk: a `table`, and each row's place among the chunk's `slots`.
    schema: StructType
    id: str | None  # The column that names a row.
    by: tuple[str, ...] = ()
    groups: pa.Table | None = None  # The --by values of each group.

    @property
    def by_fields(self) -> list[StructField]:
        return [self.schema[name] for name in self.by]


@dataclass(frozen=True)
class Scanned:
    copied: Copied
    points: Channel
    dimensions: int
    hashes: Array  # Of each group, in the order of their values.
    usable: Array  # Each group's usable rows.
    counts: dict


def coordinates(table: pa.Table, names: Sequence[str]) -> tuple[Array, Array | None]:
    """(n, d) float64, and which rows have a null. No columns if no row has an array."""
    columns = [table[name] for name in names]
    if not pa.types.is_floating(columns[0].type):
        arrays = columns[0].combine_chunks()
        lengths = pc.list_value_length(arrays).fill_null(0).to_numpy()
        sizes = np.unique(lengths[lengths > 0])
        check_lengths(sizes)
        x = np.full((len(arrays), int(sizes.max(initial=0))), np.nan)
        x[lengths > 0] = arrays.flatten().to_numpy(zero_copy_only=False).reshape((lengths > 0).sum(), x.shape[1])
        return x, lengths == 0
    nulls = [column.is_null().to_numpy() for column in columns if column.null_count]
    return np.column_stack([column.to_numpy() for column in columns]), np.any(nulls, axis=0) if nulls else None


def check_lengths(sizes: Array) -> None:
    if len(sizes) > 1:
        raise InputError(f"The vectors have {sizes[0]} and {sizes[-1]} items; keep one length with --where.")
    if sizes.max(initial=0) > MOST_DIMENSIONS:
        raise InputError(
            f"The vectors have {sizes[0]:,} items and the limit is {MOST_DIMENSIONS:,}; reduce them first."
        )


def _group_hashes(columns: list[pa.ChunkedArray]) -> Array:
    """Values are hashed as text, so that a group is the same in a later input whose column has another type."""
    hashes = []
    for column in columns:
        column = column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
        coded = column.combine_chunks().dictionary_encode("encode")
        _check_groups(len(coded.dictionary))
        texts = (b"" if value is None else b"=" + str(value).encode() for value in coded.dictionary.to_pylist())
        digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
        hashes.append(np.frombuffer(digests, "<i8")[coded.indices.to_numpy()])
    return hash_rows(np.column_stack(hashes))


def _scan(chunk: int, table: pa.Table, points: Points, job: Job, by: list[str]) -> Iterator[Mail]:
    x, missing = coordinates(table, points.x)
    report: Parcel = {"dimensions": x.shape[1]}
    rows = Rows(
        x if x.shape[1] else np.zeros((len(x), 1)),
        missing,
        counts=table[points.count].to_numpy() if points.count else None,
        group=_group_hashes([table[name] for name in points.by]) if by else None,
        prior=table[points.extra["prior"]].fill_null(UNLABELLED).to_numpy() if points.extra else None,
    )
    distinct, slots = check_rows(
        rows, replace(job, dimensions=3 if job.geo else rows.x.shape[1]), points.resolved.allow_zero
    )
    copied = table.select(range(len(points.names))).rename_columns(points.names)
    yield "rows", chunk, {"table": copied, "slots": slots}
    if len(distinct["rows"]):
        yield "points", chunk, distinct
    if rows.group is not None:
        usable = np.flatnonzero(slots >= 0)
        hashes, group = unique(rows.group[usable])
        _check_groups(len(hashes))
        example = np.empty(len(hashes), np.int64)
        example[group] = usable
        report |= {"hashes": hashes, "usable": np.bincount(group), "groups": copied.select(by).take(example)}
    yield REPORT, 0, report | count_rows(rows, slots, job)


def _check_groups(count: int) -> None:
    if count > MOST_GROUPS:
        raise InputError(f"--by makes more than {MOST_GROUPS:,} groups; choose coarser columns, or split with --where.")


def scan_points(engine: SparkEngine, points: Points, job: Job) -> Scanned:
    """`job` need not know the dimensions yet."""
    output = dict(zip(points.frame.columns, points.names, strict=False))
    by = [output[name] for name in points.by]
    source = plan_reading(points.frame, points.files, points.sources, engine.cores) or points.frame
    columns = replace(points, frame=cast(Any, None), files=())  # A frame cannot travel to the tasks.
    step = engine.scan("read", source, partial(_scan, points=columns, job=job, by=by))
    reports = [report for _, report in step.reports]
    counts = check_counts(reports, points.resolved.max_invalid)
    sizes = np.unique([report["dimensions"] for report in reports if report["dimensions"]])
    check_lengths(sizes)
    hashes, usable, groups = np.zeros(1, np.int64), np.array([counts["rows"] - counts["invalid_rows"]]), None
    if by:
        hashes, first, group = np.unique(joined(reports, "hashes"), return_index=True, return_inverse=True)
        _check_groups(len(hashes))
        groups = pa.concat_tables(report["groups"] for report in reports).take(first)
        order = pc.sort_indices(
            groups.rename_columns(points.by), [(name, "ascending") for name in points.by]
        ).to_numpy()
        usable = np.bincount(group, joined(reports, "usable")).astype(np.int64)[order]
        hashes, groups = hashes[order], groups.take(order)
    fields = [
        StructField(output[f.name], f.dataType, True, f.metadata) for f in points.frame.schema if f.name in output
    ]
    named = [name for name in points.names if name.strip().lower() == "id"]
    identifier = output[points.id] if points.id else next(iter(named), None)
    copied = Copied(step["rows"], StructType(fields), identifier, tuple(by), groups)
    counts |= {"renamed": dict(points.renamed)} if points.renamed else {}
    return Scanned(copied, step["points"], 3 if job.geo else int(sizes.max(initial=1)), hashes, usable, counts)
