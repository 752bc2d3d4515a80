import uuid

import pytest

from spark_cmdi.settings import Platform


@pytest.fixture(scope="session")
def spark():
    """One embedded Spark with GraphFrames for all tests. Jobs that are run in this process use it too."""
    from spark_cmdi.runtime.session import open_session

    with open_session(Platform(master="local[2]")) as session:
        yield session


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
