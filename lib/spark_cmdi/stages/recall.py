"""How many true neighbours an approximate graph has, on a sample of sites that are searched exactly."""

import numpy as np

from spark_cmdi.core.arrays import hash_values, owners
from spark_cmdi.core.graph.approximate import search_all
from spark_cmdi.core.graph.metrics import reduced_distances
from spark_cmdi.core.graph.search import Lists, entries_of
from spark_cmdi.core.jit import Array
from spark_cmdi.stages.blocks import BuiltBlock
from spark_cmdi.stages.engine import Channel, Report, Sent, concat
from spark_cmdi.stages.job import Job
from spark_cmdi.stages.sites import global_ids

SAMPLE = 500


class Probes(Report):
    """The sampled sites of a block. Each stands for `step` sites."""

    ids: Array
    x: Array
    step: int


class TrueNeighbours(Report):
    """The other sites of one block that are nearest to each probe, and whether the graph joins them to it."""

    probe: Array
    step: Array
    reduced: Array
    joined: Array


def choose_probes(group: int, block: int, x: Array, blocks: int) -> Sent:
    """Each of the run's `blocks` gives about the same share of the sample."""
    step, ids = max(len(x) * blocks // SAMPLE, 1), global_ids(block, np.arange(len(x)))
    if len(chosen := np.flatnonzero(hash_values(ids) % step == 0)):
        yield group, Probes(ids[chosen], x[chosen], step)


def check_probes(built: BuiltBlock, probes: list[Probes], job: Job) -> TrueNeighbours:
    """For the probes of the block's group. It costs an exact search for each."""
    assert built.points is not None
    x, points, graph = built.points.x, concat(part.x for part in probes), built.graph
    bounds = np.full(len(points), job.metric.reduce(job.neighbours.eps))
    lists = search_all(x, points, bounds, job.neighbours.nearest + 1)
    asker = owners(lists.starts)
    probe = concat(part.ids for part in probes)[asker]
    step = np.repeat([part.step for part in probes], [len(part.ids) for part in probes])[asker]
    # An edge is listed at both ends, so the site that was found knows of it.
    starts, entries = entries_of(Lists(graph.indptr, graph.indices), lists.found)
    pair = owners(starts)
    joined = np.bincount(pair, built.ids[graph.indices[entries]] == probe[pair], len(probe)) > 0
    columns = probe, step, reduced_distances(job.metric, points, x, *lists), joined
    return TrueNeighbours(*(column[built.ids[lists.found] != probe] for column in columns))


def recall_figures(job: Job, checked: Channel[TrueNeighbours]) -> dict[str, float]:
    """The summary's `recall`, if the search was approximate."""
    if not job.approximate:
        return {}
    columns = ("probe", "step", "reduced", "joined")
    probe, step, reduced, joined = (concat(getattr(part, name) for part in checked.records()) for name in columns)
    order = np.lexsort((reduced, probe))
    nearest = order[np.arange(len(order)) - np.searchsorted(probe[order], probe[order]) < job.neighbours.nearest]
    return {"recall": float(np.average(joined[nearest], weights=step[nearest])) if len(nearest) else 1.0}
