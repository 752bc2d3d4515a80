"""What every job with an output shares: the claim on it, an engine that can resume, and the summary."""

import hashlib
import json
import os
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from spark_cmdi import __version__
from spark_cmdi.engines.progress import Progress
from spark_cmdi.engines.spark.engine import SparkEngine
from spark_cmdi.errors import AlreadyDone, InputError
from spark_cmdi.io.publish import Draft, publishing
from spark_cmdi.io.read import Table, needs
from spark_cmdi.io.sql import refusal
from spark_cmdi.io.stored import FORMAT_VERSION
from spark_cmdi.io.tables import check_tables, table_needs
from spark_cmdi.runtime.session import open_session
from spark_cmdi.settings import Options, Platform, Source, Tables

Values = Mapping[str, Any]  # The arguments and options that the user gave, by name.
LIGHT_BYTES = 2**25
STAGES = 24  # About how many a job has.


def _is_light(values: Values, inputs: Sequence[str]) -> bool:
    """Whether the inputs look small, or like points that tasks read themselves. A wrong guess costs only time."""
    if any("://" in str(value) for value in values.values()) or not all(map(os.path.exists, inputs)):
        return False
    files = [file for path in map(Path, inputs) for file in (path, *islice(path.rglob("*"), 5000)) if file.is_file()]
    data = [file for file in files if not file.name.startswith((".", "_"))]
    plain = all(file.suffix == ".parquet" and "=" not in file.parent.name for file in data)
    small = sum(file.stat().st_size for file in data) < LIGHT_BYTES
    return small or (plain and "input" in values and not values.get("where"))


@contextmanager
def session_for(values: Values, *inputs: str) -> Iterator[SparkSession]:
    """A session that can read these inputs and reach every other path in `values`."""
    platform, tables = Platform.pick(values), Tables.pick(values)
    wanted = table_needs(tables, platform).union(*(needs(path, Source.pick(values)) for path in inputs))
    wanted |= {"s3a" for value in values.values() if str(value).startswith("s3a://")}
    with open_session(platform, wanted | {"light"} if _is_light(values, inputs) else wanted) as spark:
        check_tables(spark, tables)
        try:
            yield spark
        except (Py4JJavaError, PySparkException) as error:
            if message := refusal(error):
                raise InputError(message) from error
            # The error's text lives in the JVM, which may be gone by the time that it is shown.
            raise RuntimeError(str(error)) from None


def flat(*groups: Options) -> dict[str, Any]:
    return {name: value for group in groups for name, value in asdict(group).items()}


def _digest(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


@contextmanager
def _progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield Progress()
        return
    from tqdm import tqdm

    with tqdm(total=STAGES, leave=False, bar_format="{desc:<22}{bar:30} {elapsed}") as bar:
        yield Progress(bar)


@dataclass
class Work:
    job: str
    settings: dict[str, Any]
    draft: Draft
    engine: SparkEngine
    run_id: str
    started: float

    def summary(self, figures: Mapping[str, Any]) -> dict[str, Any]:
        progress, spark = self.engine.progress, self.engine.spark
        versions = {name: version(name) for name in ("numba", "numpy", "graphframes-py")}
        return {
            "format_version": FORMAT_VERSION,
            "job": self.job,
            "run_id": self.run_id,
            **figures,
            "settings": self.settings,
            "versions": {
                "spark-cmdi": __version__,
                "spark": spark.version,
                "python": sys.version.split()[0],
                **versions,
            },
            "timings": {name: round(seconds, 3) for name, seconds in progress.seconds.items()},
            "exchanges": dict(progress.exchanges),
            "seconds": round(time.perf_counter() - self.started, 3),
        }

    def commit(self, figures: Mapping[str, Any]) -> dict[str, Any]:
        summary = self.summary(figures)
        self.draft.commit(summary)
        return summary


@contextmanager
def working(
    spark: SparkSession,
    job: str,
    values: Values,
    settings: dict[str, Any],
    inputs: Sequence[Table | str],
    after: str = "",
) -> Iterator[Work]:
    """`inputs` are tables, or text that stands for one. `after` is the id of the run that this one will replace and
    build on: it must match to resume, but a retry after success finds another there.
    """
    started, platform = time.perf_counter(), Platform.pick(values)
    identities = [item if isinstance(item, str) else item.identity or uuid.uuid4().hex for item in inputs]
    fingerprint = _digest(job, __version__, settings, identities)
    paths = [path for item in inputs if isinstance(item, Table) for path in item.paths]
    with publishing(
        spark, values["output"], fingerprint=fingerprint, inputs=paths, overwrite=platform.overwrite,
        work_dir=platform.work_dir,
    ) as draft:  # fmt: skip
        if not draft.done:
            with _progress() as progress:
                run_id = _digest(fingerprint, after)[:16]
                yield Work(job, settings, draft, SparkEngine(spark, draft.scratch, run_id, progress), run_id, started)
            return
    raise AlreadyDone(draft.summary or {})
