"""The hierarchy above the cells. Homes contract their blocks to leaves, and one task for each group builds the tree.

A leaf is a cell less its far outliers, or one such outlier. If a group has too many leaves for one task, merge rounds
in several tasks first join the small ones to their best neighbours; the tree is then built over those *branches*.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from spark_cmdi.core.arrays import invert, offsets, owners, renumber, unique
from spark_cmdi.core.hierarchy.leaves import combine, describe
from spark_cmdi.core.hierarchy.merging import merge_score
from spark_cmdi.core.hierarchy.tree import build_tree, curve
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.graph import Graph, contract, contract_values, leaving, row_sums
from spark_cmdi.flow.blocks import BlockedGraph, fold, gather, graph_of, number_parts, piece, with_ghosts
from spark_cmdi.flow.cells import Partition
from spark_cmdi.flow.engine import REPORT, Channel, Engine, Mail, Parcel, joined
from spark_cmdi.flow.figures import tally
from spark_cmdi.flow.job import Atlas, Job
from spark_cmdi.flow.optimiser import named
from spark_cmdi.flow.seams import shards_of

LEAF_COST = 48  # The memory of a leaf that has edges, in that of an edge's entry.
TREE_COST = 2**27  # What one task builds a tree from: about two million leaves of a map.
MOST_ROUNDS = 20


@dataclass(frozen=True)
class Hierarchy:
    leaves: Channel  # Per block: the `leaf` of each vertex, the graph of leaves, and each vertex's shares in others.
    trees: Channel  # Per group: the tree, and for each home the `node` and the `cell` number of each of its leaves.
    cells: list[Parcel]  # Per group: a `tally` of its cells, and the code-length curve.


def prefixed(prefix: str, parcel: Parcel) -> Parcel:
    return {f"{prefix}/{name}": values for name, values in parcel.items()}


def under(prefix: str, parcel: Parcel) -> Parcel:
    return {name.partition("/")[2]: values for name, values in parcel.items() if name.startswith(f"{prefix}/")}


def _branch_mail(group: int, home: int, graph: Graph, names: Array, more: Parcel) -> Iterator[Mail]:
    yield "branches", group, graph._asdict() | {"home": home, "names": names} | more
    yield REPORT, group, {"cost": len(graph.indices) + LEAF_COST * np.count_nonzero(np.diff(graph.indptr))}


def _leaves(
    home: int, cells: list[Parcel], blocks: list[Parcel], sites: list[Parcel], told: list[Parcel], far: list[Parcel],
    job: Job, atlas: Atlas,
) -> Iterator[Mail]:  # fmt: skip
    block, group = blocks[0], atlas.group_of(home)
    graph, cell = graph_of(block), with_ghosts(cells[0]["cell"], told)
    outlier = with_ghosts(block["far"], far) if job.dimensions else np.zeros(len(cell), bool)
    names, labels, count = number_parts(np.where(outlier, ~block["names"], cell), len(graph.volume))
    # The one pass over all edges. What is left has about an entry per site.
    outward, borders = leaving(graph, labels, block["density"] if job.dimensions else np.zeros(len(labels)))
    leaf = labels[: len(graph.volume)]
    with_parts = np.concatenate([leaf, np.arange(len(names), dtype=np.int32)])
    leaves = contract(outward, with_parts, count, len(names))

    x = joined(sites, "x", np.float64) if job.dimensions else None
    stats = describe(x, graph.rows, block, leaf, count, job.space)
    stats["vertices"] = np.bincount(leaf, minlength=count)
    stats["outlier"] = np.bincount(leaf, outlier[: len(leaf)], count) > 0
    more, kept = {"place": np.arange(len(names), dtype=np.int32)}, {}
    if job.dimensions:
        more["borders"] = contract_values(outward, borders, with_parts, leaves)
        # A far outlier's neighbours are far, which says nothing of how near a new point must be to share its label.
        kept["reach"] = np.where(block["far"], np.median(block["reach"][::16]), block["reach"]).astype(np.float32)
    else:
        stats["squares"] = np.bincount(leaf, row_sums(graph.indptr, graph.weights**2), count)
    yield from _branch_mail(group, home, leaves, names, more | prefixed("stats", stats))

    linked = np.bincount(leaf, graph.volume > 0, count).astype(np.int64)
    kept |= {"sharer": owners(outward.indptr), "shared": outward.indices - len(leaf)}
    kept["share"] = (outward.weights / graph.volume[kept["sharer"]]).astype(np.float32)
    kept |= {"mean": stats["mean"]} if "mean" in stats else {}
    # A leaf's heart is its densest site, or its vertex of greatest degree: a candidate for its cluster's exemplars.
    pulls = block["density"][: len(leaf)] if job.dimensions else graph.volume
    kept["pull"], kept["heart"] = np.full(count, -np.inf), np.empty(count, np.int64)
    np.maximum.at(kept["pull"], leaf, pulls)
    hearts = np.flatnonzero(pulls == kept["pull"][leaf])
    kept["heart"][leaf[hearts]] = hearts
    yield "leaves", home, leaves._asdict() | kept | {"leaf": leaf, "linked": linked}

    cell_of_leaf = np.empty(len(names), np.int64)
    cell_of_leaf[labels] = cell
    whole, cell_names, place = fold(leaves, cell_of_leaf)
    census = {"volume": whole.volume, "inner": whole.inner, "rows": whole.rows, "names": cell_names, "place": place}
    yield "census", group, census | {"linked": np.bincount(place[:count], linked), "home": home}


def _tree(group: int, branches: list[Parcel], census: list[Parcel], job: Job) -> Iterator[Mail]:
    gathered = gather(branches)
    graph, count = gathered.graph, len(gathered.names)
    parts = {name: joined(branches, f"stats/{name}") for name in under("stats", branches[0])}
    stats = combine(parts, gathered.owned, count, job.space)
    borders = None
    if job.dimensions:
        borders = contract_values(gathered.stacked, joined(branches, "borders"), gathered.labels, graph)
    nodes = [members[part["place"]] for members, part in zip(gathered.members, branches, strict=True)]
    del gathered
    tree = build_tree(graph, borders, stats, job.space, job.cells.max_size)

    names, members = unique(joined(census, "names"))
    cells = np.split(members, np.cumsum([len(part["names"]) for part in census])[:-1])
    own = np.concatenate([cell[: len(part["rows"])] for cell, part in zip(cells, census, strict=True)])
    sums = {name: np.bincount(own, joined(census, name), len(names)) for name in ("rows", "linked", "inner", "volume")}
    order = np.argsort(-sums["rows"], kind="stable")
    numbers = invert(order)[np.concatenate([cell[part["place"]] for cell, part in zip(cells, census, strict=True)])]
    homes = {"homes": np.array([part["home"] for part in census]), "starts": offsets(np.array(list(map(len, nodes))))}
    stored = {"node": np.concatenate(nodes), "cell": numbers, "cell_rows": sums["rows"][order].astype(np.int64)}
    yield "trees", group, prefixed("tree", tree) | homes | stored
    yield REPORT, group, tally(**sums) | dict(zip(("levels", "bits"), curve(tree), strict=True))


def _rehome(group: int, branches: list[Parcel]) -> Iterator[Mail]:
    return (("branches", part["home"], part) for part in branches)


def _deal(home: int, branches: list[Parcel], job: Job, atlas: Atlas, counts: Array, turn: int) -> Iterator[Mail]:
    group, names = atlas.group_of(home), branches[0]["names"]
    if counts[group] > 1:
        shards = shards_of(names, int(counts[group]), atlas, group, bool(job.dimensions), turn)
        for shard in np.unique(shards).tolist():
            part = piece(home, graph_of(branches[0]), names, shards == shard)
            outlier = branches[0]["stats/outlier"][part["chosen"][: len(part["volume"])]]
            yield "pieces", int(atlas.first[group]) + shard, part | {"outlier": outlier}


def _join(key: int, pieces: list[Parcel], job: Job) -> Iterator[Mail]:
    """The smaller branches propose to their best neighbours; each that makes no proposal itself accepts its best."""
    gathered = gather(pieces)
    graph, size = gathered.graph, len(gathered.names)
    src, dst, seen, cut = owners(graph.indptr), graph.indices, row_sums(*graph[0:3:2]), graph.volume - graph.inner
    plain = np.bincount(gathered.owned, joined(pieces, "outlier"), size) == 0
    # A branch of which this task sees unusually little may have its best neighbour elsewhere.
    free = plain & (graph.rows <= np.quantile(graph.rows, 0.75)) & (2 * seen * cut.sum() >= cut * seen.sum())
    fits = free[src] & plain[dst] & (graph.rows[src] + graph.rows[dst] <= job.goal(1).max_rows)
    src, dst = src[fits], dst[fits]
    order = np.argsort(-merge_score(graph.weights[fits], graph.volume[src], graph.volume[dst]), kind="stable")
    order = order[np.sort(np.unique(src[order], return_index=True)[1])]
    src, dst, labels = src[order], dst[order], np.arange(size, dtype=np.int32)
    # A proposal stands if it is the best that either of its ends is part of.
    best = np.full(size, len(src))
    np.minimum.at(best, np.concatenate([src, dst]), np.tile(np.arange(len(src)), 2))
    taken = (best[src] == best[dst]) & (best[src] == np.arange(len(src)))
    labels[src[taken]] = dst[taken]
    renumber(labels)
    names = named(labels, gathered.names)
    for part, members in zip(pieces, gathered.members, strict=True):
        yield "joined", part["home"], {"chosen": part["chosen"], "names": names[members]}


def _refold(home: int, branches: list[Parcel], news: list[Parcel], job: Job, atlas: Atlas) -> Iterator[Mail]:
    before, names = branches[0], branches[0]["names"].copy()
    names[joined(news, "chosen", np.int32)] = joined(news, "names", np.int64)
    graph, names, labels = fold(graph_of(before), names)
    stats = combine(under("stats", before), labels[: len(before["volume"])], len(graph.volume), job.space)
    more = {"place": labels[before["place"]]} | prefixed("stats", stats)
    if "borders" in before:
        more["borders"] = contract_values(graph_of(before), before["borders"], labels, graph)
    yield from _branch_mail(atlas.group_of(home), home, graph, names, more)


def build_hierarchy(engine: Engine, job: Job, graph: BlockedGraph, partition: Partition) -> Hierarchy:
    atlas = graph.atlas
    step = engine.exchange(
        "leaves", partial(_leaves, job=job, atlas=atlas),
        cells=partition.cells, blocks=graph.blocks, sites=graph.sites, told=partition.told, far=graph.told,
    )  # fmt: skip
    leaves, census = step["leaves"], step["census"]
    for turn in range(MOST_ROUNDS):
        counts = np.minimum(step.total("cost", len(atlas.groups)) // TREE_COST + 1, np.diff(atlas.first))
        if counts.max() == 1:
            break
        homes = engine.exchange("branches", _rehome, branches=step["branches"])["branches"]
        deal = partial(_deal, job=job, atlas=atlas, counts=counts, turn=turn)
        dealt = engine.exchange("branches", deal, branches=homes)
        news = engine.exchange("branches", partial(_join, job=job), pieces=dealt["pieces"])["joined"]
        step = engine.exchange("branches", partial(_refold, job=job, atlas=atlas), branches=homes, news=news)
    built = engine.exchange("tree", partial(_tree, job=job), branches=step["branches"], census=census)
    return Hierarchy(leaves, built["trees"], [report for _, report in built.reports])
