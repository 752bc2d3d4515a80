"""Clusters from a stored hierarchy."""

import numpy as np

from spark_cmdi.core.hierarchy.forest import groups
from spark_cmdi.core.hierarchy.tree import Tree
from spark_cmdi.core.jit import Array
from spark_cmdi.errors import InputError
from spark_cmdi.settings import Level


def choose(tree: Tree, level: Level, max_size: int | None, previous: tuple[Array, Array, Array] | None = None) -> Array:
    """A cluster for each leaf: dense numbers, largest first by rows, and -1 for noise."""
    count = len(tree["rows"])
    if level.clusters == "components":
        return _numbered(tree["component"], tree["rows"], 1)
    done = count - level.number if level.number else int(np.searchsorted(tree["height"], 1.0))
    if not 0 <= done <= len(tree["a"]):
        raise InputError(f"--clusters is {level.number}; give {count - len(tree['a'])} to {count}.")
    return _numbered(groups(tree["a"][:done], tree["b"][:done], count), tree["rows"], level.min_size or 2)


def _numbered(group: Array, rows: Array, least: int) -> Array:
    size = np.bincount(group, rows, len(group))
    number = np.empty(len(group), np.int64)
    number[np.argsort(-size, kind="stable")] = np.arange(len(group))
    return np.where(size >= least, number, -1)[group]
