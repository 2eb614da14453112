"""Fixtures for every test. Run them with `python3 -m pytest tests -n 2`.

$SEEN_BUILD names the build folder (default: build/), and $SEEN_SERVER the
Redis or Valkey server (default: redis-server).
"""
import gc
import os
import signal
import tempfile
import uuid
import zlib
from collections import defaultdict

import pytest

pytest.register_assert_rewrite("support")

from support import keys, process  # noqa: E402
from support.certificates import Certificates  # noqa: E402
from support.servers import SERVER  # noqa: E402
from support.stores import LOAD_MODULE, REDIS_STORES  # noqa: E402
from support.topologies import Fleet  # noqa: E402

# These start a server, but ask nothing of it that the other tests do not.
SAME_ON_ANY_SERVER = ("tests/bindings/", "tests/cli/", "tests/release/", "tests/serve/",
                      "tests/test_", "tests/lifetime/test_clear", "tests/lifetime/test_growth",
                      "tests/lifetime/test_steps", "tests/lifetime/test_windows",
                      "tests/leases/test_lease_cost", "tests/mirror/test_mirror_answers",
                      "tests/mirror/test_mirror_command", "tests/mirror/test_mirror_forget")
# Each process that meets one of these fixtures spends seconds on it.
COSTLY_FIXTURES = {"classes", "old_driver", "prefix", "root", "units"}


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true",
                     help="run each test on one store, and in one case if it starts a server")


def pytest_configure():
    for variable in ("SEEN_PASSWORD", "SEEN_SENTINEL_PASSWORD",
                     "REDISCLI_AUTH"):
        os.environ.pop(variable, None)


def parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def starts_server(item):
    # `place` asks for its server only as it runs, so there the parameter tells.
    return ({"fleet", "shared_fleet"} & set(item.fixturenames)
            or parameters(item).get("store") in REDIS_STORES)


def faces_server(item):
    return starts_server(item) and not item.nodeid.startswith(SAME_ON_ANY_SERVER)


def on_one_store(items):
    """Of the cases that differ only in their store, keeps one."""
    alike = defaultdict(list)
    for item in items:
        store = parameters(item).get("store")
        alike[item.nodeid.replace(f"[{store}", "[").replace(f"-{store}", "")
              if store else item.nodeid].append(item)
    return [cases[zlib.crc32(name.encode()) % len(cases)] for name, cases in alike.items()]


def in_one_case(items):
    """Of a test's cases that start a server, keeps one. Each server's program picks its own."""
    cases = defaultdict(list)
    for item in filter(starts_server, items):
        cases[item.nodeid.partition("[")[0]].append(item)
    kept = {each[zlib.crc32((os.path.basename(SERVER) + name).encode()) % len(each)]
            for name, each in cases.items()}
    return [item for item in items if item in kept or not starts_server(item)]


def mixed(items):
    """Shuffles the tests, alike in every process. Those that share a costly fixture stay together.

    Some folders mostly wait and others mostly compute. In the order of the files, the processes
    would all wait at the same time, and then all compete for the processors.
    """
    def position(item):
        group = min(COSTLY_FIXTURES.intersection(item.fixturenames), default=item.nodeid)
        return zlib.crc32(group.encode())
    return sorted(items, key=position)


@pytest.hookimpl(hookwrapper=True)
def pytest_collection():
    """What is collected lives to the end, so searching it for garbage is a waste of time."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


@pytest.hookimpl(hookwrapper=True)  # around the selection by -m
def pytest_collection_modifyitems(config, items):
    for item in filter(faces_server, items):
        item.add_marker(pytest.mark.server)
    if "valkey" not in os.path.basename(SERVER):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("valkey")])
        items[:] = [item for item in items if not item.get_closest_marker("valkey")]
    yield
    if config.getoption("sample"):
        items[:] = in_one_case(on_one_store(items))
    if hasattr(config, "workerinput"):  # this is one of several processes
        items[:] = mixed(items)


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


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path_factory, monkeypatch):
    """A killed command is found through $TMPDIR, and a later test may get its server's port."""
    # The factory's own mktemp would list the folders of all earlier tests each time.
    parent = tmp_path_factory.getbasetemp() / "tmp"
    parent.mkdir(exist_ok=True)
    monkeypatch.setenv("TMPDIR", tempfile.mkdtemp(dir=parent))


@pytest.fixture(autouse=True)
def no_pauses():
    """A full collection stops a test and its proxies for tenths of a second, so it must wait."""
    usual = gc.get_threshold()
    gc.set_threshold(*usual[:2], 1 << 30)
    yield
    gc.set_threshold(*usual)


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
        for master in place.masters():
            with master.client.pipeline(transaction=False) as deletions:
                for key in keys.every(master, name):
                    deletions.delete(key)
                deletions.execute()
    else:
        yield ":memory:" if store == "memory" else str(tmp_path / name)


@pytest.fixture(scope="session", autouse=True)
def signals_reach_children():
    """A run in the background or under nohup ignores these, and so would each child."""
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
