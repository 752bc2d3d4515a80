"""What executors must have before any work starts: the libraries, this package, and the job's folders.

The probes are nested functions, which travel by value and so run where this package is missing.
"""

import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

from py4j.protocol import Py4JJavaError

from spark_cmdi.errors import InputError
from spark_cmdi.runtime.connect import is_connect
from spark_cmdi.runtime.files import Files

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

PACKAGE = Path(__file__).parents[1]
LIBRARIES = ("numba", "numpy", "pandas", "pyarrow", "scipy")
_SHIP = "Make an archive with `cmdi pack FOLDER` and submit with the command that it prints."
_INSTALL = "Install spark-cmdi on the server. For one on this machine, set PYSPARK_PYTHON to this Python."
T = TypeVar("T")
_provided: "WeakSet[SparkSession]" = WeakSet()


def is_local(master: str | None) -> bool:
    return re.fullmatch(r"local(\[.*\])?", master or "") is not None


def _everywhere(spark: "SparkSession", probe: Callable[[int], T]) -> set[T]:
    """The answers from enough tasks to reach every executor that is up."""
    tasks = 2 * spark.sparkContext.defaultParallelism
    return set(spark.sparkContext.parallelize(range(tasks), tasks).map(probe).collect())


def provide_code(spark: "SparkSession") -> None:
    """Send this package to executors that lack it. Native libraries cannot be sent that way."""
    if spark in _provided or (not is_connect(spark) and is_local(spark.sparkContext.master)):
        return

    def missing(_: int) -> str:
        from importlib.util import find_spec

        return " ".join(name for name in (*LIBRARIES, "spark_cmdi") if find_spec(name) is None)

    if is_connect(spark):
        from pyspark.sql.functions import udf

        answers, advice = (
            {spark.range(1, numPartitions=1).select(udf(missing, useArrow=False)("id")).collect()[0][0]},
            _INSTALL,
        )
    else:
        try:
            answers, advice = _everywhere(spark, missing), _SHIP
        except Py4JJavaError as error:
            if cause := re.search(r"Cannot run program.*|Python in worker has different version.*", str(error)):
                raise InputError(f"The executors' Python is unusable: {cause[0].rstrip('.')}. {_SHIP}") from None
            raise
    names = set(" ".join(answers).split())
    if libraries := sorted(names - {"spark_cmdi"}):
        raise InputError(f"The executors' Python lacks {', '.join(libraries)}. {advice}")
    if names and is_connect(spark):
        with tempfile.TemporaryDirectory() as folder:
            spark.addArtifact(_zipped(folder), pyfile=True)
    elif names:
        from pyspark import SparkFiles

        # Spark serves the file from where it lies, and removes its own temporary folder when it stops.
        spark.sparkContext.addPyFile(_zipped(tempfile.mkdtemp(dir=SparkFiles.getRootDirectory())))
    _provided.add(spark)


def _zipped(folder: str) -> str:
    return shutil.make_archive(str(Path(folder, "spark_cmdi")), "zip", PACKAGE.parent, PACKAGE.name)


def warm_up(spark: "SparkSession", modules: Sequence[str]) -> None:
    """Have the Python workers start, and import these modules, while the driver opens the input."""

    def load(batches: Iterator) -> Iterator:
        from importlib import import_module

        for name in modules:
            import_module(name)
        return batches

    def run() -> None:
        with suppress(Exception):  # The job's own first task would meet the same error, and report it.
            tasks = spark.sparkContext.defaultParallelism
            spark.range(tasks, numPartitions=tasks).mapInArrow(load, "id long").collect()

    threading.Thread(target=run, daemon=True).start()


def require_shared(spark: "SparkSession | None", folder: str, what: str) -> None:
    """Refuse a folder of the driver's that the executors cannot see and write to."""
    if spark is None or is_local(spark.sparkContext.master):
        return
    token = Path(folder, f".probe-{uuid.uuid4().hex}")
    name = str(token)

    def reaches(_: int) -> bool:
        import os

        return os.path.exists(name) and os.access(folder, os.W_OK)

    token.touch()
    try:
        shared = all(_everywhere(spark, reaches))
    finally:
        token.unlink()
    if not shared:
        raise InputError(
            f"The executors cannot write to {folder}, which is on the driver's disk. "
            f"Put {what} on storage that all machines share, such as hdfs://, s3a:// or a common mount."
        )


def require_visible(spark: "SparkSession", path: str) -> None:
    """Refuse an input on the driver's disk that the executors, who are to read it, cannot see."""
    if is_local(spark.sparkContext.master) or not (name := Files(spark).local(path)) or not Path(name).exists():
        return

    def reaches(_: int) -> bool:
        import os

        return os.access(name, os.R_OK)

    if not all(_everywhere(spark, reaches)):
        raise InputError(
            f"The executors cannot read {name}, which is on the driver's disk. "
            "Put it on storage that all machines share, such as hdfs://, s3a:// or a common mount."
        )
