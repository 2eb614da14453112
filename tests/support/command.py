"""Ways to watch the `seen` command as it runs."""
import array
import fcntl
import hashlib
import json
import os
import pty
import re
import select
import termios
from pathlib import Path

from support.library import SHORT_MS
from support.process import as_bytes, at_test_end, wait_until

# So large that no test meets a false positive.
EXACT = ("--capacity", "1M", "--error-rate", "1e-9")
SHORT_TIMEOUT = ("--timeout", f"{SHORT_MS}ms")
# Gives up after one short time-out. A later --retry-for overrides the one here.
QUICK = (*SHORT_TIMEOUT, "--retry-for", "0")


def hashes(count, start=0):
    return [hashlib.sha1(b"%d" % number).hexdigest()
            for number in range(start, start + count)]


def info(seen, address):
    return json.loads(seen("info", "--json", address).out)


def overfill(seen, address, capacity, times):
    """Makes a fixed filter that holds several times its capacity, as release 1.1 could."""
    seen("create", address, "--capacity", capacity)
    for part in range(times):
        seen("add", f"part-{part}", "--capacity", capacity, input=hashes(capacity, part * capacity))
        seen("merge", f"part-{part}", "--into", address, "--force")


def queued(seen, address):
    counts = json.loads(seen("queue", "--json", address).out)
    return tuple(counts[state] for state in ("waiting", "delayed", "running", "given_up"))


def entries(seen, address, *words):
    """What `seen queue list` gives. Strict UTF-8 and JSON are part of the test."""
    listed = seen("queue", "list", address, "--json", *words).stdout
    return [json.loads(line.decode()) for line in listed.splitlines()]


def saved(stderr, kind=""):
    """The lines of the rescue files that `stderr` names, counts checked."""
    counts = {}
    for count, path in re.findall(
            rf"saved ([\d,]+) lines? .* to (/.*seen-{kind}.*)", stderr):
        counts[path] = counts.get(path, 0) + int(count.replace(",", ""))
    lines = []
    for path, count in counts.items():
        content = Path(path).read_text().splitlines()
        assert len(content) == count
        lines += content
    return lines


def send(child, *lines):
    child.stdin.write(as_bytes(lines))
    child.stdin.flush()


def read_until(stream, text):
    """Reads no further than the first `text`, and returns all up to it."""
    fd = stream if isinstance(stream, int) else stream.fileno()
    data = b""
    while not data.endswith(text.encode()):
        assert select.select([fd], [], [], 30)[0], f"no {text!r} in {data}"
        byte = os.read(fd, 1)
        assert byte, f"no {text!r} in {data}"
        data += byte
    return data.decode()


def finish(child):
    """Ends the input, and returns the status, the lines and stderr."""
    out, err = child.communicate(timeout=30)
    return child.returncode, (out or b"").decode().splitlines(), err.decode()


def unread(pipe):
    count = array.array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, count)
    return count[0]


def wait_until_taken(child):
    wait_until(lambda: unread(child.stdin) == 0, "the input to be read")


def wait_until_blocked(child, kernel_function):
    """Such as "pipe_read" or "pipe_write"."""
    wait_until(lambda: kernel_function in Path(f"/proc/{child.pid}/wchan").read_text(),
               kernel_function)


def wait_until_full(pipe):
    """Writes of whole lines leave the end of each page unused."""
    size = fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)
    wait_until(lambda: unread(pipe) > size - 4096, "the pipe to fill")


def peak_memory(child):
    status = Path(f"/proc/{child.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def terminal():
    """The user's end and the program's end of a new terminal."""
    ends = pty.openpty()
    for end in ends:
        at_test_end(os.close, end)
    return ends
