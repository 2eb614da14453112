"""Each fault takes a Run, and leaves its servers whole again.

One that loses data returns two times: all writes before the first were kept, and so were all after
the second. The others excuse nothing but unknown answers.
"""
import random
import signal
from time import monotonic_ns

from history.conductor import NAME
from history.records import NEVER, TIMEOUT_MS
from scenarios import upheaval
from support import keys
from support.proxy import CUTS
from support.servers import HOST


def busiest_master(run):
    """That of the log or of the last shard, which takes new items."""
    place = run.site.place
    return place.owner(keys.parameters(NAME) if run.mirrored else keys.shards(place, NAME)[-1])


def add_command(run):
    return "APPEND" if run.mirrored else run.site.add_command


def kill(run):
    server = run.site.place
    server.kill()
    server.start()


def freeze(run):
    """For less than the workers' time-out, and then for more."""
    server = busiest_master(run)
    for share in (0.1, 1.3):
        server.freeze()
        until = monotonic_ns() + share * TIMEOUT_MS * 1e6
        run.wait(lambda: monotonic_ns() > until, "the freeze to end")
        server.thaw()
        run.advance()


def drop_connections(run):
    for _ in range(5):
        run.hurry()
        busiest_master(run).call("CLIENT", "KILL", "TYPE", "normal")
        run.advance()


def cut_replies(run):
    """Of an add, of taking a lease, of changing one, and of the queue's scripts."""
    for when in CUTS:
        cuts = [run.site.proxy.cut(when, on=command, skip=random.randrange(most + 1))
                for command, most in ((add_command(run), 9), ("SET", 9), ("EXEC", 0),
                                      ("EVALSHA", 3))]
        run.wait(lambda: all(cut.fired for cut in cuts), f"the cuts at {when!r}")


def fail_after_writing(run):
    """As Envoy does: the write has run, and its reply is an error."""
    # After one, a worker leaves the module alone for some seconds.
    for command in [add_command(run)] + 3 * ["APPEND" if run.mirrored else "BITFIELD"]:
        error = run.site.proxy.corrupt(lambda _: b"-upstream failure\r\n", on=command)
        run.advance()
        run.wait(lambda: error.fired, f"an error to {command}")


def kill_a_folder(run):
    run.replace(run.trap(signal.SIGKILL))


def stall_a_folder(run):
    """Another worker joins meanwhile. It wakes when all the log that it knew has been deleted."""
    number = run.trap(signal.SIGSTOP)
    known = set(keys.segments(run.site.place, NAME))
    run.recruit()
    run.hurry_until(lambda: known.isdisjoint(keys.segments(run.site.place, NAME)),
                    "the checkpoints")
    run.resume(number)


def restore_a_snapshot(run):
    server = run.site.place
    lost_from = monotonic_ns()
    server.call("SAVE")
    run.advance()
    server.kill()
    lost_at = monotonic_ns()
    server.start()
    return lost_from, lost_at


def reshard(run):
    """Moves the slot of the leases, that of the last shard, and one of the queue."""
    cluster = run.site.place
    entries = run.wait(lambda: keys.queue(cluster, NAME, "entries"), "an entry")
    for key in (keys.parameters(NAME), keys.shards(cluster, NAME)[-1], entries[0]):
        others = [each for each in cluster.masters() if each is not cluster.owner(key)]
        cluster.move_slot(key, random.choice(others), pause=run.hurry)
        upheaval.settle(cluster)


def replica_of(run, master):
    return next(node for node in run.site.place.nodes
                if node.info("replication").get("master_port") == master.port)


def hand_over(run):
    master = busiest_master(run)
    replica = replica_of(run, master)
    again_at = 0

    def has_stepped_down():
        nonlocal again_at
        if monotonic_ns() > again_at and not replica.is_master():
            replica.call("CLUSTER", "FAILOVER")
            again_at = monotonic_ns() + 6e9  # a replica gives up after 5 s
        return not master.is_master()
    run.wait(has_stepped_down, "the hand-over")
    upheaval.settle(run.site.place)


def promote_a_stale_replica(run):
    master = busiest_master(run)
    replica = replica_of(run, master)
    lost_from = monotonic_ns()
    master.wait_for_replicas()
    replica.call("CONFIG", "SET", "masterauth", "wrong")
    replica.call("CLIENT", "KILL", "TYPE", "master")
    run.advance()
    master.kill()
    lost_at = monotonic_ns()
    replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
    replica.call("CONFIG", "SET", "masterauth", "")
    master.start()
    upheaval.settle(run.site.place)
    return lost_from, lost_at


def fail_over(run):
    """Through Sentinel. The old master stays up, and the workers must leave it by themselves."""
    group = run.site.place
    old = group.masters()[0]
    began = monotonic_ns()
    new = group.fail_over()
    run.advance()
    # Sentinel would take another 10 s to say so.
    old.call("REPLICAOF", HOST, new.port)
    new.wait_for_replicas(len(group.servers) - 1)
    # No acknowledged write is lost. But a check may have met another, and then reports a rollback.
    return NEVER, began
