"""A TCP proxy in front of one Redis, which counts traffic and breaks it."""
import contextlib
import math
import select
import socket
import threading
from dataclasses import dataclass

from support.servers import HOST, free_port, make_url

ALWAYS = math.inf
CUTS = ("request", "before", "during", "after")


def value_end(data, start):
    """Where the RESP2 value at `start` ends, or None if it is incomplete."""
    missing = 1
    while missing:
        line_end = data.find(b"\r\n", start)
        if line_end < 0:
            return None
        kind, text = data[start:start + 1], data[start + 1:line_end]
        start = line_end + 2
        missing -= 1
        if kind == b"*":
            missing += max(int(text), 0)
        elif kind == b"$" and int(text) >= 0:
            start += int(text) + 2
    return start if start <= len(data) else None


class Peer:
    def __init__(self, connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self.pending = bytearray()

    def read(self):
        """Waits for one value, and returns its bytes."""
        while (end := value_end(self.pending, 0)) is None:
            chunk = self.socket.recv(1 << 20)
            if not chunk:
                raise ConnectionError
            self.pending += chunk
        value = bytes(self.pending[:end])
        del self.pending[:end]
        return value

    def read_pipeline(self, patience):
        """All that the peer sends before it pauses for `patience()` seconds."""
        values = [self.read()]
        while self.pending or select.select([self.socket], [], [],
                                            patience())[0]:
            values.append(self.read())
        return values


@dataclass
class Fault:
    kind: str
    action: object = None
    on: str = None  # a command's name; None matches any
    skip: int = 0  # matching commands to let pass first
    times: float = 1
    stay_down: bool = False  # after a cut, as if by Proxy.down
    fired: int = 0

    def strikes(self, name):
        if self.on not in (None, name) or self.fired >= self.times:
            return False
        self.skip -= 1
        self.fired += self.skip < 0
        return self.skip < 0


class Proxy:
    """`commands` lists the names of those sent; `round_trips` counts waits.

    The methods that plant a fault take Fault's `on`, `skip`, `times` and
    `stay_down`, and return the Fault, whose `fired` a test should check.
    """

    def __init__(self, server):
        self.server = server
        self.port = free_port()
        self.endpoint = f"{HOST}:{self.port}"
        self.commands = []
        self.round_trips = 0
        self.patience = 0.002
        self._faults = []
        self._sockets = []
        self._is_down = False
        self._thawed = threading.Event()
        self._thawed.set()
        self._lock = threading.Lock()

    def url(self, *args, **parts):
        return make_url("redis", self.endpoint, *args, **parts)

    def cut(self, when, **match):
        """Closes a connection at a command.

        At "request" the server never gets it. Otherwise the server runs the
        whole pipeline, and the cut is "before", "during" or "after" the
        command's reply.
        """
        assert when in CUTS
        return self._plant(Fault(when, **match))

    def corrupt(self, rewrite, **match):
        """The command runs, and the client gets `rewrite(reply)`."""
        return self._plant(Fault("corrupt", rewrite, **match))

    def answer(self, reply, **match):
        """The command does not run, and the client gets the bytes `reply`."""
        return self._plant(Fault("answer", reply, **match))

    def intercept(self, callback, **match):
        """Calls back just before the server gets the command."""
        return self._plant(Fault("intercept", callback, **match))

    def freeze(self):
        """Connections stay open, and nothing passes until `heal`."""
        self._thawed.clear()

    def down(self):
        """Closes every connection, and each new one, until `heal`."""
        self._is_down = True
        self.disconnect()

    def disconnect(self):
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def heal(self):
        self._faults = []
        self._is_down = False
        self._thawed.set()

    def reset_counts(self):
        self.commands = []
        self.round_trips = 0

    def start(self):
        self._listener = socket.create_server((HOST, self.port))
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.down()
        self._thawed.set()

    def _plant(self, fault):
        self._faults.append(fault)
        return fault

    def _accept(self):
        with contextlib.suppress(OSError), self._listener:
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[connection],
                                 daemon=True).start()

    def _serve(self, connection):
        self._sockets.append(connection)
        with contextlib.suppress(OSError), connection, \
                socket.create_connection((HOST, self.server.port)) as upstream:
            client, server = Peer(connection), Peer(upstream)
            while not self._is_down:
                requests = client.read_pipeline(lambda: self.patience)
                self._thawed.wait()
                self.round_trips += 1
                output, cut = self._exchange(requests, server)
                self._thawed.wait()
                if cut and cut.stay_down and cut in self._faults:  # not healed meanwhile
                    self._is_down = True
                connection.sendall(output)
                if cut and cut.kind == "request" and not cut.stay_down:
                    # Closing on unread requests is a reset, which may take the replies too.
                    connection.shutdown(socket.SHUT_WR)
                    while connection.recv(1 << 20):
                        pass
                if cut:
                    break
        self._sockets.remove(connection)
        if self._is_down:
            self.disconnect()

    def _fault_for(self, request):
        name = request.split(b"\r\n", 3)[2].decode().upper()
        with self._lock:
            self.commands.append(name)
            return next((f for f in self._faults if f.strikes(name)), None)

    def _exchange(self, requests, server):
        """Returns the bytes for the client, and the cut that ends them."""
        output, cut = [], None
        for request in requests:
            fault = None if cut else self._fault_for(request)
            kind = fault and fault.kind
            if kind == "request":
                return b"".join(output), fault
            if kind == "answer":
                output.append(fault.action)
                continue
            if kind == "intercept":
                fault.action()
            server.socket.sendall(request)
            reply = server.read()
            if kind in CUTS:
                cut = fault
                kept = {"before": 0, "during": len(reply) // 2}.get(kind)
                output.append(reply[:kept])
            elif kind == "corrupt":
                output.append(fault.action(reply))
            elif not cut:
                output.append(reply)
        return b"".join(output), cut
