"""SIGKILL in a large batch: the next run names the lines that may be lost."""
import fcntl
import os
import re
import resource
import signal
from pathlib import Path

import pytest

from support.command import EXACT, finish, hashes, info, saved, wait_until_full
from support.process import as_bytes, wait_until

pytestmark = pytest.mark.parametrize("store", ["redis"])

LINES = hashes(60000)
UNACCOUNTED = 8192


@pytest.fixture(autouse=True)
def filter_and_input(seen, address, tmp_path):
    seen("create", address, *EXACT)
    (tmp_path / "in").write_bytes(as_bytes(LINES))


def stall(seen, *args, **popen):
    """A worker that has recorded a large batch, and is stuck in printing it."""
    child = seen.start(*args, "--bulk", **popen)
    wait_until_full(child.stdout)
    return child


def kill(child):
    """Returns the lines that it printed."""
    child.kill()
    assert child.wait() == -signal.SIGKILL
    return child.stdout.read().decode().splitlines()


def notes(folder):
    return list(folder.glob(".seen-notes-*/*"))


def test_the_next_run_reports_once_what_was_not_printed(seen, address, tmp_path):
    child = stall(seen, "dedup", address, "in")
    printed = [child.stdout.readline().decode().strip() for _ in range(20000)] + kill(child)
    (tmp_path / "in").unlink()
    rerun = seen("dedup", address, input=LINES, status=3)
    assert "an earlier run" in rerun.err and rerun.lines == []
    named = saved(rerun.err, "unanswered")
    assert named == LINES[-len(named):]
    assert 0 <= len(printed) + len(named) - len(LINES) <= UNACCOUNTED
    assert seen("dedup", address, input=LINES).err == ""
    assert not list(tmp_path.glob(".seen*"))


def test_lines_from_a_pipe_are_named_too(seen, address):
    lines = [str(number) for number in range(100000)]
    theirs, ours = os.pipe()
    fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, 1 << 20)
    os.write(ours, as_bytes(lines))
    printed = kill(stall(seen, "dedup", address, stdin=theirs))
    os.close(ours)
    os.close(theirs)
    assert {*printed, *saved(seen("dedup", address, status=3).err)} == set(lines)


@pytest.mark.parametrize("command, write", [("dedup", "BITFIELD"), ("claim", "SET")])
def test_a_kill_between_a_write_and_its_reply(seen, address, name, proxy, tmp_path, command, write):
    lines = LINES[:UNACCOUNTED + 1]
    (tmp_path / "in").write_bytes(as_bytes(lines))
    fault = proxy.intercept(proxy.freeze, on=write, skip=3)
    with open(tmp_path / "out", "wb") as out:
        child = seen.start(command, proxy.url(name, "path=plain"), "in", stdout=out)
    wait_until(lambda: fault.fired, "the first writes")
    child.kill()
    child.wait()
    assert saved(seen(command, address, status=3).err) == lines


def test_a_live_worker_is_not_reported(seen, address, tmp_path):
    child = stall(seen, "dedup", address, "in")
    assert len(notes(tmp_path)) == 1
    assert seen("dedup", address, "in").err == ""
    assert finish(child) == (0, LINES, "")
    assert not list(tmp_path.glob(".seen*"))


def test_one_of_several_next_runs_reports(seen, address):
    kill(stall(seen, "dedup", address, "in"))
    reruns = [seen.start("dedup", address, "in") for _ in range(4)]
    assert sorted(finish(each)[0] for each in reruns) == [0, 0, 0, 3]


def test_the_note_waits_for_a_run_that_prints_from_its_filter(seen, address):
    kill(stall(seen, "dedup", address, "in"))
    seen("dedup", address + "-other", "--create")
    seen("drop", "--yes", address + "-other")
    seen("add", address, input=["a"])
    seen("check", address, input=["a"])
    assert saved(seen("dedup", address, status=3).err)[-1] == LINES[-1]


def test_rows_keep_their_header(seen, address, tmp_path):
    rows = ["name,hash"] + [f"x,{line}" for line in LINES]
    (tmp_path / "in").write_bytes(as_bytes(rows))
    kill(stall(seen, "dedup", address, "in", "--field", "hash"))
    path = re.search(r" to (/.*)", seen("dedup", address, status=3).err)[1]
    assert Path(path).read_text().splitlines() == rows


def test_the_note_is_private_and_in_the_save_dir(seen, fleet, tmp_path):
    address = fleet.server(password="hunter2").url("f", auth=":hunter2")
    (tmp_path / "kept").mkdir()
    kill(stall(seen, "dedup", address, "in", "--create", "--save-dir", "kept"))
    [note] = notes(tmp_path / "kept")
    assert note.stat().st_mode & 0o077 == 0 and b"hunter2" not in note.read_bytes()
    assert "hunter2" not in seen("dedup", address, "--save-dir", "kept", status=3).err


def test_a_damaged_note_is_reported_and_kept(seen, address, tmp_path):
    kill(stall(seen, "dedup", address, "in"))
    [note] = notes(tmp_path)
    os.truncate(note, 100000)
    assert f"{note}: it is damaged" in seen("dedup", address, status=3).err
    assert note.exists()


def test_batches_are_small_where_no_note_fits(seen, address):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (65536, 65536))
    child = stall(seen, "dedup", address, "in", preexec_fn=limit_files)
    assert info(seen, address)["items"] <= UNACCOUNTED
    status, lines, error = finish(child)
    assert (status, lines) == (0, LINES) and error.count("no folder has room") == 1
