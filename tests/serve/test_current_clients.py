"""The newest redis-py, go-redis, Jedis and node-redis, at their defaults, through failures.

A worker in clients/ takes a port, a key, and a way to send its adds. For each line of items that it
reads, it prints "won" and the items that were new. Whenever its library reports an error, it prints
"error" and the message, and sends the failed commands again, as an application would.
"""
import collections
import contextlib
import itertools
import select
import socket
import threading
import time
from pathlib import Path

import pytest

from support import keys
from support.command import saved, send
from support.process import ROOT, at_test_end, start, wait_until
from support.servers import HOST

pytestmark = [pytest.mark.clients, pytest.mark.unsanitized]

CLIENTS = ROOT / "build-clients"
SOURCES = Path(__file__).with_name("clients")
PROGRAMS = {
    "redis-py": [CLIENTS / "python/bin/python", SOURCES / "worker.py"],
    "go-redis": [CLIENTS / "go/worker"],
    "jedis": ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{CLIENTS}/java:{CLIENTS}/java/*",
              "Worker"],
    "node-redis": ["node", SOURCES / "worker.js"],
}
MODES = ("add", "madd", "pipeline", "transaction")
OLD = "old"


class Worker(threading.Thread):
    """Gives one program items that no other has, and in each batch one that is old."""

    def __init__(self, library, mode, port):
        super().__init__(name=f"{library}-{mode}", daemon=True)
        self.library, self.mode = library, mode
        self.process = start([*PROGRAMS[library], port, "k", mode], stderr=None,
                             env={"NODE_PATH": str(CLIENTS / "node/node_modules")})
        self.batches = 0
        self.new, self.won, self.errors, self.failed = [], [], [], set()
        self.enough = threading.Event()
        self.start()

    def run(self):
        names = (f"{self.name}-{number}" for number in itertools.count())
        while not self.enough.wait(0.02):
            batch = list(itertools.islice(names, 1 if self.mode == "add" else 10))
            self.new += batch
            send(self.process, " ".join(batch if self.mode == "add" else [*batch, OLD]))
            while (line := self.process.stdout.readline().decode()).startswith("error"):
                self.errors.append(line)
                self.failed.update(batch)
            word, *won = line.split()
            assert word == "won"
            self.won += won
            self.batches += 1


class Crew:
    """A worker for each library and each mode."""

    def __init__(self, seen, address, port):
        seen("add", address, "--create", "--capacity", "5M", "--error-rate", "1e-9", input=[OLD])
        self.workers = [Worker(library, mode, port) for library in PROGRAMS for mode in MODES]
        self.wait_for_progress()
        for worker in self.workers:  # a JVM that starts on a busy machine can delay the server
            worker.errors.clear()

    def wait_for_progress(self):
        goals = {worker: worker.batches + 3 for worker in self.workers}
        deadline = time.monotonic() + 60
        while behind := [worker for worker, goal in goals.items() if worker.batches < goal]:
            assert time.monotonic() < deadline and all(worker.is_alive() for worker in behind), (
                {worker.name: worker.errors[-1:] for worker in behind})
            time.sleep(0.01)

    def finish(self):
        """Returns the new items that no worker won."""
        self.wait_for_progress()
        for worker in self.workers:
            worker.enough.set()
        for worker in self.workers:
            worker.join()
            worker.process.stdin.close()
            assert worker.process.wait(30) == 0
        wins = collections.Counter(item for worker in self.workers for item in worker.won)
        assert OLD not in wins
        assert [item for item, count in wins.items() if count > 1] == []
        return {item for worker in self.workers for item in worker.new} - wins.keys()

    def assert_all_won_or_saved(self, served):
        """Only a redis-py pipeline throws away wins that it was sent, when it raises an error."""
        missed = self.finish()
        log = served.stop()
        assert missed <= set(saved(log, "unconfirmed"))
        assert [item for item in saved(log) if not item.startswith("redis-py-pipeline")] == []


class Relay:
    """Passes bytes between clients and a server, and can cut each connection at its next reply."""

    def __init__(self, server_port):
        self.server_port = server_port
        self.listener = socket.create_server((HOST, 0))
        self.port = self.listener.getsockname()[1]
        self.links = set()
        self.to_cut = set()
        at_test_end(self.listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_replies(self):
        self.to_cut = set(self.links)

    def disconnect(self):
        for server in list(self.links):
            server.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError), self.listener:
            while True:
                threading.Thread(target=self._relay, args=[self.listener.accept()[0]],
                                 daemon=True).start()

    def _relay(self, client):
        with contextlib.suppress(OSError), client, \
                socket.create_connection((HOST, self.server_port)) as server:
            self.links.add(server)
            try:
                while True:
                    source = select.select([client, server], [], [])[0][0]
                    if source is server and server in self.to_cut or not (
                            data := source.recv(1 << 16)):
                        break
                    (server if source is client else client).sendall(data)
            finally:
                self.links.remove(server)


def test_a_stall(serve, seen, fleet):
    server = fleet.server()
    served = serve(server.url(), default_timing=True)
    crew = Crew(seen, server.url("k"), served.port)
    # While writes are paused, a call reads that its items are new, and wins them 6 s later.
    server.call("CLIENT", "PAUSE", 6000, "WRITE")
    time.sleep(6)
    crew.wait_for_progress()
    server.freeze()
    time.sleep(6)
    server.thaw()
    crew.assert_all_won_or_saved(served)
    for worker in crew.workers:  # the server answered each before its library gave up
        assert worker.errors, worker.name
        assert all("timed out waiting for the store" in error for error in worker.errors)


def test_cut_replies_from_the_store(serve, seen, fleet):
    server = fleet.server()
    proxy = fleet.proxy(server)
    served = serve(proxy.url(query="path=plain"), default_timing=True)
    crew = Crew(seen, server.url("k"), served.port)
    for when in ["before", "during"] * 200:
        fault = proxy.cut(when, on="BITFIELD")
        wait_until(lambda: fault.fired, "the cut")
        time.sleep(0.03)
        spared = [worker.name for worker in crew.workers
                  if not any("was lost" in error for error in worker.errors)]
        if not spared:
            break
    assert spared == []
    crew.assert_all_won_or_saved(served)


def test_connections_that_are_cut_before_the_reply(serve, seen, fleet):
    server = fleet.server()
    served = serve(server.url(), default_timing=True)
    relay = Relay(served.port)
    crew = Crew(seen, server.url("k"), relay.port)
    for _ in range(3):
        server.call("CLIENT", "PAUSE", 30000, "WRITE")
        time.sleep(0.5)
        relay.disconnect()
        time.sleep(0.2)
        server.call("CLIENT", "UNPAUSE")
        crew.wait_for_progress()
    missed = crew.finish()
    log = served.stop()
    assert "no client could be told of" in log
    assert missed <= set(saved(log, "unconfirmed"))


def test_replies_that_are_cut_on_their_way(serve, seen, fleet):
    server = fleet.server()
    served = serve(server.url(), default_timing=True)
    relay = Relay(served.port)
    crew = Crew(seen, server.url("k"), relay.port)
    for _ in range(3):
        relay.cut_replies()
        crew.wait_for_progress()
    missed = crew.finish()
    # The server cannot tell this from how Jedis always closes. But Jedis sends nothing again by
    # itself, so its caller gets an exception for those items.
    raised = set().union(*(each.failed for each in crew.workers if each.library == "jedis"))
    assert raised and missed <= set(saved(served.stop())) | raised


def test_a_failed_master_under_sentinel(serve, seen, fleet):
    group = fleet.sentinel(down_after_ms=4000)
    served = serve(group.url(), default_timing=True)
    crew = Crew(seen, group.url("k"), served.port)
    group.first_master.wait_for_replicas()
    group.first_master.kill()
    crew.wait_for_progress()
    assert group.masters() == [group.replica]
    crew.assert_all_won_or_saved(served)


def test_a_failed_master_of_a_cluster(serve, seen, fleet):
    cluster = fleet.cluster(replicas=1, node_timeout_ms=3000)
    served = serve(cluster.url(), default_timing=True)
    crew = Crew(seen, cluster.url("k"), served.port)
    master = cluster.owner(keys.shards(cluster, "k")[-1])
    master.wait_for_replicas()
    master.kill()
    crew.wait_for_progress()
    cluster.wait_until_healthy()
    crew.assert_all_won_or_saved(served)
    assert all(worker.errors for worker in crew.workers if worker.mode != "add")
