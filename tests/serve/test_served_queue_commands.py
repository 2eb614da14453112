"""The queue, through redis-py and on the wire."""
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from queueing import HOUR, depths, entries, offer, take, take_soon
from serving import encode, locked, reset, send_and_await

from support import pages
from support.library import items
from support.process import wait_until
from support.servers import HOST

pytestmark = pytest.mark.threaded
TOKEN = "0123456789abcdef"
LARGEST = 256 << 10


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
    assert [task[0] for task in take_soon(served, name)] == [b"c"]


def test_a_client_that_leaves_the_lease_to_the_policy_is_told_of_it(serve, where, name):
    served = serve(where)
    served.call("SEEN.POLICY", name, "LEASE", HOUR, "ATTEMPTS", 1)
    offer(served, name, "a", "a")
    [[_, _, token, _, _, lease]] = served.call("SEEN.TAKE", name, 0, 0, 0, 9)
    assert lease == HOUR
    serve(where).call("SEEN.POLICY", name, "LEASE", 2 * HOUR)
    assert served.call("SEEN.EXTEND", name, 0, "a", token, "a", TOKEN) == [2 * HOUR, 0]
    assert served.call("SEEN.FAIL", name, 0, 0, "a", token) == [1]
    assert depths(served, name) == {"given_up": 1}


def test_the_options_of_offers_and_fails(serve, where, name):
    served = serve(where)
    served.bf.add(name, "seen")
    offer(served, name, "FORCE", "DELAY", "PRIORITY", "1")
    for words in ["priority -1 0 low x", f"DELAY {HOUR} 0 late x", "PRIORITY 2 FORCE none seen x"]:
        assert served.call("SEEN.OFFER", name, *words.split()) == [b"queued"]
    tokens = {item.decode(): token for item, _, token, *_ in take(served, name)}
    assert sorted(tokens) == ["FORCE", "PRIORITY", "low", "seen"]
    for item, options in [("FORCE", ("GIVEUP", "REASON", b"\xff\r\n\0" + b"x" * 300)),
                          ("low", ("REASON", "GIVEUP", "RETRYAFTER", -5))]:
        assert served.call("SEEN.FAIL", name, *options, 0, HOUR, item, tokens[item]) == [1]
    assert [task[0] for task in take_soon(served, name)] == [b"low"]
    assert {entry["item"]: (entry["state"], entry["priority"], entry["reason"])
            for entry in entries(served, name)} == {
        b"FORCE": (b"given_up", 0, b"\xff\r\n " + b"x" * 251), b"PRIORITY": (b"running", 0, b""),
        b"low": (b"running", -1, b"GIVEUP"), b"late": (b"delayed", 0, b""),
        b"seen": (b"running", 2, b"")}


def test_a_huge_time_to_retry_after_fails_the_task_all_the_same(serve, folder):
    served = serve(folder)
    offer(served, "k", "a", "a")
    [[_, _, token, *_]] = take(served, "k")
    assert served.call("SEEN.FAIL", "k", "RETRYAFTER", 2**62, 0, 0, "a", token) == [1]


def test_operations_that_wait_together_keep_their_own_terms(serve, folder):
    served = serve(folder)
    served.bf.madd("k", "s", "t")
    offer(served, "k", *"wwxxyyzz")
    tokens = {item.decode(): token.decode() for item, _, token, *_ in take(served, "k")}
    requests = ["BF.ADD k first", "SEEN.OFFER k 0 a a", "SEEN.OFFER k PRIORITY 3 0 b b",
                f"SEEN.OFFER k DELAY {HOUR} 0 c c", "SEEN.OFFER k FORCE 0 s s",
                "SEEN.OFFER k 0 t t", "SEEN.FAIL k 0 0 w {w}", "SEEN.FAIL k GIVEUP 0 0 x {x}",
                "SEEN.FAIL k REASON why 0 0 y {y}", "SEEN.FAIL k REASON how 0 0 z {z}"]
    with locked(folder / "k.seen"):
        wires = send_and_await(served, [encode(*each.format(**tokens).split())
                                        for each in requests])
    assert not any(wire.read().startswith(b"-") for wire in wires)
    assert sorted(b"%s %s %d %s" % (each["item"], each["state"], each["priority"], each["reason"])
                  for each in entries(served, "k")) == [
        b"a waiting 0 ", b"b waiting 3 ", b"c delayed 0 ", b"s waiting 0 ", b"w delayed 0 ",
        b"x given_up 0 ", b"y delayed 0 why", b"z delayed 0 how"]


def test_an_offer_or_a_fail_that_is_sent_again_gets_its_first_answer(serve, proxy, name):
    served = serve(proxy.url())
    offer(served, name, "a", "a")
    [[_, _, token, *_]] = take(served, name)
    for words, answer in [(("SEEN.OFFER", name, 0, "b", "b"), b"queued"),
                          (("SEEN.FAIL", name, "GIVEUP", 0, 0, "a", token), 1)]:
        wire, arrived, gone = served.wire(), threading.Event(), threading.Event()
        proxy.intercept(lambda: arrived.set() or gone.wait(30), on="EVALSHA")
        wire.send(encode(*words))
        assert arrived.wait(30)
        reset(wire)
        served.client.ping()  # so the server has seen that
        gone.set()
        assert served.call(*words) == [answer]
    assert [(each["item"], each["attempts"]) for each in entries(served, name)] == [(b"b", 0),
                                                                                    (b"a", 1)]


def test_an_offer_whose_outcome_was_unknown_is_queued_even_on_a_mirror(serve, proxy, name):
    served = serve(proxy.url(), "--mirrored", "--timeout", "1s")
    wire = served.wire()
    wait_until(lambda: wire.ask("SEEN.OFFER", name, 0, "a", "a").startswith(b"*"))
    proxy.corrupt(lambda reply: proxy.down() or reply, on="EVALSHA")
    assert wire.ask("SEEN.OFFER", name, 0, "b", "b").startswith(b"-ERR")
    proxy.heal()
    reply = wait_until(lambda: wire.ask("SEEN.OFFER", name, 0, "b", "b").partition(b"*1\r\n")[2])
    assert reply == b"+queued\r\n"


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
    for pairs, naming in [((b, "x" * LARGEST, a, "x" * (LARGEST + 1)), r"144 bytes \(item 2\)"),
                          (("z", ""), "^not an infohash$"),
                          ((b, "", c, ""), "is full, at its bound of 1 entries")]:
        with pytest.raises(redis.ResponseError, match=naming):
            offer(served, "k", *pairs, bound=1)
    assert offer(served, "k", b, "", b, "", bound=1) == [b"queued", b"known"]
    assert depths(served, "k") == {"waiting": 1}


def test_one_take_gives_thousands_of_small_tasks(serve, where, name):
    served = serve(where)
    offer(served, name, *(word for item in items(4200) for word in (item, item)))
    tasks = take(served, name, 5000)
    assert len({item for item, payload, *_ in tasks if item == payload}) == 4096
    assert len(take(served, name, 100)) == 100


@pytest.mark.unsanitized
def test_large_tasks_are_cut_to_the_room_that_unread_replies_leave(serve, folder):
    served = serve(folder)
    for item in items(30):
        offer(served, "k", item.ljust(LARGEST), "x" * LARGEST)
    assert 8 <= len(entries(served, "k", pages=1)) <= 16
    assert 8 <= len(take(served, "k", 100)) <= 17
    left = depths(served, "k")["waiting"]
    wires = []

    def leave_unread(count):
        for _ in range(count):
            wires.append(served.wire())
            wires[-1].send(encode("ECHO", "x" * (15 << 20)))
            if wires[-1].stream.peek(1).startswith(b"-"):
                return
    leave_unread(17)
    assert len(take(served, "k", 100)) == 3
    offer(served, "small", *(word for item in items(100) for word in (item, item)))
    assert len(take(served, "small", 100)) == 100
    leave_unread(40)
    for request in ("SEEN.TAKE k 0 0 0 100", "SEEN.LIST k 0"):
        with pytest.raises(redis.ResponseError, match="no memory left for large replies"):
            served.call(*request.split())
    for wire in wires:
        wire.close()
    wait_until(lambda: served.count("connected_clients") == 1, "the connections to be freed")
    assert [task[3] for _ in range(3) for task in take(served, "k", 100)] == [1] * (left - 3)


def test_bad_requests_name_their_fault_and_change_nothing(serve, folder):
    served = serve(folder)
    offer(served, "k", "a", "a")
    [[_, _, token, *_]] = take(served, "k")
    for request, naming in [
            ("OFFER k -1 b b", "bad max-waiting"), ("OFFER k 9 b b c", "needs a payload"),
            ("OFFER k 9 b", "wrong number"), ("TAKE k x 1 1 1", "bad attempts"),
            ("TAKE k 4294967297 1 1 1", "at most 10000"), ("TAKE k 1 x 1 1", "bad backoff-ms"),
            ("TAKE k 1 1 -1 1", "bad lease-ms"), (f"TAKE k 1 1 {10**18} 1", "100 years"),
            ("TAKE k 1 1 1 0", "bad count"), (f"EXTEND k 1 a {TOKEN} b", "needs a token"),
            (f"FAIL k 1 1 a {token.decode()} b 12", "bad token '12'"),
            ("OFFER k PRIORITY 2147483648 0 b b", "bad priority"), ("OFFER k DELAY 1 0", "no item"),
            ("OFFER k URGENT 0 b b", "bad max-waiting 'URGENT'"),
            ("FAIL k GIVEUP GIVEUP GIVEUP REASON", "no reason"), ("POLICY k LEASE 0", "bad lease"),
            ("POLICY k ORDER newest", "oldest or hottest"), ("POLICY k X 1", "unknown option 'X'"),
            ("POLICY missing", "not found"), ("LIST k 0 STATE lost", "bad state 'lost'"),
            ("RETRY k STATE running", "delayed or given_up"), ("REMOVE k", "wrong number"),
            ("REMOVE k STATE running ITEMS", "no item"), ("REMOVE k COUNT 1", "unknown option"),
            ("EMPTY k ITEMS b", "wrong number"), ("DONE missing a", "not found")]:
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
    assert wire.ask("SEEN.QUEUE", "k").startswith(b"%13\r\n+waiting\r\n:0\r\n")
    wire.ask("SEEN.OFFER", "k", 0, "b", "p")
    assert wire.ask("SEEN.LIST", "k", 0).startswith(b"*2\r\n:0\r\n*1\r\n%8\r\n+item\r\n$1\r\nb")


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


def test_a_lost_queue_is_an_error_until_it_is_repaired_and_is_logged_once(serve, folder, seen):
    served = serve(folder)
    offer(served, "k", "a", "a")
    for path in folder.glob("*.queue-*"):
        path.unlink()
    for request in ("TAKE k 0 0 0 1", "QUEUE k", "LIST k 0", "EMPTY k", "OFFER k 0 b b"):
        with pytest.raises(redis.ResponseError, match="queue of .* is lost"):
            served.call(*f"SEEN.{request}".split())
        assert served.bf.add("k", request) == 1
    seen("doctor", "--repair", folder / "k.seen")
    assert offer(served, "k", "b", "b") == [b"queued"]
    assert served.stop().count("is lost") == 1


@pytest.mark.parametrize("how", ["close", "reset"])
def test_a_take_whose_client_has_gone_costs_no_attempt(serve, proxy, name, how):
    served = serve(proxy.url())
    offer(served, name, "a", "old", "a", "new")
    wire, arrived, gone = served.wire(), threading.Event(), threading.Event()
    proxy.intercept(lambda: arrived.set() or gone.wait(30), on="EVALSHA")
    wire.send(encode("SEEN.TAKE", name, 1, HOUR, HOUR, 1))
    assert arrived.wait(30)
    if how == "reset":
        reset(wire)
    wire.close()
    served.client.ping()  # so the server has seen that
    gone.set()
    assert [(task[1], task[3]) for task in take_soon(served, name)] == [(b"new", 1)]
