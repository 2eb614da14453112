"""Throwaway servers, on free loopback ports or private sockets."""
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Iterator, Optional, Sequence, Union

from .setup import BenchError, Setup, Word, cpu_ns, output_of

HOST = "127.0.0.1"
PATIENCE_SECONDS = 60

Endpoint = Union[int, Path]  # a port, or a Unix socket


def connect(endpoint: Endpoint) -> socket.socket:
    is_port = isinstance(endpoint, int)
    link = socket.socket(socket.AF_INET if is_port else socket.AF_UNIX)
    try:
        link.settimeout(PATIENCE_SECONDS)
        link.connect((HOST, endpoint) if is_port else str(endpoint))
    except OSError:
        link.close()
        raise
    return link


def read_reply(source: BinaryIO) -> Any:
    line = source.readline().decode().rstrip()
    kind, rest = line[:1], line[1:]
    if kind == "+":
        return rest
    if kind == ":":
        return int(rest)
    if kind == "$":
        return source.read(int(rest) + 2)[:-2].decode(errors="replace")
    if kind == "*":
        return [read_reply(source) for _ in range(int(rest))]
    raise BenchError(f"the server answered {line!r}")


@dataclass
class Server:
    pid: int
    endpoint: Endpoint
    other_pids: Sequence[int] = ()  # the rest of its Cluster
    info_bytes: int = 0  # of its answers to INFO

    def cpu_ns(self) -> int:
        return sum(map(cpu_ns, [self.pid, *self.other_pids]))

    def ask(self, command: str) -> Any:
        with connect(self.endpoint) as link, link.makefile("rb") as source:
            link.sendall(command.encode() + b"\r\n")
            return read_reply(source)

    def save_as(self, snapshot: Path) -> None:
        self.ask("SAVE")
        shutil.move(Path(self.ask("CONFIG GET dir")[1], "dump.rdb"), snapshot)

    def longest_hold_ms(self) -> float:
        """SLOWLOG is the finer, but only LATENCY sees a whole transaction."""
        commands = [entry[2] / 1000 for entry in self.ask("SLOWLOG GET 10000")]
        events = [event[3] for event in self.ask("LATENCY LATEST")
                  if event[0] in ("command", "fast-command")]
        return float(max([0, *commands, *events]))

    def forget_holds(self) -> None:
        self.ask("SLOWLOG RESET")
        self.ask("LATENCY RESET")

    def info(self, section: str) -> str:
        text = str(self.ask(f"INFO {section}"))
        self.info_bytes += len(f"${len(text)}\r\n{text}\r\n")
        return text

    def statistic(self, name: str, section: str = "default") -> int:
        lines = self.info(section).splitlines()
        return int(dict(line.partition(":")[::2] for line in lines)[name])

    def writes(self) -> int:
        return self.statistic("rdb_changes_since_last_save", "persistence")

    def sent_bytes(self) -> int:
        """To all its clients, less what the harness has asked for in measuring it."""
        info_bytes = self.info_bytes
        return self.statistic("total_net_output_bytes", "stats") - info_bytes

    def used_memory(self) -> int:
        """For use once its clients have left. It empties SLOWLOG, which holds whole arguments."""
        self.forget_holds()
        time.sleep(0.1)  # for the server to free the clients' buffers
        return self.statistic("used_memory")


@dataclass(frozen=True)
class Relay:
    """A slow way to a server."""
    endpoint: Endpoint
    meter: Path

    def sent_bytes(self) -> int:
        """To all its clients."""
        return int.from_bytes(self.meter.read_bytes(), sys.byteorder)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def listens(endpoint: Endpoint) -> bool:
    try:
        connect(endpoint).close()
    except OSError:
        return False
    return True


@contextmanager
def running(words: Sequence[Word], endpoint: Endpoint,
            folder: str) -> Iterator[Server]:
    log = Path(folder, "log")
    with log.open("w") as sink:
        process = subprocess.Popen([str(word) for word in words], stdout=sink,
                                   stderr=sink, stdin=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not listens(endpoint):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{words[0]} did not start:\n"
                                 + log.read_text()[-1000:])
            time.sleep(0.01)
        yield Server(process.pid, endpoint)
    finally:
        process.kill()
        process.wait()


@contextmanager
def redis(setup: Setup, module: Sequence[Word] = (),
          options: Sequence[Word] = (), snapshot: Optional[Path] = None) -> Iterator[Server]:
    """`module` is the path of one to load, and then its arguments."""
    port = free_port()
    with setup.folder() as folder:
        if snapshot:
            Path(folder, "dump.rdb").symlink_to(snapshot)
        words: list[Word] = [setup.server, "--bind", HOST, "--port", port,
                             "--dir", folder, "--save", "", "--rdbcompression", "no",
                             "--slowlog-log-slower-than", 1000,
                             "--slowlog-max-len", 10000,
                             "--latency-monitor-threshold", 1, *options]
        if module:
            words += ["--loadmodule", *module]
        with running(words, port, folder) as server:
            while server.statistic("loading"):  # it listens before it loads
                time.sleep(0.05)
            yield server


@contextmanager
def cluster(setup: Setup) -> Iterator[Server]:
    """The first of three masters."""
    with ExitStack() as stack:
        buses = [free_port() for _ in range(3)]
        nodes = [stack.enter_context(redis(setup, options=["--cluster-enabled", "yes",
                                                           "--cluster-port", bus]))
                 for bus in buses]
        for index, node in enumerate(nodes):
            node.ask(f"CLUSTER ADDSLOTSRANGE {index * 16384 // 3} {(index + 1) * 16384 // 3 - 1}")
            node.ask(f"CLUSTER MEET {HOST} {nodes[0].endpoint} {buses[0]}")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not all("cluster_state:ok" in node.ask("CLUSTER INFO") for node in nodes):
            if time.monotonic() > deadline:
                raise BenchError("the Cluster did not come up")
            time.sleep(0.1)
        yield replace(nodes[0], other_pids=[node.pid for node in nodes[1:]])


@contextmanager
def delayed(setup: Setup, server: Server, microseconds: int,
            bytes_per_second: int = 0) -> Iterator[Relay]:
    port = free_port()
    with setup.folder() as folder:
        meter = Path(folder, "meter")
        meter.write_bytes(bytes(8))
        with running([setup.driver, "relay", port, server.endpoint, microseconds, bytes_per_second,
                      meter], port, folder):
            yield Relay(port, meter)


@contextmanager
def seen_serve(setup: Setup) -> Iterator[Server]:
    port = free_port()
    with setup.folder() as folder, running(
            ["env", f"XDG_STATE_HOME={folder}", setup.command, "serve", folder,
             "--listen", f"{HOST}:{port}"],
            port, folder) as server:
        yield server


@contextmanager
def mariadb(setup: Setup, program: str) -> Iterator[Server]:
    """Its table stays in memory, and a commit waits for no disk."""
    with setup.folder() as folder:
        path = Path(folder, "socket")
        common = ["--no-defaults", f"--datadir={folder}/data"]
        if os.geteuid() == 0:
            common.append("--user=root")
        output_of("mariadb-install-db", *common, "--skip-test-db")
        with running([program, *common, f"--socket={path}",
                      "--skip-networking", "--skip-grant-tables",
                      "--innodb-buffer-pool-size=2G",
                      "--innodb-log-file-size=1G", "--innodb-doublewrite=0",
                      "--innodb-flush-log-at-trx-commit=0",
                      "--max-allowed-packet=1G"], path, folder) as server:
            yield server
