"""PySpark's worker daemon for an embedded Spark, with the imports done once before it forks."""

import gc
import importlib
import os
import sys

PRELOADED = ("numpy", "pyarrow", "pyarrow.compute", "pandas", "numba")


def main() -> None:
    # Spark puts PySpark's zip and its own jar on the path. Python keeps no byte code for a zip, and reads its whole
    # index again for every package in it before every task.
    unzipped = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    if all(any(os.path.isdir(os.path.join(entry, name)) for entry in unzipped) for name in ("pyspark", "py4j")):
        sys.path[:] = unzipped
        sys.path_importer_cache.clear()
    gc.disable()
    from pyspark.daemon import manager

    for name in PRELOADED:
        importlib.import_module(name)
    # A worker collects garbage after each task, and need not visit the libraries' objects.
    gc.freeze()
    gc.enable()
    manager()


if __name__ == "__main__":
    main()
