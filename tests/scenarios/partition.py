"""Workers and servers on separate hosts, through a partition that strands a master and a worker.

It needs root, iproute2 and nftables. $SEEN_SERVER picks the server.

    python3 -m pytest -s tests/scenarios/partition.py
"""
import collections
import contextlib
import threading
import time

import pytest
import redis

from network import HostedSentinel, HostedServer, Network
from support.command import EXACT, saved, send
from support.process import Command, run, start, wait_until
from support.topologies import Cluster

DETECTION_MS = 2000
TIMEOUT_S = 2
DURABLY = ("--wait-replicas", 1, "--timeout", TIMEOUT_S)
TICK_S = 0.02


def launch_server(fleet, server):
    fleet.members.append(server)
    return server.start()


def cluster(fleet, network):
    """Returns the address, the master to strand, and its two replicas."""
    nodes = [launch_server(fleet, HostedServer(
        network, network.host(), "cluster-enabled yes", f"cluster-node-timeout {DETECTION_MS}"))
        for _ in range(7)]
    return Cluster(nodes, masters=3).url("crawl"), nodes[0], [nodes[3], nodes[6]]


def sentinel(fleet, network):
    """The same. Each host has a sentinel, and the address names the stranded one first."""
    master = launch_server(fleet, HostedServer(network, network.host()))
    where = f"{master.host.address} {master.port}"
    replicas = [launch_server(fleet, HostedServer(network, network.host(), f"replicaof {where}"))
                for _ in range(2)]
    master.wait_for_replicas(2)
    watchers = [launch_server(fleet, HostedSentinel(
        network, server.host, f"sentinel monitor main {where} 2",
        f"sentinel down-after-milliseconds main {DETECTION_MS}",
        "sentinel failover-timeout main 5000")) for server in (master, *replicas)]

    def knows_all(watcher):
        view = watcher.client.sentinel_master("main")
        return view["num-slaves"] == view["num-other-sentinels"] == 2
    wait_until(lambda: all(map(knows_all, watchers)), "the sentinels to meet")
    endpoints = ",".join(watcher.endpoint for watcher in watchers)
    return f"redis+sentinel://{endpoints}/main#crawl", master, replicas


class Worker:
    """`seen dedup` on its own host. It hears items of its own, and some that all hear at once."""

    def __init__(self, host, address, folder):
        self.host = host
        self.command = [*host.enter, Command.path]
        self.heard = set()
        self.output = folder / f"{host.address}.out"
        self.log = folder / f"{host.address}.log"
        with self.output.open("wb") as output, self.log.open("wb") as log:
            self.process = start([*self.command, "dedup", address, *DURABLY, "--retry-for", "2m"],
                                 cwd=folder, stdout=output, stderr=log)
        self._stop = threading.Event()
        threading.Thread(target=self._feed, daemon=True).start()

    def _feed(self):
        # A run that fails closes the pipe from under this thread.
        with contextlib.suppress(BrokenPipeError, ValueError), self.process.stdin:
            while not self._stop.wait(TICK_S - time.monotonic() % TICK_S):
                tick = int(time.monotonic() / TICK_S)
                lines = [f"{source}-{tick}-{number}"
                         for source in ("all", self.host.address) for number in range(10)]
                self.heard.update(lines)
                send(self.process, *lines)

    def printed(self):
        return self.output.read_text().splitlines()

    def unknown(self):
        return saved(self.log.read_text(), "(?:unanswered|skipped)")

    def wait_for_progress(self):
        goal = self.output.stat().st_size + 20_000

        def reached():
            assert self.process.poll() is None, self.log.read_text()
            return self.output.stat().st_size >= goal
        wait_until(reached, f"the worker on {self.host.address} to carry on", timeout=40)

    def finish(self):
        self._stop.set()
        status = self.process.wait(30)
        assert status == (3 if self.unknown() else 0), self.log.read_text()


def has_role(server, role):
    """Sentinel closes a server's connections as it changes its role."""
    with contextlib.suppress(redis.ConnectionError):
        return server.call("ROLE")[0] == role


def assert_guarantees(workers, address):
    heard = set().union(*(worker.heard for worker in workers))
    unknown = set().union(*(worker.unknown() for worker in workers))
    wins = collections.Counter(line for worker in workers for line in worker.printed())
    print(f"\n{len(heard)} items: {len(wins)} printed, {len(unknown)} saved as unknown")
    won_twice = [item for item, count in wins.items() if count > 1]
    dropped = heard - unknown - set(wins)
    forgotten = run([*workers[-1].command, "check", "--absent", address],
                    input=wins, status=None)
    assert (len(won_twice), len(dropped), len(forgotten.lines)) == (0, 0, 0)
    assert forgotten.returncode == 1, forgotten.err
    assert heard >= set(wins)


@pytest.mark.parametrize("topology", [cluster, sentinel])
def test_a_master_and_a_worker_are_stranded(fleet, tmp_path, topology):
    network = Network()
    address, master, replicas = topology(fleet, network)
    master.wait_for_replicas(2)
    run([*master.host.enter, Command.path, "create", address, *EXACT])
    workers = [Worker(network.host(), address, tmp_path) for _ in range(3)]
    stranded, *others = workers
    for worker in workers:
        worker.wait_for_progress()

    # It begins between a read and a write, so the master has writes that no replica will get.
    for replica in replicas:
        replica.host.fail_at_a_large_packet(master.host)
    wait_until(lambda: all(replica.host.has_failed() for replica in replicas), "a write")
    network.strand(master.host, stranded.host)
    impatient = run([*stranded.command, "dedup", address, *DURABLY, "--retry-for", 0],
                    input=["late"], cwd=tmp_path, status=4, timeout=4 * TIMEOUT_S)
    assert not impatient.lines
    wait_until(lambda: any(has_role(each, b"master") for each in replicas), "the failover")
    for worker in others:
        worker.wait_for_progress()
    assert master.is_master(), "the partition leaks"

    network.heal()
    wait_until(lambda: has_role(master, b"slave"), "the old master to step down")
    for worker in workers:
        worker.wait_for_progress()
    for worker in workers:
        worker.finish()
    assert_guarantees(workers, address)
