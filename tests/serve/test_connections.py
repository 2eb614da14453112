"""The connections to Redis do not grow with the keys or the requests."""
import pytest
from serving import encode

from support.library import items

pytestmark = pytest.mark.threaded

MOST_CONNECTIONS = 70
YES, NO = b":1\r\n", b":0\r\n"


@pytest.fixture
def backend(fleet):
    """A server of its own, so that every connection to it is this test's."""
    return fleet.server()


def connections_made(server):
    """Those that are still held were made too, so this bounds both."""
    return server.info()["total_connections_received"]


def ask_at_once(wires, requests):
    for wire, words in zip(wires, requests, strict=True):
        wire.send(encode(*words))
    return [wire.read() for wire in wires]


def test_many_keys_share_their_connections(serve, backend):
    before = connections_made(backend)
    served = serve(backend.url(), "--capacity", 100, "--error-rate", "1e-9", "-q")
    names = items(300)
    wires = [served.wire() for _ in names]
    for command, reply in (("BF.ADD", YES), ("BF.ADD", NO), ("BF.EXISTS", YES)):
        assert ask_at_once(wires, [(command, name, "x") for name in names]) == [reply] * 300
    assert connections_made(backend) - before <= MOST_CONNECTIONS


def test_requests_on_a_missing_key_share_their_connections(serve, backend):
    before = connections_made(backend)
    wire = serve(backend.url()).wire()
    # One at a time, since requests that wait together are merged into one call.
    assert [wire.ask("BF.EXISTS", "missing", item) for item in items(1000)] == [NO] * 1000
    assert backend.call("DBSIZE") == 0
    assert connections_made(backend) - before <= MOST_CONNECTIONS


def test_requests_on_a_missing_key_do_not_reopen_the_fallback(serve, backend, seen):
    old = backend.url("old", "layout=java&bits=65536")
    seen("add", old, "--create", input=["known"])
    before = connections_made(backend)
    wire = serve(backend.url(), "--fallback", old).wire()
    counted = backend.calls()["BITCOUNT"]
    replies = [wire.ask("BF.EXISTS", "missing", item) for item in ["known", "other"] * 500]
    assert replies == [YES, NO] * 500
    assert backend.call("KEYS", "*") == [b"old"]
    assert backend.calls()["BITCOUNT"] == counted
    assert connections_made(backend) - before <= MOST_CONNECTIONS
