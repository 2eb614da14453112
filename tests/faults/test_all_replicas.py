"""Waiting for all replicas."""
import pytest

from support.command import finish, read_until, send
from support.library import NEW, SHORT_MS, Handle, Status, fails, items
from support.load import Load
from support.process import wait_until

ALL = 2**64 - 1


def test_a_planned_failover_with_two_replicas_loses_nothing(fleet):
    group = fleet.sentinel(replicas=2, down_after_ms=5000)
    for server in group.servers:  # Redis's default, which would have slowed the start
        server.call("CONFIG", "SET", "repl-diskless-sync-delay", 5)
    Handle().create(group.url(), 2_000_000)
    with Load([Handle().open(group.url(), wait_replicas=ALL) for _ in range(3)]) as load:
        heir = group.fail_over()
    assert all("unknown" in error.message for error in load.errors)  # and none timed out
    assert [each for each in group.servers[1:] if each.is_master()] == [heir]
    load.assert_guarantees(Handle().open(heir.url()))


@pytest.mark.parametrize("kind", ["server", "cluster"])
def test_each_replica_must_confirm(fleet, kind):
    if kind == "server":
        master = fleet.server()
        replicas = [fleet.replica(master) for _ in range(2)]
    else:
        master, *replicas = fleet.cluster(masters=1, replicas=2).nodes
        wait_until(lambda: len(master.call("CLUSTER", "SLOTS")[0]) == 5 or
                   not master.call("SET", "a", "b"), "the replicas to be listed")
    Handle().create(master.url())
    worker = Handle().open(master.url(), wait_replicas=ALL, timeout_ms=2 * SHORT_MS)
    assert worker.add(items(10)) == NEW * 10
    replicas[1].freeze()
    with fails(Status.UNAVAILABLE, naming="1 of 2 replicas"):
        worker.add(["later"])


def test_all_is_at_least_one(server, name):
    Handle().create(server.url(name))
    with fails(Status.UNAVAILABLE, naming="0 of 1 replicas"):
        Handle().open(server.url(name), wait_replicas=ALL, timeout_ms=SHORT_MS).add(["a"])


def test_the_command_goes_on_after_a_write_whose_outcome_is_unknown(fleet, seen):
    master = fleet.server()
    fleet.replica(master)
    proxy = fleet.proxy(master)
    seen("create", master.url(), "--capacity", "1k")
    child = seen.start("dedup", proxy.url(), "--wait-replicas", "all")
    cut = proxy.cut("before", on="BITFIELD", skip=1)  # the first is the read's
    send(child, "a")
    read_until(child.stderr, "saved 1 line")
    send(child, "b")
    assert cut.fired and finish(child)[:2] == (3, ["b"])


def test_the_command_warns_of_a_smaller_number(fleet, seen):
    master = fleet.server()
    for _ in range(2):
        fleet.replica(master)
    seen("create", master.url(), "--capacity", "1k")
    for wanted in ("1", "2", "all"):
        result = seen("dedup", master.url(), "--wait-replicas", wanted, input=[wanted])
        assert result.lines == [wanted]
        assert ("--wait-replicas all" in result.err) == (wanted == "1")
