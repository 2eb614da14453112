"""Catches a process while it holds the lock on a filter's file."""
import fcntl
import os
import signal
import struct
from pathlib import Path

from support.process import wait_until

FLOCK = struct.Struct("hhqqi4x")


def is_locked(path):
    with open(path, "rb") as file:
        holder = fcntl.fcntl(file, fcntl.F_OFD_GETLK, FLOCK.pack(fcntl.F_WRLCK, 0, 0, 1, 0))
    return FLOCK.unpack(holder)[0] != fcntl.F_UNLCK


def stop(child, number):
    """Returns once that signal has stopped every thread."""
    child.send_signal(number)
    event = wait_until(lambda: os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WNOHANG), "a stop")
    assert event.si_status == number


def cut_short_under(child, path):
    """Empties the file, as `cp` first does, while `child` is in the middle of using it."""
    def strike():
        stop(child, signal.SIGSTOP)
        if caught := is_locked(path):
            Path(path).write_bytes(b"")
        child.send_signal(signal.SIGCONT)
        return caught
    wait_until(strike, "the lock to be held")


def check_suspends_without_the_lock(child, path, number=signal.SIGTSTP):
    """`child` must be busy, and lead a process group: in an orphaned one, Ctrl-Z does nothing."""
    for _ in range(20):
        wait_until(lambda: is_locked(path), "the lock to be held")
        stop(child, number)
        assert not is_locked(path)
        child.send_signal(signal.SIGCONT)
