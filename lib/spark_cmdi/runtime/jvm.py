"""Starts and ends the driver's JVM, and keeps its output off the user's terminal.

PySpark has no public way to do that, so this module and `files` are the two that use its private attributes.
"""

import argparse
import hashlib
import io
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spark_cmdi.errors import InputError
from spark_cmdi.runtime.properties import private_properties, read_properties
from spark_cmdi.runtime.secrets import redact, remember_secrets

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger(__name__)
ARCHIVES_KEPT = 4
ARCHIVE_REVISION = 2  # Raise it when jobs come to use other parts of Spark.


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "spark-cmdi")


def spark_home() -> Path:
    from pyspark.find_spark_home import _find_spark_home

    return Path(_find_spark_home())


def spark_conf_folder() -> Path:
    return Path(os.environ.get("SPARK_CONF_DIR") or spark_home() / "conf")


def default_settings() -> dict[str, str]:
    """Those of spark-defaults.conf, which spark-submit does not read once it is given another file."""
    path = spark_conf_folder() / "spark-defaults.conf"
    return read_properties(path) if path.exists() else {}


def _submit_arguments() -> tuple[dict[str, str], list[str]]:
    """The settings that PYSPARK_SUBMIT_ARGS would make spark-submit read from a file, and its other arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--properties-file", type=Path)
    given, rest = parser.parse_known_args(shlex.split(os.environ.get("PYSPARK_SUBMIT_ARGS", "pyspark-shell")))
    return read_properties(given.properties_file) if given.properties_file else default_settings(), rest


def newest_java() -> int:
    import pyspark

    return 25 if pyspark.__version__ >= "4.2" else 21


def _how_to_install() -> str:
    n = newest_java()
    return (
        f"Install Java {n} (Debian, Ubuntu: `sudo apt install openjdk-{n}-jre-headless`; Fedora: `sudo dnf install "
        f"java-{n}-openjdk-headless`; macOS: `brew install --cask temurin@{n}`), or point JAVA_HOME at one."
    )


def java() -> Path:
    """The Java that Spark's scripts will choose."""
    home = os.environ.get("JAVA_HOME")
    found = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    if not found:
        place = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise InputError(f"Spark needs Java, and there is none {place}. {_how_to_install()}")
    binary = Path(found).resolve()
    with suppress(OSError):
        # Spark starts on a later Java, and then fails at its first Arrow batch.
        version = re.search(r'JAVA_VERSION="(\d+)', (binary.parents[1] / "release").read_text())
        if version and int(version[1]) > newest_java():
            raise InputError(f"{binary} is Java {version[1]}, which is too new for this Spark. {_how_to_install()}")
    return binary


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set variables for a while: PySpark passes on only the process's own."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class Jvm:
    """A JVM started through Spark's own spark-submit. It ends by itself if this process dies."""

    def __init__(self, conf: Mapping[str, str], env: Mapping[str, str], verbose: bool = False) -> None:
        from pyspark.java_gateway import launch_gateway

        java()
        self._tail: deque[str] = deque(maxlen=200)
        defaults, arguments = _submit_arguments()
        conf, env = {**defaults, **conf}, {**env, "SPARK_HOME": str(spark_home())}
        remember_secrets(conf)
        reading, writing = os.pipe()
        relay = threading.Thread(target=self._relay, args=(reading, verbose), daemon=True)
        relay.start()
        try:
            with (
                open(writing, "wb") as output,
                private_properties(conf, local_driver=True) as file,
                environment({**env, "PYSPARK_SUBMIT_ARGS": shlex.join(["--properties-file", str(file), *arguments])}),
            ):
                self.gateway: Any = launch_gateway(popen_kwargs={"stdout": output, "stderr": output})
        except RuntimeError:
            relay.join(timeout=2)
            raise InputError(f"Spark did not start: {self._cause()}") from None

    def _relay(self, descriptor: int, verbose: bool) -> None:
        with open(descriptor, errors="replace") as lines:
            for line in lines:
                self._tail.append(line.strip())
                if verbose:
                    sys.stderr.write(redact(line))

    def _cause(self) -> str:
        said = [line for line in self._tail if line and not line.startswith(("at ", "..."))]
        if re.search("UnsupportedClassVersionError|Unable to locate a Java", "".join(said)):
            return f"{java()} is too old or is no Java. {_how_to_install()}"
        errors = [line for line in said if re.search("Error|Exception|Invalid|Unrecognized", line)]
        return redact(" ".join(errors[:2] or said[-2:])[:500].rstrip(".")) + ". Add --verbose for Spark's own log."

    @contextmanager
    def attached(self) -> Iterator[None]:
        """For this long, PySpark starts its sessions in this JVM."""
        from pyspark import SparkContext

        SparkContext._ensure_initialized(gateway=self.gateway)
        try:
            yield
        finally:
            SparkContext._gateway = SparkContext._jvm = None

    def close(self, *, gently: bool = False) -> int:
        """End the JVM and return its exit status. Only `gently` runs its shutdown hooks."""
        process: subprocess.Popen[bytes] = self.gateway.proc
        self.gateway.close()
        if not gently:
            process.kill()
        process.communicate()
        return process.returncode


def is_running() -> bool:
    """Whether spark-submit or the caller has started a JVM for this process."""
    from pyspark import SparkContext

    return "PYSPARK_GATEWAY_PORT" in os.environ or SparkContext._gateway is not None


def has_context() -> bool:
    from pyspark import SparkContext

    return SparkContext._active_spark_context is not None


def running_jvm() -> Any:
    """py4j's view of the JVM that `is_running`."""
    from pyspark import SparkContext

    SparkContext._ensure_initialized()
    return SparkContext._jvm


class _DriverStderr(io.TextIOBase):
    def __init__(self, jvm: Any) -> None:
        self._print = jvm.System.err.print

    def write(self, text: str) -> int:
        from py4j.protocol import Py4JError

        try:
            self._print(text)
        except Py4JError:
            os.write(2, text.encode())  # The JVM has gone.
        return len(text)


def separate_stderr() -> None:
    """For use under spark-submit, which merges Python's standard error into its output: write to the JVM's."""
    from pyspark import SparkContext

    if SparkContext._gateway is None:
        sys.stderr = _DriverStderr(running_jvm())


def stop_session(spark: "SparkSession") -> None:
    """As `spark.stop()`, which would wait up to a second and a half for its accumulator server to notice."""
    server = vars(spark.sparkContext).pop("_accumulatorServer")
    server.handle_error = lambda *_: None  # It may see the JVM hang up.
    with suppress(Exception):  # If the JVM has died, the error that says so is already on its way.
        spark.stop()
    threading.Thread(target=server.shutdown, daemon=True).start()


class ClassArchive:
    """Spark's classes, parsed and verified by an earlier run, which saves seconds at each start.

    The first run records it. It is valid for one JVM and one class path.
    """

    def __init__(self, jars: list[Path], *, may_record: bool) -> None:
        parts = [java(), *sorted((spark_home() / "jars").glob("spark-core*")), *jars]
        key = hashlib.sha256(
            repr([ARCHIVE_REVISION, *((str(part), part.stat().st_mtime_ns) for part in parts)]).encode()
        ).hexdigest()
        self._path = cache_folder() / "classes" / f"{key[:16]}.jsa"
        self._part = self._path.with_suffix(f".{os.getpid()}.part")
        self.recording = False
        if may_record and not self._path.exists():
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self.recording = os.access(self._path.parent, os.W_OK)

    @property
    def options(self) -> list[str]:
        use = f"-XX:ArchiveClassesAtExit={self._part}" if self.recording else f"-XX:SharedArchiveFile={self._path}"
        return ["-Xlog:disable", use] if self.recording or self._path.exists() else []

    def record(self, jvm: Jvm) -> None:
        """End `jvm`, which writes the archive as it exits. Half an archive would crash the next JVM."""
        log.info("Saving Spark's classes, once, so that later runs start faster")
        if jvm.close(gently=True) == 0 and self._part.exists():
            self._part.replace(self._path)
        self._part.unlink(missing_ok=True)
        with suppress(OSError):
            for stale in sorted(self._path.parent.iterdir(), key=os.path.getmtime)[:-ARCHIVES_KEPT]:
                stale.unlink()
