"""The queue, through redis-py and on the wire."""
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from serving import encode

from support import pages
from support.library import items
from support.process import wait_until
from support.servers import HOST

pytestmark = pytest.mark.threaded
HOUR = 3_600_000
TOKEN = "0123456789abcdef"


def offer(served, key, *pairs, bound=1000_000):
    return served.call("SEEN.OFFER", key, bound, *pairs)


def take(served, key, count=10, attempts=5, backoff=1, lease=HOUR):
    return served.call("SEEN.TAKE", key, attempts, backoff, lease, count)


def take_soon(served, key, **options):
    tasks = []
    wait_until(lambda: tasks.extend(take(served, key, **options)) or tasks, "a task")
    return tasks


def depths(served, key):
    """Those that are not 0."""
    reply = served.call("SEEN.QUEUE", key)
    return {name.decode(): count for name, count in zip(reply[::2], reply[1::2])
            if count and name != b"oldest_ms"}


def test_an_item_is_tried_until_it_is_done(serve, where, name, shared, seen):
    served = serve(where)
    item, first, second = b"\0it\r\nem\xff", b"\r\n\0\xfe", b""
    assert (take(served, name), depths(served, name), served.client.exists(name)) == ([], {}, 0)
    assert offer(served, name, item, first, item, second) == [b"queued", b"known"]
    assert depths(served, name) == {"waiting": 1}
    [[got, payload, token, *counts]] = take(served, name)
    assert (got, payload, counts) == (item, second, [1, 2])
    assert (take(served, name), depths(served, name)) == ([], {"running": 1})

    other = serve(where)
    assert other.call("SEEN.EXTEND", name, HOUR, item, token, item, TOKEN) == [1, 0]
    assert other.call("SEEN.FAIL", name, 5, 1, item, TOKEN, item, token) == [0, 1]
    [[_, payload, _, attempt, _]] = take_soon(served, name)
    assert (payload, attempt) == (first, 2)
    assert served.call("SEEN.EXTEND", name, HOUR, item, token) == [0]
    assert served.call("SEEN.DONE", name, item, item, "b") == [1, 0, 1]
    assert (offer(served, name, item, first), depths(served, name)) == ([b"seen"], {})
    assert seen("check", shared, input=["b"]).lines == ["b"]


@pytest.mark.parametrize("fetched, left", [(True, {}), (False, {"delayed": 1})])
def test_the_manuals_example(serve, folder, fetched, left):
    served = serve(folder)
    code = pages.block("docs/serve.md", "call = redis")
    assert "port=6390" in code
    exec(code.replace("port=6390", f"host='{HOST}', port={served.port}"),
         {"redis": redis, "infohash": "a", "peer": "b", "fetch": lambda *_: fetched})
    assert (depths(served, "crawl"), served.bf.exists("crawl", "a")) == (left, fetched)


def test_each_command_goes_by_its_own_terms(serve, where, name):
    served = serve(where)
    offer(served, name, *"aabbcc")
    tokens = {item: token for item, _, token, *_ in take(served, name)}
    served.call("SEEN.FAIL", name, 1, HOUR, "a", tokens[b"a"])
    served.call("SEEN.FAIL", name, 2, HOUR, "b", tokens[b"b"])
    assert depths(served, name) == {"given_up": 1, "delayed": 1, "running": 1}
    served.call("SEEN.EXTEND", name, 1, "c", tokens[b"c"])
    assert [(task[0], task[3]) for task in take_soon(served, name, lease=1)] == [(b"c", 2)]
    wait_until(lambda: not take(served, name, attempts=2)
               and depths(served, name) == {"given_up": 2, "delayed": 1}, "the last lease's end")


def test_clients_at_once_each_get_their_own_answers(serve, where, name):
    served = serve(where, "--error-rate", "1e-9")

    def work(number):
        done = []
        for item in (b"%d-%d" % (number, each) for each in range(40)):
            assert offer(served, name, item, item + b" x", item, item + b" y") == [b"queued",
                                                                                   b"known"]
            for got, payload, token, *_ in take(served, name, 2):
                assert payload in (got + b" x", got + b" y")
                assert served.call("SEEN.EXTEND", name, HOUR, got, token, got, TOKEN) == [1, 0]
                assert served.call("SEEN.DONE", name, got) == [1]
                done.append(got)
        return done
    with ThreadPoolExecutor(8) as pool:
        done = sum(pool.map(work, range(8)), [task[0] for task in take(served, name)])
    done += [task[0] for task in take(served, name, 1000)]
    assert len(done) == len(set(done)) == 320


def test_a_refused_item_fails_its_command(serve, folder):
    served = serve(folder, "--type", "infohash")
    a, b, c = ("a" * 40, "b" * 40, "c" * 40)
    for pairs, naming in [((b, "x" * 4096, a, "x" * 4097), r"at most 4096 bytes \(item 2\)"),
                          (("z", ""), "^not an infohash$"),
                          ((b, "", c, ""), "is full, at its bound of 1 entries")]:
        with pytest.raises(redis.ResponseError, match=naming):
            offer(served, "k", *pairs, bound=1)
    assert offer(served, "k", b, "", b, "", bound=1) == [b"queued", b"known"]
    assert depths(served, "k") == {"waiting": 1}


@pytest.mark.unsanitized
def test_a_take_is_cut_to_the_room_that_unread_replies_leave(serve, folder):
    served = serve(folder)
    offer(served, "k", *(word for item in items(100) for word in (item, "payload")))
    wires = [served.wire() for _ in range(10)]
    for wire in wires:
        wire.send(encode("ECHO", "x" * (30 << 20)))
        assert wire.stream.peek(1)
    assert len(take(served, "k", 100)) == 3
    for wire in wires:
        wire.close()
    wait_until(lambda: served.count("connected_clients") == 1, "the connections to be freed")
    assert len(take(served, "k", 100)) == 97


def test_bad_requests_name_their_fault_and_change_nothing(serve, folder):
    served = serve(folder)
    offer(served, "k", "a", "a")
    [[_, _, token, *_]] = take(served, "k")
    for request, naming in [
            ("OFFER k 0 b b", "bad max-waiting"), ("OFFER k 9 b b c", "needs a payload"),
            ("OFFER k 9 b", "wrong number"), ("TAKE k x 1 1 1", "bad attempts"),
            ("TAKE k 4294967297 1 1 1", "at most 10000"), ("TAKE k 1 0 1 1", "bad backoff-ms"),
            ("TAKE k 1 1 -1 1", "bad lease-ms"), (f"TAKE k 1 1 {10**18} 1", "100 years"),
            ("TAKE k 1 1 1 0", "bad count"), (f"EXTEND k 1 a {TOKEN} b", "needs a token"),
            (f"FAIL k 1 1 a {token.decode()} b 12", "bad token '12'"),
            ("DONE missing a", "not found")]:
        with pytest.raises(redis.ResponseError, match=naming):
            served.call(*f"SEEN.{request}".split())
    assert depths(served, "k") == {"running": 1}
    assert served.call("SEEN.DONE", "k", "a") == [1]


def test_resp3_and_a_transaction(serve, folder):
    wire = serve(folder).wire()
    wire.ask("HELLO", 3)
    for request in ("MULTI", "SEEN.OFFER k 9 a p", "SEEN.DONE k a", "SEEN.TAKE k 1 1 1 1"):
        wire.ask(*request.split())
    assert wire.ask("EXEC") == b"*3\r\n*1\r\n+queued\r\n*1\r\n#t\r\n*0\r\n"
    assert wire.ask("SEEN.QUEUE", "k").startswith(b"%6\r\n+waiting\r\n:0\r\n")


def test_done_items_count_towards_a_fixed_capacity(serve, folder):
    served = serve(folder)
    served.bf.create("k", 1e-9, 1000, noScale=True)
    served.bf.add("k", "first")
    assert all(served.call("SEEN.DONE", "k", *items(999)))
    with pytest.raises(redis.ResponseError, match="is full"):
        served.bf.add("k", "another")
    assert served.call("SEEN.DONE", "k", "another") == [1]


def test_a_lost_filter_has_no_empty_queue(serve, fleet):
    server = fleet.server()
    served = serve(server.url())
    offer(served, "k", "a", "a")
    server.call("FLUSHALL")
    for request in ("SEEN.TAKE k 1 1 1 1", "SEEN.QUEUE k", "SEEN.OFFER k 9 b b"):
        assert served.wire().ask(*request.split()).startswith(b"-ERR"), request


@pytest.mark.parametrize("how", ["close", "reset"])
def test_a_take_whose_client_has_gone_costs_no_attempt(serve, proxy, name, how):
    served = serve(proxy.url())
    offer(served, name, "a", "old", "a", "new")
    wire, arrived, gone = served.wire(), threading.Event(), threading.Event()
    proxy.intercept(lambda: arrived.set() or gone.wait(30), on="EVALSHA")
    wire.send(encode("SEEN.TAKE", name, 1, HOUR, HOUR, 1))
    assert arrived.wait(30)
    if how == "reset":
        wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wire.close()
    served.client.ping()  # so the server has seen that
    gone.set()
    assert [(task[1], task[3]) for task in take_soon(served, name)] == [(b"new", 1)]
