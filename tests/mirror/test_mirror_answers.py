"""A mirrored filter answers as any other does, in a file and in Redis."""
from concurrent.futures import ThreadPoolExecutor

import pytest
from mirrors import (KINDS, MIRRORED, SHORT_LOG, checkpointed, in_batches, is_trimmed, mirrored,
                     new_stepped, of_each_kind, outlast_staleness, stepped)

from support import keys
from support.library import (BUSY, NEW, OLD, YOURS, Detail, Handle, Severity, Status, assert_works,
                             fails, items)
from support.stores import on
from support.windows import GENERATION, START, WINDOW


@of_each_kind
def test_every_worker_follows_it_with_no_option(address, kind):
    first = mirrored(address, **KINDS[kind])
    second, reader = Handle().open(address), Handle().open(address, read_only=True)
    assert second.inspect().flags & MIRRORED and second.inspect().path == "mirror"
    assert reader.check(["a"]) == NEW
    assert first.add(["a", "b", "a"]) == NEW + NEW + OLD
    assert second.add(["b", "c", "c"]) == OLD + NEW + OLD
    assert reader.check(["a", "c", "d"]) == first.check(["a", "c", "d"]) == OLD + OLD + NEW


@on("memory")
def test_one_in_memory_works_through_checkpoints(address):
    worker = checkpointed(address)
    assert worker.forget(range(10)) == OLD * 10
    assert worker.add(range(20_010)) == NEW * 10 + OLD * 19_990 + NEW * 10


@pytest.mark.threaded
@pytest.mark.parametrize("kind", ["fixed", "outgrown", "windowed"])
def test_racing_workers_win_each_item_once_through_many_checkpoints(address, place, name, kind):
    mirrored(address, **KINDS[kind])
    workers = [Handle().tune(SHORT_LOG).open(address) for _ in range(3)]
    numbers = range(60_000)

    def work(worker):
        return "".join(map(worker.add, in_batches(numbers, 500)))
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(work, workers))
    assert all(each.count(NEW) == 1 for each in zip(*answers))
    for worker in workers:
        worker.close()
    assert not place or is_trimmed(place, name)
    joiner = Handle().open(address)
    assert joiner.inspect().items == len(numbers)
    assert joiner.check(numbers) == OLD * len(numbers)
    assert joiner.inspect().current_error_rate <= 1e-9


def test_the_count_is_exact_from_worker_to_worker(address):
    for number in range(3):
        mirrored(address).add(range(5000 * number, 5000 * number + 10_000))
    reader = Handle().open(address, read_only=True)
    info, (table,) = reader.inspect(Detail.FILL), reader.layers()
    assert info.items == table.items == 20_000
    assert info.fill == pytest.approx(20_000 / table.capacity)


def test_a_window_passes(address):
    new_stepped(address, window_ms=WINDOW)
    early, late = (stepped(address).at(START) for _ in range(2))
    assert early.add(["a"]) == NEW
    assert late.at(START + GENERATION).add(["a", "b"]) == OLD + NEW
    assert early.at(START + 4 * GENERATION).add(["a", "b"]) == NEW + OLD
    assert stepped(address).at(START + 4 * GENERATION).check(["a", "b"]) == OLD * 2


def test_leases(address, place, name):
    mine, theirs = mirrored(address), mirrored(address)
    mine.add(["done"])
    assert mine.claim(["done", "a", "b"]) == OLD + NEW + NEW
    assert theirs.claim(["done", "a"]) == OLD + BUSY
    assert mine.release(["b"]) == YOURS and mine.add(["a"]) == NEW
    assert theirs.claim(["a", "b"]) == OLD + NEW
    assert not place or len(keys.leases(place, name)) == 1


@pytest.mark.parametrize("as_fallback", [False, True])
def test_a_fallback(address, as_fallback):
    Handle().create(address + "-old", mirrored=as_fallback).add(["old"])
    worker = Handle().create(address, mirrored=not as_fallback, fallback=address + "-old")
    assert worker.add(["old", "new", "new"]) == OLD + NEW + OLD


@pytest.mark.parametrize("kind", ["outgrown", "windowed"])
def test_a_clear_reaches_every_mirror_before_it_returns(address, kind):
    worker, checker = (mirrored(address, **KINDS[kind]) for _ in range(2))
    for _ in range(2):
        assert worker.add(range(9000)) == NEW * 9000
        assert checker.check(range(9000)) == OLD * 9000
        Handle().open(address).clear()
        assert checker.check(range(9000)) == NEW * 9000
    info = worker.inspect()
    assert (info.bytes, info.items, info.layers, info.rollbacks) == (0, 0, 1, 0)
    assert_works(Handle().open(address))


def test_a_drop_leaves_nothing_and_stops_the_workers(address, place, name, tmp_path):
    worker = checkpointed(address)
    assert {finding.severity for finding in worker.doctor()
            if finding.topic in ("log", "sectors")} == {Severity.FINE}
    Handle().drop(address)
    outlast_staleness()
    for batch in (["new"], items(1)):
        with fails(Status.LOST):
            worker.add(batch)
    worker.close()
    assert not (keys.every(place, name) if place else list(tmp_path.iterdir()))


def test_the_option_must_match(address):
    Handle().create(address)
    with fails(Status.MISMATCH, naming="not mirrored"):
        mirrored(address)
