"""Runs the C programs that test the queue beside a file."""
import os
import tempfile

import pytest

from support.process import BUILD, run

PROGRAMS = BUILD / "tests" / "queue"


@pytest.mark.threaded
def test_threads_and_processes_share_the_queue_beside_a_file(tmp_path):
    run([PROGRAMS / "test_shared_file", tmp_path / "shared.seen"])


@pytest.mark.parametrize("program", ["test_file_storage", "test_turns"])
def test_the_storage_of_the_queue_beside_a_file(tmp_path, program):
    run([PROGRAMS / program, tmp_path / "stored.seen"])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as several users")
def test_users_share_the_queue_beside_a_file():
    # Other users cannot reach tmp_path.
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        run([PROGRAMS / "test_file_users", f"{folder}/shared?%.seen"])
