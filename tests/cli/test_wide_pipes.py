"""Pipes whose reader has enlarged them."""
import fcntl
import os
import re
from pathlib import Path

import pytest

from support.command import EXACT, hashes, read_until, saved, send, unread
from support.process import as_bytes, wait_until

WIDE = 1 << 20


@pytest.mark.parametrize("command", ["dedup", "claim"])
def test_a_reader_that_enlarges_its_pipe_and_leaves_loses_no_line(seen, command):
    child = seen.start(command, "f", *EXACT)
    send(child, "first")
    read_until(child.stdout, "first\n")
    fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, WIDE)
    lines = hashes(20000)
    send(child, *lines)
    wait_until(lambda: unread(child.stdout) == len(as_bytes(lines)), "all to be printed")
    child.stdout.close()
    child.stdin.close()
    assert child.wait() == 4
    assert saved(child.stderr.read().decode(), "undelivered") == lines


@pytest.mark.unsanitized
def test_memory_does_not_creep_while_the_reader_keeps_up(seen):
    ours, theirs = os.pipe()
    fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, WIDE)
    child = seen.start("dedup", "f", *EXACT, stdout=theirs)
    os.close(theirs)
    sizes_kib = []
    with open(ours, "rb") as output:
        for number in range(1000):
            line = b"%4000d" % number
            send(child, line)
            assert output.readline() == line + b"\n"
            if number in (50, 999):
                status = Path(f"/proc/{child.pid}/status").read_text()
                sizes_kib.append(int(re.search(r"RssAnon:\s*(\d+)", status)[1]))
    assert sizes_kib[1] - sizes_kib[0] < 256
