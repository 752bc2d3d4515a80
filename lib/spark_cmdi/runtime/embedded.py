"""A Spark driver that this process starts itself, tuned for one machine unless a master is given."""

import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pyspark import SparkContext
from pyspark.sql import SparkSession

from spark_cmdi.runtime import jars
from spark_cmdi.runtime.executors import PACKAGE, is_local
from spark_cmdi.runtime.jvm import ClassArchive, Jvm, environment, read_properties, spark_conf_folder

WORKER_ENV = {
    # Spark runs a task on every core already.
    "NUMBA_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Keep freed arrays for the next ones, instead of returning them and faulting the pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}
_EXTENSIONS = {
    "delta": "io.delta.sql.DeltaSparkSessionExtension",
    "iceberg": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
}
_MENTIONS = {"delta": r"io\.delta\.|\.sql\.delta\.", "iceberg": r"org\.apache\.iceberg\.", "s3a": r"s3a://"}


def _add(conf: dict[str, str], key: str, *items: str) -> None:
    conf[key] = ",".join(dict.fromkeys(filter(None, [*conf.get(key, "").split(","), *items])))


def _local_settings(temporary: str) -> dict[str, str]:
    return {
        # The large arrays live in the Python workers.
        "spark.driver.memory": f"{max(2, 1 + (os.cpu_count() or 1) // 2)}g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.local.dir": temporary,
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": str(os.cpu_count() or 1),
        "spark.python.daemon.module": "spark_cmdi.runtime.daemon",
        "spark.executorEnv.PYTHONPATH": str(PACKAGE.parent),
        **{f"spark.executorEnv.{name}": value for name, value in WORKER_ENV.items()},
    }


def _has_metastore(given: Mapping[str, str]) -> bool:
    """Without one, Hive would make its own in the working directory, and hold later jobs to this job's warehouse."""
    folders = [spark_conf_folder(), *filter(None, map(os.environ.get, ("HADOOP_CONF_DIR", "HIVE_CONF_DIR")))]
    return (
        any(re.search(r"hive\.metastore|javax\.jdo", key) for key in given)
        or any(Path(folder, "hive-site.xml").exists() for folder in folders)
        or Path("metastore_db").exists()
    )


def _settings(given: Mapping[str, str], needs: Collection[str], temporary: str) -> dict[str, str]:
    conf = {"spark.app.name": "cmdi", "spark.ui.showConsoleProgress": "false"}
    if is_local(given["spark.master"]):
        conf |= _local_settings(temporary)
    if "delta" in needs:
        conf["spark.sql.catalog.spark_catalog"] = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
    if "hive" in needs and _has_metastore(given):
        conf["spark.sql.catalogImplementation"] = "hive"
    conf |= given
    for need in sorted(_EXTENSIONS.keys() & needs):
        _add(conf, "spark.sql.extensions", _EXTENSIONS[need])
    return conf


def _has_plain_class_path(conf: Mapping[str, str]) -> bool:
    """Whether the class path is Spark's jars and ours alone. A class archive cannot cover folders."""
    variables = ("SPARK_DIST_CLASSPATH", "HADOOP_CONF_DIR", "YARN_CONF_DIR")
    return not (
        any(map(os.environ.get, variables))
        or "spark.driver.extraClassPath" in conf
        or any(spark_conf_folder().glob("*"))
    )


@contextmanager
def embedded_session(given: Mapping[str, str], needs: Collection[str], verbose: bool) -> Iterator[SparkSession]:
    """A session in a JVM of its own, which is gone afterwards. The user's settings win over ours."""
    defaults = spark_conf_folder() / "spark-defaults.conf"
    given = {**(read_properties(defaults) if defaults.exists() else {}), "spark.master": "local[*]", **given}
    needs = {*needs, *(need for need, word in _MENTIONS.items() if re.search(word, " ".join(given.values())))}
    wanted = [need for need in jars.JAR_WORDS if need in {"graphframes", *needs} and not jars.is_provided(need, given)]
    found = {need: jars.fetch(need, given, verbose) for need in wanted}
    paths = [str(jar) for group in found.values() for jar in group]

    with tempfile.TemporaryDirectory(prefix="cmdi-", ignore_cleanup_errors=True) as temporary:
        conf = _settings(given, needs, temporary)
        local = is_local(conf["spark.master"])
        may_record = local and wanted == ["graphframes"] and _has_plain_class_path(conf)
        archive = ClassArchive(found.get("graphframes", []), may_record=may_record)
        python = conf.get("spark.pyspark.python") or (None if local else os.environ.get("PYSPARK_PYTHON"))
        env = {"PYSPARK_PYTHON": python or sys.executable}
        if os.environ.get("LC_ALL") in ("C", "POSIX"):
            env["LC_ALL"] = "C.UTF-8"  # Java could otherwise open only ASCII paths.
        if local:
            # These come after Spark's own jars, and are not copied at each start as `spark.jars` would be.
            env["SPARK_DIST_CLASSPATH"] = os.pathsep.join(filter(None, [os.getenv("SPARK_DIST_CLASSPATH"), *paths]))
            env["SPARK_LOCAL_IP"] = conf["spark.driver.bindAddress"]
            options = f"-XX:-UsePerfData -Djava.io.tmpdir='{temporary}' {archive.options}"
            env["SPARK_SUBMIT_OPTS"] = f"{options} {os.getenv('SPARK_SUBMIT_OPTS', '')}"
        else:
            _add(conf, "spark.jars", *paths)
        jvm = Jvm(conf, env, verbose)
        try:
            with _session(jvm, env["PYSPARK_PYTHON"], verbose) as spark:
                yield spark
        except BaseException:
            jvm.close(gently=not local)
            raise
        if archive.recording:
            archive.record(jvm)
        else:
            jvm.close(gently=not local)


@contextmanager
def _session(jvm: Jvm, python: str, verbose: bool) -> Iterator[SparkSession]:
    warehouse = Path("spark-warehouse").absolute()
    had_warehouse = warehouse.exists()
    SparkContext._ensure_initialized(gateway=jvm.gateway)
    try:
        with environment({"PYSPARK_PYTHON": python}):
            spark = SparkSession.builder.config("spark.log.level", "INFO" if verbose else "ERROR").getOrCreate()
        try:
            yield spark
        finally:
            # If the JVM has died, the error that says so is already on its way.
            with suppress(Exception):
                spark.stop()
    finally:
        SparkContext._gateway = SparkContext._jvm = None
        if not had_warehouse:
            with suppress(OSError):
                warehouse.rmdir()  # Spark makes it even when no table is written.
