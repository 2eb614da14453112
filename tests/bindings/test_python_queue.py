"""Steering the queue from Python: its policy, the terms of offers and failures, and its entries."""
import asyncio
import gc
import math
import time
import weakref
from dataclasses import asdict
from datetime import timedelta

import pytest
from outages import roll_back

import seen.aio
from support.bindings import PYTHON
from support.command import hashes
from support.process import run, start, wait_until
from support.stores import on

LARGEST = 256 << 10


def states(crawl, **chosen):
    return {entry.item: entry.state for entry in crawl.list_entries(**chosen)}


@pytest.fixture
def mixed(crawl):
    """Has one entry in each state but "unrecorded", which is named after its state."""
    crawl.offer_many(["running", "given_up"])
    for task in crawl.take(2):
        if task.item == b"given_up":
            task.give_up()
    crawl.offer("delayed", delay=3600)
    crawl.offer("waiting")
    return crawl


# ---- The policy ----

def test_the_policy_is_stored_field_by_field(crawl, address):
    assert crawl.queue_policy() == seen.QueuePolicy("oldest", 1_000_000, 5, 60, 300)
    with seen.open(address) as other:
        other.set_queue_policy(order="hottest", max_waiting=math.inf, backoff=timedelta(seconds=2))
        other.set_queue_policy(attempts=7, lease=0.5)
    policy = crawl.queue_policy()
    assert policy == seen.QueuePolicy("hottest", math.inf, 7, 2, 0.5)
    crawl.set_queue_policy(**asdict(policy))
    with seen.open(address, read_only=True) as reader:
        assert reader.queue_policy() == policy


@on("file", "redis")
def test_calls_go_by_the_stored_policy_unless_they_give_an_option(crawl):
    crawl.set_queue_policy(max_waiting=1, attempts=1, backoff=7200, lease=3600)
    assert crawl.offer("a")
    with pytest.raises(seen.FullError, match="is full"):
        crawl.offer("b")
    assert crawl.offer("b", max_waiting=math.inf)
    [stored], [own] = crawl.take(), crawl.take(attempts=2, lease=600)
    assert [round((entry.time - time.time()) / 600) for task in (stored, own)
            for entry in crawl.list_entries([task.item])] == [6, 1]
    assert stored.fail() and own.fail()
    assert states(crawl) == {b"a": "given_up", b"b": "delayed"}
    assert crawl.list_entries(["b"])[0].time > time.time() + 7000
    info = crawl.queue_info()
    assert (info.offered, info.refused, info.failed, info.done, info.given_up) == (2, 1, 2, 0, 1)


@pytest.mark.threaded
@on("redis")
def test_renewals_follow_the_lease_that_is_in_force(crawl, address):
    def renewed(task):
        [before] = crawl.list_entries([task.item])
        wait_until(lambda: crawl.list_entries([task.item])[0].time > before.time, "a renewal")
        return True

    crawl.offer_many(["early", "late"])
    with crawl.take()[0] as early, seen.open(address) as other:
        other.set_queue_policy(lease=1.5)
        assert early.extend()  # this shortens its lease from five minutes
        with crawl.take()[0] as late:
            assert renewed(early) and renewed(late)


# ---- Offers and failures ----

@on("file", "redis")
def test_an_offer_has_a_priority_a_delay_or_force(crawl):
    crawl.add("seen")
    assert crawl.offer("low", priority=-1) and crawl.offer_many(["high"], priority=2) == [True]
    assert crawl.offer("later", priority=9, delay=3600)
    assert not crawl.offer("seen") and crawl.offer("seen", force=True)
    assert [task.item for task in crawl.take(9)] == [b"high", b"seen", b"low"]


@on("file")
def test_a_full_queue_drops_its_coldest_entry_under_hottest(crawl):
    crawl.set_queue_policy(order="hottest", max_waiting=2)
    crawl.offer_many(["hot", "hot", "cold"])
    assert crawl.offer("new", priority=1)
    assert states(crawl).keys() == {b"hot", b"new"} and crawl.queue_info().dropped == 1


@on("file", "redis")
def test_a_task_fails_with_a_reason_and_a_time_or_gives_up(crawl):
    crawl.offer_many(["soon", "later", "never"])
    soon, later, never = crawl.take(3)
    assert soon.fail(retry_after=-1) and later.fail("HTTP 429", retry_after=timedelta(days=1))
    assert never.give_up(LookupError("HTTP 404"))
    assert next(crawl.tasks()).item == b"soon"
    delayed, given_up = crawl.list_entries(state=["delayed", "given_up"])
    assert (delayed.reason, round((delayed.time - time.time()) / 3600)) == ("HTTP 429", 24)
    assert (given_up.reason, given_up.attempts) == ("LookupError: HTTP 404", 1)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@on("file")
@pytest.mark.parametrize("error, reason", [
    (OSError("no peer"), "OSError: no peer"), (TimeoutError(), "TimeoutError"),
    (Unprintable(), "Unprintable"), (OSError("a\0b\udcff"), "OSError: a?b?"),
    (OSError("a" + "é" * 9999), "OSError: a" + "é" * 122),
    (seen.UnavailableError("away"), "UnavailableError: away")], ids=range(6))
def test_a_block_keeps_its_exception_as_the_reason(crawl, error, reason):
    crawl.offer("a")
    with pytest.raises(type(error)), crawl.take()[0]:
        raise error
    assert [entry.reason for entry in crawl.list_entries()] == [reason]


def test_the_largest_item_and_payload_come_back_whole(crawl):
    item, payload = b"\xff" * LARGEST, b"\0\x80" * (LARGEST // 2)
    assert crawl.offer(item, payload)
    [entry], [task] = crawl.list_entries([item]), crawl.take()
    assert (entry.item, entry.payloads) == (item, (payload,))
    assert (task.item, task.payload) == (item, payload) and task.done()


@on("file", "redis")
def test_a_reason_that_is_not_utf_8_is_listed(crawl):
    crawl.offer("a")
    crawl.take()[0].fail(b"\xff\xc3(")
    assert [entry.reason for entry in crawl.list_entries()] == ["\ufffd\ufffd("]


@on("file")
def test_aio_has_the_same_calls_and_keeps_unequal_terms_apart(address):
    async def work(task):
        async with task:
            if task.item == b"a":
                await task.give_up("gone")
            elif task.item == b"b":
                await task.fail("busy", retry_after=3600)
            else:
                raise OSError(task.item.decode())

    async def main():
        async with seen.aio.open(address, create=True) as crawl:
            await crawl.set_queue_policy(attempts=2)
            assert (await crawl.queue_policy()).attempts == 2
            await crawl.add_many(["d", "seen"])
            assert await asyncio.gather(
                crawl.offer("a", priority=1), crawl.offer("b", priority=2), crawl.offer("c"),
                crawl.offer("d", force=True), crawl.offer("seen")) == [True] * 4 + [False]
            await crawl.offer_many(["e"], delay=3600)
            await asyncio.gather(*map(work, await crawl.take(9)), return_exceptions=True)
            assert sorted((entry.item, entry.state, entry.priority, entry.reason)
                          for entry in await crawl.list_entries()) == [
                (b"a", "given_up", 1, "gone"), (b"b", "delayed", 2, "busy"),
                (b"c", "delayed", 0, "OSError: c"), (b"d", "delayed", 0, "OSError: d"),
                (b"e", "delayed", 0, "")]
            assert [await crawl.retry_entries(state="given_up"), await crawl.remove_entries(["b"]),
                    await crawl.empty_queue()] == [1, 1, 4]
    asyncio.run(main())


# ---- Entries ----

@on("file")
@pytest.mark.parametrize("huge", [10**400, math.inf, timedelta.max], ids=["int", "inf", "max"])
def test_the_time_to_retry_after_is_at_most_a_year(crawl, huge):
    crawl.offer("a")
    assert crawl.take(1)[0].fail(retry_after=huge)
    assert round((crawl.list_entries()[0].time - time.time()) / 86400) == 365


@on("file")
def test_an_entry_that_is_given_up_for_its_deaths_is_logged(crawl, caplog):
    crawl.offer("a")
    wait_until(lambda: not crawl.take(1, attempts=1, lease=0.001) and crawl.queue_info().given_up,
               "the entry to be given up")
    crawl.close()
    assert "gave up 1 entry whose worker kept dying" in caplog.text
    assert "rolled back" not in caplog.text


def test_entries_are_listed_by_state_or_by_item(mixed):
    assert states(mixed) == {name.encode(): name
                             for name in ("waiting", "delayed", "running", "given_up")}
    assert states(mixed, state="delayed") == {b"delayed": "delayed"}
    assert states(mixed, items=["waiting", "running", "absent"],
                  state={"running", "delayed"}) == {b"running": "running"}
    mixed.offer("waiting", "peer", priority=-3)
    [entry] = mixed.list_entries(limit=1)
    assert entry == seen.QueueEntry(b"waiting", "waiting", 0, 2, 0, entry.time,
                                    (b"peer", b"waiting"), "")
    mixed.offer_many(hashes(3000))
    assert [len(mixed.list_entries(limit=limit)) for limit in (2500, None)] == [2500, 3004]


@on("file", "redis")
def test_entries_are_retried_and_removed(mixed):
    assert mixed.list_entries([]) == [] and mixed.retry_entries([]) == mixed.remove_entries([]) == 0
    assert states(mixed, state="given-up") == {b"given_up": "given_up"}
    assert mixed.retry_entries() == mixed.retry_entries(["delayed", "running"]) == 1
    assert len(states(mixed, state="waiting")) == 3
    assert mixed.remove_entries(["delayed"]) == mixed.remove_entries(state="running") == 1
    assert states(mixed).keys() == {b"waiting", b"given_up"} and "delayed" not in mixed


@on("file")
def test_emptying_leaves_only_the_unrecorded(address):
    with seen.open(address, create=True, capacity=1, grow=True, max_size=1 << 16) as crawl:
        with pytest.raises(seen.FullError) as caught:
            crawl.add_many(hashes(30_000))
        assert any(caught.value.answers)  # or else the close would log each item that was added
        crawl.offer_many(map(str, range(100)))
        for task in crawl.take(50):
            task.done()
        info = crawl.queue_info()
        assert crawl.empty_queue() == info.waiting > 0
        assert [entry.state for entry in crawl.list_entries()] == ["unrecorded"] * info.unrecorded
        assert info.unrecorded > 0


# ---- Rollbacks ----

def waiting(server):
    with seen.open(server.url("f")) as crawl:
        return crawl.queue_info().waiting


@pytest.mark.threaded
def test_a_worker_that_sits_idle_or_closes_repeats_its_offers_and_says_so(snapshot, caplog):
    with seen.open(snapshot.url("f")) as crawl:
        crawl.offer_many(["a", "b"])
        roll_back(snapshot)
        wait_until(lambda: "2 offers were repeated, and 0 are lost" in caplog.text)
        assert waiting(snapshot) == 3
        snapshot.call("SAVE")
        crawl.offer("c")
        roll_back(snapshot)
    assert "1 offers were repeated" in caplog.text and waiting(snapshot) == 4
    assert caplog.text.count("queue rolled back") == 2


def test_a_program_that_never_closes_its_filter_says_so_too(snapshot, tmp_path):
    with (tmp_path / "log").open("w") as log:
        child = start([*PYTHON, "-c", "import seen, sys; crawl = seen.open(sys.argv[1]);"
                       "print(crawl.offer('a'), flush=True); sys.stdin.read()", snapshot.url("f")],
                      stderr=log)
    assert child.stdout.readline() == b"True\n"
    roll_back(snapshot)
    child.communicate()
    assert "1 offers were repeated" in (tmp_path / "log").read_text() and waiting(snapshot) == 2


def test_a_filter_that_is_dropped_in_an_outage_says_that_it_could_not_look(proxy, name, caplog):
    crawl = seen.open(proxy.url(name), create=True, timeout=0.2)
    crawl.offer("a")
    proxy.down()
    source = weakref.ref(crawl._source)
    del crawl
    gc.collect()
    assert source() is None and "could not make sure" in caplog.text


# ---- Suspects ----

KILLED_BY_A_TASK = """
import os, sys, threading, time, seen
crawl = seen.open(sys.argv[1])

def work():
    for task in crawl.tasks(drain=True):
        with task:
            if task.item == b"poison":
                while crawl.queue_info().running < int(sys.argv[2]):
                    time.sleep(0.01)
                os._exit(9)
            if sys.argv[2] != "1":
                time.sleep(60)

for _ in range(4):
    threading.Thread(target=work).start()
"""


@on("redis")
def test_only_the_task_that_kills_its_process_is_given_up(crawl, address):
    """Twice all four tasks die together. From then on the healthy ones end by themselves."""
    crawl.set_queue_policy(attempts=1, backoff=0, lease=0.4)
    crawl.offer_many(["a", "poison", "b", "c"])
    for together, status in [(4, 9), (4, 9), (1, 9), (1, 0)]:
        run([*PYTHON, "-c", KILLED_BY_A_TASK, address, together], status=status)
        wait_until(lambda: crawl.queue_info().running == 0)
    assert states(crawl) == {b"poison": "given_up"} and all(crawl.contains_many(["a", "b", "c"]))


@on("file", "redis")
def test_a_loop_that_leaves_its_tasks_open_still_drains(crawl):
    crawl.set_queue_policy(attempts=2, backoff=0, lease=0.03)
    crawl.offer_many(["a", "b"])
    left_open = list(crawl.tasks(drain=True))
    assert states(crawl) == {b"a": "given_up", b"b": "given_up"} and len(left_open) <= 8
