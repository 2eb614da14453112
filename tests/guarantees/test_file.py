"""The file store: full disks, damaged files, permissions and locks."""
import fcntl
import os
import random
from pathlib import Path

import pytest

from support.library import (NEW, OLD, SHORT_MS, SKIPPED, Handle, Status,
                             assert_loud, assert_works, fails, items)
from support.process import run

BATCH = items(500)
# Root obeys permissions once it lacks these.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search",
                "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.fixture
def path(tmp_path):
    """A filter that holds BATCH."""
    path = tmp_path / "crawl.seen"
    handle = Handle().create(path)
    handle.add(BATCH)
    handle.close()
    return path


@pytest.fixture
def small_disk(tmp_path):
    """A Handle that sees a 1 MiB disk at tmp_path, and our way to it."""
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c",
             'mount -t tmpfs -o size=1m none "$0" && exec "$@"', tmp_path]
    if run([*mount, "true"], status=None).returncode:
        pytest.skip("mounting is not allowed here")
    handle = Handle(mount)
    handle.plan()
    return handle, Path(f"/proc/{handle.process.pid}/root{tmp_path}")


def test_a_size_limit_is_an_error_that_leaves_nothing(tmp_path):
    handle = Handle(["prlimit", "--fsize=1000000"])
    with fails(Status.FULL, naming="large"):
        handle.create(tmp_path / "large", 10_000_000)
    assert not any(tmp_path.iterdir())
    assert_works(handle.create(tmp_path / "large", 1000))


def test_a_full_disk_is_an_error_that_leaves_nothing(small_disk, tmp_path):
    handle, disk = small_disk
    with fails(Status.FULL, naming="space"):
        handle.create(tmp_path / "f", 10_000_000)
    assert not any(disk.iterdir())


def test_a_filter_works_on_after_its_disk_fills(small_disk, tmp_path):
    handle, disk = small_disk
    handle.create(tmp_path / "f")
    with pytest.raises(OSError, match="space"):
        (disk / "filler").write_bytes(bytes(1 << 20))
    assert handle.add(items(20_000)) == NEW * 20_000


def test_a_sparse_copy_on_a_full_disk_is_no_sigbus(small_disk, tmp_path):
    handle, disk = small_disk
    Handle().create(tmp_path / "f", 1_000_000)
    run(["cp", "--sparse=always", tmp_path / "f", disk / "f"])
    with fails(Status.FULL, naming="space"):
        handle.open(tmp_path / "f").add(items(20_000))


def assert_refused_untouched(path, naming=""):
    content = path.read_bytes()
    for options in ({}, {"create": True}, {"read_only": True}):
        with fails(Status.FORMAT, naming=naming) as caught:
            Handle().open(path, **options)
        assert path.name in caught.value.message
    assert path.read_bytes() == content


@pytest.mark.parametrize("length", [20, 100, 4096, 100_000, -1])
def test_a_truncated_file_is_refused(path, length):
    path.write_bytes(path.read_bytes()[:length])
    assert_refused_untouched(path, "truncated|cut short")


@pytest.mark.parametrize("content", [
    b"x", b"a list of hashes\n" * 1000, bytes(100_000),
    random.Random(1).randbytes(100_000), b"",
], ids=["byte", "text", "zeros", "noise", "empty"])
def test_a_foreign_file_is_refused_and_never_dropped(tmp_path, content):
    path = tmp_path / "notes.txt"
    path.write_bytes(content)
    assert_refused_untouched(path)
    with fails(Status.FORMAT, naming="notes.txt"):
        Handle().drop(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("make, to_write", [(os.mkdir, Status.IO), (os.mkfifo, Status.FORMAT)])
def test_what_is_not_a_regular_file_is_refused(tmp_path, make, to_write):
    make(tmp_path / "odd")
    with fails(to_write, naming="odd"):
        Handle().open(tmp_path / "odd", create=True)
    with fails(Status.FORMAT, naming="odd"):
        Handle().open(tmp_path / "odd", read_only=True)


def test_a_missing_folder_is_named(tmp_path):
    with fails(Status.IO, naming="absent"):
        Handle().create(tmp_path / "absent" / "f")


@pytest.mark.parametrize("length", [0, 8192])
def test_truncation_under_an_open_handle_is_no_sigbus(path, length):
    handle = Handle().open(path)
    os.truncate(path, length)
    assert_loud(handle, BATCH, Status.FORMAT, naming=path.name)


def test_deletion_under_an_open_handle_is_loud(path):
    handle = Handle().open(path)
    path.unlink()
    assert_loud(handle, items(10, "other"), Status.LOST, naming=path.name)
    assert not path.exists()


def test_another_filter_copied_over_an_open_one_is_loud(path, tmp_path):
    handle = Handle().open(path)
    Handle().create(tmp_path / "other")
    path.write_bytes((tmp_path / "other").read_bytes())
    assert_loud(handle, BATCH, Status.LOST, naming="replaced")


def test_a_read_only_file_can_be_checked_but_not_written(path):
    content = path.read_bytes()
    path.chmod(0o444)
    handle = Handle(UNPRIVILEGED)
    with fails(Status.DENIED, naming=path.name):
        handle.open(path)
    handle.open(path, read_only=True)
    assert handle.check([*BATCH, "other"]) == OLD * 500 + NEW
    assert handle.inspect().items == 500
    assert path.read_bytes() == content


def test_a_new_file_obeys_the_umask(tmp_path):
    wrapper = ["sh", "-c", 'umask 002 && exec "$@"', "sh"]
    Handle(wrapper).create(tmp_path / "f")
    assert (tmp_path / "f").stat().st_mode & 0o777 == 0o664


def test_waiting_for_a_lock_has_a_deadline(path):
    handle = Handle().open(path, timeout_ms=SHORT_MS)
    with path.open("r+b") as holder:
        fcntl.lockf(holder, fcntl.LOCK_EX)
        with fails(Status.UNAVAILABLE, naming="lock") as caught:
            handle.add(["other"])
    assert caught.value.answers == SKIPPED
    assert handle.add(["other"]) == NEW
