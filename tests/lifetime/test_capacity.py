"""A fixed filter stays as it was made up to its capacity, and then grows to keep its error rate."""
import collections
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import keys
from support.command import hashes, info, overfill, saved
from support.library import (NEW, OLD, SHORT_MS, SKIPPED, Detail, Handle, Status, fails, having,
                             items)
from support.stores import on, on_every_store

OVER_CAPACITY = 4


def race(address, batch, sizes):
    """Workers add the same items, each in its own order and batch size. Returns the winners."""
    def work(seed, size):
        handle, order = Handle().open(address), random.Random(seed % 2).sample(batch, len(batch))
        parts = (order[start:start + size] for start in range(0, len(order), size))
        return [item for part in parts for item in having(NEW, part, handle.add(part))]
    with ThreadPoolExecutor(len(sizes)) as pool:
        return sum(pool.map(work, range(len(sizes)), sizes), [])


@on("file", "redis", "cluster", "module")
def test_four_racing_workers_keep_the_rate_and_one_winner_at_ten_times_the_capacity(address):
    capacity, rate = 10_000, 0.001
    handle = Handle().create(address, capacity, rate)
    batch, strangers = items(10 * capacity), items(100_000, "stranger")
    winners = collections.Counter(race(address, batch, [700, 2000, 5000, 30_000]))
    assert set(winners.values()) == {1} and len(batch) - len(winners) <= rate * len(batch)
    assert NEW not in handle.check(batch)
    assert handle.check(strangers).count(OLD) <= rate * len(strangers)
    measured = handle.inspect(Detail.FILL)
    assert measured.current_error_rate <= rate and not measured.flags & OVER_CAPACITY
    assert handle.layers()[0].items <= 1.02 * capacity


@on("file", "cluster", "plain", "bulk", "module")
def test_racing_workers_do_not_make_it_grow_within_its_capacity(address):
    handle = Handle().create(address, 20_000)
    before = handle.inspect()
    assert before.shards > 1
    winners = race(address, items(20_000), [300, 3000, 20_000, 20_000])
    assert sorted(winners) == sorted(items(20_000))
    full = handle.inspect()
    assert (full.layers, full.bytes, full.items) == (1, before.bytes, 20_000)
    assert handle.add(items(10)) == OLD * 10 and handle.inspect().layers == 1
    assert handle.add(["one more"]) == NEW and handle.inspect().layers == 2


@on("file", "redis", "cluster")
def test_workers_that_add_one_item_each_stop_at_the_capacity_too(address):
    Handle().create(address, 20_000).add(items(19_998))
    for item in "abcd":
        assert Handle().open(address).add([item]) == NEW
    assert [layer.items for layer in Handle().open(address).layers()] == [20_000, 2]


@on("redis", "bulk", "module")
@pytest.mark.parametrize("size", [1200, 3000])
def test_workers_that_were_idle_do_not_overfill_it(address, size):
    workers = [Handle().create(address, 200_000) for _ in range(4)]
    for number, worker in enumerate(workers):
        worker.add(items(250, f"early-{number}"))
    Handle().open(address).add(items(199_000))
    for number, worker in enumerate(workers):
        assert worker.add(items(size, f"late-{number}")) == NEW * size
    assert [layer.items for layer in worker.layers()] == [200_000, 4 * size]


def test_a_writer_that_is_delayed_keeps_its_reservation(server, proxy, name):
    other = Handle().create(server.url(name), 20_000)
    delayed = Handle().open(proxy.url(name, "path=bulk"))
    delayed.add(items(100, "warm-up"))
    with ThreadPoolExecutor(1) as pool:
        adds = []
        proxy.intercept(lambda: (adds.append(pool.submit(other.add, items(25_000, "other"))),
                                 time.sleep(3)), on="SET")
        assert delayed.add(items(15_000)) == NEW * 15_000
        assert adds[0].result() == NEW * 25_000
    assert other.layers()[0].items == 20_000


def test_a_write_to_a_layer_that_was_just_sealed_gives_its_reservation_back(fleet, server, name):
    """One worker stalls as it grows a full filter, and goes on while another refills the filter."""
    growers_proxy, writers_proxy = fleet.proxy(server), fleet.proxy(server)
    Handle().create(server.url(name), 20_000).add(items(20_000))
    stalled, resumed = threading.Event(), threading.Event()
    growers_proxy.intercept(lambda: (stalled.set(), resumed.wait(30)), on="SET")
    with ThreadPoolExecutor(1) as pool:
        growth = pool.submit(Handle().open(growers_proxy.url(name, "path=plain")).add, ["more"])
        assert stalled.wait(30)
        Handle().open(server.url(name)).clear()
        writer = Handle().open(writers_proxy.url(name, "path=bulk"))
        sealing = writers_proxy.intercept(lambda: (resumed.set(), growth.result()), on="SET")
        assert writer.add(items(15_000)) == NEW * 15_000 and sealing.fired
    assert writer.inspect().layers > 1
    [hints] = [key for key in keys.every(server, name) if key.endswith(":hints")]
    assert server.call("GETRANGE", hints, 24, 31) == bytes(8)


@on_every_store
def test_where_growth_is_forbidden_the_first_item_too_many_is_refused(address):
    size = Handle().plan(capacity=20_000, error_rate=1e-9).bytes
    handle = Handle().create(address, 20_000, max_size=size)
    batch = [item for item in items(20_100) for _ in range(2)]
    with fails(Status.FULL, naming="max size") as caught:
        handle.add(batch)
    assert caught.value.answers == (NEW + OLD) * 20_000 + SKIPPED * 200
    assert handle.add(items(5)) == OLD * 5 and handle.inspect().items == 20_000


def test_a_sorted_backlog_with_many_copies_crosses_the_capacity_in_a_few_passes(fleet):
    server = fleet.server()
    handle = Handle().create(server.url(query="path=bulk"), 10_000, 1e-6)
    handle.add(items(9900))
    before = server.calls()["GET"]
    answers = handle.add([item for item in items(200, "more") for _ in range(100)])
    assert answers == (NEW + OLD * 99) * 200
    assert server.calls()["GET"] - before < 20


def test_a_dead_workers_reservation_is_cancelled_and_its_items_are_counted(server, proxy, name):
    Handle().create(server.url(name), 10_000)
    dying = Handle().open(proxy.url(name, "path=bulk"), timeout_ms=SHORT_MS)
    dying.add(items(100, "warm-up"))
    # Its first BITFIELD reserves, and its second would count what the bulk path has written.
    proxy.cut("request", on="BITFIELD", skip=1, stay_down=True)
    dying.attempt("add", items(9000))
    survivor = Handle().open(server.url(name), timeout_ms=SHORT_MS)
    assert survivor.check(items(9000)) == OLD * 9000 and survivor.inspect().items == 100
    assert survivor.add(items(5000, "later")) == NEW * 5000
    assert survivor.layers()[0].items == pytest.approx(10_000, rel=0.01)
    assert survivor.inspect(Detail.FILL).current_error_rate <= 1e-9


@on("redis")
def test_a_repaired_shard_gives_the_others_no_more_room(address, place, name):
    handle = Handle().create(address, 100_000, 1e-4)
    handle.add(items(90_000))
    place.call("DEL", keys.shards(place, name)[0])
    handle.doctor(repair=True)
    handle.add(items(40_000, "more"))
    counts = [int.from_bytes(place.call("GETRANGE", key, 24, 31), "big")
              for key in keys.shards(place, name)[:handle.layers()[0].shards]]
    assert max(counts) <= 1.09 * 100_000 / len(counts)


def test_a_master_that_is_down_does_not_stop_a_large_batch_on_the_others(fleet):
    cluster = fleet.cluster("cluster-require-full-coverage no")
    handle = Handle().create(cluster.url("f"), 100_000, timeout_ms=SHORT_MS)
    next(master for master in cluster.masters()
         if master is not cluster.owner(keys.parameters("f"))).kill()
    answers, error = handle.attempt("add", items(10_000))
    assert error.status == Status.UNAVAILABLE and 5000 < answers.count(NEW) < 8000


def test_a_grown_one_is_copied_merged_and_cleared(address, tmp_path):
    handle = Handle().create(address, 1000)
    handle.add(items(5000))
    handle.copy(tmp_path / "copy")
    empty = Handle().create(tmp_path / "empty", 1000)
    empty.merge(address)
    for other in (Handle().open(tmp_path / "copy"), empty):
        assert other.add(items(9000)) == OLD * 5000 + NEW * 4000
        assert other.inspect(Detail.FILL).current_error_rate <= 1e-9
    handle.clear()
    assert handle.add(items(1000)) == NEW * 1000 and handle.inspect().layers == 1


def test_the_command_says_once_that_it_has_passed_the_capacity(seen):
    lines = hashes(100_000)
    result = seen("dedup", "f", "--capacity", "10k", input=lines)
    assert len(result.lines) >= len(lines) - 20
    assert result.err.count("passed its capacity") == 1 and "grown" not in result.err
    assert not info(seen, "f")["over_capacity"]
    assert seen("dedup", "f", input=hashes(100_000, len(lines))).err == ""


def test_promotion_grows_it_too(seen):
    seen("add", "old", input=hashes(20_000))
    seen("add", "f", "--capacity", 1000, "--fallback", "old", "--promote", input=hashes(20_000))
    told = info(seen, "f")
    assert told["items"] > 19_990 and told["current_error_rate"] <= 1e-4


def test_the_command_refuses_and_saves_what_a_max_size_leaves_no_room_for(seen):
    result = seen("dedup", "f", "--capacity", 1000, "--max-size", "4KiB", input=hashes(1100),
                  status=4)
    assert result.lines + saved(result.err, "skipped") == hashes(1100)
    assert len(result.lines) == 1000


@pytest.mark.parametrize("command", [("dedup",), ("add",), ("check",), ("offer",), ("claim",),
                                     ("run", "--", "true")])
def test_each_run_on_an_overfull_one_gives_its_real_rate_and_ends_with_status_3(seen, command):
    overfill(seen, "f", 5000, 2)
    real = info(seen, "f")["current_error_rate"]
    for lines in (hashes(1), hashes(3, 10**6), hashes(1)):
        error = seen(command[0], "f", *command[1:], input=lines, status=3).err
        [told] = re.findall(r"its error rate is ([\d.e-]+)", error)
        assert float(told) == pytest.approx(real, rel=0.15)


def test_doctor_finds_a_growing_filter_that_a_forced_merge_has_overfilled(seen):
    for start, path in enumerate("fg"):
        seen("add", path, "--capacity", 1000, "--grow", input=hashes(5000, start * 5000))
    assert "overfilled" not in seen("doctor", "f").out
    seen("merge", "g", "--into", "f", "--force")
    assert "overfilled" in seen("doctor", "f").out
