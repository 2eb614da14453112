"""The command in a pipeline: prompt, flat in memory, and losing nothing."""
import os
import resource
import signal

import pytest

from support.command import (EXACT, finish, hashes, info, peak_memory,
                             read_until, saved, send, unread, wait_until_full,
                             wait_until_taken)
from support.process import as_bytes, run, wait_until

LINES = hashes(30000)
MIB = 1 << 20


@pytest.fixture(autouse=True)
def input_file(tmp_path):
    (tmp_path / "in").write_bytes(as_bytes(LINES))


@pytest.fixture
def no_quarantine(supervision, monkeypatch):
    """AddressSanitizer would otherwise hold on to freed memory."""
    monkeypatch.setenv("ASAN_OPTIONS",
                       os.environ["ASAN_OPTIONS"] + ":quarantine_size_mb=0")


def recorded(seen):
    return seen("check", "f", "in").lines


@pytest.mark.parametrize("store", ["file", "redis"])
@pytest.mark.parametrize("options", [(), ("--bulk",)])
def test_one_line_gets_its_answer_at_once(seen, address, options):
    child = seen.start("dedup", address, "--create", *options)
    for line in ("first", "second"):
        send(child, "first", line)
        assert read_until(child.stdout, "\n") == line + "\n"


def test_nonblocking_pipes_are_waited_for(seen):
    def unblock():
        os.set_blocking(0, False)
        os.set_blocking(1, False)
    result = seen("dedup", "f", *EXACT, input=LINES, preexec_fn=unblock)
    assert result.lines == LINES


@pytest.mark.usefixtures("no_quarantine")
def test_memory_does_not_grow_with_the_input(seen):
    child = seen.start("add", ":memory:", "--capacity", "100k")
    peaks = []
    for rounds in (2, 60):
        child.stdin.write(as_bytes(LINES) * rounds)
        wait_until_taken(child)
        peaks.append(peak_memory(child))
    assert peaks[1] - peaks[0] < 16 * MIB


@pytest.mark.parametrize("store", ["redis"])
@pytest.mark.usefixtures("no_quarantine")
def test_large_batches_keep_within_the_memory_option(seen, address, tmp_path):
    (tmp_path / "wide").write_bytes((b"x" * 9999 + b"\n") * 10000)
    peaks = []
    for memory in ("16M", "100M", "512M"):
        child = seen.start("dedup", address, "--create", "--bulk", "--memory",
                           memory, "wide", "-")
        send(child, memory)
        read_until(child.stdout, memory + "\n")
        peaks.append(peak_memory(child))
    assert peaks[1] - peaks[0] < 50 * MIB < peaks[2] - peaks[0]


@pytest.mark.parametrize("store", ["redis"])
def test_only_bulk_records_far_ahead_of_a_pipe(seen, address):
    for suffix, options, most in (("a", (), 5000), ("b", ("--bulk",), 30000)):
        child = seen.start("dedup", address + suffix, "--create", *EXACT,
                           *options, "in")
        wait_until_full(child.stdout)
        assert most // 4 < info(seen, address + suffix)["items"] <= most
        child.kill()
        seen("drop", "--yes", address + suffix)


def test_a_reader_that_leaves_loses_no_line_that_it_had_not_read(seen):
    child = seen.start("dedup", "f", *EXACT, "in")
    wait_until_full(child.stdout)
    taken = os.read(child.stdout.fileno(), 41 * 100 + 7).decode().split("\n")
    child.stdout.close()
    assert child.wait() == 4
    error = child.stderr.read().decode()
    assert taken[:100] + saved(error, "undelivered") == recorded(seen)
    assert f"stopped before in:{len(recorded(seen)) + 1};" in error
    assert len(recorded(seen)) < 7000


def test_head(seen):
    script = '"$0" "$@" | head -n 1'
    result = run(["sh", "-c", script, seen.path, "dedup", "f", *EXACT, "in"],
                 cwd=seen.folder)
    assert result.lines == LINES[:1]
    assert saved(result.err)[-1] == recorded(seen)[-1]


def test_check_ends_quietly_when_its_reader_leaves(seen):
    seen("create", "f")
    child = seen.start("check", "-v", "f", "in")
    child.stdout.close()
    assert child.wait() == -signal.SIGPIPE
    assert not child.stderr.read()


def test_a_full_device(seen, tmp_path):
    (tmp_path / "kept").mkdir()
    with open("/dev/full", "wb") as full:
        error = seen("dedup", "f", *EXACT, "in", "--save-dir", "kept",
                     stdout=full, status=4).err
        assert "No space left" in seen("info", "f", stdout=full, status=4).err
    assert "No space left" in error and "/kept/seen-" in error
    assert saved(error) == recorded(seen)


def test_a_file_that_fills_up_ends_with_a_whole_line(seen, tmp_path):
    seen("create", "f", *EXACT)
    (tmp_path / "spare").mkdir()
    with open(tmp_path / "out", "wb") as out:
        child = seen.start("dedup", "f", "-", "in", stdout=out,
                           env={"TMPDIR": str(tmp_path / "spare")})
    send(child, LINES[0])
    wait_until((tmp_path / "out").read_text)
    resource.prlimit(child.pid, resource.RLIMIT_FSIZE, (100000, 100000))
    status, _, error = finish(child)
    written = (tmp_path / "out").read_text().splitlines()
    assert status == 4 and "/spare/seen-" in error
    assert written + saved(error, "undelivered") == recorded(seen)


@pytest.mark.threaded
@pytest.mark.parametrize("number",
                         [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_while_the_pipe_is_full(seen, number):
    child = seen.start("dedup", "f", *EXACT, "in",
                       preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    wait_until_full(child.stdout)
    child.send_signal(number)
    assert child.wait(30) == -number
    _, printed, error = finish(child)
    assert printed + saved(error) == recorded(seen)


def test_a_signal_saves_what_was_taken_from_a_pipe_but_not_recorded(seen):
    lines = [str(number) for number in range(10**6, 10**6 + 16000)]
    child = seen.start("dedup", "f", *EXACT)
    send(child, *lines[:8000])
    wait_until(lambda: unread(child.stdout) == 8000 * 8)
    send(child, *lines[8000:])
    wait_until_taken(child)
    child.terminate()
    child.wait(30)
    _, printed, error = finish(child)
    assert printed + saved(error) == lines
    assert seen("check", "-v", "f", input=lines).lines == saved(
        error, "skipped")


def test_a_signal_while_waiting_for_input(seen):
    child = seen.start("dedup", ":memory:")
    send(child, "a")
    read_until(child.stdout, "a\n")
    child.terminate()
    assert child.wait(30) == -signal.SIGTERM
    assert not child.stderr.read()


def test_nohup_is_respected(seen):
    child = seen.start("dedup", ":memory:", preexec_fn=lambda: signal.signal(
        signal.SIGHUP, signal.SIG_IGN))
    for line in "ab":
        send(child, line)
        read_until(child.stdout, line + "\n")
        child.send_signal(signal.SIGHUP)
    assert finish(child) == (0, [], "")


def test_workers_that_share_a_pipe_tear_no_line(seen):
    script = 'for n in 1 2 3 4; do "$0" "$@" & done; wait'
    result = run(["sh", "-c", script, seen.path, "dedup", "f", *EXACT, "in"],
                 cwd=seen.folder)
    assert sorted(result.lines) == sorted(LINES)


def test_a_filter_in_memory_strands_no_lines(seen, tmp_path):
    (tmp_path / "big").write_text("\n".join(hashes(100_000)))
    child = seen.start("dedup", ":memory:", "big")
    read_until(child.stdout, "\n")
    child.stdout.close()
    assert (child.wait(30), child.stderr.read()) == (4, b"")
    assert not list(tmp_path.glob("*seen*"))
