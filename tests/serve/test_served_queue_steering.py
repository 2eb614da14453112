"""The commands that look at a queue and steer it."""
import threading

import pytest
import redis
from queueing import HOUR, as_map, depths, entries, offer, take
from serving import encode

from support.library import items

pytestmark = pytest.mark.threaded


def test_the_policy_is_stored_and_the_totals_follow_from_it(serve, where, name):
    served = serve(where)
    policy = {"order": b"oldest", "max_waiting": 2, "attempts": 5, "backoff_ms": HOUR,
              "lease_ms": 300_000}
    assert as_map(served.call("SEEN.POLICY", name, "maxwaiting", 2, "BACKOFF", HOUR)) == policy
    assert as_map(serve(where).call("SEEN.POLICY", name)) == policy
    offer(served, name, *"aaaabb")
    with pytest.raises(redis.ResponseError, match="is full"):
        offer(served, name, "c", "c")
    served.call("SEEN.POLICY", name, "ORDER", "hottest")
    offer(served, name, "d", "d")
    [[first, *_], [second, _, token, *_]] = take(served, name)
    served.call("SEEN.DONE", name, first)
    served.call("SEEN.FAIL", name, 0, 0, second, token)
    counts = as_map(served.call("SEEN.QUEUE", name))
    assert [counts[each] for each in ("offered", "refused", "dropped", "done", "failed")] == [
        4, 1, 1, 1, 1]
    assert counts["bytes"] > 0 and counts["idle_ms"] < HOUR
    assert as_map(served.call("SEEN.POLICY", name, "MAXWAITING", "none")) == policy | {
        "order": b"hottest", "max_waiting": None}


def test_a_listing_comes_in_pages(serve, where, name):
    served = serve(where)
    assert served.call("SEEN.LIST", name, 0) == [0, []] and not served.client.exists(name)
    names = [item.encode() for item in items(120)]
    offer(served, name, *(word for item in names for word in (item, "old", item, "new")))
    offset, page = served.call("SEEN.LIST", name, 0)
    assert offset == len(page) == 100
    assert served.call("SEEN.LIST", name, 100, "COUNT", 20)[0] == 0
    assert sorted(each["item"] for each in entries(served, name, "COUNT", 50)) == sorted(names)
    [[item, *_]] = take(served, name, 1)
    [entry] = entries(served, name, "STATE", "running", "STATE", "delayed")
    assert entries(served, name, "ITEMS", "STATE", item) == [entry]
    assert entry.pop("time_ms") > 10**12
    assert entry == {"item": item, "state": b"running", "attempts": 1, "sightings": 2,
                     "priority": 0, "reason": b"", "payloads": [b"new", b"old"]}


def test_entries_are_retried_and_removed(serve, where, name):
    served = serve(where)
    assert served.call("SEEN.EMPTY", name) == served.call("SEEN.RETRY", name) == 0
    offer(served, name, *"aabbccddeeff")
    for item, _, token, *_ in take(served, name):
        served.call("SEEN.FAIL", name, 1 if item < b"d" else 2, HOUR, item, token)
    assert len(entries(served, name, "STATE", "given-up")) == 3
    for request, changed in [("RETRY ITEMS a d x", 2), ("RETRY", 2), ("REMOVE ITEMS a e x", 2),
                             ("REMOVE STATE delayed ITEMS b", 0), ("REMOVE STATE delayed", 1)]:
        command, *options = request.split()
        assert served.call(f"SEEN.{command}", name, *options) == changed, request
    assert sorted(each["item"] for each in entries(served, name, "STATE", "waiting")) == [
        b"b", b"c", b"d"]
    assert served.call("SEEN.EMPTY", name) == 3 and entries(served, name) == []
    assert offer(served, name, "a", "a") == [b"queued"]


def test_emptying_spares_what_is_done_but_unrecorded(serve, folder):
    served = serve(folder)
    served.bf.create("k", 1e-9, 1, noScale=True)
    offer(served, "k", *"aabbcc")
    served.call("SEEN.DONE", "k", "a", "b")
    assert served.call("SEEN.EMPTY", "k") == 1 and depths(served, "k") == {"unrecorded": 1}


def test_a_filter_answers_while_its_queue_is_emptied(serve, proxy, name):
    served = serve(proxy.url())
    served.call("SEEN.POLICY", name, "LEASE", HOUR)
    served.bf.add(name, "a")
    wire, arrived, released = served.wire(), threading.Event(), threading.Event()
    proxy.intercept(lambda: arrived.set() or released.wait(30), on="EVALSHA")
    wire.send(encode("SEEN.EMPTY", name))
    assert arrived.wait(30)
    assert served.bf.madd(name, "a", "b") == [0, 1]
    released.set()
    assert wire.read() == b":0\r\n"
