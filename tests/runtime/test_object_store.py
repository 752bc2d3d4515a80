"""An S3-compatible server on loopback, reached through s3a://."""

import signal

import numpy as np
import pandas as pd
import pytest

from spark_cmdi import CMDI as Estimator
from tests.runtime.jobs import CMDI, OPTIONS, dying_at_move, run
from tests.runtime.s3 import KEY, SECRET

pytestmark = pytest.mark.slow
JOB = ("cluster", "s3a://lake/in", "s3a://lake/out/run", *OPTIONS)


def test_a_job_on_s3_gives_the_estimators_labels(bucket, points):
    run(*CMDI, *JOB, *bucket.options)
    expected = Estimator(lat="lat", lon="lon", block_size=5000).fit(pd.read_parquet(points))
    assert np.array_equal(bucket.labels("out/run")[["cell", "cluster"]], np.c_[expected.cells_, expected.labels_])
    assert {key.split("/")[1] for key in bucket.contents()} == {"points.parquet", "run"}
    assert bucket.contents("out/run/model/blocks/part-")


def test_input_scratch_and_output_on_s3_survive_a_driver_killed_in_the_swap(bucket, undisturbed):
    job = (*JOB, *bucket.options)
    run(*dying_at_move(2), *job, expect=-signal.SIGKILL)
    assert not bucket.contents("out/run/summary.json")  # The JVM may still be finishing the moves of other files.

    result = run(*CMDI, *job, "--verbose")
    files = bucket.contents()
    assert "Waiting" not in result.stderr
    assert bucket.labels("out/run").equals(undisturbed)
    assert all(key.startswith(("in/", "out/run/")) for key in files)
    for secret in (KEY, SECRET):
        assert secret not in result.stdout + result.stderr
        assert not any(secret.encode() in data for data in files.values())

    run(*CMDI, *job)
    assert bucket.contents() == files
