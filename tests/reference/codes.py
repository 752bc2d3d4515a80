"""Code lengths in bits, straight from the rows and their labels."""

import math

import numpy as np
from scipy.special import multigammaln


def _cluster_nats(x, step, s):
    (h, d), u = x.shape, x.mean(axis=0)
    nu = d + 2
    psi = s * np.eye(d) + (x - u).T @ (x - u) + h * np.diag(step**2 / 12) + s * h / (s + h) * np.outer(u, u)
    gammas = multigammaln(nu / 2, d) - multigammaln((nu + h) / 2, d)
    volumes = (nu + h) / 2 * np.linalg.slogdet(psi)[1] - nu * d / 2 * math.log(s)
    return h * d / 2 * math.log(math.pi) + d / 2 * math.log((s + h) / s) + gammas + volumes


def gaussian(x, labels, step, full):
    x, step = (x - x.mean(axis=0)) / x.std(axis=0), step / x.std(axis=0)
    blocks = [list(range(x.shape[1]))] if full else [[column] for column in range(x.shape[1])]
    totals = [
        sum(_cluster_nats(x[labels == k][:, block], step[block], 0.5**i) for k in set(labels) for block in blocks)
        for i in range(16)
    ]
    return 4 + min(totals) / math.log(2)


def multinomial_normaliser(h, values):
    return sum(math.comb(j + values - 2, j) * math.perm(h, j) / h**j for j in range(h + 1)) if values > 1 else 1


def categorical(x, labels):
    bits = 0.0
    for column in x.T:
        for k in set(labels):
            counts = np.unique(column[labels == k], return_counts=True)[1]
            bits += counts @ np.log2(counts.sum() / counts)
            bits += math.log2(multinomial_normaliser(int(counts.sum()), len(set(column))))
    return bits
