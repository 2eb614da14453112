"""What waiting may cure is waited for, and nothing else is."""
import pytest

from support import keys
from support.command import QUICK, finish, read_until, send
from support.library import NEW, SHORT_MS, YOURS, Handle, Status, fails, items
from support.process import wait_until
from support.proxy import ALWAYS
from support.servers import HOST, free_port

BATCH = items(100)
ABORT = b"-EXECABORT Transaction discarded because of: "


@pytest.mark.parametrize("verb", ["release", "add"])
def test_leases_end_at_maxmemory(fleet, verb):
    server = fleet.server()
    worker = Handle().create(server.url(), 100_000)
    held = items(10_000)
    assert worker.claim(held) == NEW * len(held)
    server.call("CONFIG", "SET", "maxmemory", server.info()["used_memory"] - 200_000)
    assert getattr(worker, verb)(held) == (YOURS if verb == "release" else NEW) * len(held)
    assert not keys.leases(server, "default")


@pytest.mark.parametrize("path", ["plain", "bulk"])
def test_a_failed_save_is_waited_out(fleet, seen, path):
    server = fleet.server()
    seen("create", server.url(), "--capacity", "1k")
    (server.folder / "dump.rdb").mkdir()
    server.call("CONFIG", "SET", "save", "3600 1")
    server.call("BGSAVE")
    wait_until(lambda: server.info()["rdb_last_bgsave_status"] == "err")
    child = seen.start("dedup", server.url(query=f"path={path}"), *QUICK,
                       "--retry-for", "1m")
    send(child, "a")
    assert "MISCONF" in read_until(child.stderr, "waiting")
    (server.folder / "dump.rdb").rmdir()
    server.call("SAVE")
    assert finish(child)[:2] == (0, ["a"])


@pytest.mark.parametrize("reason", [b"NOREPLICAS Not enough", b"READONLY replica", b"MISCONF a"])
def test_a_passing_error_inside_an_abort_is_an_outage(proxy, name, reason):
    worker = Handle().create(proxy.url(name, "path=bulk"), timeout_ms=2 * SHORT_MS)
    worker.add(["first"])
    proxy.corrupt(lambda _: ABORT + reason + b"\r\n", on="EXEC", times=ALWAYS)
    with fails(Status.UNAVAILABLE, naming=reason.decode()):
        worker.add(BATCH)


def test_an_empty_replica_whose_link_is_down_is_an_outage(fleet):
    replica = fleet.server(f"replicaof {HOST} {free_port()}")
    with fails(Status.UNAVAILABLE, naming="link to its master is down"):
        Handle().open(replica.url(), read_only=True)


def test_a_server_without_wait_is_not_waited_for(fleet, seen):
    server = fleet.server('rename-command WAIT ""')
    seen("create", server.url(), "--capacity", "1k")
    result = seen("add", server.url(), "--wait-replicas", "1", "--retry-for", "1h", input=["a"],
                  status=4, timeout=30)
    assert "cannot wait for replicas" in result.err
