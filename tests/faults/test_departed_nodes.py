"""A node that has left a Cluster is left alone: its address may be another's by now."""
import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import keys
from support.library import NEW, OLD, SHORT_MS, Handle, items
from support.process import at_test_end, wait_until
from support.servers import HOST

BATCH = items(300)


def listen_on(port):
    """Hangs up on each caller, and lists it in the list returned."""
    listener, callers = socket.create_server((HOST, port)), []

    def accept():
        with contextlib.suppress(OSError), listener:
            while True:
                connection, caller = listener.accept()
                callers.append(caller)
                connection.close()
    threading.Thread(target=accept, daemon=True).start()
    at_test_end(listener.shutdown, socket.SHUT_RDWR)
    return callers


def slots_of(node, view):
    return [slot for first, last, master, *_ in view.call("CLUSTER", "SLOTS")
            if master[1] == node.port for slot in range(first, last + 1)]


def drain(cluster, leaver, heir):
    for key in leaver.call("KEYS", "*"):
        if leaver.call("KEYS", key):  # it may have gone with another key's slot
            cluster.move_slot(key, heir)
    # The other slots are empty, so the heir can claim them all at once.
    claim = heir.client.pipeline()
    for slot in slots_of(leaver, heir):
        claim.execute_command("CLUSTER", "SETSLOT", slot, "NODE", cluster.ids[heir])
    claim.execute_command("CLUSTER", "BUMPEPOCH").execute()
    wait_until(lambda: not any(slots_of(leaver, view) for view in cluster.nodes),
               "the nodes to agree")


def trouble(masters, worker, item):
    """Kills the connection of an add, and waits until the worker has asked who has what."""
    def questions():
        return sum(node.calls()["CLUSTER"] for node in masters)
    before = questions()
    # An idle connection would be replaced quietly, so the add is held until the kill.
    for node in masters:
        node.call("CLIENT", "PAUSE", 30_000, "WRITE")
    with ThreadPoolExecutor() as threads:
        add = threads.submit(worker.attempt, "add", [item])
        wait_until(lambda: any(node.info()["blocked_clients"] for node in masters), "the add")
        for node in masters:
            node.call("CLIENT", "KILL", "TYPE", "normal")
            node.call("CLIENT", "UNPAUSE")
        add.result()

    def has_asked():
        assert worker.check(BATCH) == OLD * len(BATCH)
        return questions() > before
    wait_until(has_asked, "the worker to ask for the topology")


@pytest.mark.parametrize("known_by", ["discovery", "address"])
def test_a_departed_node_is_not_asked_while_the_masters_answer(fleet, name, known_by):
    cluster = fleet.cluster()
    *stayers, leaver = cluster.nodes
    entry = leaver if known_by == "address" else stayers[0]
    worker = Handle().create(entry.url(name, "path=plain"), 2_000_000)
    assert worker.add(BATCH) == NEW * len(BATCH)
    assert keys.shards(leaver, name)

    drain(cluster, leaver, stayers[0])
    assert worker.check(BATCH) == OLD * len(BATCH)
    leaver.kill()
    cluster.nodes.remove(leaver)
    for node in stayers:
        node.call("CLUSTER", "FORGET", cluster.ids[leaver])
    trouble(stayers, worker, "first")  # from which it learns of the departure

    callers = listen_on(leaver.port)
    for item in items(6, "later"):  # twice round all three nodes
        trouble(stayers, worker, item)
    assert not callers


def test_a_listed_node_is_asked_when_the_masters_are_silent(fleet, name):
    cluster = fleet.cluster(replicas=1)
    masters, replicas = cluster.nodes[:3], cluster.nodes[3:]
    worker = Handle().create(replicas[0].url(name), 100_000, timeout_ms=SHORT_MS)
    assert worker.add(BATCH) == NEW * len(BATCH)
    for master in masters:
        master.wait_for_replicas()
        master.freeze()
    for replica in replicas:
        replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_until(lambda: worker.attempt("check", BATCH)[0] == OLD * len(BATCH), "the new masters")
