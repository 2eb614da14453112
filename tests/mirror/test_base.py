"""The Bloom layers that a mirrored filter keeps as its base."""
import pytest

from support import keys
from support.library import NEW, Handle, Status, fails, items
from support.process import BUILD, run
from support.stores import on


@pytest.mark.threaded
def test_the_base_is_loaded_merged_expired_and_healed(address):
    run([BUILD / "tests" / "mirror" / "test_base", address])


@on("redis")
def test_a_lost_shard_of_the_base_is_reported_and_can_be_repaired(seen, address, place, name,
                                                                  tmp_path):
    held = items(3000)
    bloom = Handle().create(tmp_path / "bloom")
    bloom.add(held)
    bloom.copy(address, mirrored=True)
    place.call("DEL", keys.shards(place, name)[0])
    with fails(Status.LOST):
        Handle().open(address).check(held)
    assert "is missing" in seen("doctor", address, status=None).out
    seen("doctor", address, "--repair", status=None)
    assert 0 < Handle().open(address).check(held).count(NEW) < 1000
