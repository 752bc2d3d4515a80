"""The first stage of a job: a chunk of the input becomes records. After it the input is not needed again."""

import hashlib
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_cmdi.core.arrays import hash_rows, unique
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.build import number_ids
from spark_cmdi.core.partition.priors import UNLABELLED
from spark_cmdi.errors import InputError
from spark_cmdi.stages.coordinates import Form, coordinates, parse_numbers
from spark_cmdi.stages.edges import Edges, compact, count_edges
from spark_cmdi.stages.engine import Message, Report, Sent, by_destination, concat
from spark_cmdi.stages.job import Job
from spark_cmdi.stages.routing import sample_pool
from spark_cmdi.stages.rows import STATUSES, ChunkRows, Rows, check_rows, chunk_tag, count_rows
from spark_cmdi.stages.sites import Origins, Sites
from spark_cmdi.stages.times import microseconds
from spark_cmdi.stages.values import plain_values
from spark_cmdi.stages.vertices import ById, VertexLabels

MOST_GROUPS = 200_000
GROUP_SHARDS = 16  # The tasks that add up the chunks' counts of groups.
SIDES = ("src", "dst")


@dataclass(frozen=True)
class PointFields:
    """The columns of the tables that `read_points` gets. The columns to copy come first."""

    names: tuple[str, ...]  # The output names of the columns to copy.
    x: tuple[str, ...]
    count: str | None
    by: tuple[str, ...]
    prior: str | None
    allow_zero: bool
    form: Form = field(default_factory=Form)
    titles: tuple[str, ...] = ()  # What the user calls the columns of `x`, and then `count`, `weight` and `time`.
    weight: str | None = None
    time: str | None = None
    aggregated: tuple[str, ...] | None = None

    @property
    def placing(self) -> tuple[str, ...]:
        """The columns that decide a new point's labels."""
        return (*self.x, *self.by, *filter(None, [self.time]))


class AggregatedRows(ChunkRows):
    """A chunk's rows with the columns that --aggregate uses."""


class Dimensions(Report):
    count: int


class GroupCounts(Message):
    """Some --by groups of a chunk."""

    hashes: Array
    usable: Array
    values: pa.Table


class GroupTotals(Report):
    """Some --by groups, counted over the whole input."""

    hashes: Array
    usable: Array
    values: pa.Table


class BadEdges(Report):
    count: int
    example: pa.Table


class InputIds(ById):
    """Vertices whose ids in the input are not whole numbers: their global ids, and a table of `id`.

    In a bipartite graph these are all vertices, and the table also has their `side`.
    """

    table: pa.Table


def check_groups(count: int) -> None:
    if count > MOST_GROUPS:
        raise InputError(f"--by makes more than {MOST_GROUPS:,} groups; choose coarser columns, or split with --where.")


def _group_hashes(columns: list[pa.ChunkedArray]) -> Array:
    """Values are hashed as text. The driver matches those that a later input spells otherwise, as 3.0 for 3."""
    hashes = []
    for column in columns:
        column = column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
        coded = column.combine_chunks().dictionary_encode("encode")
        check_groups(len(coded.dictionary))
        texts = (b"" if value is None else b"=" + str(value).encode() for value in coded.dictionary.to_pylist())
        digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts)
        hashes.append(np.frombuffer(digests, "<i8")[coded.indices.to_numpy()])
    return hash_rows(np.column_stack(hashes))


def _summed(hashes: Array, usable: Array | None, values: pa.Table, rows: Array) -> tuple[Array, Array, pa.Table]:
    """The distinct `hashes` of some `rows` of `values`, with the sum of `usable` for each, and its first row."""
    hashes, group = unique(hashes)
    example = np.empty(len(hashes), np.int64)
    example[group[::-1]] = rows[::-1]
    return hashes, np.bincount(group, usable, len(hashes)).astype(np.int64), values.take(example)


def read_rows(
    chunk: int, rows: Rows, job: Job, allow_zero: bool, copied: pa.Table | None = None, given: pa.Table | None = None
) -> Sent:
    """Takes a chunk's columns. Keeps its rows, its distinct positions and a sample, and reports counts. Linear.

    `given` has the columns that the positions, counts, weights and times came from, for messages about unusable rows.
    """
    positions, slots = check_rows(chunk, rows, job, allow_zero)
    yield chunk, ChunkRows(positions.tag, slots, copied)
    if len(positions.rows):
        yield chunk, positions
        yield chunk, sample_pool(positions, job)
    yield 0, count_rows(rows, positions, slots, job, given)


def read_points(chunk: int, table: pa.Table, fields: PointFields, job: Job) -> Sent:
    """Takes a chunk of a table of points, and goes on as `read_rows`. It also reports the dimensions and the groups."""
    x, missing = coordinates(table, fields.x, fields.form)
    yield 0, Dimensions(x.shape[1])
    rows = Rows(
        x if x.shape[1] else np.zeros((len(x), 1)),
        missing,
        counts=parse_numbers(table[fields.count], fields.form.decimal).to_numpy() if fields.count else None,
        group=_group_hashes([table[name] for name in fields.by]) if fields.by else None,
        prior=table[fields.prior].fill_null(UNLABELLED).to_numpy() if fields.prior else None,
        weight=parse_numbers(table[fields.weight], fields.form.decimal).to_numpy() if fields.weight else None,
        time=microseconds(table[fields.time]) if fields.time else None,
    )
    job = job.with_columns(rows.x.shape[1])
    copied = table.select(range(len(fields.names))).rename_columns(fields.names)
    used = [*fields.x, *filter(None, [fields.count, fields.weight, fields.time])]
    given = pa.table([table[name] for name in used], fields.titles or used)
    for key, record in read_rows(chunk, rows, job, fields.allow_zero, copied, given):
        yield key, record
        if isinstance(record, ChunkRows) and fields.aggregated is not None:
            yield key, AggregatedRows(record.tag, record.slots, table.select(fields.aggregated))
        if isinstance(record, ChunkRows) and rows.group is not None:
            usable = np.flatnonzero(record.slots >= 0)
            counts = _summed(rows.group[usable], None, table.select(fields.by), usable)
            check_groups(len(counts[0]))
            yield 0, GroupCounts(*counts)


def read_input(chunk: int, table: pa.Table, fields: PointFields, job: Job) -> Sent:
    """As `read_points`, with the groups dealt out by their hashes to `total_groups`."""
    for key, record in read_points(chunk, table, fields, job):
        if not isinstance(record, GroupCounts):
            yield key, record
            continue
        for shard in range(GROUP_SHARDS):
            own = np.flatnonzero(record.hashes % GROUP_SHARDS == shard)
            yield shard, GroupCounts(record.hashes[own], record.usable[own], record.values.take(own))


def total_groups(key: int, counts: list[GroupCounts]) -> Sent:
    """Takes all chunks' counts of some groups, and reports their sums. Linear."""
    hashes, values = concat(part.hashes for part in counts), pa.concat_tables(part.values for part in counts)
    yield key, GroupTotals(*_summed(hashes, concat(part.usable for part in counts), values, np.arange(len(hashes))))


def read_labelled_rows(
    chunk: int, table: pa.Table, names: list[str], first_vertex: Array, aggregated: list[str] | None = None
) -> Sent:
    """Takes a chunk of a run's labels: the copied columns, whose output `names` are given, then `status` and `vertex`.
    Keeps its rows, and sends each block the origins of its sites. Every row is a slot of its own. Linear.
    """
    status = pc.index_in(table["status"], pa.array(STATUSES)).to_numpy()
    vertex = table["vertex"].fill_null(0).to_numpy()
    slots, tag = np.where(status > 1, 1 - status, np.arange(len(table))).astype(np.int32), chunk_tag(chunk, vertex)
    yield chunk, ChunkRows(tag, slots, table.select(range(len(names))).rename_columns(names))
    if aggregated is not None:
        yield chunk, AggregatedRows(tag, slots, table.select([names.index(name) for name in aggregated]))
    usable = slots[slots >= 0]
    for block, members in by_destination(np.searchsorted(first_vertex, vertex[usable], side="right") - 1):
        site = (vertex[usable[members]] - first_vertex[block]).astype(np.int32)
        yield block, Origins(np.array([tag]), np.array([0, len(site)]), usable[members], site)


def read_edges(chunk: int, table: pa.Table, bipartite: bool = False, listed: bool = True) -> Sent:
    """Takes a chunk of `src`, `dst` and perhaps `weight`. Keeps its edges, and reports their counts. Linear.

    Ends that are not whole numbers, and those of a bipartite graph, bring their global ids in `src_id` and
    `dst_id`.
    """
    weight = np.array(table["weight"]) if "weight" in table.column_names else np.ones(len(table))
    bad = ~(np.isfinite(weight) & (weight >= 0))
    bad |= pc.or_(table["src"].is_null(), table["dst"].is_null()).to_numpy()
    if bad.any():
        given = [name for name in table.column_names if not name.endswith("_id")]
        yield 0, BadEdges(int(bad.sum()), table.select(given).take([bad.argmax()]))
        return
    hashed = "src_id" in table.column_names
    src, dst = (np.array(table[f"{end}_id" if hashed else end], np.int64) for end in ("src", "dst"))
    yield chunk, (edges := Edges(src, dst, compact(weight)))
    yield 0, count_edges(edges)
    if hashed and listed:
        sides = [{"side": pa.repeat(end, len(table))} if bipartite else {} for end in SIDES]
        tables = [pa.table({"id": table[end]} | side) for end, side in zip(SIDES, sides, strict=True)]
        ends = _distinct_ids(list(map(InputIds, (src, dst), tables)))
        yield chunk, InputIds(np.array(ends["global"]), ends.drop_columns("global"))


def _distinct_ids(parts: list[InputIds]) -> pa.Table:
    given = pa.concat_tables(part.table for part in parts).append_column("global", [concat(p.ids for p in parts)])
    return given.group_by(given.column_names, use_threads=False).aggregate([])


def _one_row_each(parts: list[InputIds]) -> pa.Table:
    """The id of each vertex, by rising global id. One that is spelled both 7 and 7.0 gets the first in order."""
    table = _distinct_ids(parts).sort_by([("global", "ascending"), ("id", "ascending")])
    repeats = np.diff(table["global"].to_numpy()) == 0
    for place in np.flatnonzero(repeats):
        if len(set(plain_values(table["id"].slice(place, 2)))) > 1:
            raise InputError("Two different ids have the same 63-bit hash, by rare chance; give another --seed.")
    return table.filter(np.append(True, ~repeats)).drop_columns("global")


def read_vertex_labels(chunk: int, table: pa.Table) -> Sent:
    """Takes a chunk of global `id` and `label`, and keeps them. Linear."""
    yield chunk, VertexLabels(np.array(table["id"]), np.array(table["label"].fill_null(UNLABELLED)))


def vertex_rows(block: int, sites: Sites, ids: list[InputIds], dtype: str | None) -> Sent:
    """Takes a block of an edge list, and keeps it as a chunk of the output, with a row for each vertex.

    Ids are whole numbers of the given `dtype`, or else come from `ids`, which costs a sort.
    """
    assert sites.ids is not None
    table = pa.table({"id": sites.ids.astype(dtype)}) if dtype else _one_row_each(ids).take(number_ids([sites.ids])[1])
    everyone = np.arange(len(table), dtype=np.int32)
    yield block, ChunkRows(block, everyone, table)
    yield block, Origins(np.array([block]), np.array([0, len(table)]), everyone, everyone)
