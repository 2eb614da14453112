"""Each fault takes a Run, and leaves its servers whole again.

One that loses data returns the fields of a Fault from `lost_from` on, which history.h explains. The
others excuse nothing but unknown answers.
"""
import random
import re
import signal
from time import monotonic_ns

from history.conductor import NAME
from history.records import (BEFORE_FORGETTING, NEVER, ONE_MASTER, ONLY_SECTORS, QUEUE_KEY,
                             QUEUE_ENTRIES, TIMEOUT_MS)
from scenarios import upheaval
from support import keys
from support.library import Handle, Severity
from support.proxy import CUTS
from support.servers import HOST

LOSABLE_KEYS = (*keys.QUEUE_PARTS, "count")
OFFERS_FOR_EVERY_MASTER = 48  # they miss one of three masters once in 10^8 times


def busiest_master(run):
    """That of the log or of the last shard, which takes new items."""
    place = run.site.place
    return place.owner(keys.parameters(NAME) if run.mirrored else keys.shards(place, NAME)[-1])


def add_command(run):
    return "XADD" if run.mirrored else run.site.add_command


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
                                      *4 * [("EVALSHA", 9)])]
        run.wait(lambda: all(cut.fired for cut in cuts), f"the cuts at {when!r}")


def fail_after_writing(run):
    """As Envoy does: the write has run, and its reply is an error."""
    # After one, a worker leaves the module alone for some seconds.
    for command in [add_command(run)] + 3 * ["XADD" if run.mirrored else "BITFIELD"]:
        error = run.site.proxy.corrupt(lambda _: b"-upstream failure\r\n", on=command)
        run.advance()
        run.wait(lambda: error.fired, f"an error to {command}")


def log_entry(run, command, *ends):
    """The number of the first entry that XRANGE or XREVRANGE gives."""
    key, = (key for key in keys.every(run.site.place, NAME) if key.endswith(":log"))
    (entry_id, _), = run.site.place.owner(key).call(command, key, *ends, "COUNT", 1)
    return int(entry_id.partition(b"-")[2])


def outrun_the_log(run):
    """Returns once all the present log has been trimmed, and so every sector has been replaced."""
    last = log_entry(run, "XREVRANGE", "+", "-")
    run.hurry_until(lambda: log_entry(run, "XRANGE", "-", "+") > last + 1, "the checkpoints")


def kill_in_a_checkpoint(run):
    run.replace(run.trap(signal.SIGKILL))


def stall_in_a_checkpoint(run):
    """Another worker joins meanwhile. It wakes when all the log that it knew has been deleted."""
    number = run.trap(signal.SIGSTOP)
    run.recruit()
    outrun_the_log(run)
    run.resume(number)


def stall_in_a_forget(run):
    """The worker then sends its record, but cannot read the log up to it."""
    number = run.trap(signal.SIGSTOP, BEFORE_FORGETTING)
    outrun_the_log(run)
    run.resume(number)


def restore_a_snapshot(run):
    server = run.site.place
    lost_from = monotonic_ns()
    server.call("SAVE")
    run.visit()
    run.advance()
    server.kill()
    lost_at = monotonic_ns()
    server.start()
    return lost_from, lost_at


def restore_a_snapshot_behind_a_sleeper(run):
    """One worker heals late, when the others have forgotten items that it would put back."""
    server = run.site.place
    lost_from = monotonic_ns()
    server.call("SAVE")
    run.advance()
    run.await_forgets(1)
    run.suspend(1)
    server.kill()
    lost_at = monotonic_ns()
    server.start()
    run.await_forgets(3)
    run.resume(1)
    return lost_from, lost_at


def last_part(run):
    """The key of the last shard, or of a sector of a mirrored filter."""
    place = run.site.place
    if not run.mirrored:
        return keys.shards(place, NAME)[-1]
    return random.choice(run.hurry_until(
        lambda: [key for key in keys.every(place, NAME) if ":sector:" in key], "a checkpoint"))


def move_slot(cluster, key, pause):
    others = [each for each in cluster.masters() if each is not cluster.owner(key)]
    cluster.move_slot(key, random.choice(others), pause=pause)
    upheaval.settle(cluster)


def reshard(run):
    """Moves the slots of the leases and the log, and of a shard or a sector."""
    for key in (keys.parameters(NAME), last_part(run)):
        move_slot(run.site.place, key, run.hurry)


def migrate_a_partition_slowly(run):
    """Tasks must be taken after each key has moved. Once the partition is first split between two
    masters, the pause lasts until some call has failed too."""
    cluster = run.site.place
    state = random.choice(keys.queue(cluster, NAME, "state"))
    source = cluster.owner(state)

    def pause():
        if len(source.call("KEYS", state.removesuffix("state") + "*")) == len(keys.QUEUE_PARTS) - 1:
            run.await_failures(any)
        run.await_tasks(1)
    move_slot(cluster, state, pause)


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


def cut_off(replica):
    replica.call("CONFIG", "SET", "masterauth", "wrong")
    replica.call("CLIENT", "KILL", "TYPE", "master")


def roll_back_master(run, master):
    replica = replica_of(run, master)
    lost_from = monotonic_ns()
    master.wait_for_replicas()
    cut_off(replica)
    run.advance(offers=OFFERS_FOR_EVERY_MASTER)
    if run.mirrored:
        run.await_forgets(1)
        if random.randrange(2):  # so that the log and the sectors no longer meet
            outrun_the_log(run)
    master.kill()
    lost_at = monotonic_ns()
    replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
    replica.call("CONFIG", "SET", "masterauth", "")
    if run.mirrored:  # it loads while the others heal
        run.add_worker()
    master.start()
    upheaval.settle(run.site.place)
    if run.mirrored:
        # A sector that was rolled back may yet fall behind the log's start, until it is replaced.
        outrun_the_log(run)
    return lost_from, lost_at


def promote_a_stale_replica(run):
    """The sectors on the other masters are then ahead of the log."""
    return *roll_back_master(run, busiest_master(run)), ONE_MASTER


def roll_back_sectors(run):
    """They are then behind the log, which keeps every add."""
    others = [each for each in run.site.place.masters() if each is not busiest_master(run)]
    return *roll_back_master(run, random.choice(others)), ONLY_SECTORS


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


def fail_over_to_a_stale_replica(run):
    """Through Sentinel, with workers that wait for no replica. For a while there are two masters,
    so only the rules for offers hold."""
    group = run.site.place
    old = group.masters()[0]
    lost_from = monotonic_ns()
    old.wait_for_replicas()
    cut_off(group.replica)
    run.advance()
    lost_at = monotonic_ns()
    new = group.fail_over()
    run.advance()
    old.call("REPLICAOF", HOST, new.port)
    return lost_from, lost_at, ONE_MASTER


def repair_the_queue(doctor):
    """Returns how many entries the repair says are lost."""
    said, = (each.message for each in doctor.doctor(repair=True) if "was repaired" in each.message)
    count = re.search(r"(\d+) entries are lost", said)
    return int(count[1]) if count else 0


def lose_a_queue_key(run, part=None):
    """Deletes that one of LOSABLE_KEYS, and repairs the queue once the loss has been met. Only a
    worker that is starting needs the count of partitions, and in a Cluster few calls need any one
    partition."""
    place = run.site.place
    part = part or random.choice(LOSABLE_KEYS)
    choices = keys.queue(place, NAME, part) or [keys.partition_count(place, NAME)]
    key = random.choice(choices)
    with run.all_suspended():
        run.visit()
        server = place.owner(key)
        with server.client.pipeline() as transaction:
            size, _ = transaction.hlen(key).delete(key).execute(raise_on_error=False)
        lost_from = monotonic_ns() if len(choices) == 1 and part != "count" else NEVER
    if part != "count":
        run.await_failures()
    doctor = Handle().open(place.url(NAME))
    assert (Severity.BROKEN, "queue") in [finding[:2] for finding in doctor.doctor()]
    lost_at = monotonic_ns()
    lost_entries = repair_the_queue(doctor)
    doctor.close()
    # Each hash has one field that is not an entry.
    assert lost_entries == (size - 1 if part == "entries" else 0)
    extent = QUEUE_ENTRIES if part == "entries" else QUEUE_KEY
    return lost_from, lost_at, extent, lost_entries
