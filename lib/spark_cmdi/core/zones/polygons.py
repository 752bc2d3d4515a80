"""Join the posts of all blocks (see `posts`) into one polygon for each cluster."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from spark_cmdi.core.arrays import owners, unique
from spark_cmdi.core.graph.sphere import unit_vectors
from spark_cmdi.core.jit import Array, jit
from spark_cmdi.core.zones.borders import place_stops, trace
from spark_cmdi.core.zones.mesh import FRAME, GRID, add_where_free, beside_gaps, triangulate
from spark_cmdi.core.zones.posts import METRES_PER_DEGREE

CLEARANCE = 1.7  # No empty post is placed within this many radii of a cluster's post.
# Where empty posts are tried around a post, as complex offsets in radii.
AROUND = np.exp(2j * np.pi * (np.arange(7) + 0.1) / 7) * CLEARANCE * 1.05
EMPTY_RADIUS = 0.25  # As a share of the radius of the post that it was tried around.
SMALLEST_RADIUS = 10  # Grid steps, about 10 cm.
SEAM_RADII = 8  # Within so many of its radii, a post is near the date line or a pole.
POLE_POSTS = np.arange(-190, 191, 5) * GRID  # The longitudes of the posts that stand for a pole.
_SPREADING = tuple((shift, (2**64 - 1) // (2**shift + 1)) for shift in (16, 8, 4, 2, 1))


class _Posts(NamedTuple):
    xy: Array  # In grid steps, as is the radius.
    label: Array
    radius: Array

    def take(self, chosen: Array) -> "_Posts":
        return _Posts(*(values.take(chosen, axis=0) for values in self))


FRAME_CORNERS = _Posts(np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * FRAME, np.full(4, -1, np.int32), np.zeros(4))


def _joined(*parts: _Posts) -> _Posts:
    return _Posts(*map(np.concatenate, zip(*parts, strict=True)))


def join_zones(outlines: Iterable[Mapping[str, Array]]) -> tuple[Array, Array]:
    """The clusters' numbers in order, and a shapely Polygon or MultiPolygon for each, in degrees.

    Zones are valid, wound as GeoJSON asks, do not overlap, and end at the date line. The order of `outlines` does not
    matter.
    """
    parts = [part for part in outlines if len(part["cluster"])]
    if not parts:
        return np.empty(0, np.int64), np.empty(0, object)
    lon, lat, cluster, radius = (np.concatenate([p[key] for p in parts]) for key in ("lon", "lat", "cluster", "radius"))
    numbers, member = unique(cluster)
    radius = np.maximum(radius * (GRID / METRES_PER_DEGREE), SMALLEST_RADIUS)
    posts = _in_z_order(_Posts(np.rint(np.column_stack([lon, lat]) * GRID).astype(np.int64), member, radius))
    posts = _joined(FRAME_CORNERS, _sparse_first(_joined(posts, *_across_seams(posts))))
    origin, twin = triangulate(posts.xy)

    clearance = CLEARANCE * posts.radius
    exposed = posts.take(np.flatnonzero(beside_gaps(posts.xy, origin, clearance) & (posts.label >= 0)))
    empty = _clear_of_poles(_around(_in_z_order(exposed)), posts)
    xy, label, radius = _joined(posts, empty)
    origin, twin = add_where_free(xy, origin, twin, np.append(clearance, CLEARANCE * empty.radius))
    stops, starts, patches = trace(origin, twin, label)
    places = place_stops(xy[:, 0] + 1j * xy[:, 1], origin, twin, label, radius, stops, starts)
    return numbers, _assemble(places, starts, patches, label)


def _cos_lat(y: Array) -> Array:
    """The length of a step east, in steps north."""
    return np.maximum(np.cos(np.radians(y / GRID)), 1e-9)


@jit
def _z_keys(xy: Array) -> Array:
    """Each place's two coordinates, with their bits in turn."""
    keys = np.zeros(len(xy), np.uint64)
    for i in range(len(xy)):
        for axis in range(2):
            bits = np.uint64(xy[i, axis] + FRAME[axis])
            for shift, mask in _SPREADING:
                bits = (bits | bits << np.uint64(shift)) & np.uint64(mask)
            keys[i] |= bits << np.uint64(axis)
    return keys


def _in_z_order(posts: _Posts) -> _Posts:
    order = np.argsort(keys := _z_keys(posts.xy))
    if len(same := np.flatnonzero(keys[order[1:]] == keys[order[:-1]])):
        tied = np.union1d(same, same + 1)
        order[tied] = order[tied][np.lexsort([values[order[tied]] for values in (posts.radius, posts.label, keys)])]
    return posts.take(order)


def _sparse_first(posts: _Posts) -> _Posts:
    """Inserting a sparse subset before the rest avoids thin triangles, so that each new point flips few edges."""
    sweep = np.full(len(posts.label), 3, np.int8)
    sweep[::8], sweep[::64], sweep[::512] = 2, 1, 0
    return posts.take(np.argsort(sweep, kind="stable"))


def _across_seams(posts: _Posts) -> Iterator[_Posts]:
    """Posts that carry zones up to the edges of the map, where the globe has none.

    Those near the date line are repeated on its other side. A pole is a whole edge, and belongs to the nearest post if
    that leaves no room for an empty one there.
    """
    x, y = posts.xy.T
    near = posts.take(np.flatnonzero(np.abs(x) > 360 * GRID - FRAME[0]))  # The others would land outside the frame.
    away = (180 * GRID - np.abs(near.xy[:, 0])) * _cos_lat(near.xy[:, 1])
    near = near.take(np.flatnonzero(away < SEAM_RADII * near.radius))
    yield near._replace(xy=near.xy - np.sign(near.xy) * (360 * GRID, 0))
    for pole, post in ((90 * GRID, y.argmax()), (-90 * GRID, y.argmin())):
        if abs(pole - y[post]) < CLEARANCE * posts.radius[post]:
            row = posts.take(np.full(len(POLE_POSTS), post))
            yield row._replace(xy=np.column_stack([POLE_POSTS, np.full_like(POLE_POSTS, pole)]))


def _around(posts: _Posts) -> _Posts:
    """The empty posts to try around each of these."""
    east = (posts.radius / _cos_lat(posts.xy[:, 1]))[:, None] * AROUND.real
    around = posts.xy[:, None] + np.stack([east, posts.radius[:, None] * AROUND.imag], axis=2)
    xy = np.clip(around.reshape(-1, 2), 1 - np.array(FRAME), np.array(FRAME) - 1).astype(np.int64)
    return _Posts(xy, np.full(len(xy), -1, np.int32), np.repeat(posts.radius * EMPTY_RADIUS, len(AROUND)))


def _clear_of_poles(empty: _Posts, posts: _Posts) -> _Posts:
    """Near a pole, neighbours on the globe need not share a triangle. So there the nearest posts test an empty one."""
    polar = np.flatnonzero(90 * GRID - np.abs(empty.xy[:, 1]) < SEAM_RADII * empty.radius / EMPTY_RADIUS)
    if not len(polar):
        return empty
    from scipy.spatial import KDTree

    posts = posts.take(np.flatnonzero(posts.label >= 0))
    tree, tried = KDTree(unit_vectors(posts.xy[:, ::-1] / GRID)), unit_vectors(empty.xy[polar, ::-1] / GRID)
    chord, nearest = tree.query(tried, range(1, min(8, tree.n) + 1))
    crowded = (np.degrees(chord) * GRID < CLEARANCE * posts.radius[nearest]).any(axis=1)
    return empty.take(np.delete(np.arange(len(empty.label)), polar[crowded]))


def _assemble(places: Array, starts: Array, patches: Array, label: Array) -> Array:
    """Build a polygon from each patch's rings, clip it to the globe, and collect each cluster's polygons."""
    import shapely

    needed = np.flatnonzero(~np.isnan(places))
    corners = places[needed].view(np.float64).reshape(-1, 2) / GRID
    rings = shapely.linearrings(corners, indices=owners(np.searchsorted(needed, starts)))
    order = np.lexsort((~shapely.is_ccw(rings), patches, label[patches]))
    is_shell = np.diff(patches[order], prepend=-1) != 0
    pieces = shapely.polygons(rings[order], indices=np.cumsum(is_shell) - 1)
    owner = label[patches[order][is_shell]]

    beyond = (np.abs(shapely.bounds(pieces)) > (180, 90, 180, 90)).any(axis=1)
    if beyond.any():
        pieces[beyond] = shapely.orient_polygons(shapely.intersection(pieces[beyond], shapely.box(-180, -90, 180, 90)))
        pieces, source = shapely.get_parts(pieces, return_index=True)
        solid = shapely.area(pieces) > 0
        pieces, owner = pieces[solid], owner[source][solid]
    zones, several = np.empty(owner[-1] + 1, object), np.bincount(owner)[owner] > 1
    zones[owner] = pieces
    return shapely.multipolygons(pieces[several], indices=owner[several], out=zones) if several.any() else zones
