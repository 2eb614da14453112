"""Filters that the first release wrote must work in every later one."""
import shutil
from pathlib import Path

import pytest

from golden_filters import FOLDER, KINDS, LEASED, THEN, fill, load_keys
from support import keys, reference
from support.command import hashes
from support.library import BUSY, NEW, OLD, YOURS, Handle, Severity
from support.stores import REDIS_STORES, on
from support.windows import GENERATION

pytestmark = on("file", "redis", "cluster", "module")
of_every_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def golden(kind, store, place, tmp_path):
    """The address of a copy."""
    if not place:
        yield shutil.copyfile(FOLDER / f"{kind}.seen", tmp_path / "golden.seen")
        return
    load_keys(place, kind)
    yield place.url(kind, REDIS_STORES[store].query)
    for key in keys.every(place, kind):
        place.owner(key).call("DEL", key)


def opened(address):
    return Handle().open(address).at(THEN + GENERATION)


@of_every_kind
def test_it_has_every_item_and_takes_more(kind, golden):
    handle = opened(golden)
    old = sum(KINDS[kind].batches, [])
    assert len(handle.layers()) == KINDS[kind].layers
    assert handle.check(old) == OLD * len(old)
    assert Severity.BROKEN not in [finding.severity for finding in handle.doctor()]

    more = hashes(400 if kind == "fixed" else 4000)
    assert handle.add(old + more) == OLD * len(old) + NEW * len(more)
    assert (len(handle.layers()) > KINDS[kind].layers) == (kind != "fixed")
    assert opened(golden).check(old + more) == OLD * len(old + more)


@of_every_kind
def test_it_merges_into_a_new_filter_of_equal_parameters(kind, golden, tmp_path):
    handle = Handle().create(tmp_path / "new.seen", 1000, 1e-5, **KINDS[kind].options)
    handle.at(THEN + GENERATION).merge(golden)
    old = sum(KINDS[kind].batches, [])
    assert handle.check(old) == OLD * len(old)


@of_every_kind
def test_the_same_items_still_set_the_same_bits(kind, golden, place, address, name):
    def layers(path, name):
        _, chain = (reference.read_redis(lambda key: place.owner(key).call("GET", key), name)
                    if place else reference.read_file(Path(path).read_bytes()))
        return [(bits.layer, bits.blocks, bits.counts) for bits in chain]
    fill(kind, address, lambda: reference.rewrite_as_version_1(address, place, name))
    assert layers(address, name) == layers(golden, kind)


@pytest.mark.parametrize("kind", ["windowed"])
def test_its_generations_expire_in_turn(kind, golden):
    early, late = KINDS[kind].batches
    handle = opened(golden).at(THEN + 4 * GENERATION)
    assert handle.add(early + late) == NEW * len(early) + OLD * len(late)


@pytest.mark.parametrize("kind", ["fixed"])
def test_its_lease_still_holds(golden):
    handle = opened(golden)
    assert handle.claim(LEASED, owner="second") == BUSY
    assert handle.release(LEASED, owner="first") == YOURS
    assert handle.claim(LEASED, owner="second") == NEW
