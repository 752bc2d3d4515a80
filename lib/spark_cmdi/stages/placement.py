"""Blocks that follow the structure of an edge list which is too large for one task, as blocks of points follow the map.

It is a multilevel partitioning, and no task sees more than a block of the edges.

1. `hash`: the vertices go to blocks by hash. `_propagate`: label propagation puts them into small groups.
2. `_contract`: the groups are the vertices of a coarser edge list. If that is still too large, the steps are repeated.
3. `plan`: one task divides the coarsest graph, and `project` hands each group's blocks down to its members.
4. `name` and `_ship`: each vertex gets its global id, and goes to its block with its edges.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.arrays import group_by, hash_values, invert, offsets, owners, sum_by
from spark_cmdi.core.graph.search import Lists, entries_of
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.blocks import propagate, repartition
from spark_cmdi.core.partition.graph import Graph, with_entries
from spark_cmdi.stages.blocks import (
    BlockSize,
    Border,
    Halo,
    contract_by_id,
    pruned,
    size_of,
    sizes_of,
    with_ghosts,
)
from spark_cmdi.stages.edges import (
    EdgeCounts,
    Edges,
    Extent,
    blocks_of,
    build,
    compact,
    route_edges,
    sketch_of,
    weights_of,
)
from spark_cmdi.stages.engine import (
    Channel,
    Engine,
    Message,
    Outputs,
    Record,
    Report,
    Sent,
    Stage,
    by_destination,
    concat,
)
from spark_cmdi.stages.sites import SITE
from spark_cmdi.stages.vertices import VertexBlocks, VertexLabels, by_hash, pass_on

ROUNDS = 3  # Of label propagation. They leave about a quarter of the vertices of a street network.
PLANNED_EDGES = 2**22  # So many edges between groups are kept, even if that is more than one for each vertex.
NO_EDGE = -1  # The group of all the vertices that have none.


class Loads(Message):
    """What the members of some groups in one finer block add to a block's load."""

    block: int
    ids: Array
    load: Array


class Hashed(Record):
    """A block's graph, with no more than label propagation needs, since every round reads it."""

    indptr: Array
    indices: Array
    weights: Array | None  # As `compact` gives them.

    def graph(self, load: Array) -> Graph:
        weights, zeros = weights_of(self.weights, len(self.indices), np.float32), np.zeros(len(self.indptr) - 1)
        return Graph(self.indptr, self.indices, weights, zeros, zeros, load)


class HashedVertices(Record):
    ids: Array
    load: Array


class Senders(Record):
    """The vertex that each of a finer block's `Loads` became."""

    block: int
    vertices: Array


class GroupLabels(Record):
    labels: Array


class HaloLabels(Halo):
    pass


class Grouping(Record):
    """The ids of the groups that have a member in a block, and each vertex's place among them."""

    ids: Array
    group: Array


class Ranges(Message):
    """The blocks of some groups: `count` of them from `first` on. Only a group that overfills a block has several."""

    first: Array
    count: Array


class Names(Record):
    """The global id of each vertex of a block by hash: its final block << 32, plus a number that is unique there."""

    names: Array


class HaloNames(Halo):
    pass


class FilledBlocks(Report):
    blocks: Array


class NamedVertices(Record):
    """Vertices for a final block. Like the ends of its edges, their names are XORed with the block's first name, which
    makes most of them small numbers.
    """

    names: Array
    ids: Array


class Placed(NamedTuple):
    shipped: Outputs  # `NamedVertices`, `Edges` and `VertexLabels` for each block.
    blocks: int
    volume: float
    entries: int


def _step(block: int, graph: Hashed, border: Border, labels: Array) -> Sent:
    labels = propagate(graph.indptr, graph.indices, weights_of(graph.weights, len(graph.indices), np.float32), labels)
    yield block, GroupLabels(labels)
    yield from border.send(HaloLabels, labels)


def _propagate(block: int, labels: GroupLabels, graph: Hashed, border: Border, halo: list[HaloLabels]) -> Sent:
    """Takes a block and its labels, and gives the next ones to it and its peers. O(edges)."""
    return _step(block, graph, border, with_ghosts(labels.labels, halo))


def _contract(
    block: int, labels: GroupLabels, graph: Hashed, vertices: HashedVertices, halo: list[HaloLabels], most: int
) -> Sent:
    """Takes a block and its labels, and keeps its chunk of the coarser edge list. O(edges).

    A chunk keeps the `most` heaviest edges, or one for each vertex, so that even a graph without structure shrinks.
    """
    own = np.where(np.diff(graph.indptr) > 0, labels.labels, NO_EDGE)
    coarse, ids, group = contract_by_id(graph.graph(vertices.load), with_ghosts(own, halo))
    if len(coarse.indices) > 2 * (most := max(most, len(own))):
        coarse = pruned(coarse, most)
    else:
        coarse = with_entries(coarse, ids[owners(coarse.indptr)] < ids[coarse.indices])
    yield block, Edges(ids[owners(coarse.indptr)], ids[coarse.indices], compact(coarse.weights))
    ids = ids[: len(coarse.rows)]
    yield block, Loads(block, ids, coarse.rows)
    yield block, Grouping(ids, group[: len(own)])
    yield 0, EdgeCounts(len(coarse.indices), 0, 1.0, sketch_of(hash_values(ids)), 0)


def _route_loads(block: int, loads: Loads, blocks: int) -> Sent:
    """Takes a block's groups, and sends each one's load to the block of its hash. Linear."""
    for coarse, rows in by_destination(blocks_of(loads.ids, blocks)):
        yield coarse, Loads(block, loads.ids[rows], loads.load[rows])


def _senders(loads: list[Loads], vertices: Array) -> list[Senders]:
    parts = np.split(vertices, np.cumsum([len(part.ids) for part in loads])[:-1])
    return [Senders(part.block, some) for part, some in zip(loads, parts, strict=False)]


def _reply(senders: list[Senders], ranges: Ranges) -> Sent:
    return ((part.block, Ranges(ranges.first[part.vertices], ranges.count[part.vertices])) for part in senders)


@dataclass(frozen=True)
class _Level:
    """The stages of one graph: the edge list itself, or one of groups."""

    extent: Extent
    blocks: int  # By hash.
    capacity: int  # The load that a final block can take.
    seed: int
    unit: float = 1.0
    vertex_load: int = 0  # In the edge list itself, what a vertex adds to a block's load besides its entries.

    def hash(self, block: int, edges: list[Edges], loads: list[Loads]) -> Sent:
        """Takes a block's edges. Keeps its graph, and takes the first step of label propagation. O(edges)."""
        owner = partial(blocks_of, blocks=self.blocks)
        graph, ids, border, listed = build(block, edges, self.unit, owner, [part.ids for part in loads])
        count, hashed = len(graph.volume), Hashed(graph.indptr, graph.indices, compact(graph.weights))
        load = np.diff(graph.indptr) + self.vertex_load
        if loads:
            load = sum_by(listed, concat(part.load for part in loads), count).astype(np.int64)
        yield from ((block, record) for record in (hashed, border, HashedVertices(ids[:count], load)))
        yield from ((block, record) for record in _senders(loads, listed))
        yield block, size_of(graph)
        # Labels are short hashes. The few groups that share one by chance only have to share a block.
        bits = max(32, int(self.extent.vertices).bit_length() + 5)
        yield from _step(block, hashed, border, hash_values(ids ^ ~self.seed) >> (63 - bits))

    def plan(self, key: int, loads: list[Loads], edges: list[Edges]) -> Sent:
        """Takes the coarsest graph, and tells the finer blocks where its vertices go. It costs an optimiser's run."""
        graph, _, _, listed = build(key, edges, 1.0, None, [part.ids for part in loads]).in_patches()
        load = sum_by(listed, concat(part.load for part in loads), len(graph.volume)).astype(np.int64)
        partition = repartition(graph._replace(rows=load), np.ones(len(load), bool), self.capacity, self.seed)
        counts = np.ceil(np.bincount(partition, load) / self.capacity).astype(np.int64)
        return _reply(_senders(loads, listed), Ranges(offsets(counts)[partition], counts[partition]))

    def _ranges(self, vertices: HashedVertices, grouping: Grouping, ranges: list[Ranges], coarser: int) -> Ranges:
        """The members of a group that has several blocks are spread over them by hash."""
        # The ranges come from the `coarser` blocks in turn.
        group = invert(group_by(blocks_of(grouping.ids, coarser), coarser)[1])[grouping.group]
        first, count = concat(part.first for part in ranges)[group], concat(part.count for part in ranges)[group]
        needed = np.ones_like(count) if self.vertex_load else np.minimum(-(-vertices.load // self.capacity), count)
        return Ranges(first + hash_values(~vertices.ids) % (count - needed + 1), needed)

    def project(
        self, block: int, ranges: list[Ranges], grouping: Grouping, vertices: HashedVertices, senders: list[Senders],
        coarser: int,
    ) -> Sent:  # fmt: skip
        """Takes the blocks of a block's groups, and tells the finer blocks those of its vertices. Linear."""
        return _reply(senders, self._ranges(vertices, grouping, ranges, coarser))

    def name(
        self, block: int, ranges: list[Ranges], grouping: Grouping, vertices: HashedVertices, border: Border,
        coarser: int,
    ) -> Sent:  # fmt: skip
        """Takes the blocks of a block's groups, and gives its vertices' global ids to it and its peers. Linear."""
        final = self._ranges(vertices, grouping, ranges, coarser).first
        starts, order = group_by(final.astype(np.int32), int(final.max()) + 1)
        names = (final << 32) + (invert(order) - starts[final]) * self.blocks + block
        yield block, Names(names)
        yield from border.send(HaloNames, names)
        yield 0, FilledBlocks(np.flatnonzero(np.diff(starts)))

    def group(self, engine: Engine, hashed: Outputs) -> Outputs:
        """What `_contract` gives, from what `hash` gave."""
        graph, last = hashed[Hashed], hashed
        for _ in range(1, ROUNDS):
            last = engine.exchange(
                "place", _propagate, labels=last[GroupLabels], graph=graph, border=hashed[Border], halo=last[HaloLabels]
            )
        return engine.exchange(
            "place", partial(_contract, most=PLANNED_EDGES // self.blocks),
            labels=last[GroupLabels], graph=graph, vertices=hashed[HashedVertices], halo=last[HaloLabels],
        )  # fmt: skip

    def place(self, engine: Engine, hashed: Outputs, last: Stage, **more: Channel) -> Outputs:
        """From what `hash` gave: group the vertices, place the groups, and hand their blocks to the `last` stage."""
        grouped = self.group(engine, hashed)
        extent = Extent.of(grouped[EdgeCounts].records())
        coarser = _Level(extent, extent.blocks(), self.capacity, self.seed)
        return engine.exchange(
            "place", partial(last, coarser=coarser.blocks),
            ranges=coarser.place_groups(engine, grouped), grouping=grouped[Grouping], vertices=hashed[HashedVertices],
            **more,
        )  # fmt: skip

    def place_groups(self, engine: Engine, grouped: Outputs) -> Channel[Ranges]:
        """The blocks of the groups that a finer level made, which are this level's vertices."""
        edges, loads = engine.checkpoint(grouped[Edges], grouped[Loads])
        edges = route_edges(engine, edges, self.blocks)
        loads = engine.shuffle(partial(_route_loads, blocks=self.blocks), Loads, self.blocks, loads=loads)
        if self.blocks == 1:
            placed = engine.exchange("place", self.plan, loads=loads, edges=edges)
        else:
            hashed = engine.exchange("place", self.hash, loads=loads, edges=edges)
            placed = self.place(engine, hashed, self.project, senders=hashed[Senders])
        return engine.checkpoint(placed[Ranges])[0]


def _ship(
    block: int, names: Names, graph: Hashed, vertices: HashedVertices, halo: list[HaloNames],
    labels: list[VertexLabels], filled: Array,
) -> Sent:  # fmt: skip
    """Takes a block by hash, and sends its vertices, edges and prior labels to their final blocks. O(edges).

    The `filled` blocks are numbered from zero on the way.
    """
    named = with_ghosts(names.names, halo)
    final = np.searchsorted(filled, np.arange(filled[-1] + 1))[named >> 32]
    named = (final << 32) + (named & SITE)
    final = final[: len(vertices.ids)]
    for target, rows in by_destination(final):
        starts, entries = entries_of(Lists(graph.indptr, graph.indices), rows)
        own, dst = named[rows] ^ (target << 32), named[graph.indices[entries]] ^ (target << 32)
        yield target, NamedVertices(own, vertices.ids[rows])
        src = own[owners(starts)]
        # An edge inside the target is sent by one of its ends.
        for kept in map(np.flatnonzero, (dst < src, dst > SITE)):
            yield target, Edges(src[kept], dst[kept], None if graph.weights is None else graph.weights[entries[kept]])
    yield from pass_on(block, list(labels), [VertexBlocks(vertices.ids, final)])


def place(
    engine: Engine, edges: Channel[Edges], prior: Channel[VertexLabels], extent: Extent, size: int, unit: float,
    seed: int,
) -> Placed:  # fmt: skip
    """Put an edge list into blocks of about `size` vertices. Its weights are divided by `unit` on the way."""
    # A vertex weighs as much as the entries of a mean one, so that blocks are even in both.
    degree = extent.entries / extent.vertices
    capacity = math.ceil(size * (math.ceil(degree) + degree))
    level = _Level(extent, extent.blocks(size), capacity, seed, unit, math.ceil(degree))
    hashed = engine.exchange("place", level.hash, edges=route_edges(engine, edges, level.blocks), loads=Channel())
    named = level.place(engine, hashed, level.name, border=hashed[Border])
    filled = np.unique(concat(part.blocks for part in named[FilledBlocks].records()))
    labels = by_hash(engine, VertexLabels, prior, level.blocks)
    shipped = engine.exchange(
        "ship", partial(_ship, filled=filled), names=named[Names], graph=hashed[Hashed],
        vertices=hashed[HashedVertices], halo=named[HaloNames], labels=labels,
    )  # fmt: skip
    sizes = sizes_of(hashed[BlockSize])
    return Placed(shipped, len(filled), float(sizes.volume.sum()), int(sizes.entries.sum()))
