"""Fixtures for the tests of `seen serve`."""
import os
from pathlib import Path

import pytest
from serving import Served


@pytest.fixture
def serve(seen, monkeypatch, request):
    """Starts a server: `serve(where, *options)`."""
    suppressions = Path(__file__).with_name("tsan.supp")
    monkeypatch.setenv("TSAN_OPTIONS", f"{os.environ['TSAN_OPTIONS']}:suppressions={suppressions}")
    # A server checks its offers as it stops, so the test's own stores must outlive it.
    if "fleet" in request.fixturenames:
        request.getfixturevalue("fleet")
    started = []

    def start(*arguments, **options):
        started.append(Served(seen, *arguments, **options))
        return started[-1]
    yield start
    for served in started:
        served.stop()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "filters"


@pytest.fixture
def where(place, folder, address):
    """The folder, Redis or Cluster to serve. Use keys that start with `name`."""
    return place.url() if place else folder


@pytest.fixture
def shared(place, folder, name, address):
    """The address by which others know the key `name`."""
    return address if place else folder / f"{name}.seen"
