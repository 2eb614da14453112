"""A proxy that sends reads to a replica that lags must not make anyone delete a filter."""
import contextlib
import itertools
import socket
from functools import partial

import pytest

from support import keys
from support.library import NEW, OLD, Handle, SeenError, Status, fails
from support.process import at_test_end
from support.proxy import Peer, Proxy
from support.servers import HOST

READS = {b"GET", b"GETRANGE", b"MGET", b"STRLEN", b"BITCOUNT"}
WRITES = {b"SET", b"SETRANGE", b"MSETNX", b"BITFIELD", b"DEL"}
ADVICE = "reads must reach the master"


class SplitProxy(Proxy):
    """Reads go to `replica`, which gets only the first `lead` writes."""

    def __init__(self, master, replica, lead):
        super().__init__(master)
        self.replica = Peer(socket.create_connection((HOST, replica.port)))
        at_test_end(self.replica.socket.close)
        self.lead = lead

    def _exchange(self, requests, server):
        output = []
        for request in requests:
            command = request.split(b"\r\n", 3)[2]
            self.lead -= command in WRITES
            if command in READS or (command in WRITES and self.lead >= 0):
                self.replica.socket.sendall(request)
                reply = self.replica.read()
            if command not in READS:
                server.socket.sendall(request)
                reply = server.read()
            output.append(reply)
        return b"".join(output), None


@pytest.fixture
def master(fleet):
    return fleet.server()


@pytest.fixture
def lagging(fleet, master):
    """`lagging(lead)` is a proxy whose replica starts as the master is now."""
    replica = fleet.server()

    def make(lead=0):
        replica.call("FLUSHALL")
        for key in master.call("KEYS", "*"):
            replica.call("SET", key, master.call("GET", key))
        return fleet.proxy(master, partial(SplitProxy, replica=replica, lead=lead))
    return make


@pytest.mark.parametrize("query", ["", "proxy=yes"])
def test_create_ruins_no_name_wherever_the_replica_stops(master, lagging, query):
    for lead in itertools.count():
        name = f"name{lead}"
        try:
            Handle().create(lagging(lead).url(name, query), 100)
            break
        except SeenError as error:
            assert error.status == Status.UNAVAILABLE and ADVICE in error.message, lead
        assert Handle().create(master.url(name), 100).add(["a", "a"]) == NEW + OLD
    assert lead > 3


def test_a_copy_that_is_published_is_not_deleted(master, lagging, tmp_path):
    source = Handle().create(str(tmp_path / "source"), 100)
    source.add(["new"])
    for lead in itertools.count():
        name = f"name{lead}"
        Handle().create(master.url(name), 100).add(["old"])
        with contextlib.suppress(SeenError):
            source.copy(lagging(lead).url(name), overwrite=True)
            break
        assert Handle().open(master.url(name)).check(["old", "new"]) in (OLD + NEW, NEW + OLD)
    assert lead > 3


def test_a_repair_deletes_no_shard_that_the_master_has(master, lagging):
    direct = Handle().create(master.url("name"), 100)
    direct.add(["kept"])
    shard = keys.shards(master, "name")[0]
    master.call("RENAME", shard, "aside")
    proxy = lagging()
    master.call("RENAME", "aside", shard)
    with fails(Status.UNAVAILABLE, naming=ADVICE):
        Handle().open(proxy.url("name")).doctor(repair=True)
    assert direct.check(["kept"]) == OLD


def test_a_drop_spares_a_successor_that_the_replica_lacks(master, lagging):
    Handle().create(master.url("name"), 100)
    proxy = lagging()
    Handle().drop(master.url("name"))
    successor = Handle().create(master.url("name"), 100)
    with fails(Status.UNAVAILABLE, naming=ADVICE):
        Handle().drop(proxy.url("name"))
    assert successor.add(["a", "a"]) == NEW + OLD
