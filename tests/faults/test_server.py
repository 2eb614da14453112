"""One server in trouble: frozen, restarting, full, demoted or flushed."""
import pytest

from support import keys
from support.library import (NEW, OLD, SHORT_MS, SKIPPED, Handle, Status, assert_loud, assert_works,
                             fails, items)
from support.process import wait_until
from support.servers import HOST, free_port

KNOWN, FRESH = items(100, "known"), items(100, "fresh")


@pytest.fixture
def own(fleet):
    return fleet.server()


@pytest.fixture
def worker(own):
    Handle().create(own.url()).add(KNOWN)
    return Handle().open(own.url(), timeout_ms=SHORT_MS)


def assert_refused(worker, status, naming):
    """An add fails, and says that it changed no new item."""
    with fails(status, naming=naming) as caught:
        worker.add(FRESH)
    assert caught.value.answers == SKIPPED * 100


def assert_recovered(worker):
    assert worker.add(KNOWN + FRESH) == OLD * 100 + NEW * 100


def test_a_frozen_server_is_unavailable_until_it_thaws(worker, own):
    own.freeze()
    assert_refused(worker, Status.UNAVAILABLE, naming=own.endpoint)
    own.thaw()
    assert_recovered(worker)


def test_a_handle_outlives_a_restart(worker, own):
    own.call("SAVE")
    own.kill()
    assert_refused(worker, Status.UNAVAILABLE, naming=own.endpoint)
    own.start()
    assert_recovered(worker)


def test_a_restart_between_calls_goes_unnoticed(worker, own):
    own.restart()
    assert_recovered(worker)


def test_loading_is_waited_out_within_the_deadline(worker, own):
    patient = Handle().open(own.url(), timeout_ms=60_000)
    worker.open(own.url(), timeout_ms=SHORT_MS)
    # A loading server answers after each 2 MiB.
    own.client.mset({f"filler{n}": bytes(32 << 10) for n in range(1500)})
    own.call("CONFIG", "SET", "rdbcompression", "no")
    own.call("SAVE")
    own.kill()
    own.arguments = ("--key-load-delay", 1500)
    own.is_ready = own.is_listening
    own.start()
    assert_refused(worker, Status.UNAVAILABLE, naming="loading")
    assert_recovered(patient)


def test_a_server_out_of_memory_refuses_adds_but_checks(worker, own):
    own.call("CONFIG", "SET", "maxmemory", 1)
    assert_refused(worker, Status.FULL, naming="memory")
    assert worker.check(KNOWN + FRESH) == OLD * 100 + NEW * 100
    own.call("CONFIG", "SET", "maxmemory", 0)
    assert_recovered(worker)


def test_a_master_turned_replica_is_unavailable(worker, own):
    own.call("REPLICAOF", HOST, free_port())
    assert_refused(worker, Status.UNAVAILABLE, naming="READONLY|replica")
    own.call("REPLICAOF", "NO", "ONE")
    assert_recovered(worker)


def test_a_master_short_of_replicas_is_unavailable(worker, own):
    own.call("CONFIG", "SET", "min-replicas-to-write", 1)
    assert_refused(worker, Status.UNAVAILABLE, naming="replicas")
    own.call("CONFIG", "SET", "min-replicas-to-write", 0)
    assert_recovered(worker)


def test_a_server_that_cannot_save_is_an_outage(worker, own):
    (own.folder / "dump.rdb").mkdir()
    own.call("CONFIG", "SET", "save", "3600 1")
    own.call("BGSAVE")
    wait_until(lambda: own.info()["rdb_last_bgsave_status"] == "err")
    assert_refused(worker, Status.UNAVAILABLE, naming="MISCONF")


def test_a_password_changed_under_a_worker(worker, own):
    own.call("CONFIG", "SET", "requirepass", "changed")
    own.call("CLIENT", "KILL", "TYPE", "normal")
    assert_refused(worker, Status.DENIED, naming="password")


@pytest.mark.parametrize("lose", [
    lambda own: own.call("FLUSHALL"),
    lambda own: own.restart(keep_data=False)], ids=["FLUSHALL", "restart"])
def test_an_emptied_server_is_loud(worker, own, lose):
    lose(own)
    assert_loud(worker, KNOWN, Status.LOST, naming="flushed")
    with fails(Status.NOT_FOUND):
        Handle().open(own.url())
    assert own.call("DBSIZE") == 0


def test_an_eviction_is_loud(worker, own):
    own.call("CONFIG", "SET", "maxmemory-policy", "allkeys-random")
    own.call("CONFIG", "SET", "maxmemory", 1)
    wait_until(lambda: not keys.shards(own, "default"), "the eviction")
    own.call("CONFIG", "SET", "maxmemory", 0)
    assert_loud(worker, KNOWN, Status.LOST, naming="evict")


def test_a_flush_between_the_read_and_the_write_is_loud(fleet, own, worker):
    proxy = fleet.proxy(own)
    worker.open(proxy.url())
    proxy.intercept(lambda: own.call("FLUSHALL"), on="BITFIELD")
    assert_loud(worker, FRESH, Status.LOST)
    with fails(Status.NOT_FOUND):
        Handle().open(own.url())
    assert_works(Handle().create(own.url("other")))
