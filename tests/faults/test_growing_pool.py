"""Runs test_growing_pool.c."""
from support.process import BUILD, run
from support.stores import on


@on("redis", "cluster")
def test_connections_that_other_threads_open_fail_no_call(address):
    run([BUILD / "tests" / "faults" / "test_growing_pool", address])
