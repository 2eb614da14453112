"""The guarantees hold on the fast paths when things break."""
import pytest

from support import keys
from support.library import (NEW, OLD, UNKNOWN, Handle, Status, assert_loud,
                             having, items)
from support.process import wait_until
from paths import fast_paths, temporary_keys

BATCH = items(400)
LAST_COMMAND = {"bulk": "EXEC", "module": "SEEN.ADD"}
each_fast_path = pytest.mark.parametrize("path", LAST_COMMAND)


def delete(server, key):
    server.call("DEL", key)


def retype(server, key):
    delete(server, key)
    server.call("RPUSH", key, "x")


def replace(server, key):
    server.call("SET", key,
                server.call("GET", keys.shards(server, "default")[0]))


def truncate(server, key):
    server.call("SET", key, server.call("GETRANGE", key, 0, 99))


@each_fast_path
@pytest.mark.parametrize("harm", [delete, retype, replace, truncate])
def test_a_lost_shard_is_loud(loaded, path, harm):
    handle = Handle().create(loaded.url(query=f"path={path}"))
    handle.add(BATCH)
    key = keys.shards(loaded, "default")[2]
    harm(loaded, key)
    assert_loud(handle, BATCH, Status.LOST, naming="shard")
    assert harm is not delete or not loaded.call("EXISTS", key)
    assert not temporary_keys(loaded)


@each_fast_path
@pytest.mark.parametrize("grow", [False, True])
@pytest.mark.parametrize("when", ["request", "before", "during", "after"])
def test_a_lost_reply_drops_no_item(fleet, loaded, path, when, grow):
    proxy = fleet.proxy(loaded)
    handle = Handle().create(proxy.url(query=f"path={path}"), grow=grow)
    handle.add(["first"])
    batch = items(13_000) if path == "module" else BATCH  # enough for several commands
    fault = proxy.cut(when, on=LAST_COMMAND[path], skip=2)
    answers, error = handle.attempt("add", batch)
    assert fault.fired
    # It is a race whether the commands after the cut had reached the server.
    assert set(answers) in {"request": [{NEW}], "after": [{NEW}, {NEW, UNKNOWN}]}.get(
        when, [{NEW, UNKNOWN}])
    assert (error and error.status) == (
        Status.UNAVAILABLE if UNKNOWN in answers else None)
    assert handle.check(batch) == OLD * len(batch)
    assert not temporary_keys(loaded)


@pytest.mark.parametrize("command", ["SET", "BITOP", "DEL", "EXEC"])
def test_a_killed_client_leaves_no_temporary_key(fleet, loaded, seen, command):
    proxy = fleet.proxy(loaded)
    handle = Handle().create(loaded.url())
    before = keys.every(loaded, "default")
    child = seen.start("add", proxy.url(query="path=bulk"))

    def kill():
        child.kill()
        raise ConnectionError
    fault = proxy.intercept(kill, on=command, skip=2)
    child.communicate("\n".join(BATCH).encode())
    assert fault.fired
    wait_until(lambda: all(client["multi"] == "-1"
                           for client in loaded.client.client_list()))
    assert fast_paths(loaded) == {"bulk"}
    assert keys.every(loaded, "default") == before
    assert 0 < len(having(OLD, BATCH, handle.check(BATCH))) < len(BATCH)
