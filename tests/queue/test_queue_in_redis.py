"""What the queue costs in Redis, and how it meets a server's troubles."""
import re

import pytest

from support import keys, pages
from support.command import hashes
from support.library import NEW, OLD, YOURS, Status, assert_works, fails, items
from support.process import wait_until
from support.stores import MINIMAL_USER
from support.tasks import Worker


def test_an_entry_with_a_line_of_60_bytes_takes_at_most_350(fleet):
    server = fleet.server()
    worker = Worker().create(server.url(), type=2)
    worker.offer(hashes(200, 10**6))
    before = server.info()["used_memory"]
    batch = hashes(33_000)  # just past a doubling of the tables
    for at in range(0, len(batch), 1000):
        part = batch[at:at + 1000]
        worker.offer(part, [f"{each} 203.0.113.255:6881\n"[:60] for each in part])
    worker.close()
    wait_until(lambda: (server.info()["used_memory"] - before) / len(batch) <= 350, timeout=10)


def test_offering_a_seen_item_sends_what_a_check_does(proxy, name):
    worker = Worker().create(proxy.url(name, "path=plain"))
    worker.offer(["other"])
    worker.add(["seen"])
    sent = []
    for call in (worker.check, worker.offer):
        proxy.reset_counts()
        assert call(["seen"]) == OLD
        sent.append(proxy.commands)
    assert sent[0] == sent[1]


def test_counting_an_empty_queue_does_not_ask_for_the_servers_memory(fleet):
    """Idle workers and each scrape of the metrics do this again and again."""
    server = fleet.server()
    worker = Worker().create(server.url())
    worker.depths()
    before = server.calls()["INFO"]
    for _ in range(20):
        assert worker.depths() == (0,) * 6
    assert server.calls()["INFO"] - before < 10


def test_a_copy_that_cannot_fit_is_refused_before_its_queue_is_written(fleet, tmp_path):
    server = fleet.server("maxmemory 20mb")
    worker = Worker().create(tmp_path / "large", capacity=5_000_000)
    worker.offer(items(100))
    with fails(Status.FULL, naming="does not fit"):
        worker.copy(server.url())
    assert server.calls()["ZADD"] == 0


def test_it_is_spread_over_the_masters_and_follows_a_slot(fleet):
    cluster = fleet.cluster()
    worker = Worker().create(cluster.url())
    worker.offer(items(3000))
    due = keys.queue(cluster, "default", "waiting")
    for node in cluster.nodes:
        assert sum(node.call("ZCARD", key) for key in due if cluster.owner(key) is node) > 700
    cluster.move_slot(due[0], next(n for n in cluster.nodes if n is not cluster.owner(due[0])))
    assert len(worker.take(4000)) == 3000


def test_it_follows_a_failover(fleet):
    group = fleet.sentinel()
    worker = Worker().create(group.url())
    worker.offer(["a", "b"])
    held = worker.take()
    group.first_master.wait_for_replicas()
    group.first_master.kill()
    wait_until(lambda: group.masters() == [group.replica], "the failover")
    assert worker.end("done", held + worker.take()) == NEW * 2


def test_a_full_server_can_be_drained(fleet):
    server = fleet.server()
    worker = Worker().create(server.url())
    batch = items(20_000)
    worker.offer(batch)
    server.call("CONFIG", "SET", "maxmemory", server.info()["used_memory"] - 1_000_000)
    with fails(Status.FULL, naming="out of memory"):
        worker.offer(["more"])
    answers = ""
    while tasks := worker.take(200):
        assert worker.end("extend", tasks) == YOURS * len(tasks)
        answers += worker.end("done", tasks)
    assert set(answers) == {YOURS, NEW} and len(answers) == len(batch)
    wait_until(lambda: not worker.take() and worker.depths() == (0,) * 6, "the rest")
    assert worker.check(batch) == OLD * len(batch)


@pytest.mark.parametrize("options, auth", [
    ((MINIMAL_USER,), "crawler:pw"),
    (('rename-command EVAL ""', 'rename-command EVALSHA ""'), "")], ids=["acl", "renamed"])
def test_without_scripts_only_the_queue_is_refused(fleet, options, auth, tmp_path):
    address = fleet.server(*options).url(auth=auth)
    worker = Worker().create(address)
    with fails(Status.UNSUPPORTED, naming="needs Lua scripts"):
        worker.offer(["a"])
    assert_works(worker)
    worker.copy(tmp_path / "backup")
    worker.clear()
    Worker().drop(address)


def test_the_documented_permissions_suffice(fleet):
    more = re.search(r"add `(\+eval [^`]*)`", pages.read("docs/addresses.md"))[1]
    worker = Worker().create(fleet.server(f"{MINIMAL_USER} {more}").url(auth="crawler:pw"))
    worker.offer(["a", "b"])
    first, second = worker.take(2)
    assert worker.end("done", [first]) + worker.end("fail", [second], attempts=1) == NEW + YOURS
    assert worker.given_up() == ["b"]
    worker.clear()
    assert worker.given_up() == []
