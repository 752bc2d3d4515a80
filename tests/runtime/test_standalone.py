"""A standalone master with two workers, whose Python has none of our packages."""

import os
import shlex
import subprocess
import sys
import venv
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from spark_cmdi.runtime.jvm import spark_home
from tests.runtime.jobs import CMDI, OPTIONS, background, free_port, labels, run, wait_for, with_own_disk

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("cluster")
    venv.create(home / "bare", symlinks=True)
    (home / "private").mkdir()
    env = {name: value for name, value in os.environ.items() if name in ("JAVA_HOME", "LANG")} | {
        "PATH": os.pathsep.join([str(home / "bare" / "bin"), str(spark_home() / "bin"), os.environ["PATH"]]),
        "HOME": str(home),
        "SPARK_HOME": str(spark_home()),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(home / "local"),
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
    }
    run(f"python3.{sys.version_info.minor}", "-c", "import numpy", env=env, expect=1)
    port, log = free_port(), home / "log"
    url = f"spark://127.0.0.1:{port}"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("a"))

        def daemon(name, *arguments, prefix=()):
            command = ["spark-class", f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1", "--webui-port", "0"]
            return stack.enter_context(background(*prefix, *command, *arguments, env=env, stdout=output, stderr=output))

        daemon("master.Master", "--port", port)
        wait_for(lambda: "ALIVE" in log.read_text())
        hidden = with_own_disk(home / "private", "1m")
        workers = [daemon("worker.Worker", "-c", 1, "-m", "1g", "-d", home / n, url, prefix=hidden) for n in "ab"]
        wait_for(lambda: log.read_text().count("Successfully registered") == 2)
        yield SimpleNamespace(url=url, env=env, workers=workers, log=log, private=home / "private")


@pytest.fixture(scope="module")
def submit(cluster, undisturbed, tmp_path_factory):
    """The command that `pack` prints, pointed at the cluster. The local run has compiled the kernels by now."""
    printed = shlex.split(run(*CMDI, "pack", tmp_path_factory.mktemp("pack") / "cmdi").stdout)
    assert printed[-2:] == ["INPUT", "OUTPUT"]
    return [printed[0], "--master", cluster.url, "--conf", "spark.ui.enabled=false", *printed[1:-2]]


def test_the_archive_gives_the_labels_of_a_local_run(cluster, submit, points, undisturbed, tmp_path):
    run(*submit, points, tmp_path / "run", *OPTIONS, env=cluster.env)
    assert labels(tmp_path / "run").equals(undisturbed)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_killing_an_executor_changes_nothing(cluster, submit, points, undisturbed, tmp_path):
    with background(*submit, points, tmp_path / "run", *OPTIONS, env=cluster.env, stderr=subprocess.PIPE) as job:
        stages = (line for line in job.stderr if line.endswith(" s\n"))
        for _ in range(4):
            next(stages)
        (executor,) = psutil.Process(cluster.workers[0].pid).children()
        executor.kill()
        said = job.stderr.read()
        assert job.wait() == 0, said[-4000:]
    assert "exitStatus 137" in cluster.log.read_text()
    assert labels(tmp_path / "run").equals(undisturbed)


def test_a_work_dir_that_only_the_driver_sees_is_refused_before_any_work(cluster, submit, points, tmp_path):
    result = run(*submit, points, tmp_path / "run", "--work-dir", cluster.private, env=cluster.env, expect=2)
    assert "Put --work-dir on storage that all machines share" in result.stderr
    assert not any(tmp_path.iterdir())
    assert not any(cluster.private.iterdir())


def test_executors_without_the_libraries_are_refused(cluster, points, tmp_path):
    bare = ("--master", cluster.url, "--conf", "spark.pyspark.python=python3", "--conf", "spark.ui.enabled=false")
    result = run(*CMDI, "cluster", points, tmp_path / "run", *bare, expect=2)
    assert "lacks numba" in result.stderr
    assert "cmdi pack" in result.stderr
