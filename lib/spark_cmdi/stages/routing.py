"""From chunks of positions to blocks. Row order, files and executors cannot change the blocks."""

import logging
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.arrays import invert, offsets, sorted_distinct_rows, take_rows, words_of
from spark_cmdi.core.graph.kdtree import tree_order
from spark_cmdi.core.graph.layout import Layout, locate, plan_by_centres, plan_layout
from spark_cmdi.core.graph.scaling import fit_scaling, moments
from spark_cmdi.core.graph.search import exact_seconds, mean_degree, search_unsorted
from spark_cmdi.core.jit import Array
from spark_cmdi.errors import InputError
from spark_cmdi.stages.engine import Channel, Engine, Message, Record, Report, Sent, by_destination, concat
from spark_cmdi.stages.job import FEW_DIMENSIONS, MOST_ENTRIES, Job, Partitioner
from spark_cmdi.stages.rows import Positions, downcast, embed, position_hashes

log = logging.getLogger(__name__)

MOST_DEGREE = 2000  # Neighbours within --eps, on average.
EXACT_SECONDS = 1800  # The longest that an exact search may be expected to take.
SLOW_SECONDS = 120  # One that may take longer says so.
SAMPLE_PER_BLOCK = 1024
CENTRES_SAMPLE = 4  # A layout by centres takes this many times as much, if the pools have it.
# The ends of edges that a block lists, if a radius alone decides them. Most may lead to other blocks, which costs more.
RADIUS_ENTRIES = MOST_ENTRIES // 8
CROWDED_DEGREE = 512  # A group is crowded if a site of its sample has about this many neighbours.


class SamplePool(Message):
    """The positions of a chunk that have the least hashes: as many as the largest sample could need."""

    x: Array
    group: Array | None


class Sample(Report):
    x: Array


class Arrivals(Record):
    """The positions that one chunk has in one block."""

    tag: int
    slots: Array
    x: Array
    rows: Array
    prior: Array | None
    weight: Array | None


class Moments(Report):
    rows: int
    mean: Array
    scatter: Array


class _GroupPlan(NamedTuple):
    layout: Layout | None  # None for a single block.
    capacity: int
    crowded: bool = False
    seconds: float = 0.0  # That its exact search in many dimensions may take.


def _capacity(job: Job, degree: float) -> int:
    """How many sites' edges one task holds."""
    entries = MOST_ENTRIES if job.neighbours.nearest else RADIUS_ENTRIES
    return job.blocking.block_size or int(min(2**20, entries / max(degree, 1)))


def _usual_degree(job: Job) -> int:
    """A guess that serves until there is a sample."""
    return job.neighbours.nearest or 128


def _block_size(job: Job, rows: int, degree: float) -> int:
    """By default there are enough blocks to keep some cores busy. In many dimensions there are few, because every
    block must then be searched for every site.
    """
    spread = max(rows // 32, 2**17) if job.dimensions < 8 else max(rows // 4, 2**14)
    return job.blocking.block_size or min(_capacity(job, degree), spread, 2**26 // job.dimensions)


def checked_degree(job: Job, sample: Array, sites: float) -> float:
    """The neighbours that a site will list, from a fair sample in tree order. Refuses a radius that joins too many."""
    if job.neighbours.nearest:
        return job.neighbours.nearest
    degree = mean_degree(job.metric, sample, sites, job.metric.reduce(job.neighbours.eps))
    if degree > MOST_DEGREE and sites * degree > MOST_ENTRIES:
        raise InputError(
            f"--eps {job.neighbours.eps:g} joins a site to about {degree:,.0f} others, which makes at least "
            f"{sites * degree / 2:,.0f} edges; the limit is {MOST_DEGREE:,} a site. Lower --eps, or add --k 10 to keep "
            "the nearest within it."
        )
    return degree


def collapse(job: Job, x: Array) -> tuple[Array, Array]:
    """Distinct positions in a tree order that their given order cannot change.

    Returns a row for each, and every row's place among them.
    """
    first, number = sorted_distinct_rows(words_of(x))
    order = tree_order(job.searched(take_rows(x, first)))
    return first[order], invert(order)[number]


def _pool_share(job: Job) -> float:
    return SAMPLE_PER_BLOCK / _block_size(job, 0, _usual_degree(job))


def sample_pool(positions: Positions, job: Job) -> SamplePool:
    """Made while the chunk is at hand, so that sampling needs no second pass over all positions."""
    chosen = np.flatnonzero(position_hashes(positions.x) <= _pool_share(job) * 2.0**63)
    return SamplePool(positions.x[chosen], None if positions.group is None else positions.group[chosen])


def _floats(job: Job, x: Array) -> Array:
    return np.asarray(x, np.float64) if job.scaled else job.floats(x)


def _groups_of(partitioner: Partitioner, chunk: Positions | SamplePool) -> Array:
    """The group of each position, or -1 if it is unknown."""
    return np.zeros(len(chunk.x), np.int32) if chunk.group is None else partitioner.find(chunk.group)


def _by_group(x: Array, groups: Array, wanted: Collection[int]) -> Iterator[tuple[int, Array | slice, Array]]:
    """(group, its places in `x`, its positions)"""
    if not groups.any():
        yield from [(0, slice(None), x)] * (0 in wanted)
    elif wanted:
        chosen = np.flatnonzero(np.isin(groups, list(wanted))).astype(np.int32)
        for group, places in by_destination(groups[chosen]):
            yield group, chosen[places], take_rows(x, chosen[places])


def _scaled(job: Job, partitioner: Partitioner, group: int, x: Array) -> Array:
    if group not in partitioner.scalings:
        return x
    x = embed(partitioner.scalings[group].apply(x), job)
    if np.isnan(x[:, 0]).any():
        raise InputError(
            f"After --standardize some rows have no direction, which --metric {job.neighbours.metric} needs: they "
            "equal the mean. Drop --standardize, or choose another metric."
        )
    return x


def _sample(chunk: int, pool: SamplePool, job: Job, partitioner: Partitioner, shares: Array) -> Sent:
    """Takes a chunk's pool, and reports each group's given share of positions. Linear in the pool."""
    for group, _, x in _by_group(_floats(job, pool.x), _groups_of(partitioner, pool), set(np.flatnonzero(shares))):
        yield group, Sample(_scaled(job, partitioner, group, x[position_hashes(x) <= shares[group] * 2.0**63]))


def _sooner(job: Job) -> str:
    if job.metric.euclidean and not job.timed:
        return "Add --approximate, or run on more cores."
    return "Run on more cores; --approximate does not apply to this --metric or to --time."


def _layout(job: Job, sample: Array, share: float, rows: int, cores: int) -> _GroupPlan:
    """One group's blocks, from a sample that has this `share` of its sites."""
    if not len(sample):
        return _GroupPlan(None, _capacity(job, job.neighbours.nearest))
    sample = sample[collapse(job, sample)[0]]
    sites = len(sample) / share
    exhaustive = job.dimensions > FEW_DIMENSIONS and not job.approximate
    if (seconds := exhaustive * exact_seconds(job.metric, sites, job.dimensions) / cores) > EXACT_SECONDS:
        raise InputError(
            f"An exact search among about {sites:,.0f} sites of {job.dimensions} dimensions would take about "
            f"{seconds / 60:,.0f} minutes on {cores} cores; the limit is {EXACT_SECONDS // 60}. {_sooner(job)}"
        )
    vectors = job.vectors(sample)
    degree = checked_degree(job, vectors, sites)
    size, loads, crowded = _block_size(job, rows, job.neighbours.nearest), np.ones(len(sample), np.int64), False
    if not job.neighbours.nearest:
        bounds = np.full(len(sample), job.metric.reduce(job.neighbours.eps))
        degrees = (np.diff(search_unsorted(job.metric, vectors, vectors, bounds).starts) - 1) / share
        crowded = degrees.max() >= CROWDED_DEGREE
        if not job.blocking.block_size:
            # A site's load is its edges, or else its share of a block that is full of sites.
            size, loads = RADIUS_ENTRIES, np.ceil(np.maximum(degrees, RADIUS_ENTRIES / size)).astype(np.int64)
    blocks = loads.sum() / share / size
    # By default the number is even, which wastes less of the last wave of tasks.
    count = math.ceil(blocks) if job.blocking.block_size or blocks <= 1 else 2 * math.ceil(blocks / 2.1)
    if (count := min(count, len(sample))) == 1:
        return _GroupPlan(None, _capacity(job, degree), seconds=seconds)
    hashes = position_hashes(sample)
    if job.approximate:
        layout = plan_by_centres(vectors, hashes, count, math.ceil(job.neighbours.nearest * share))
    else:
        layout = plan_layout(vectors, hashes, count, loads)
    return _GroupPlan(layout, _capacity(job, degree), crowded, seconds)


def _plan(engine: Engine, job: Job, partitioner: Partitioner, pools: Channel[SamplePool], rows: Array) -> Partitioner:
    """Cut the groups that may need it into blocks, from a sample that is chosen by the positions' hashes."""
    degree = _usual_degree(job)
    sizes = np.array([_block_size(job, count, degree) for count in rows.tolist()])
    most = np.minimum(2**20, 2**24 // job.dimensions) / rows
    # Within a radius, every site might be the neighbour of every other.
    large = rows > (sizes if job.neighbours.nearest else np.minimum(sizes, math.isqrt(RADIUS_ENTRIES)))
    wanted = np.minimum(SAMPLE_PER_BLOCK * (CENTRES_SAMPLE if job.approximate else 1) / sizes, _pool_share(job))
    shares = np.where(large, np.minimum(np.minimum(wanted, most), 1), 0)
    plans, capacity = dict[int, _GroupPlan](), np.full(len(rows), _capacity(job, degree))
    if shares.any():
        sample = partial(_sample, job=job, partitioner=partitioner, shares=shares)
        for group, samples in engine.exchange("sample", sample, pool=pools)[Sample].by_key().items():
            x = concat((sample.x for sample in samples), np.float64)
            plans[group] = _layout(job, x, shares[group], int(rows[group]), engine.cores)
            capacity[group] = plans[group].capacity
    final = bool(partitioner.scalings) or not job.scaled
    if final and (seconds := sum(plan.seconds for plan in plans.values())) > SLOW_SECONDS:
        log.warning("The exact search may take about %.0f minutes. %s", seconds / 60, _sooner(job))
    layouts = {group: plan.layout for group, plan in plans.items() if plan.layout is not None}
    crowded = frozenset(group for group, plan in plans.items() if plan.crowded)
    counts = [len(layouts[group].axis) + 1 if group in layouts else 1 for group in range(len(rows))]
    return replace(partitioner, first=offsets(np.array(counts)), capacity=capacity, layouts=layouts, crowded=crowded)


def _route(chunk: int, positions: Positions, job: Job, partitioner: Partitioner) -> Sent:
    """Takes a chunk's positions, and sends each to its block. O(n log blocks)."""
    x, groups = _floats(job, positions.x), _groups_of(partitioner, positions)
    x, blocks = x.copy() if partitioner.scalings else x, np.append(partitioner.first[:-1], -1)[groups]
    for group, places, own in _by_group(x, groups, partitioner.scalings):
        x[places] = _scaled(job, partitioner, group, own)
    for group, places, own in _by_group(x, groups, partitioner.layouts):
        layout = partitioner.layouts[group]
        blocks[places] += locate(layout, layout.view(job.searched(own)), position_hashes(own))
    for block, slots in by_destination(blocks):
        if block >= 0:
            columns = [None if v is None else v[slots] for v in (positions.prior, positions.weight)]
            yield block, Arrivals(positions.tag, slots, downcast(take_rows(x, slots)), positions.rows[slots], *columns)


def route(engine: Engine, job: Job, partitioner: Partitioner, positions: Channel[Positions]) -> Channel[Arrivals]:
    stage = partial(_route, job=job, partitioner=partitioner)
    return engine.shuffle(stage, Arrivals, partitioner.blocks, positions=positions)


def _moments(block: int, arrivals: list[Arrivals], job: Job, partitioner: Partitioner) -> Sent:
    """Takes a block's positions, and reports their moments, summed in an order of their own. O(n log n)."""
    x = concat((part.x for part in arrivals), np.float64)
    first, site = sorted_distinct_rows(x.view(np.int64))
    rows = np.bincount(site, concat(part.rows for part in arrivals)).astype(np.int64)
    mean, scatter = moments(take_rows(x, first), rows, job.neighbours.metric == "mahalanobis")
    yield partitioner.group_of(block), Moments(int(rows.sum()), mean, scatter)


def plan_blocks(
    engine: Engine, job: Job, positions: Channel[Positions], pools: Channel[SamplePool], groups: Array, rows: Array
) -> Partitioner:
    """`groups` has the hash of each group, and `rows` its usable input rows."""
    if not rows.sum():
        raise InputError("No row of the input is usable; check the columns.")
    partitioner = _plan(engine, job, Partitioner(groups, np.zeros(0), np.zeros(0)), pools, rows)
    if not job.scaled:
        return partitioner
    # Moments are summed over blocks, not chunks, so that their last bits do not depend on the order of the rows.
    measure = partial(_moments, job=job, partitioner=partitioner)
    measured = engine.exchange("scale", measure, arrivals=route(engine, job, partitioner, positions))[Moments]
    scalings = {
        group: fit_scaling(*map(np.array, zip(*((part.rows, part.mean, part.scatter) for part in parts), strict=True)))
        for group, parts in measured.by_key().items()
    }
    return _plan(engine, job, replace(partitioner, scalings=scalings), pools, rows)
