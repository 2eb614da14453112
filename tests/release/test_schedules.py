"""Filters of version 1 keep their steps, and merge with those of version 2."""
import pytest

from support import reference
from support.library import NEW, OLD, Handle, Status, assert_works, fails, items

OURS, THEIRS = items(30_000, "ours"), items(30_000, "theirs")
RATE = 1e-9


@pytest.fixture
def old(tmp_path):
    Handle().create(tmp_path / "old", 1024, grow=True)
    reference.rewrite_as_version_1(tmp_path / "old")
    return Handle().open(tmp_path / "old")


@pytest.fixture
def new(tmp_path):
    return Handle().create(tmp_path / "new", 1024, grow=True)


def version(path):
    return reference.version_of_fields(path.read_bytes()[:64])


def test_every_new_filter_has_version_3(tmp_path, new):
    Handle().create(tmp_path / "fixed")
    for path in tmp_path / "fixed", tmp_path / "new":
        assert (reference.read_file(path.read_bytes())[0].version, version(path)) == (3, 2)


def test_version_1_keeps_its_steps_and_its_copy_takes_small_ones(old, tmp_path):
    old.add(OURS[:2000])
    old.copy(tmp_path / "copy")
    copy = Handle().open(tmp_path / "copy")
    for handle in (old, copy):
        assert handle.add(OURS) == OLD * 2000 + NEW * 28_000
    assert [layer.capacity for layer in old.layers()] == [1088, 4096, 16384, 65536]
    layers = copy.layers()
    assert [layer.capacity for layer in layers[:2]] == [1088, 4096] and layers[2].capacity < 4096
    assert sum(layer.error_rate for layer in layers) <= RATE
    assert version(tmp_path / "copy") == 2


def test_a_new_filter_takes_an_old_one_and_grows_on_gently(old, new, tmp_path):
    old.add(OURS)
    for _ in range(2):
        new.merge(tmp_path / "old")
        assert new.inspect().bytes == old.inspect().bytes
    assert new.add(OURS + items(100_000)) == OLD * len(OURS) + NEW * 100_000
    layers = new.layers()
    assert layers[4].capacity < 65536 and sum(layer.error_rate for layer in layers) <= RATE


def test_filters_that_have_not_grown_merge_either_way(old, new, tmp_path):
    old.add(OURS[:400])
    new.add(THEIRS[:400])
    old.merge(tmp_path / "new")
    new.merge(tmp_path / "old")
    for handle in (old, new):
        assert handle.check(OURS[:400] + THEIRS[:400]) == OLD * 800
        assert handle.inspect().layers == 1


def test_filters_that_have_both_grown_merge_when_forced(old, new, tmp_path):
    old.add(OURS)
    new.add(THEIRS)
    with fails(Status.FULL, naming="error rate"):
        new.merge(tmp_path / "old")
    new.merge(tmp_path / "old", force=True)
    assert new.check(OURS + THEIRS) == OLD * 60_000
    new.add(items(100_000))
    assert all(layer.error_rate > 0 for layer in new.layers())


def test_small_steps_do_not_inflate_the_next_one_of_version_1(old, new, tmp_path):
    new.add(THEIRS)
    with fails(Status.FULL, naming="version 1.*merge the other way"):
        old.merge(tmp_path / "new")
    old.merge(tmp_path / "new", force=True)
    assert old.check(THEIRS) == OLD * len(THEIRS)
    assert old.inspect().next_step_bytes < old.inspect().bytes
    assert_works(old)
