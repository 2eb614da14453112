"""SEEN.FORGET."""
import threading

import pytest
from serving import encode

from support.command import EXACT, hashes

pytestmark = pytest.mark.threaded


def test_a_forgotten_item_is_new_again_for_every_worker(serve, where, name, shared, seen):
    served = serve(where, "--mirrored")
    served.bf.madd(name, "a", "b", "c")
    assert served.call("SEEN.FORGET", name, "a", "never", "b") == [1, 0, 1]
    assert served.call("BF.CARD", name) == 1
    assert seen("dedup", shared, input=["a", "c"]).lines == ["a"]
    assert served.bf.madd(name, "a", "b", "c") == [0, 1, 0]


def test_pipelined_forgets_share_a_call_and_keep_their_order_with_adds(serve, folder):
    served = serve(folder, "--mirrored")
    served.bf.madd("k", "a", "b")
    calls = served.count("store_calls")
    wire = served.wire()
    wire.send(b"".join(encode("SEEN.FORGET", "k", item) for item in "abc")
              + encode("BF.ADD", "k", "a"))
    assert [wire.read() for _ in range(4)] == [b"*1\r\n:1\r\n"] * 2 + [b"*1\r\n:0\r\n", b":1\r\n"]
    assert served.count("store_calls") == calls + 2


def test_what_cannot_be_forgotten_is_an_error_that_says_why(serve, folder, seen):
    seen("add", "old", *EXACT, input=["ancient"])
    served = serve(folder, "--mirrored", "--fallback", "old")
    seen("create", folder / "plain.seen")
    served.bf.add("k", "a")
    wire = served.wire()
    assert wire.ask("SEEN.FORGET", "missing", "a") == b"-ERR not found\r\n"
    assert b"a new filter with --mirrored" in wire.ask("SEEN.FORGET", "plain", "a")
    error = wire.ask("SEEN.FORGET", "k", "a", "ancient")
    assert b"its fallback has" in error and error.endswith(b"(item 2)\r\n")
    assert served.bf.mexists("k", "a", "ancient") == [0, 1]
    assert "cannot forget" not in served.stop() and not (folder / "missing.seen").exists()


def test_the_kept_win_of_a_forgotten_item_makes_no_second_winner(serve, folder, seen):
    a, b = hashes(2)
    served = serve(folder, "--mirrored", "--type", "infohash")
    assert served.wire().ask("BF.MADD", "k", a, b, "nonsense").startswith(b"-ERR")
    assert served.call("SEEN.FORGET", "k", a.upper()) == [1]
    assert seen("dedup", folder / "k.seen", input=[a]).lines == [a]
    assert served.bf.madd("k", a, b) == [0, 1]


def test_a_filter_answers_while_a_forget_is_under_way(serve, fleet):
    server = fleet.server()
    proxy = fleet.proxy(server)
    served = serve(proxy.url(), "--mirrored", "--allow-drop")
    served.bf.add("k", "a")
    arrived, released = threading.Event(), threading.Event()
    proxy.intercept(lambda: (arrived.set(), released.wait(30)), on="XADD")
    forgetting, dropping = served.wire(), served.wire()
    forgetting.send(encode("SEEN.FORGET", "k", "a"))
    assert arrived.wait(30)
    calls = served.count("store_calls")
    dropping.send(encode("PING") + encode("DEL", "k"))
    assert dropping.read() == b"+PONG\r\n"
    assert served.count("store_calls") == calls + 1, "the next call begins beside the forget"
    released.set()
    assert forgetting.read() and dropping.read() == b":1\r\n"
    assert served.bf.add("k", "a") == 1


def test_forgets_alone_find_a_filter_that_was_replaced(serve, server, name, seen):
    served = serve(server.url(), "--mirrored")
    served.bf.add(name, "a")
    seen("drop", "--yes", server.url(name))
    seen("add", server.url(name), "--create", "--mirrored", input=["b"])
    wire = served.wire()
    assert b"*1\r\n:1\r\n" in [wire.ask("SEEN.FORGET", name, "b") for _ in range(2)]
