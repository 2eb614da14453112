"""The queue beside a file: the C programs that test its storage, and a power cut."""
import os
import shutil
import tempfile

import pytest

from support.process import BUILD, run
from support.tasks import Worker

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


def test_changes_that_a_power_cut_has_undone_are_reported(tmp_path, seen):
    """The filter's file reaches the disk in its own time, and so can be ahead of the database."""
    worker = Worker().create(tmp_path / "crawl.seen")
    worker.offer(["page"])
    disk = tmp_path / "disk"
    disk.mkdir()
    for path in tmp_path.glob("crawl.seen.queue-*[!m]"):
        shutil.copy(path, disk)
    worker.offer(["link"])
    shutil.copy(tmp_path / "crawl.seen", disk)
    result = seen("offer", disk / "crawl.seen", input=["next"], status=3)
    assert b"lost its last changes" in result.stderr
    seen("offer", disk / "crawl.seen", input=["later"])
    after = Worker().open(disk / "crawl.seen")
    assert "lost its last changes" in str(after.doctor()) and after.depths().waiting == 3
    assert "lost its last changes" not in str(after.doctor(repair=True))
