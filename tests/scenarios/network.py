"""Hosts that are network namespaces on one bridge, with no route to anywhere else.

A namespace has no name and is held by a process, so it goes when the run does, however that ends.
"""
import contextlib
import os

from support.process import run, start, wait_until
from support.servers import HOST, Server
from support.topologies import SentinelServer

# More than the Cluster's gossip, or what a batch's reads replicate, and less than its writes.
LARGE_PACKET = 4000


class Namespace:
    def __init__(self):
        self.pid = start(["unshare", "--net", "sleep", "infinity"]).pid
        wait_until(self._is_apart, "a network namespace, which needs root", timeout=10)
        self.enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self.ip("link set lo up")

    def _is_apart(self):
        with contextlib.suppress(FileNotFoundError):
            return os.readlink(f"/proc/{self.pid}/ns/net") != os.readlink("/proc/self/ns/net")

    def ip(self, *commands):
        run([*self.enter, "ip", "-batch", "-"], input=commands)

    def nft(self, rules):
        run([*self.enter, "nft", "-f", "-"], input=[rules])


class Host(Namespace):
    def __init__(self, switch, number):
        super().__init__()
        self.address = f"10.77.0.{number}"
        switch.ip(f"link add port{number} type veth peer name eth0 netns {self.pid}",
                  f"link set port{number} master switch up")
        self.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")

    def fail_at_a_large_packet(self, sender):
        """From that packet on, nothing of the sender's arrives here."""
        self.nft("table ip partition { set failed { type ipv4_addr; flags dynamic; }; "
                 "chain failing { type filter hook input priority 0; "
                 f"ip saddr {sender.address} meta length > {LARGE_PACKET} "
                 "add @failed { ip saddr }; ip saddr @failed drop; }; }")

    def has_failed(self):
        return "elements" in run([*self.enter, "nft", "list set ip partition failed"]).out


class Network:
    def __init__(self):
        self.switch = Namespace()
        self.switch.ip("link add switch type bridge", "link set switch up")
        self.hosts = []
        self.servers = {}

    def host(self):
        self.hosts.append(Host(self.switch, len(self.hosts) + 1))
        return self.hosts[-1]

    def strand(self, *island):
        """Packets are dropped as they arrive, so that no sender hears of it."""
        for host in self.hosts:
            far_side = ", ".join(other.address for other in self.hosts
                                 if (other in island) != (host in island))
            host.nft("table ip partition { chain arriving { type filter hook input priority 0; "
                     f"ip saddr {{ {far_side} }} drop; }}; }}")

    def heal(self):
        for host in self.hosts:
            host.nft("delete table ip partition")


class HostedServer(Server):
    """Its Unix socket keeps it within the test's reach through any partition."""

    def __init__(self, network, host, *options):
        super().__init__(f"bind {host.address}", "protected-mode no", *options)
        self.network = network
        self.host = host
        self.endpoint = f"{host.address}:{self.port}"
        network.servers[self.port] = self

    def argv(self):
        return [*self.host.enter, *super().argv()]

    def call(self, *args):
        """Cluster introduces its nodes by port, as if all were on loopback."""
        if args[:3] == ("CLUSTER", "MEET", HOST):
            args = ("CLUSTER", "MEET", self.network.servers[args[3]].host.address, args[3])
        return super().call(*args)


class HostedSentinel(HostedServer, SentinelServer):
    pass
