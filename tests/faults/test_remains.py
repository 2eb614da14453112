"""What is left of a filter that was moved, or partly lost, is never taken for a sound one."""
import pytest

from support import keys
from support.library import Handle, Status, assert_loud, assert_works, fails, items
from support.process import wait_until

on_redis = pytest.mark.parametrize("store", ["redis", "cluster"])


def move(path):
    path.rename(path.with_name("old"))


def link_and_delete(path):
    path.with_name("old").hardlink_to(path)
    path.unlink()


def move_its_folder(path):
    move(path.parent)
    path.parent.mkdir()


@pytest.mark.parametrize("displace", [move, link_and_delete, move_its_folder])
def test_a_worker_does_not_carry_on_in_a_moved_file(tmp_path, displace):
    path = tmp_path / "folder" / "filter"
    path.parent.mkdir()
    worker = Handle().create(path)
    displace(path)
    successor = Handle().create(path)
    wait_until(lambda: worker.attempt("check", ["one"])[1], "the move to be noticed", timeout=5)
    assert_loud(worker, items(10), Status.LOST, naming="moved")
    assert_works(successor)


@on_redis
def test_create_does_not_pass_a_filter_with_a_lost_shard(seen, address, place, name):
    seen("create", address, "--capacity", "100k")
    shard = keys.shards(place, name)[1]
    place.owner(shard).call("DEL", shard)
    assert "shard 1 of layer" in seen("create", address, "--capacity", "100k", status=4).err
    assert shard not in keys.shards(place, name)


@on_redis
def test_drop_removes_shards_that_have_lost_all_their_metadata(address, place, name):
    handle = Handle().create(address)
    for key in set(keys.every(place, name)) - set(keys.shards(place, name)):
        place.owner(key).call("DEL", key)
    handle.drop(address)
    assert not keys.every(place, name)
    with fails(Status.NOT_FOUND):
        handle.drop(address)


def test_a_master_that_comes_back_empty_never_takes_both_root_and_anchor(cluster, name):
    """Many names, since two keys placed by chance would share a master for one name in three."""
    handle = Handle()
    for each in items(20, name):
        handle.create(cluster.url(each), 100)
        master = cluster.owner(keys.parameters(each))
        for key in keys.every(master, each):
            master.call("DEL", key)
        with fails(Status.LOST, naming="metadata"):
            handle.create(cluster.url(each), 100)
        handle.drop(cluster.url(each))
