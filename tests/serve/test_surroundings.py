"""A fallback or a folder that changes under a running server, and how keys are reported."""
import os

import pytest
import redis

pytestmark = pytest.mark.threaded


@pytest.mark.parametrize("store", ["file", "redis"])
@pytest.mark.parametrize("fallback_in_redis", [False, True])
def test_a_replaced_fallback_is_reopened(serve, seen, fleet, where, name, fallback_in_redis):
    old = fleet.server().url("old") if fallback_in_redis else "old.seen"
    seen("add", old, "--create", "--capacity", 100, input=["first"])
    served = serve(where, "--fallback", old, "--capacity", 100)
    assert served.bf.madd(name, "first", "own") == [0, 1]

    seen("drop", "--yes", old)
    with pytest.raises(redis.ResponseError, match="old"):
        served.bf.add(name, "second")
    seen("add", old, "--create", "--capacity", 100, input=["second"])
    assert served.bf.madd(name + ":new", "first", "second") == [1, 0]
    assert served.bf.madd(name, "first", "second", "own") == [1, 0, 0]

    seen("drop", "--yes", old)
    seen("add", old, "--create", "--capacity", 100, input=["third"])
    assert served.bf.mexists(name + ":none", "second", "third") == [0, 1]
    assert served.bf.madd(name, "second", "third") == [1, 0]


def test_a_java_fallback_that_shrank_stays_lost(serve, seen, fleet, folder):
    server = fleet.server()
    old = server.url("old", "layout=java&bits=65536")
    seen("add", old, "--create", input=["first"])
    served = serve(folder, "--fallback", old, "--capacity", 100)
    assert served.bf.add("k", "first") == 0
    server.call("DEL", "old")
    server.call("SETBIT", "old", 5, 1)
    for key in ("k", "k", "other"):
        with pytest.raises(redis.ResponseError, match="lost"):
            served.bf.add(key, "first")


def test_the_folder_is_resolved_once(serve, tmp_path):
    for folder in ("one", "two"):
        (tmp_path / folder).mkdir()
    link = tmp_path / "current"
    link.symlink_to("one")
    served = serve("current", "--capacity", 100)
    link.unlink()
    link.symlink_to("two")
    assert served.bf.add("k", "x") == 1
    assert os.listdir(tmp_path / "one") == ["k.seen"]


def test_a_refused_key_gets_the_released_words(serve, folder, server):
    assert serve(folder).wire().ask("BF.ADD", "/" * 74, "x") == (
        b"-ERR the key is too long for a file's name: at most 220 bytes, escaped\r\n")
    wire = serve(server.url()).wire()
    assert wire.ask("EXISTS", "x" * 201) == b"-ERR the filter's name is longer than 200 bytes\r\n"
    assert wire.ask("EXISTS", "a\0b") == b"-ERR the filter's name in the address has a NUL byte\r\n"


def test_the_log_spells_a_key_as_its_file_does(serve, folder):
    key, spelt = ".a b\0é" + "x" * 150, "%2Ea%20b%00%C3%A9" + "x" * 150
    served = serve(folder, "--capacity", 100)
    served.bf.add(key, "x")
    (folder / f"{spelt}.seen").unlink()
    with pytest.raises(redis.ResponseError, match="lost"):
        served.bf.add(key, "x")
    log = served.stop()
    assert f"created the filter {spelt}\n" in log and f" {spelt}: the filter is lost" in log
