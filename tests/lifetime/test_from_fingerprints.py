"""A mirrored filter is copied or merged into a Bloom filter."""
import pytest

from support import keys
from support.library import NEW, OLD, Handle, items
from support.process import BUILD, run
from support.reference import rewrite_as_version_1
from support.stores import on

PROGRAM = BUILD / "tests" / "lifetime" / "test_from_fingerprints"
OURS, THEIRS, MORE = items(3000, "ours"), items(3000, "theirs"), items(3000, "more")


@pytest.mark.threaded
@on("file", "cluster")
def test_fingerprints_become_layers_that_work_like_any_others(address):
    run([PROGRAM, address])


@on("plain", "bulk", "module")
def test_such_layers_work_on_every_path(address):
    for tests in ("a_merge_adds_*", "each_item_has_*"):
        run([PROGRAM, address, tests])


@on("redis")
def test_items_survive_any_number_of_changes_of_kind(address, tmp_path):
    mirror = Handle().create(tmp_path / "mirror", 2000, grow=True, mirrored=True)
    mirror.add(OURS)
    mirror.forget(OURS[:10])
    mirror.copy(address + "-bloom")
    bloom = Handle().open(address + "-bloom")
    assert bloom.add(OURS + THEIRS) == NEW * 10 + OLD * 2990 + NEW * 3000
    bloom.copy(address + "-mirror", mirrored=True)
    again = Handle().open(address + "-mirror")
    assert again.add(OURS + THEIRS + MORE) == OLD * 6000 + NEW * 3000
    again.copy(address)
    last = Handle().open(address)
    assert last.check(OURS + THEIRS + MORE + ["neither"]) == OLD * 9000 + NEW
    for _ in range(2):
        bloom.merge(address + "-mirror")
        assert bloom.inspect().items == last.inspect().items == 9000


@on("file", "redis")
def test_a_merge_upgrades_a_filter_of_the_first_release(address, place, name, tmp_path):
    Handle().create(address, 2000, grow=True)
    rewrite_as_version_1(address, place, name)
    Handle().create(tmp_path / "mirror", 2000, grow=True, mirrored=True).add(THEIRS)
    into = Handle().open(address)
    into.merge(tmp_path / "mirror")
    root = place.call("GET", keys.parameters(name)) if place else (tmp_path / name).read_bytes()
    assert root[9] == 3
    assert into.add(THEIRS + OURS) == OLD * 3000 + NEW * 3000
