import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from spark_cmdi.errors import InputError
from spark_cmdi.runtime import jars
from spark_cmdi.runtime.executors import PACKAGE
from spark_cmdi.runtime.jvm import newest_java, spark_home
from spark_cmdi.runtime.properties import read_properties
from spark_cmdi.runtime.session import open_session
from spark_cmdi.settings import Platform
from tests.marks import HAS_ICEBERG

OPEN = """
import os, sys
from spark_cmdi.errors import InputError
from spark_cmdi.runtime.jvm import separate_stderr
from spark_cmdi.runtime.session import open_session
from spark_cmdi.settings import Platform

if "PYSPARK_GATEWAY_PORT" in os.environ:
    separate_stderr()
try:
    with open_session(Platform(conf=sys.argv[1:], verbose="spark.verbose=1" in sys.argv)) as spark:
        spark.range(1).select(spark.conf.get("spark.column", "id"))
        double = lambda batches: (batch.take([0, 0]) for batch in batches)
        print(spark.sparkContext.master, spark.range(1).mapInArrow(double, "id long").count())
except InputError as error:
    print(error, file=sys.stderr)
    sys.exit(2)
"""


def start(folder, *conf, launcher=(sys.executable,), **env):
    """Open a session in a new process, in `folder`."""
    (folder / "open.py").write_text(OPEN)
    env = {**os.environ, "PYTHONPATH": str(PACKAGE.parent), **env}
    return subprocess.run([*launcher, "open.py", *conf], cwd=folder, env=env, capture_output=True, text=True)


def submit(folder, *flags):
    launcher = (spark_home() / "bin" / "spark-submit", "--master", "local[1]", *flags)
    return start(folder, launcher=launcher, PYSPARK_PYTHON=sys.executable)


def test_the_active_session_is_used_and_left_as_found(spark):
    before = spark.sql("SET").collect()
    with open_session(Platform(master="local[7]", conf=("spark.sql.shuffle.partitions=77",)), ["delta"]) as session:
        assert session is spark
    assert spark.sql("SET").collect() == before


def test_a_conf_without_a_value_is_refused():
    with pytest.raises(InputError, match="KEY=VALUE"), open_session(Platform(conf=("spark.driver.memory",))):
        pass


def test_missing_java_says_how_to_install_it(tmp_path):
    result = start(tmp_path, JAVA_HOME=str(tmp_path))
    assert result.returncode == 2
    assert "apt install" in result.stderr


def test_a_java_that_is_too_new_is_refused(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "java").touch(0o755)
    (tmp_path / "release").write_text(f'JAVA_VERSION="{newest_java() + 1}.0.1"\n')
    result = start(tmp_path, JAVA_HOME=str(tmp_path))
    assert result.returncode == 2
    assert f"is Java {newest_java() + 1}, which is too new" in result.stderr


@pytest.mark.skipif(HAS_ICEBERG, reason="Iceberg has a jar for this Spark")
def test_iceberg_on_a_spark_that_it_lacks_names_the_spark_to_use(tmp_path):
    result = start(tmp_path, "spark.sql.catalog.lake=org.apache.iceberg.spark.SparkCatalog")
    assert result.returncode == 2
    assert "CMDI_SPARK=4.1" in result.stderr


def test_spark_connect_is_refused_at_once(tmp_path):
    result = start(tmp_path, "spark.api.mode=connect")
    assert result.returncode == 2
    assert "classic session" in result.stderr


def test_plain_spark_submit_without_the_jar_names_it(tmp_path):
    result = submit(tmp_path)
    said = result.stderr
    assert (result.returncode, result.stdout) == (2, "")
    assert f"--packages {jars.coordinates('graphframes')}" in said
    assert version("graphframes-py") in said
    assert "cmdi pack" in said
    assert "Traceback" not in said


@pytest.mark.slow
def test_a_jar_for_another_scala_or_without_its_companion_is_refused(tmp_path):
    right = jars.coordinates("graphframes")
    other = "spark3_2.12:0.11.0" if "spark4" in right else "spark4_2.13:0.12.3"
    alone = next(jar for jar in jars.fetch("graphframes", {}) if "graphx" not in jar.name)
    for flags in (["--packages", f"io.graphframes:graphframes-{other}"], ["--jars", alone]):
        result = submit(tmp_path, *flags)
        assert result.returncode == 2
        assert f"another Spark or Scala. Start Spark with `--packages {right}`" in result.stderr


@pytest.mark.slow
def test_plain_spark_submit_keeps_its_master(tmp_path):
    result = submit(tmp_path, "--jars", ",".join(map(str, jars.fetch("graphframes", {}))))
    assert result.stdout == "local[1] 2\n"


@pytest.mark.slow
def test_an_embedded_spark_is_silent_and_tidy(tmp_path):
    result = start(tmp_path, TMPDIR=str(tmp_path))
    assert (result.stdout, result.stderr) == ("local[*] 2\n", "")
    assert [path.name for path in tmp_path.iterdir()] == ["open.py"]


@pytest.mark.slow
def test_sparks_errors_can_be_read_after_the_jvm_has_gone(tmp_path):
    result = start(tmp_path, "spark.column=none")
    assert "UNRESOLVED_COLUMN" in result.stderr


@pytest.mark.slow
def test_the_verbose_log_holds_no_secret(tmp_path):
    secrets = "spark.my.url=ftp://ann:hunter2@localhost/a", "spark.executorEnv.OPENAI_KEY=hunter2"
    result = start(tmp_path, "spark.verbose=1", "spark.logConf=true", *secrets)
    assert result.stdout == "local[*] 2\n"
    assert "ftp://***@localhost/a" in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.slow
def test_the_machines_ivy_settings_are_used_and_a_failure_says_what_to_do(tmp_path):
    (tmp_path / ".ivy2").mkdir()
    (tmp_path / ".ivy2" / "ivysettings.xml").write_text(
        '<ivysettings><settings defaultResolver="own"/><resolvers>'
        f'<ibiblio name="own" m2compatible="true" root="{tmp_path.as_uri()}/empty"/></resolvers></ivysettings>'
    )
    ivy = f"spark.jars.ivy={tmp_path}/ivy"
    result = start(tmp_path, ivy, "spark.verbose=1", HOME=str(tmp_path), XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert result.returncode == 2
    assert f"{tmp_path}/empty/io/graphframes" in result.stderr
    assert f"Could not fetch {jars.coordinates('graphframes')}" in result.stderr
    assert "cmdi pack" in result.stderr


def write_mirror(path, covers, url):
    path.write_text(
        '<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><mirrors><mirror>'
        f"<mirrorOf>{covers}</mirrorOf><url>{url}</url></mirror></mirrors></settings>"
    )


@pytest.mark.parametrize(("covers", "used"), [("*", True), ("a,central", True), ("*,!central", False), ("a", False)])
def test_only_a_mirror_of_central_is_used(tmp_path, covers, used):
    write_mirror(tmp_path / "settings.xml", covers, "file:///mirror")
    assert jars.maven_mirror(tmp_path / "settings.xml") == ("file:///mirror" if used else None)


def test_properties_are_read_as_spark_reads_them(spark, tmp_path):
    odd = tmp_path / "odd.properties"
    odd.write_text("# no\nspark.a  1 2 \n spark.b=x=y\nspark.c : one,\\\n   two\nspark.d\nspark.e a\\:b\\u00e9\\\\c\n")
    for path in [odd, *(Path(__file__).parents[2] / "conf").glob("*.properties")]:
        expected = spark._jvm.org.apache.spark.util.Utils.getPropertiesFromFile(str(path))
        assert read_properties(path) == dict(spark._jvm.scala.collection.JavaConverters.mapAsJavaMap(expected))
