"""Filters that add layers as they fill."""
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import keys
from support.library import (NEW, OLD, SKIPPED, Detail, Handle, Status,
                             assert_works, fails, having, items)
from support.process import BUILD, run, wait_until
from support.stores import on, on_every_store

CAPACITY = 1024


def growing(address, capacity=CAPACITY, **options):
    return Handle().create(address, capacity, grow=True, **options)


@on("file", "cluster", "plain", "bulk", "module", "module-cluster")
def test_workers_race_stall_and_die_in_steps(address):
    run([BUILD / "tests" / "lifetime" / "test_steps", address])


@on("file", "redis", "cluster", "bulk", "module", "module-cluster")
def test_nothing_is_forgotten_and_the_error_rate_holds(address):
    handle = growing(address, error_rate=0.01)
    added, strangers = items(100 * CAPACITY), items(10_000, "stranger")
    done = 0
    for times, layers in ((1, 1), (10, 9), (100, 16)):
        end = times * CAPACITY
        answers = handle.add(added[done:end])
        assert answers.count(OLD) <= 0.01 * len(answers)
        assert NEW not in handle.check(added[:end])
        assert handle.check(strangers).count(OLD) <= 0.01 * len(strangers)
        info = handle.inspect(Detail.FILL)
        assert info.layers == layers and info.current_error_rate <= 0.01
        done = end
    layers = handle.layers()
    assert sum(layer.error_rate for layer in layers) <= 0.01
    for layer in layers[:-1]:
        assert 0.95 <= layer.items / layer.capacity <= 1.001


def test_no_capacity_means_growth(tmp_path):
    grows = 1
    assert Handle().open(tmp_path / "a", create=True).inspect().flags & grows
    assert not Handle().create(tmp_path / "b").inspect().flags & grows


@on_every_store
def test_repeats_are_old_in_a_batch_that_spans_steps(address):
    batch = [item for item in items(6000) for _ in range(2)]
    assert growing(address).add(batch + batch[:100]) == (
        (NEW + OLD) * 6000 + OLD * 100)


@on_every_store
def test_stale_handles_find_the_new_layers(address):
    ahead = growing(address)
    checker, adder, single = (Handle().open(address) for _ in range(3))
    batch = items(6000)
    ahead.add(batch)
    assert checker.check(batch[-50:] + ["other"]) == OLD * 50 + NEW
    assert single.add(batch[-1:]) == OLD
    assert adder.add(batch[-50:] + ["other"]) == OLD * 50 + NEW
    assert ahead.add(["other"]) == OLD


def test_an_item_that_is_late_twice_does_not_hurry_the_others(fleet, server,
                                                              name):
    """`slow` sets both items in layer 0 after its seal. Layer 1 has room for
    the first alone, and is sealed too, once a rival has won the second."""
    grower = growing(server.url(name), expansion=4)
    slow_way, rival_way = fleet.proxy(server), fleet.proxy(server)
    slow, rival = (Handle().open(way.url(name, "path=plain"))
                   for way in (slow_way, rival_way))
    has_looked, may_write, rivals_add = (threading.Event(), threading.Event(),
                                         [])

    def fill_all_but_one_place():
        grower.add(items(2000))
        last = grower.layers()[-1]
        grower.add(items(last.capacity - last.items - 1, "more"))
        rival.check(["news of layer 1"])
        rivals_add.append(pool.submit(rival.add, ["second"]))
        has_looked.wait(10)

    def let_the_rival_win():
        may_write.set()
        rivals_add[0].result()
        grower.add(["one too many"])
    rival_way.intercept(lambda: (has_looked.set(), may_write.wait(10)),
                        on="BITFIELD")
    slow_way.intercept(fill_all_but_one_place, on="BITFIELD")
    slow_way.intercept(let_the_rival_win, on="BITFIELD")
    with ThreadPoolExecutor() as pool:
        answers = slow.add(["first", "second"])
    assert grower.inspect().layers == 3
    assert (answers, rivals_add[0].result()) == (NEW + OLD, NEW)


@on("file", "redis", "cluster", "bulk", "module")
def test_max_size_is_a_loud_bound_until_a_copy_raises_it(address, tmp_path):
    handle = growing(address, max_size=100_000)
    batch = items(30_000)
    with fails(Status.FULL, naming="max size of 100000") as caught:
        handle.add(batch)
    answers = caught.value.answers
    assert set(answers) == {NEW, SKIPPED}
    assert 90_000 < handle.inspect().bytes <= 100_000
    assert handle.check(batch) == answers.translate(
        str.maketrans(NEW + SKIPPED, OLD + NEW))
    assert NEW not in handle.add(having(NEW, batch, answers))
    handle.copy(tmp_path / "roomy", max_size=10_000_000)
    roomy = Handle().open(tmp_path / "roomy")
    assert roomy.add(batch).count(NEW) == answers.count(SKIPPED)


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_maxmemory_is_loud_and_growth_resumes_with_more(fleet, policy):
    server = fleet.server(f"maxmemory-policy {policy}")
    handle = growing(server.url(query="path=plain"), 100_000, expansion=4)
    loader = Handle().open(server.url())
    loader.add(items(100_000))
    loader.close()
    wait_until(lambda: server.info()["connected_clients"] == 2)
    server.call("CONFIG", "SET", "maxmemory",
                server.info()["used_memory"] + 2_000_000)
    won = []
    with fails(Status.FULL, naming="maxmemory"):
        for number in range(100):
            won += having(NEW, batch := items(200, number), handle.add(batch))
    assert handle.inspect().layers == 1
    server.call("CONFIG", "SET", "maxmemory", 0)
    assert handle.check(won) == OLD * len(won)
    assert handle.add(items(2000, "later")) == NEW * 2000
    assert handle.inspect().layers == 2


def test_a_full_disk_is_loud_and_loses_nothing(tmp_path):
    path, batch = tmp_path / "filter", items(30_000)
    cramped = Handle(["prlimit", "--fsize=100000"])
    with fails(Status.FULL) as caught:
        cramped.create(path, CAPACITY, grow=True).add(batch)
    won = having(NEW, batch, caught.value.answers)
    assert having(OLD, batch, Handle().open(path).add(batch)) == won != []


def test_a_grown_filter_clears_and_drops_whole(address, place, name):
    handle = growing(address)
    handle.add(items(6000))
    handle.clear()
    assert handle.check(items(6000)) == NEW * 6000
    assert_works(handle)
    handle.drop(address)
    assert not place or not keys.every(place, name)
