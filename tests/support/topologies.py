"""Groups of servers, and the Fleet that starts and stops all of them."""
import redis
from redis.crc import key_slot

from support.process import as_bytes, wait_until
from support.proxy import Proxy
from support.servers import HOST, Nutcracker, Server, make_url

SLOTS = 16384


def alive(servers):
    return [each for each in servers if each.process.poll() is None]


class Cluster:
    """`nodes` holds the first masters, then their replicas in that order."""

    def __init__(self, nodes, masters):
        self.nodes = nodes
        self.ids = {node: node.call("CLUSTER", "MYID") for node in nodes}
        for index, node in enumerate(nodes):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(nodes[:masters]):
            node.call("CLUSTER", "ADDSLOTS", *range(
                index * SLOTS // masters, (index + 1) * SLOTS // masters))
        for index, node in enumerate(nodes):
            for other in nodes[:index]:
                node.call("CLUSTER", "MEET", HOST, other.port)
        self._wait_for_views(lambda view: all(
            node_id in view for node_id in self.ids.values()))
        # A Cluster that does not require full coverage is "ok" before that.
        wait_until(lambda: all(b"cluster_slots_assigned:%d" % SLOTS in node.call("CLUSTER", "INFO")
                               for node in nodes), "every node to know every slot")
        pairs = list(zip(nodes[masters:], nodes[:masters] * len(nodes)))
        for replica, master in pairs:
            replica.call("CLUSTER", "REPLICATE", self.ids[master])
            for other in set(nodes) - {replica}:  # gossip would take seconds to tell them
                replica.call("CLUSTER", "MEET", HOST, other.port)
        self._wait_for_views(lambda view: view.count(b"slave") == len(pairs)
                             and b"handshake" not in view)
        for _, master in pairs:
            master.wait_for_replicas(len(pairs) // masters)
        self.wait_until_healthy()

    def _wait_for_views(self, holds):
        wait_until(lambda: all(holds(node.call("CLUSTER", "NODES"))
                               for node in self.nodes), "the nodes to agree")

    def wait_until_healthy(self):
        wait_until(lambda: all(
            b"cluster_state:ok" in node.call("CLUSTER", "INFO")
            for node in alive(self.nodes)), "the Cluster to be up")

    def url(self, *args, **parts):
        return self.nodes[0].url(*args, **parts)

    def masters(self):
        return [node for node in alive(self.nodes) if node.is_master()]

    def owner(self, key):
        """The master of the key's slot."""
        slot = key_slot(as_bytes(key))
        ranges = alive(self.nodes)[0].call("CLUSTER", "SLOTS")
        port = next(master[1] for first, last, master, *_ in ranges
                    if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def has_replaced(self, master):
        """Whether another node has taken over all its slots. It may be frozen."""
        other = next(node for node in self.nodes if node is not master)
        return all(owner[1] != master.port for _, _, owner, *_ in other.call("CLUSTER", "SLOTS"))

    def url_without(self, master):
        return next(node for node in self.nodes if node is not master).url()

    def move_slot(self, key, target, pause=lambda: None):
        """Migrates the key's slot, calling `pause` at each stage."""
        slot, source = key_slot(as_bytes(key)), self.owner(key)
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", self.ids[source])
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", self.ids[target])
        pause()
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.call("MIGRATE", HOST, target.port, keys[0], 0, 20000)
            pause()
        others = [n for n in self.masters() if n not in (target, source)]
        for node in (target, source, *others):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", self.ids[target])


class SentinelServer(Server):
    defaults = ()
    arguments = ("--sentinel",)

    def peer_auth(self, password):
        return []


class Sentinel:
    """One sentinel that watches `servers`: `first_master`, `replica`, and any more replicas."""

    service = "main"

    def __init__(self, sentinel, first_master, *replicas):
        self.sentinel = sentinel
        self.first_master = first_master
        self.replica = replicas[0]
        self.servers = [first_master, *replicas]
        wait_until(self._knows_replicas, "Sentinel to find the replicas")

    def _knows_replicas(self):
        replicas = self.sentinel.client.sentinel_slaves(self.service)
        return sum(each["master-link-status"] == "ok" for each in replicas) == len(self.servers) - 1

    def _ask_for_failover(self):
        try:
            return self.sentinel.call("SENTINEL", "FAILOVER", self.service)
        except redis.ResponseError:
            return False

    def fail_over(self):
        """Returns the new master, once Sentinel names it. The old one stays a master for 10 s."""
        old = self.masters()
        wait_until(self._ask_for_failover, "a failover to start")
        wait_until(lambda: self.masters() != old, "the failover")
        return self.masters()[0]

    def url(self, name=None, query="", auth="", db=None):
        scheme = "rediss+sentinel" if self.sentinel.tls else "redis+sentinel"
        place = f"{self.sentinel.endpoint}/{self.service}"
        return make_url(scheme, place, name, query, auth, db)

    def masters(self):
        _, port = self.sentinel.call(
            "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)
        return [each for each in self.servers if each.port == int(port)]

    def owner(self, key):
        return self.masters()[0]

    def has_replaced(self, master):
        return master not in self.masters()

    def url_without(self, master):
        return self.url()


class Fleet:
    """Starts servers, and stops them all on leaving its `with` block.

    `options` are lines of redis.conf; `access` is `password=` and `tls=`.
    """

    def __init__(self):
        self.members = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for member in reversed(self.members):
            member.close()

    def _start(self, member):
        self.members.append(member)
        return member.start()

    def server(self, *options, **access):
        return self._start(Server(*options, **access))

    def replica(self, master, *options):
        """Returns once it is in step with `master`."""
        replica = self.server(f"replicaof {HOST} {master.port}", *options,
                              password=master.password, tls=master.tls)
        wait_until(lambda: replica.info()["master_link_status"] == "up",
                   "the replica to sync")
        master.wait_for_replicas(master.info()["connected_slaves"])
        return replica

    def cluster(self, *options, masters=3, replicas=0, node_timeout_ms=15000,
                **access):
        """`replicas` is for each master. Failover wants a short time-out."""
        nodes = [self.server("cluster-enabled yes",
                             f"cluster-node-timeout {node_timeout_ms}",
                             "cluster-replica-validity-factor 0",
                             *options, **access)
                 for _ in range(masters * (1 + replicas))]
        return Cluster(nodes, masters)

    def sentinel(self, *options, sentinel_password=None, down_after_ms=1000,
                 failover_timeout_ms=3000, replicas=1, **access):
        master = self.server(*options, **access)
        followers = [self.replica(master, *options) for _ in range(replicas)]
        name = Sentinel.service
        lines = [f"sentinel monitor {name} {HOST} {master.port} 1",
                 f"sentinel down-after-milliseconds {name} {down_after_ms}",
                 f"sentinel failover-timeout {name} {failover_timeout_ms}"]
        if master.password:
            lines.append(f'sentinel auth-pass {name} "{master.password}"')
        watcher = self._start(SentinelServer(
            *lines, password=sentinel_password, tls=master.tls))
        return Sentinel(watcher, master, *followers)

    def nutcracker(self, *backends):
        return self._start(Nutcracker(*backends))

    def proxy(self, server, kind=Proxy):
        return self._start(kind(server))
