"""While one master of a Cluster is down, the others' items get true answers."""
import re
import time

import pytest

from support import keys
from support.command import (EXACT, QUICK, SHORT_TIMEOUT, finish, hashes, read_until, saved, send,
                             wait_until_taken)
from support.library import NEW, OLD, SHORT_MS, SKIPPED, Handle, Status, having, items
from support.process import wait_until
from support.proxy import ALWAYS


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


def test_a_distant_server_that_is_back_is_used_again(proxy, name):
    worker = Handle().create(proxy.url(name), timeout_ms=4000, fail_fast=True)
    proxy.down()
    assert worker.attempt("check", items(1))[1]
    proxy.heal()
    proxy.intercept(lambda: time.sleep(0.6), on="PING", times=ALWAYS)
    wait_until(lambda: worker.attempt("check", items(1))[0] == NEW, "an answer")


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


def split_by_master(ring, down, lines):
    """The lines that the other masters answer for, and those that need `down`. It stays frozen."""
    handle = Handle().open(ring.url(), timeout_ms=SHORT_MS, fail_fast=True)
    down.freeze()
    answers, _ = handle.attempt("check", lines)
    return having(NEW, lines, answers), having(SKIPPED, lines, answers)


def test_by_default_calls_on_the_live_masters_do_not_wait_for_the_root(ring):
    worker = Handle().create(ring.url(), 1_000_000, timeout_ms=1000)
    worker.add(items(600, "old"))
    down = ring.owner(keys.parameters("default"))
    live, dead = split_by_master(ring, down, items(3000))
    assert worker.attempt("check", dead[:1])[1].status == Status.UNAVAILABLE
    for start in range(0, 500, 100):
        assert worker.add(live[start:start + 100]) == NEW * 100
        time.sleep(0.15)  # long enough for each periodic check to be due


def opened(seen, ring, *words):
    """A worker that has opened its filter, and waits for the rest of its first line."""
    seen("create", ring.url(), *EXACT)
    child = seen.start(words[0], ring.url(), *SHORT_TIMEOUT, *words[1:])
    child.stdin.write(b"first")
    child.stdin.flush()
    wait_until_taken(child)
    return child


def recorded(handle, lines):
    return handle.attempt("check", lines)[0] == OLD * len(lines)


@pytest.mark.parametrize("words", [["add"], ["run", "-j", 4, "--", "true"]])
def test_by_default_the_lines_of_the_live_masters_keep_flowing(ring, seen, words):
    child = opened(seen, ring, *words)
    handle = Handle().open(ring.url(), timeout_ms=SHORT_MS, fail_fast=True)
    down = without_the_root(ring)
    live, dead = split_by_master(ring, down, hashes(90))
    send(child, "", *dead)
    read_until(child.stderr, "waiting up to 2m")
    send(child, *live)
    wait_until(lambda: recorded(handle, live), "the lines of the live masters")
    down.thaw()
    wait_until(lambda: recorded(handle, dead), "the other lines, with no more input")
    status, _, error = finish(child)
    assert status == 0 and "waiting" not in error


@pytest.mark.parametrize("end", ["terminate", "kill", "time"])
@pytest.mark.parametrize("words", [["offer"], ["run", "--", "true"]])
def test_postponed_lines_are_saved_at_an_early_end(ring, seen, words, end):
    limit = ["--retry-for", "1s"] if end == "time" else []
    child = opened(seen, ring, words[0], *limit, *words[1:])
    down = without_the_root(ring)
    _, dead = split_by_master(ring, down, hashes(60))
    send(child, "", *dead[:10])
    read_until(child.stderr, "waiting up to")
    send(child, *dead[10:])
    wait_until_taken(child)
    if end == "kill":
        wait_until(lambda: any(dead[-1].encode() in journal.read_bytes()
                               for journal in seen.folder.glob(".seen-notes-*/*")))
        time.sleep(0.1)  # the journal's text is written before its header
    if end != "time":
        getattr(child, end)()
    child.wait(30)
    error = finish(child)[2]
    if end == "kill":
        down.thaw()
        error = seen(words[0], ring.url(), *words[1:], status=3).err
    assert set(saved(error)) - {"first"} == set(dead)


def test_dedup_keeps_the_input_order_while_it_waits(ring, seen):
    child = opened(seen, ring, "dedup")
    down = without_the_root(ring)
    live, dead = split_by_master(ring, down, hashes(60))
    send(child, "", *dead)
    read_until(child.stderr, "waiting up to 2m")
    send(child, *live)
    down.thaw()
    assert finish(child)[:2] == (0, ["first", *dead, *live])


def test_a_line_of_a_live_master_does_not_start_the_wait_again(ring, seen):
    child = opened(seen, ring, "dedup", "--on-error", "new", "--retry-for", "300ms")
    live, dead = split_by_master(ring, without_the_root(ring), hashes(60))
    send(child, "")
    for line in (dead[0], live[0], dead[1], live[1], dead[2]):
        send(child, line)
        read_until(child.stdout, line + "\n")
    error = finish(child)[2]
    assert error.count("waiting up to") == 1 and "the store is back" not in error


def live_partitions(ring, down):
    """The master and the `timed` key of each of the queue's partitions that is not on `down`."""
    live = [(ring.owner(key), key) for key in keys.queue(ring, "default", "timed")
            if ring.owner(key) is not down]
    assert live
    return live


def count_running(partitions):
    """A score in `timed` is the entry's state times 10^14, plus its time. State 2 is running."""
    return sum(node.call("ZCOUNT", key, "2e14", "(3e14") for node, key in partitions)


def test_a_worker_that_gives_up_puts_back_what_it_has_not_started(ring, seen):
    seen("offer", ring.url(), "--create", input=hashes(60))
    down = without_the_root(ring)
    live = live_partitions(ring, down)
    address = ring.owner(keys.parameters("default")).url()
    down.freeze()
    result = seen("run", address, "--queue", "-j", 50, *QUICK, "--", "echo", status=4)
    assert result.lines == []
    down.thaw()
    assert count_running(live) == 0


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
    child = gated_worker(ring, seen, "--retry-for", "1m", "--stop-timeout", "50ms")
    down = without_the_root(ring)
    live = live_partitions(ring, down)
    assert count_running(live) > 0
    down.kill()
    for key in hashes(20)[:8]:
        (seen.folder / key).touch()
    read_until(child.stderr, "waiting up to")
    child.terminate()
    unrecorded = saved(finish(child)[2], "unrecorded")
    assert count_running(live) <= len(unrecorded)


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
