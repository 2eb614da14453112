"""A filter that has grown is as good as new after a clear."""
import pytest

from support import keys, reference
from support.library import NEW, OLD, Handle, Status, assert_works, fails, items
from support.load import Load
from support.stores import on
from support.windows import WINDOW

BATCH = items(30_000)


@on("file", "redis", "cluster", "module")
@pytest.mark.parametrize("version", [1, 2])
def test_a_bounded_filter_takes_as_much_again(address, place, name, version):
    Handle().create(address, 1024, grow=True, max_size=100_000)
    if version == 1:
        reference.rewrite_as_version_1(address, place, name)
    handle = Handle().open(address)
    fresh, fresh_keys = handle.inspect(), place and len(keys.every(place, name))
    taken = []
    for _ in range(3):
        with fails(Status.FULL) as caught:
            handle.add(BATCH)
        taken.append(caught.value.answers.count(NEW))
        handle.clear()
        assert handle.inspect() == fresh
    assert min(taken) >= 0.99 * taken[0]
    if place:
        assert len(keys.every(place, name)) == fresh_keys + 1  # the hints


def test_the_file_shrinks(tmp_path):
    handle = Handle().create(tmp_path / "f", 1024, grow=True)
    size = (tmp_path / "f").stat().st_size
    handle.add(BATCH)
    handle.clear()
    assert (tmp_path / "f").stat().st_size == size


@on("file", "redis", "cluster", "bulk", "module")
@pytest.mark.parametrize("options", [{"grow": True}, {"window_ms": WINDOW}], ids=str)
def test_handles_that_knew_the_old_layers_carry_on(address, options):
    clearer = Handle().create(address, 1024, **options)
    early = Handle().open(address)
    clearer.add(BATCH[:5000])
    checker, adder = (Handle().open(address) for _ in range(2))
    assert checker.check(BATCH[:5000]) == adder.add(BATCH[:5000]) == OLD * 5000
    clearer.clear()
    assert checker.check(BATCH[:5000]) == early.check(BATCH[:5000]) == NEW * 5000
    assert adder.add(BATCH[:5000]) == NEW * 5000
    assert checker.check(BATCH[:5000]) == early.add(BATCH[:5000]) == OLD * 5000
    assert [each.inspect().rollbacks for each in (clearer, early, checker, adder)] == [0] * 4


@on("file", "redis", "cluster")
def test_busy_workers_meet_no_error(address):
    clearer = Handle().create(address, 1024, grow=True)
    workers = [Handle().open(address) for _ in range(3)]
    with Load(workers) as load:
        for round_ in range(10):
            clearer.add(items(2000, f"round {round_}"))
            clearer.clear()
    assert not load.errors
    assert_works(clearer)
    assert [each.inspect().rollbacks for each in workers] == [0] * 3


@pytest.mark.parametrize("path, write", [("plain", "BITFIELD"), ("bulk", "BITOP")])
def test_a_clear_between_a_read_and_its_write_leaves_no_doubt(server, proxy, name, path, write):
    clearer = Handle().create(server.url(name), 100_000, grow=True)
    clearer.add(items(110_000, "before"))
    worker = Handle().open(proxy.url(name, f"path={path}"))
    fault = proxy.intercept(clearer.clear, on=write)
    assert worker.add(BATCH[:20]) == NEW * 20
    assert fault.fired and worker.inspect().rollbacks == 0
