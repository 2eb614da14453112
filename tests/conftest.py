"""Fixtures for every test. Run them with `python3 -m pytest tests -n 2`.

$SEEN_BUILD names the build folder (default: build/), and $SEEN_SERVER the
Redis or Valkey server (default: redis-server).
"""
import os
import signal
import uuid

import pytest

pytest.register_assert_rewrite("support")

from support import keys, process  # noqa: E402
from support.certificates import Certificates  # noqa: E402
from support.stores import LOAD_MODULE, REDIS_STORES  # noqa: E402
from support.topologies import Fleet  # noqa: E402


def pytest_configure():
    for variable in ("SEEN_PASSWORD", "SEEN_SENTINEL_PASSWORD",
                     "REDISCLI_AUTH"):
        os.environ.pop(variable, None)


@pytest.fixture(autouse=True)
def supervision(tmp_path_factory, monkeypatch):
    """Ends the test's processes, and fails it on any sanitizer's report."""
    reports = tmp_path_factory.getbasetemp() / "sanitizers"
    reports.mkdir(exist_ok=True)
    for tool in ("ASAN", "UBSAN", "TSAN"):
        monkeypatch.setenv(
            f"{tool}_OPTIONS",
            f"log_path={reports}/report:exitcode={process.SANITIZER_EXIT}:"
            "halt_on_error=1:" + os.environ.get(f"{tool}_OPTIONS", ""))
    yield
    try:
        process.end_children()
    finally:
        text = ""
        for report in reports.iterdir():
            text += report.read_text(errors="replace")
            report.unlink()
        if process.SANITIZER_REPORT.search(text.encode()):
            pytest.fail(text, pytrace=False)


@pytest.fixture
def seen(tmp_path):
    """The command, run in the test's own folder."""
    return process.Command(tmp_path)


@pytest.fixture
def fleet():
    """Starts servers that this test alone uses, and so may harm."""
    with Fleet() as servers:
        yield servers


@pytest.fixture(scope="session")
def shared_fleet():
    with Fleet() as servers:
        yield servers


@pytest.fixture(scope="session")
def server(shared_fleet):
    """A shared server: touch only the keys of your own `name`."""
    return shared_fleet.server()


@pytest.fixture(scope="session")
def cluster(shared_fleet):
    """A shared Cluster of three masters, on the same terms."""
    return shared_fleet.cluster()


@pytest.fixture(scope="session")
def module_server(shared_fleet):
    return shared_fleet.server(LOAD_MODULE)


@pytest.fixture(scope="session")
def module_cluster(shared_fleet):
    return shared_fleet.cluster(LOAD_MODULE)


@pytest.fixture
def proxy(fleet, server):
    """A way to the shared server that this test may break."""
    return fleet.proxy(server)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def name():
    """A filter's name that no other test has."""
    return "f" + uuid.uuid4().hex[:12]


@pytest.fixture(params=["file", "redis", "cluster"])
def store(request):
    """Narrow it with `@pytest.mark.parametrize("store", [...])`."""
    return request.param


@pytest.fixture
def place(request, store):
    """The shared Server or Cluster behind `address`; None for the others."""
    if store in REDIS_STORES:
        return request.getfixturevalue(REDIS_STORES[store].fixture)


@pytest.fixture
def address(store, place, name, tmp_path):
    """Where no filter is yet. Add a suffix for another such address."""
    if place:
        yield place.url(name, REDIS_STORES[store].query)
        for key in keys.every(place, name):
            place.owner(key).call("DEL", key)
    else:
        yield ":memory:" if store == "memory" else str(tmp_path / name)


@pytest.fixture(scope="session", autouse=True)
def signals_reach_children():
    """A run in the background or under nohup ignores these, and so would each child."""
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
