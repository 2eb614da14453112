"""Servers that allow few commands: an ACL user, and twemproxy."""
import itertools

import pytest

from support import keys
from support.library import (NEW, OLD, SHORT_MS, Detail, Handle, Severity, Status, assert_works,
                             fails, items)
from support.stores import MINIMAL_USER

LOGIN = "crawler:pw"
CAPACITY = 2_000_000


def assert_whole_life(address, servers, **options):
    handle = Handle().create(address, CAPACITY, **options)
    assert_works(handle)
    large = items(30_000)
    assert handle.add(large) == NEW * 30_000
    assert Handle().open(address).check(large[:500]) == OLD * 500
    info = handle.inspect(Detail.FILL)
    assert info.items == 30_200 and info.fill > 0
    assert max(each.severity for each in handle.doctor()) == Severity.RISK
    assert all(keys.shards(server, "default") for server in servers)
    handle.clear()
    assert_works(handle)
    handle.drop(address)
    assert not any(server.call("DBSIZE") for server in servers)


def assert_leases_and_windows(seen, url):
    """`url` makes the address of a name."""
    address = url("jobs")
    seen("create", address, "--window", "1h", "--capacity", 1000)
    for owner, claimed in (("one", ["a", "b"]), ("one", ["a", "b"]), ("two", [])):
        assert seen("claim", address, "--owner", owner, input=["a", "b"]).lines == claimed
    seen("release", address, "--owner", "one", input=["a"])
    seen("add", address, input=["b"])
    assert seen("claim", address, input=["a", "b"]).lines == ["a"]
    assert seen("list", url(None)).lines == ["jobs"]
    seen("drop", "--yes", address)


def refused(servers):
    entries = (dict(zip(entry[::2], entry[1::2]))
               for server in servers for entry in server.call("ACL", "LOG", 128))
    return {entry[b"object"].decode() for entry in entries}


def test_the_minimal_user_suffices_on_one_server(fleet, seen):
    server = fleet.server(MINIMAL_USER)
    fleet.replica(server)
    assert_whole_life(server.url(auth=LOGIN), [server], wait_replicas=1)
    assert_leases_and_windows(seen, lambda name: server.url(name, auth=LOGIN, db=1))
    assert refused([server]) == {"info", "role"}


def test_the_minimal_user_suffices_on_a_cluster(fleet, seen):
    cluster = fleet.cluster(MINIMAL_USER)
    assert_whole_life(cluster.url(auth=LOGIN), cluster.nodes)
    assert_leases_and_windows(seen, lambda name: cluster.url(name, auth=LOGIN))
    worker = Handle().create(cluster.url(auth=LOGIN, query="path=bulk"), 1000)
    shard = keys.shards(cluster, "default")[0]
    target = next(node for node in cluster.nodes if node is not cluster.owner(shard))
    stages = itertools.count()
    cluster.move_slot(shard, target, lambda: assert_works(worker, next(stages)))
    assert refused(cluster.nodes) == {"info"}


def test_a_user_who_may_not_ask_for_the_slots_or_the_time(fleet, seen):
    cluster = fleet.cluster(f"{MINIMAL_USER} -cluster +exists -time +pttl")
    assert_whole_life(cluster.url(auth=LOGIN), cluster.nodes)
    assert_leases_and_windows(seen, lambda name: cluster.url(name, auth=LOGIN))


def test_the_minimal_user_suffices_under_sentinel(fleet):
    group = fleet.sentinel(MINIMAL_USER)
    assert_whole_life(group.url(auth=LOGIN), group.masters())


def test_no_config_script_or_module_command_is_needed(fleet):
    server = fleet.server(*(f'rename-command {command} ""' for command in (
        "CONFIG", "EVAL", "EVALSHA", "SCRIPT", "MODULE", "CLUSTER")))
    assert_whole_life(server.url(), [server])


def test_a_user_who_may_only_read_can_check(fleet):
    server = fleet.server(f"user reader on >pw +@read {keys.ACL_PATTERN}")
    Handle().create(server.url()).add(["kept"])
    address = server.url(auth="reader:pw")
    assert Handle().open(address, read_only=True).check(["kept"]) == OLD
    with fails(Status.DENIED, naming="permission"):
        Handle().open(address).add(["other"])


@pytest.fixture
def twemproxy(fleet):
    backends = [fleet.server(), fleet.server()]
    return fleet.nutcracker(*backends), backends


def test_a_filter_works_through_twemproxy(twemproxy):
    front, backends = twemproxy
    assert_whole_life(front.url(query="proxy=yes"), backends)


def test_what_twemproxy_cannot_carry_is_said(twemproxy):
    with fails(Status.UNSUPPORTED, naming="proxy"):
        Handle().create(twemproxy[0].url(query="proxy=yes"),
                        wait_replicas=1).add(["one"])


def test_twemproxy_without_its_option_gets_a_hint(twemproxy):
    with fails(Status.UNAVAILABLE, naming="proxy=yes"):
        Handle().create(twemproxy[0].url(), timeout_ms=SHORT_MS)
