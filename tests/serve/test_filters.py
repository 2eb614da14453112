"""Which filter a key is, who creates it, and what happens when it is lost."""
import os
import socket

import pytest
import redis

from support import keys
from support.command import hashes, info
from support.servers import HOST, free_port

pytestmark = pytest.mark.threaded


def refused(naming):
    return pytest.raises(redis.ResponseError, match=naming)


def test_no_key_leaves_the_folder(serve, folder, tmp_path, seen):
    served = serve(folder, "--capacity", 100, "--allow-drop")
    names = {"crawl:urls-1.x": "crawl:urls-1.x", "../up": "%2E.%2Fup", "a/b": "a%2Fb",
             "a%2Fb": "a%252Fb", "a\0b": "a%00b", "é #": "%C3%A9%20%23"}
    assert [served.bf.add(key, "x") for key in names] == [1] * len(names)
    assert set(os.listdir(folder)) == {name + ".seen" for name in names.values()}
    assert os.listdir(tmp_path) == [folder.name]
    for key in ("", "x" * 300, "x" * 5000):
        with refused("key"):
            served.bf.add(key, "x")

    seen("create", "outside.seen", "--capacity", 100)
    (folder / "link.seen").symlink_to(tmp_path / "outside.seen")
    (folder / "text.seen").write_text("not a filter")
    for key, naming in (("link", "symbolic link"), ("text", "WRONGTYPE")):
        for words in (["BF.ADD", key, "x"], ["DEL", key]):
            with refused(naming):
                served.call(*words)
        assert (folder / f"{key}.seen").exists()


def test_a_key_is_a_name_in_redis_whatever_its_bytes(serve, fleet, seen):
    server = fleet.server()
    key = "a b#c?d@e/{f}%41é"
    assert serve(server.url()).bf.add(key, "x") == 1
    assert seen("list", server.url()).lines == [key]


def test_unasked_filters_take_the_command_line(serve, folder, seen):
    seen("create", folder.parent / "old.seen", "--capacity", 77)
    served = serve(folder, "--capacity", "5k", "--error-rate", "1e-6", "--type", "infohash")
    (folder.parent / "old.seen").rename(folder / "old.seen")
    assert served.bf.add("old", "text") == 1
    infohash = hashes(1)[0]
    assert served.wire().ask("BF.MADD", "new", infohash, "text", infohash.upper()) == (
        b"-ERR not an infohash (item 2)\r\n")
    assert served.bf.madd("new", infohash, infohash.upper()) == [1, 0]
    made = info(seen, folder / "new.seen")
    assert (made["capacity"], made["error_rate"]) == (5000, 1e-6)
    assert "created the filter new" in served.stop()


def test_reserve_takes_the_window(serve, folder, seen):
    served = serve(folder, "--window", "1h")
    for request in ("BF.RESERVE a 0.01 100", "BF.RESERVE b 0.01 100 EXPANSION 2", "BF.ADD c x"):
        served.call(*request.split())
    assert [info(seen, folder / f"{key}.seen")["window_ms"] for key in "abc"] == [3_600_000] * 3
    for request in ("BF.RESERVE d 0.01 100 NONSCALING", "BF.INSERT d NONSCALING ITEMS x"):
        with refused("--window.*NONSCALING"):
            served.call(*request.split())
    assert not (folder / "d.seen").exists()


def test_no_create_leaves_only_reserve(serve, folder):
    folder.mkdir()
    served = serve(folder, "--no-create")
    for request in ("BF.ADD k x", "BF.INSERT k CAPACITY 9 ITEMS x", "SEEN.CLAIM k me 9 x"):
        with refused("^not found$"):
            served.call(*request.split())
    assert served.bf.exists("k", "x") == 0 and not os.listdir(folder)
    served.bf.create("k", 0.01, 100)
    assert served.bf.add("k", "x") == 1


def test_a_lost_filter_is_an_error_until_someone_makes_it(serve, where, name, shared, seen):
    served = serve(where, "--allow-drop", "--capacity", 1000)
    assert served.bf.add(name, "x") == 1
    seen("drop", "--yes", shared)
    for request in ("BF.ADD %s x", "BF.EXISTS %s x", "BF.RESERVE %s 0.01 10", "BF.CARD %s",
                    "EXISTS %s", "BF.MADD %s x y"):
        with refused("lost"):
            served.call(*(request % name).split())
    seen("add", shared, "--create", "--capacity", 500, input=["y"])
    assert served.bf.madd(name, "x", "y") == [1, 0]

    seen("drop", "--yes", shared)
    seen("add", shared, "--create", "--capacity", 700, input=["z"])
    assert served.bf.madd(name, "x", "z") == [1, 0]

    assert served.client.delete(name, name + "x") == 1
    assert served.client.exists(name) == 0
    assert served.bf.add(name, "x") == 1


def test_a_lost_shard_is_an_error(serve, server, name):
    served = serve(server.url(), "--capacity", 1000)
    served.bf.add(name, "x")
    server.call("DEL", *keys.shards(server, name))
    for _ in range(2):
        with refused("shard"):
            served.bf.add(name, "x")
    server.call("DEL", *keys.every(server, name))


def test_a_java_key(serve, server, name, seen):
    key = f"{name}:bloom"
    layout = "layout=java&bits=65536"
    served = serve(server.url(query=layout))
    for request in ("BF.ADD", "BF.EXISTS"):
        with refused("missing"):
            served.call(request, key, "x")
    seen("add", server.url(key, layout), "--create", input=["before"])
    assert served.bf.madd(key, "before", "after", "after") == [0, 1, 0]
    assert seen("check", server.url(key, layout), input=["after"]).lines == ["after"]
    assert served.bf.info(key).size == 65536 // 8
    with refused("not UTF-8"):
        served.bf.add(key, b"\xff")

    server.call("DEL", key)
    server.call("SETBIT", key, 5, 1)  # as a Java worker would, straight after the loss
    for _ in range(2):
        with refused("lost"):
            served.bf.add(key, "before")
    server.call("DEL", key)


@pytest.mark.parametrize("command", ["BF.ADD", "BF.EXISTS"])
def test_a_percent_coded_layout_is_the_java_layout_too(serve, fleet, command):
    server = fleet.server()
    server.call("SETBIT", "bloom", 5, 1)
    served = serve(server.url(query="layout=%6aava"))
    with refused("missing"):
        served.call(command, "blom", "x")
    assert server.call("KEYS", "*") == [b"bloom"]
    assert served.bf.madd("bloom", "x", "x") == [1, 0]
    with refused("not UTF-8"):
        served.bf.add("bloom", b"\xff")


def test_a_fallback_counts_even_before_the_filter_exists(serve, folder, seen, tmp_path):
    seen("add", "old.seen", "--capacity", 100, input=["old"])
    served = serve(folder, "--fallback", "old.seen", "--capacity", 100)
    assert "error rate" in served.log
    assert served.bf.mexists("k", "old", "new") == [1, 0]
    assert served.bf.madd("k", "old", "new") == [0, 1]
    (tmp_path / "old.seen").unlink()
    for words in (["BF.ADD", "k", "old"], ["BF.ADD", "other", "new"], ["BF.EXISTS", "none", "old"]):
        with refused("old.seen"):
            served.call(*words)


def test_what_a_fallback_cannot_hold_is_absent(serve, folder, seen):
    seen("create", "old.seen", "--type", "infohash", "--capacity", 100)
    assert serve(folder, "--fallback", "old.seen").bf.exists("k", "text") == 0


def test_a_file_put_back_from_a_backup_is_taken_up(serve, folder):
    served = serve(folder, "--capacity", 100)
    served.bf.add("k", "x")
    backup = (folder / "k.seen").read_bytes()
    (folder / "k.seen").unlink()
    (folder / "k.seen").write_bytes(backup)
    assert served.bf.madd("k", "x", "y") == [0, 1]


def test_the_store_and_the_clients_have_separate_passwords(serve, fleet, tmp_path):
    (tmp_path / "store").write_text("one\n")
    (tmp_path / "clients").write_text("two\n")
    served = serve(fleet.server(password="one").url(), "--password-file", "store",
                   "--auth-file", "clients", "--capacity", 10, password="two")
    assert served.bf.add("k", "x") == 1


def test_what_cannot_work_is_refused_at_the_start(seen, fleet, tmp_path):
    locked = fleet.server(password="secret")
    (tmp_path / "file").touch()
    with socket.create_server((HOST, 0)) as taken:
        for arguments, status, naming in [
                (["f", "--listen", "0.0.0.0:0"], 2, "--auth-file"),
                (["f", "--listen", "6390"], 2, "HOST:PORT"),
                (["f", "--listen", f"{HOST}:{taken.getsockname()[1]}"], 4, "in use"),
                (["f", "--auth-file", "file"], 4, "empty"),
                (["f", "--fallback", "none.seen"], 4, "none.seen"),
                (["f", "--max-size", "1KiB"], 2, "too small"),
                (["file"], 2, "not a folder"),
                (["none", "--no-create"], 4, "No such file"),
                (["host:1234"], 2, "mistyped"),
                ([locked.url("name")], 2, "#name"),
                ([locked.url(auth=":wrong")], 4, "password"),
                ([f"redis://{HOST}:{free_port()}", "--timeout", "100ms"], 4, "refused")]:
            result = seen("serve", "--listen", f"{HOST}:0", *arguments, status=status, timeout=20)
            assert naming in result.err
