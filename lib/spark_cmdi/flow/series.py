"""Time series to edges: prepare once, score the target components in tasks, select."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from spark_cmdi.core.jit import Array
from spark_cmdi.core.series import methods, selection
from spark_cmdi.errors import InputError
from spark_cmdi.flow.engine import REPORT, Channel, Engine, Mail, Parcel, joined
from spark_cmdi.settings import Inference

TARGETS_PER_TASK = 64  # Fixed, because the last bits of a matrix product depend on its shape.
MOST_COMPONENTS = 5_000  # The driver ranks all pairs.
MOST_VALUES = 50_000_000  # Every task reads the whole series.
FEWEST_STEPS = 4

Sender = Callable[[Iterable[Parcel]], Channel]  # Puts the driver's parcels in a channel, keyed 0, 1, ...


def check_size(steps: int, components: int) -> None:
    if components < 2:
        raise InputError("The series has fewer than two components; give a column for each and a row per step.")
    if components > MOST_COMPONENTS or steps * components > MOST_VALUES:
        raise InputError(
            f"The series, with {components:,} components, is too large: the limits are {MOST_COMPONENTS:,} components "
            f"and {MOST_VALUES:,} values. Take a part with --components or --where."
        )


def infer(engine: Engine, send: Sender, series: Array, options: Inference) -> dict[str, Array]:
    """Edge columns between the rows of a finite float64 array. `src` and `dst` are row numbers."""
    if series.shape[1] < options.delay + FEWEST_STEPS:
        raise InputError(
            f"The series has {series.shape[1]:,} steps; at --lag {options.delay}, "
            f"give at least {options.delay + FEWEST_STEPS}."
        )
    varying = np.flatnonzero(np.ptp(series, axis=1) > 0)
    if len(varying) < 2:
        size = z = np.zeros((0, 0))
    else:
        size, z = _scores(engine, send, methods.prepare(series[varying], options), len(varying))
    edges = selection.select(size, z, options, len(series))
    return edges | {end: varying[edges[end]] for end in ("src", "dst")}


def _scores(engine: Engine, send: Sender, method: methods.Method, n: int) -> tuple[Array, Array]:
    # The prepared series travel with the kernel, which an executor receives once for all of its tasks.
    tasks = send({"first": first} for first in range(0, n, TARGETS_PER_TASK))
    step = engine.exchange("score components", partial(_score, method), tasks=tasks)
    parcels = [parcel for _, parcel in step.reports]
    return joined(parcels, "size", np.float64), joined(parcels, "z", np.float64)


def _score(method: methods.Method, key: int, tasks: list[Parcel]) -> Iterator[Mail]:
    for task in tasks:
        size, z = method.score(slice(task["first"], task["first"] + TARGETS_PER_TASK))
        yield REPORT, key, {"size": size, "z": z}
