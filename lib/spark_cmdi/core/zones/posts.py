"""Thin a block's sites to posts. A post is a site that represents the sites around it when zones are drawn."""

import math

import numpy as np

from spark_cmdi.core.arrays import quantile, unique
from spark_cmdi.core.jit import Array, jit

METRES_PER_DEGREE = 6_371_008.8 * math.pi / 180
POSTS_PER_CLUSTER = 48
FEWEST_POSTS, MOST_POSTS = 100_000, 1_000_000  # Targets for a run. A block may keep three times its share.
COARSENINGS = 8  # The most times that the grid squares are doubled to meet the target.
INTERIOR_STEP = 6  # Away from borders, only one site in this many is a candidate.
DEFAULT_CORE_DISTANCE = 10.0  # Metres, for a site that has no neighbour to measure by.
LONGEST_CORE_DISTANCE = 400_000.0  # Metres. This keeps a remote site's zone from covering an ocean.
SITES_PER_UNIT_SQUARE = 10 / math.pi  # In a square whose side is the core distance.


def outline(
    lon: Array, lat: Array, rows: Array, cluster: Array, strength: Array, core_distance: Array, share: float
) -> dict[str, Array]:
    """A block's posts: `lon`, `lat`, `cluster`, and the `radius` in metres of the area that each represents. O(sites).

    The arrays have one entry per site. `cluster` is -1 for noise, `strength` is below 1 on a border, and
    `core_distance` is the distance in metres to the 10th neighbour. `share` is the block's share of the run's sites.
    Every cluster keeps at least one post.
    """
    clustered = np.flatnonzero(cluster >= 0)
    if len(clustered) == 0:
        return {"lon": np.empty(0), "lat": np.empty(0), "cluster": np.empty(0, np.int64), "radius": np.empty(0)}
    lon, lat, rows, core_distance = (
        np.asarray(values[clustered], np.float64) for values in (lon, lat, rows, core_distance)
    )
    cluster, border = cluster[clustered].astype(np.int64), strength[clustered] < 1
    member = unique(cluster)[1].astype(np.int64)
    sites = np.bincount(member)
    budget = min(max(POSTS_PER_CLUSTER * len(sites), share * FEWEST_POSTS), share * MOST_POSTS)

    # A stray site's core distance is its distance from everything else, which says nothing about the size of its zone.
    core_distance = np.where(
        np.isfinite(core_distance) & (core_distance > 0),
        np.minimum(core_distance, LONGEST_CORE_DISTANCE),
        DEFAULT_CORE_DISTANCE,
    )
    typical, sparse = (quantile(core_distance[:: 1 + len(core_distance) // 1000], share) for share in (0.5, 0.95))
    few = slice(None, None, 1 + len(member) // (200 * len(sites)))
    widest = np.maximum(_spread(lon[few], lat[few], member[few], len(sites)), typical)[member]
    core_distance = np.minimum(core_distance, np.maximum(2 * widest, sparse))

    # A border's length grows with the root of the area inside it, and so does a cluster's part of the budget.
    quota = budget * np.sqrt(sites) / np.sqrt(sites).sum()
    pitch = np.sqrt(np.where(sites > quota, sites / np.maximum(quota, 1e-9), 0) * 4 / SITES_PER_UNIT_SQUARE)
    size = np.minimum(pitch[member] * core_distance, widest) * np.where(border, 0.5, 1.0)
    heavy = rows * budget > 4 * rows.sum()  # A site with this many rows is always a post, to stay in its zone.

    # Inside a cluster, a square of dozens of sites is outlined as well by a few of them.
    needed = border | heavy | (size < 4 * core_distance)
    needed[::INTERIOR_STEP] = True
    one_of_each = np.empty(len(sites), np.int64)
    one_of_each[member] = np.arange(len(member))
    needed[one_of_each] = True
    kept = np.flatnonzero(needed)
    lon, lat, rows, core_distance, cluster, size = (v[kept] for v in (lon, lat, rows, core_distance, cluster, size))
    heavy, kind = heavy[kept], member[kept] * 2 + border[kept]
    for _ in range(COARSENINGS):
        post, extent = _thin(lon, lat, rows, kind, np.where(heavy, 0, size))
        if len(post) <= 3 * max(budget, len(sites)):
            break
        size = np.maximum(2 * size, core_distance)
    return {"lon": lon[post], "lat": lat[post], "cluster": cluster[post], "radius": extent + core_distance[post] / 2}


def _spread(lon: Array, lat: Array, member: Array, clusters: int) -> Array:
    """About the mean distance in metres of each cluster's sites from its middle, on either side of the date line."""
    count = np.maximum(np.bincount(member, minlength=clusters), 1)
    anchor = np.zeros(clusters)
    anchor[member] = lon
    east = lon - anchor[member]
    east -= 360 * np.rint(east / 360)

    def mean(values: Array) -> Array:
        return np.bincount(member, values, clusters) / count

    width, height = (mean(np.abs(values - mean(values)[member])) for values in (east, lat))
    return np.hypot(width * np.cos(np.radians(mean(lat))), height) * METRES_PER_DEGREE


@jit
def _thin(lon: Array, lat: Array, rows: Array, kind: Array, size: Array) -> tuple[Array, Array]:
    """Choose one site of each `kind` from each grid square of about `size` metres.

    Returns the chosen sites, and the distance in metres from each to the furthest site that it represents. The site
    nearest the middle of the square is preferred, so the posts on the two sides of a border come in close pairs.
    """
    n = len(lon)
    slots = {np.int64(0): 0}
    slots.clear()
    square, post, best = np.empty(n, np.int64), np.empty(n, np.int64), np.full(n, np.inf)
    cos_lat = np.cos(np.radians(lat))
    for i in range(n):
        level = math.frexp(max(size[i] / METRES_PER_DEGREE, 1e-7) / math.sqrt(2))[1]
        stretch = math.frexp(max(cos_lat[i], 1e-9) / math.sqrt(2))[1]
        x, y = math.ldexp(lon[i], stretch - level), math.ldexp(lat[i], -level)
        column, row = math.floor(x), math.floor(y)
        key = np.int64(0)
        for part in (column, row, np.int64(level * 64 + stretch), kind[i]):
            key = (key ^ (key >> 29) ^ part) * 0x2545F4914F6CDD1D
        slot = slots.setdefault(key ^ (key >> 32), len(slots))
        square[i] = slot
        score = ((x - column - 0.5) ** 2 + (y - row - 0.5) ** 2) / rows[i]
        if score < best[slot]:
            best[slot], post[slot] = score, i
    extent = np.zeros(len(slots))
    for i in range(n):
        j = post[square[i]]
        extent[square[i]] = max(extent[square[i]], ((lon[i] - lon[j]) * cos_lat[i]) ** 2 + (lat[i] - lat[j]) ** 2)
    return post[: len(slots)], np.sqrt(extent) * METRES_PER_DEGREE
