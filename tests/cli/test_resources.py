"""The command takes no more than it may, and reads no more than it needs."""
import os
import shutil

import pytest

from support.command import peak_memory, read_until, send
from support.process import BUILD, run, start, wait_until


@pytest.mark.unsanitized
@pytest.mark.parametrize("limit, path", [("-v 100000", "BITFIELD"), ("-v 300000", "BITOP"),
                                         ("-d 200000", "BITOP")])
def test_batches_fit_a_ulimit(fleet, tmp_path, limit, path):
    server = fleet.server()
    count = 1_500_000 if path == "BITOP" else 20_000
    (tmp_path / "in").write_bytes(b"".join(b"%d\n" % number for number in range(count)))
    run(["sh", "-c", f'ulimit {limit}; exec "$0" dedup "$1" --create --capacity 2M '
         "--error-rate 1e-9 in > out", BUILD / "seen", server.url("f")], cwd=tmp_path)
    assert (tmp_path / "out").read_bytes() == (tmp_path / "in").read_bytes()
    assert path in server.calls()


@pytest.mark.unsanitized
@pytest.mark.parametrize("membership, file", [
    ("0::/jobs/seen", "jobs/memory.max"),
    ("4:memory:/jobs/seen", "memory/jobs/seen/memory.limit_in_bytes")])
def test_batches_fit_a_cgroup(fleet, tmp_path, membership, file):
    """In a mount namespace, files stand in for the kernel's."""
    (tmp_path / "groups" / file).parent.mkdir(parents=True)
    (tmp_path / "groups" / file).write_text(f"{(4 << 30) + (128 << 20)}\n")
    (tmp_path / "groups" / file).with_name("memory.stat").write_text(
        f"anon {4 << 30}\ntotal_rss {4 << 30}\n")
    (tmp_path / "membership").write_text(membership + "\n")
    (tmp_path / "in").write_bytes(b"".join(b"%d\n" % number for number in range(3_000_000)))
    child = start(["unshare", "--map-root-user", "--mount", "sh", "-c",
                   "mount --bind groups /sys/fs/cgroup && mount --bind membership /proc/$$/cgroup"
                   ' && exec "$0" check -v "$1" in - > out', BUILD / "seen", created(fleet)],
                  cwd=tmp_path)
    wait_until(lambda: (tmp_path / "out").exists() and
               (tmp_path / "out").stat().st_size == (tmp_path / "in").stat().st_size, "the answers")
    assert peak_memory(child) < 128 << 20


def created(fleet):
    address = fleet.server().url("f")
    run([BUILD / "seen", "create", address, "--capacity", "1M"])
    return address


def peak_of_one_check(seen, file):
    child = seen.start("check", file)
    send(child, "a")
    read_until(child.stdout, "a\n")
    return peak_memory(child)


def flip_a_bit(file):
    with open(file, "r+b") as handle:
        handle.seek(-1000, os.SEEK_END)
        handle.write(b"\1")


@pytest.mark.unsanitized
def test_a_backup_is_summed_once_for_checks(seen, tmp_path):
    seen("add", "f", "--capacity", "30M", input=["a"])
    seen("copy", "f", "backup")
    size = (tmp_path / "backup").stat().st_size
    shutil.copy2(tmp_path / "backup", tmp_path / "moved")
    assert [peak_of_one_check(seen, file) > size for file in ("backup", "moved", "moved")] == [
        False, True, False]


def test_a_damaged_backup_is_still_found(seen, tmp_path):
    seen("add", "f", "--capacity", "100k", input=["a"])
    seen("copy", "f", "backup")
    times = (tmp_path / "backup").stat()
    flip_a_bit(tmp_path / "backup")
    assert "checksum" in seen("check", "backup", input=["a"], status=4).err
    # As a disk that rots would leave it.
    os.utime(tmp_path / "backup", ns=(times.st_atime_ns, times.st_mtime_ns))
    for words in (["doctor", "backup"], ["info", "backup"], ["add", "backup"],
                  ["copy", "backup", "restored"], ["merge", "backup", "--into", "f"]):
        result = seen(*words, status=4)
        assert "checksum" in result.out + result.err
