"""The union of two filters."""
import pytest

from support import keys
from support.library import (NEW, OLD, Handle, Status, assert_works, fails,
                             items)
from support.load import Load
from support.stores import on, on_every_store
from support.windows import GENERATION, START, WINDOW

OURS, THEIRS = items(3000, "ours"), items(3000, "theirs")


@pytest.fixture
def other(tmp_path):
    return tmp_path / "other"


def pair(address, other, capacity=50_000, **options):
    return [Handle().create(each, capacity, **options)
            for each in (address, other)]


def test_the_union_counts_shared_items_once(address, other):
    into, source = pair(address, other)
    into.add(OURS + THEIRS[:1000])
    source.add(THEIRS)
    reports = []
    into.merge(other, progress=lambda *report: reports.append(report))
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1]
    assert into.check(OURS + THEIRS + ["neither"]) == OLD * 6000 + NEW
    count = into.inspect().items
    assert count == pytest.approx(6000, rel=0.01)
    into.merge(other)
    into.merge(address)
    assert into.inspect().items == count
    source.merge(address)
    assert source.check(OURS) == OLD * 3000


@on_every_store
@pytest.mark.parametrize("grow", [False, True])
def test_workers_lose_nothing_to_a_merge(address, other, grow):
    into, source = pair(address, other, 2000 if grow else 100_000, grow=grow)
    theirs = items(12_000, "theirs")
    source.add(theirs)
    with Load([Handle().open(address) for _ in range(3)]) as load:
        for _ in range(3):
            into.merge(other, force=True)
            load.advance(1)
    load.assert_guarantees(into)
    assert NEW not in into.check(theirs)


def test_a_grown_filter_merges_into_an_empty_one(address, other):
    into, source = pair(address, other, 1024, grow=True)
    stale = Handle().open(address)
    source.add(OURS + THEIRS)
    into.merge(other)
    assert stale.add(OURS + THEIRS) == OLD * 6000
    assert ([layer.items for layer in into.layers()]
            == [layer.items for layer in source.layers()])
    assert_works(stale)


def test_workers_do_not_overfill_the_layers_that_a_merge_brings(address,
                                                                other):
    into, source = pair(address, other, 1024, grow=True)
    worker = Handle().open(address)
    source.add(items(25_000))

    def work(done, _):
        if worker.inspect().layers > 1:
            worker.add(items(300, done))
    into.merge(other, progress=work)
    assert all(layer.items < 1.002 * layer.capacity for layer in into.layers())


def test_a_count_that_a_killed_worker_left_high_is_no_overfill(server, name,
                                                               other):
    source, into = pair(server.url(name), other, 1024, grow=True)
    source.add(OURS)
    server.call("BITFIELD", keys.shards(server, name)[0],
                "INCRBY", "i64", 24 * 8, 500)
    for _ in range(2):
        into.merge(server.url(name))
    assert into.check(OURS) == OLD * 3000


@on("file", "cluster", "module")
def test_merged_items_keep_their_own_expiry(address, other):
    into, source = pair(address, other, 10_000, window_ms=WINDOW)
    source.at(START).add(THEIRS)
    source.at(START + 2 * GENERATION).add(["their latest"])
    into.at(START + GENERATION).add(OURS)
    into.at(START + 2 * GENERATION).add(["our latest"])
    reader = Handle().open(address)
    into.merge(other)
    probes = [THEIRS[0], OURS[0], "their latest", "our latest"]
    for turn, expected in enumerate(
            ["OOOO", "OOOO", "NOOO", "NNOO", "NNNN"], start=2):
        now = START + turn * GENERATION
        assert reader.at(now).check(probes) == expected
        assert_works(into.at(now), turn)
        assert reader.check(items(200, turn)) == OLD * 200
        assert into.check(probes) == expected


def test_expired_layers_do_not_count_against_the_max_size(other, tmp_path):
    into, source = pair(tmp_path / "into", other, 3000, window_ms=WINDOW,
                        max_size=100_000)
    assert into.at(START).attempt("add", items(20_000))[1]
    source.at(START + 9 * WINDOW).add(THEIRS)
    into.at(START + 9 * WINDOW).merge(other)
    assert into.check(THEIRS) == OLD * 3000


def test_a_filter_from_the_future_is_refused(address, other):
    into, source = pair(address, other, window_ms=WINDOW)
    source.at(START).add(THEIRS)
    with fails(Status.IO, naming="clock skew"):
        into.merge(other)
    assert_works(into)


@pytest.mark.parametrize("difference, naming", [
    ({"capacity": 99_999}, "capacity"), ({"error_rate": 0.01}, "error rate"),
    ({"type": 2}, "type"), ({"grow": True}, "grow"),
    ({"window_ms": WINDOW}, "window")])
def test_the_parameter_that_differs_is_named(tmp_path, other, difference,
                                             naming):
    usual = Handle().create(tmp_path / "usual")
    unusual = Handle().create(other, **difference)
    for into, source in ((usual, other), (unusual, tmp_path / "usual")):
        with fails(Status.MISMATCH, naming=f"cannot merge.*{naming}"):
            into.merge(source, force=True)


def test_a_layer_that_a_max_size_cut_short_is_named(tmp_path, other):
    into = Handle().create(tmp_path / "into", 1024, grow=True, max_size=30_000, expansion=4)
    Handle().create(other, 1024, grow=True, expansion=4).add(THEIRS)
    with fails(Status.FULL, naming="max size"):
        into.merge(other)
    into.add(OURS)
    with fails(Status.MISMATCH, naming="max size"):
        into.merge(other, force=True)


@pytest.mark.parametrize("grow", [False, True])
def test_overfilling_takes_force(address, other, grow):
    into, source = pair(address, other, 4000, grow=grow)
    into.add(OURS)
    source.add(THEIRS)
    with fails(Status.FULL, naming="overfill"):
        into.merge(other)
    assert into.check(THEIRS) == NEW * 3000
    into.merge(other, force=True)
    assert into.check(OURS + THEIRS) == OLD * 6000
    into.merge(other)  # adds nothing now
    into.add(items(100, "more"))
    assert into.inspect().layers == 2


def test_a_cancelled_merge_can_be_repeated(address, other):
    into, source = pair(address, other, 1024, grow=True)
    source.add(OURS + THEIRS)
    with fails(Status.CANCELLED):
        into.merge(other, progress=lambda done, total: done > 0.6 * total)
    into.merge(other)
    assert into.check(OURS + THEIRS) == OLD * 6000
    assert into.inspect().items == 6000


def test_a_proxy_says_that_it_cannot(fleet, server, name, other):
    far = fleet.nutcracker(server).url(name, "proxy=yes")
    into, source = pair(far, other, 1024, grow=True)
    source.add(THEIRS)
    with fails(Status.UNSUPPORTED, naming="proxy"):
        into.merge(other)
    assert into.inspect().layers == 1
