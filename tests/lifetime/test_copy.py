"""Copies between stores, backups, and the list of a server's filters."""
import os
import random

import pytest

from support import keys, reference
from support.library import (NEW, OLD, Handle, Status, assert_works, fails,
                             items)
from support.load import Load
from support.stores import on
from support.windows import GENERATION, START, WINDOW

KEPT = items(12_000)
SHAPES = {"fixed": {"capacity": 50_000},
          "grown": {"capacity": 1024, "grow": True},
          "windowed": {"capacity": 10_000, "window_ms": WINDOW}}


def filled(address, shape="grown"):
    handle = Handle().create(address, **SHAPES[shape])
    for third in range(3):
        handle.at(START + third * GENERATION).add(KEPT[third::3])
    return handle


@pytest.fixture
def source(tmp_path):
    return filled(tmp_path / "source")


def contents(root, chain):
    return root._replace(id=0), [
        (bits.layer._replace(number=0), bits.blocks, bits.counts)
        for bits in chain]


def assert_no_trace(address, place, name):
    with fails(Status.NOT_FOUND):
        Handle().open(address)
    if place:
        assert not keys.every(place, name)
    else:
        assert os.listdir(os.path.dirname(address)) == ["source"]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_round_of_all_stores_gives_the_same_bits(
        shape, fleet, server, cluster, module_cluster, name, tmp_path):
    first, last = tmp_path / "first", tmp_path / "last"
    handle = filled(first, shape)
    expected = contents(*reference.read_file(first.read_bytes()))
    for place in (server, cluster, module_cluster):
        handle.copy(place.url(name))
        assert handle.open(place.url(name)).check(KEPT) == OLD * len(KEPT)
        assert expected == contents(*reference.read_redis(
            lambda key: place.owner(key).call("GET", key), name))
    far = fleet.nutcracker(server).url(name + "-far", "proxy=yes")
    handle.copy(far)
    handle.open(far).copy(last)
    assert contents(*reference.read_file(last.read_bytes())) == expected
    for address in (cluster.url(name), module_cluster.url(name), last):
        assert_works(handle.open(address))


def test_progress_rises_to_the_size(source, address):
    reports = []
    source.copy(address, progress=lambda *report: reports.append(report))
    size = source.inspect().bytes
    assert len(reports) > 3 and reports == sorted(set(reports))
    assert reports[-1] == (size, size)


@on("file", "redis", "cluster", "module")
def test_a_copy_under_live_writes_has_all_from_before(address, tmp_path):
    handle = filled(address)
    layers = handle.inspect().layers
    grower = Handle().open(address)
    with Load([Handle().open(address) for _ in range(2)]) as load:
        handle.copy(tmp_path / "copy",
                    progress=lambda done, _: grower.add(items(4000, done)))
    load.assert_guarantees(handle)
    assert handle.inspect().layers > layers
    copy = Handle().open(tmp_path / "copy")
    assert NEW not in copy.check(KEPT + items(60, 0))
    assert_works(copy)


def test_a_generation_may_expire_during_a_copy(address, tmp_path):
    handle = filled(address, "windowed")
    later = Handle().open(address).at(START + 4 * GENERATION)
    handle.copy(tmp_path / "copy", progress=lambda *_: later.add(["turn"]))
    later.open(tmp_path / "copy")
    assert later.check(KEPT) == (NEW + OLD + OLD) * (len(KEPT) // 3)


def test_a_filter_that_has_all_expired_copies_as_empty(address, tmp_path):
    handle = filled(tmp_path / "old", "windowed").at(START + 9 * WINDOW)
    handle.copy(address)
    assert handle.open(address).inspect().items == 0
    assert_works(handle)


def test_an_unfinished_copy_does_not_open(source, address, place, name):
    def cancel_at_the_end(done, total):
        with fails(Status.NOT_FOUND):
            onlooker.open(address)
        return done == total
    onlooker = Handle()
    with fails(Status.CANCELLED):
        source.copy(address, progress=cancel_at_the_end)
    assert_no_trace(address, place, name)


def kill_half_way(handle, address, **options):
    def kill(done, total):
        if 2 * done > total:
            handle.process.kill()
            handle.process.wait()
            raise InterruptedError
    with pytest.raises(InterruptedError):
        handle.copy(address, progress=kill, **options)


def test_the_next_copy_clears_up_after_a_killed_one(source, address, place,
                                                    name, tmp_path):
    kill_half_way(Handle().open(tmp_path / "source"), address)
    with fails(Status.NOT_FOUND):
        Handle().open(address)
    source.copy(address)
    assert NEW not in source.open(address).check(KEPT)
    source.drop(address)
    assert_no_trace(address, place, name)


@on("redis", "cluster")
def test_drop_clears_up_after_a_killed_copy(source, address, place, name):
    kill_half_way(source, address)
    Handle().drop(address)
    assert_no_trace(address, place, name)


def test_only_a_finished_overwrite_replaces_a_filter(source, address, place, name, tmp_path):
    old = Handle().create(address)
    old.add(["old"])
    with fails(Status.EXISTS):
        source.copy(address)
    with fails(Status.CANCELLED):
        source.copy(address, overwrite=True, progress=lambda *_: True)
    kill_half_way(Handle().open(tmp_path / "source"), address, overwrite=True)
    assert old.check(["old", KEPT[0]]) == OLD + NEW
    source.copy(address, overwrite=True)
    assert source.open(address).check(["old", KEPT[0]]) == NEW + OLD
    with fails(Status.LOST):
        old.add(["lost"])
    with fails(Status.ARGUMENT, naming="itself"):
        source.copy(address, overwrite=True)
    source.drop(address)
    assert_no_trace(address, place, name)


def test_a_filter_created_meanwhile_is_kept(source, address):
    rival = Handle()
    with fails(Status.EXISTS):
        source.copy(address,
                    progress=lambda *_: rival.create(address).add(["kept"]))
    assert rival.open(address).check(["kept", KEPT[0]]) == OLD + NEW


def test_what_is_no_filter_is_never_overwritten(source, tmp_path):
    (tmp_path / "notes").write_text("precious")
    with fails(Status.FORMAT, naming="not a seen filter"):
        source.copy(tmp_path / "notes", overwrite=True)
    assert (tmp_path / "notes").read_text() == "precious"


def test_a_max_size_below_the_present_size_is_refused(source, tmp_path):
    with fails(Status.ARGUMENT, naming="max size"):
        source.copy(tmp_path / "copy", max_size=source.inspect().bytes - 1)
    source.copy(tmp_path / "copy", max_size=source.inspect().bytes)


def test_a_copy_that_does_not_read_back_fails(source, server, proxy, name):
    proxy.answer(b":1\r\n", on="SETRANGE", skip=1)
    with fails(Status.IO, naming="read back"):
        source.copy(proxy.url(name))
    assert_no_trace(server.url(name), server, name)


def test_a_source_that_has_lost_a_shard_is_refused(server, name, tmp_path):
    handle = filled(server.url(name))
    server.call("DEL", keys.shards(server, name)[-1])
    with fails(Status.LOST, naming="shard"):
        handle.copy(tmp_path / "copy")
    assert not os.listdir(tmp_path)


def test_a_truncated_or_damaged_backup_is_refused(source, tmp_path):
    backup = tmp_path / "backup"
    source.copy(backup)
    whole = backup.read_bytes()
    places = [*range(210), len(whole) - 1,
              *random.Random(1).sample(range(len(whole)), 40)]
    for at in places:
        flipped = bytearray(whole)
        flipped[at] ^= 1 << at % 8
        for damaged in (whole[:at], flipped):
            backup.write_bytes(damaged)
            with fails(Status.FORMAT):
                source.open(backup, read_only=True)
    backup.write_bytes(whole)
    assert NEW not in source.open(backup).check(KEPT)


@pytest.mark.parametrize("kind", ["server", "cluster"])
def test_list_names_whole_filters_in_order(fleet, kind, source):
    place, handle = getattr(fleet, kind)(), Handle()
    assert handle.names(place.url()) == []
    for name in ("zeta", "a%20b%7D", "%C3%A9", "default"):
        handle.create(place.url(name), 100).claim(["item"])
    kill_half_way(source, place.url("half"))
    assert handle.names(place.url()) == ["a b}", "default", "zeta", "é"]


def test_list_says_where_it_cannot(fleet, server, tmp_path):
    with fails(Status.ARGUMENT, naming="Redis"):
        Handle().names(tmp_path / "file")
    with fails(Status.UNSUPPORTED, naming="proxy"):
        Handle().names(fleet.nutcracker(server).url(query="proxy=yes"))
