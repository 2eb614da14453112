import pytest

from java_class import JavaWorker


@pytest.fixture
def java(server, name):
    """A Java worker on the shared server, whose key is not there yet."""
    worker = JavaWorker(server, f"redis:bloom:{name}")
    yield worker
    worker.client.delete(worker.key)
