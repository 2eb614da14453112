"""The fixed filters that earlier releases stored grow past their capacity too."""
import pytest

import golden_1_1
from golden_1_1 import CAPACITY, ERROR_RATE
from support import keys
from support.library import NEW, OLD, Detail, Handle, items

OVER_CAPACITY = 4
MORE, STRANGERS = items(20_000, "more"), items(50_000, "stranger")


def stored_version(address, place, name):
    key = keys.parameters(name)
    return (place.owner(key).call("GET", key) if place else address.read_bytes())[9]


@pytest.mark.parametrize("kind", ["partly-full", "full"])
def test_one_grows_and_keeps_its_rate(kind, store, place, tmp_path):
    address = golden_1_1.restore(kind, store, place, tmp_path)
    handle, idle = Handle().open(address), Handle().open(address)
    held = golden_1_1.held(kind)
    handle.add(items(CAPACITY - len(held), "within"))
    assert stored_version(address, place, kind) == 1  # so older workers may still share it
    assert handle.add(MORE).count(OLD) <= 4
    assert stored_version(address, place, kind) == 3
    assert NEW not in idle.check(held + MORE)
    measured = handle.inspect(Detail.FILL)
    assert measured.current_error_rate <= ERROR_RATE and not measured.flags & OVER_CAPACITY


def test_an_overfull_one_gets_no_worse(store, place, tmp_path):
    address = golden_1_1.restore("overfull", store, place, tmp_path)
    handle = Handle().open(address)
    before = handle.check(STRANGERS).count(OLD)
    assert before > 1000 and handle.inspect(Detail.CACHED).flags & OVER_CAPACITY
    handle.add(MORE)
    later = Handle().open(address)
    assert later.check(STRANGERS).count(OLD) <= before + 2
    assert later.inspect(Detail.CACHED).flags & OVER_CAPACITY
    assert later.inspect().current_error_rate == pytest.approx(before / len(STRANGERS), rel=0.15)


@pytest.mark.parametrize("store", ["redis"])
def test_a_mirrored_one_grows(store, place, tmp_path):
    address = golden_1_1.restore("mirrored", store, place, tmp_path)
    handle = Handle().open(address)
    assert handle.add(MORE).count(OLD) <= 6
    assert NEW not in Handle().open(address).check(golden_1_1.held("mirrored") + MORE)
    assert handle.inspect(Detail.FILL).current_error_rate <= ERROR_RATE
