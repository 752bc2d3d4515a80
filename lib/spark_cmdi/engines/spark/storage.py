"""Where a frame's rows stay: for the length of a job, or for as long as somebody has the frame."""

import uuid
from collections.abc import Callable
from functools import partial

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from spark_cmdi.engines.spark.sessions import OWN_PARTS, RECORD_FILES
from spark_cmdi.errors import InputError
from spark_cmdi.runtime.connect import is_connect
from spark_cmdi.runtime.files import literal

_NO_STORAGE = "This server keeps no rows on its executors. Set workDir to a folder that it can write, such as a volume."


def _from_files(schema: StructType, path: str, spark: SparkSession) -> DataFrame:
    return spark.read.schema(schema).options(**RECORD_FILES, **OWN_PARTS).parquet(literal(path))


def _from_executors(frame: DataFrame, spark: SparkSession) -> DataFrame:
    if getattr(spark, "session_id", None) != getattr(frame.sparkSession, "session_id", None):  # Only Connect has one.
        raise InputError(
            "This model is kept on the executors for another Connect session, and foreachBatch may run in one of its "
            "own. Fit or load the model with workDir set, which keeps it in files."
        )
    return frame


def opener(frame: DataFrame, folder: str | None) -> Callable[[SparkSession], DataFrame]:
    """Keep the rows without their history: as Parquet in a new part of `folder`, or else on the executors.

    The result gives them to a session.
    """
    if folder is None:
        if is_connect(frame.sparkSession) and frame.sparkSession.version < "4":
            raise InputError("Through Spark Connect 3.5 a model needs files; set workDir to a folder on the server.")
        return partial(_from_executors, frame.localCheckpoint())
    path = f"{folder}/{uuid.uuid4().hex}"
    frame.write.options(**RECORD_FILES).parquet(path)
    return partial(_from_files, frame.schema, path)


def lasting(frame: DataFrame, folder: str | None) -> DataFrame:
    """What `opener` keeps, in the frame's own session."""
    return opener(frame, folder)(frame.sparkSession)


def persisted(frame: DataFrame, scratch: str | None) -> tuple[DataFrame, Callable[[], object] | None]:
    """The frame, which is evaluated only once, and a function that frees its rows.

    A Connect client sends a frame's whole plan with each request, so there a view stands for it. A server that refuses
    to persist gets files, and there is no such function.
    """
    spark, name = frame.sparkSession, f"cmdi_{uuid.uuid4().hex}"
    if not is_connect(spark):
        return frame.persist(), frame.unpersist
    frame.createTempView(name)
    try:
        return spark.table(name).persist(), lambda: spark.catalog.dropTempView(name)
    except PySparkException as error:
        spark.catalog.dropTempView(name)
        if scratch is None:
            raise InputError(_NO_STORAGE) from error
        return lasting(frame, scratch), None
