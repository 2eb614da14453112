"""Loading the module takes no feature away from its server."""
import pytest

from support import keys
from support.library import OLD, Handle, assert_works, items
from support.process import wait_until
from support.stores import LOAD_MODULE


def test_a_replica_still_loads_with_no_disk(fleet):
    master = fleet.server(LOAD_MODULE, "repl-diskless-sync yes")
    Handle().create(master.url(query="path=module")).add(["kept"])
    replica = fleet.replica(master, LOAD_MODULE, "repl-diskless-load swapdb")
    assert not (replica.folder / "dump.rdb").exists()
    assert Handle().open(replica.url(), read_only=True).check(["kept"]) == OLD


@pytest.mark.valkey
def test_valkey_still_migrates_a_slot_at_once(fleet):
    cluster = fleet.cluster(LOAD_MODULE)
    handle = Handle().create(cluster.url(query="path=module"))
    handle.add(items(1000))
    shard = keys.shards(cluster, "default")[0]
    source = cluster.owner(shard)
    target = next(node for node in cluster.nodes if node is not source)
    slot = source.call("CLUSTER", "KEYSLOT", shard)
    source.call("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", cluster.ids[target])
    assert_works(handle, "meanwhile")
    wait_until(lambda: cluster.owner(shard) is target, "the slot to move")
    assert handle.check(items(1000) + items(200, "meanwhile")) == OLD * 1200
