"""Generated data with known classes. Each family draws its size, shape and difficulty from a generator.

Point families return (x, labels), with label 0 for background. Graph families return (src, dst, weight, labels).
"""

import numpy as np
from scipy.spatial import cKDTree
from sklearn.datasets import make_circles, make_moons


def _size(rng, least=300, most=20_000):
    return int(np.exp(rng.uniform(np.log(least), np.log(most))))


def _labels(rng, n, count, skew):
    share = np.exp(rng.uniform(0, np.log(skew), count))
    return rng.choice(count, n, p=share / share.sum())


def _centres(rng, radii, d):
    """Centres no closer than the sum of their radii, and each one touching an earlier one."""
    centres = np.zeros((1, d))
    while len(centres) < len(radii):
        placed, direction = len(centres), rng.normal(size=d)
        host = rng.integers(placed)
        trial = centres[host] + direction / np.linalg.norm(direction) * (radii[host] + radii[placed]) * 1.001
        if (np.linalg.norm(centres - trial, axis=1) >= radii[:placed] + radii[placed]).all():
            centres = np.vstack([centres, trial])
    return centres


def _mixture(rng, d, apart, skew=1.0, spread=1.0, draw=None, n=None, count=None):
    n = n or _size(rng, 600)
    count = count or int(rng.integers(2, min(30, n // 150) + 1))
    labels, widths = _labels(rng, n, count, skew), np.exp(rng.uniform(0, np.log(spread), count))
    offsets = rng.normal(size=(n, d)) if draw is None else draw(labels, count)
    return _centres(rng, widths * apart / 2, d)[labels] + offsets * widths[labels, None], labels + 1


def _with_background(rng, x, labels, share):
    extra = rng.uniform(x.min(0), x.max(0), (int(share * len(x)), x.shape[1]))
    return np.vstack([x, extra]), np.r_[labels, np.zeros(len(extra), int)]


def unequal(rng, n=None):
    return _mixture(rng, rng.choice([2, 2, 3, 5]), rng.uniform(5, 9), skew=15, spread=4, n=n)


def overlapping(rng, n=None):
    return _mixture(rng, rng.choice([2, 2, 3, 5]), rng.uniform(3.3, 5), skew=2, spread=1.5, n=n)


def many_dimensions(rng):
    return _mixture(rng, rng.choice([10, 20, 50, 100]), rng.uniform(5, 9), skew=5, spread=1.3, n=_size(rng, 600, 6000))


def small(rng):
    count = _size(rng, 3, 30)
    return _mixture(rng, rng.choice([2, 2, 3, 6]), rng.uniform(4.5, 8), n=count * _size(rng, 35, 120), count=count)


def moons(rng):
    n, seed = _size(rng, 300, 10_000), rng.integers(2**31)
    if rng.random() < 0.5:
        x, labels = make_moons(n, noise=rng.uniform(0.03, 0.11), random_state=seed)
    else:
        x, labels = make_circles(n, noise=rng.uniform(0.02, 0.07), factor=0.5, random_state=seed)
    return x, labels + 1


def islands(rng):
    """Evenly filled regions of winding outline, parted by channels that are empty or thinly filled."""
    n, seeds = _size(rng, 1500), rng.random((rng.integers(3, 10), 2))
    x = rng.random((n, 2))
    distance, nearest = cKDTree(seeds).query(x + 0.1 * np.sin(12 * x[:, ::-1] + rng.uniform(0, 7, 2)), 2)
    inland = distance[:, 1] - distance[:, 0] > max(0.05, rng.uniform(3, 6) / np.sqrt(n))
    kept = inland | (rng.random(n) < rng.choice([0, 0.12]))
    return x[kept], np.unique(np.r_[0, (inland * (nearest[:, 0] + 1))[kept]], return_inverse=True)[1][1:]


def sheared(rng):
    d = rng.choice([2, 3, 8])

    def draw(labels, count):
        shapes = np.linalg.qr(rng.normal(size=(count, d, d)))[0] * rng.uniform(0.15, 1, (count, 1, d))
        return np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(len(labels), d)))

    return _mixture(rng, d, rng.uniform(3.5, 6), skew=4, draw=draw)


def noisy(rng):
    return _with_background(rng, *_mixture(rng, rng.choice([2, 3]), rng.uniform(6, 12), 5, 2), rng.uniform(0.05, 0.4))


def rings(rng):
    n, count = _size(rng, 500), rng.integers(2, 5)
    labels, angle = rng.integers(count, size=n), rng.uniform(0, 2 * np.pi, n)
    radius = 1 + labels + rng.normal(0, rng.uniform(0.04, 0.16), n)
    x = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    return _with_background(rng, x, labels + 1, rng.choice([0, 0.1]))


def curves(rng):
    """Random smooth strokes that keep clear of each other."""
    n, strokes, width = _size(rng, 800), [], rng.uniform(0.008, 0.02)
    for _ in range(rng.integers(2, 9) * 30):
        heading = rng.uniform(0, 7) + np.cumsum(np.repeat(rng.normal(0, 0.03, 4), 50))
        stroke = rng.random(2) + np.cumsum(np.c_[np.cos(heading), np.sin(heading)], 0) * rng.uniform(0.001, 0.005)
        if len(strokes) < min(n // 200, 10) and all(cKDTree(s).query(stroke)[0].min() > 6 * width for s in strokes):
            strokes.append(stroke)
    labels = _labels(rng, n, len(strokes), 3)
    x = np.array(strokes)[labels, rng.integers(200, size=n)] + rng.normal(0, width, (n, 2))
    return _with_background(rng, x, labels + 1, rng.choice([0, 0.1]))


def discs(rng):
    """Evenly filled discs that touch or nearly do."""

    def draw(labels, count):
        angle = rng.uniform(0, 2 * np.pi, len(labels))
        return np.sqrt(rng.random((len(labels), 1))) * np.c_[np.cos(angle), np.sin(angle)]

    return _mixture(rng, 2, rng.uniform(2, 2.3), skew=4, spread=2, draw=draw)


def structureless(rng):
    n, d = _size(rng, most=50_000), rng.choice([1, 2, 2, 2, 3, 5, 20])
    n = min(n, 5000) if d > 5 else n
    x = [rng.normal(size=(n, d)), rng.random((n, d)), rng.standard_t(4, (n, d)), rng.exponential(size=(n, d))]
    return x[rng.integers(4)] * rng.uniform(0.2, 1, d), np.ones(n, int)


def heavy_tails(rng):
    d = rng.choice([2, 4, 12])
    return _mixture(rng, d, rng.uniform(6, 10), 6, 2, lambda labels, _: rng.standard_t(3, (len(labels), d)))


def skewed(rng):
    d = rng.choice([2, 3, 6])
    return _mixture(rng, d, rng.uniform(5, 8), 6, 2, lambda labels, _: (rng.gamma(2, 1, (len(labels), d)) - 2) / 1.4)


def folded(rng):
    """Blobs in a few dimensions, bent into forty."""
    x, labels = _mixture(rng, rng.choice([3, 6]), rng.uniform(4.5, 7), 4, 1.5, n=_size(rng, 600, 6000))
    bent = np.sin(x @ rng.normal(0, 0.2, (x.shape[1], 40)) + rng.uniform(0, 7, 40))
    return bent + rng.normal(0, 0.1, bent.shape), labels


def spirals(rng):
    n, count = _size(rng, 600), rng.integers(2, 5)
    labels, along = rng.integers(count, size=n), np.sqrt(rng.uniform(0.05, 1, n))
    angle = 2 * np.pi * (along + labels / count)
    return along[:, None] * np.c_[np.cos(angle), np.sin(angle)] + rng.normal(0, 0.1 / count, (n, 2)), labels + 1


def bars(rng):
    """Parallel bars of unequal length and density, in background."""
    n, count = _size(rng, 1500), rng.integers(3, 8)
    labels = _labels(rng, n, count, 4)
    x = np.c_[rng.random(n) * rng.uniform(2, 8, count)[labels], labels + rng.uniform(0, 0.6, n)]
    return _with_background(rng, x, labels + 1, rng.uniform(0, 0.1))


def rounded(rng, n=200_000, side=60):
    """Nine blobs in 15% background on a grid of `side` squared positions, all occupied."""
    labels = rng.integers(9, size=int(0.85 * n))
    x = (np.c_[labels // 3, labels % 3] + 0.5) / 3 + rng.normal(0, 0.03, (len(labels), 2))
    x = np.vstack([x.clip(0, 0.9999), rng.random((n - len(x), 2))])
    return np.floor(x * side), np.r_[labels + 1, np.zeros(n - len(labels), int)]


def city(rng, n, spots=400):
    """Latitudes and longitudes, without classes: hot spots from 40 m to 1.5 km wide, in 15% background."""
    share, widths = 1 + rng.pareto(1.2, spots), np.exp(rng.uniform(np.log(0.04), np.log(1.5), spots))
    spot = rng.choice(spots, n, p=share / share.sum())
    km = rng.normal(0, 8, (spots, 2))[spot] + rng.normal(size=(n, 2)) * widths[spot, None]
    return np.where(rng.random((n, 1)) < 0.15, rng.normal(0, 12, (n, 2)), km) / 111 + [10, 20]


def planted(rng, hubs=False, weighted=False, count=None):
    """Communities of unequal size, with a fifth to two fifths of the edges placed without regard to them."""
    n = _size(rng, 400, 10_000)
    labels = np.sort(_labels(rng, n, count or _size(rng, 2, n // 30), 4))
    pull = np.minimum(1 + rng.pareto(1.5, n), n / 40) if hubs else np.ones(n)
    edges, reach = int(n * rng.uniform(5, 10)), np.r_[0, np.cumsum(pull)]
    src = rng.choice(n, edges, p=pull / pull.sum())
    low, high = reach[np.searchsorted(labels, labels[src])], reach[np.searchsorted(labels, labels[src], "right")]
    inside = rng.random(edges) > rng.uniform(0.2, 0.4)
    dst = np.searchsorted(reach, np.where(inside, rng.uniform(low, high), rng.uniform(0, reach[-1], edges))) - 1
    src, dst = np.unique(np.sort(np.c_[src, dst][src != dst]), axis=0).T
    return src, dst, rng.lognormal(0, 1, len(src)) if weighted else np.ones(len(src)), labels + 1


# The constants of the rule were fitted on the first group. The second had no part in that.
DEVELOPED_ON = (
    unequal,
    overlapping,
    many_dimensions,
    sheared,
    noisy,
    rings,
    curves,
    discs,
    structureless,
    small,
    moons,
    islands,
)
KEPT_ASIDE = (heavy_tails, skewed, folded, spirals, bars)
