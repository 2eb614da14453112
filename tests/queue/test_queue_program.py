"""Runs the threads and processes that share the queue beside a file."""
import pytest

from support.process import BUILD, run


@pytest.mark.threaded
def test_threads_and_processes_share_the_queue_beside_a_file(tmp_path):
    run([BUILD / "tests" / "queue" / "test_shared_file", tmp_path / "shared.seen"])
