"""Changing a session's settings without a trace, since the session may be the caller's."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from pyspark.sql import SparkSession


@contextmanager
def restored(spark: SparkSession, keys: Iterable[str]) -> Iterator[None]:
    """Afterwards, these SQL settings are as they were found."""
    before = {key: spark.conf.get(key, None) for key in keys}
    try:
        yield
    finally:
        for key, old in before.items():
            spark.conf.unset(key) if old is None else spark.conf.set(key, old)


@contextmanager
def settings(spark: SparkSession, values: Mapping[str, str]) -> Iterator[None]:
    """These SQL settings, for a while."""
    with restored(spark, values):
        for key, value in values.items():
            spark.conf.set(key, value)
        yield
