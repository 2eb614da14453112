"""Servers that only resemble Redis: the cause is named, and nothing is left behind."""
import re

import pytest

from support.library import SHORT_MS, Handle, Severity, Status, fails, items
from support.proxy import ALWAYS, Proxy


class Dragonfly(Proxy):
    """An unsigned OVERFLOW SAT that would pass below zero goes to the maximum."""

    def _exchange(self, requests, server):
        return super()._exchange([self._saturate(each) for each in requests], server)

    def _saturate(self, request):
        words = request.split(b"\r\n")[2::2]
        if words[0] == b"BITFIELD" and b"SAT" in words:
            _, kind, offset, change = words[words.index(b"SAT") + 1:][:4]
            if self.server.call("BITFIELD", words[1], "GET", kind, offset)[0] + int(change) < 0:
                return request.replace(b"$%d\r\n%s\r\n" % (len(change), change),
                                       b"$19\r\n%d\r\n" % (2**63 - 1), 1)
        return request


def as_dragonfly(fleet, server):
    return fleet.proxy(server, Dragonfly)


def as_kvrocks(fleet, server):
    proxy = fleet.proxy(server)
    proxy.corrupt(lambda reply: re.sub(rb"\A\$0\r\n\r\n", b"$-1\r\n", reply),
                  on="GETRANGE", times=ALWAYS)
    return proxy


@pytest.mark.parametrize("disguise, naming", [(as_dragonfly, "Dragonfly"), (as_kvrocks, "Kvrocks")])
def test_it_is_named_and_left_empty(fleet, tmp_path, disguise, naming):
    server = fleet.server()
    address = disguise(fleet, server).url()
    with fails(Status.UNSUPPORTED, naming=naming):
        Handle().create(address, timeout_ms=5000)
    assert server.call("DBSIZE") == 0
    with fails(Status.UNSUPPORTED, naming=naming):
        Handle().create(str(tmp_path / "source")).copy(address)
    assert server.call("DBSIZE") == 0


def test_kvrocks_is_left_with_no_java_key(fleet):
    server = fleet.server()
    with fails(Status.UNSUPPORTED, naming="Kvrocks"):
        Handle().open(as_kvrocks(fleet, server).url("old", "layout=java&bits=1024"), create=True)
    assert server.call("DBSIZE") == 0


def test_a_filter_that_was_moved_to_dragonfly_stays_whole(fleet):
    server = fleet.server()
    Handle().create(server.url(), 100, grow=True)
    moved = Handle().open(as_dragonfly(fleet, server).url())
    with fails(Status.UNSUPPORTED, naming="Dragonfly"):
        moved.add(items(20_000))
    assert Severity.BROKEN not in [each.severity for each in Handle().open(server.url()).doctor()]


def test_doctor_knows_the_cache_mode_of_dragonfly(proxy, name):
    handle = Handle().create(proxy.url(name))
    proxy.corrupt(lambda reply: reply.replace(b"noeviction", b"eviction\r\n"),
                  on="INFO", times=ALWAYS)
    assert (Severity.RISK, "eviction") in [finding[:2] for finding in handle.doctor()]


def test_twemproxy_hides_that_redis_is_full(fleet):
    server = fleet.server()
    handle = Handle().create(fleet.nutcracker(server).url(query="proxy=yes"), timeout_ms=SHORT_MS)
    server.call("CONFIG", "SET", "maxmemory", 1)
    with fails(Status.UNAVAILABLE, naming="may mean that Redis is out of memory"):
        handle.add(["one"])
