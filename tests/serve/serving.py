"""A running `seen serve`, and ways to talk to it."""
import contextlib
import fcntl
import re
import socket
import struct

import redis

from support.command import read_until
from support.process import as_bytes, at_test_end
from support.servers import HOST


def encode(*words):
    parts = [as_bytes(word if isinstance(word, (str, bytes)) else str(word)) for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(p), p) for p in parts)


class Wire:
    """A bare connection, whose replies come back byte for byte."""

    def __init__(self, port):
        self.socket = socket.create_connection((HOST, port), timeout=30)
        self.stream = self.socket.makefile("rb")
        self.send = self.socket.sendall
        at_test_end(self.close)

    def close(self):
        self.stream.close()
        self.socket.close()

    def read(self):
        """One whole reply, or nothing once the server has closed."""
        line = self.stream.readline()
        if line[:1] == b"$" and int(line[1:]) >= 0:
            return line + self.stream.read(int(line[1:]) + 2)
        if line[:1] in (b"*", b"%"):
            count = int(line[1:]) * (2 if line[:1] == b"%" else 1)
            return line + b"".join(self.read() for _ in range(count))
        return line

    def ask(self, *words):
        self.send(encode(*words))
        return self.read()


@contextlib.contextmanager
def locked(*paths):
    """Makes every call on these filters wait."""
    with contextlib.ExitStack() as files:
        for path in paths:
            fcntl.lockf(files.enter_context(path.open("r+b")), fcntl.LOCK_EX)
        yield


def send_and_await(served, requests):
    """Sends each on its own connection, and returns those once the server has all."""
    wires = [served.wire() for _ in requests]
    for wire, request in zip(wires, requests):
        wire.send(encode("PING") + request)
    assert all(wire.read() == b"+PONG\r\n" for wire in wires)
    return wires


def reset(wire):
    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wire.close()


class Served:
    """`log` is what it said as it started. It must exit cleanly when the test ends.

    A loaded machine can make any call slow, so requests may wait 10 s unless `default_timing`.
    """

    def __init__(self, seen, where, *options, password=None, default_timing=False, **popen):
        options = options if default_timing else ("--timeout", "10s", *options)
        self.process = seen.start("serve", where, "--listen", f"{HOST}:0", *options, **popen)
        self.log = read_until(self.process.stderr, "listening on ")
        self.port = int(re.search(r":(\d+)", read_until(self.process.stderr, "\n"))[1])
        self.client = redis.Redis(HOST, self.port, password=password, socket_timeout=30)
        self.call = self.client.execute_command
        self.bf = self.client.bf()
        at_test_end(self.stop)

    def wire(self):
        return Wire(self.port)

    def count(self, name):
        return self.client.info()[name]

    def stop(self):
        """Returns the rest of its log."""
        self.client.connection_pool.disconnect()
        if self.process.returncode is not None:
            return ""
        self.process.terminate()
        log = self.process.communicate(timeout=30)[1].decode()
        assert self.process.returncode == 0, log
        return log
