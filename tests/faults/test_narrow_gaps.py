"""Faults that strike between two steps of one call."""
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import keys
from support.library import (NEW, OLD, SHORT_MS, Handle, Status, assert_works, fails, having,
                             items)
from support.proxy import ALWAYS

BUSY = b"-BUSY Redis is busy running a script.\r\n"


def test_a_server_that_is_busy_at_select_is_waited_for(fleet):
    proxy = fleet.proxy(fleet.server())
    proxy.answer(BUSY, on="SELECT", times=ALWAYS)
    with fails(Status.UNAVAILABLE, naming="busy"):
        Handle().create(proxy.url(db=1), timeout_ms=SHORT_MS)
    proxy.heal()
    busy = proxy.answer(BUSY, on="SELECT", times=2)
    assert_works(Handle().create(proxy.url(db=1)))
    assert busy.fired == 2


def test_a_write_after_a_restart_sets_the_bits_that_the_look_found_set(fleet):
    server = fleet.server()
    proxy = fleet.proxy(server)
    worker = Handle().create(proxy.url(query="path=plain"), 1000, 1e-4)
    server.call("SAVE")
    worker.add(items(1000, "unsaved"))
    batch = items(50)
    batch = having(NEW, batch, worker.check(batch))
    looked, restarted = threading.Event(), threading.Event()

    def hold_the_write():
        looked.set()
        restarted.wait(30)
    proxy.intercept(hold_the_write, on="BITFIELD")
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(worker.add, batch)
        assert looked.wait(30)
        server.kill()
        server.start()
        restarted.set()
        assert adding.result() == NEW * len(batch)
    assert worker.check(items(10, "unsaved")) == NEW * 10
    assert worker.check(batch) == OLD * len(batch)


@pytest.mark.parametrize("before", ["WATCH", "DEL"])
def test_a_shard_repaired_after_a_write_left_a_stub_is_kept(proxy, server, name, before):
    doctor = Handle().create(server.url(name), 100)
    worker = Handle().open(proxy.url(name, "path=plain"))
    [shard] = keys.shards(server, name)
    repairs = []

    def lose_the_shard():
        server.call("DEL", shard)
        proxy.intercept(lambda: repairs.extend(doctor.doctor(repair=True)), on=before)
    proxy.intercept(lose_the_shard, on="BITFIELD")
    with fails(Status.LOST, naming="shard"):
        worker.add(["one"])
    assert "repair" in {finding.topic for finding in repairs}
    assert doctor.add(["two", "two"]) == NEW + OLD
