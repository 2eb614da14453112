"""SIGKILL: the next run names the lines that may be lost."""
import fcntl
import os
import re
import resource
import signal
import struct
import time
from pathlib import Path

import pytest

from support.command import (EXACT, SHORT_TIMEOUT, finish, hashes, info, read_until, saved, send,
                             unread, wait_until_blocked, wait_until_full, wait_until_taken)
from support.process import as_bytes, wait_until

LINES = hashes(60000)
SMALL_BATCH = 8192
ONE_WRITE = 4096 // 41  # lines that enter a pipe at once, and so may be both printed and named

pytestmark = pytest.mark.threaded
on_both_stores = pytest.mark.parametrize("store", ["file", "redis"])


@pytest.fixture
def store():
    return "redis"


@pytest.fixture(autouse=True)
def filter_and_input(seen, address, tmp_path):
    seen("create", address, *EXACT)
    (tmp_path / "in").write_bytes(as_bytes(LINES))


def stall(seen, *args, **popen):
    """A worker that has recorded a large batch, and is stuck in printing it."""
    child = seen.start(*args, "--bulk", **popen)
    wait_until_full(child.stdout)
    return child


def started_on(seen, address, *words):
    """A worker that has opened its filter, and has read "a" but not the end of that line."""
    child = seen.start(*words, address, *SHORT_TIMEOUT)
    child.stdin.write(b"a")
    child.stdin.flush()
    wait_until_taken(child)
    return child


def kill(child):
    """Returns the lines that it printed."""
    child.kill()
    assert child.wait() == -signal.SIGKILL
    return child.stdout.read().decode().splitlines()


def journals(folder):
    return list(folder.glob(".seen-notes-*/*"))


def sections(journal):
    """The text of its five sections, whose starts and ends follow the magic in the header."""
    data = journal.read_bytes().ljust(48, b"\0")  # a new file has no header yet
    return [data[start:end] for start, end in struct.iter_unpack("=2I", data[8:48])]


def wait_until_journal_is_empty(seen):
    def is_empty():
        [journal] = journals(seen.folder)
        return not any(sections(journal))
    wait_until(is_empty, "the worker to see that its lines were read")


def wait_until_unsent(seen, text):
    wait_until(lambda: [sections(each)[-1] for each in journals(seen.folder)] == [text],
               "the journal to have the lines that were read")


def test_the_next_run_reports_once_what_was_not_printed(seen, address, tmp_path):
    child = stall(seen, "dedup", address, "in")
    printed = [child.stdout.readline().decode().strip() for _ in range(20000)] + kill(child)
    (tmp_path / "in").unlink()
    rerun = seen("dedup", address, input=LINES, status=3)
    assert "an earlier run" in rerun.err and rerun.lines == []
    named = saved(rerun.err, "unanswered")
    assert named == LINES[-len(named):]
    assert 0 <= len(printed) + len(named) - len(LINES) <= ONE_WRITE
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


@pytest.mark.parametrize("count", [1, SMALL_BATCH + 1])
@pytest.mark.parametrize("command, write", [("dedup", "BITFIELD"), ("claim", "SET")])
def test_a_kill_between_a_write_and_its_reply(seen, address, name, proxy, tmp_path, command, write,
                                              count):
    lines = LINES[:count]
    (tmp_path / "in").write_bytes(as_bytes(lines))
    fault = proxy.intercept(proxy.freeze, on=write, skip=3 if count > 1 else 0)
    with open(tmp_path / "out", "wb") as out:
        child = seen.start(command, proxy.url(name, "path=plain"), "in", stdout=out)
    wait_until(lambda: fault.fired, "the first writes")
    child.kill()
    child.wait()
    assert saved(seen(command, address, status=3).err) == lines


def test_a_live_worker_is_not_reported(seen, address, tmp_path):
    child = stall(seen, "dedup", address, "in")
    assert len(journals(tmp_path)) == 1
    assert seen("dedup", address, "in").err == ""
    assert finish(child) == (0, LINES, "")
    assert not list(tmp_path.glob(".seen*"))


def test_one_of_several_next_runs_reports(seen, address):
    kill(stall(seen, "dedup", address, "in"))
    reruns = [seen.start("dedup", address, "in") for _ in range(4)]
    assert sorted(finish(each)[0] for each in reruns) == [0, 0, 0, 3]


def test_the_journal_waits_for_a_run_that_prints_from_its_filter(seen, address):
    kill(stall(seen, "dedup", address, "in"))
    seen("dedup", address + "-other", "--create")
    seen("drop", "--yes", address + "-other")
    seen("add", address, input=["a"])
    seen("check", address, input=["a"])
    assert saved(seen("dedup", address, status=3).err)[-1] == LINES[-1]


def test_rows_keep_their_header(seen, address, tmp_path):
    rows = ["name,hash"] + [f"x,{line}" for line in LINES]
    (tmp_path / "in").write_bytes(as_bytes(rows))
    printed = kill(stall(seen, "dedup", address, "in", "--field", "hash"))
    path = re.search(r" to (/.*unanswered.*)", seen("dedup", address, status=3).err)[1]
    header, *named = Path(path).read_text().splitlines()
    assert header == rows[0] and named == rows[-len(named):]
    assert {*printed, *named} == set(rows)


def test_the_journal_is_private_and_in_the_save_dir(seen, fleet, tmp_path):
    address = fleet.server(password="hunter2").url("f", auth=":hunter2")
    (tmp_path / "kept").mkdir()
    kill(stall(seen, "dedup", address, "in", "--create", "--save-dir", "kept"))
    [journal] = journals(tmp_path / "kept")
    assert journal.stat().st_mode & 0o077 == 0 and b"hunter2" not in journal.read_bytes()
    assert "hunter2" not in seen("dedup", address, "--save-dir", "kept", status=3).err


def test_a_damaged_journal_is_reported_and_kept(seen, address, tmp_path):
    kill(stall(seen, "dedup", address, "in"))
    [journal] = journals(tmp_path)
    os.truncate(journal, 100000)
    assert f"{journal}: it is damaged" in seen("dedup", address, status=3).err
    assert journal.exists()


def test_batches_are_small_where_no_journal_fits(seen, address):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (65536, 65536))
    child = stall(seen, "dedup", address, "in", preexec_fn=limit_files)
    assert info(seen, address)["items"] <= SMALL_BATCH
    status, lines, error = finish(child)
    assert (status, lines) == (0, LINES) and error.count("no folder has room") == 1


def full_pipe(lines):
    """The reading end of a pipe that holds all these lines, and then ends."""
    theirs, ours = os.pipe()
    fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, 1 << 20)
    os.write(ours, as_bytes(lines))
    os.close(ours)
    return open(theirs, "rb")


@on_both_stores
@pytest.mark.parametrize("command", ["dedup", "claim"])
def test_a_small_batch_names_only_its_new_lines_that_were_not_printed(seen, address, command):
    seen("add", address, input=LINES[:20000:2])
    child = seen.start(command, address, "in")
    # A worker that is still in its call to the store does not know yet which lines are new.
    wait_until_blocked(child, "pipe_write")
    printed = kill(child)
    named = saved(seen(command, address, status=3).err, "unanswered")
    (seen.folder / "start").write_bytes(as_bytes(LINES[:20000]))
    rest = seen(command, address, "start").lines
    assert named and printed + named + rest == LINES[1:20000:2]


@pytest.mark.parametrize("store", ["file"])
def test_lines_in_the_pipe_of_a_reader_that_is_killed_too(seen, address):
    child = seen.start("dedup", address)
    send(child, "read")
    read_until(child.stdout, "read\n")
    wait_until_journal_is_empty(seen)
    send(child, "unread")
    wait_until(lambda: unread(child.stdout))
    wait_until_blocked(child, "pipe_read")
    kill(child)
    error = seen("dedup", address, status=3).err
    assert saved(error) == saved(error, "undelivered") == ["unread"]


@pytest.mark.parametrize("store", ["file"])
def test_kills_at_any_moment_lose_nothing(seen, address, tmp_path):
    lines = [str(number) for number in range(600000)]
    (tmp_path / "in").write_bytes(as_bytes(lines))
    output, accounted = tmp_path / "out", set()
    for size in range(1, 500000, 50000):
        with open(output, "wb") as out:
            child = seen.start("dedup", address, "in", stdout=out)
        while child.poll() is None and output.stat().st_size < size:
            pass
        child.kill()
        child.wait()
        accounted.update(output.read_text().split("\n")[:-1])
        accounted.update(saved(seen("dedup", address, status=None).err))
    accounted.update(seen("dedup", address, "in").lines)
    assert accounted == set(lines)


@on_both_stores
def test_lines_that_were_read_and_not_sent_are_named_apart(seen, address):
    lines = [str(number) for number in range(40000)]  # less than one read takes
    with full_pipe(lines) as pipe:
        child = seen.start("dedup", address, stdin=pipe)
    wait_until_blocked(child, "pipe_write")
    printed = kill(child)
    error = seen("dedup", address, status=3).err
    unsent = saved(error, "skipped")
    assert {*printed, *saved(error, "unanswered"), *unsent} == set(lines)
    assert unsent and seen("dedup", address, input=unsent).lines == unsent


@pytest.mark.parametrize("words", [["add"], ["offer"], ["release", "--owner", "me"]])
def test_a_command_that_prints_nothing_names_what_it_took_from_a_pipe(seen, proxy, name, words):
    child = started_on(seen, proxy.url(name), *words)
    proxy.down()
    send(child, "", "b")
    read_until(child.stderr, "waiting")
    kill(child)
    proxy.heal()
    assert seen("dedup", proxy.url(name)).err == ""
    assert saved(seen(*words, proxy.url(name), status=3).err) == ["a", "b"]


def send_bytes(child, data):
    child.stdin.write(data)
    child.stdin.flush()


@pytest.mark.parametrize("store", ["file"])
@pytest.mark.parametrize("words, kind", [(["dedup"], "skipped"), (["add"], "skipped"),
                                         (["run", "--", "true"], "unfinished")])
@pytest.mark.parametrize("options, data, held", [
    ((), b"a\rb\rc\r", b"a\nb\nc\n"),
    ((), b"a\rb\runfini", b"a\nb\n"),
    (("--field", "k"), b'k,v\ra,"x\r\ny"\r', b'k,v\na,"x\ny"\n'),
    (("--field", "1"), b'"a\nb\n', b'"a\nb\n')], ids=["CR", "cut", "CR rows", "open quote"])
def test_lines_that_wait_for_the_next_ones_are_saved(seen, address, words, kind, options, data,
                                                     held):
    command = (words[0], address, *options, *words[1:])
    child = seen.start(*command)
    send_bytes(child, data)
    wait_until_unsent(seen, held)
    kill(child)
    assert saved(seen(*command, status=3).err, kind) == held.decode().splitlines()


@pytest.mark.parametrize("store", ["file"])
@pytest.mark.parametrize("options, more", [((), b"b\rc\rd\r"), (("--field", "a"), b"\nb\n")])
def test_lines_that_no_longer_wait_leave_the_journal(seen, address, options, more):
    child = seen.start("add", address, *options)
    send_bytes(child, b"a\r")
    wait_until_unsent(seen, b"a\n")
    send_bytes(child, more)
    wait_until(lambda: not any(sections(journals(seen.folder)[0])[1:]), "the lines to be added")
    kill(child)
    assert seen("add", address).err == ""


def test_a_large_batch_of_add_is_counted(seen, address, name, proxy):
    fault = proxy.intercept(proxy.freeze, on="BITFIELD")
    with full_pipe(str(number) for number in range(20000)) as pipe:
        child = seen.start("add", proxy.url(name, "path=plain"), stdin=pipe)
    wait_until(lambda: fault.fired, "the first write")
    kill(child)
    assert "at least 20,000 lines" in seen("add", address, status=3).err


@on_both_stores
def test_run_names_its_running_jobs_and_those_to_come(seen, address):
    job = ("--", "sh", "-c", 'echo "$1"; [ "$1" = done ] || sleep 100', "sh")
    child = seen.start("run", address, *job)
    send(child, "done", "running", "next")
    read_until(child.stdout, "running\n")
    child.kill()
    child.wait()
    assert set(saved(seen("run", address, *job, status=3).err, "unfinished")) == {"running", "next"}


@on_both_stores
def test_a_kill_with_nothing_in_hand_is_not_reported(seen, address, tmp_path):
    child = seen.start("dedup", address)
    send(child, "a")
    read_until(child.stdout, "a\n")
    wait_until_journal_is_empty(seen)
    kill(child)
    assert seen("dedup", address).err == ""
    assert not list(tmp_path.glob(".seen*"))


@on_both_stores
def test_the_next_run_may_start_in_another_folder(seen, address, tmp_path):
    kill(stall(seen, "dedup", address, "in"))
    (tmp_path / "elsewhere").mkdir()
    assert saved(seen("dedup", address, cwd=tmp_path / "elsewhere", status=3).err)
    assert not list(tmp_path.glob(".seen*")) and not journals(Path(os.environ["TMPDIR"]))


@pytest.mark.parametrize("store", ["file"])
def test_another_file_of_the_same_name_is_another_filter(seen, name, tmp_path):
    kill(stall(seen, "dedup", name, "in"))
    (tmp_path / "elsewhere").mkdir()
    assert seen("dedup", name, "-q", cwd=tmp_path / "elsewhere").err == ""
    assert saved(seen("dedup", name, status=3).err)


def test_a_working_folder_that_cannot_be_written(seen, address, tmp_path):
    kill(stall(seen, "dedup", address, tmp_path / "in", cwd="/proc"))
    assert saved(seen("dedup", address, status=3).err)[-1] == LINES[-1]


def test_a_journal_of_release_1_1_is_recovered(seen, address, tmp_path):
    heading, lines = b"name\n", b"printed\nlost\n"
    path = tmp_path / f".seen-notes-{os.geteuid()}" / "abcdef"
    path.parent.mkdir()
    path.write_bytes(struct.pack("=8sQQQ1024sIc?2x", b"seen-n1", len(b"lost\n"), len(lines), 0,
                                 address.encode(), len(heading), b"\n", False) + heading + lines)
    spilled = re.search(r" to (/.*unanswered.*)", seen("dedup", address, status=3).err)[1]
    assert Path(spilled).read_text() == "name\nlost\n" and not path.exists()


@pytest.mark.parametrize("store", ["file"])
@pytest.mark.parametrize("mode", ["ab", "r+b"])
@pytest.mark.parametrize("before, after", [(b"", b""), (b"whole\n", b"whole\n"),
                                           (b"whole\nha", b"whole\nha\n")])
def test_the_next_run_does_not_continue_a_line_that_the_kill_cut(seen, address, tmp_path, mode,
                                                                 before, after):
    """SIGKILL can stop a write to a file at the end of any page."""
    kill(stall(seen, "dedup", address, "in"))
    (tmp_path / "out").write_bytes(before)
    with open(tmp_path / "out", mode) as out:
        out.seek(0, os.SEEK_SET if mode == "ab" else os.SEEK_END)  # as >> and a shared > leave it
        child = seen.start("dedup", address, stdout=out)
    send(child, "next")
    status, _, error = finish(child)
    assert (status, (tmp_path / "out").read_bytes()) == (3, after + b"next\n")
    assert ("in the middle of a line" in error) == (before != after)


@pytest.mark.parametrize("store", ["file"])
@pytest.mark.parametrize("words", [["dedup"], ["add"], ["run", "-q", "--", "true"]])
def test_a_clean_run_leaves_nothing_behind(seen, address, tmp_path, monkeypatch, words):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    assert seen(words[0], address, *words[1:], input=["a"]).err == ""
    assert not list(tmp_path.rglob(".seen*"))


@pytest.mark.parametrize("store", ["file"])
def test_rows_are_read_while_the_journal_is_trimmed(seen, address):
    """Another thread trims the journal during a read. ThreadSanitizer sees if the two collide."""
    child = seen.start("dedup", address, "--field", "1", "--delimiter", ",")
    for number in range(3):
        send(child, f"{number},x")
        wait_until(lambda: unread(child.stdout) == 4 * (number + 1))
        time.sleep(0.15)  # the first trims come within this time
    assert finish(child) == (0, ["0,x", "1,x", "2,x"], "")
