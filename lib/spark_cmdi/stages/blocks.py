"""A graph that is spread over blocks, and the pieces in which parts of it travel.

Every vertex has an int64 global id and belongs to one block, which lists its edges. Their other ends may be *ghosts*:
vertices of other blocks, sorted by block and then in that block's order. A part, such as a cell, has the id of one of
its vertices.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spark_cmdi.core.arrays import offsets, unique
from spark_cmdi.core.hierarchy.leaves import Surroundings
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.blocks import border_pairs, heaviest
from spark_cmdi.core.partition.graph import Graph, contract, select, with_entries
from spark_cmdi.core.partition.objective import spread_of
from spark_cmdi.stages.engine import Channel, Message, Record, Report, Sent, by_destination, concat
from spark_cmdi.stages.job import Sizes


class BlockGraph(Message):
    graph: Graph
    ids: Array  # Of its vertices, and then of its ghosts.


class Border(Message):
    """Which other blocks have which of this block's vertices as ghosts, in the order of those ghosts."""

    peers: Array
    vertices: Array

    def send(self, kind: Callable[[Any], Record], values: Any) -> Sent:
        """Send the values of border vertices, from an array or an Arrow table, as records of that kind."""
        axis = [0] * isinstance(values, np.ndarray)
        for peer, members in by_destination(self.peers):
            yield peer, kind(values.take(self.vertices[members], *axis))


class Halo(Message):
    """Values of the vertices that the receiver has as ghosts."""

    values: Array


class BlockSize(Report):
    sizes: Sizes


class PointData(NamedTuple):
    """What a graph of points knows of its sites besides their edges."""

    x: Array  # As `Job.searched` gives them.
    surroundings: Surroundings
    core_distance: Array


class BuiltBlock(NamedTuple):
    """A block's whole graph. It stays in the task that built it."""

    graph: Graph
    ids: Array
    border: Border
    prior: Array | None
    points: PointData | None = None


def size_of(graph: Graph) -> BlockSize:
    volume = graph.volume
    counts = len(volume), graph.rows.sum(), np.count_nonzero(volume), len(graph.indices)
    return BlockSize(Sizes._make((*counts, volume.sum(), spread_of(volume))))


def border_of(graph: Graph, ghost_blocks: Array) -> Border:
    return Border(*border_pairs(graph, ghost_blocks, int(ghost_blocks.max(initial=0)) + 1))


def sizes_of(reports: Channel[BlockSize]) -> Sizes:
    """From one report for every block."""
    return Sizes._make(map(np.array, zip(*(report.sizes for report in reports.records()), strict=True)))


def with_ghosts(values: Array, halos: Sequence[Halo]) -> Array:
    """A block's own values, and then its ghosts'. Edges are symmetric, so halos arrive in the ghosts' order."""
    return np.concatenate([values, *(halo.values for halo in halos)])


class Contracted(NamedTuple):
    graph: Graph  # A vertex for each part that has a member here. Parts that have only ghosts here are its ghosts.
    ids: Array
    labels: Array  # The part of each vertex and ghost.


def contract_by_id(graph: Graph, parts: Array) -> Contracted:
    """Contract a block, given the id of each vertex's and each ghost's part."""
    ids, labels = unique(parts)
    own = np.zeros(len(ids), bool)
    own[labels[: len(graph.volume)]] = True
    if not own.all():
        place = np.where(own, own.cumsum(), own.sum() + (~own).cumsum()).astype(np.int32) - 1
        ids, labels = np.concatenate([ids[own], ids[~own]]), place[labels]
    return Contracted(contract(graph, labels, int(own.sum()), len(ids)), ids, labels)


class Piece(NamedTuple):
    """Some of a block's vertices and ghosts, and the edges among them."""

    block: int
    graph: Graph
    ids: Array
    chosen: Array  # Which of the block's vertices and ghosts these are.

    @property
    def own(self) -> Array:
        """`chosen`, less the ghosts."""
        return self.chosen[: len(self.graph.volume)]


def piece_of(block: int, graph: Graph, ids: Array, wanted: Array) -> Piece:
    numbers = np.where(wanted, wanted.cumsum(dtype=np.int32) - 1, -1)
    chosen = np.flatnonzero(wanted)
    part = select(graph, chosen[: np.searchsorted(chosen, len(graph.volume))], numbers)
    return Piece(block, part, ids[chosen], chosen.astype(np.int32))


def pruned(graph: Graph, most: int, seed: int = 0) -> Graph:
    """At most about `most` entries: each vertex's heaviest. The result is not symmetric."""
    if len(graph.indices) <= most:
        return graph
    return with_entries(graph, heaviest(graph, min(most // len(graph.volume), 16), seed))


class Gathered(NamedTuple):
    graph: Graph
    ids: Array  # Rising.
    members: list[Array]  # For each piece, the vertex that each of its ids became.
    stacked: Graph  # All the pieces, before equal ids were joined by `labels`.
    labels: Array

    @property
    def owned(self) -> Array:
        """The vertex that each piece's own vertices became, end to end."""
        return self.labels[: len(self.stacked.volume)]


def gather(pieces: Sequence[Piece | BlockGraph]) -> Gathered:
    """One graph from pieces, in which equal ids are one vertex."""
    ids, members = unique(concat(piece.ids for piece in pieces))
    starts, graphs = offsets(np.array([len(piece.ids) for piece in pieces])), [piece.graph for piece in pieces]
    own = [members[start : start + len(graph.volume)] for start, graph in zip(starts, graphs, strict=False)]
    # Every neighbour is made a ghost, whose label says which vertex it is.
    shifts = (starts + sum(map(len, own))).tolist()
    stacked = Graph(
        offsets(concat(np.diff(graph.indptr) for graph in graphs)),
        concat(graph.indices + np.int32(shift) for shift, graph in zip(shifts, graphs, strict=False)),
        *map(concat, zip(*(graph[2:] for graph in graphs), strict=True)),
    )
    labels = np.concatenate([*own, members])
    return Gathered(
        contract(stacked, labels, len(ids), len(ids)), ids, np.split(members, starts[1:-1]), stacked, labels
    )


def first_ids(labels: Array, ids: Array) -> Array:
    """For each vertex, the id of the first vertex that has its label. Labels are below the number of vertices."""
    first = np.empty(len(labels), np.int64)
    first[labels[::-1]] = ids[: len(labels)][::-1]
    return first[labels]
