import os
import shutil
import subprocess
import sys

import pytest

from spark_cmdi.runtime.executors import PACKAGE

CALLEE = "from spark_cmdi.core.jit import jit\n@jit\ndef step(x):\n    return x + {}\n"
CALLER = "from spark_cmdi.core.callee import jit, step\n@jit\ndef twice(x):\n    return step(step(x))\n"
CALL = "from spark_cmdi.core.caller import twice; print(twice(1), twice(0.5), twice.stats.cache_misses.total())"


@pytest.fixture
def core(tmp_path):
    """The kernel folder of a copy of the package, with two kernels added."""
    folder = shutil.copytree(PACKAGE, tmp_path / "lib" / PACKAGE.name) / "core"
    (folder / "callee.py").write_text(CALLEE.format(1))
    (folder / "caller.py").write_text(CALLER)
    return folder


def call(path, cache):
    """Two results, and how many signatures had to be compiled."""
    env = {**os.environ, "PYTHONPATH": str(path), "NUMBA_CACHE_DIR": str(cache)}
    return subprocess.check_output([sys.executable, "-c", CALL], env=env, text=True).split()


def test_machine_code_follows_the_source_wherever_it_lies(core, tmp_path):
    assert call(tmp_path / "lib", tmp_path / "cache") == ["3", "2.5", "2"]
    zipped = shutil.make_archive(tmp_path / "elsewhere", "zip", tmp_path / "lib")
    assert call(zipped, tmp_path / "cache") == ["3", "2.5", "0"]
    (core / "callee.py").write_text(CALLEE.format(10))
    assert call(tmp_path / "lib", tmp_path / "cache") == ["21", "20.5", "2"]


def test_kernels_run_where_nothing_is_writable(core, tmp_path):
    assert call(tmp_path / "lib", core / "caller.py") == ["3", "2.5", "2"]
