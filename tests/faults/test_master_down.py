"""While one master of a Cluster is down, the others' items get true answers."""
import re

import pytest

from support import keys
from support.command import EXACT, QUICK, finish, hashes, read_until, saved, send
from support.library import NEW, OLD, SHORT_MS, SKIPPED, Handle, Status, having, items
from support.process import wait_until


@pytest.fixture
def ring(fleet):
    return fleet.cluster("cluster-require-full-coverage no")


def without_the_root(ring):
    return next(node for node in ring.nodes if node != ring.owner(keys.parameters("default")))


@pytest.mark.parametrize("verb", ["add", "check", "claim"])
@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_the_library_answers_for_the_live_masters(ring, fault, verb):
    worker = Handle().create(ring.url(), 1_000_000, timeout_ms=SHORT_MS, fail_fast=True)
    old, new = items(600), items(600, "new")
    worker.add(old)
    getattr(without_the_root(ring), fault)()
    answers, error = worker.attempt(verb, old + new, lease_ms=60_000)
    assert error.status == Status.UNAVAILABLE
    assert set(answers[:600]) == {OLD, SKIPPED} and set(answers[600:]) == {NEW, SKIPPED}
    assert 600 < len(having(SKIPPED, old + new, answers)) * 2 < 1000


def test_a_master_that_is_back_is_used_again(ring):
    worker = Handle().create(ring.url(), 1_000_000, timeout_ms=SHORT_MS, fail_fast=True)
    without = without_the_root(ring)
    without.freeze()
    assert worker.attempt("check", items(100))[1]
    without.thaw()
    wait_until(lambda: worker.attempt("check", items(100))[0] == NEW * 100, "every answer")


@pytest.mark.parametrize("holds_root", [False, True])
def test_the_command_guesses_only_for_the_dead_master(ring, seen, holds_root):
    seen("create", ring.url(), *EXACT)
    child = seen.start("dedup", ring.url(), "--on-error", "seen", *QUICK)
    send(child, "first")
    read_until(child.stdout, "first\n")
    (ring.owner(keys.parameters("default")) if holds_root else without_the_root(ring)).kill()
    send(child, *hashes(1500))
    status, printed, error = finish(child)
    guessed = int(re.search(r"guessed ([\d,]+)", error)[1].replace(",", ""))
    assert (status, len(printed) + guessed) == (3, 1500)
    assert 300 < guessed < 700


def test_a_worker_that_gives_up_puts_back_what_it_has_not_started(ring, seen):
    seen("offer", ring.url(), "--create", input=hashes(60))
    down = without_the_root(ring)
    address = ring.owner(keys.parameters("default")).url()
    down.freeze()
    result = seen("run", address, "--queue", "-j", 50, *QUICK, "--", "echo", status=4)
    assert result.lines == []
    down.thaw()
    assert [key for key in keys.every(ring, "default")
            if key.endswith(":running") and ring.owner(key) is not down] == []


def gated_worker(ring, seen, *options):
    """Its first 20 jobs are running, and wait for a file."""
    seen("offer", ring.url(), "--create", *EXACT, input=hashes(20))
    child = seen.start("run", ring.url(), "--queue", "--drain", "-j", 20, *QUICK,
                       *options, "--", "sh", "-c",
                       'echo "$1" >>log; until [ -e gate -o -e "$1" ]; do sleep 0.05; done', "sh")
    wait_until(lambda: len(started(seen)) == 20)
    return child


def started(seen):
    log = seen.folder / "log"
    return log.read_text().split() if log.exists() else []


def test_a_worker_serves_the_live_masters_while_it_waits_for_the_dead_one(ring, seen):
    child = gated_worker(ring, seen, "--retry-for", "1m")
    seen("offer", ring.url(), input=hashes(300))
    down = without_the_root(ring)
    down.freeze()
    (seen.folder / "gate").touch()
    wait_until(lambda: len(started(seen)) > 60, "more jobs", timeout=15)
    down.thaw()
    # A take that met the frozen master may leave leases there, which --drain would wait for.
    read_until(child.stderr, "the store is back")
    wait_until(lambda: len(started(seen)) >= 280)
    child.terminate()
    assert "waiting up to" not in finish(child)[2]
    assert len(set(started(seen))) == len(started(seen))
    seen("check", ring.url(), input=hashes(20))


def test_work_on_the_live_masters_does_not_prolong_the_wait(ring, seen):
    child = gated_worker(ring, seen, "--retry-for", "2s", "--lease", "600ms")
    without_the_root(ring).kill()
    status, _, error = finish(child)
    assert status == 4 and error.count("waiting up to") == 1 and "is back" not in error


def test_a_signal_puts_back_the_tasks_of_the_live_masters(ring, seen):
    child = gated_worker(ring, seen, "--retry-for", "1m")
    down = without_the_root(ring)
    live = [(ring.owner(key), key) for key in keys.every(ring, "default")
            if key.endswith(":running") and ring.owner(key) is not down]
    down.kill()
    for key in hashes(20)[:8]:
        (seen.folder / key).touch()
    read_until(child.stderr, "waiting up to")
    child.terminate()
    unrecorded = saved(finish(child)[2], "unrecorded")
    assert sum(node.call("ZCARD", key) for node, key in live) <= len(unrecorded)


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
def test_a_waiting_worker_follows_a_failover(fleet, seen, kind):
    group = fleet.sentinel() if kind == "sentinel" else fleet.cluster(replicas=1,
                                                                      node_timeout_ms=1000)
    child = gated_worker(group, seen, "--retry-for", "1m", "--lease", "6s", "--backoff", "1ms")
    master = group.masters()[-1]
    master.wait_for_replicas()
    master.kill()
    (seen.folder / "gate").touch()
    status, _, error = finish(child)
    assert status == 0 and "20 done" in error
    assert sorted(started(seen)) == sorted(hashes(20))
    seen("check", group.url(), input=hashes(20))
