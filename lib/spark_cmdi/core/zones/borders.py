"""Trace the rings that part a triangulation's points by label, then pull them taut and drop needless corners.

A ring is a list of stops. A stop is the half-edge that it crosses, from the ring's own label to another, or `~t` for
the junction inside a triangle `t` with three labels. Borders never leave their triangles, so they never cross.
"""

import numpy as np

from spark_cmdi.core.arrays import find_root
from spark_cmdi.core.jit import Array, inline, jit
from spark_cmdi.core.zones.mesh import after, before

PLAY = 0.2  # How far a crossing may slide along its edge, as a share of the edge.
PULLS = 3
LONGEST_SHORTCUT = 12


@jit
def trace(origin: Array, twin: Array, label: Array) -> tuple[Array, Array, Array]:
    """All stops, where each ring starts among them, and for each ring a point that names the patch on its left.

    A patch is a connected set of points with one label; it has one anticlockwise ring, and a clockwise one for each
    hole. Points labelled -1, as the frame's must be, get no rings.
    """
    parent = np.arange(len(label))
    for e in range(len(origin)):
        if e < twin[e] and label[origin[e]] == label[origin[twin[e]]]:
            parent[find_root(parent, origin[e])] = find_root(parent, origin[twin[e]])
    stops, starts = np.empty(2 * len(origin), np.int64), np.zeros(len(origin) // 3 + 1, np.int64)
    patches, seen = np.empty_like(starts), np.zeros(len(origin), np.bool_)
    rings = count = 0
    for first in range(len(origin)):
        own = label[origin[first]]
        if seen[first] or own < 0 or label[origin[after(first)]] == own:
            continue
        e = first
        while not seen[e]:
            seen[e], stops[count] = True, e
            count += 1
            third = label[origin[before(e)]]
            if third != own and third != label[origin[after(e)]]:
                stops[count] = ~(e // 3)
                count += 1
            e = twin[after(e)] if third == own else twin[before(e)]
        patches[rings], starts[rings + 1] = find_root(parent, origin[first]), count
        rings += 1
    return stops[:count], starts[: rings + 1], patches[:rings]


@inline
def _meet(a: complex, b: complex, p: complex, q: complex) -> float:
    """Where the line through `p` and `q` meets the line from `a` (0) to `b` (1). Not finite if they are parallel."""
    across = (q - p).conjugate()
    return ((p - a) * across).imag / ((b - a) * across).imag


@inline
def _place(spot: Array, stop: int) -> complex:
    """A stop's position, the same to the last bit from both sides of the border."""
    if stop >= 0:
        return spot[stop]
    return (spot[3 * ~stop] + spot[3 * ~stop + 1] + spot[3 * ~stop + 2]) / 3


@jit
def draw(z: Array, origin: Array, twin: Array, label: Array, stops: Array, starts: Array, rest: Array) -> Array:
    """Each stop's position, or NaN where it is not needed. Points are complex, in `z`.

    `rest` says for each stop how far along its half-edge the crossing lies before it is moved. Of a border's two
    sides, that of the greater label moves it for both.
    """
    spot, needless = np.empty(len(origin), np.complex128), np.zeros(len(origin), np.bool_)
    leads = np.zeros(len(stops), np.bool_)
    for i, e in enumerate(stops):
        leads[i] = e >= 0 and label[origin[e]] > label[origin[twin[e]]]
        if leads[i]:
            spot[e] = spot[twin[e]] = z[origin[e]] + rest[i] * (z[origin[twin[e]]] - z[origin[e]])
    for _ in range(PULLS):
        for ring in range(len(starts) - 1):
            start, end = starts[ring], starts[ring + 1]
            for i in range(start, end):
                if leads[i]:
                    e = stops[i]
                    a, b = z[origin[e]], z[origin[twin[e]]]
                    p = _place(spot, stops[i - 1 if i > start else end - 1])
                    t = _meet(a, b, p, _place(spot, stops[i + 1 if i + 1 < end else start]))
                    if np.isfinite(t):
                        play = PLAY * 2 * min(rest[i], 1 - rest[i])
                        spot[e] = spot[twin[e]] = a + min(max(t, rest[i] - play), rest[i] + play) * (b - a)
    places = np.empty(len(stops), np.complex128)
    for i, e in enumerate(stops):
        places[i] = _place(spot, e)
    for ring in range(len(starts) - 1):
        kept = starts[ring]
        for i in range(kept + 1, starts[ring + 1] - 1):
            if leads[i] and i - kept < LONGEST_SHORTCUT and _shortcut(z, origin, twin, stops, places, kept, i + 1):
                needless[stops[i]] = needless[twin[stops[i]]] = True
            else:
                kept = i
    for i, e in enumerate(stops):
        if e >= 0 and needless[e]:
            places[i] = np.nan
    return places


@inline
def _shortcut(z: Array, origin: Array, twin: Array, stops: Array, places: Array, first: int, last: int) -> bool:
    """Whether a straight line from stop `first` to stop `last` crosses the edges between, near where they are now."""
    p, q, reached = places[first], places[last], 0.0
    for i in range(first + 1, last):
        a, b = z[origin[stops[i]]], z[origin[twin[stops[i]]]]
        now, along = ((places[i] - a) / (b - a)).real, _meet(p, q, a, b)
        if not (abs(_meet(a, b, p, q) - now) < PLAY * min(now, 1 - now) and reached < along < 1):
            return False
        reached = along
    return True
