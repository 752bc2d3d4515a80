"""One decorator for every compiled kernel, and the array type that kernels are annotated with."""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])


@cache
def _stamp(module: str) -> str:
    """A digest of a module and of the kernel modules that it imports from.

    numba notices a change in a kernel's own file only, and would keep stale copies of what the kernel calls.
    """
    used = {str(getattr(value, "__module__", "")) for value in vars(sys.modules[module]).values()}
    stamps = [_stamp(name) for name in sorted(used - {module}) if name.startswith("spark_cmdi.core.")]
    return hashlib.sha256("".join([inspect.getsource(sys.modules[module]), *stamps]).encode()).hexdigest()[:16]


def _compile(function: F, **options: Any) -> F:
    kernel = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if numba.config.DISABLE_JIT or not os.path.isfile(function.__code__.co_filename):
        return kernel
    configured = numba.config.CACHE_DIR
    root = configured or Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "spark-cmdi")
    numba.config.CACHE_DIR = str(Path(root, "kernels", _stamp(function.__module__)))
    try:
        cast(Any, kernel).enable_caching()
    except RuntimeError:
        pass  # Nowhere is writable, so every process compiles for itself.
    finally:
        numba.config.CACHE_DIR = configured
    return kernel


def jit(function: F) -> F:
    """Compile on first use, serial and without the GIL, and keep the machine code for later runs."""
    return _compile(function)


def inline(function: F) -> F:
    """As `jit`, for a small function that belongs inside its callers' loops.

    It may neither allocate nor return arrays: it runs without reference counts, which would cost more than its work.
    """
    return _compile(function, forceinline=True, _nrt=False)
