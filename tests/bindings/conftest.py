"""These tests import the built package, so under a sanitizer scripts/test runs them apart."""
import os
import sys
from functools import partial

import java_programs
import pytest
from website import Website

from support import process

sys.path.insert(0, str(process.BUILD / "python"))


def pytest_collection_finish():
    """Servers and tools do without the sanitizer's runtime."""
    if "SEEN_PRELOAD" in os.environ:
        os.environ.pop("LD_PRELOAD", None)
        os.environ.pop("LSAN_OPTIONS", None)


@pytest.fixture
def command(tmp_path):
    """Here `seen` is the package."""
    return process.Command(tmp_path)


@pytest.fixture
def crawl(address):
    import seen
    with seen.open(address, create=True, capacity=100_000, error_rate=1e-9) as opened:
        yield opened


@pytest.fixture
def plain(proxy, name):
    """An address behind the proxy, where each write of bits is a BITFIELD."""
    return proxy.url(name, "path=plain")


@pytest.fixture
def snapshot(fleet):
    """A server of the test's own. Its snapshot has the filter "f", with one entry in its queue."""
    import seen
    server = fleet.server()
    with seen.open(server.url("f"), create=True) as crawl:
        crawl.offer("saved")
    server.call("SAVE")
    return server


@pytest.fixture
def site():
    return Website()


@pytest.fixture
def spider(tmp_path, site):
    """Starts a spider of scrapy_project.py on the site."""
    from crawls import Run
    return partial(Run, tmp_path, site)


@pytest.fixture(scope="session")
def classes(tmp_path_factory):
    return java_programs.compile_into(tmp_path_factory.mktemp("classes"))


@pytest.fixture
def overfull(command):
    """Only a forced merge still takes a filter of today past its capacity."""
    for half in ("a", "b"):
        command("add", half, "--capacity", 1000, input=[f"{half}{i}" for i in range(900)])
    command("merge", "--force", "a", "--into", "b")
    return command.folder / "b"
