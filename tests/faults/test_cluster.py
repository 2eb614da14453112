"""Redis Cluster: discovery, spread, resharding and failover."""
import collections
from urllib.parse import quote

import pytest

from support import keys
from support.library import NEW, OLD, SHORT_MS, SKIPPED, Handle, Status, assert_works, fails, items
from support.load import Load
from support.process import wait_until
from support.servers import HOST, free_port, make_url

CAPACITY = 2_000_000
BATCH = items(300)


def test_any_node_or_list_of_nodes_reaches_the_filter(cluster, name):
    Handle().create(cluster.url(name), CAPACITY).add(BATCH)
    dead_first = f"{HOST}:{free_port()},{cluster.nodes[2].endpoint}"
    for address in (cluster.nodes[1].url(name),
                    make_url("redis", dead_first, name)):
        assert Handle().open(address).check(BATCH) == OLD * 300


def test_a_database_number_is_refused(cluster, name):
    with fails(Status.ARGUMENT, naming="database 1"):
        Handle().create(cluster.url(name, db=1))


@pytest.mark.parametrize("pattern", ["%s", "{%s}"])
@pytest.mark.parametrize("capacity", [10_000_000, 40_000_000])
def test_a_filter_spreads_evenly(cluster, name, pattern, capacity):
    address = cluster.url(quote(pattern % name))
    handle = Handle().create(address, capacity, 1e-4)
    sizes = [sum(master.call("STRLEN", key)
                 for key in master.call("KEYS", f"*{name}*")
                 if master.call("TYPE", key) == b"string")
             for master in cluster.masters()]
    info = handle.inspect()
    handle.drop(address)
    assert sum(sizes) >= info.bytes
    assert max(sizes) - min(sizes) <= 1.1 * info.bytes / info.shards
    assert max(sizes) <= 1.5 * min(sizes)


def reads_served(node):
    return node.info("commandstats").get("cmdstat_getrange", {}).get("calls")


def test_a_batch_goes_to_all_masters_at_once(cluster, name):
    Handle().create(cluster.url(name), CAPACITY)
    handle = Handle().open(cluster.url(name), timeout_ms=SHORT_MS)
    for frozen in cluster.nodes:
        assert handle.check(BATCH) == NEW * 300
        others = {node: reads_served(node)
                  for node in cluster.nodes if node is not frozen}
        frozen.freeze()
        try:
            with fails(Status.UNAVAILABLE, naming=frozen.endpoint) as caught:
                handle.check(BATCH)
        finally:
            frozen.thaw()
        assert set(caught.value.answers) <= {NEW, SKIPPED}
        assert all(reads_served(node) > count + 20
                   for node, count in others.items())


def test_workers_carry_on_while_slots_move(fleet, name):
    cluster = fleet.cluster(replicas=1)
    address = cluster.url(name)
    Handle().create(address, CAPACITY)
    before = keys.every(cluster, name)
    with Load([Handle().open(address) for _ in range(4)]) as load:
        for key in before:
            masters = cluster.masters()
            target = masters[masters.index(cluster.owner(key)) - 1]
            cluster.move_slot(key, target, load.advance)
            wait_until(lambda: cluster.owner(key) is target)
    assert not load.errors
    load.assert_guarantees(Handle().open(cluster.nodes[-1].url(name)))
    assert keys.every(cluster, name) == before


def test_a_master_is_killed_under_load(fleet, name):
    cluster = fleet.cluster(replicas=1, node_timeout_ms=1500)
    Handle().create(cluster.url(name), CAPACITY, wait_replicas=1)
    holders = collections.Counter(
        map(cluster.owner, keys.shards(cluster, name)))
    victim, heir = cluster.nodes[0], cluster.nodes[3]
    assert holders[victim]
    workers = [Handle().open(victim.url(name), wait_replicas=1,
                             timeout_ms=SHORT_MS) for _ in range(3)]
    with Load(workers) as load:
        victim.kill()
        wait_until(heir.is_master, "the failover")
        victim.start()  # as the replica that wait_replicas asks for
    load.assert_guarantees(Handle().open(heir.url(name)))


def test_tls_and_a_password_reach_every_node(fleet, certificates):
    cluster = fleet.cluster(tls=certificates, password="pw")
    assert_works(Handle().create(
        cluster.url(auth=":pw", query=f"cacert={certificates.ca}"), CAPACITY))
    assert all(keys.shards(node, "default") for node in cluster.nodes)
