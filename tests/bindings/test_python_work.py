"""Leases and the queue, from Python."""
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import seen
from support import keys
from support.command import hashes, queued
from support.process import wait_until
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
    assert crawl.queue_info() == seen.QueueInfo(0, 0, 0, 1, 0, 0)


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
        server.call("SET", f"{keys.parameters(name)}:{filter_id}:queue", 16)
        proxy.intercept(lambda: (offering.set(), taking.result()), on="EVALSHA")
        assert all(crawl.offer_many(hashes(100)))
        assert len(crawl.take(200)) == 100
