"""A mirrored filter is copied or merged into a Bloom filter."""
import pytest

from support.process import BUILD, run
from support.stores import on

PROGRAM = BUILD / "tests" / "lifetime" / "test_from_fingerprints"


@pytest.mark.threaded
@on("file", "cluster")
def test_fingerprints_become_layers_that_work_like_any_others(address):
    run([PROGRAM, address])


@on("plain", "bulk", "module")
def test_such_layers_work_on_every_path(address):
    for tests in ("a_merge_adds_*", "each_item_has_*"):
        run([PROGRAM, address, tests])
