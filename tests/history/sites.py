"""The servers of each kind of history, and the faults that strike them."""
from dataclasses import dataclass

from history import faults
from support.stores import LOAD_MODULE

ALL_REPLICAS = 2**64 - 1
IN_A_CHECKPOINT = (faults.kill_in_a_checkpoint, faults.stall_in_a_checkpoint)


@dataclass
class Site:
    place: object
    faults: list
    proxy: object = None
    add_command: str = None  # what a small add sends through the proxy
    wait_replicas: int = 0
    mirror_faults: tuple = IN_A_CHECKPOINT  # these strike only a mirrored filter

    def faults_for(self, kind):
        """If one master of a Cluster forgets a new layer, the filter is broken, and says so."""
        if kind.startswith("mirrored"):
            return [*self.faults, *self.mirror_faults]
        return [fault for fault in self.faults
                if kind == "fixed" or fault is not faults.promote_a_stale_replica]


@dataclass
class Folder:
    """Stands in for the servers, for a filter in a file."""
    path: object

    def url(self, name, query=""):
        return f"{self.path / name}.seen"


def file_site(folder):
    """A worker that was frozen might hold the file's lock, so workers are only killed."""
    return Site(Folder(folder), [], mirror_faults=4 * (faults.kill_in_a_checkpoint,))


def one_server(fleet, options, harms, *mirror_harms):
    server = fleet.server(*options)
    return Site(server, [*harms, faults.cut_replies, faults.fail_after_writing],
                fleet.proxy(server), "SEEN.ADD" if LOAD_MODULE in options else "BITFIELD",
                mirror_faults=(*IN_A_CHECKPOINT, *mirror_harms))


def durable(fleet, *options):
    return one_server(fleet, ("appendonly yes", "appendfsync always", *options),
                      [faults.kill, faults.kill, faults.freeze, faults.lose_a_queue_key])


def snapshots(fleet, *options):
    return one_server(fleet, options, [faults.restore_a_snapshot, faults.restore_a_snapshot,
                                       faults.drop_connections],
                      faults.restore_a_snapshot_behind_a_sleeper)


def cluster(fleet, *options):
    return Site(fleet.cluster(*options, replicas=1),
                [faults.reshard, faults.hand_over, faults.promote_a_stale_replica, faults.freeze,
                 faults.drop_connections, faults.migrate_a_partition_slowly,
                 faults.lose_a_queue_key],
                mirror_faults=(*IN_A_CHECKPOINT, faults.roll_back_sectors))


def sentinel(fleet, *options):
    return Site(fleet.sentinel(*options, replicas=2, down_after_ms=30_000),
                [faults.fail_over, faults.drop_connections], wait_replicas=ALL_REPLICAS)


SITES = {site.__name__: site for site in (durable, snapshots, cluster, sentinel)}
PATHS = {"plain": (), "module": (LOAD_MODULE,)}
