"""An S3-compatible server on loopback, reached through s3a://."""

import io
import signal

import pandas as pd
import pytest

from tests.runtime.jobs import CMDI, OPTIONS, dying_at_move, run

pytestmark = pytest.mark.slow
KEY, SECRET = "dummy-access-key", "dummy/secret+key"


@pytest.fixture
def lake(points):
    """A bucket that holds the points, and the options that reach it."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    bucket = boto3.resource("s3", "us-east-1", endpoint_url=endpoint, **keys).create_bucket(Bucket="lake")
    bucket.put_object(Key="in/points.parquet", Body=points.read_bytes())
    settings = {
        "endpoint": endpoint,
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": KEY,
        "secret.key": SECRET,
    }
    yield bucket, [f"--conf=spark.hadoop.fs.s3a.{key}={value}" for key, value in settings.items()]
    bucket.objects.delete()
    server.stop()


def contents(bucket):
    return {item.key: item.get()["Body"].read() for item in bucket.objects.all() if not item.key.endswith("/")}


def labels(files):
    parts = [data for key, data in files.items() if key.startswith("out/run/labels/") and key.endswith(".parquet")]
    return pd.concat(pd.read_parquet(io.BytesIO(part)) for part in parts).sort_values("id", ignore_index=True)


def test_input_scratch_and_output_on_s3_survive_a_driver_killed_in_the_swap(lake, undisturbed):
    bucket, settings = lake
    job = ("cluster", "s3a://lake/in", "s3a://lake/out/run", *OPTIONS, *settings)
    run(*dying_at_move(2), *job, expect=-signal.SIGKILL)
    assert "out/run/summary.json" not in contents(bucket)

    result = run(*CMDI, *job, "--verbose")
    files = contents(bucket)
    assert "Waiting" not in result.stderr
    assert labels(files).equals(undisturbed)
    assert all(key.startswith(("in/", "out/run/")) for key in files)
    for secret in (KEY, SECRET):
        assert secret not in result.stdout + result.stderr
        assert not any(secret.encode() in data for data in files.values())

    run(*CMDI, *job)
    assert contents(bucket) == files
