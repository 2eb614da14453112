"""Real single servers on loopback: Redis or Valkey, and twemproxy."""
import collections
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import redis

from support.process import launch, wait_until

SERVER = os.environ.get("SEEN_SERVER", "redis-server")
HOST = "127.0.0.1"
CLUSTER_BUS_OFFSET = 10000

_reservations = []


def free_port():
    """A port, and its Cluster bus port, that stay ours across restarts.

    Both lie below the range that the kernel gives to outgoing connections.
    Holding the UDP port of that number keeps other test processes off it.
    """
    for port in random.SystemRandom().sample(range(12000, 22000), 200):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind((HOST, port))
            for number in (port, port + CLUSTER_BUS_OFFSET):
                with socket.socket() as probe:
                    probe.bind((HOST, number))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        return port
    raise AssertionError("no free port")


class Daemon:
    """A listening process with its own port and folder."""

    def __init__(self):
        self.port = free_port()
        self.endpoint = f"{HOST}:{self.port}"
        # Short, because a Unix socket's path is limited to 107 bytes.
        self.folder = Path(tempfile.mkdtemp(prefix="seen-"))
        self.log = self.folder / "log"
        self.process = None

    def url(self, name=None, query="", auth="", db=None):
        """`auth` is ":password" or "user:password", already escaped."""
        return make_url("redis", self.endpoint, name, query, auth, db)

    def start(self):
        with self.log.open("ab") as log:
            self.process = launch(
                self.argv(), cwd=self.folder, stdin=subprocess.DEVNULL,
                stdout=log, stderr=log, start_new_session=True)
        wait_until(self._is_up, f"{self.argv()[0]} to start")
        return self

    def _is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        return self.is_ready()

    def is_ready(self):
        return self.is_listening()

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def kill(self):
        """As a crash would: nothing is saved, and no child stays."""
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


def make_url(scheme, place, name=None, query="", auth="", db=None):
    return "".join([
        f"{scheme}://", f"{auth}@" if auth else "", place,
        "" if db is None else f"/{db}", f"?{query}" if query else "",
        "" if name is None else f"#{name}"])


class Server(Daemon):
    """Each option is a line of redis.conf, such as "maxmemory 8mb".

    With `tls`, a Certificates, the port speaks only TLS. The tests' own
    commands go through `socket`, a Unix socket, whatever the port speaks.
    """

    defaults = ('save ""', "repl-diskless-sync-delay 0")
    arguments = ()

    def __init__(self, *options, password=None, tls=None):
        super().__init__()
        self.tls = tls
        self.password = password
        self.socket = self.folder / "socket"
        self.config = self.folder / "server.conf"
        lines = [f"bind {HOST}", f"unixsocket {self.socket}", *self.defaults]
        lines += tls.options(self.port) if tls else [f"port {self.port}"]
        if password:
            lines += [f'requirepass "{password}"', *self.peer_auth(password)]
        self.config.write_text("\n".join([*lines, *options, ""]))
        self.client = self.connect()

    def peer_auth(self, password):
        return [f'masterauth "{password}"']

    def argv(self):
        return [SERVER, self.config, *self.arguments]

    def connect(self, db=0):
        """A redis-py client."""
        return redis.Redis(unix_socket_path=str(self.socket), db=db,
                           password=self.password, socket_timeout=30)

    def call(self, *args):
        """Sends one command, and returns its reply as it came."""
        pool = self.client.connection_pool
        connection = pool.get_connection(args[0])
        try:
            connection.send_command(*args)
            return connection.read_response()
        finally:
            pool.release(connection)

    def info(self, section="default"):
        return self.client.info(section)

    def calls(self):
        """How often each command has run, by its name with no subcommand."""
        counts = collections.Counter()
        for name, row in self.info("commandstats").items():
            counts[name.removeprefix("cmdstat_").split("|")[0].upper()] += row["calls"]
        return counts

    def is_ready(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def url(self, name=None, query="", auth="", db=None):
        scheme = "rediss" if self.tls else "redis"
        return make_url(scheme, self.endpoint, name, query, auth, db)

    def restart(self, keep_data=True):
        if keep_data:
            self.call("SAVE")
        self.kill()
        if not keep_data:
            (self.folder / "dump.rdb").unlink(missing_ok=True)
        self.start()

    def is_master(self):
        return self.call("ROLE")[0] == b"master"

    def wait_for_replicas(self, count=1):
        """Returns once `count` replicas have all that was written so far."""
        written = self.info("replication")["master_repl_offset"]

        def acknowledged():
            # WAIT counts only its own client's writes, but one that blocks asks for every offset.
            # That request is a write too: a replica past it has begun to stream after its sync.
            self.call("WAIT", 1000, 10)
            return sum(row["state"] == "online" and row["offset"] > written
                       for name, row in self.info("replication").items()
                       if name.removeprefix("slave").isdigit()) >= count
        wait_until(acknowledged, "replication")

    def masters(self):
        """With `owner`, lets a test treat a server as it would a Cluster."""
        return [self]

    def owner(self, key):
        return self


class Nutcracker(Daemon):
    """twemproxy in front of `backends`."""

    def __init__(self, *backends):
        super().__init__()
        self.stats_port = free_port()
        (self.folder / "pool.yml").write_text(
            f"pool:\n  listen: {self.endpoint}\n  redis: true\n"
            '  hash: murmur\n  distribution: ketama\n  hash_tag: "{}"\n'
            "  servers:\n" + "".join(
                f"   - {each.endpoint}:1\n" for each in backends))

    def argv(self):
        program = shutil.which("nutcracker") or "/usr/sbin/nutcracker"
        # By default it logs where only root may write.
        return [program, "-c", "pool.yml", "-o", "proxy.log", "-a", HOST, "-s", self.stats_port]
