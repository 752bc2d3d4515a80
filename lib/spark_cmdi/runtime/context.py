"""A Spark session that this process starts and stops, in a JVM that is up. On one machine its workers are tuned."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from pyspark import SparkConf
from pyspark.sql import SparkSession

from spark_cmdi.runtime.executors import PACKAGE, is_local
from spark_cmdi.runtime.jvm import stop_session

WORKER_ENV = {
    # Spark runs a task on every core already.
    "NUMBA_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Keep freed arrays for the next ones, instead of returning them and faulting the pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}
LONGEST_FOLDER = 55  # Bytes. A socket's whole path may have about a hundred.
_ENV = "spark.executorEnv."


def temporary_folder() -> AbstractContextManager[str]:
    return tempfile.TemporaryDirectory(prefix="cmdi-", ignore_cleanup_errors=True)


def _tune_local(conf: SparkConf, temporary: str) -> None:
    """Settings for tasks on this machine, which also let the Python workers find this package."""
    for name, value in WORKER_ENV.items():
        conf.setIfMissing(_ENV + name, value)
    # Records are mostly floating-point numbers, which do not compress, and here no network carries them.
    for key in (
        "spark.shuffle.compress",
        "spark.rdd.compress",
        "spark.broadcast.compress",
        "spark.shuffle.checksum.enabled",
    ):
        conf.setIfMissing(key, "false")
    # Java's streams remember what they carried, which is megabytes for each batch of persisted rows.
    conf.setIfMissing("spark.serializer.objectStreamReset", "1")
    # Delta reads its log in 50 tasks, several times for each table that is written.
    conf.setIfMissing("spark.databricks.delta.snapshotPartitions", "2")
    path = [conf.get(f"{_ENV}PYTHONPATH"), os.getenv("PYTHONPATH"), str(PACKAGE.parent)]
    conf.set(f"{_ENV}PYTHONPATH", os.pathsep.join(filter(None, path)))
    if len(os.fsencode(temporary)) <= LONGEST_FOLDER:
        # From Spark 4.1. Over TCP every task waits for delayed acknowledgements, longer than most of ours work.
        conf.setIfMissing("spark.python.unix.domain.socket.enabled", "true")
        conf.setIfMissing("spark.python.unix.domain.socket.dir", temporary)


@contextmanager
def own_session(conf: SparkConf, temporary: str) -> Iterator[SparkSession]:
    """`temporary` is a folder that only this session uses. The user's settings in `conf` win over ours."""
    if is_local(conf.get("spark.master")):
        _tune_local(conf, temporary)
    spark = SparkSession.builder.config(conf=conf).getOrCreate()
    try:
        yield spark
    finally:
        stop_session(spark)
