"""Runs the programs under test, so that none outlives the test run."""
import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
BUILD = Path(os.environ.get("SEEN_BUILD", ROOT / "build")).resolve()
SANITIZER_EXIT = 99
SANITIZER_REPORT = re.compile(rb"Sanitizer:|: runtime error: ")

_cleanup = contextlib.ExitStack()
at_test_end = _cleanup.callback
end_children = _cleanup.close


def wait_until(condition, what="the condition", timeout=30):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


def launch(argv, env=None, **popen):
    """A Popen that dies with the calling thread. `env` adds variables."""
    return subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *map(str, argv)],
        env={**os.environ, **(env or {})}, **popen)


def start(argv, **popen):
    """A Popen, piped by default, that is killed when the test ends."""
    for stream in ("stdin", "stdout", "stderr"):
        popen.setdefault(stream, subprocess.PIPE)
    child = launch(argv, **popen)
    at_test_end(_end, child)
    return child


def _end(child):
    child.kill()
    for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
        with contextlib.suppress(BrokenPipeError):
            pipe.close()
    assert child.wait() != SANITIZER_EXIT, f"a sanitizer stopped {child.args}"


class Result:
    """A finished program: `stdout` and `stderr` are bytes, the rest text."""

    def __init__(self, returncode, stdout, stderr):
        self.returncode = returncode
        self.stdout = stdout or b""
        self.stderr = stderr or b""
        self.out = self.stdout.decode(errors="replace")
        self.err = self.stderr.decode(errors="replace")

    @property
    def lines(self):
        return self.out.splitlines()


def as_bytes(data):
    """Bytes and text as they are; any other iterable as one item a line."""
    if isinstance(data, bytes):
        return data
    if isinstance(data, str):
        return data.encode()
    return b"".join(as_bytes(line) + b"\n" for line in data)


def run(argv, input=b"", status=0, timeout=100, **popen):
    """Runs to the end, and asserts the exit `status` unless it is None."""
    child = start(argv, **popen)
    output = child.communicate(as_bytes(input) if child.stdin else None,
                               timeout)
    result = Result(child.returncode, *output)
    assert not SANITIZER_REPORT.search(result.stderr), result.err
    assert status in (None, result.returncode), (
        f"exit status {result.returncode}, not {status}\n"
        f"{result.out[-4000:]}\n{result.err[-4000:]}")
    return result


class Command:
    """The `seen` command: `seen("dedup", address, input=["a"]).lines`."""

    path = BUILD / "seen"

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *args, **options):
        return run([self.path, *args], **{"cwd": self.folder, **options})

    def start(self, *args, **popen):
        return start([self.path, *args], **{"cwd": self.folder, **popen})
