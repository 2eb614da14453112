"""A mirrored filter answers as any other does."""
from concurrent.futures import ThreadPoolExecutor

import pytest
from mirrors import MIRRORED, mirrored, outlast_staleness

from support import keys
from support.library import (BUSY, NEW, OLD, SKIPPED, YOURS, Detail, Handle, Severity, Status,
                             assert_works, fails, having, items)
from support.stores import on
from support.windows import GENERATION, WINDOW

pytestmark = on("redis", "cluster")
KINDS = {"fixed": {}, "growing": {"capacity": 1024, "grow": True},
         "windowed": {"capacity": 3000, "window_ms": WINDOW}}
of_each_kind = pytest.mark.parametrize("kind", KINDS)
BATCH = items(60_000)


@of_each_kind
def test_every_worker_follows_it_with_no_option(address, kind):
    first = mirrored(address, **KINDS[kind])
    second, reader = Handle().open(address), Handle().open(address, read_only=True)
    assert second.inspect().flags & MIRRORED and second.inspect().path == "mirror"
    assert reader.check(["a"]) == NEW
    assert first.add(["a", "b", "a"]) == NEW + NEW + OLD
    assert second.add(["b", "c", "c"]) == OLD + NEW + OLD
    assert reader.check(["a", "c", "d"]) == first.check(["a", "c", "d"]) == OLD + OLD + NEW


@of_each_kind
def test_racing_workers_win_each_item_once_through_many_checkpoints(address, place, name, kind):
    mirrored(address, **KINDS[kind])
    workers = [Handle().open(address) for _ in range(3)]

    def work(worker):
        return "".join(worker.add(BATCH[at:at + 500]) for at in range(0, len(BATCH), 500))
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(work, workers))
    assert all(each.count(NEW) == 1 for each in zip(*answers))
    assert not keys.segments(place, name)[0].endswith(":0")
    joiner = Handle().open(address)
    assert 0.99 < joiner.inspect().items / len(BATCH) < 1.01
    assert joiner.check(BATCH) == OLD * len(BATCH)
    assert all(layer.items <= 1.03 * layer.capacity for layer in joiner.layers())


def test_a_worker_whose_place_in_the_log_is_gone_loads_again(address):
    idle, busy = mirrored(address), mirrored(address)
    idle.add(["early"])
    busy.add(BATCH)
    assert idle.add([BATCH[0], "late", BATCH[-1]]) == OLD + NEW + OLD
    assert busy.check(["early", "late"]) == OLD * 2
    assert idle.inspect().rollbacks == 0


def test_the_log_stays_a_small_part_of_the_filter(address, place, name):
    worker = mirrored(address, 400_000)
    sizes = []
    for number in range(100):
        worker.add(items(1000, number))
        sizes.append(sum(place.owner(key).call("STRLEN", key)
                         for key in keys.segments(place, name)))
    assert 0.08 < max(sizes) / worker.inspect().bytes < 0.16


def test_the_count_is_exact_from_worker_to_worker_and_needs_no_load(address):
    for number in range(3):
        mirrored(address).add(items(10_000, number))
    info = Handle().open(address, read_only=True).inspect(Detail.FILL)
    plain = Handle().create(address + "-plain")
    plain.add(items(30_000))
    assert info.items == 30_000
    assert info.fill == pytest.approx(plain.inspect(Detail.FILL).fill, rel=0.01)


def test_a_max_size_is_a_loud_bound(address):
    worker = mirrored(address, 1024, grow=True, max_size=100_000)
    with fails(Status.FULL, naming="max size") as caught:
        worker.add(BATCH)
    assert set(caught.value.answers) == {NEW, SKIPPED}
    won = having(NEW, BATCH, caught.value.answers)
    assert having(OLD, BATCH, Handle().open(address).check(BATCH)) == won


def test_a_fixed_one_grows_at_its_capacity(address):
    worker = mirrored(address, 1000)
    worker.add(items(1000))
    assert worker.inspect(Detail.CACHED).layers == 1
    assert worker.add(items(10_000)) == OLD * 1000 + NEW * 9000
    assert Handle().open(address).check(items(10_001)) == OLD * 10_000 + NEW
    assert worker.inspect(Detail.FILL).current_error_rate <= 1e-9


def test_a_window_passes(address):
    then = 300_000 * GENERATION
    mirrored(address, window_ms=WINDOW)
    early, late = (Handle().open(address).at(then) for _ in range(2))
    assert early.add(["a"]) == NEW
    assert late.at(then + GENERATION).add(["a", "b"]) == OLD + NEW
    assert early.at(then + 4 * GENERATION).add(["a", "b"]) == NEW + OLD
    assert Handle().open(address).at(then + 4 * GENERATION).check(["a", "b"]) == OLD * 2


def test_leases(address, place, name):
    mine, theirs = mirrored(address), mirrored(address)
    mine.add(["done"])
    assert mine.claim(["done", "a", "b"]) == OLD + NEW + NEW
    assert theirs.claim(["done", "a"]) == OLD + BUSY
    assert mine.release(["b"]) == YOURS and mine.add(["a"]) == NEW
    assert theirs.claim(["a", "b"]) == OLD + NEW
    assert len(keys.leases(place, name)) == 1


@pytest.mark.parametrize("as_fallback", [False, True])
def test_a_fallback(address, as_fallback):
    Handle().create(address + "-old", mirrored=as_fallback).add(["old"])
    worker = Handle().create(address, mirrored=not as_fallback, fallback=address + "-old")
    assert worker.add(["old", "new", "new"]) == OLD + NEW + OLD


@of_each_kind
def test_a_clear_reaches_every_mirror_before_it_returns(address, kind):
    worker, checker = (mirrored(address, **KINDS[kind]) for _ in range(2))
    size = worker.inspect().bytes
    for _ in range(2):
        assert worker.add(BATCH[:9000]) == NEW * 9000
        assert checker.check(BATCH[:9000]) == OLD * 9000
        Handle().open(address).clear()
        assert checker.check(BATCH[:9000]) == NEW * 9000
    info = worker.inspect()
    assert (info.bytes, info.items, info.rollbacks) == (size, 0, 0)
    assert_works(Handle().open(address))


@of_each_kind
def test_a_copy_turns_it_into_an_ordinary_one_and_back(address, kind, tmp_path):
    mirrored(address, **KINDS[kind]).add(BATCH[:20_000])
    Handle().open(address, read_only=True).copy(tmp_path / "backup")
    backup = Handle().open(tmp_path / "backup")
    assert not backup.inspect().flags & MIRRORED
    backup.copy(address, mirrored=True, overwrite=True)
    reader = Handle().open(address, read_only=True)
    for handle in (backup, reader):
        assert handle.check(BATCH[:20_001]) == OLD * 20_000 + NEW
    assert_works(Handle().open(address, mirrored=True))
    assert reader.check(items(200, "probe")) == OLD * 200


@of_each_kind
def test_a_merge_reaches_every_mirror_before_it_returns(address, kind, tmp_path):
    source = Handle().create(tmp_path / "source", **KINDS[kind])
    source.add(BATCH[:5000])
    worker = mirrored(address, **KINDS[kind])
    assert worker.check(BATCH[:1]) == NEW
    Handle().open(address).merge(tmp_path / "source")
    assert worker.add(BATCH[:5100]) == OLD * 5000 + NEW * 100
    assert 5050 < Handle().open(address).inspect().items < 5150
    source.merge(address, force=True)
    assert source.check(BATCH[:5100]) == OLD * 5100


def test_a_drop_leaves_nothing_and_stops_the_workers(address, place, name):
    worker = mirrored(address)
    worker.add(BATCH)
    assert Severity.BROKEN not in [finding.severity for finding in worker.doctor()]
    Handle().drop(address)
    with fails(Status.LOST):
        worker.add(["new"])
    outlast_staleness()
    with fails(Status.LOST):
        worker.add(BATCH[:1])
    assert not keys.every(place, name)


def test_the_option_must_match(address, tmp_path):
    Handle().create(address)
    with fails(Status.MISMATCH, naming="not mirrored"):
        mirrored(address)
    with fails(Status.ARGUMENT, naming="only a filter in Redis"):
        mirrored(tmp_path / "file")
    assert not (tmp_path / "file").exists()
