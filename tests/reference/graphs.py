"""Slow, obvious neighbour graphs and decoding information."""

import math
from collections import Counter, defaultdict

import numpy as np
from scipy.spatial.distance import cdist

from spark_cmdi import nml


def all_distances(x, metric="euclidean", p=None):
    if metric == "haversine":
        lat, lon = np.radians(x).T
        rise, turn = np.sin((lat[:, None] - lat) / 2) ** 2, np.sin((lon[:, None] - lon) / 2) ** 2
        return 2 * 6_371_008.8 * np.arcsin(np.sqrt((rise + np.cos(lat[:, None]) * np.cos(lat) * turn).clip(0, 1)))
    if metric == "angular":
        return np.arccos((1 - cdist(x, x, "cosine")).clip(-1, 1))
    if metric == "mahalanobis":
        return cdist(x, x, metric, VI=np.linalg.pinv(np.cov(x.T), rcond=1e-12, hermitian=True))
    name = {"manhattan": "cityblock", "pearson": "correlation"}.get(metric, metric)
    return cdist(x, x, name, **({"p": p} if p else {}))


def assert_exact(edges, distances, k=None, eps=None):
    """`edges` of src, dst and distance between distinct rows are the graph, for some choice among ties."""
    n = len(distances)
    distances = distances + np.diag(np.full(n, np.inf))
    joined = np.zeros((n, n), int)
    np.add.at(joined, (edges.src, edges.dst), 1)
    joined = joined + joined.T
    assert joined.max(initial=0) <= 1
    np.testing.assert_allclose(edges.distance, distances[edges.src, edges.dst], rtol=1e-6, atol=1e-14)
    limit = np.sort(distances, axis=1)[:, min(k, n - 1) - 1] if k else np.full(n, np.inf)
    limit = np.minimum(limit, eps or np.inf)[:, None]
    must, may = distances < limit * (1 - 1e-7), distances <= limit * (1 + 1e-7)
    assert (joined[must] == 1).all()
    assert (joined[~(may | may.T)] == 0).all()
    assert ((joined * may).sum(axis=1) >= np.minimum((distances <= (eps or 1e300)).sum(axis=1), k or n)).all()
    assert len(edges) <= n * (k or n)


def figures(edges, labels):
    """h1, count, di and nml_bits by their definitions. `labels` maps ids to labels; -1 or none is noise."""
    degree, cut = defaultdict(float), defaultdict(float)

    def part(vertex):
        label = labels.get(vertex, -1)
        return ("noise", vertex) if label == -1 else ("part", label)

    for src, dst, weight in zip(edges.src, edges.dst, edges.weight, strict=True):
        for near, far in ((src, dst), (dst, src)) if src != dst and weight else ():
            degree[near] += weight
            cut[part(near)] += weight * (part(near) != part(far))
    total, volume = sum(degree.values()), defaultdict(float)
    for vertex, weight in degree.items():
        volume[part(vertex)] += weight
    h1 = -sum(d / total * math.log2(d / total) for d in degree.values())
    h2 = -sum(d / total * math.log2(d / volume[part(vertex)]) for vertex, d in degree.items())
    h2 -= sum(cut[name] / total * math.log2(volume[name] / total) for name in volume)
    sizes = Counter(map(part, degree))
    count = sum(kind == "part" for kind, _ in sizes)
    return {"h1": h1, "count": count, "di": h1 - h2, "nml_bits": nml.code_length_of_sizes(list(sizes.values()))}


def best_merge_gain(edges, labels):
    """The most that merging two adjacent parts would add to DI."""
    volume, link = defaultdict(float), defaultdict(float)
    for src, dst, weight in zip(edges.src, edges.dst, edges.weight, strict=True):
        for a, b in ((labels[src], labels[dst]), (labels[dst], labels[src])):
            volume[a] += weight
            link[a, b] += weight
    total = sum(volume.values())

    def term(inner, size):
        return inner / total * math.log2(total / size)

    inner = {a: link.get((a, a), 0) for a in volume}
    return max(
        term(inner[a] + inner[b] + 2 * weight, volume[a] + volume[b])
        - term(inner[a], volume[a])
        - term(inner[b], volume[b])
        for (a, b), weight in link.items()
        if a != b
    )
