import pytest

from spark_cmdi.settings import Platform


@pytest.fixture(scope="session")
def spark():
    """One embedded Spark with GraphFrames for all tests. Jobs that are run in this process use it too."""
    from spark_cmdi.runtime.session import open_session

    with open_session(Platform(master="local[2]")) as session:
        yield session
