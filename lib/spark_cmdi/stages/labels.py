"""From a chosen level to every row's labels, and to each block's piece of the graph of clusters."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spark_cmdi.core.arrays import greatest, sum_by, unique
from spark_cmdi.core.graph.search import MANY_DIMENSIONS
from spark_cmdi.core.jit import Array
from spark_cmdi.stages.blocks import contract_by_id, piece_of
from spark_cmdi.stages.cells import Members
from spark_cmdi.stages.clusters import ClusterPiece, bucket_of, entries_for_totals, spans
from spark_cmdi.stages.divide import AnchorNumbers, SiteAnchors
from spark_cmdi.stages.engine import Channel, Engine, Outputs, Report, Sent
from spark_cmdi.stages.halo import HaloSites, Settled
from spark_cmdi.stages.hierarchy import Leaves
from spark_cmdi.stages.job import Context
from spark_cmdi.stages.levels import ChosenLevel
from spark_cmdi.stages.model import Model
from spark_cmdi.stages.numbers import Division, Numbering, Numbers
from spark_cmdi.stages.previews import LeafLevels
from spark_cmdi.stages.resplit import rebuild_near_borders, resplit
from spark_cmdi.stages.rows import CHUNK_KEY, Reply
from spark_cmdi.stages.sites import Origins, Sites
from spark_cmdi.stages.summaries import ThinSites, exemplar_candidates, outline_of, sample_of, thin_sites


class NoiseCount(Report):
    rows: int


def _strengths(members: Members, leaves: Leaves, cluster: Array) -> tuple[Array, Array]:
    """Each site's cluster and strength, given the cluster of each leaf."""
    of_part = cluster[leaves.leaf]
    own, lost = of_part[members.part], leaves.shares.lost(of_part[: len(leaves.shares.counts)], cluster)
    return own, 1 - members.shares.lost(own, of_part) - lost[members.part]


def _division(attached: SiteAnchors, cluster: Array, needed: Array | None, leaves: Leaves, of_leaf: Array) -> Division:
    """`cluster` is that of each anchor."""
    anchors = attached.anchors
    if anchors and needed is not None:
        needed = needed[anchors.only(needed).order()]
        anchors, cluster = anchors.only(needed), cluster[needed]
    clusters, place = unique(of_leaf[: len(leaves.graph.rows)])
    return Division(anchors, cluster, clusters, np.bincount(place, leaves.graph.rows))


@dataclass(frozen=True)
class _Labeller:
    context: Context
    numbering: Numbering
    sigmas: Array | None
    summarised: bool
    zoned: bool

    def __call__(
        self, block: int, chosen: Numbers, members: Members, leaves: Leaves, origins: list[Origins],
        sites: Sites | None, levels: LeafLevels | None, attached: SiteAnchors | None, numbers: AnchorNumbers | None,
        settled: Settled | None, halo: list[HaloSites],
    ) -> Sent:  # fmt: skip
        """Takes a block of the model and its numbers. Replies to the chunks, and sends its clusters' graph.

        If `summarised`, it also sends what the report and the zones need. Linear in the sites. At a level that divides
        cells, it also costs a search for each site near a border.
        """
        context, group = self.context, self.context.partitioner.group_of(block)
        cell, leaf = chosen.cell + self.numbering.cell_offsets[group], leaves.leaf[members.part]
        if attached and numbers and sites and self.sigmas is not None:
            of_anchor = self.numbering.clusters(group, numbers.cluster)
            own, cluster = np.append(of_anchor, -1)[attached.anchor], np.full(len(cell), -1)
            cluster[: len(leaves.exemplar)] = own[leaves.exemplar]
            strength = _strengths(members, leaves, cluster)[1]
            if sites.graph:
                redone, x = np.ones(len(leaves.exemplar), bool), np.zeros((len(own), 0)) if sites.x is None else sites.x
                split = resplit(sites.graph, sites.graph.volume, x, leaves, leaf, redone, own, own[:0], attached)
            else:
                built, redone = rebuild_near_borders(
                    block, sites, leaves, leaf, own != cluster[leaf], settled, halo, context.job, self.sigmas[group]
                )
                assert built.points is not None
                ghosts = numbers.ghost_cluster[np.searchsorted(numbers.ghosts, built.ids[len(own) :])]
                found = built.graph, built.points.surroundings.density, built.points.x
                split = resplit(*found, leaves, leaf, redone, own, self.numbering.clusters(group, ghosts), attached)
            leaves, cluster, strength[split.sites] = split.leaves, split.cluster, split.strength
            yield block, Numbers(cell, chosen.cluster, _division(attached, of_anchor, numbers.needed, leaves, cluster))
        else:
            cluster = self.numbering.clusters(group, chosen.cluster)
            own, strength = _strengths(members, leaves, cluster)
            yield block, Numbers(cell, cluster)

        strength, count = strength.clip(0).astype(np.float32), len(leaves.graph.rows)
        strength[own < 0] = 0
        for part in origins:
            site = part.site
            columns = part.slots, cell[leaf[site]], own[site], strength[site], site + context.first_vertex[block]
            for tag, entries in part.by_chunk():
                yield tag & CHUNK_KEY, Reply(tag, *[column[entries] for column in columns])
        yield from self._piece(block, leaves, cluster, sites if self.summarised else None, own)
        yield 0, NoiseCount(int(leaves.graph.rows[cluster[:count] < 0].sum()))
        if sites and sites.x is not None:
            sites = replace(sites, x=context.job.untimed(sites.x))
        if self.summarised:
            yield from exemplar_candidates(block, context, leaves, cluster[:count], len(own), origins)
            yield from sample_of(block, context, sites, leaf, own, levels)
        if sites and self.zoned:
            yield from outline_of(group, context, sites, members, own, strength)

    def _piece(self, block: int, leaves: Leaves, cluster: Array, sites: Sites | None, own: Array) -> Sent:
        """`cluster` is that of each leaf and ghost, and `own` that of each site."""
        job, group = self.context.job, self.context.partitioner.group_of(block)
        graph, ids, into = contract_by_id(leaves.graph, cluster)
        piece, into, count = piece_of(block, graph, ids, ids >= 0), into[: len(leaves.graph.rows)], len(graph.rows)
        if not len(kept := piece.own):
            return
        moment = np.zeros((count, leaves.mean.shape[1]))
        np.add.at(moment, into, leaves.mean * leaves.graph.rows[:, None])
        sums = ClusterPiece(group, piece, np.bincount(into, leaves.linked)[kept], moment[kept])
        if sites and sites.x is not None:
            if job.geo:
                best = greatest(leaves.score, into, count)[kept]
                sums.peak = np.column_stack([leaves.score[best], sites.x[leaves.exemplar[best], :2]])
            place = unique(own)[1] if job.weighted or job.timed else own
            if job.weighted:
                sums.weight = sum_by(place, sites.worth, count)[kept]
            if job.timed:
                sums.span = spans(sites.x[:, -1:].astype(np.float64), place, count)[kept]
        yield bucket_of(group), sums
        yield bucket_of(group), entries_for_totals(piece, self.context.volumes[group])


def label(
    engine: Engine, model: Model, level: ChosenLevel, origins: Channel[Origins],
    summarised: bool = False, zoned: bool = False,
) -> Outputs:  # fmt: skip
    """If `zoned`, it sends outlines too."""
    context, divided = model.context, level.divided
    division: dict[str, Channel] = dict.fromkeys(("attached", "numbers", "settled", "halo"), Channel())
    if divided:
        division |= {"attached": divided.anchors, "numbers": divided.settled[AnchorNumbers]}
    if divided and divided.points:
        division |= {"settled": divided.points.settled, "halo": divided.points.halo}
    job = context.job
    sites = model.sites if divided or (summarised and job.dimensions) else Channel[Sites]()
    if job.dimensions >= MANY_DIMENSIONS and not (divided or job.timed):
        sites = engine.exchange("thin", partial(thin_sites, context=context), sites=sites)[ThinSites]
    return engine.exchange(
        "label", _Labeller(context, level.numbering, divided.sigmas if divided else None, summarised, zoned),
        chosen=level.numbers, members=model.members, leaves=model.leaves, origins=origins,
        levels=level.previews[LeafLevels], sites=sites, **division,
    )  # fmt: skip


def noise_rows(labelled: Outputs) -> int:
    return sum(count.rows for count in labelled[NoiseCount].records())
