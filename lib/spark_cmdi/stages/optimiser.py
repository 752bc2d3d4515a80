"""How hard a task optimises, what it starts from, and the record of what every round gained."""

from dataclasses import dataclass, field

import numpy as np

from spark_cmdi.core.arrays import offsets, owners
from spark_cmdi.core.graph.metrics import distances, reduced_distances
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.graph import Graph, contract
from spark_cmdi.core.partition.objective import UNBOUNDED, Goal
from spark_cmdi.core.partition.optimise import merge_rounds, refine
from spark_cmdi.core.partition.priors import dbscan_prior, infomap_prior, kmeans_prior
from spark_cmdi.stages.blocks import PointData
from spark_cmdi.stages.engine import Channel, Report, concat
from spark_cmdi.stages.job import Job

LARGE = 2_000_000  # A neighbour graph of more entries than this gains little from a second pass.


class TaskTrace(Report):
    """A row for the start and for each round of one task: its share of DI, its cells, and their inner weight."""

    steps: Array
    volume: float  # The whole volume that the task took its group to have.


@dataclass(frozen=True)
class Optimiser:
    """The optimiser for a group whose whole graph has this volume and this many entries."""

    job: Job
    volume: float
    entries: int
    most_rows: int = UNBOUNDED  # A bound on a cell besides the job's.

    @property
    def goal(self) -> Goal:
        goal = self.job.goal(self.volume)
        return goal._replace(max_rows=min(goal.max_rows, self.most_rows))

    def effort(self) -> tuple[int, int]:
        """Passes and challenges. Small graphs can afford many."""
        entries = max(int(self.entries), 1)
        if self.job.dimensions:
            quick = entries > LARGE and self.job.neighbours.kernel == "adaptive"
            return 1 if quick else 2, min(20_000 // entries, 20)
        return (2, 0) if entries > 1_000_000 else (6, min(1_000_000 // entries, 300))

    def __call__(self, position: int, graph: Graph, labels: Array) -> tuple[Array, TaskTrace]:
        """Better dense labels. `position` tells the task from the group's others, and seeds its visiting order."""
        if self.job.refined:
            labels, trace = refine(graph, labels, self.goal, (self.job.blocking.seed << 24) + position, *self.effort())
        else:
            labels, trace = merge_rounds(graph, labels, self.goal)
        return labels, TaskTrace(np.array(trace), self.goal.volume)


def library_prior(job: Job, graph: Graph, points: PointData | None) -> Array:
    """One of the paper's priors, on what one task holds. DBSCAN's radius is the median core distance."""
    if points and job.cells.prior == "kmeans":
        return kmeans_prior(points.x, job.blocking.seed)
    n = len(graph.volume)
    graph = contract(graph, np.arange(n, dtype=np.int32), n, n)
    if points and job.cells.prior == "dbscan":
        lengths = distances(job.metric, reduced_distances(job.metric, points.x, points.x, graph.indptr, graph.indices))
        return dbscan_prior(graph, lengths, float(np.median(points.core_distance)))
    return infomap_prior(graph, job.blocking.seed)


@dataclass
class History:
    """Each group's DI and cells, and after every round their sum. DI is averaged over the groups by volume."""

    volumes: Array
    di: Array
    cells: Array
    trace: list[dict] = field(default_factory=list)

    def record(self, stage: str, traces: Channel[TaskTrace], relative: bool = False) -> None:
        """Add the traces of tasks that ran side by side. If `relative`, each one's start was counted before."""
        tasks = [(group, trace) for group, some in traces.by_key().items() for trace in some]
        if not tasks:
            return
        starts = offsets(np.array([len(trace.steps) for _, trace in tasks]))
        task, (di, cells, inner) = owners(starts), concat(trace.steps for _, trace in tasks).T
        group, taken = (np.array(column)[task] for column in zip(*((g, t.volume) for g, t in tasks), strict=True))
        volume, step = np.where(self.volumes > 0, self.volumes, 1.0)[group], np.arange(len(task)) - starts[task]
        di = (di * taken + inner * np.log2(volume / taken)) / volume  # Against the group's true volume.
        di, cells = (values - np.roll(values, 1) * (step > 0) for values in (di, cells.astype(np.int64)))
        for index in range(relative, step.max() + 1):
            np.add.at(self.di, group[step == index], di[step == index])
            np.add.at(self.cells, group[step == index], cells[step == index])
            self.note(stage)

    def note(self, stage: str) -> None:
        di = float(self.di @ self.volumes / (self.volumes.sum() or 1))
        self.trace.append({"round": len(self.trace), "stage": stage, "di": di, "cells": int(self.cells.sum())})
