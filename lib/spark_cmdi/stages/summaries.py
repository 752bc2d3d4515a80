"""What each block gives to the summaries that people look at: exemplars, outlines of zones, and a sample of points."""

import numpy as np

from spark_cmdi.core.jit import Array
from spark_cmdi.stages.cells import Members
from spark_cmdi.stages.clusters import bucket_of
from spark_cmdi.stages.engine import Message, Report, Sent, by_destination
from spark_cmdi.stages.hierarchy import Leaves
from spark_cmdi.stages.job import Context
from spark_cmdi.stages.previews import LeafLevels
from spark_cmdi.stages.rows import CHUNK_KEY
from spark_cmdi.stages.sites import Origins, Sites

EXEMPLARS = 3
SAMPLE = 50_000  # The points that the report draws.


class Candidates(Message):
    """A block's best vertices for each cluster."""

    cluster: Array
    score: Array
    vertex: Array


class IdRequest(Message):
    """Asks a chunk for the input's ids of some slots, which are these vertices. The answer goes to `key`."""

    key: int
    tag: int
    slots: Array
    vertex: Array


class Outline(Message):
    """The sites that stand for a block's others when zones are drawn, and the ground that each claims, in metres."""

    group: int
    lon: Array
    lat: Array
    cluster: Array
    radius: Array


class ShownPoints(Report):
    """A sample of a block's sites. `levels` has their clusters in a row for each previewed level."""

    x: Array | None
    cluster: Array
    draws: Array  # How often each was drawn, which goes by its rows.
    levels: Array | None


class ThinSites(Sites):
    """`x` has only the sites of the sample, so that long vectors need not be shuffled for its sake."""


def best_few(cluster: Array, score: Array, tie: Array) -> Array:
    """The places of each cluster's EXEMPLARS highest scores, by cluster and then best first."""
    order = np.lexsort((tie, -score, cluster))
    order = order[cluster[order] >= 0]
    return order[np.arange(len(order)) - np.searchsorted(cluster[order], cluster[order]) < EXEMPLARS]


def exemplar_candidates(
    block: int, context: Context, leaves: Leaves, cluster: Array, sites: int, origins: list[Origins]
) -> Sent:
    """`cluster` is that of each leaf."""
    bucket, best = bucket_of(context.partitioner.group_of(block)), best_few(cluster, leaves.score, leaves.exemplar)
    first, chosen = context.first_vertex[block], np.zeros(sites, bool)
    chosen[leaves.exemplar[best]] = True
    yield bucket, Candidates(cluster[best], leaves.score[best], leaves.exemplar[best] + first)
    for part in origins:
        hits = np.flatnonzero(chosen[part.site])
        for tag, own in by_destination(part.tags[np.searchsorted(part.starts, hits, side="right") - 1]):
            yield tag & CHUNK_KEY, IdRequest(bucket, tag, part.slots[hits[own]], part.site[hits[own]] + first)


def _drawn(block: int, context: Context, rows: Array) -> tuple[Array, Array]:
    """A block's sites in the sample, and how often each is. Half of it goes to the groups by rows, and half equally."""
    partitioner = context.partitioner
    group, most = partitioner.group_of(block), min(SAMPLE, 2**23 // max(context.job.dimensions, 1))
    own = context.sizes.rows[partitioner.first[group] : partitioner.first[group + 1]].sum()
    step = max(2 / (most / context.total_rows + most / (len(partitioner.groups) * max(own, 1))), 1)
    # Even steps through the rows, which are in tree order, make a sample that is even in space too.
    drawn = np.searchsorted(rows.cumsum(), np.arange(step / 2, rows.sum(), step), side="right")
    return np.unique(drawn, return_counts=True) if len(drawn) else (drawn, drawn)


def thin_sites(block: int, sites: Sites, context: Context) -> Sent:
    """Takes a block's sites, and keeps them with the positions of the sample alone. Linear."""
    assert sites.x is not None
    yield block, ThinSites(sites.rows, sites.x[_drawn(block, context, sites.rows)[0]], weight=sites.weight)


def sample_of(
    block: int, context: Context, sites: Sites | None, leaf: Array, cluster: Array, levels: LeafLevels | None
) -> Sent:
    """`leaf` and `cluster` are those of each site."""
    shown, draws = _drawn(block, context, sites.rows if sites else np.ones(len(cluster)))
    if len(shown):
        x = None if sites is None or sites.x is None else sites.x if isinstance(sites, ThinSites) else sites.x[shown]
        previewed = levels.cluster[:, leaf[shown]] if levels else None
        yield context.partitioner.group_of(block), ShownPoints(x, cluster[shown], draws, previewed)


def outline_of(group: int, context: Context, sites: Sites, members: Members, cluster: Array, strength: Array) -> Sent:
    """`cluster` and `strength` are those of each site."""
    from spark_cmdi.core.zones import outline

    assert sites.x is not None and members.core_distance is not None
    (lat, lon), share = sites.x.T, len(sites.rows) / context.first_vertex[-1]
    to_tenth = members.core_distance * np.sqrt(10 / (context.job.neighbours.nearest or 10))  # From the k-th neighbour.
    yield bucket_of(group), Outline(group, **outline(lon, lat, sites.rows, cluster, strength, to_tenth, share))
