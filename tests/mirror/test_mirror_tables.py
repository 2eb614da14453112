"""A mirrored filter's tables: how they fill, their error rate, and the memory that they take."""
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mirrors import OVER_CAPACITY, checkpointed, in_batches, mirrored, new_stepped, stepped

from support.library import NEW, OLD, SKIPPED, Detail, Handle, Severity, Status, fails
from support.stores import on
from support.windows import GENERATION, START, WINDOW

PROBES = range(10**9, 10**9 + 400_000)


def plan(**options):
    return Handle().plan(mirrored=True, **{"error_rate": 1e-9, **options})


def assert_keeps_its_rate(handle, rate):
    """The margin is three standard deviations."""
    measured = handle.check(PROBES).count(OLD) / len(PROBES)
    margin = 3 * (rate / len(PROBES)) ** 0.5
    info = handle.inspect()
    assert measured == pytest.approx(info.current_error_rate, abs=margin)
    assert info.current_error_rate <= rate and not info.flags & OVER_CAPACITY


# ---- Filling ----


def test_a_full_table_is_followed_by_one_with_room(address):
    worker = mirrored(address, 1000)
    worker.add(range(1000))
    assert worker.inspect(Detail.CACHED).layers == 1
    assert worker.add(range(10_000)) == OLD * 1000 + NEW * 9000
    assert Handle().open(address).check(range(10_001)) == OLD * 10_000 + NEW
    first, second = worker.layers()
    assert first.items + second.items == 10_000 and second.capacity >= 16 * first.items


def test_writers_that_race_to_fill_a_table_neither_overfill_it_nor_open_two(address):
    alone = mirrored(address + "-alone", 500)
    alone.add(range(24_000))
    workers = [mirrored(address, 500) for _ in range(4)]

    def work(index):
        share = range(6000 * index, 6000 * (index + 1))
        return "".join(map(workers[index].add, in_batches(share, 150)))
    with ThreadPoolExecutor() as pool:
        assert "".join(pool.map(work, range(4))) == NEW * 24_000
    assert workers[0].layers() == alone.layers()
    assert Handle().open(address).check(range(24_000)) == OLD * 24_000


def test_an_add_that_comes_just_after_its_table_was_closed_is_sent_again(proxy, server, name):
    worker, rival = new_stepped(proxy.url(name), 500), stepped(server.url(name))
    worker.add(["first"])
    race = proxy.intercept(lambda: rival.add(range(5000)), on="XADD")
    assert worker.add(["item-0", "mine", "item-4999"]) == OLD + NEW + OLD and race.fired
    assert rival.check(["mine"]) == OLD and rival.inspect().items == 5002


# ---- The error rate ----


@on("redis")
@pytest.mark.parametrize("count, tables", [(2000, 1), (30_000, 2), (300_000, 3)])
def test_the_error_rate_holds_far_past_the_capacity(address, count, tables):
    checkpointed(address, count, capacity=2000, error_rate=0.01)
    joiner = Handle().open(address)
    assert_keeps_its_rate(joiner, 0.01)
    assert joiner.inspect().layers == tables


@on("redis")
def test_the_error_rate_holds_with_a_window_whose_load_rises(address):
    worker = new_stepped(address, 5000, error_rate=0.01, window_ms=WINDOW)
    added = 0
    for generation, count in enumerate([2000, 2000, 20_000, 20_000, 100_000, 100_000]):
        worker.at(START + generation * GENERATION).add(range(added, added + count))
        added += count
        assert worker.inspect().current_error_rate <= 0.01
    assert_keeps_its_rate(worker, 0.01)
    assert worker.check(range(4000, added)).count(NEW) < 0.01 * added


def test_more_than_64_bits_are_refused(tmp_path):
    with fails(Status.ARGUMENT, naming="at most 1.7e.10 items.*64 bits"):
        mirrored(tmp_path / "filter", 10**11)
    assert not list(tmp_path.iterdir())
    with fails(Status.FULL, naming="full at about"):
        plan(capacity=10**10, items=10**11)
    assert mirrored(tmp_path / "filter", 10**10).add(["a", "a"]) == NEW + OLD


# ---- The max size ----


@pytest.mark.parametrize("capacity", [1, 777, 20_000])
def test_the_planned_size_as_a_max_size_takes_exactly_the_capacity(address, capacity):
    size = plan(capacity=capacity).bytes
    worker = mirrored(address, capacity, max_size=size)
    assert worker.inspect().max_items == capacity
    with fails(Status.FULL, naming="max size") as caught:
        worker.add(range(capacity + 5))
    assert caught.value.answers == NEW * capacity + SKIPPED * 5
    assert Handle().open(address).add(range(capacity)) == OLD * capacity
    assert worker.inspect().bytes == size


@on("redis")
@pytest.mark.parametrize("options", [{"grow": True}, {}], ids=["one table", "several"])
def test_a_max_size_is_a_loud_bound_that_doctor_foresees(address, options):
    worker = mirrored(address, 1000, max_size=200_000, **options)
    most = worker.inspect().max_items

    def growth():
        return [each.severity for each in worker.doctor() if each.topic == "growth"]
    assert growth() == [Severity.FINE]
    worker.add(range(most * 9 // 10))
    assert growth() == [Severity.RISK]
    with fails(Status.FULL, naming="max size"):
        worker.add(range(60_000))
    assert growth() == [Severity.BROKEN]
    assert Handle().open(address).check(range(60_000)) == OLD * most + NEW * (60_000 - most)
    assert 199_000 < worker.inspect().bytes <= 200_000


@on("redis")
def test_with_a_window_room_comes_back_as_items_expire(address):
    worker = new_stepped(address, 5000, window_ms=WINDOW, max_size=100_000).at(START)
    with fails(Status.FULL):
        worker.add(range(40_000))
    with fails(Status.FULL):
        worker.at(START + GENERATION).add(range(40_000, 41_000))
    assert worker.at(START + 4 * GENERATION).add(range(10_000)) == NEW * 10_000


# ---- Memory ----


def resident_bytes(handle):
    status = Path(f"/proc/{handle.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) << 10


def used_memory(server):
    """Without what the clients' buffers take, once the only client is the test."""
    memory = server.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"]


def warm_server(fleet):
    """A server takes some memory for each command when that is first used."""
    server = fleet.server()
    checkpointed(server.url("first"), 5000).close()
    return server


@pytest.mark.unsanitized
def test_it_takes_memory_only_as_it_fills(fleet, tmp_path):
    server = warm_server(fleet)
    before = used_memory(server)
    for address in (server.url(), tmp_path / "file"):
        worker = mirrored(address, 10**10)
        empty = resident_bytes(worker)
        assert worker.add(range(1000)) == NEW * 1000
        assert resident_bytes(worker) - empty < 8 << 20
        worker.close()
    assert used_memory(server) - before < 200_000
    assert (tmp_path / "file").stat().st_size < 200_000


@pytest.mark.parametrize("count, options", [
    (100_000, {"capacity": 100_000}), (2_000_000, {"capacity": 2_000_000}),
    (2_000_000, {"capacity": 0})], ids=["only a log", "fixed", "no count"])
def test_plan_and_info_say_what_redis_takes(fleet, count, options):
    server = warm_server(fleet)
    before = used_memory(server)
    worker = mirrored(server.url(), error_rate=1e-4, **options)
    for batch in in_batches(range(count), 2000):
        worker.add(batch)
    worker.close()
    used = used_memory(server) - before
    planned, info = plan(error_rate=1e-4, items=count, **options), stepped(server.url()).inspect()
    assert info.bytes == pytest.approx(planned.bytes, rel=0.01)
    assert info.worker_bytes == pytest.approx(planned.worker_bytes, rel=0.01)
    assert used == pytest.approx(info.bytes + info.log_bytes, rel=0.25)
    assert used == pytest.approx(planned.bytes + planned.log_bytes, rel=0.25)


def test_info_says_what_a_file_takes(tmp_path):
    info = checkpointed(tmp_path / "file", 200_000, capacity=200_000).inspect()
    taken = os.stat(tmp_path / "file").st_blocks * 512
    assert taken == pytest.approx(info.bytes + info.log_bytes, rel=0.25)


@pytest.mark.parametrize("how", ["clear", "window"])
def test_the_memory_comes_back(fleet, how):
    server = warm_server(fleet)
    before = used_memory(server)
    worker = new_stepped(server.url(), 10**9, window_ms=WINDOW).at(START)
    worker.add(range(1_000_000))
    worker.checkpoint()
    worker.close()
    assert used_memory(server) - before > 4 << 20
    other = Handle().open(server.url()).at(START + 4 * GENERATION * (how == "window"))
    other.clear() if how == "clear" else other.add(["later"])
    other.close()
    assert used_memory(server) - before < 1.5 * (1 << 20)
