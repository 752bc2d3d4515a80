"""Finds or starts the Spark session of a job, and checks that it can do the work."""

import logging
import os
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark import SparkConf
from pyspark.sql import SparkSession

from spark_cmdi.errors import InputError
from spark_cmdi.runtime.connect import is_connect
from spark_cmdi.runtime.context import own_session, temporary_folder
from spark_cmdi.runtime.embedded import embedded_session
from spark_cmdi.runtime.executors import provide_code, warm_up
from spark_cmdi.runtime.jars import graphframes_coordinates, offline_recipe
from spark_cmdi.runtime.jvm import has_context, is_running, running_jvm
from spark_cmdi.runtime.properties import given_conf
from spark_cmdi.runtime.secrets import remember_secrets
from spark_cmdi.settings import Platform

_NO_CONNECT = (
    "Through Spark Connect only spark_cmdi.ml.CMDI and its model run. For this, use a classic session: spark-submit, "
    "`cmdi` with a --master such as local[*], yarn, spark:// or k8s:// (and SPARK_REMOTE unset), or a Databricks "
    "cluster in dedicated access mode."
)


@contextmanager
def open_session(
    platform: Platform,
    needs: Collection[str] = (),
    meanwhile: Callable[[], object] = lambda: None,
    preloaded: Sequence[str] = (),
) -> Iterator[SparkSession]:
    """The active session, left as it is; else spark-submit's; else an embedded one.

    `needs` may hold "delta", "iceberg", "s3a" and "hive" (a catalog that outlives the job). An embedded Spark gets
    their jars and settings; elsewhere they are the platform's to provide. With "small heap", a local one gets half
    the memory. `meanwhile` is called while an embedded JVM starts. The workers of a new session import the `preloaded`
    modules at once.
    """
    conf = given_conf(platform)
    remember_secrets(conf)
    source: AbstractContextManager[SparkSession]
    active = _active()
    if active is not None:
        source = nullcontext(active)
    elif _asks_for_connect(conf):
        raise InputError(_NO_CONNECT)
    elif is_running():
        source = _submitted_session(conf, platform.verbose)
    else:
        source = embedded_session(conf, needs, platform.verbose, meanwhile)
    if active is None and not platform.verbose:
        # PySpark 4 logs each failed query as JSON, besides raising it.
        for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            logging.getLogger(name).disabled = True
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # Jobs give it Arrow.
    with source as spark:
        require_classic_with_graphframes(spark)
        provide_code(spark)
        if active is None and preloaded:
            warm_up(spark, preloaded)
        yield spark


def require_classic_with_graphframes(spark: SparkSession) -> None:
    """Refuse Spark Connect, and a session whose GraphFrames jar is missing or was built for another Spark or Scala."""
    if is_connect(spark):
        raise InputError(_NO_CONNECT)
    _require_graphframes(running_jvm())


def _require_graphframes(jvm: Any) -> None:
    package = graphframes_coordinates(pyspark.__version__, jvm.scala.util.Properties.versionNumberString())
    loader = jvm.Thread.currentThread().getContextClassLoader()
    resource = loader.getResource("org/graphframes/GraphFrame.class")
    if resource is None:
        problem = "is missing"
    else:
        jar = resource.toString().partition("!")[0].rpartition("/")[2]
        with suppress(Py4JJavaError):
            # Listing the methods links their types, which fails for another Scala or without the companion jar.
            loader.loadClass("org.graphframes.GraphFrame").getDeclaredMethods()
            if "graphframes-spark" not in jar or package.split(":")[1] in jar:
                return
        problem = f"{jar} lacks its graphx companion, or was built for another Spark or Scala"
    raise InputError(
        f"The GraphFrames jar {problem}. Start Spark with `--packages {package}`. {offline_recipe('graphframes')}"
    )


def _active() -> SparkSession | None:
    """The caller's session, also if another thread made it or only its context exists."""
    if "SPARK_CONNECT_MODE_ENABLED" in os.environ or not has_context():
        return None
    return SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()


def _asks_for_connect(conf: Mapping[str, str]) -> bool:
    return (
        any(name in os.environ for name in ("SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED"))
        or "spark.remote" in conf
        or conf.get("spark.master", "").startswith("sc://")
        or conf.get("spark.api.mode", os.environ.get("SPARK_API_MODE", "")).lower() == "connect"
    )


@contextmanager
def _submitted_session(conf: Mapping[str, str], verbose: bool) -> Iterator[SparkSession]:
    """A session in a JVM that is running already, with the platform's master and settings."""
    _require_graphframes(running_jvm())  # Before waiting for a cluster's executors.
    settings = SparkConf().setAll(list(conf.items()))
    remember_secrets(dict(settings.getAll()))
    if not verbose:
        settings.setIfMissing("spark.log.level", "ERROR")
    with temporary_folder() as temporary, own_session(settings, temporary) as spark:
        yield spark
