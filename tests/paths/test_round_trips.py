"""What a batch costs on the wire, and that the savings change no answer and no count."""
import math
import time

import pytest

from support import keys
from support.library import NEW, OLD, Handle, Status, assert_loud, fails, items
from support.stores import LOAD_MODULE


def cost(proxy, handle, batch):
    proxy.reset_counts()
    return handle.add(batch), proxy.round_trips


def count_of(address):
    return Handle().open(address).inspect().items


def test_a_single_item_takes_one_round_trip_whether_new_or_not(server, proxy, name):
    Handle().create(server.url(name)).add(items(20, "old"))
    worker = Handle().open(proxy.url(name))
    worker.add(["first"])
    for old, new in zip(items(20, "old"), items(20)):
        assert [cost(proxy, worker, [each]) for each in (old, new, new)] == [
            (OLD, 1), (NEW, 1), (OLD, 1)]
    assert count_of(server.url(name)) == 41


@pytest.mark.parametrize("settle", ["close", "inspect"])
def test_the_count_of_a_blind_repeat_is_corrected_in_the_end(server, name, settle):
    Handle().create(server.url(name)).add(["a", "b"])
    worker = Handle().open(server.url(name))
    assert worker.add(["a"]) == OLD
    getattr(worker, settle)()
    assert count_of(server.url(name)) == 2


def test_a_deferred_correction_leaves_no_key_of_a_dropped_filter(server, name):
    Handle().create(server.url(name)).add(["a", "b"])
    worker = Handle().open(server.url(name))
    worker.add(["a"])
    Handle().drop(server.url(name))
    worker.close()
    assert not keys.every(server, name)


def test_a_single_item_through_a_proxy_leaves_no_key_of_a_dropped_filter(server, name):
    worker = Handle().create(server.url(name, "proxy=yes"))
    Handle().drop(server.url(name))
    with fails(Status.LOST):
        worker.add(["a"])
    assert not keys.every(server, name)


def test_a_run_of_repeats_writes_nothing(server, proxy, name):
    Handle().create(server.url(name)).add(items(100))
    worker = Handle().open(proxy.url(name))
    for item in items(100)[:50]:
        worker.add([item])
    proxy.reset_counts()
    assert {worker.add([item]) for item in items(100)[50:]} == {OLD}
    assert "BITFIELD" not in proxy.commands


def test_a_full_server_still_answers_a_single_repeat(fleet):
    server = fleet.server()
    Handle().create(server.url()).add(["a", "b"])
    worker = Handle().open(server.url())
    server.call("CONFIG", "SET", "maxmemory", 1)
    assert worker.add(["a"]) == OLD
    with fails(Status.FULL):
        worker.add(["c"])


def test_a_single_item_is_never_new_in_a_shard_that_was_cut_short(server, name):
    Handle().create(server.url(name)).add(["a"])
    worker = Handle().open(server.url(name))
    for key in keys.shards(server, name):
        server.call("SET", key, server.call("GETRANGE", key, 0, keys.SHARD_HEADER_BYTES - 1))
    assert_loud(worker, ["a"], Status.LOST, naming="shard")


@pytest.mark.parametrize("command, refusal", [("BITFIELD", b"-READONLY a replica\r\n"),
                                              ("STRLEN", b"-NOPERM not for you\r\n")])
def test_a_refusal_leaves_a_single_item_in_no_doubt(server, proxy, name, command, refusal):
    Handle().create(server.url(name)).add(["old"])
    worker = Handle().open(proxy.url(name))
    worker.add(["first"])  # which is read first, as the handle does not know the room yet
    for item, answer in ("new", NEW), ("old", OLD):
        fault = proxy.answer(refusal, on=command)
        assert worker.add([item]) == answer and fault.fired


def test_the_copies_of_an_item_are_not_sent(proxy, name):
    worker = Handle().create(proxy.url(name, "path=plain"))
    worker.add(items(2, "warm"))
    assert cost(proxy, worker, ["a", "b"] * 500) == (NEW * 2 + OLD * 998, 2)
    assert proxy.commands.count("GETRANGE") <= 4
    assert worker.check(["a", "c"] * 2) == (OLD + NEW) * 2


def test_the_module_takes_a_batch_in_one_command(fleet):
    proxy = fleet.proxy(fleet.server(LOAD_MODULE))
    worker = Handle().create(proxy.url(), 5_000_000)
    assert cost(proxy, worker, items(100))[0] == NEW * 100
    assert proxy.commands.count("SEEN.ADD") == 1


@pytest.mark.parametrize("path", ["auto", "module"])
def test_the_module_of_release_1_0_gives_way_to_the_plain_path(fleet, path):
    """That module takes only one shard in a command, and refuses more as the proxy does here."""
    proxy = fleet.proxy(fleet.server(LOAD_MODULE))
    worker = Handle().create(proxy.url(query=f"path={path}"), 5_000_000)
    refusal = proxy.answer(b"-ERR wrong number of arguments for 'seen.add' command\r\n",
                           on="SEEN.ADD", times=math.inf)
    began = time.monotonic()
    for known in range(0, 400, 20):
        assert worker.add(items(known + 20)) == OLD * known + NEW * 20
    # A worker tries the module again after two seconds.
    assert 1 <= refusal.fired <= 1 + (time.monotonic() - began) / 2
    assert count_of(proxy.url()) == 400


def test_the_module_serves_a_cluster_that_an_acl_hides(fleet):
    """With one master and no CLUSTER SLOTS, only a refusal of mixed slots shows the Cluster."""
    master, = fleet.cluster(LOAD_MODULE, masters=1).nodes
    master.call("ACL", "SETUSER", "default", "-cluster")
    proxy = fleet.proxy(master)
    worker = Handle().create(proxy.url(), 5_000_000)
    assert worker.add(items(100)) == NEW * 100
    assert cost(proxy, worker, items(200))[0] == OLD * 100 + NEW * 100
    assert proxy.commands.count("SEEN.ADD") > 1 and "BITFIELD" not in proxy.commands


def test_in_a_cluster_a_repeat_defers_no_correction_to_a_master_that_may_fail(cluster, name):
    Handle().create(cluster.url(name)).add(["a", "b"])
    worker = Handle().open(cluster.url(name))
    assert worker.add(["a"]) == OLD
    assert count_of(cluster.url(name)) == 2
