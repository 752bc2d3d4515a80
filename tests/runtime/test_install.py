"""The package as users install it, away from the clone."""

import json
import os
import shutil
import venv
from pathlib import Path

import pyspark
import pytest

from tests.runtime.jobs import run

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_runs_the_demo(source, tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    project = tmp_path / "project"
    shutil.copytree(ROOT / "lib", project / "lib")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, project)
    venv.create(tmp_path / "venv", symlinks=True, with_pip=True)
    pip = tmp_path / "venv" / "bin" / "pip"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, project, env=env)
        (address,) = tmp_path.glob("*.whl")
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "-m", "t"],
        ):
            run("git", *step, cwd=project)
        address = f"git+{project.as_uri()}"
    run(pip, "install", "--no-deps", address, env=env)
    shutil.rmtree(project)

    # The libraries, a gigabyte of them, are borrowed from the environment of the tests.
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(str(Path(pyspark.__file__).parents[1]))
    run(pip.with_name("cmdi"), "demo", "city", cwd=tmp_path, env=env)
    assert json.loads((tmp_path / "city" / "summary.json").read_text())["clusters"]["count"] > 1
    assert (tmp_path / "city" / "report.html").exists()
