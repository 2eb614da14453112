"""Waiting for replicas, and following Sentinel."""
import pytest
import redis

from support import keys
from support.library import NEW, OLD, SHORT_MS, UNKNOWN, Handle, Status, assert_works, fails, items
from support.load import Load
from support.process import wait_until
from support.proxy import ALWAYS
from support.servers import HOST, free_port

BATCH = items(100)


@pytest.fixture
def pair(fleet):
    master = fleet.server()
    replica = fleet.replica(master)
    Handle().create(master.url(), wait_replicas=1)
    return master, replica


def test_an_acknowledged_add_is_on_the_replica(pair):
    master, replica = pair
    reader = Handle().open(replica.url(), read_only=True)
    assert Handle().open(master.url(), wait_replicas=1).add(BATCH) == NEW * 100
    master.kill()
    assert reader.check(BATCH) == OLD * 100


def test_a_write_that_no_replica_took_is_unknown(fleet, pair):
    master, replica = pair
    proxy = fleet.proxy(master)
    worker = Handle().open(proxy.url(), wait_replicas=1, timeout_ms=SHORT_MS)
    frozen = []

    def freeze_once_the_reads_are_confirmed(reply):
        if reply == b":1\r\n" and not frozen:  # once, as the last WAIT ends after the thaw
            frozen.append(replica.freeze())
        return reply
    proxy.corrupt(freeze_once_the_reads_are_confirmed, on="WAIT", times=ALWAYS)
    with fails(Status.UNAVAILABLE, naming="replica") as caught:
        worker.add(BATCH)
    assert caught.value.answers == UNKNOWN * 100
    proxy.heal()
    replica.thaw()
    master.wait_for_replicas()
    assert_works(worker)


def test_a_repeat_of_an_unreplicated_add_is_not_acknowledged(pair):
    master, replica = pair
    worker = Handle().open(master.url(), wait_replicas=1, timeout_ms=SHORT_MS)
    replica.freeze()
    Handle().open(master.url()).add(BATCH)
    with fails(Status.UNAVAILABLE, naming="replica") as caught:
        worker.add(BATCH)
    assert not {NEW, OLD} & set(caught.value.answers)


def test_an_add_fails_with_fewer_replicas_than_asked_for(pair):
    with fails(Status.UNAVAILABLE, naming="replica"):
        Handle().open(pair[0].url(), wait_replicas=2,
                      timeout_ms=SHORT_MS).add(BATCH)


def test_a_file_has_no_replicas(tmp_path):
    with fails(Status.ARGUMENT, naming="replica"):
        Handle().create(tmp_path / "f", wait_replicas=1)


def test_sentinel_has_its_own_password(fleet, certificates):
    group = fleet.sentinel(password="data-s3cr", tls=certificates,
                           sentinel_password="watch-s3cr")

    def address(watch, data):
        return group.url(auth=f":{data}", query=(
            f"cacert={certificates.ca}&sentinel_password={watch}"))
    assert_works(Handle().create(address("watch-s3cr", "data-s3cr")))
    for password in ("watch-s3cr", "data-s3cr"):
        with fails(Status.DENIED, naming="password") as caught:
            Handle().open(address(password, password))
        assert "s3cr" not in caught.value.message


def test_a_dead_sentinel_is_passed_over_and_a_wrong_service_named(fleet):
    group = fleet.sentinel()
    both = f"redis+sentinel://{HOST}:{free_port()},{group.sentinel.endpoint}"
    assert_works(Handle().create(f"{both}/{group.service}"))
    assert keys.shards(group.first_master, "default")
    with fails(Status.ARGUMENT, naming="misspelt"):
        Handle().open(f"{both}/misspelt", timeout_ms=SHORT_MS)


def ask_for_failover(group):
    try:
        return group.sentinel.call("SENTINEL", "FAILOVER", group.service)
    except redis.ResponseError:
        return False


@pytest.mark.parametrize("cause", ["kill", "request"])
def test_workers_follow_a_failover(fleet, cause):
    """On request the old master stays up, and takes writes that are lost."""
    group = fleet.sentinel()
    Handle().create(group.url(), 2_000_000, wait_replicas=1)
    workers = [Handle().open(group.url(), wait_replicas=1, timeout_ms=SHORT_MS)
               for _ in range(3)]
    with Load(workers) as load:
        if cause == "kill":
            group.first_master.kill()
        else:
            wait_until(lambda: ask_for_failover(group), "a failover to start")
        wait_until(lambda: group.masters() == [group.replica], "the failover")
        fleet.replica(group.replica)
    load.assert_guarantees(Handle().open(group.replica.url()))


def test_serve_does_not_start_with_a_wrong_password_for_the_master(fleet, seen):
    group = fleet.sentinel(password="right")
    for auth in (":wrong", ""):
        result = seen("serve", group.url(auth=auth), "--listen", f"{HOST}:0", status=4, timeout=20)
        assert "password" in result.err
