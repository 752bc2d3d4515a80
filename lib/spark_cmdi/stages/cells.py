"""The cells inside a block, found in the task that built its graph, and the little of that graph that leaves the task.

A cell with an edge to another block is *open*: the rounds across blocks may still change it. Every other cell is final,
and becomes one vertex of the block's *reduced graph*. The vertices of that graph are called *parts*. A part is a final
cell less what stands apart in it, or a tight group, or one site that is far or in an open cell.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.arrays import greatest, quantile, renumber, sum_by
from spark_cmdi.core.hierarchy.blobs import Sample, suits_mixture
from spark_cmdi.core.hierarchy.leaves import Stats, Surroundings, describe, describe_vertices
from spark_cmdi.core.hierarchy.tight import piles, tight_groups
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.graph import Graph, contract, contract_values, leaving
from spark_cmdi.core.partition.priors import starting_cells
from spark_cmdi.stages.blocks import BlockGraph, BlockSize, Border, BuiltBlock, Halo, first_ids
from spark_cmdi.stages.engine import Engine, Message, Outputs, Record, Report, Sent
from spark_cmdi.stages.graph import find_sigmas, on_graphs
from spark_cmdi.stages.halo import IndexedPoints
from spark_cmdi.stages.job import Job, Partitioner
from spark_cmdi.stages.optimiser import LARGE, Optimiser, library_prior
from spark_cmdi.stages.rows import downcast


class Shares(NamedTuple):
    """For each of some vertices, the share of its volume that goes to each other part that it touches."""

    counts: Array  # The entries of each vertex.
    target: Array
    share: Array

    def lost(self, own: Array, others: Array) -> Array:
        """Each vertex's share that leaves its cluster, given its `own` cluster and that of every target."""
        owner = np.repeat(np.arange(len(own), dtype=np.int32), self.counts)
        outside = np.flatnonzero(others[self.target] != own[owner])
        return np.bincount(owner[outside], self.share[outside], len(own))


class Members(Record):
    """What the model keeps of each site of a block."""

    part: Array
    shares: Shares  # For the sites of final cells.
    core_distance: Array | None


class Parts(Message):
    """What the hierarchy needs of the parts of a block, besides their graph."""

    pending: Array  # Whether the part is one site, whose cell is not known yet.
    apart: Array  # If it stands apart from its cell, its leaf's id: the complement of that leaf's first site's. Or 0.
    linked: Array  # How many of its sites have an edge.
    exemplar: Array  # Its site of the highest score: the densest, or the one of greatest degree.
    score: Array
    stats: Stats  # Of the parts that are not pending.
    x: Array | None  # Of the parts that are.
    surroundings: Surroundings | None
    borders: Array  # float32. For each entry of the graph, the sum over its edges of the weight times the density.
    sample: Sample | None  # The sites, each with its part, if the group is small enough for a mixture.


class CellLabels(Message):
    """The cell of each part of a block."""

    cell: Array  # A global id.
    open: Array
    partition: Array  # The task that last optimised the part, or -1.


class FinalCellLabels(CellLabels):
    """Those of a group with a single block, which takes no part in the rounds across blocks."""


class PriorLabels(Message):
    labels: Array


class HaloCells(Halo):
    pass


class HaloOutliers(Halo):
    pass


class OpenCount(Report):
    vertices: int
    entries: int  # The ends of edges that they list.


def keeps_whole_prior(job: Job) -> bool:
    """Whether the rounds across blocks may start from the prior's parts as they were before blocks cut them."""
    return job.labelled and job.cells.max_size is None


def shares_of(outward: Graph, wanted: Array) -> Shares:
    """From the result of `leaving`, for the wanted vertices."""
    counts = np.diff(outward.indptr)
    listed = slice(None) if wanted.all() else np.repeat(wanted, counts)
    counts = counts * wanted
    share = outward.weights[listed] / np.repeat(outward.volume, counts)
    return Shares(counts, outward.indices[listed] - np.int32(len(counts)), share.astype(np.float32))


def describe_leaves(
    job: Job, graph: Graph, x: Array | None, around: Surroundings | None, leaf: Array, count: int
) -> Stats:
    if x is None or around is None:
        return describe_vertices(graph, leaf, count)
    return describe(job.floats(x), graph, around, leaf, count, job.space)


def _stored_core_distance(core_distance: Array, far: Array) -> Array:
    """A far outlier's neighbours say nothing of how near a new point must be to share its label, so it gets the
    median. Single precision serves where it can hold the values.
    """
    median = quantile(core_distance[::16], 0.5)
    values = np.where(far, median, core_distance)
    return values.astype(np.float32) if 1e-20 < median <= values.max() < 1e30 else values


def _in_tight_groups(tight: Array, labels: Array) -> Array:
    """The sites of those tight groups that lie within one cell."""
    members = np.flatnonzero(tight >= 0)
    torn = tight[members][labels[members] != labels[tight[members]]]
    return members[~np.isin(tight[members], torn)]


def _reduce(block: int, built: BuiltBlock, job: Job, labels: Array, opened: Array, shared: bool, small: bool) -> Sent:
    """Contract the final cells, in the last pass over all edges. What is left has about one entry for each site."""
    graph, n, (x, around, core_distance) = built.graph, len(labels), built.points or (None,) * 3
    far = around.far.copy() if around else np.zeros(n, bool)
    by_site = shared and keeps_whole_prior(job)
    pending, sites = opened | by_site, np.arange(n, dtype=np.int32)
    head, grouped = sites.copy(), sites[:0]
    if (points := built.points) and job.neighbours.nearest:  # Within a radius, what stands apart has no edges anyway.
        tight = tight_groups(job.metric, points.x, graph, points.core_distance, points.surroundings.growth, job.space)
        far |= piles(job.metric, points.x, graph, job.space)
        grouped = _in_tight_groups(tight, labels)
        far[grouped], head[grouped] = True, tight[grouped]
    alone, around = pending | far, around and around._replace(far=far)
    first, joined = np.empty(n, np.int32), sites[~alone][::-1]
    first[labels[joined]] = joined
    part = np.where(alone, sites, first[labels])
    part[grouped] = np.where(pending[grouped], grouped, head[grouped])
    leader = np.flatnonzero(part == sites)
    count = renumber(part)

    targets = np.arange(count + len(built.ids) - n, dtype=np.int32)
    outward, borders = leaving(
        graph, np.append(part, targets[count:]), around.density if around else np.zeros(len(built.ids))
    )
    with_targets = np.append(part, targets)
    reduced = contract(outward, with_targets, count, len(targets))
    border = Border(built.border.peers, part[built.border.vertices])
    yield block, BlockGraph(reduced, np.append(built.ids[leader], built.ids[n:]))
    yield block, border

    stored = None if core_distance is None else _stored_core_distance(core_distance, far)
    yield block, Members(part, shares_of(outward, ~pending), stored)

    # The pending sites are described as one spare leaf, which is dropped.
    waiting, score = pending[leader], around.density[:n] if around else graph.volume
    final = count - int(waiting.sum())
    leaf = np.where(waiting, final, np.cumsum(~waiting) - 1).astype(np.int32)[part]
    apart = np.where(far[leader], ~built.ids[head[leader]], 0)
    exemplar, chosen = greatest(score, part, count), leader[waiting]
    yield block, Parts(
        pending=waiting, apart=apart, linked=sum_by(part, graph.volume > 0, count).astype(np.int64),
        exemplar=exemplar, score=score[exemplar],
        stats=Stats._make(values[:final] for values in describe_leaves(job, graph, x, around, leaf, final + 1)),
        x=None if x is None else downcast(x[chosen]),
        surroundings=Surroundings._make(values[chosen] for values in around) if around else None,
        borders=contract_values(outward, borders, with_targets, reduced).astype(np.float32) if around else np.empty(0),
        sample=Sample(np.asarray(x, np.float64), part) if small and x is not None else None,
    )  # fmt: skip

    cells = first_ids(labels, built.ids)[leader]
    yield block, (CellLabels if shared else FinalCellLabels)(cells, opened[leader], np.full(count, block))
    yield from border.send(HaloCells, cells)
    yield from border.send(HaloOutliers, apart)
    if by_site and built.prior is not None:
        yield block, PriorLabels(built.prior)


def optimise_block(block: int, built: BuiltBlock, optimiser: Optimiser, partitioner: Partitioner, small: bool) -> Sent:
    """Takes a block's graph. Finds its cells, and keeps its reduced graph, `Parts` and `Members`. O(edges) a pass.

    A `small` group of points also sends its positions, for a mixture.
    """
    job, graph, group = optimiser.job, built.graph, partitioner.group_of(block)
    shared, labels = partitioner.blocks_in(group) > 1, np.arange(len(graph.volume), dtype=np.int32)
    if job.cells.prior:
        prior = built.prior if job.labelled and built.prior is not None else library_prior(job, graph, built.points)
        labels = starting_cells(prior, graph.rows, optimiser.goal.max_rows)
    labels, trace = optimiser(block - int(partitioner.first[group]), graph, labels)
    at_boundary = np.zeros(len(labels), bool)
    at_boundary[labels[built.border.vertices]] = True
    opened = at_boundary[labels]
    yield group, trace
    yield group, OpenCount(int(opened.sum()), int(np.diff(graph.indptr)[opened].sum()))
    yield from _reduce(block, built, job, labels, opened, shared, small)


def _optimise_points(
    block: int, built: BuiltBlock, job: Job, partitioner: Partitioner, sites: Array, measured: dict[int, Optimiser]
) -> Sent:
    """A group that was not measured is taken to be like this block throughout, which is exact if it has no other."""
    group, graph = partitioner.group_of(block), built.graph
    scale = sites[group] / len(graph.volume)
    optimiser = measured.get(group) or Optimiser(job, graph.volume.sum() * scale, round(len(graph.indices) * scale))
    return optimise_block(block, built, optimiser, partitioner, suits_mixture(sites[group], job.space))


def _nothing(block: int, built: BuiltBlock) -> Sent:
    return iter(())


def optimise_points(engine: Engine, points: IndexedPoints) -> Outputs:
    """Build and optimise every block of points.

    The optimiser needs the volume of the group's whole graph, though only through its logarithm. With the default
    weights every site has about the same volume, so a large group's blocks estimate it from their own. Otherwise the
    graph is built once more beforehand, to measure it. So it is where a result is promised for the exact volume.
    """
    job, partitioner, options = points.job, points.partitioner, points.job.neighbours
    sigmas, sites = find_sigmas(engine, points), partitioner.per_group(points.counts)
    even = options.kernel in ("adaptive", "unit") and options.eps is None and not options.min_weight
    estimated = (even and job.refined and not job.cells.prior) & (sites * options.nearest > LARGE)
    wanted, measured = (np.diff(partitioner.first) > 1) & ~estimated, {}
    if wanted.any():
        reports = on_graphs(engine, "measure", points, sigmas, _nothing, wanted)[BlockSize]

        def total(value: Callable[[BlockSize], Array]) -> Array:
            return partitioner.per_group(reports.total(value, partitioner.blocks))

        volumes, entries = total(lambda size: size.sizes.volume), total(lambda size: size.sizes.entries)
        measured = {group: Optimiser(job, volumes[group], entries[group]) for group in np.flatnonzero(wanted).tolist()}
    use = partial(_optimise_points, job=job, partitioner=partitioner, sites=sites, measured=measured)
    return on_graphs(engine, "optimise", points, sigmas, use)
