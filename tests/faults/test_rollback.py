"""A handle says when the store has forgotten what it met, and only then."""
import shutil

import pytest

from scenarios import upheaval
from support import keys
from support.command import EXACT, finish, read_until, send
from support.library import NEW, OLD, UNKNOWN, Detail, Handle, SeenError, assert_works, items
from support.process import wait_until
from support.proxy import ALWAYS

BATCH = items(2000)
ROLLED_BACK = 8


def rollbacks(handle):
    info = handle.inspect(Detail.CACHED)
    assert bool(info.flags & ROLLED_BACK) == (info.rollbacks > 0)
    return info.rollbacks


def go_back(server):
    server.kill()
    server.start()


@pytest.mark.parametrize("options", [{"capacity": 100_000}, {"capacity": 100, "grow": True},
                                     {"capacity": 100_000, "window_ms": 3_600_000}], ids=str)
@pytest.mark.parametrize("then", [BATCH, ["other"]], ids=["same", "other"])
def test_an_older_snapshot(fleet, options, then):
    server = fleet.server()
    worker = Handle().create(server.url(), **options)
    server.call("SAVE")
    for count in (1, 2):
        worker.add(BATCH + items(100, count))
        assert rollbacks(worker) == count - 1
        go_back(server)
        assert worker.add(then) == NEW * len(then)
        assert rollbacks(worker) == count
    assert_works(worker)
    assert rollbacks(worker) == 2


def test_layers_that_another_worker_makes_again_are_not_lost(fleet):
    server = fleet.server()
    proxy = fleet.proxy(server)
    worker = Handle().create(proxy.url(), 100, grow=True)
    server.call("SAVE")
    worker.add(BATCH)
    go_back(server)
    proxy.disconnect()
    other = Handle().open(server.url())

    def grow_again(reply):
        if reply == b"$0\r\n\r\n":  # the worker has found a shard missing
            other.add(items(2000, "other"))
            proxy.heal()
        return reply
    proxy.corrupt(grow_again, on="GETRANGE", times=ALWAYS)
    assert worker.add(["fresh"]) == NEW
    assert other.check(["other-0", "fresh"]) == OLD * 2
    assert rollbacks(worker) == 1


def test_a_layer_that_is_made_again_in_another_size(fleet, tmp_path):
    server = fleet.server()
    worker = Handle().create(server.url(), 1024, grow=True)
    server.call("SAVE")
    worker.add(BATCH[:1300])
    assert worker.inspect().layers == 2
    go_back(server)
    Handle().create(tmp_path / "other", 1024, expansion=8).add(items(1300, "other"))
    Handle().open(server.url()).merge(tmp_path / "other", force=True)
    assert worker.check(items(1300, "other")) == OLD * 1300


def server_that_can_reload(fleet):
    is_redis_6 = fleet.server().info()["redis_version"].startswith("6.")
    return fleet.server("" if is_redis_6 else "enable-debug-command yes")


def lose_commands(server, proxy, first, count):
    """The server will go back over `count` commands, from number `first` on."""
    def restore_and_disconnect():
        server.call("DEBUG", "RELOAD", "NOSAVE")
        server.call("CLIENT", "KILL", "TYPE", "normal")
    server.call("FLUSHALL")
    proxy.heal()
    proxy.intercept(lambda: server.call("SAVE"), skip=first)
    return proxy.intercept(restore_and_disconnect, skip=first + count - 1)


def test_a_copy_whose_server_goes_back_is_whole_or_fails(fleet, tmp_path):
    server = server_that_can_reload(fleet)
    proxy = fleet.proxy(server)
    source = Handle().create(tmp_path / "source", 1024, grow=True)
    source.add(BATCH[:1300])
    source.copy(proxy.url())
    failures = 0
    for first in range(0, len(proxy.commands) - 8, 2):
        rollback = lose_commands(server, proxy, first, 5)
        try:
            source.copy(proxy.url())
            copy = Handle().open(server.url())  # it fails if the publishing was undone
        except SeenError:
            failures += 1
        else:
            assert copy.check(BATCH[:1300]) == OLD * 1300, first
        assert rollback.fired
    assert failures > 0


def test_a_filter_whose_server_goes_back_while_it_is_created_works_or_fails(fleet):
    server = server_that_can_reload(fleet)
    proxy = fleet.proxy(server)
    Handle().create(proxy.url(), 1024)
    for first in range(len(proxy.commands) - 3):
        rollback = lose_commands(server, proxy, first, 2)
        try:
            worker = Handle().create(proxy.url(), 1024)
        except SeenError:
            continue
        assert rollback.fired and worker.inspect(Detail.CACHED).layers == 1, first
        assert_works(worker)


def test_a_handle_that_only_checks(fleet):
    server = fleet.server()
    writer = Handle().create(server.url())
    reader = Handle().open(server.url(), read_only=True)
    server.call("SAVE")
    writer.add(BATCH)
    assert reader.check(BATCH) == OLD * len(BATCH)
    go_back(server)
    assert reader.check(["other"]) == NEW
    assert rollbacks(reader) == 1


def test_a_lagging_replica_behind_a_proxy(fleet):
    master = fleet.server()
    replica = fleet.replica(master)
    proxy = fleet.proxy(master)
    worker = Handle().create(proxy.url())
    master.wait_for_replicas()
    replica.call("REPLICAOF", "NO", "ONE")
    worker.add(BATCH)
    proxy.server = replica
    proxy.disconnect()
    assert worker.add(["other"]) == NEW
    assert rollbacks(worker) == 1


def test_a_lagging_replica_that_was_the_master_before(fleet):
    """The address names it, and the first connection to it never broke."""
    cluster = fleet.cluster(replicas=1)
    first, second = cluster.nodes[0], cluster.nodes[3]
    worker = Handle().create(cluster.url(), 1_000_000)
    worker.add(items(2000, "early"))
    first.wait_for_replicas()
    second.call("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_until(lambda: not first.is_master(), "the first failover")
    upheaval.settle(cluster)
    first.call("CONFIG", "SET", "masterauth", "wrong")
    first.call("CLIENT", "KILL", "TYPE", "master")
    worker.add(BATCH)
    second.kill()
    first.call("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_until(lambda: all(upheaval.slot_map(node)[0][2] == first.port
                           for node in cluster.masters()), "the second failover")
    cluster.wait_until_healthy()
    Handle().open(cluster.url()).add(items(5000, "other"))  # so that no count falls
    assert NEW in worker.add(BATCH)
    assert rollbacks(worker) == 1


def test_a_reload_that_keeps_the_connection(fleet):
    server = server_that_can_reload(fleet)
    worker = Handle().create(server.url())
    server.call("SAVE")
    worker.add(BATCH)
    server.call("DEBUG", "RELOAD", "NOSAVE")
    assert worker.add(BATCH) == NEW * len(BATCH)
    assert rollbacks(worker) == 1


def test_a_backup_copied_over_a_file(tmp_path):
    worker = Handle().create(tmp_path / "live")
    shutil.copyfile(tmp_path / "live", tmp_path / "backup")
    worker.add(BATCH)
    shutil.copyfile(tmp_path / "backup", tmp_path / "live")
    assert worker.add(BATCH) == NEW * len(BATCH)
    assert rollbacks(worker) == 1


def test_a_rollback_after_a_clear(fleet):
    server = fleet.server()
    worker = Handle().create(server.url())
    Handle().open(server.url()).clear()
    server.call("SAVE")
    worker.add(BATCH)
    worker.add(items(2000, "more"))
    go_back(server)
    worker.add(["other"])
    assert rollbacks(worker) == 1


def test_a_restart_that_loses_nothing_is_none(fleet):
    server = fleet.server()
    worker = Handle().create(server.url())
    worker.add(BATCH)
    server.restart()
    assert worker.add(BATCH) == OLD * len(BATCH)
    assert rollbacks(worker) == 0


def test_a_clear_is_none(address):
    worker, other = Handle().create(address), Handle().create(address)
    for clearer in (worker, other, other):
        assert worker.add(BATCH) == NEW * len(BATCH)
        clearer.clear()
    assert_works(worker)
    assert rollbacks(worker) == 0


@pytest.mark.parametrize("store", ["redis", "cluster"])
def test_a_repair_is_none(address, place, name):
    worker = Handle().create(address)
    worker.add(BATCH)
    for key in keys.shards(place, name)[:5]:
        place.owner(key).call("DEL", key)
    Handle().open(address).doctor(repair=True)
    assert NEW in worker.add(BATCH)
    assert rollbacks(worker) == 0


def test_the_command_warns_and_goes_on(fleet, seen):
    server = fleet.server()
    seen("create", server.url(), *EXACT)
    server.call("SAVE")
    child = seen.start("dedup", server.url())
    send(child, "a")
    read_until(child.stdout, "a\n")
    go_back(server)
    send(child, "a", "b")
    status, printed, error = finish(child)
    assert (status, printed, error.count("rolled back")) == (3, ["a", "b"], 1)


@pytest.mark.parametrize("skip", range(7))
def test_a_rollback_at_any_write_of_a_step_of_growth_damages_nothing(fleet, skip):
    master = fleet.server()
    server, proxy = fleet.replica(master), fleet.proxy(master)
    worker = Handle().create(proxy.url(query="path=plain"), 1024, grow=True)
    full = items(worker.layers()[0].capacity)
    worker.add(full)
    master.wait_for_replicas()
    server.call("REPLICAOF", "NO", "ONE")

    def fail_over():
        proxy.server = server
        proxy.disconnect()
    fault = proxy.intercept(fail_over, on="BITFIELD", skip=skip)
    for item in items(4, "more"):
        answers, error = worker.attempt("add", [item])
        assert not error or answers == UNKNOWN
    assert fault.fired
    assert worker.check(full) == OLD * len(full)
    assert_works(Handle().create(server.url(), 1024))


def test_a_rollback_of_the_fallback(fleet, tmp_path):
    server = fleet.server()
    old = Handle().create(server.url())
    server.call("SAVE")
    old.add(BATCH)
    worker = Handle().create(tmp_path / "new", fallback=server.url())
    assert worker.add(BATCH) == OLD * len(BATCH)
    go_back(server)
    assert worker.add(BATCH) == NEW * len(BATCH)
    assert rollbacks(worker) == 1
