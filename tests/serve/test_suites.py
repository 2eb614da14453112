"""What users' own test suites ask of a Redis: a Unix socket, INFO and FLUSHDB."""
import pytest
import redis

from support.command import read_until
from support.proxy import ALWAYS
from support.servers import HOST


def test_a_unix_socket_serves_beside_the_port_and_goes_with_the_server(serve, folder, tmp_path):
    served = serve(folder, "--listen", "unix:s")
    read_until(served.process.stderr, "listening on s\n")
    with redis.Redis(unix_socket_path=str(tmp_path / "s")) as client:
        assert (client.bf().add("f", "a"), served.bf.add("f", "a")) == (1, 0)
    served.stop()
    assert not (tmp_path / "s").exists()


def test_only_a_dead_servers_socket_is_taken_over(seen, folder, tmp_path):
    for _ in range(2):
        child = seen.start("serve", "-q", folder, "--listen", "./s")
        assert read_until(child.stderr, "\n") == "seen: listening on ./s\n"
        assert "already in use" in seen("serve", folder, "--listen", "./s", status=4).err
        child.kill()
        child.wait()
    (tmp_path / "file").write_text("kept")
    for path, cause in (("./file", "already in use"), ("./" + "s" * 200, "too long"),
                        ("./none/s", "no such file")):
        assert cause in seen("serve", folder, "--listen", path, status=4).err
    assert (tmp_path / "file").read_text() == "kept"


def test_info_has_what_client_libraries_read(serve, folder):
    fields = serve(folder).client.info()
    assert (fields["arch_bits"], fields["cluster_enabled"]) == (64, 0)


@pytest.mark.parametrize("kind", ["folder", "server"])
def test_flushdb_drops_the_filters_and_nothing_else(serve, seen, fleet, folder, kind):
    server = fleet.server()
    where = folder if kind == "folder" else server.url()
    guarded = serve(where, "--capacity", "100")
    guarded.bf.add("earlier/run", "a")
    with pytest.raises(redis.ResponseError, match="--allow-drop"):
        guarded.client.flushdb()
    served = serve(where, "--allow-drop", "--listen", f"{HOST}:0", "--capacity", "100")
    for key in ("f", "lost"):
        served.bf.add(key, "a")
    seen("drop", "-y", folder / "lost.seen" if kind == "folder" else server.url("lost"))
    server.call("SET", "theirs", 1)
    folder.mkdir(exist_ok=True)
    (folder / "notes.seen").write_text("not a filter")
    assert served.client.flushdb(asynchronous=True)
    assert server.client.keys() == [b"theirs"]
    assert [file.name for file in folder.iterdir()] == ["notes.seen"]
    assert served.client.pipeline().flushall().execute_command("BF.ADD", "lost", "a").execute() == [
        True, 1]


@pytest.mark.parametrize("kind", ["folder", "server"])
def test_flushdb_spares_the_fallback(serve, seen, fleet, folder, kind):
    server = fleet.server() if kind == "server" else None
    folder.mkdir()
    old, copy = (server.url(name) if server else f"filters/{name}.seen" for name in ("old", "copy"))
    seen("add", old, "--create", "--capacity", "100", input=["x"])
    seen("copy", old, copy)
    served = serve(server.url() if server else folder, "--allow-drop", "--fallback", old)
    served.bf.add("f", "a")
    assert served.client.flushdb() and served.call("EXISTS", "f", "copy") == 0
    assert served.bf.madd("f", "x", "a") == [0, 1]


def test_flushdb_drops_nothing_that_it_cannot_tell_from_the_fallback(serve, seen, fleet):
    server = fleet.server()
    proxy = fleet.proxy(server)
    seen("add", server.url("old"), "--create", "--capacity", "100", input=["x"])
    served = serve(server.url(), "--allow-drop", "--fallback", proxy.url("old"))
    proxy.answer(b"-NOPERM not now\r\n", times=ALWAYS)
    with pytest.raises(redis.ResponseError, match="not now"):
        served.client.flushdb()
    proxy.heal()
    assert served.bf.madd("f", "x", "a") == [0, 1]
