"""The warm stop: at the first SIGTERM, run starts nothing more and lets its jobs end."""
import os
import signal
import time

import pytest

from support.command import finish, queued, read_until, saved, send
from support.jobs import GATED, entry, shell, working_on_a
from support.process import wait_until

PATIENT = ("--stop-timeout", "1h")
pytestmark = pytest.mark.threaded


def stop_warmly(child):
    child.terminate()
    return read_until(child.stderr, "a second SIGTERM ends the wait\n")


def test_jobs_end_under_their_leases_and_nothing_more_is_taken(seen, address):
    child = working_on_a(seen, address, "-j", 2, "--lease", "1500ms", *PATIENT)
    assert "letting 1 running job go on for up to 1h" in stop_warmly(child)
    seen("offer", address, input=["b"])
    lease_end = entry(seen, address, "a")["time_ms"]
    wait_until(lambda: entry(seen, address, "a")["time_ms"] > lease_end, "a renewal")
    (seen.folder / "a").touch()
    assert finish(child) == (-signal.SIGTERM, [], "seen: 1 done, 0 failed, 0 skipped\n")
    assert queued(seen, address) == (1, 0, 0, 0)
    seen("check", address, input=["a"])


@pytest.mark.parametrize("options", [["--queue"], []])
def test_an_idle_worker_ends_at_once(seen, options):
    seen("offer", "f", input=["a"])
    child = seen.start("run", "f", *options, *PATIENT, "--", "echo")
    send(child, "b")
    read_until(child.stdout, "\n")
    child.terminate()
    assert child.wait(30) == -signal.SIGTERM


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT, None])
def test_a_second_signal_or_the_time_limit_puts_the_tasks_back(seen, second):
    child = working_on_a(seen, "f", "--stop-timeout", "1h" if second else "200ms")
    child.terminate()
    if second:
        read_until(child.stderr, "ends the wait\n")
        if second == signal.SIGTERM:
            time.sleep(0.31)  # any sooner, it would pass for a duplicate of the first
        child.send_signal(second)
    status, _, error = finish(child)
    assert status == -(second or signal.SIGTERM) and "stopping 1 unfinished job" in error
    assert queued(seen, "f") == (1, 0, 0, 0) and entry(seen, "f", "a")["attempts"] == 0


@pytest.mark.parametrize("signals_all, left", [(False, (0, 1, 0, 0)), (True, (1, 0, 0, 0))])
def test_a_failure_counts_unless_every_process_got_the_signal(seen, signals_all, left):
    seen("offer", "f", input=["a"])
    child = seen.start("run", "f", "--queue", *PATIENT, *shell(
        "trap 'exit 1' TERM; echo $PPID $$; while :; do sleep 0.02; done"))
    supervisor, job = map(int, read_until(child.stdout, "\n").split())
    stop_warmly(child)
    if signals_all:
        os.kill(supervisor, signal.SIGTERM)
    os.kill(job, signal.SIGTERM)
    assert child.wait(30) == -signal.SIGTERM
    assert queued(seen, "f") == left


@pytest.mark.parametrize("is_killed", [False, True])
def test_no_line_of_a_pipe_is_lost(seen, is_killed):
    seen("add", "f", input=["old"])
    child = seen.start("run", "f", *PATIENT, *GATED)
    send(child, "a", "read")
    read_until(child.stdout, "a 1\n")
    unread = [f"unread{number}" for number in range(3000)]
    send(child, "old", *unread)
    error = stop_warmly(child)

    def is_closed():
        return os.readlink(f"/proc/{child.pid}/fd/0") == "/dev/null"
    wait_until(is_closed, "the pipe to be closed")
    if is_killed:
        child.kill()
        child.wait()
        error += seen("run", "f", "--", "true", status=3).err
    else:
        (seen.folder / "a").touch()
    assert child.wait(30) == -(signal.SIGKILL if is_killed else signal.SIGTERM)
    error += child.stderr.read().decode()
    assert sorted(saved(error, "unfinished")) == sorted(["a"] * is_killed + ["read", *unread])
    assert seen("check", "f", input=["a", "old"]).lines == ["a"] * (not is_killed) + ["old"]


def test_a_last_line_without_its_end_is_saved_too(seen):
    child = seen.start("run", "f", *PATIENT, *GATED)
    send(child, "a", "b")
    read_until(child.stdout, "a 1\n")
    child.stdin.write(b"c")
    child.stdin.close()
    error = stop_warmly(child)
    (seen.folder / "a").touch()
    child.wait(30)
    assert saved(error + child.stderr.read().decode(), "unfinished") == ["b", "c"]
