"""Arrays in memory, into and out of the stages."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.priors import UNLABELLED
from spark_cmdi.engines.threads import ThreadEngine
from spark_cmdi.errors import InputError
from spark_cmdi.flow.blocks import BlockedGraph
from spark_cmdi.flow.edges import load_edges, measure_edges
from spark_cmdi.flow.engine import REPORT, Channel, Mail, Parcel, joined
from spark_cmdi.flow.job import Job
from spark_cmdi.flow.neighbours import connect
from spark_cmdi.flow.rows import Rows, check_counts, check_rows, count_rows, labels_of_rows
from spark_cmdi.flow.sites import distribute
from spark_cmdi.settings import PointColumns

CHUNK = 2**18


def _column(name: str, values: Any, rows: int) -> Array:
    column = np.asarray(values)
    if column.shape != (rows,):
        raise InputError(f"The {name} has shape {column.shape}; give one value for each of the {rows:,} rows.")
    return column


def _codes(labels: Any, rows: int) -> Array | None:
    if labels is None:
        return None
    column = _column("prior", labels, rows)
    if column.dtype.kind not in "iu":
        from pandas import factorize

        codes, values = factorize(column, sort=True)
        column = np.where(np.append(values == -1, True)[codes], -1, codes)
    return np.where(column == -1, UNLABELLED, column.astype(np.int64))


def scan_rows(engine: ThreadEngine, job: Job, rows: Rows, allow_zero: bool) -> tuple[Channel, Channel, list[Parcel]]:
    """Per chunk: its distinct positions, each row's slot among them, and its counts."""

    def scan(chunk: int, spans: list[Parcel]) -> Iterator[Mail]:
        part = Rows._make(None if column is None else column[spans[0]["span"]] for column in rows)
        part = part._replace(x=np.ascontiguousarray(part.x, np.float64))
        points, slots = check_rows(part, job, allow_zero)
        yield from (("points", chunk, points), ("slots", chunk, {"slots": slots}))
        yield REPORT, chunk, count_rows(part, slots, job)

    size = max(min(CHUNK, 2**24 // rows.x.shape[1]), 1)
    spans = engine.source({"span": slice(start, start + size)} for start in range(0, len(rows.x), size))
    step = engine.exchange("read", scan, spans=spans)
    return step["points"], step["slots"], [report for _, report in step.reports]


def graph_of_rows(
    engine: ThreadEngine, job: Job, x: Array, count: Any = None, prior: Any = None, allow_zero: bool = False
) -> tuple[BlockedGraph, Channel, dict]:
    """The neighbour graph, the rows' slots, and the summary's counts of rows."""
    weights = None if count is None else _column("count", count, len(x)).astype(np.float64)
    points, slots, counts = scan_rows(engine, job, Rows(x, counts=weights, prior=_codes(prior, len(x))), allow_zero)
    figures = check_counts(counts, PointColumns().max_invalid)
    usable = np.array([figures["rows"] - figures["invalid_rows"]])
    return connect(engine, job, *distribute(engine, job, points, np.zeros(1, np.int64), usable)), slots, figures


def graph_of_matrix(engine: ThreadEngine, job: Job, matrix: Any, prior: Any) -> tuple[BlockedGraph, Channel]:
    """A symmetric matrix lists each edge twice. In any other, as in an edge list, the two directions add up."""
    from scipy import sparse

    matrix, n = sparse.csr_array(matrix, dtype=np.float64), matrix.shape[0]
    if matrix.shape[1] != n:
        raise InputError(f"The matrix has shape {matrix.shape}; for metric='precomputed' give a square one.")
    symmetric, entries = (matrix != matrix.T).nnz == 0, matrix.tocoo()
    kept = entries.row < entries.col if symmetric else slice(None)
    # A vertex without an edge enters the graph by a loop, which is then dropped.
    alone = np.flatnonzero(np.bincount(entries.row[entries.row != entries.col], minlength=n) == 0)
    edges = {end: np.concatenate([ends[kept], alone]) for end, ends in (("src", entries.row), ("dst", entries.col))}
    edges["weight"] = np.concatenate([entries.data[kept], np.zeros(len(alone))])
    labels = () if prior is None else engine.source([{"name": np.arange(n), "label": _codes(prior, n)}])
    graph = load_edges(engine, job, engine.source([edges]), [measure_edges(edges)], labels)
    return graph, graph.origins


def labels_of_chunks(
    engine: ThreadEngine,
    slots: Channel,
    replies: Channel,
    fields: tuple[str, ...],
    choose: Callable[[list[Parcel]], list[Parcel]] = list,
) -> dict[str, Array]:
    """Fields for all rows, from the replies that `choose` keeps."""

    def spread(chunk: int, slots: list[Parcel], replies: list[Parcel]) -> Iterator[Mail]:
        yield REPORT, chunk, labels_of_rows(slots[0]["slots"], choose(replies), fields)

    chunks = [report for _, report in engine.exchange("rows", spread, slots=slots, replies=replies).reports]
    return {field: joined(chunks, field) for field in fields}
