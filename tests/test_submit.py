import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from spark_cmdi.errors import InputError
from spark_cmdi.runtime import pack
from spark_cmdi.submit import split

ROOT = Path(__file__).parents[1]


def test_sparks_flags_become_settings_wherever_they_stand(tmp_path):
    (tmp_path / "p").write_text("spark.driver.memory 1g\n")
    job, settings = split(
        [
            *("--driver-memory", "4g", "--driver-java-options", "-Da=b", "cluster", "in", "out", "--p", "3"),
            *("--where", "day = 3", "--conf", "spark.a=b", "--properties-file", str(tmp_path / "p")),
        ]
    )
    assert job == ["cluster", "in", "out", "--p", "3", "--where", "day = 3"]
    assert dict(setting.split("=", 1) for setting in settings) == {
        "spark.a": "b",
        "spark.driver.extraJavaOptions": "-Da=b",
        "spark.driver.memory": "4g",
    }


def test_a_missing_properties_file_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="--properties-file"):
        split(["--properties-file", str(tmp_path / "none"), "demo", "out"])


def test_a_fresh_clone_without_java_says_how_to_install_it(tmp_path):
    shutil.copy(ROOT / "spark-submit.sh", tmp_path)
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    env = {**os.environ, "JAVA_HOME": str(tmp_path)}
    result = subprocess.run([tmp_path / "spark-submit.sh", "demo", "out"], env=env, capture_output=True, text=True)
    assert result.returncode == 2
    assert "apt install" in result.stderr
    assert not list(tmp_path.glob(".venv*"))


def names(requirements):
    return {re.split(r"[^\w-]", requirement)[0] for requirement in requirements}


def test_pins_and_packs_cover_the_declared_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    declared = names(project["project"]["dependencies"])
    assert declared == {*pack.REQUIRED, "pyspark"}
    development = names((ROOT / "conf" / "requirements-dev.txt").read_text().splitlines())
    for file in (ROOT / "conf" / "requirements.txt", *ROOT.glob("conf/requirements-spark*.txt")):
        pinned = names(file.read_text().splitlines())
        assert declared <= pinned
        assert names(project["dependency-groups"]["dev"]) <= pinned | development


@pytest.mark.parametrize("version", ["3.5.0", "3.5.2", "4.0.0", "4.1.4", "4.2.0", "4.3.0"])
def test_installing_leaves_a_platforms_pyspark_alone(version):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["connect"]])
    assert [item.specifier.contains(version) for item in required if item.name == "pyspark"] == [True, True]
