"""A restarted server remembers the filters that it has opened, so their loss is still an error."""
import os
import shutil

import pytest
import redis

from support.servers import HOST

pytestmark = pytest.mark.threaded


def assert_lost(served, key):
    for request in ("BF.ADD %s x", "BF.EXISTS %s x", "BF.RESERVE %s 0.01 10", "EXISTS %s"):
        with pytest.raises(redis.ResponseError, match="the filter is lost"):
            served.call(*(request % key).split())


def test_a_redis_that_kept_nothing(serve, fleet, seen, tmp_path):
    server = fleet.server()
    seen("create", server.url("found"))
    first = serve(server.url())
    assert [first.bf.add("made", "x"), first.bf.exists("found", "x"),
            first.bf.exists("missing", "x")] == [1, 0, 0]
    first.process.kill()
    first.process.wait()
    server.restart(keep_data=False)

    (tmp_path / "elsewhere").mkdir()
    second = serve(server.url(db=0, query="path=plain"), cwd=tmp_path / "elsewhere")
    assert "2 filters are known from earlier runs" in second.log
    for key in ("made", "found"):
        assert_lost(second, key)
    assert server.call("KEYS", "*") == []
    assert second.bf.add("missing", "x") == 1
    seen("create", server.url("made"))
    assert second.bf.add("made", "x") == 1
    assert "found: the filter is lost" in second.stop()


def test_a_folder_that_was_wiped(serve, folder):
    first = serve(folder)
    first.bf.add("k", "x")
    first.stop()
    shutil.rmtree(folder)
    assert_lost(serve(folder), "k")


def test_servers_share_what_they_know_of_one_store_only(serve, fleet):
    server = fleet.server()
    one, two = serve(server.url()), serve(server.url())
    one.bf.add("k", "x")
    server.call("FLUSHALL")
    assert_lost(two, "k")
    for other in (server.url(db=1), server.url(query="db=2"), fleet.server().url()):
        assert serve(other).bf.add("k", "x") == 1
    server.call("FLUSHALL")
    assert_lost(serve(server.url(db=2)), "k")


@pytest.mark.parametrize("words", ["DEL k", "FLUSHDB"])
def test_dropping_a_lost_filter_forgets_it(serve, folder, words):
    serve(folder).bf.add("k", "x")
    (folder / "k.seen").unlink()
    serve(folder, "--allow-drop").call(*words.split())
    assert serve(folder).bf.add("k", "x") == 1


@pytest.mark.parametrize("variable, below", [("STATE_DIRECTORY", ""), ("HOME", ".local/state")])
def test_where_it_remembers(serve, folder, tmp_path, variable, below):
    (tmp_path / "file").touch()
    unusable = str(tmp_path / "file")
    env = {"XDG_STATE_HOME": "", "STATE_DIRECTORY": unusable, "HOME": unusable,
           variable: str(tmp_path / "state")}
    serve(folder, env=env).bf.add("k", "x")
    [record] = (tmp_path / "state" / below / f"seen-serve-{os.geteuid()}").glob("*/*")
    assert record.read_text() == "k"


def test_it_does_not_start_if_it_can_create_filters_but_not_remember_them(serve, seen, folder,
                                                                          tmp_path):
    (tmp_path / "file").touch()
    env = {"XDG_STATE_HOME": str(tmp_path / "file")}
    result = seen("serve", folder, "--listen", f"{HOST}:0", env=env, status=4, timeout=20)
    assert "set XDG_STATE_HOME" in result.err
    assert serve(folder, "--no-create", env=env).bf.create("k", 0.01, 100)


def test_a_filter_that_another_server_is_creating_is_not_lost(serve, proxy, name):
    one, other = serve(proxy.url()), serve(proxy.url())

    def create_meanwhile(reply):
        other.bf.add(name, "a")
        return reply

    fault = proxy.corrupt(create_meanwhile, on="STRLEN")  # the last command of an open
    assert one.bf.madd(name, "a", "b") == [0, 1] and fault.fired
