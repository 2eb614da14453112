"""Creating, reopening, clearing and dropping, alike on every store."""
import pytest

from support import keys
from support.library import (NEW, OLD, SKIPPED, Detail, Handle, Status,
                             assert_loud, assert_works, fails, items)

BATCH = items(500)


def test_a_missing_filter_is_not_created_unasked(address, place, name,
                                                 tmp_path):
    with fails(Status.NOT_FOUND, naming=name):
        Handle().open(address, capacity=1000)
    assert not (keys.every(place, name) if place else any(tmp_path.iterdir()))


def test_the_address_alone_opens_it_with_its_parameters(address):
    Handle().create(address, 12345, 0.001).add(BATCH)
    other = Handle().open(address)
    info = other.inspect()
    assert (info.capacity, info.error_rate, info.items) == (12345, 0.001, 500)
    assert info.bytes == other.plan(capacity=12345, error_rate=0.001).bytes
    assert other.check(BATCH) == OLD * 500


def test_an_add_shows_at_once_on_a_handle_opened_earlier(address):
    writer, reader = Handle().create(address), Handle().open(address)
    assert reader.check(BATCH) == NEW * 500
    assert writer.add(BATCH) == NEW * 500
    assert reader.check(BATCH) == OLD * 500


def test_creating_it_again_keeps_its_items(address):
    Handle().create(address).add(BATCH)
    assert Handle().create(address).check(BATCH) == OLD * 500


@pytest.mark.parametrize("option, value, word", [
    ("capacity", 1001, "capacity"), ("error_rate", 0.002, "error.rate"),
    ("type", 2, "type"), ("grow", True, "grow"),
    ("window_ms", 60_000, "window|grow")])
def test_a_clashing_option_is_named(address, option, value, word):
    Handle().create(address, 1000, 0.001).add(["kept"])
    for create in (False, True):
        with fails(Status.MISMATCH, naming=word):
            Handle().open(address, create=create, **{option: value})
    assert Handle().open(address).check(["kept"]) == OLD


def test_a_read_only_handle_changes_nothing(address):
    Handle().create(address).add(["kept"])
    reader = Handle().open(address, read_only=True)
    with fails(Status.ARGUMENT, naming="read.only") as caught:
        reader.add(["other"])
    assert caught.value.answers == SKIPPED
    with fails(Status.ARGUMENT, naming="read.only"):
        reader.clear()
    assert reader.check(["kept", "other"]) == OLD + NEW


def test_clear_empties_it_for_every_handle(address):
    worker = Handle().create(address, 2_000_000)
    worker.add(BATCH)
    Handle().open(address).clear()
    info = worker.inspect(Detail.FILL)
    assert (info.items, info.fill) == (0, 0)
    assert worker.add(BATCH) == NEW * 500


def test_drop_leaves_nothing(address, place, name, tmp_path):
    Handle().create(address, 2_000_000).add(BATCH)
    Handle().drop(address)
    assert not (keys.every(place, name) if place else any(tmp_path.iterdir()))
    with fails(Status.NOT_FOUND, naming=name):
        Handle().drop(address)


def test_drop_spares_a_filter_with_a_longer_name(address):
    Handle().create(address)
    neighbours = [Handle().create(address + end) for end in ("2", ":anchor")]
    Handle().drop(address)
    for neighbour in neighbours:
        assert_works(neighbour)


def test_a_dropped_filter_is_loud_and_stays_dropped(address):
    worker = Handle().create(address)
    worker.add(BATCH)
    Handle().drop(address)
    assert_loud(worker, BATCH, Status.LOST)
    with fails(Status.NOT_FOUND):
        Handle().open(address)


def test_a_replaced_filter_is_loud_and_its_successor_untouched(address):
    worker = Handle().create(address)
    worker.add(BATCH)
    Handle().drop(address)
    successor = Handle().create(address)
    assert_loud(worker, BATCH, Status.LOST, naming="replaced")
    assert successor.inspect(Detail.FILL).fill == 0


def test_each_memory_filter_is_its_own(tmp_path):
    handle = Handle()
    for _ in range(2):
        assert_works(handle.create(":memory:"))
    assert handle.inspect().path == "memory"
