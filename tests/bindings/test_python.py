"""The Python package's items, options and errors."""
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import seen
from support import keys
from support.bindings import PYTHON
from support.command import hashes, info
from support.process import run, wait_until
from support.stores import on

A, B, C = hashes(3)


@on("memory", "file", "redis", "cluster")
def test_an_item_is_new_once_however_it_is_typed(crawl):
    assert "é" not in crawl
    assert crawl.add("é") is True
    same = "é".encode()
    assert crawl.add_many([same, bytearray(same), memoryview(same), "", b"", "x" * 9999]) == [
        False, False, False, True, False, True]
    assert "é" in crawl
    assert crawl.contains_many(iter(["", "e", "x" * 9999])) == [True, False, True]
    assert crawl.add_many([]) == []
    assert crawl.info().items == 3


@on("file")
@pytest.mark.parametrize("call, error, cause", [
    (lambda crawl: crawl.add(5), TypeError, "str or bytes, not <class 'int'>"),
    (lambda crawl: crawl.add_many(["a", None]), TypeError, "NoneType"),
    (lambda crawl: crawl.add_many("abc"), TypeError, "put it in a list"),
    (lambda crawl: crawl.add_many(["a", "\ud800"]), UnicodeEncodeError, "surrogate"),
    (lambda crawl: crawl.offer_many(["a", "b"], ["p"]), ValueError, "one payload"),
    (lambda crawl: crawl.offer("a", "p" * 262_145), seen.ArgumentError, "262,144 bytes"),
    (lambda crawl: crawl.offer("a", priority=2**31), seen.ArgumentError, "priority"),
    (lambda crawl: crawl.set_queue_policy(order="newest"), seen.ArgumentError, "hottest"),
    (lambda crawl: crawl.list_entries(state="failed"), seen.ArgumentError, "given_up"),
    (lambda crawl: crawl.remove_entries(), seen.ArgumentError, "empty_queue"),
    (lambda crawl: crawl.remove_entries("abc"), TypeError, "several"),
    (lambda crawl: crawl.take(attempts=0), seen.ArgumentError, "attempts"),
    (lambda crawl: crawl.take(attempts=2**32 + 1), seen.ArgumentError, "at most 10000"),
    (lambda crawl: crawl.take(-1), seen.ArgumentError, "most"),
    (lambda crawl: crawl.claim("a", lease=0), seen.ArgumentError, "lease"),
    (lambda crawl: crawl.claim("a", lease=float("inf")), seen.ArgumentError, "100 years")])
def test_a_wrong_call_names_its_cause_and_changes_nothing(crawl, call, error, cause):
    with pytest.raises(error, match=re.escape(cause)):
        call(crawl)
    assert (crawl.info().items, crawl.queue_info().waiting) == (0, 0)


@pytest.mark.parametrize("options, cause", [
    ({"capacity": 0}, "capacity"), ({"capacity": 1.5}, "capacity"),
    ({"capacity": 2**64 + 5}, "10^12"), ({"error_rate": 0}, "error_rate"),
    ({"error_rate": 2}, "error rate"), ({"type": "url"}, "'url'"),
    ({"window": -1}, "window"), ({"timeout": float("nan")}, "timeout"),
    ({"on_error": "old"}, "'old'"), ({"retry_for": -1}, "retry_for"),
    ({"renew_for": -1}, "renew_for"), ({"promote": True}, "fallback")])
def test_a_wrong_option_creates_nothing(tmp_path, options, cause):
    with pytest.raises(seen.ArgumentError, match=re.escape(cause)):
        seen.open(tmp_path / "f", create=True, **options)
    assert not list(tmp_path.iterdir())


@on("redis")
def test_options_are_stored_as_the_command_stores_them(address, command):
    with pytest.raises(seen.NotFoundError):
        seen.open(address)
    with seen.open(address, create=True, capacity=1e4, error_rate=0.01, type="infohash",
                   window=timedelta(hours=1), max_size=1e7, mirrored=True) as crawl:
        crawl.add(A)
        stored = info(command, address)
        assert crawl.info() == seen.Info(
            type="infohash", capacity=10_000, error_rate=0.01, window=3600, max_size=10**7,
            grows=True, mirrored=True, items=1, over_capacity=False, bytes=stored["bytes"],
            layers=len(stored["layers"]), rollbacks=0, repeats=0, fallback_repeats=0,
            log_bytes=stored["log_bytes"], worker_bytes=stored["worker_bytes"])
    assert (stored["window_ms"], stored["mirrored"]) == (3_600_000, True)
    with pytest.raises(seen.Error, match="capacity"):
        seen.open(address, capacity=5)
    with seen.open(address, read_only=True) as crawl, pytest.raises(seen.Error, match="read-only"):
        crawl.add(B)


def test_a_fallback_counts_and_is_promoted(tmp_path, command):
    command("add", "old", input=["a"])
    with seen.open(tmp_path / "new", create=True, fallback=tmp_path / "old", promote=True) as crawl:
        assert crawl.add_many("a b".split()) == [False, True]
        assert crawl.add_many("a b".split()) == [False, False]
        assert (crawl.info().repeats, crawl.info().fallback_repeats) == (3, 1)
    assert command("check", "new", input=["a", "b", "c"]).lines == ["a", "b"]


def test_a_password_is_used_and_never_shown(fleet):
    server = fleet.server(password="hunter2")
    seen.open(server.url("f"), password="hunter2", create=True).close()
    with seen.open(server.url("f", auth=":hunter2")) as crawl:
        assert "hunter2" not in repr(crawl) and server.endpoint in repr(crawl)
    with pytest.raises(seen.Error) as caught:
        seen.open(server.url("f", auth=":hunter3"))
    assert "hunter" not in repr(caught.value)


def test_a_refused_item_leaves_the_others_their_answers(tmp_path):
    with seen.open(tmp_path / "f", create=True, type="infohash") as crawl:
        with pytest.raises(seen.ArgumentError, match="index 1 is refused") as caught:
            crawl.add_many([A, "nonsense", bytes.fromhex(A)])
        assert pickle.loads(pickle.dumps(caught.value)).answers == [True, None, False]
        with pytest.raises(ValueError, match="the item is refused"):
            "nonsense" in crawl


@on("redis")
def test_a_lost_filter_is_an_exception(crawl, place, name):
    place.call("DEL", *keys.every(place, name))
    with pytest.raises(seen.LostError):
        crawl.add(A)


def test_a_rollback_is_logged(fleet, caplog):
    server = fleet.server()
    with seen.open(server.url("f"), create=True, capacity=1000) as crawl:
        server.call("SAVE")
        crawl.add_many(hashes(500))
        server.kill()
        server.start()
        crawl.add_many(hashes(2000))
        assert crawl.info().rollbacks == 1
    assert "rolled back" in caplog.text and "over its capacity" not in caplog.text
    assert caplog.text.count("has passed its capacity") == 1


def test_an_overfull_filter_is_logged(overfull, caplog):
    with seen.open(overfull) as crawl:
        crawl.add(A)
    assert "over its capacity" in caplog.text


def test_a_filter_in_memory_needs_no_create():
    with seen.open(":memory:") as crawl:
        assert crawl.add_many([A, A]) == [True, False]


@pytest.mark.threaded
@on("file", "redis")
def test_threads_share_a_filter_and_each_item_has_one_winner(crawl):
    items = hashes(500)
    with ThreadPoolExecutor(4) as pool:
        wins = list(pool.map(lambda _: [item for item in items if crawl.add(item)], range(4)))
    assert sorted(sum(wins, [])) == sorted(items)


@pytest.mark.threaded
def test_a_call_releases_the_gil_and_outlives_a_close(proxy, name):
    """The proxy is a thread of this process, which a call that kept the GIL would stop."""
    crawl = seen.open(proxy.url(name), create=True, capacity=1000)
    arrived, closed = threading.Event(), threading.Event()
    proxy.intercept(lambda: (arrived.set(), closed.wait()))
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(crawl.add, A)
        wait_until(arrived.is_set)
        crawl.close()
        closed.set()
        assert adding.result() is True
    with pytest.raises(ValueError, match="closed"):
        crawl.add(B)


SMALL_STACK = """
import sys, threading, seen

def work():
    crawl = seen.open(sys.argv[1], create=True, mirrored="#" in sys.argv[1])
    with crawl, crawl.claim("a") as mine:
        print(bool(mine), crawl.add("b"), crawl.offer("c"), crawl.take()[0].done(),
              crawl.info().items, crawl.queue_info().waiting)
        crawl.set_queue_policy(order="hottest")
        print(crawl.offer("d"), len(crawl.list_entries()), crawl.retry_entries(),
              crawl.empty_queue())

threading.stack_size(int(sys.argv[2]) << 10)
threading.Thread(target=work).start()
"""


@pytest.mark.unsanitized
@on("file", "redis")
@pytest.mark.parametrize("kib", [32, 232], ids=["smallest", "smallest without a helper thread"])
def test_it_works_in_a_thread_with_a_small_stack(address, kib):
    assert run([*PYTHON, "-c", SMALL_STACK, address, kib]).lines == [
        "True True True True 2 0", "True 1 0 1"]
