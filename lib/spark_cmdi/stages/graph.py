"""A block's part of the exact neighbour graph, built in one task from its sites and its halo."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.arrays import offsets
from spark_cmdi.core.graph.halo import interleave
from spark_cmdi.core.graph.metrics import distances, reduced_at
from spark_cmdi.core.graph.search import Lists
from spark_cmdi.core.graph.weights import WeightFunction, join_lists, one_way, weigh_pairs, weigh_rows
from spark_cmdi.core.hierarchy.leaves import surroundings
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.graph import Graph, row_sums, with_entries
from spark_cmdi.settings import KERNELS
from spark_cmdi.stages.blocks import BlockGraph, BuiltBlock, PointData, border_of, size_of
from spark_cmdi.stages.crowded import Ghosts, SiteScales, edges_within, with_nearby
from spark_cmdi.stages.engine import Engine, Outputs, Record, Report, Sent, concat
from spark_cmdi.stages.halo import HaloSites, IndexedPoints, Settled, cross_edges, own_lists
from spark_cmdi.stages.job import Job, Partitioner
from spark_cmdi.stages.reach import Scales, scales_of
from spark_cmdi.stages.recall import Probes, check_probes
from spark_cmdi.stages.sites import Sites, global_ids

Use = Callable[[int, BuiltBlock], Iterable[tuple[int, Record]]]  # What a task does with the graph that it has built.


class WidthSum(Report):
    logs: float


class _Neighbours(NamedTuple):
    """Each site's neighbours within its block are the first `kept` entries of its list."""

    lists: Lists
    kept: Array
    scales: Scales


def _neighbours(job: Job, x: Array, settled: Settled | None) -> _Neighbours:
    """Search for the sites that the halo exchange has not settled, and merge the two sets of lists."""
    rest = np.ones(len(x), bool)
    if settled:
        rest[settled.sites] = False
    lists = own_lists(job, x, np.flatnonzero(rest).astype(np.int32))
    if settled:
        lengths = np.empty(len(x), np.int64)
        lengths[rest], lengths[settled.sites] = np.diff(lists.starts), np.diff(settled.lists.starts)
        lists = Lists(offsets(lengths), interleave(rest, lengths, lists.found, settled.lists.found))
    kept = np.diff(lists.starts).astype(np.int32)
    scales = scales_of(job, kept, partial(reduced_at, job.metric, x, *lists))
    if settled:
        for values, known in zip((kept, *scales), (settled.kept, *settled.scales), strict=True):
            values[settled.sites] = known
    return _Neighbours(lists, kept, scales)


def _log_sum(width: Array) -> float:
    return float(np.log(np.maximum(width, 1e-300)).sum())


def weight_function(job: Job, sigma: float, width: Array) -> WeightFunction:
    """A `sigma` of zero means that of the block's own sites."""
    options = job.neighbours
    if options.kernel == "gaussian" and not sigma:
        sigma = np.exp(_log_sum(width) / len(width))
    return WeightFunction(KERNELS.index(options.kernel), float(sigma), options.min_weight)


def assemble(
    block: int, sites: Sites, x: Array, scales: Scales, lists: Lists, weights: Array,
    halo: list[HaloSites] | list[Ghosts], ghosts: Array, job: Job,
) -> BuiltBlock:  # fmt: skip
    """From weighted lists in which `len(x) + i` stands for the site at place `ghosts[i]` of the halo."""
    graph = Graph(*lists, weights, row_sums(lists.starts, weights), np.zeros(len(x)), sites.rows)
    graph = with_entries(graph, weights > 0) if job.neighbours.min_weight else graph
    known = concat((part.ids for part in halo), np.int64)[ghosts]
    rows = np.append(sites.rows, concat((part.rows for part in halo), np.int64)[ghosts])
    cores = np.append(scales.core_distance, concat((part.scales.core_distance for part in halo), float)[ghosts])
    points = PointData(x, surroundings(graph, rows, scales.width, cores, job.space), scales.core_distance)
    ids = np.append(global_ids(block, np.arange(len(x))), known)
    return BuiltBlock(graph, ids, border_of(graph, (known >> 32).astype(np.int32)), sites.prior, points)


def _build(
    block: int, sites: Sites, settled: Settled | None, halo: list[HaloSites], job: Job, sigma: float
) -> BuiltBlock:
    x = sites.searched(job)
    lists, kept, scales = _neighbours(job, x, settled)
    function = weight_function(job, sigma, scales.width)

    # An edge between blocks may have been chosen by both of its ends. It is listed once.
    known = concat((part.ids for part in halo), np.int64)
    edges = cross_edges([part.edges for part in (settled, *halo) if part])
    pairs, once = np.unique((np.searchsorted(known, edges.other) << 32) + edges.site, return_index=True)
    site, other = edges.site[once], pairs >> 32
    areas = scales.width[site] * concat((part.scales.width for part in halo), float)[other]
    across = weigh_pairs(function, distances(job.metric, edges.reduced[once]), areas)
    site, other, across = site[across > 0], other[across > 0], across[across > 0]
    ghosts, ghost = np.unique(other, return_inverse=True)

    more = [(site, (ghost + len(x)).astype(np.int32))]
    if job.neighbours.nearest:  # Within a radius alone, sites already list each other.
        more.append(one_way(*lists, kept))
    lists = Lists(*join_lists(*lists, kept, *map(np.concatenate, zip(*more, strict=True))))
    weights = weigh_rows(job.metric, function, x, scales.width, *lists)
    weights[lists.found >= len(x)] = across[np.argsort(site, kind="stable")]
    return assemble(block, sites, x, scales, lists, weights, halo, ghosts, job)


def _build_crowded(block: int, sites: Sites, scales: Scales, halo: list[Ghosts], job: Job, sigma: float) -> BuiltBlock:
    x = sites.vectors(job)
    everyone, width = with_nearby(x, halo), concat([scales.width, *(part.scales.width for part in halo)])
    starts, found = edges_within(job, everyone, len(x))
    rows = np.pad(starts, (0, len(everyone) - len(x)), "edge")  # The ghosts' lists are empty.
    weights = weigh_rows(job.metric, weight_function(job, sigma, scales.width), everyone, width, rows, found)
    used = np.arange(len(everyone)) < len(x)
    used[found[weights > 0]] = True
    lists = Lists(starts, (used.cumsum(dtype=np.int32) - 1)[found])
    return assemble(block, sites, x, scales, lists, weights, halo, np.flatnonzero(used[len(x) :]), job)


def build_block(
    block: int, sites: Sites, settled: Settled | None, halo: list[HaloSites],
    known: SiteScales | None, ghosts: list[Ghosts], job: Job, sigma: float,
) -> BuiltBlock:  # fmt: skip
    """A block's graph, from its records in `IndexedPoints`."""
    if known:
        return _build_crowded(block, sites, known.scales, ghosts, job, sigma)
    return _build(block, sites, settled, halo, job, sigma)


def _widths(
    block: int, sites: Sites, settled: Settled | None, known: SiteScales | None, job: Job, partitioner: Partitioner
) -> Sent:
    """Takes a block of a group that has several, and reports its widths. It may cost a search for every site."""
    if (group := partitioner.group_of(block)) in partitioner.layouts:
        yield group, WidthSum(_log_sum((known or _neighbours(job, sites.searched(job), settled)).scales.width))


def find_sigmas(engine: Engine, points: IndexedPoints) -> Array:
    """Each group's width for the gaussian weight function, or zero where its only block can find that itself."""
    options, partitioner = points.job.neighbours, points.partitioner
    sigmas = np.full(len(partitioner.groups), options.sigma or 0.0)
    if options.kernel == "gaussian" and not options.sigma and partitioner.layouts:
        widths = partial(_widths, job=points.job, partitioner=partitioner)
        sums = engine.exchange("widths", widths, sites=points.sites, settled=points.settled, known=points.scales)[
            WidthSum
        ]
        means = sums.total(lambda part: part.logs, len(sigmas)) / partitioner.per_group(points.counts)
        sigmas = np.where(np.diff(partitioner.first) > 1, np.exp(means), 0)
    return sigmas


def _with_graph(
    block: int, sites: Sites, settled: Settled | None, halo: list[HaloSites],
    known: SiteScales | None, ghosts: list[Ghosts],
    job: Job, partitioner: Partitioner, sigmas: Array, wanted: Array, probes: dict[int, list[Probes]], use: Use,
) -> Sent:  # fmt: skip
    """Takes a block's sites and halo. Builds its graph, reports the size, and sends what `use` makes of it.

    It costs a search for every site that is not settled, and a few passes over the edges.
    """
    if wanted[group := partitioner.group_of(block)]:
        built = build_block(block, sites, settled, halo, known, ghosts, job, sigmas[group])
        yield block, size_of(built.graph)
        if group in probes:
            yield 0, check_probes(built, probes[group], job)
        yield from use(block, built)


def on_graphs(
    engine: Engine, name: str, points: IndexedPoints, sigmas: Array, use: Use, groups: Array | None = None
) -> Outputs:
    """Run `use` on the graph of each block, and check its recall; or only on those in the marked `groups`."""
    stage = partial(
        _with_graph, job=points.job, partitioner=points.partitioner, sigmas=sigmas, use=use,
        wanted=np.ones(len(sigmas), bool) if groups is None else groups,
        probes=points.probes.by_key() if groups is None else {},
    )  # fmt: skip
    return engine.exchange(
        name,
        stage,
        sites=points.sites,
        settled=points.settled,
        halo=points.halo,
        known=points.scales,
        ghosts=points.ghosts,
    )


def _keep(block: int, built: BuiltBlock) -> Sent:
    yield block, BlockGraph(built.graph, built.ids)
    yield block, built.border


def whole_graph(engine: Engine, points: IndexedPoints) -> Outputs:
    """Every block's `BlockGraph`, `Border` and `BlockSize`, for the jobs whose result is the graph itself."""
    return on_graphs(engine, "graph", points, find_sigmas(engine, points), _keep)
