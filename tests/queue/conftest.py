import pytest

from support.tasks import Worker


@pytest.fixture
def worker(address):
    return Worker().create(address)
