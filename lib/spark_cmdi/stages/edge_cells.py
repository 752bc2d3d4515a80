"""The cells inside the blocks of an edge list. Most edge lists are one block, and need no rounds across blocks."""

from functools import partial
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.jit import Array
from spark_cmdi.stages.blocks import BuiltBlock, size_of
from spark_cmdi.stages.cells import optimise_block
from spark_cmdi.stages.edges import Built, EdgeCounts, Edges, Extent, build, route_edges, unit_of
from spark_cmdi.stages.engine import Channel, Engine, Outputs, Report, Sent, concat
from spark_cmdi.stages.job import Job, Partitioner
from spark_cmdi.stages.optimiser import Optimiser
from spark_cmdi.stages.placement import NamedVertices, place
from spark_cmdi.stages.sites import Sites
from spark_cmdi.stages.vertices import VertexLabels, by_hash, look_up, places_in


class LabelledVertices(Report):
    count: int  # The block's vertices that the prior labels name.


class EdgeBlocks(NamedTuple):
    """The arguments of `fit_edges`."""

    partitioner: Partitioner
    unit: float  # The weight that counts as one.
    blocks: Outputs


def _optimise(
    block: int, built: Built, ids: Array, labels: list[VertexLabels], optimiser: Optimiser, partitioner: Partitioner
) -> Sent:
    """`built` has global ids, and `ids` are those of its vertices in the edge list."""
    graph = built.graph
    whole = BuiltBlock(graph, built.ids, built.border, look_up(ids, labels) if optimiser.job.labelled else None)
    yield block, size_of(graph)
    if labels:
        yield 0, LabelledVertices(int(np.count_nonzero(places_in(ids, concat(part.ids for part in labels)) >= 0)))
    yield block, Sites(graph.rows, ids=ids).with_graph(graph, partitioner.blocks)
    yield from optimise_block(block, whole, optimiser, partitioner, False)


def _optimise_whole(
    block: int, edges: list[Edges], labels: list[VertexLabels], job: Job, partitioner: Partitioner, unit: float
) -> Sent:
    """Takes all edges and prior labels. Builds the graph, keeps its sites, and goes on as `optimise_block`."""
    built = build(block, edges, unit, None).in_patches()
    optimiser = Optimiser(job, built.graph.volume.sum(), len(built.graph.indices))
    return _optimise(block, built._replace(ids=np.arange(len(built.ids))), built.ids, labels, optimiser, partitioner)


def _optimise_placed(
    block: int, vertices: list[NamedVertices], edges: list[Edges], labels: list[VertexLabels], optimiser: Optimiser,
    partitioner: Partitioner,
) -> Sent:  # fmt: skip
    """As `_optimise_whole`, for what `place` sent to one block."""
    own = [part.names for part in vertices]
    built = build(block, edges, 1.0, lambda names: (names >> 32) ^ block, own).in_patches()
    ids = np.empty(len(built.listed), np.int64)
    ids[built.listed] = concat(part.ids for part in vertices)
    return _optimise(block, built._replace(ids=built.ids ^ (block << 32)), ids, labels, optimiser, partitioner)


def optimise_edges(
    engine: Engine, job: Job, counts: list[EdgeCounts], edges: Channel[Edges], prior: Channel[VertexLabels]
) -> EdgeBlocks:
    """From the chunks of an edge list and their counts. Rows for one pair add up, and loops are dropped."""
    extent, unit = Extent.of(counts), unit_of(counts)
    size = job.blocking.block_size or extent.block_size

    def partitioner_of(blocks: int) -> Partitioner:
        return Partitioner(np.zeros(1, np.int64), np.array([0, blocks]), np.array([max(size, 2)]))

    if extent.blocks(size) == 1:
        stage = partial(_optimise_whole, job=job, partitioner=(partitioner := partitioner_of(1)), unit=unit)
        edges, prior = route_edges(engine, edges, 1), by_hash(engine, VertexLabels, prior, 1)
        return EdgeBlocks(partitioner, unit, engine.exchange("optimise", stage, edges=edges, labels=prior))
    shipped, blocks, volume, entries = place(engine, edges, prior, extent, size, unit, job.blocking.seed)
    partitioner = partitioner_of(blocks)
    optimised = engine.exchange(
        "optimise", partial(_optimise_placed, optimiser=Optimiser(job, volume, entries), partitioner=partitioner),
        vertices=shipped[NamedVertices], edges=shipped[Edges], labels=shipped[VertexLabels],
    )  # fmt: skip
    return EdgeBlocks(partitioner, unit, optimised)
