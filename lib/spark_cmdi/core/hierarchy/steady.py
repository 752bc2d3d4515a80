"""Clusters that stay as they were in the previous run, except where today's data clearly says otherwise."""

import numpy as np

from spark_cmdi.core.jit import Array

Votes = tuple[Array, Array, Array]  # (leaf, the previous cluster that these rows of it were assigned to or -1, rows)

PIECE = 0.25  # A piece that leads only a doubtful cluster splits off if it has this share of the previous one.


def steadied(partitions: tuple[Array, Array, Array], rows: Array, density: Array, votes: Votes, sizes: range) -> Array:
    """Group labels for the leaves, given three nested partitions of them. Noise has no `rows`.

    Leaves that are `surely` one cluster vote together, so a previous cluster that wins no such vote has merged or
    vanished. One that wins on both sides of a border that is not `possibly` inside a cluster has split. The others
    keep their ground, leaf by leaf. A group whose rows would not be in `sizes` gives way to `today`'s.
    """
    (surely, today, possibly), (leaf, old, voters) = partitions, votes
    count, core = len(rows), rows * np.exp((density - density.max()).clip(-600))
    known, old = np.unique(np.append(old, -1), return_inverse=True)
    old, voters = old[:-1] - 1, voters * (rows[leaf] > 0)
    was, name, wider = (_winners(part[leaf], old, voters, count)[part] for part in (np.arange(count), surely, today))
    name = np.where(name >= 0, name, np.where(wider >= 0, wider, len(known) + today))
    names = len(known) + count

    zone = np.unique(name * count + possibly, return_inverse=True)[1]
    main = _winners(name, zone, core, names)
    settled = zone == main[name]
    # A piece splits off if it is the core of a cluster in which no previous cluster has its own core.
    founds_wide, founds_today = (
        (zone == _winners(part, zone, core, count)[part]) & (np.bincount(part, settled * rows)[part] == 0)
        for part in (possibly, today)
    )
    large = np.bincount(zone, rows)[zone] >= PIECE * np.bincount(name, rows)[name]
    apart = (founds_wide | (founds_today & large)) & (rows > 0)
    whole = (main >= 0) & (np.bincount(name, apart, names) == 0)
    stays = (was >= 0) & whole[was] & whole[name] & (name < len(known))
    group = np.where(apart, zone, main[np.where(stays, was, name)]).clip(0)

    size = np.bincount(group, rows)[group]
    unfit = (size < sizes.start) | (size >= sizes.stop)
    group = np.where(unfit, count + today, group)
    # What is left of today's cluster after that may itself be too small.
    return group if (np.bincount(group, rows)[group] >= sizes.start)[rows > 0].all() else today


def _winners(voter: Array, choice: Array, weight: Array, count: int) -> Array:
    """For each of `count` voters, the choice (from -1 up) with the most weight; -1 if it has none."""
    span = int(choice.max(initial=0)) + 2
    pairs, pair = np.unique((voter.astype(np.int64) * span + choice + 1)[weight > 0], return_inverse=True)
    pairs = pairs[np.argsort(np.bincount(pair, weight[weight > 0]), kind="stable")]
    winner = np.full(count, -1)
    winner[pairs // span] = pairs % span - 1
    return winner
