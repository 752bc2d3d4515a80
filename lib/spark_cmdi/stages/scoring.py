"""The tallies of anybody's labels on an edge list. Blocks by hash contract their parts, and `Engine.totals` adds up."""

from functools import partial
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.arrays import sum_by, unique
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.graph import Graph
from spark_cmdi.core.partition.priors import UNLABELLED
from spark_cmdi.stages.blocks import (
    BlockSize,
    Halo,
    contract_by_id,
    piece_of,
    size_of,
    sizes_of,
    with_ghosts,
)
from spark_cmdi.stages.clusters import WHOLE, ClusterTally, entries_for_totals, tallies_of
from spark_cmdi.stages.edges import EdgeCounts, Edges, Extent, blocks_of, build, route_edges, taken, unit_of
from spark_cmdi.stages.engine import (
    Channel,
    Engine,
    Entries,
    Message,
    Record,
    Report,
    Sent,
    Totals,
    by_destination,
    concat,
)
from spark_cmdi.stages.figures import Tally, tally
from spark_cmdi.stages.job import Sizes
from spark_cmdi.stages.vertices import VertexLabels, by_hash, labels_and_conflicts


class LabelledGraph(Record):
    graph: Graph
    labels: Array


class HaloParts(Halo):
    pass


class PartSizes(Message):
    """How many of a block's vertices that have an edge are in some parts."""

    ids: Array
    linked: Array


class Matches(Report):
    """Of a block's vertices that have an edge."""

    named: int
    conflicts: int  # Those with several labels,
    example: int  # and the global id of one.


class Scored(NamedTuple):
    sizes: Sizes
    unit: float
    tallies: list[Tally]
    matches: list[Matches]


def _contract(block: int, labelled: LabelledGraph, halo: list[HaloParts], blocks: int, volume: float) -> Sent:
    """Takes a block and its labels, and sends each part's edges and size to the block of its hash. O(edges)."""
    graph, ids, _ = contract_by_id(
        labelled.graph._replace(rows=(labelled.graph.volume > 0).astype(np.int64)), with_ghosts(labelled.labels, halo)
    )
    wanted = ids != UNLABELLED
    wanted[: len(graph.rows)] &= graph.rows > 0
    if not len((piece := piece_of(block, graph, ids, wanted)).own):
        return
    entries, sizes = entries_for_totals(piece, volume), PartSizes(ids[piece.own], piece.graph.rows)
    for record, parts in ((entries, entries.src), (sizes, sizes.ids)):
        yield from ((key, taken(record, rows)) for key, rows in by_destination(blocks_of(parts, blocks)))


def _label(block: int, edges: list[Edges], labels: list[VertexLabels], blocks: int, unit: float) -> Sent:
    """Takes a block's edges and labels. Keeps its graph and tells its peers, or if it has none goes on. O(edges)."""
    graph, ids, border, _ = build(block, edges, unit, partial(blocks_of, blocks=blocks) if blocks > 1 else None)
    yield block, size_of(graph)
    found, named, conflicting = labels_and_conflicts(ids[: len(graph.volume)], labels)
    conflicts = ids[np.flatnonzero(conflicting & (graph.volume > 0))]
    yield 0, Matches(int(named[graph.volume > 0].sum()), len(conflicts), int(conflicts[:1].sum()))
    if blocks == 1:
        yield from _contract(block, LabelledGraph(graph, found), [], 1, graph.volume.sum())
    else:
        yield block, LabelledGraph(graph, found)
        yield from border.send(HaloParts, found)


def _tally(key: int, sizes: list[PartSizes], totals: list[Totals], volume: float) -> Sent:
    """Takes the sizes and totals of some parts, and reports their tally. Linear."""
    ids, place = unique(concat([*(part.ids for part in sizes), *(part.id for part in totals)]))
    sized, totalled = np.split(place, [sum(len(part.ids) for part in sizes)])
    linked, (whole, cut) = sum_by(sized, concat(part.linked for part in sizes), len(ids)), np.zeros((2, len(ids)))
    whole[totalled] = concat((part.volume for part in totals), np.int64) * (volume / WHOLE)
    cut[totalled] = concat((part.cut for part in totals), np.int64) * (volume / WHOLE)
    yield key, ClusterTally(tally(linked, linked, whole - cut, whole))


def score_labels(
    engine: Engine, counts: list[EdgeCounts], edges: Channel[Edges], labels: Channel[VertexLabels]
) -> Scored:
    """From the chunks of an edge list and their counts. Vertices without a label are noise."""
    blocks, unit = Extent.of(counts).blocks(), unit_of(counts)
    contracted = labelled = engine.exchange(
        "label", partial(_label, blocks=blocks, unit=unit),
        edges=route_edges(engine, edges, blocks), labels=by_hash(engine, VertexLabels, labels, blocks),
    )  # fmt: skip
    sizes = sizes_of(labelled[BlockSize])
    volume = float(sizes.volume.sum())
    if blocks > 1:
        stage = partial(_contract, blocks=blocks, volume=volume)
        contracted = engine.exchange("contract", stage, labelled=labelled[LabelledGraph], halo=labelled[HaloParts])
    totals = engine.totals(contracted[Entries])
    tallied = engine.exchange("describe", partial(_tally, volume=volume), sizes=contracted[PartSizes], totals=totals)
    return Scored(sizes, unit, tallies_of(tallied), labelled[Matches].records())
