"""The servers of each kind of history, and the faults that strike them."""
from dataclasses import dataclass

from history import faults
from support.stores import LOAD_MODULE

ALL_REPLICAS = 2**64 - 1


@dataclass
class Site:
    place: object
    faults: list
    proxy: object = None
    add_command: str = None  # what a small add sends through the proxy
    wait_replicas: int = 0

    def faults_for(self, kind):
        """If one master of a Cluster forgets a new layer, the filter is broken, and says so."""
        return [fault for fault in self.faults
                if kind.endswith("fixed") or fault is not faults.promote_a_stale_replica
                ] + [faults.kill_a_folder, faults.stall_a_folder] * kind.startswith("mirrored")


def one_server(fleet, options, harms):
    server = fleet.server(*options)
    return Site(server, [*harms, faults.cut_replies, faults.fail_after_writing],
                fleet.proxy(server), "SEEN.ADD" if LOAD_MODULE in options else "BITFIELD")


def durable(fleet, *options):
    return one_server(fleet, ("appendonly yes", "appendfsync always", *options),
                      [faults.kill, faults.kill, faults.freeze])


def snapshots(fleet, *options):
    return one_server(fleet, options, [faults.restore_a_snapshot, faults.restore_a_snapshot,
                                       faults.drop_connections])


def cluster(fleet, *options):
    return Site(fleet.cluster(*options, replicas=1),
                [faults.reshard, faults.hand_over, faults.promote_a_stale_replica, faults.freeze,
                 faults.drop_connections])


def sentinel(fleet, *options):
    return Site(fleet.sentinel(*options, replicas=2, down_after_ms=30_000),
                [faults.fail_over, faults.drop_connections], wait_replicas=ALL_REPLICAS)


SITES = {site.__name__: site for site in (durable, snapshots, cluster, sentinel)}
PATHS = {"plain": (), "module": (LOAD_MODULE,)}
