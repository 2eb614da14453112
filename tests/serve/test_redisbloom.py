"""layout=redisbloom, with another `seen serve` as the server that speaks BF.*."""
import re

import pytest
import redis

from support.command import EXACT, finish, hashes, info, read_until, saved, send
from support.library import Handle, Status, fails
from support.proxy import ALWAYS
from support.servers import HOST, make_url

pytestmark = pytest.mark.threaded

OLD, NEW = hashes(20), hashes(20, 20)


@pytest.fixture
def bloom(serve):
    """Its key `crawl` holds OLD."""
    served = serve("bloom", "--allow-drop", *EXACT)
    served.url = lambda key=None: make_url(
        "redis", f"{HOST}:{served.port}", key, "layout=redisbloom")
    served.bf.madd("crawl", *OLD)
    return served


def test_check_asks_the_server(seen, bloom):
    # More than one run of commands, by count and by bytes.
    many = hashes(40_000, 100) + [str(number) * 200_000 for number in range(4)]
    odd = [b"", b"a b\0\xff"]
    bloom.bf.madd("crawl", *many[::3], *odd)
    assert seen("check", bloom.url("crawl"), input=NEW + many + OLD).lines == many[::3] + OLD
    assert Handle().open(bloom.url("crawl")).check([*odd, b"a"]) == "OON"


def test_info_gives_no_rate_that_is_unknown(seen, bloom):
    figures = info(seen, bloom.url("crawl"))
    assert [figures[key] for key in ("path", "items", "capacity", "grows")] == [
        "redisbloom", 20, 10**6, True]
    assert [figures[key] for key in ("error_rate", "current_error_rate", "fill")] == [None] * 3
    text = seen("info", bloom.url("crawl")).out
    assert re.findall(r".*(?:rate|fill|nan).*", text) == ["error rate          unknown"]
    assert seen("dedup", ":memory:", "--fallback", bloom.url("crawl")).err.endswith(
        "#crawl, which holds 20 items\n")


def test_the_rate_that_valkey_bloom_tells_is_shown(seen, bloom, fleet):
    proxy = fleet.proxy(bloom)
    proxy.corrupt(lambda reply: b"*12\r\n+Error rate\r\n$4\r\n0.01\r\n" + reply[5:],
                  on="BF.INFO", times=ALWAYS)
    figures = info(seen, proxy.url("crawl", "layout=redisbloom"))
    assert (figures["error_rate"], figures["items"]) == (0.01, 20)


def test_a_missing_or_wrong_key_is_refused(seen, bloom, server, tmp_path):
    (tmp_path / "bloom" / "other.seen").write_text("no filter")
    for address, status, naming in [
            (bloom.url("typo"), 4, "missing"), (bloom.url("other"), 4, "another type"),
            (bloom.url(), 2, "needs the key"),
            (server.url("crawl", "layout=redisbloom"), 4, "lacks RedisBloom")]:
        for command in (["check"], ["info"], ["dedup", "new.seen", "--fallback"]):
            assert naming in seen(*command, address, status=status).err
    assert not (tmp_path / "new.seen").exists()


@pytest.mark.parametrize("made_anew", [False, True])
def test_a_key_that_is_lost_stops_the_worker(seen, bloom, made_anew):
    child = seen.start("dedup", ":memory:", "--fallback", bloom.url("crawl"))
    send(child, OLD[0], "first")
    assert read_until(child.stdout, "first\n") == "first\n"
    bloom.call("DEL", "crawl")
    if made_anew:
        bloom.bf.add("crawl", "x")
    send(child, *OLD)
    status, printed, error = finish(child)
    assert (status, printed, saved(error)) == (4, [], OLD)
    assert "lost data" in error


def test_writes_are_refused(seen, bloom):
    address = bloom.url("crawl")
    for command in (["dedup"], ["add"], ["claim"], ["create"], ["clear", "-y"], ["drop", "-y"]):
        assert "RedisBloom layout" in seen(*command, address, input=NEW, status=4).err
    with fails(Status.MISMATCH, naming="no parameters"):
        Handle().open(address, capacity=5)
    assert bloom.bf.mexists("crawl", *OLD, *NEW) == [1] * 20 + [0] * 20


def test_serve_falls_back_key_by_key(serve, bloom, where, name, tmp_path):
    bloom.bf.add(name, "a")
    bloom.bf.add(name + ":2", "b")
    (tmp_path / "bloom" / f"{name}:3.seen").write_text("no filter")
    served = serve(where, "--fallback", bloom.url(), "--capacity", 100)
    assert "for each key" in served.log
    for key, known in (("", [1, 0]), (":2", [0, 1]), (":3", [0, 0]), (":4", [0, 0])):
        assert served.bf.mexists(name + key, "a", "b") == known
        assert served.bf.madd(name + key, "a", "b") == [1 - each for each in known]


def test_serve_does_not_take_a_lost_filter_for_none(serve, bloom, where, name):
    bloom.bf.add(name, "a")
    served = serve(where, "--fallback", bloom.url(), "--capacity", 100)
    assert served.bf.add(name, "a") == 0
    bloom.call("DEL", name)
    for _ in range(2):
        with pytest.raises(redis.ResponseError, match="lost data"):
            served.bf.add(name, "a")
    assert served.bf.add(name + ":2", "a") == 1
    bloom.bf.add(name, "a")
    assert served.bf.madd(name, "a", "b") == [0, 1]


def test_serve_checks_the_fallbacks_server_at_the_start(seen, server):
    assert "lacks RedisBloom" in seen(
        "serve", "filters", "--listen", f"{HOST}:0", "--fallback",
        server.url(query="layout=redisbloom"), status=4, timeout=20).err


@pytest.mark.parametrize("kind", [b"MBbloom--", b"bloomfltr"])
def test_serve_starts_no_empty_filter_over_one(serve, seen, bloom, fleet, kind):
    store = fleet.server()
    proxy = fleet.proxy(store)
    proxy.corrupt(lambda reply: reply.replace(b"stream", kind), on="TYPE", times=ALWAYS)
    for key in ("crawl", "afresh"):
        store.call("XADD", key, "*", "stands for", "a module's key")

    for options in ([], ["--fallback", bloom.url("crawl")]):
        wire = serve(proxy.url(), *options).wire()
        for words in ("BF.ADD afresh x", "BF.EXISTS afresh x", "BF.RESERVE afresh 0.01 10",
                      "BF.CARD afresh", "SEEN.CLAIM afresh me 1000 x"):
            assert re.match(rb"-WRONGTYPE .*--fallback.*layout=redisbloom.*seen create",
                            wire.ask(*words.split()))
    assert store.call("DBSIZE") == 2

    seen("create", proxy.url("afresh"), "--capacity", 100)
    assert wire.ask("BF.ADD", "afresh", "x") == b":1\r\n"
    served = serve(proxy.url(), "--fallback", bloom.url(), "--capacity", 100)
    assert served.bf.madd("crawl", OLD[0], NEW[0]) == [0, 1]


def test_serve_promotes_and_counts(serve, seen, bloom, folder):
    served = serve(folder, "--fallback", bloom.url(), "--promote", *EXACT)

    def counts():
        return served.count("repeats"), served.count("fallback_repeats")

    assert served.bf.exists("crawl", OLD[0]) == 1 and counts() == (1, 1)
    assert served.bf.madd("crawl", *OLD[:4], NEW[0]) == [0, 0, 0, 0, 1] and counts() == (5, 5)
    assert served.bf.mexists("crawl", *OLD[:6], NEW[0]) == [1] * 7 and counts() == (12, 7)
    seen("fallback", folder / "crawl.seen", "--remove")
    assert seen("check", folder / "crawl.seen", input=OLD + NEW).lines == OLD[:6] + NEW[:1]
    assert "repeats" not in bloom.client.info()
