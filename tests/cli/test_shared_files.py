"""A busy worker whose file is overwritten, or which is suspended."""
import os
import shutil
import signal

import pytest

from support.command import saved
from support.locks import check_suspends_without_the_lock, cut_short_under
from support.process import start, wait_until

TRIES = 20  # a worker may be caught just before or after its use of the mapping


@pytest.fixture
def live(seen, tmp_path):
    seen("create", "backup", "--capacity", "10M", "--error-rate", "1e-9")
    return shutil.copy(tmp_path / "backup", tmp_path / "live")


def start_busy(seen, *args, **popen):
    return seen.start(*args, stdin=start(["seq", "1000000000"]).stdout, **popen)


@pytest.mark.parametrize("args", [
    ("dedup", "live"), ("claim", "live"), ("add", "live"), ("check", "-v", "live"),
    ("dedup", ":memory:", "--error-rate", "1e-9", "--fallback", "live")], ids=" ".join)
def test_a_file_cut_short_fails_with_a_message_and_saves_the_lines(seen, live, tmp_path, args):
    def has_begun():
        """Opening takes the lock too, and a fault there finds no lines to save."""
        if args[0] == "add":
            return seen("check", live, input=["1"], status=None).lines
        return (tmp_path / "out").stat().st_size

    for _ in range(TRIES):
        shutil.copy(tmp_path / "backup", live)
        with open(tmp_path / "out", "wb") as out:
            child = start_busy(seen, *args, stdout=out)
        wait_until(has_begun, "a first batch")
        cut_short_under(child, live)
        error = child.stderr.read().decode()
        assert child.wait() == 4
        if f"{live} was cut short or overwritten" in error:
            break
    else:
        pytest.fail("never caught in the mapping")
    numbers = sorted(map(int, (tmp_path / "out").read_text().split() + saved(error)))
    first = numbers[0] if args[0] == "add" else 1
    assert saved(error, "unanswered") or args[0] == "check"
    assert numbers == list(range(first, first + len(numbers)))


@pytest.mark.parametrize("command, number", [
    ("dedup", signal.SIGTSTP), ("dedup", signal.SIGTTIN), ("dedup", signal.SIGTTOU),
    ("claim", signal.SIGTSTP), ("check", signal.SIGTSTP)])
def test_a_suspended_worker_blocks_no_other(seen, live, command, number):
    with open(os.devnull, "wb") as out:
        child = start_busy(seen, command, live, stdout=out, preexec_fn=os.setpgrp)
    check_suspends_without_the_lock(child, live, number)
