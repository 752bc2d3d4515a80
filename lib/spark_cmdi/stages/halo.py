"""The halo exchange: what each block must know of the others to build its part of the exact neighbour graph alone.

1. `index` sorts a block's sites, searches those near its faces, and queries the blocks that their balls reach.
2. `answer` searches for the other blocks' sites.
3. `settle` merges the answers into the lists, and sends each edge between blocks to its other end.

In few dimensions about one site in a hundred takes part. In many, all do, and no site is searched for twice.
Groups in which a radius joins very many sites exchange positions instead, as `crowded` describes.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.arrays import offsets, owners, take_rows
from spark_cmdi.core.graph.approximate import InvertedLists, search_lists, search_own
from spark_cmdi.core.graph.halo import neighbour_bounds
from spark_cmdi.core.graph.layout import reached
from spark_cmdi.core.graph.metrics import reduced_distances
from spark_cmdi.core.graph.search import Lists, boxes_for, entries_of, entry_at, search
from spark_cmdi.core.jit import Array
from spark_cmdi.stages.crowded import Ghosts, Nearby, SiteScales, send_nearby, share_ghosts
from spark_cmdi.stages.engine import Channel, Engine, Message, Outputs, Record, Report, Sent, by_destination, concat
from spark_cmdi.stages.job import Job, Partitioner
from spark_cmdi.stages.reach import Scales, other_blocks, scales_of
from spark_cmdi.stages.recall import Probes, choose_probes
from spark_cmdi.stages.routing import Arrivals, SamplePool, checked_degree, plan_blocks, route
from spark_cmdi.stages.rows import Positions, downcast
from spark_cmdi.stages.sites import SITE, Origins, Sites, global_ids, make_sites

FEW = 8  # If under one site in this many was searched, searching again is cheaper than keeping the lists.


class CrossEdges(NamedTuple):
    """Edges from sites of one block to sites of others."""

    site: Array
    other: Array  # A global id.
    reduced: Array


class SiteCount(Report):
    sites: int
    worth: float


class ApproximateIndex(Record):
    lists: InvertedLists


class Searched(Message):
    """The neighbours that some sites have within their own block."""

    sites: Array  # Rising.
    rows: Array
    lists: Lists
    reduced: Array  # For each entry of the lists.


class Query(Message):
    block: int
    sites: Array
    x: Array
    bounds: Array
    reach: Array | None  # In an approximate search, the squared distance to the centres whose lists it probes.


class Answer(Message):
    edges: CrossEdges


class Offered(Message):
    """The sites that were in the answer to `peer`, which may therefore need their scales."""

    peer: int
    sites: Array


class Settled(Message):
    """The true neighbours of the searched sites: the first `kept` entries of their lists, and `edges`."""

    sites: Array
    lists: Lists
    kept: Array
    scales: Scales
    edges: CrossEdges


class HaloSites(Message):
    """Sites of another block that may be neighbours here, and the edges that they chose to this block's sites."""

    ids: Array  # Rising.
    rows: Array
    scales: Scales
    edges: CrossEdges


@dataclass(frozen=True)
class IndexedPoints:
    """Points in blocks. Each can build its graph from `settled` and `halo`, or else from `scales` and `ghosts`."""

    job: Job
    partitioner: Partitioner
    counts: Array  # The sites of each block.
    worth: Array  # And their `Sites.worth`.
    sites: Channel[Sites]
    origins: Channel[Origins]
    settled: Channel[Settled]
    halo: Channel[HaloSites]
    scales: Channel[SiteScales]
    ghosts: Channel[Ghosts]
    probes: Channel[Probes]


def _rows_at(x: Array, sites: Array) -> Array:
    return x if len(sites) == len(x) else take_rows(x, sites)


def own_lists(job: Job, x: Array, sites: Array, boxes: Array | None = None) -> Lists:
    """The neighbours of the given rising int32 sites within their block. Each list starts with the site itself."""
    if not len(sites):
        return Lists(np.zeros(1, np.int64), np.empty(0, np.int32))
    bounds, k = np.full(len(sites), job.metric.reduce(job.neighbours.eps)), job.neighbours.nearest
    return search(job.metric, x, _rows_at(x, sites), bounds, k and k + 1, boxes)


def _searched(job: Job, x: Array, rows: Array, sites: Array, lists: Lists) -> Searched:
    return Searched(sites, rows[sites], lists, reduced_distances(job.metric, _rows_at(x, sites), x, *lists))


def _subset(searched: Searched, chosen: Array) -> Searched:
    starts, entries = entries_of(searched.lists, chosen)
    lists = Lists(starts, searched.lists.found[entries])
    return Searched(searched.sites[chosen], searched.rows[chosen], lists, searched.reduced[entries])


def _near_faces(job: Job, partitioner: Partitioner, block: int, x: Array) -> Array:
    """The sites whose neighbours might lie in other blocks, judged without a search."""
    group, k = partitioner.group_of(block), job.neighbours.nearest
    if (layout := partitioner.layouts.get(group)) is None:
        return np.empty(0, np.int32)
    radius = job.metric.reduce(job.neighbours.eps)
    bounds = np.minimum(neighbour_bounds(job.metric, x, k) * (1 + 1e-6), radius) if k else np.full(len(x), radius)
    return np.unique(reached(layout, job.metric, x, bounds, block - int(partitioner.first[group]), 2)[0])


def _index(block: int, arrivals: list[Arrivals], job: Job, partitioner: Partitioner) -> Sent:
    """Takes a block's positions. Keeps its sites, which costs a sort, and goes on as `_ask`."""
    sites, origins = make_sites(job, arrivals)
    yield from ((block, record) for record in (sites, origins))
    yield from _ask(block, sites, job, partitioner)


def _ask(block: int, sites: Sites, job: Job, partitioner: Partitioner) -> Sent:
    """Takes a block's sites. Keeps the lists of those near its faces, and sends their queries.

    It costs a search for the sites near its faces. An approximate search is done here for all sites.
    """
    x, k, reach = sites.searched(job), job.neighbours.nearest, None
    group = partitioner.group_of(block)
    if job.blocking.block_size or group not in partitioner.layouts:  # Other blocks were sized by their edges.
        checked_degree(job, x, len(x))
    yield block, SiteCount(len(x), sites.worth.sum())
    if group in partitioner.crowded:
        yield from send_nearby(job, partitioner, block, x)
        return
    if job.approximate:
        near = np.arange(len(x), dtype=np.int32)
        lists, index, reach = search_own(x, job.metric.reduce(job.neighbours.eps), k + 1)
        yield from choose_probes(group, block, x, partitioner.blocks)
        if group in partitioner.layouts:
            yield block, ApproximateIndex(index)
    elif len(near := _near_faces(job, partitioner, block, x)):
        lists = own_lists(job, x, near)
    else:
        return
    searched = _searched(job, x, sites.rows, near, lists)
    bounds, asking = np.full(len(near), job.metric.reduce(job.neighbours.eps)), np.zeros(len(near), bool)
    if k:
        bounds = np.where(
            np.diff(searched.lists.starts) > k, entry_at(searched.lists.starts, searched.reduced, k), bounds
        )
    for other, members in other_blocks(job, partitioner, block, _rows_at(x, near), bounds):
        asking[members] = True
        points = downcast(x[near[members]])
        yield other, Query(block, near[members], points, bounds[members], None if reach is None else reach[members])
    yield block, searched if FEW * len(near) > len(x) else _subset(searched, np.flatnonzero(asking))


def _answer(
    block: int, queries: list[Query], sites: Sites, searched: Searched | None, index: ApproximateIndex | None, job: Job
) -> Sent:
    """Takes the queries to a block, and sends each asking block what they found. It costs a search for each query.

    Sites that were found, and had not been searched, are searched too: the asking block needs their scales.
    """
    x, k, offered = sites.searched(job), job.neighbours.nearest, []
    boxes = None if index else boxes_for(job.metric, x)
    for query in queries:
        points = job.floats(query.x)
        if index and query.reach is not None:
            lists = search_lists(index.lists, x, points, query.bounds, query.reach, k)
        else:
            lists = search(job.metric, x, points, query.bounds, k, boxes)
        reduced = reduced_distances(job.metric, points, x, *lists)
        yield (
            query.block,
            Answer(CrossEdges(query.sites[owners(lists.starts)], global_ids(block, lists.found), reduced)),
        )
        offered.append(np.unique(lists.found))
        yield block, Offered(query.block, offered[-1])
    more = np.setdiff1d(concat(offered), searched.sites if searched else np.empty(0, np.int32))
    yield block, _searched(job, x, sites.rows, more, own_lists(job, x, more, boxes))


def _merged(parts: list[Searched]) -> Searched:
    sites, lengths = concat(part.sites for part in parts), concat(np.diff(part.lists.starts) for part in parts)
    lists = Lists(offsets(lengths), concat(part.lists.found for part in parts))
    stacked = Searched(sites, concat(part.rows for part in parts), lists, concat(part.reduced for part in parts))
    return _subset(stacked, np.argsort(sites))


def cross_edges(parts: list[CrossEdges]) -> CrossEdges:
    """All of them, end to end."""
    return CrossEdges(
        *(concat((part[i] for part in parts), kind) for i, kind in enumerate((np.int32, np.int64, float)))
    )


def _settle(block: int, searched: list[Searched], answers: list[Answer], offered: list[Offered], job: Job) -> Sent:
    """Takes a block's searched lists and the answers to its queries. Keeps the true lists, and sends the halos.

    It sorts the entries of the sites that got an answer, and needs no positions.
    """
    own, k, found = _merged(searched), job.neighbours.nearest, cross_edges([answer.edges for answer in answers])
    lengths, answered = np.diff(own.lists.starts), np.searchsorted(own.sites, found.site)
    border = np.unique(answered)
    starts, entries = entries_of(own.lists, border)

    # The border sites' own entries, marked by an id of -1, compete with the answers for the first k + 1 places.
    place = np.concatenate([border[owners(starts)], answered])
    reduced = np.concatenate([own.reduced[entries], found.reduced])
    order = np.lexsort((reduced, place))
    place, reduced, other = place[order], reduced[order], np.append(np.full(len(entries), -1), found.other)[order]
    starts = np.append(np.searchsorted(place, border), len(place))
    lengths[border] = np.minimum(np.diff(starts), k + 1) if k else np.diff(starts)
    taken = (np.arange(len(place)) - starts[owners(starts)] < lengths[place]) & (other >= 0)

    def reduced_at(at: int) -> Array:
        values = entry_at(own.lists.starts, own.reduced, at)
        values[border] = entry_at(starts, reduced, at)
        return values

    scales, edges = (
        scales_of(job, lengths, reduced_at),
        CrossEdges(own.sites[place[taken]], other[taken], reduced[taken]),
    )
    kept = lengths - np.bincount(place[taken], minlength=len(lengths))
    yield block, Settled(own.sites, own.lists, kept.astype(np.int32), scales, edges)

    shown, chosen = {part.peer: part.sites for part in offered}, dict(by_destination(edges.other >> 32))
    for peer in sorted(shown.keys() | chosen.keys()):
        site, other, reduced_there = (values[chosen.get(peer, slice(0))] for values in edges)
        sites = np.union1d(shown.get(peer, site), site)
        at = np.searchsorted(own.sites, sites)
        back = CrossEdges((other & SITE).astype(np.int32), global_ids(block, site), reduced_there)
        yield peer, HaloSites(global_ids(block, sites), own.rows[at], Scales(*(scale[at] for scale in scales)), back)


def _origins(block: int, arrivals: list[Arrivals], job: Job) -> Sent:
    """Takes a block's positions, and keeps which site each became. It costs a sort of the block."""
    yield block, make_sites(job, arrivals)[1]


def find_origins(engine: Engine, job: Job, partitioner: Partitioner, read: Outputs) -> Channel[Origins]:
    """For a job that resumes, and has its sites already."""
    arrivals = route(engine, job, partitioner, read[Positions])
    return engine.exchange("index", partial(_origins, job=job), arrivals=arrivals)[Origins]


def index_points(engine: Engine, job: Job, read: Outputs, groups: Array, rows: Array) -> IndexedPoints:
    """From what `read_rows` gave. `groups` has the hash of each group, and `rows` its usable input rows."""
    partitioner = plan_blocks(engine, job, read[Positions], read[SamplePool], groups, rows)
    index = partial(_index, job=job, partitioner=partitioner)
    indexed = engine.exchange("index", index, arrivals=route(engine, job, partitioner, read[Positions]))
    return _exchange_halos(engine, job, partitioner, indexed[Sites], indexed)


def index_sites(engine: Engine, job: Job, partitioner: Partitioner, sites: Channel[Sites]) -> IndexedPoints:
    """From the sites of a model, so that their graph can be built again. The result has no origins."""
    asked = engine.exchange("index", partial(_ask, job=job, partitioner=partitioner), sites=sites)
    return _exchange_halos(engine, job, partitioner, sites, asked)


def _exchange_halos(
    engine: Engine, job: Job, partitioner: Partitioner, sites: Channel[Sites], indexed: Outputs
) -> IndexedPoints:
    answered = engine.exchange(
        "answer", partial(_answer, job=job),
        queries=indexed[Query], sites=sites, searched=indexed[Searched], index=indexed[ApproximateIndex],
    )  # fmt: skip
    settled = engine.exchange(
        "settle", partial(_settle, job=job),
        searched=indexed[Searched] + answered[Searched], answers=answered[Answer], offered=answered[Offered],
    )  # fmt: skip
    counts = indexed[SiteCount].total(lambda count: count.sites, partitioner.blocks)
    worth = indexed[SiteCount].total(lambda count: count.worth, partitioner.blocks)
    shared = share_ghosts(engine, job, partitioner, sites, indexed[Nearby])
    return IndexedPoints(
        job, partitioner, counts, worth, sites, indexed[Origins], settled[Settled], settled[HaloSites],
        shared[SiteScales], shared[Ghosts], indexed[Probes],
    )  # fmt: skip
