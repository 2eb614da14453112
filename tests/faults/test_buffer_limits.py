"""Servers that close a connection whose requests or replies are large."""
import pytest

from support.library import NEW, UNKNOWN, Handle, items
from support.process import as_bytes

LIMITS = {"replies": ("client-output-buffer-limit", "normal 2mb 0 0"),
          "requests": ("client-query-buffer-limit", "1mb"),
          "clients": ("maxmemory-clients", "3mb")}
LINES = 400_000


@pytest.mark.parametrize("limit", LIMITS)
def test_large_batches_and_copies_work_within_the_limit(fleet, seen, limit):
    server = fleet.server()
    if limit == "clients" and not server.call("CONFIG", "GET", LIMITS[limit][0]):
        limit = "replies"  # Redis 6.2 has no such setting
    server.call("CONFIG", "SET", *LIMITS[limit])
    address = server.url("a", "path=bulk")
    seen("create", address, "--capacity", "20M")  # shards of some megabytes
    (seen.folder / "in").write_bytes(as_bytes(map(str, range(LINES))))
    assert len(seen("dedup", address, "in").lines) == LINES
    seen("copy", address, "backup.seen")
    seen("copy", "backup.seen", server.url("b"))
    for copy in (address, server.url("b")):
        seen("check", "-v", copy, "in", status=1)


def test_one_cut_does_not_turn_the_bulk_path_off(fleet):
    server = fleet.server()
    proxy = fleet.proxy(server)
    worker = Handle().create(proxy.url(), 100_000)
    worker.add(items(5000, "first"))
    cut = proxy.cut("before", on="EXEC")
    assert UNKNOWN in worker.attempt("add", items(5000))[0]
    assert cut.fired
    proxy.reset_counts()
    assert worker.add(items(5000, "later")) == NEW * 5000
    assert "BITOP" in proxy.commands
    assert proxy.commands.count("GETRANGE") <= worker.inspect().shards  # only their headers
