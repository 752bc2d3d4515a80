"""Helpers for the tests that run whole jobs, and servers, in processes of their own."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pandas as pd
import psutil
import pytest

from spark_cmdi.runtime.executors import PACKAGE

CMDI = (sys.executable, "-m", "spark_cmdi")
OPTIONS = ("--id", "id", "--block-size", "5000")
ENV = {**os.environ, "PYTHONPATH": str(PACKAGE.parent), "SPARK_LOCAL_IP": "127.0.0.1"}

# The command, killed outright just before its Nth move of a file or folder that is part of the swap.
_DYING = """
import itertools, os, signal, sys
from spark_cmdi.cli import run
from spark_cmdi.runtime.files import Files

last, moves, rename = int(sys.argv.pop(1)), itertools.count(1), Files.rename

def mortal(files, source, target):
    if ("/old/" in target or "/drafts/" in source and "/drafts/" not in target) and next(moves) == last:
        os.kill(os.getpid(), signal.SIGKILL)
    rename(files, source, target)

Files.rename = mortal
run()
"""


def dying_at_move(number):
    return (sys.executable, "-c", _DYING, str(number))


def run(*command, expect=0, env=ENV, **options):
    result = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=900, **options)
    assert result.returncode == expect, (result.stdout + result.stderr)[-4000:]
    return result


def labels(folder):
    return pd.read_parquet(folder / "labels").sort_values("id", ignore_index=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)


@contextmanager
def background(*command, env=ENV, **options):
    """A process that is killed afterwards, with all that it started."""
    with subprocess.Popen(list(map(str, command)), env=env, text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                parent = psutil.Process(process.pid)
                for member in [parent, *parent.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.send_signal(signal.SIGKILL)


def with_own_disk(folder, size):
    """A prefix under which a command sees an empty disk at `folder`, and no other process sees that disk."""
    script = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    prefix = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder))
    if sys.platform != "linux" or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs mount namespaces")
    return prefix
