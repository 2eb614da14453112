"""Copies and merges to and from mirrored filters, and saving a mirror after a loss."""
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from mirrors import (KINDS, MIRRORED, OVER_CAPACITY, SHORT_LOG, checkpointed, crash, mirrored,
                     new_stepped, of_each_kind, outlast_staleness, stepped)

from support import keys
from support.library import NEW, OLD, Handle, Severity, Status, assert_works, fails, items
from support.stores import on
from support.windows import GENERATION, START, WINDOW

PROBES = range(10**9, 10**9 + 200_000)


def assert_has(address, count, is_mirrored=True):
    """The filter has `range(count)`, and counts them."""
    reader = Handle().open(address, read_only=True)
    assert reader.check(range(count + 100)) == OLD * count + NEW * 100
    info = reader.inspect()
    assert bool(info.flags & MIRRORED) == is_mirrored
    assert info.items == pytest.approx(count, rel=0.02)


def with_base(address, bloom_address, **options):
    """A new filter with `range(10_000)` in its base, and the next 10,000 on top."""
    bloom = Handle().create(bloom_address, **options)
    bloom.add(range(10_000))
    bloom.copy(address, mirrored=True)
    worker = stepped(address)
    assert worker.add(range(20_000)) == OLD * 10_000 + NEW * 10_000
    return worker


def assert_is_steady(reports):
    """Progress never goes back, and ends at its one total."""
    assert reports == sorted(reports) and {total for _, total in reports} == {reports[-1][0]}


# ---- Copies ----


@on("redis", "cluster")
@of_each_kind
def test_a_backup_in_a_file_works_and_restores_to_what_it_was(address, kind, tmp_path):
    worker = mirrored(address, **KINDS[kind])
    worker.add(range(20_000))
    tables = worker.layers()
    Handle().open(address, read_only=True).copy(tmp_path / "backup")
    backup = Handle().open(tmp_path / "backup")
    backup.copy(address, mirrored=True, overwrite=True)
    for handle in (backup, Handle().open(address)):
        assert handle.layers() == tables
        assert handle.check(range(20_001)) == OLD * 20_000 + NEW
        assert_works(handle)
    assert handle.forget(range(1)) == OLD


def test_an_empty_one_can_be_copied(server, name, tmp_path):
    worker = mirrored(server.url(name))
    for to in (tmp_path / "file", server.url(name + "-bloom")):
        worker.copy(to)
        assert_works(Handle().open(to))


@on("redis")
@of_each_kind
def test_a_copy_turns_it_into_a_bloom_filter_and_back(address, kind):
    mirrored(address, **KINDS[kind]).add(range(20_000))
    Handle().open(address).copy(address, overwrite=True)
    assert_has(address, 20_000, is_mirrored=False)
    bloom = Handle().open(address)
    assert bloom.add(range(25_000)) == OLD * 20_000 + NEW * 5000
    bloom.copy(address, mirrored=True, overwrite=True)
    assert Handle().open(address).add(range(30_000)) == OLD * 25_000 + NEW * 5000
    assert_has(address, 30_000)
    assert Handle().open(address).inspect().current_error_rate <= 1e-9


@pytest.mark.parametrize("to", ["file", "mirror", "bloom"])
def test_a_copy_keeps_the_base_and_reports_steady_progress(server, name, tmp_path, to):
    worker = with_base(server.url(name), tmp_path / "bloom")
    copy, reports = tmp_path / "copy" if to == "file" else server.url(name + "-copy"), []
    worker.copy(copy, mirrored=to == "mirror", progress=lambda *report: reports.append(report))
    assert_has(copy, 20_000, is_mirrored=to != "bloom")
    assert_works(Handle().open(copy))
    if to != "bloom":
        assert_is_steady(reports)


@on("file", "redis")
def test_a_copy_onto_itself_changes_only_its_max_size(address):
    worker = mirrored(address, 1000, grow=True, max_size=50_000)
    with fails(Status.FULL) as caught:
        worker.add(range(20_000))
    won = caught.value.answers.count(NEW)
    with fails(Status.ARGUMENT, naming="onto itself"):
        worker.copy(address, mirrored=True, overwrite=True)
    with fails(Status.ARGUMENT, naming="too small"):
        worker.copy(address, mirrored=True, overwrite=True, max_size=40_000)
    worker.copy(address, mirrored=True, overwrite=True, max_size=500_000)
    larger = Handle().open(address)
    assert larger.add(range(20_000)) == OLD * won + NEW * (20_000 - won)
    size = larger.inspect().bytes + 5000
    larger.copy(address, mirrored=True, overwrite=True, max_size=size)
    smaller = Handle().open(address)
    with fails(Status.FULL):
        smaller.add(range(40_000))
    assert smaller.inspect().bytes <= size


@on("redis")
def test_a_copy_leaves_out_what_has_expired_and_keeps_the_time_of_the_rest(address, tmp_path):
    worker = new_stepped(address, window_ms=WINDOW)
    worker.at(START).add(["expired"])
    worker.at(START + GENERATION).add(["live"])
    worker.at(START + 4 * GENERATION).copy(tmp_path / "copy")
    copy = stepped(tmp_path / "copy")
    assert copy.at(START + GENERATION).check(["expired", "live"]) == NEW + OLD
    assert copy.at(START + 5 * GENERATION).check(["live"]) == NEW


@pytest.mark.parametrize("when, skip", [("request", 3), ("before", 12), ("during", 100)])
def test_a_copy_gets_over_a_cut_connection_to_its_destination(
        proxy, server, name, tmp_path, when, skip):
    source = mirrored(tmp_path / "source")
    source.add(range(20_000))
    cut = proxy.cut(when, on="XADD", skip=skip)
    source.copy(proxy.url(name), mirrored=True)
    assert cut.fired
    assert_has(server.url(name), 20_000)
    worker = stepped(server.url(name))  # its checkpoints must replace the copy's sectors
    worker.add(range(25_000))
    worker.checkpoint()
    assert_has(server.url(name), 25_000)


def test_a_copy_gets_over_a_cut_connection_to_its_source(proxy, server, name, tmp_path):
    checkpointed(server.url(name))
    cut = proxy.cut("during", on="XRANGE", skip=100)
    Handle().open(proxy.url(name), read_only=True).copy(tmp_path / "copy")
    assert cut.fired
    assert_has(tmp_path / "copy", 20_000)


def halfway(action):
    """A `progress` that acts once, when half is done."""
    actions = [action]
    return lambda done, total: actions and 2 * done > total and actions.pop()()


def test_a_cancelled_copy_leaves_nothing(server, name):
    worker = mirrored(server.url(name))
    worker.add(range(20_000))
    with fails(Status.CANCELLED):
        worker.copy(server.url(name + "-copy"), mirrored=True, progress=halfway(lambda: True))
    assert not keys.every(server, name + "-copy")


def test_a_copy_has_all_that_came_before_it_although_it_falls_behind(server, name, tmp_path):
    writer = checkpointed(server.url(name), capacity=20_000)

    def overtake():
        writer.add(range(20_000, 100_000))
        writer.checkpoint()
        outlast_staleness()
    stepped(server.url(name), read_only=True).copy(tmp_path / "copy", progress=halfway(overtake))
    copy = Handle().open(tmp_path / "copy")
    assert copy.check(range(20_000)) == OLD * 20_000
    assert copy.check(range(100_000)).count(OLD) == copy.inspect().items


@pytest.mark.parametrize("harm", ["rollback", "repair"])
def test_a_copy_fails_if_its_source_goes_back_meanwhile(fleet, tmp_path, harm):
    server = fleet.server()
    writer = mirrored(server.url())
    server.call("SAVE")
    writer.add(range(20_000))
    writer.close()

    def go_back():
        if harm == "rollback":
            crash(server)
        else:
            server.call("DEL", keys.manifest(server, "default"))
            Handle().open(server.url()).doctor(repair=True)
        outlast_staleness()
    with fails(Status.UNAVAILABLE, naming="while it was being read"):
        stepped(server.url(), read_only=True).copy(tmp_path / "copy", progress=halfway(go_back))
    assert not list(tmp_path.iterdir())


# ---- Merges ----


@on("redis")
@pytest.mark.parametrize("kind", ["fixed", "growing", "windowed"])
@pytest.mark.parametrize("is_from_mirror, is_into_mirror",
                         [(True, True), (False, True), (True, False)],
                         ids=["mirror into mirror", "bloom into mirror", "mirror into bloom"])
def test_a_merge_reaches_every_worker_and_can_be_repeated(
        address, tmp_path, kind, is_from_mirror, is_into_mirror):
    source = Handle().create(tmp_path / "source", mirrored=is_from_mirror, **KINDS[kind])
    source.add(range(1000))
    worker = Handle().create(address, mirrored=is_into_mirror, **KINDS[kind])
    worker.add(range(1000, 1100))
    merger, figures = Handle().open(address), []
    for _ in range(3):
        merger.merge(tmp_path / "source")
        assert worker.check(range(1101)) == OLD * 1100 + NEW
        figures.append((merger.inspect().items, merger.inspect().bytes))
    assert figures == [figures[0]] * 3
    assert_has(address, 1100, is_into_mirror)
    assert_works(worker)


@on("file", "cluster")
def test_a_merge_of_several_tables_counts_common_items_once(address):
    mirrored(address + "-source", 500).add(range(10_000))
    worker = mirrored(address, 500)
    worker.add(range(5000))
    worker.merge(address + "-source")
    worker.merge(address)
    assert [table.items for table in worker.layers()] == [
        table.items for table in Handle().open(address + "-source").layers()]
    assert_has(address, 10_000)


@on("redis")
def test_a_merge_brings_the_base_too_and_reports_steady_progress(address, tmp_path):
    with_base(tmp_path / "source", tmp_path / "bloom")
    worker, reports = mirrored(address), []
    worker.merge(tmp_path / "source", progress=lambda *report: reports.append(report))
    assert_has(address, 20_000)
    assert worker.forget(range(15_000, 15_001)) == OLD
    assert_is_steady(reports)


@on("redis")
def test_a_merge_keeps_the_time_of_each_item(address, tmp_path):
    source, worker = (new_stepped(each, window_ms=WINDOW) for each in (tmp_path / "from", address))
    for generation in range(3):
        source.at(START + generation * GENERATION).add(range(generation + 1))
    worker.at(START + 2 * GENERATION).merge(tmp_path / "from")
    assert worker.add(range(4)) == OLD * 3 + NEW
    assert worker.at(START + 5 * GENERATION).check(range(4)) == NEW * 2 + OLD * 2


@on("redis")
@pytest.mark.parametrize("is_from_mirror", [True, False], ids=["from mirror", "from bloom"])
def test_a_merge_that_would_overfill_it_is_refused_unless_forced(address, tmp_path, is_from_mirror):
    options = {"capacity": 9000, "error_rate": 0.01}
    Handle().create(tmp_path / "source", mirrored=is_from_mirror, **options).add(range(9000))
    worker = mirrored(address, **options)
    worker.add(range(9000, 18_000))
    before = worker.layers()
    with fails(Status.FULL, naming="forcing it raises the error rate"):
        worker.merge(tmp_path / "source")
    assert worker.layers() == before
    worker.merge(tmp_path / "source", force=True)
    assert worker.check(range(18_000)) == OLD * 18_000
    overfilled = worker.inspect()
    assert overfilled.flags & OVER_CAPACITY
    assert (Severity.RISK, "capacity") in [finding[:2] for finding in worker.doctor()]
    worker.add(range(18_000, 100_000))
    assert worker.inspect().current_error_rate < overfilled.current_error_rate + 0.0002


@on("redis")
def test_a_merge_that_would_pass_the_max_size_is_refused(address, tmp_path):
    options = {"capacity": 1000, "grow": True, "max_size": 50_000}
    mirrored(tmp_path / "source", **options).add(range(7000))
    worker = mirrored(address, **options)
    worker.add(range(7000, 14_000))
    with fails(Status.FULL, naming="max size"):
        worker.merge(tmp_path / "source")
    assert worker.inspect().items == 7000


@on("redis")
@pytest.mark.parametrize("source", ["mirror", "bloom", "base and mirror, cancelled"])
def test_the_error_rate_holds_as_it_fills_after_a_merge(address, tmp_path, source):
    options = {"capacity": 9000, "error_rate": 0.01}
    original = Handle().create(tmp_path / "source", mirrored=source == "mirror", **options)
    original.add(range(8000))
    worker = mirrored(address, **options)
    worker.add(range(8000, 8100))
    if source.endswith("cancelled"):
        original.copy(tmp_path / "source", mirrored=True, overwrite=True)
        Handle().open(tmp_path / "source").add(range(10**6, 10**6 + 1000))
        with fails(Status.CANCELLED):
            worker.merge(tmp_path / "source", progress=lambda done, total: total - done < 1000)
    else:
        worker.merge(tmp_path / "source")
    assert worker.check(range(8100)) == OLD * 8100
    worker.add(range(8100, 100_000))
    assert worker.inspect().current_error_rate <= 0.01
    assert worker.check(PROBES).count(OLD) / len(PROBES) < 0.0107  # three standard deviations


def test_a_worker_keeps_the_error_rate_after_a_merge_that_was_killed(address, tmp_path):
    """The source's base has then spent some of the error rate that the open table was given."""
    options = {"capacity": 9000, "error_rate": 0.01}
    Handle().create(tmp_path / "source", **options).add(range(8500))
    Handle().open(tmp_path / "source").copy(tmp_path / "source", mirrored=True, overwrite=True)
    Handle().open(tmp_path / "source").add(range(8500, 9000))
    worker = new_stepped(address, **options)
    worker.add(["first"])
    merger = stepped(address)

    def kill_near_the_end(done, total):
        if total - done < 500:
            merger.process.kill()
            merger.process.wait()
            raise InterruptedError
    with pytest.raises(InterruptedError):
        merger.merge(tmp_path / "source", progress=kill_near_the_end)
    outlast_staleness()
    worker.round()
    worker.add(range(9000, 100_000))
    assert worker.inspect().current_error_rate <= 0.01


def test_a_merge_whose_replies_are_lost_counts_each_item_once(proxy, server, name, tmp_path):
    mirrored(tmp_path / "source").add(range(100))
    worker = new_stepped(proxy.url(name))
    cuts = [proxy.cut(when, on="XADD", skip=skip)
            for when, skip in [("before", 0), ("request", 20), ("during", 40)]]
    worker.merge(tmp_path / "source")
    assert all(cut.fired for cut in cuts) and worker.inspect().items == 100
    assert_has(server.url(name), 100)


def test_only_a_merge_of_bloom_layers_needs_an_equal_capacity(tmp_path):
    mirrored(tmp_path / "source", 1000).add(range(1000))
    Handle().create(tmp_path / "bloom", 1000).copy(tmp_path / "with a base", mirrored=True)
    mirrored(tmp_path / "windowed", 1000, window_ms=WINDOW)
    target = mirrored(tmp_path / "target", 0)
    target.merge(tmp_path / "source")
    assert target.add(range(2000)) == OLD * 1000 + NEW * 1000
    for source, cause in ("bloom", "capacity"), ("with a base", "capacity"), ("windowed", "window"):
        with fails(Status.MISMATCH, naming=cause):
            target.merge(tmp_path / source)


@pytest.mark.threaded
def test_copies_merges_and_doctor_work_beside_a_writer(address, tmp_path):
    mirrored(tmp_path / "source", 5000, grow=True).add(items(1000, "merged"))
    writer = Handle().tune(SHORT_LOG).create(address, 5000, grow=True, mirrored=True)
    other, added, is_over = Handle().open(address), 0, threading.Event()

    def write():
        nonlocal added
        while not is_over.wait(0.002):
            assert writer.add(range(added, added + 100)) == NEW * 100
            added += 100
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            other.merge(tmp_path / "source")
            for repair in (False, True):
                assert {finding.severity for finding in other.doctor(repair)
                        if finding.topic in ("log", "sectors", "repair")} == {Severity.FINE}
            before = added
            other.copy(tmp_path / "copy")
        finally:
            is_over.set()
        writing.result()
    assert Handle().open(tmp_path / "copy").check(range(before)) == OLD * before
    assert other.check(range(added)) == OLD * added and other.inspect().items == added + 1000


# ---- Clearing and saving ----


@on("file", "redis")
def test_a_clear_takes_the_base_too(address, tmp_path):
    worker = with_base(address, tmp_path / "bloom")
    worker.checkpoint()
    Handle().open(address).clear()
    assert worker.inspect().bytes == 0
    assert Handle().open(address).check(range(20_000)) == worker.add(range(20_000)) == NEW * 20_000


@on("file", "redis")
@pytest.mark.parametrize("has_base", [False, True])
def test_after_a_loss_a_whole_mirror_is_saved_and_a_partial_one_is_not(address, tmp_path, has_base):
    worker = with_base(address, tmp_path / "bloom") if has_base else checkpointed(address)
    worker.checkpoint()
    partial = stepped(address)
    partial.check(["one"])
    Handle().drop(address)
    outlast_staleness()
    with fails(Status.LOST):
        worker.check(["absent"])
    with fails(Status.NOT_FOUND, naming="not loaded all"):
        partial.save(tmp_path / "saved")
    worker.save(tmp_path / "saved")
    Handle().open(tmp_path / "saved").copy(address, mirrored=True)
    assert_has(address, 20_000)


def test_a_mirror_that_has_read_only_part_of_the_log_is_not_saved(server, name, tmp_path):
    writer = new_stepped(server.url(name))
    for item in items(3):
        writer.add([item])
    log = keys.log(server, name)
    server.call("XDEL", log, server.call("XRANGE", log, "-", "+")[-2][0])
    partial = stepped(server.url(name))
    with fails(Status.LOST):
        partial.check(["a"])
    with fails(Status.NOT_FOUND, naming="not loaded all"):
        partial.save(tmp_path / "saved")
