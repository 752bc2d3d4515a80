"""The estimator's matplotlib plots."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from sklearn.decomposition import PCA

from spark_cmdi.core.jit import Array

MOST_POINTS = 200_000


def plot_clusters(x: Array, labels: Array, geo: bool, ax: Any) -> Any:
    """`x` holds latitude and longitude if `geo`. More than two features are projected on their principal plane."""
    ax, step = ax or plt.gca(), -(-len(x) // MOST_POINTS)
    x, labels = x[::step], labels[::step]
    if geo:
        x = x[:, ::-1]
        ax.set(xlabel="longitude", ylabel="latitude")
    elif min(x.shape) > 2:
        x = PCA(2, random_state=0).fit_transform(x)
    elif x.shape[1] == 1:
        x = np.column_stack([x, labels])
    colours = np.where(labels[:, None] < 0, [0.75, 0.75, 0.75, 1], plt.get_cmap("turbo")(labels * 0.618034 % 1))
    ax.scatter(x[:, 0], x[:, 1], c=colours, s=float(np.clip(20_000 / len(x), 0.5, 20)), linewidths=0)
    ax.set_aspect(1 / max(np.cos(np.radians(np.median(x[:, 1]))), 0.1) if geo else "auto")
    return ax


def plot_curve(curve: dict[str, list], chosen: int, ax: Any) -> Any:
    ax = ax or plt.gca()
    ax.plot(curve["clusters"], curve["bits"], label="code length")
    ax.axvline(chosen, color="black", linestyle=":", label=f"chosen: {chosen:,}")
    ax.set(xscale="log", xlabel="clusters", ylabel="bits")
    ax.legend()
    return ax
