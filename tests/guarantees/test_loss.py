"""A filter that is partly gone from Redis never reads as empty."""
import pytest

from support import keys
from support.library import (NEW, OLD, Handle, Status, assert_loud,
                             assert_works, fails, items)

pytestmark = pytest.mark.parametrize("store", ["redis", "cluster"])

CAPACITY = 100_000
BATCH = items(300)


@pytest.fixture
def worker(address):
    handle = Handle().create(address, CAPACITY)
    assert handle.add(BATCH) == NEW * len(BATCH)
    return handle


def delete(node, key):
    node.call("DEL", key)


def blank(node, key):
    node.call("SET", key, bytes(node.call("STRLEN", key)))


def shorten(node, key):
    node.call("SET", key, node.call("GETRANGE", key, 0, 999))


def change_type(node, key):
    node.call("DEL", key)
    node.call("RPUSH", key, "other")


@pytest.mark.parametrize("harm", [delete, blank, shorten, change_type])
def test_a_harmed_shard_is_named(worker, address, place, name, harm):
    key = keys.shards(place, name)[1]
    harm(place.owner(key), key)
    assert_loud(worker, BATCH, Status.LOST, naming=r"shard 1\b|:0:1\{")
    with fails(Status.LOST, naming="shard"):
        worker.inspect()
    with fails(Status.LOST, naming="shard"):
        Handle().create(address, CAPACITY).add(BATCH)


def test_a_shard_replaced_by_another_is_loud(worker, place, name):
    first, second = keys.shards(place, name)[:2]
    place.owner(second).call("SET", second,
                             place.owner(first).call("GET", first))
    assert_loud(worker, BATCH, Status.LOST, naming="shard")


def test_clearing_does_not_bring_a_lost_shard_back(worker, place, name):
    key = keys.shards(place, name)[1]
    delete(place.owner(key), key)
    with fails(Status.LOST, naming="shard"):
        worker.clear()
    with fails(Status.LOST, naming="shard"):
        worker.check(BATCH)


def test_lost_parameters_are_not_recreated(worker, address, place, name):
    key = keys.parameters(name)
    delete(place.owner(key), key)
    remains = keys.every(place, name)
    for create in (False, True):
        with fails(Status.LOST, naming="parameters|metadata"):
            Handle().open(address, create=create, capacity=CAPACITY)
    assert keys.every(place, name) == remains
    answers, error = worker.attempt("check", BATCH)
    assert error.status == Status.LOST if error else answers == OLD * 300


@pytest.mark.parametrize("part", ["parameters", "anchor", "shard"])
def test_drop_removes_what_is_left(worker, address, place, name, part):
    key = {"parameters": keys.parameters(name), "anchor": keys.anchor(name),
           "shard": keys.shards(place, name)[0]}[part]
    delete(place.owner(key), key)
    Handle().drop(address)
    assert not keys.every(place, name)
    assert_works(Handle().create(address))
