"""The jars that Spark does not ship: which ones match it, and a cache filled once by Spark's own Ivy."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

import pyspark

from spark_cmdi.errors import InputError
from spark_cmdi.runtime.jvm import Jvm, cache_folder, java, spark_home

log = logging.getLogger(__name__)

# For each need, a word in the name of its jar.
JAR_WORDS = {"graphframes": "graphframes", "delta": "delta-spark", "iceberg": "iceberg-spark", "s3a": "hadoop-aws"}
_DELTA = {
    "3.5": "delta-spark_{scala}:3.3.3",
    "4.0": "delta-spark_{scala}:4.0.1",
    "4.1": "delta-spark_4.1_{scala}:4.4.1",
    "4.2": "delta-spark_4.2_{scala}:4.4.1",
    "4.3": "delta-spark_4.3_{scala}:4.5.0",
}
_DELTA |= dict.fromkeys(("3.5.0", "3.5.1", "3.5.2"), "delta-spark_{scala}:3.2.0")  # Later ones need Spark 3.5.3.
_ICEBERG, NEWEST_FOR_ICEBERG = "1.12.0", "4.1"


def _shipped() -> dict[str, str]:
    """The version of each artifact among Spark's own jars."""
    names = (re.fullmatch(r"(.+?)-(\d+\.[^_]*)\.jar", jar.name) for jar in (spark_home() / "jars").glob("*.jar"))
    return {name[1]: name[2] for name in names if name}


def graphframes_coordinates(spark: str, scala: str) -> str:
    """The jar for these versions of Spark and Scala. It must also have the version of the Python package."""
    from importlib.metadata import PackageNotFoundError, version

    try:
        release = version("graphframes-py")
    except PackageNotFoundError:
        raise InputError("The driver's Python lacks GraphFrames; run `pip install graphframes-py`.") from None
    return f"io.graphframes:graphframes-spark{spark.split('.')[0]}_{'.'.join(scala.split('.')[:2])}:{release}"


def coordinates(need: str) -> str:
    """The Maven coordinates of a need, for the Spark that this process would start."""
    shipped = _shipped()
    core = next((name for name in shipped if name.startswith("spark-core_")), None)
    if core is None:
        raise InputError(f"There is no Spark in {spark_home()}; unset SPARK_HOME, or point it at a Spark.")
    scala, line = core.partition("_")[2], ".".join(shipped[core].split(".")[:2])
    if not pyspark.__version__.startswith(f"{line}."):
        raise InputError(f"SPARK_HOME has Spark {line} but PySpark is {pyspark.__version__}; unset SPARK_HOME.")
    if need == "graphframes":
        return graphframes_coordinates(line, scala)
    if need == "iceberg" and line > NEWEST_FOR_ICEBERG:
        raise InputError(
            f"Iceberg {_ICEBERG} has no jar for Spark {line}. Use Spark {NEWEST_FOR_ICEBERG} (in a clone, set "
            f"CMDI_SPARK={NEWEST_FOR_ICEBERG}), or name a later Iceberg with --conf spark.jars.packages=..."
        )
    if need == "iceberg":
        return f"org.apache.iceberg:iceberg-spark-runtime-{line}_{scala}:{_ICEBERG}"
    if need == "delta" and line in _DELTA:
        return "io.delta:" + _DELTA.get(shipped[core], _DELTA[line]).format(scala=scala)
    if need == "s3a" and "hadoop-client-api" in shipped:
        return f"org.apache.hadoop:hadoop-aws:{shipped['hadoop-client-api']}"
    raise InputError(f"No {need} jar is known for Spark {line}; name one with --conf spark.jars.packages=...")


def offline_recipe(need: str) -> str:
    extra = "" if need == "graphframes" else f" --connectors {need}"
    return (
        f"Without internet access, run `cmdi pack FOLDER{extra}` on a machine that has it and the same Spark, copy "
        "FOLDER/jars here, and give Spark all of those jars: `--jars A,B` or `--conf spark.jars=A,B`."
    )


def is_provided(need: str, conf: Mapping[str, str]) -> bool:
    """Whether the user or the Spark installation brings this jar already."""
    places = [conf.get(key, "") for key in ("spark.jars", "spark.jars.packages", "spark.driver.extraClassPath")]
    return any(JAR_WORDS[need] in place for place in [*places, *_shipped(), os.environ.get("PYSPARK_SUBMIT_ARGS", "")])


def maven_mirror(settings: Path) -> str | None:
    """The address that Maven's settings give in place of Maven Central."""
    with suppress(OSError, ElementTree.ParseError):
        for mirror in ElementTree.parse(settings).iterfind(".//{*}mirror"):
            covered = {name.strip() for name in mirror.findtext("{*}mirrorOf", "").split(",")}
            if covered & {"*", "central", "external:*"} and "!central" not in covered:
                return mirror.findtext("{*}url", "").strip()
    return None


def _resolve(package: str, conf: Mapping[str, str], verbose: bool) -> list[Path]:
    """Let a short-lived JVM download a package and what it depends on, from where this machine gets its jars."""
    settings = {key: conf[key] for key in conf if key.startswith(("spark.jars.ivy", "spark.jars.repositories"))}
    if (ivy := Path.home() / ".ivy2" / "ivysettings.xml").exists():
        settings.setdefault("spark.jars.ivySettings", str(ivy))
    mirror = os.environ.get("DEFAULT_ARTIFACT_REPOSITORY") or maven_mirror(Path.home() / ".m2" / "settings.xml")
    env = {"DEFAULT_ARTIFACT_REPOSITORY": mirror} if mirror else {}
    jvm = Jvm({**settings, "spark.master": "local", "spark.jars": "", "spark.jars.packages": package}, env, verbose)
    try:
        found = jvm.gateway.jvm.System.getProperty("spark.jars")
    finally:
        jvm.close(gently=True)
    return [Path(unquote(urlparse(address).path)) for address in found.split(",") if address]


def fetch(need: str, conf: Mapping[str, str], verbose: bool = False) -> list[Path]:
    """The jars of a need, less those that Spark has. Only the first call on a machine uses the network."""
    java()
    package = coordinates(need)
    folder = cache_folder() / "jars" / package.replace(":", "_")
    if not any(folder.glob("*.jar")):
        log.info("Fetching %s, once", package)
        try:
            jars = _resolve(package, conf, verbose)
        except InputError as error:
            raise InputError(f"Could not fetch {package}. {error} {offline_recipe(need)}") from None
        # Ivy names a file group_artifact-version.jar.
        shipped = tuple(f"_{name}" for name in _shipped())
        jars = [jar for jar in jars if not re.sub(r"-\d+\.[^_]*$", "", jar.name).endswith(shipped)]
        try:
            _store(jars, folder)
        except OSError:
            # Another job was quicker, or the cache is read-only; Ivy's copies serve as well.
            return sorted(folder.glob("*.jar")) or jars
    return sorted(folder.glob("*.jar"))


def _store(jars: list[Path], folder: Path) -> None:
    """Fill `folder` all at once, so that a job that dies here leaves no half set."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        part = Path(temporary, "jars")
        part.mkdir()
        for jar in jars:
            shutil.copy(jar, part)
        part.rename(folder)
