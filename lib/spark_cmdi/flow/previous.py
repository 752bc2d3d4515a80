"""Today's vertices as a previous run would label them: by position for points, and by id for an edge list."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from spark_cmdi.core.arrays import unique
from spark_cmdi.core.jit import Array
from spark_cmdi.core.partition.priors import UNLABELLED
from spark_cmdi.flow.assign import assign, best_offers
from spark_cmdi.flow.edges import look_up, route_values
from spark_cmdi.flow.engine import Channel, Engine, Mail, Parcel
from spark_cmdi.flow.job import Atlas
from spark_cmdi.flow.labels import Past
from spark_cmdi.flow.model import Model


def _as_points(home: int, sites: list[Parcel], atlas: Atlas, grouped: bool) -> Iterator[Mail]:
    group, x = atlas.group_of(home), sites[0]["x"]
    points = {"x": atlas.scalings[group].undo(x) if atlas.scalings else x}
    yield "points", home, points | ({"group": np.full(len(x), atlas.groups[group])} if grouped else {})


def _as_labels(home: int, sites: list[Parcel], leaves: list[Parcel], numbers: list[Parcel]) -> Iterator[Mail]:
    yield "labels", home, {"name": sites[0]["names"], "label": numbers[0]["cluster"][leaves[0]["leaf"]]}


def _vote(home: int, leaves: list[Parcel], sites: list[Parcel], heard: list[Parcel], atlas: Atlas) -> Iterator[Mail]:
    leaf = leaves[0]["leaf"]
    if "names" in sites[0]:
        old = look_up(sites[0]["names"], heard)
        old[old == UNLABELLED] = -1
    else:
        old, reply = np.full(len(leaf), -1), best_offers(heard)[0]
        old[reply["slots"]] = reply["cluster"]
    pairs, pair = unique(((old + 1) << 26) + leaf)
    rows = np.bincount(pair, sites[0]["rows"]).astype(np.int64)
    yield (
        "votes",
        atlas.group_of(home),
        {"home": home, "leaf": pairs % 2**26, "cluster": (pairs >> 26) - 1, "rows": rows},
    )


def _old_clusters(home: int, numbers: list[Parcel], leaves: list[Parcel], atlas: Atlas, today: Array) -> Iterator[Mail]:
    (clusters, own), group = unique(numbers[0]["cluster"]), int(today[atlas.group_of(home)])
    if group >= 0:
        rows = np.bincount(own[: len(leaves[0]["rows"])], leaves[0]["rows"], len(clusters))
        yield "clusters", group, {"cluster": clusters[clusters >= 0], "rows": rows[clusters >= 0]}
    else:
        yield "gone", atlas.group_of(home), {"cluster": clusters[clusters >= 0]}


def consult(engine: Engine, today: Model, before: Model, numbers: Channel, next_number: int, grouped: bool) -> Past:
    """`numbers` and `next_number` are those of the labelling that the previous run published."""
    if today.job.dimensions:
        as_points = partial(_as_points, atlas=today.atlas, grouped=grouped)
        # Without scaling or groups, a block of sites already is a chunk of positions.
        plain = not (grouped or today.job.scaled)
        points = today.sites if plain else engine.exchange("previous", as_points, sites=today.sites)["points"]
        heard = assign(engine, before, numbers, points)
    else:
        labels = engine.exchange("previous", _as_labels, sites=before.sites, leaves=before.leaves, numbers=numbers)
        send = partial(route_values, blocks=today.atlas.blocks)
        heard = engine.exchange("previous", send, values=labels["labels"])["values"]
    vote = partial(_vote, atlas=today.atlas)
    votes = engine.exchange("previous", vote, leaves=today.leaves, sites=today.sites, heard=heard)["votes"]
    olds = partial(_old_clusters, atlas=before.atlas, today=today.atlas.find(before.atlas.groups))
    known = engine.exchange("previous", olds, numbers=numbers, leaves=before.leaves)
    return Past(votes, known["clusters"], known["gone"], next_number)
