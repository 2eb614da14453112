"""How run names a failure, and what a job can ask for through SEEN_FAIL or its exit status."""
import os
import time
from pathlib import Path

import pytest

from support.command import finish, queued, read_until, send
from support.jobs import drain, entry, shell
from support.process import wait_until
from support.tasks import Worker


def leftovers():
    return list(Path(os.environ["TMPDIR"]).glob("seen-fail-*"))


def test_each_entry_keeps_its_own_reason_and_gets_what_its_job_asked_for(seen, address):
    scripts = {"status": "exit 7", "signal": "kill -9 $$", "final": "exit 65",
               "own": "echo HTTP 500 >$SEEN_FAIL; exit 1",
               "later": "echo retry-after 2h slow down >$SEEN_FAIL; exit 65",
               "never": "echo give-up HTTP 404 >$SEEN_FAIL"}
    seen("offer", address, "--create", input=scripts)
    cases = "".join(f"{line}) {script};; " for line, script in scripts.items())
    child = seen.start("run", address, "--queue", "-j", 6, "--backoff", "1h", "--give-up-on",
                       "9,65", *shell(f"case $1 in {cases} esac"))
    wait_until(lambda: queued(seen, address) == (0, 4, 0, 2))
    child.terminate()
    assert sorted(finish(child)[2].replace("seen: ", "").splitlines()) == [
        "'final' failed on attempt 1, and is given up: exit status 65",
        "'later' failed on attempt 1 of 5, and is due again in 2h: slow down (exit status 65)",
        "'never' failed on attempt 1, and is given up: HTTP 404",
        "'own' failed on attempt 1 of 5: HTTP 500 (exit status 1)",
        "'signal' failed on attempt 1 of 5: signal 9, Killed",
        "'status' failed on attempt 1 of 5: exit status 7",
        "0 done, 6 failed, 0 skipped; 2 given up"]
    entries = {line: entry(seen, address, line) for line in scripts}
    assert [each["reason"] for each in entries.values()] == [
        "exit status 7", "signal 9, Killed", "exit status 65", "HTTP 500 (exit status 1)",
        "slow down (exit status 65)", "HTTP 404"]
    assert 1.9 < (entries["later"]["time_ms"] / 1000 - time.time()) / 3600 < 2.01
    assert not leftovers()


@pytest.mark.parametrize("script, sequel", [
    (r"printf 'said\ngive-up\n' >$F", "1 of 5: said give-up"),
    (r"printf 'a\033[2J\0b\377' >$F", "1 of 5: a?[2J?b?"),
    ("yes | head -c 9000000 >$F", "1 of 5: " + "y " * 80 + "..."),
    ("echo retry-after soon >$F", "1 of 5: no valid duration in SEEN_FAIL: retry-after soon"),
    ("echo retry-after 999999d >$F", "1 of 5, and is due again in 365d: SEEN_FAIL gives no reason"),
    ("mkfifo $F", "1 of 5: SEEN_FAIL is not a file that can be read"),
    ("ln -s $PWD/f $F", "1 of 5: SEEN_FAIL is not a file that can be read"),
    ("mkdir $F", "1 of 5: SEEN_FAIL is not a file that can be read")],
    ids=["quoted", "bytes", "huge", "bad delay", "long delay", "pipe", "link", "folder"])
def test_what_a_job_writes_is_only_input(seen, script, sequel):
    seen("offer", "f", input=["a"])
    child = seen.start("run", "f", "--queue", *shell("F=$SEEN_FAIL; " + script))
    assert read_until(child.stderr, "\n") == f"seen: 'a' failed on attempt {sequel}\n"
    assert queued(seen, "f") == (0, 1, 0, 0) and not leftovers()


def test_without_the_queue_a_delay_is_the_lines_cooldown(seen):
    job = shell('case $1 in later) echo retry-after 1h busy;; never) echo give-up gone;; esac '
                '>"$SEEN_FAIL"')
    lines = ["later", "never", "fine"]
    seen("create", "f")
    assert seen("run", "f", *job, input=lines, status=3).err == (
        "seen: 'later' failed, and cools down for 1h: busy\n"
        "seen: 'never' failed: gone\n"
        "seen: 1 done, 2 failed, 0 skipped\n")
    assert seen("claim", "f", input=lines).lines == ["never"]


def test_a_killed_worker_leaves_no_file_of_a_job(seen):
    child = seen.start("run", "f", *shell("echo so far >$SEEN_FAIL; echo; exec sleep 99"))
    send(child, "a")
    read_until(child.stdout, "\n")
    assert leftovers()
    child.kill()
    wait_until(lambda: not leftovers(), "the file to go")


def test_a_line_is_named_briefly_and_safely(seen):
    seen("create", "f")
    Worker().open(seen.folder / "f").offer(["key", "x" + "é" * 999], ["\033[2J\n", "x" + "é" * 999])
    error = drain(seen, "f", "--attempts", 1, "--", "false", status=3).err
    assert [line.split(" failed ")[0] for line in error.splitlines()[:2]] == [
        "seen: 'key' with '?[2J '", f"seen: 'x{'é' * 59}...'"]


def test_a_failure_after_the_task_has_passed_on_is_not_called_given_up(seen):
    seen("offer", "f", input=["a"])
    job = shell(f'"{seen.path}" queue empty f --yes 2>/dev/null; exit 1')
    error = drain(seen, "f", "--attempts", 1, *job, status=3).err
    assert "not counted, since the task was no longer this worker's" in error
    assert "given up" not in error


def test_a_negative_delay_means_now(seen):
    seen("offer", "f", input=["a"])
    child = seen.start("run", "f", "--queue", *shell("echo retry-after -5 late >$SEEN_FAIL"))
    assert read_until(child.stderr, "\n").endswith("is due again in 1ms: late\n")
