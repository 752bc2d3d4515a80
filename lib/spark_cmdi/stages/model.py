"""All that is kept of a clustering, and the order of the stages that make it."""

from collections.abc import Callable
from dataclasses import dataclass

from spark_cmdi.stages.blocks import BlockSize, sizes_of
from spark_cmdi.stages.boundaries import finish_cells
from spark_cmdi.stages.cells import Members, optimise_points
from spark_cmdi.stages.engine import Channel, Engine, Outputs
from spark_cmdi.stages.figures import graph_figures, partition_figures
from spark_cmdi.stages.halo import IndexedPoints
from spark_cmdi.stages.hierarchy import CellTally, GroupTree, Leaves, TreeFigures, build_trees, make_leaves
from spark_cmdi.stages.job import Context, Job, Partitioner
from spark_cmdi.stages.recall import TrueNeighbours, recall_figures
from spark_cmdi.stages.sites import Sites

Save = Callable[[Channel[Sites], Channel[Members]], None]


@dataclass(frozen=True)
class Model:
    """Enough to choose any level and to label new points. The edges between sites are gone."""

    context: Context
    figures: dict  # Those of the summary that no choice of level changes.
    sites: Channel[Sites] = Channel()
    members: Channel[Members] = Channel()
    leaves: Channel[Leaves] = Channel()
    trees: Channel[GroupTree] = Channel()


def _fit(engine: Engine, context: Context, sites: Channel[Sites], blocks: Outputs, save: Save | None) -> Model:
    cells, halo, trace = finish_cells(engine, context, blocks)
    leaves = make_leaves(engine, context, blocks, cells, halo)
    if save:
        save(sites, blocks[Members])
    trees = build_trees(engine, context, leaves)
    tallies, (largest,) = [group.tally for group in trees[CellTally].records()], trees[TreeFigures].records()
    figures = graph_figures(context.sizes, context.unit) | {
        "blocks": context.partitioner.blocks,
        "groups": len(tallies),
        "cells": partition_figures(tallies, context.sizes),
        "trace": trace,
        "curve": {"clusters": largest.levels.tolist(), "bits": largest.bits.tolist()},
    }
    if len(tallies) == 1:
        figures["structure"] = largest.structure.figures()
    if most := context.job.cells.max_size:
        figures["oversized_sites"] = sum(int(part.row_counts[part.row_sizes > most].sum()) for part in tallies)
    return Model(context, figures, sites, blocks[Members], leaves[Leaves], trees[GroupTree])


def fit_points(engine: Engine, points: IndexedPoints, save: Save | None = None) -> Model:
    """`save` is given the bulk of the model just before the tree is built, which leaves cores idle."""
    blocks = optimise_points(engine, points)
    context = Context(points.job, points.partitioner, sizes_of(blocks[BlockSize]))
    model = _fit(engine, context, points.sites, blocks, save)
    model.figures.update(recall_figures(points.job, blocks[TrueNeighbours]))
    return model


def fit_edges(
    engine: Engine, job: Job, partitioner: Partitioner, unit: float, blocks: Outputs, save: Save | None = None
) -> Model:
    """From what `optimise_edges` gave."""
    return _fit(engine, Context(job, partitioner, sizes_of(blocks[BlockSize]), unit), blocks[Sites], blocks, save)
