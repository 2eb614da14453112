"""Filters that forget, and the clock that tells them when."""
import os
import time

import pytest

from support import keys
from support.library import (NEW, OLD, Detail, Handle, Status, assert_loud,
                             items)
from support.process import wait_until
from support.stores import on, on_every_store
from support.windows import GENERATION, SKEW, START, WINDOW


def windowed(address, capacity=3000, **options):
    return Handle().create(address, capacity, window_ms=WINDOW, **options)


@on_every_store
def test_the_edges_hold_even_between_skewed_clocks(address):
    writer = windowed(address)
    reader = Handle().open(address, read_only=True)
    for number, phase in enumerate([0, 1, GENERATION // 2, GENERATION - 1]):
        added = START + number * 10 * GENERATION + phase
        batch = items(20, number)
        assert writer.at(added).add(batch) == NEW * 20
        for age in (1, GENERATION, 2 * GENERATION, WINDOW + SKEW):
            # Seeing it again must not extend it.
            assert writer.at(added + age).add(batch) == OLD * 20
            assert reader.at(added + age).check(batch) == OLD * 20
        forgotten = added + WINDOW * 3 // 2 - SKEW
        assert reader.at(forgotten).check(batch) == NEW * 20
        assert writer.at(forgotten).add(batch * 2) == NEW * 20 + OLD * 20
        assert reader.check(batch) == OLD * 20


def server_ms(server):
    seconds, microseconds = map(int, server.call("TIME"))
    return seconds * 1000 + microseconds // 1000


def test_a_window_passes_by_the_real_clock(
        fleet, server, cluster, module_server, module_cluster, name, tmp_path):
    """All stores share one wait. Each answer is judged by when it was asked,
    so a busy machine cannot fail it."""
    places = server, cluster, module_server, module_cluster
    addresses = [tmp_path / name, *(place.url(name) for place in places),
                 fleet.nutcracker(server).url(name + "-far", "proxy=yes")]
    waiting = {}
    for address in addresses:
        handle = Handle().create(address, 1000, window_ms=2000)
        before = time.monotonic()
        assert handle.add(["item"]) == NEW
        waiting[handle] = before, time.monotonic()

    def all_forgotten():
        for handle, (earliest, latest) in list(waiting.items()):
            asked = time.monotonic()
            if handle.add(["item"]) == OLD:
                assert asked - latest < 3
            else:
                assert time.monotonic() - earliest >= 2
                del waiting[handle]
        return not waiting
    wait_until(all_forgotten, "the window to pass")


@on_every_store
def test_the_error_rate_holds_over_bursts(address):
    handle = windowed(address, 5000, error_rate=0.01)
    bursts = [items(5000, number) for number in range(4)]
    for number, burst in enumerate(bursts):
        handle.at(START + number * GENERATION).add(burst)
    assert NEW not in handle.check(sum(bursts, []))
    assert handle.check(items(10_000, "stranger")).count(OLD) <= 100
    layers = handle.layers()
    assert len({layer.expires_ms for layer in layers}) == 4 < len(layers)
    assert sum(layer.error_rate for layer in layers) <= 0.01
    assert handle.inspect(Detail.FILL).current_error_rate <= 0.01


@pytest.mark.parametrize("shares, layers, bits", [
    pytest.param([0.4] * 5, 4, 50, id="even"),
    pytest.param([0.5, 0.5, 0, 0.5], 6, 100, id="half a window at a time"),
    pytest.param([1], 2, 33, id="a whole window at once"),
])
def test_uneven_traffic_takes_bounded_room(shares, layers, bits):
    capacity = 200_000
    handle = windowed(":memory:", capacity, error_rate=1e-4)
    for number, share in enumerate(shares):
        handle.at(START + number * GENERATION).add(
            items(int(share * capacity), number))
    info = handle.inspect()
    assert info.layers == layers and info.bytes * 8 / capacity < bits


@on("file", "cluster", "module")
def test_room_stays_bounded_over_many_windows(address, place, name):
    """More turns than a chain may have layers, with a burst now and then."""
    handle, sizes = windowed(address, 1000), []
    for turn in range(140):
        batch = items(1500 if turn % 10 == 3 else 5, turn)
        assert handle.at(START + turn * GENERATION).add(batch) == (
            NEW * len(batch))
        if turn % 10 == 4:
            sizes.append(len(keys.every(place, name)) if place
                         else os.stat(address).st_size)
    assert max(sizes) <= 1.5 * sizes[0]


@on_every_store
def test_all_items_expire_over_long_idleness(address, place, name):
    handle = windowed(address).at(START)
    sleeper, reader = (Handle().open(address).at(START) for _ in range(2))
    for each in (handle, sleeper, reader):
        each.add(items(2000))
    later = START + 1000 * WINDOW
    assert reader.at(later).check(items(50)) == NEW * 50
    assert reader.inspect().items == 0
    assert handle.at(later).add(items(50)) == NEW * 50
    assert reader.check(items(51)) == OLD * 50 + NEW
    assert sleeper.at(later).add(items(51)) == OLD * 50 + NEW
    info = handle.inspect()
    assert (info.layers, info.items) == (1, 51)
    assert not place or len(keys.shards(place, name)) == info.shards


@on_every_store
def test_a_slow_clock_finds_its_layer_deleted(address):
    slow = windowed(address).at(START)
    slow.add(["first"])
    expiry = START + GENERATION + WINDOW + SKEW
    Handle().open(address).at(expiry).add(["second"])
    assert slow.at(expiry - 1).check(["first", "second"]) == NEW + OLD
    assert slow.add(["second", "third"]) == OLD + NEW


@on_every_store
def test_a_worker_who_missed_the_turn_is_no_second_winner(address):
    slow = windowed(address).at(START - 1)
    slow.add(["before"])
    fast = Handle().open(address).at(START)
    assert fast.add(["before", "after"]) == OLD + NEW
    assert slow.add(["after", "last"]) == OLD + NEW
    assert fast.add(["last"]) == OLD


def test_skew_is_tolerated_up_to_its_bound(address):
    fast = windowed(address)
    slow, slower = Handle().open(address), Handle().open(address)
    fast.at(START).add(["fast"])
    assert slow.at(START - SKEW).add(["fast", "slow"]) == OLD + NEW
    assert fast.add(["slow"]) == OLD
    assert_loud(slower.at(START - SKEW - 1), ["slower"], Status.IO,
                naming="clock skew")
    assert fast.check(["slower"]) == NEW


def test_a_max_size_that_bursts_fill_frees_itself(address):
    handle = windowed(address, max_size=100_000).at(START)
    assert handle.attempt("add", items(20_000))[1].status == Status.FULL
    assert handle.at(START + 2 * WINDOW).add(items(500)) == NEW * 500


def assert_clock_reads(handle, unix_ms):
    handle.add(["item"])
    left = handle.layers()[-1].expires_ms - unix_ms
    assert WINDOW < left < WINDOW * 3 // 2


def test_the_clock_is_the_servers(proxy, name):
    proxy.answer(b"*2\r\n$10\r\n%d\r\n$1\r\n0\r\n" % (START // 1000),
                 on="TIME")
    assert_clock_reads(windowed(proxy.url(name)), START)


def test_the_clock_is_the_servers_through_twemproxy(fleet, server, proxy,
                                                    name):
    """It carries no TIME, so the time left on a key must tell."""
    proxy.corrupt(lambda reply: b":%d\r\n" % (int(reply[1:]) - 9 * WINDOW),
                  on="PTTL")
    handle = windowed(fleet.nutcracker(proxy).url(name, "proxy=yes"))
    assert_clock_reads(handle, server_ms(server) + 9 * WINDOW)
    assert not any("clock" in key for key in keys.every(server, name))


def test_a_reader_who_cannot_learn_the_time_uses_its_own(fleet):
    server = fleet.server(f"user reader on >pw +@read {keys.ACL_PATTERN}")
    windowed(server.url()).add(["kept"])
    reader = Handle().open(server.url(auth="reader:pw"), read_only=True)
    assert reader.check(["kept", "other"]) == OLD + NEW


def test_a_slow_reply_to_time_is_not_taken_for_skew(server, proxy, name):
    proxy.corrupt(lambda reply: time.sleep(0.6) or reply, on="TIME")
    punctual = Handle().create(server.url(name), 1000, window_ms=1000)
    delayed = Handle().open(proxy.url(name))
    delayed.check(["item"])
    punctual.add(["item"])
    assert delayed.add(["other"]) == NEW
    assert delayed.check(["other"]) == OLD
