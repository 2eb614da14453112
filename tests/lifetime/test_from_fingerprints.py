"""A mirrored filter is copied or merged into a Bloom filter."""
from support.process import BUILD, run
from support.stores import on

PROGRAM = BUILD / "tests" / "lifetime" / "test_from_fingerprints"


@on("file", "cluster")
def test_fingerprints_become_layers_that_work_like_any_others(address):
    run([PROGRAM, address])


@on("plain", "bulk", "module")
def test_such_layers_work_on_every_path(address):
    run([PROGRAM, address, "a_fixed_copy_*"])
