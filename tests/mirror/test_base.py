"""The Bloom layers that a mirrored filter keeps as its base."""
import pytest

from support.process import BUILD, run


@pytest.mark.threaded
def test_the_base_is_loaded_merged_expired_and_healed(address):
    run([BUILD / "tests" / "mirror" / "test_base", address])
