"""Shared servers with the module."""
import pytest

pytest.register_assert_rewrite("paths")

from paths import LOAD, LOAD_VERBATIM, forget_calls  # noqa: E402


@pytest.fixture(scope="session")
def _module_server(shared_fleet):
    return shared_fleet.server(LOAD)


@pytest.fixture
def loaded(_module_server):
    """An empty server with the module, which has counted no commands."""
    _module_server.call("FLUSHALL")
    forget_calls(_module_server)
    return _module_server


@pytest.fixture(scope="session")
def verbatim(shared_fleet):
    return shared_fleet.server(LOAD_VERBATIM)
