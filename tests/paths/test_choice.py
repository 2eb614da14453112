"""Which path is taken, and what takes over when a server withdraws one."""
import itertools

import pytest

from support import keys
from support.command import info
from support.library import (NEW, OLD, UNKNOWN, Handle, Status, assert_works,
                             fails, items)
from support.process import wait_until
from paths import (LOAD, MODULE, PATHS, calls, fast_paths, forget_calls,
                   major_version, module_command, temporary_keys)

LARGE = items(5000, "large")
_prefixes = itertools.count()


def add_fresh(handle, count=200):
    batch = items(count, next(_prefixes))
    assert handle.add(batch) == NEW * count
    assert handle.check(batch) == OLD * count


def assert_counted_once(handle, batch=LARGE):
    before = handle.inspect().items
    assert handle.add(batch) == NEW * len(batch)
    assert handle.add(batch) == OLD * len(batch)
    assert handle.inspect().items == before + len(batch)


def test_info_names_the_path(seen, server, loaded, name):
    for place, expected in ((server, "plain"), (loaded, "module")):
        seen("create", place.url(name))
        assert info(seen, place.url(name))["path"] == expected
        assert expected in seen("info", place.url(name)).out


@pytest.mark.parametrize("path", PATHS)
def test_the_address_forces_a_path(seen, loaded, path):
    address = loaded.url(query=f"path={path}")
    handle = Handle().create(address)
    assert info(seen, address)["path"] == path
    for count in (1, len(LARGE)):
        add_fresh(handle, count)
        assert fast_paths(loaded) == {path} - {"plain"}


def test_a_path_that_cannot_be_had_is_an_error(server, name):
    with fails(Status.UNSUPPORTED, naming="module"):
        Handle().create(server.url(name, "path=module"))
    assert not keys.every(server, name)
    with fails(Status.ARGUMENT, naming="auto, plain, bulk or module"):
        Handle().create(server.url(name, "path=quick"))


def test_a_master_that_is_down_is_not_taken_to_lack_the_module(fleet):
    cluster = fleet.cluster(LOAD, "cluster-require-full-coverage no")
    Handle().create(cluster.url(query="path=module"))
    needed = [cluster.owner(key) for key in (keys.parameters("default"), keys.anchor("default"))]
    next(node for node in cluster.nodes if node not in needed).kill()
    with fails(Status.UNAVAILABLE):
        Handle().open(needed[0].url(query="path=module"), timeout_ms=300)


@pytest.mark.parametrize("grow", [False, True])
def test_only_large_batches_go_in_bulk(server, name, grow):
    handle = Handle().create(server.url(name), grow=grow)
    forget_calls(server)
    for count in (1, 100):
        add_fresh(handle, count)
        assert not fast_paths(server)
    assert handle.add(LARGE) == NEW * len(LARGE)
    assert calls(server)["bitop"] == handle.inspect().shards
    forget_calls(server)
    assert handle.check(LARGE) == OLD * len(LARGE)
    assert calls(server)["getrange"] < 100


def test_the_module_comes_and_goes_node_by_node(fleet):
    cluster = fleet.cluster(*module_command())
    nodes = cluster.nodes
    nodes[0].call("MODULE", "LOAD", str(MODULE))
    handle = Handle().create(cluster.url(), 1_000_000)

    def users():
        add_fresh(handle)
        return [node for node in nodes if "module" in fast_paths(node)]
    assert users() == nodes[:1]
    assert handle.inspect().path == "mixed"
    with fails(Status.UNSUPPORTED, naming="module"):
        Handle().open(cluster.url(query="path=module"))
    for node in nodes[1:]:
        node.call("MODULE", "LOAD", str(MODULE))
    wait_until(lambda: users() == nodes, "the module to be noticed")
    assert handle.inspect().path == "module"
    for gone, path in enumerate(("mixed", "mixed", "plain"), 1):
        nodes[gone - 1].call("MODULE", "UNLOAD", "seen")
        assert users() == nodes[gone:]
        assert handle.inspect().path == path


@pytest.mark.parametrize("grow", [False, True])
def test_the_module_goes_in_the_middle_of_a_batch(fleet, grow):
    server = fleet.server(LOAD, *module_command())
    proxy = fleet.proxy(server)
    handle = Handle().create(proxy.url(), grow=grow)
    fault = proxy.intercept(lambda: server.call("MODULE", "UNLOAD", "seen"),
                            on="SEEN.ADD", skip=2)
    batch = items(13_000)  # enough for several commands
    answers, _ = handle.attempt("add", batch)
    assert fault.fired
    # From version 8 on, unloading closes the connection.
    assert set(answers) <= ({NEW, UNKNOWN} if major_version() >= 8 else {NEW})
    assert handle.check(batch) == OLD * len(batch)
    assert_counted_once(handle, items(300, "later"))


@pytest.mark.parametrize("rules, used", [
    ("", {"module"}), ("-seen.version", {"bulk"}), ("-seen.add", set()),
    ("-seen.check", {"module"}),
    ("-@all +@read +@write +@connection +seen.version +seen.add +seen.check",
     {"module"})])
def test_an_acl_decides_on_the_module(loaded, name, rules, used):
    loaded.call("ACL", "SETUSER", name, "on", ">pw", keys.ACL_PATTERN, "+@all",
                *rules.split())
    handle = Handle().create(loaded.url(auth=f"{name}:pw"))
    assert handle.add(LARGE) == NEW * len(LARGE)
    assert fast_paths(loaded) == used
    assert_works(handle)


@pytest.mark.parametrize("refusal", [
    "user default on nopass ~* +@all -{}", 'rename-command {} ""'],
    ids=["acl", "renamed"])
@pytest.mark.parametrize("command", ["multi", "exec", "bitop"])
def test_plain_takes_over_from_a_refused_command(fleet, refusal, command):
    server = fleet.server(refusal.format(command))
    handle = Handle().create(server.url())
    assert_counted_once(handle)
    assert not fast_paths(server)
    assert not temporary_keys(server)


def test_a_refused_bitop_is_not_tried_with_every_batch(fleet):
    """Each try sends the whole filter for nothing."""
    server = fleet.server("user default on nopass ~* +@all -bitop")
    handle = Handle().create(server.url(), 20_000)
    for _ in range(4):
        add_fresh(handle, 1000)
    tries = calls(server, "rejected_calls")["bitop"]
    assert 0 < tries <= 2 * handle.inspect().shards


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_plain_takes_over_when_memory_is_short(fleet, policy):
    server = fleet.server(f"maxmemory-policy {policy}")
    handle = Handle().create(server.url())
    server.call("CONFIG", "SET", "maxmemory",
                server.info()["used_memory"] + (8 << 20))
    assert_counted_once(handle)
    assert server.info()["evicted_keys"] == 0
    assert not fast_paths(server)


def test_the_module_needs_no_free_memory(fleet):
    server = fleet.server(LOAD)
    handle = Handle().create(server.url())
    server.call("CONFIG", "SET", "maxmemory", 1)
    assert_counted_once(handle)


def test_plain_takes_over_where_a_shard_is_too_large_to_send(fleet):
    server = fleet.server()
    handle = Handle().create(server.url(), 5_000_000)
    state = handle.inspect()
    assert state.bytes / state.shards > 1 << 20
    server.call("CONFIG", "SET", "client-query-buffer-limit", 1 << 20)
    batch = items(50_000)
    assert handle.add(batch) == NEW * len(batch)
    assert handle.inspect().items == len(batch)
    assert not fast_paths(server)


def test_every_path_follows_a_migrating_slot(fleet):
    cluster = fleet.cluster(LOAD, masters=2)
    Handle().create(cluster.url())
    handles = [Handle().open(cluster.url(query=f"path={path}"))
               for path in PATHS]

    def work():
        for handle in handles:
            assert_counted_once(handle, items(300, next(_prefixes)))
    key = keys.shards(cluster, "default")[1]
    target, = set(cluster.nodes) - {cluster.owner(key)}
    cluster.move_slot(key, target, work)
    work()
    assert not temporary_keys(cluster)
