"""One decorator for every compiled kernel, and the array type that kernels are annotated with."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from spark_cmdi.core.compiled import KernelCache

Array = NDArray[Any]
Whole = int | np.integer  # Kernels index with unsigned values where a check for negative ones would cost time.
F = TypeVar("F", bound=Callable[..., Any])


def _compile(function: F, **options: Any) -> F:
    kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if not cast(Any, numba.config).DISABLE_JIT:
        cast(Any, kernel)._cache = KernelCache(function)
    return kernel


def jit(function: F) -> F:
    """Compile on first use, serial and without the GIL, and keep the machine code for later runs."""
    return _compile(function)


def inline(function: F) -> F:
    """As `jit`, for a small function that belongs inside its callers' loops.

    It may neither allocate nor return arrays: it runs without reference counts, which would cost more than its work.
    """
    return _compile(function, forceinline=True, _nrt=False)
