"""A server whose clients share its mirrors."""
import re
import resource

import pytest
import redis

from support import keys
from support.command import info, read_until
from support.library import items
from support.process import wait_until

pytestmark = pytest.mark.threaded
FULL = b"-ERR non scaling filter is full\r\n"


def error_of(served, *words):
    """Waits out the 100 ms in which a mirror answers by itself."""
    wire = served.wire()
    wait_until(lambda: wire.ask(*words).startswith(b"-"), "an error")
    return wire.ask(*words).decode()


@pytest.mark.parametrize("command", [("BF.ADD", "a"), ("BF.RESERVE", 0.01, 100)])
def test_what_it_creates_is_mirrored(serve, where, name, shared, seen, command):
    served = serve(where, "--mirrored")
    served.call(command[0], name, *command[1:])
    assert info(seen, shared)["mirrored"]
    assert served.bf.madd(name, "b", "b") == [1, 0]
    assert seen("dedup", shared, input=["b", "c"]).lines == ["c"]
    assert served.bf.madd(name, "c", "d") == [0, 1]


def test_an_existing_filter_opens_as_it_is(serve, seen, server, name):
    seen("create", server.url(name))
    assert serve(server.url(), "--mirrored").bf.add(name, "a") == 1
    assert not info(seen, server.url(name))["mirrored"]


def test_bad_options_are_refused_at_the_start(seen, folder, server):
    foreign = server.url(query="layout=java")
    assert "with no layout" in seen("serve", foreign, "--mirrored", status=2).err
    assert "nowhere" in seen("serve", folder, "--save-dir", "nowhere", status=2).err
    assert not folder.exists()


@pytest.mark.parametrize("capacity", [3, 30_000])
def test_nonscaling_refuses_the_first_item_too_many(serve, where, name, capacity):
    served = serve(where, "--mirrored")
    wire = served.wire()
    wire.ask("BF.RESERVE", name, 1e-9, capacity, "NONSCALING")
    batch = items(capacity + 10)
    for start in range(0, capacity - 2, 1000):
        assert all(served.bf.madd(name, *batch[start:min(start + 1000, capacity - 2)]))
    assert wire.ask("BF.MADD", name, *batch[capacity - 3:]) == b"*4\r\n:0\r\n:1\r\n:1\r\n" + FULL
    assert [wire.ask("BF.ADD", name, item) for item in ("new", batch[0])] == [FULL, b":0\r\n"]
    assert served.call("BF.CARD", name) == capacity
    described = served.bf.info(name)
    assert (described.capacity, described.expansionRate) == (capacity, None)


def test_counts_take_in_growth_and_other_writers(serve, where, name, shared, seen):
    served = serve(where, "--mirrored")
    served.bf.create(name, 1e-9, 1000, expansion=2)
    assert served.bf.info(name).capacity == 1000
    batch = items(2600)
    assert all(served.bf.madd(name, *batch[:2500]))
    seen("add", shared, input=batch)
    for each in (served, serve(where)):
        described = each.bf.info(name)
        assert (described.filterNum, described.insertedNum, described.expansionRate) == (1, 2600, 2)
        assert described.capacity > 2600 and described.size == info(seen, shared)["stored_bytes"]
        assert each.call("BF.CARD", name) == 2600


def test_a_rollback_is_put_back_and_logged_so(serve, fleet, seen):
    server = fleet.server()
    served = serve(server.url(), "--mirrored")
    served.call("BF.RESERVE", "crawl", 0.001, 1000)
    server.call("SAVE")
    assert served.bf.add("crawl", "a") == 1
    server.kill()
    server.start()
    assert served.bf.madd("crawl", "a", "b") == [0, 1]
    assert "crawl was rolled back; this server has put back" in served.stop()
    assert seen("check", server.url("crawl"), input=["a"]).lines == ["a"]


def test_a_lost_filter_is_saved_once_and_restored(serve, fleet, seen, tmp_path):
    server = fleet.server()
    (tmp_path / "saved").mkdir()
    served = serve(server.url(), "--mirrored", "--save-dir", "saved")
    assert served.bf.madd("crawl", "a", "b") == [1, 1]
    server.call("FLUSHALL")
    for words in (("BF.CARD", "crawl"), ("BF.ADD", "crawl", "c"), ("BF.EXISTS", "crawl", "a")):
        assert error_of(served, *words).startswith("-ERR")
    [file] = (tmp_path / "saved").iterdir()
    assert server.call("KEYS", "*") == []
    assert f"saved the mirror of crawl to {file};" in read_until(served.process.stderr, "restores")
    seen("copy", file, server.url("crawl"), "--mirrored", "--overwrite")
    assert served.bf.madd("crawl", "a", "b", "c") == [0, 0, 1]
    assert "saved the mirror" not in served.stop()


def test_a_mirror_is_saved_even_if_an_empty_filter_has_taken_its_place(serve, fleet, seen):
    server = fleet.server()
    served = serve(server.url(), "--mirrored")
    served.bf.add("crawl", "a")
    server.call("FLUSHALL")
    seen("create", server.url("crawl"), "--mirrored")
    served.wire().ask("BF.ADD", "crawl", "b")
    file = re.search(r"mirror of crawl to (\S+);", served.stop())[1]
    assert seen("check", file, input=["a"]).lines == ["a"]


def test_a_loss_after_a_repair_is_saved_again(serve, fleet, seen, tmp_path):
    server = fleet.server()
    served = serve(server.url(), "--mirrored")
    served.bf.add("crawl", "a")
    server.call("DEL", *[key for key in keys.every(server, "crawl") if key.endswith(":log")])
    error_of(served, "BF.ADD", "crawl", "z")
    seen("doctor", "--repair", server.url("crawl"), status=None)
    assert served.bf.add("crawl", "b") == 1
    server.call("FLUSHALL")
    error_of(served, "BF.ADD", "crawl", "c")
    files = re.findall(r"mirror of crawl to (\S+);", served.stop())
    assert sorted(files) == sorted(map(str, tmp_path.glob("seen-mirror-*")))
    assert [seen("check", file, input=["a", "b"]).lines for file in files] == [["a"], ["a", "b"]]


def test_a_mirror_with_no_memory_says_so(serve, folder, seen):
    served = serve(folder)
    seen("add", "bloom", "--capacity", "20M", input=["old"])
    seen("copy", "bloom", folder / "big.seen", "--mirrored")
    assert served.call("BF.CARD", "big") == 1
    with open(f"/proc/{served.process.pid}/statm") as sizes:
        mapped = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.prlimit(served.process.pid, resource.RLIMIT_AS,
                     (mapped + (20 << 20), resource.RLIM_INFINITY))
    with pytest.raises(redis.ResponseError, match="cannot have the"):
        served.bf.add("big", "a")
    resource.prlimit(served.process.pid, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    assert served.bf.add("big", "a") == 1
