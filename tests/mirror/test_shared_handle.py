"""Runs test_shared_handle.c."""
import pytest

from support.process import BUILD, run
from support.stores import on


@pytest.mark.threaded
@on("file", "redis")
def test_threads_share_a_mirrored_handle(address):
    run([BUILD / "tests" / "mirror" / "test_shared_handle", address])
