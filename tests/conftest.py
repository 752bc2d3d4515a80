import socket
import uuid
from contextlib import contextmanager

import pyspark
import pytest

from spark_cmdi.settings import Platform
from tests.marks import HAS_ICEBERG


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One process takes the tests that share Spark and the slow ones, while the other takes the rest."""
    for item in items:
        if "spark" in item.fixturenames or item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.xdist_group("spark"))


def connect_settings():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return {
            "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": free.getsockname()[1],
        }


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory):
    """One embedded Spark with GraphFrames for all tests. Jobs that are run in this process use it too."""
    from spark_cmdi.runtime.session import open_session

    warehouse = tmp_path_factory.mktemp("warehouse")
    # With a class path of its own, the JVM does not spend half a minute on saving its classes as it ends.
    conf = {"spark.sql.warehouse.dir": warehouse / "spark", "spark.driver.extraClassPath": warehouse}
    if lakes := any("lake" in item.fixturenames for item in request.session.items):
        conf["spark.sql.extensions"] = "io.delta.sql.DeltaSparkSessionExtension"
    if lakes and HAS_ICEBERG:
        conf |= {
            "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.lake.type": "hadoop",
            "spark.sql.catalog.lake.warehouse": warehouse / "lake",
        }
    if pyspark.__version__ >= "4" and any("connect" in item.fixturenames for item in request.session.items):
        conf |= connect_settings()
    with open_session(Platform(master="local[2]", conf=conf)) as session:
        yield session


@pytest.fixture
def settings(spark):
    """A context manager that gives the session some settings for a while."""

    @contextmanager
    def changed(values):
        for key, value in values.items():
            spark.conf.set(key, value)
        try:
            yield
        finally:
            for key in values:
                spark.conf.unset(key)

    return changed


@pytest.fixture
def lake(spark):
    """The session, which has Delta and an Iceberg catalog called `lake` only if a test asks for this fixture."""
    return spark


@pytest.fixture
def connect(spark):
    """The address of a Connect server in the session's JVM, which has one only if a test asks for this fixture."""
    if pyspark.__version__ < "4":
        pytest.skip("Spark 3.5 ships no Connect server")
    return f"sc://127.0.0.1:{spark.conf.get('spark.connect.grpc.binding.port')}"


@pytest.fixture(params=["local", "hadoop"])
def store(request, spark, tmp_path):
    """The address of `tmp_path`: as it is, and through a Hadoop file system that is not the local one."""
    if request.param == "local":
        yield f"file:{tmp_path}"
        return
    name = f"t{uuid.uuid4().hex}"
    link = f"fs.viewfs.mounttable.{name}.link./data"
    spark.conf.set(link, tmp_path.as_uri())
    yield f"viewfs://{name}/data"
    spark.conf.unset(link)
