"""What a store keeps for a mirrored filter: its log, its manifest and its sectors."""
import pytest

from support import keys
from support.process import BUILD, run

PROGRAMS = BUILD / "tests" / "mirror"


@pytest.mark.parametrize("store", ["redis", "cluster"])
def test_a_store_keeps_the_contract_of_the_log(address, place, name):
    run([PROGRAMS / "test_log_store", address])
    assert place is None or not keys.every(place, name)
