"""Leases and the queue, from Python."""
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import seen
from support import keys
from support.bindings import PYTHON
from support.command import hashes, queued
from support.process import run, wait_until
from support.stores import on


def test_a_lease_records_its_item_only_on_success(crawl):
    with pytest.raises(KeyError), crawl.claim("a") as mine:
        assert mine and mine.extend()
        with crawl.claim("a") as other:
            assert not (other or other.extend() or other.done())
        raise KeyError
    assert "a" not in crawl
    with crawl.claim("a") as mine:
        assert mine
    assert "a" in crawl and not crawl.claim("a")


@on("file")
def test_a_released_item_cools_down_and_is_not_recorded(crawl):
    with crawl.claim("a", cooldown=3600) as mine:
        assert mine.release() and not mine.extend()
    assert "a" not in crawl and not crawl.claim("a")


@on("file")
def test_a_lease_that_ran_out_may_pass_on(crawl):
    late = crawl.claim("a", lease=0.01)
    time.sleep(0.05)
    assert crawl.claim("a")
    assert not late.extend()


def test_a_task_comes_back_until_it_is_done_or_given_up(crawl):
    crawl.add("seen")
    assert crawl.offer_many(["a", "a", "seen"], ["p1", "p2", "p3"]) == [True, False, False]
    assert crawl.offer("hopeless")
    tried = []
    for task in crawl.tasks(drain=True, attempts=3, backoff=0):
        tried.append((task.item, task.attempt, task.payload, task.sightings))
        assert task.done() if task.payload == b"p1" else task.fail()
    assert sorted(tried) == [(b"a", 1, b"p2", 2), (b"a", 2, b"p1", 2),
                             *((b"hopeless", n, b"hopeless", 1) for n in (1, 2, 3))]
    assert crawl.contains_many(["a", "hopeless"]) == [True, False]
    info = crawl.queue_info()
    assert (info.waiting + info.delayed + info.running, info.given_up, info.done) == (0, 1, 1)


@on("file")
@pytest.mark.parametrize("error, counts", [(KeyError, (0, 1, 0, 0)), (SystemExit, (1, 0, 0, 0))])
def test_an_exception_fails_a_task_and_an_exit_puts_it_back(crawl, address, command, error, counts):
    crawl.offer("a")
    with pytest.raises(error), crawl.take()[0] as task:
        assert task.extend() and crawl.queue_info().running == 1
        raise error
    assert queued(command, address) == counts


@on("file")
def test_a_task_is_done_at_the_end_unless_it_was_ended(crawl):
    crawl.offer_many(["a", "b"])
    for task in crawl.take(5):
        with task:
            if task.item == b"b":
                task.fail()
    assert crawl.contains_many(["a", "b"]) == [True, False]


@on("file")
def test_a_full_queue_says_which_items_it_took(crawl):
    with pytest.raises(seen.FullError) as caught:
        crawl.offer_many(["a", "b", "a"], max_waiting=1)
    assert caught.value.answers == [True, None, False]


@on("redis")
def test_an_idle_worker_waits_for_an_offer(crawl):
    threading.Timer(0.1, crawl.offer, ["late"]).start()
    assert next(crawl.tasks()).item == b"late"


@on("file")
def test_a_lease_keeps_its_item_when_the_buffer_is_reused(crawl):
    buffer = bytearray(b"one")
    with crawl.claim(buffer):
        buffer[:] = b"two"
    assert crawl.contains_many(["one", "two"]) == [True, False]


@pytest.mark.threaded
def test_a_take_that_found_no_queue_does_not_misplace_the_first_offer(proxy, server, name):
    """The take's reply comes once the offer has found a queue, of as many parts as a Cluster's."""
    asked, offering = threading.Event(), threading.Event()

    def hold_back(reply):
        asked.set()
        offering.wait()
        return reply
    with seen.open(proxy.url(name), create=True) as crawl, ThreadPoolExecutor(1) as pool:
        proxy.corrupt(hold_back, on="GET")
        taking = pool.submit(crawl.take)
        wait_until(asked.is_set)
        filter_id = keys.shards(server, name)[0].split(":")[2]
        server.call("SET", f"{keys.parameters(name)}:{filter_id}:queue", "partitions 16")
        proxy.intercept(lambda: (offering.set(), taking.result()), on="EVALSHA")
        assert all(crawl.offer_many(hashes(100)))
        assert len(crawl.take(200)) == 100


@pytest.mark.threaded
def test_blocks_renew_their_leases_in_batches(proxy, name):
    with seen.open(proxy.url(name), create=True) as crawl, ExitStack() as blocks:
        crawl.offer_many(hashes(21))
        proxy.patience = 0
        items = [f"leased {number}" for number in range(20)]
        assert all(blocks.enter_context(crawl.claim(item, lease=1.2)) for item in items)
        for task in crawl.take(20, lease=1.2):
            blocks.enter_context(task)
        for _ in crawl.tasks(lease=1.2):
            proxy.reset_counts()
            time.sleep(1.6)
            assert 0 < proxy.commands.count("EVALSHA") < 20 > proxy.commands.count("EXEC") > 0
            assert crawl.queue_info().running == 21
            break
        assert not any(map(crawl.claim, items))


@pytest.mark.threaded
@on("file")
def test_work_that_hangs_loses_its_lease(address, caplog):
    with seen.open(address, create=True, renew_for=0.2) as crawl:
        crawl.offer("task")
        with crawl.claim("leased", lease=0.3), crawl.take(lease=0.3)[0]:
            wait_until(lambda: crawl.claim("leased"))
            wait_until(lambda: crawl.queue_info().running == 0)
    assert "b'leased'" in caplog.text and "b'task'" in caplog.text


@pytest.mark.threaded
def test_a_renewal_under_way_does_not_take_back_a_released_item(proxy, name):
    renewing = threading.Event()
    with seen.open(proxy.url(name), create=True) as crawl:
        with crawl.claim("a", lease=1.5) as mine:
            proxy.intercept(lambda: (renewing.set(), time.sleep(0.2)))
            wait_until(renewing.is_set)
            assert mine.release()
        time.sleep(0.3)
        assert crawl.claim("a")


FORK_IN_BLOCK = """
import os, time, seen
crawl = seen.open("f", create=True)
crawl.claim("parent", lease=0.9).__enter__()
child = os.fork()
if not child:
    crawl.claim("child", lease=0.9).__enter__()
time.sleep(1.2)
print(bool(crawl.claim("parent" if child else "child")), flush=True)
if child:
    assert os.waitpid(child, 0)[1] == 0
"""


def test_each_process_renews_its_own_leases_and_exits_while_it_holds_them(tmp_path):
    assert run([*PYTHON, "-c", FORK_IN_BLOCK], cwd=tmp_path).lines == ["False"] * 2
