"""What the soak does to its Cluster. Each step leaves it whole, with a replica for each master."""
import random

import redis

from support.process import wait_until


def slot_map(node):
    return sorted((first, last, master[1])
                  for first, last, master, *_ in node.call("CLUSTER", "SLOTS"))


def is_settled(cluster):
    try:
        masters = cluster.masters()
        maps = [slot_map(node) for node in cluster.nodes]
    except redis.BusyLoadingError:  # a replica is catching up
        return False
    return (all(each == maps[0] for each in maps)
            and {port for _, _, port in maps[0]} == {master.port for master in masters}
            and all(node.info("replication").get("master_link_status") == "up"
                    for node in cluster.nodes if node not in masters))


def settle(cluster):
    wait_until(lambda: is_settled(cluster), "the Cluster to settle", timeout=60)
    cluster.wait_until_healthy()


def move_a_slot(cluster):
    """Leases share their root's slot, which would otherwise be chosen most of the time."""
    masters = cluster.masters()
    keys = [key for master in masters for key in master.call("KEYS", "seen:*")
            if b":lease:" not in key]
    key = random.choice(keys)
    masters.remove(cluster.owner(key))
    cluster.move_slot(key, random.choice(masters))
    settle(cluster)


def master_and_replica(cluster, pair):
    return sorted(cluster.nodes[pair::3], key=lambda node: not node.is_master())


def crash_a_master(cluster):
    """Always of the first pair: the others run throughout, so that a leak in them adds up."""
    master, replica = master_and_replica(cluster, 0)
    master.kill()
    wait_until(replica.is_master, "the failover", timeout=60)
    master.start()
    settle(cluster)


def hand_over(cluster):
    master, replica = master_and_replica(cluster, random.choice((1, 2)))
    replica.call("CLUSTER", "FAILOVER")
    wait_until(lambda: not master.is_master(), "the hand-over")
    settle(cluster)
