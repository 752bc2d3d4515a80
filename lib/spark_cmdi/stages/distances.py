"""Sites whose distances are given, by a matrix or by a search of sparse rows, as one block of points.

The graph, the cells and the densities come from the distances themselves. The hierarchy also measures gaps between
cells and code lengths, for which it gets approximate positions.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from spark_cmdi.core.arrays import offsets, owners
from spark_cmdi.core.graph.matrix import Pairs, symmetric
from spark_cmdi.core.graph.search import Lists
from spark_cmdi.core.graph.weights import weigh_pairs
from spark_cmdi.core.hierarchy.blobs import suits_mixture
from spark_cmdi.core.jit import Array
from spark_cmdi.stages.blocks import size_of
from spark_cmdi.stages.cells import optimise_block
from spark_cmdi.stages.engine import Engine, Record, Sent, channel_of
from spark_cmdi.stages.graph import assemble, weight_function
from spark_cmdi.stages.job import Job, Partitioner
from spark_cmdi.stages.model import Model, fit_edges
from spark_cmdi.stages.optimiser import Optimiser
from spark_cmdi.stages.reach import scales_of
from spark_cmdi.stages.sites import Sites


class NearPairs(Record):
    pairs: Pairs


def _optimise(block: int, sites: Sites, near: NearPairs, job: Job, partitioner: Partitioner) -> Sent:
    """Takes sites and their neighbours. Builds their graph, keeps the sites, and goes on as `optimise_block`."""
    pairs, count = near.pairs, len(sites.rows)
    lengths = np.bincount(pairs.src, minlength=count)
    starts, given = offsets(lengths)[:-1], np.append(pairs.distance, pairs.distance.max(initial=0) or 1)

    def squared_at(place: int) -> Array:
        """A site without a neighbour gets the longest distance."""
        return given[np.where(lengths, starts + np.minimum(place, lengths) - 1, -1)] ** 2

    as_given = replace(job, neighbours=replace(job.neighbours, metric="euclidean"))
    scales, (indptr, indices, distance) = scales_of(as_given, lengths + 1, squared_at), symmetric(pairs, count)
    function = weight_function(job, job.neighbours.sigma or 0, scales.width)
    weights = weigh_pairs(function, distance, scales.width[owners(indptr)] * scales.width[indices])
    lists, no_ghosts = Lists(indptr, indices), np.empty(0, np.int64)
    built = assemble(block, sites, sites.vectors(job), scales, lists, weights, [], no_ghosts, job)
    yield from ((block, record) for record in (size_of(built.graph), sites.with_graph(built.graph, 1)))
    optimiser = Optimiser(job, built.graph.volume.sum(), len(built.graph.indices))
    yield from optimise_block(block, built, optimiser, partitioner, suits_mixture(count, job.space))


def fit_distances(engine: Engine, job: Job, sites: Sites, near: Pairs) -> Model:
    """`job` has the metric and the dimensions of the sites' positions."""
    partitioner = Partitioner(np.zeros(1, np.int64), np.arange(2), np.array([len(sites.rows)]))
    stage = partial(_optimise, job=job, partitioner=partitioner)
    blocks = engine.exchange("optimise", stage, sites=channel_of([sites]), near=channel_of([NearPairs(near)]))
    return fit_edges(engine, job, partitioner, 1.0, blocks)
