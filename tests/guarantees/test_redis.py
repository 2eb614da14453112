"""The Redis store on one healthy server: access, names, cost and creation."""
import contextlib
import itertools
import socket
from urllib.parse import quote

import pytest

from support import keys
from support.library import (NEW, OLD, SHORT_MS, Handle, SeenError, Status,
                             assert_works, fails, items)
from support.servers import HOST, free_port, make_url

PASSWORD = "s3cr#t/p@ss:w%rd"
ESCAPED = quote(PASSWORD, safe="")
FEW_SHARDS = 30_000


@pytest.fixture(scope="module")
def locked(shared_fleet):
    return shared_fleet.server("user crawler on >own-s3cr ~* +@all",
                               password=PASSWORD)


@pytest.mark.parametrize("auth", [f":{ESCAPED}", "crawler:own-s3cr"])
def test_credentials_in_the_address_come_first(locked, name, auth):
    handle = Handle(env={"SEEN_PASSWORD": "wrong"})
    assert_works(handle.create(locked.url(name, auth=auth), password="wrong"))


def test_the_password_option_comes_before_the_environment(locked, name):
    handle = Handle(env={"SEEN_PASSWORD": "wrong"})
    assert_works(handle.create(locked.url(name), password=PASSWORD))


@pytest.mark.parametrize("env", [
    {"SEEN_PASSWORD": PASSWORD, "REDISCLI_AUTH": "wrong"},
    {"REDISCLI_AUTH": PASSWORD}], ids=["own", "redis-cli"])
def test_a_password_is_read_from_the_environment(locked, name, env):
    assert_works(Handle(env=env).create(locked.url(name)))


@pytest.mark.parametrize("auth", ["", ":s3cr", "crawler:s3cr", "nobody:s3cr"])
def test_a_refused_password_is_denied_and_not_shown(locked, name, auth):
    with fails(Status.DENIED, naming="password") as caught:
        Handle().create(locked.url(name, auth=auth))
    assert "s3cr" not in caught.value.message


def test_a_database_number_keeps_filters_apart(proxy, server, name):
    handle = Handle().create(proxy.url(name, db=3))
    proxy.disconnect()
    assert_works(handle)
    assert server.connect(db=3).exists(keys.parameters(name))
    assert not keys.every(server, name)


def test_a_database_that_does_not_exist_is_named(server, name):
    with fails(Status.ARGUMENT, naming="database 99"):
        Handle().create(server.url(name, db=99))
    assert not keys.every(server, name)


def test_a_unix_socket_and_a_host_name_reach_one_filter(server, name):
    assert Handle().create(f"unix://{server.socket}#{name}").add(["a"]) == NEW
    by_name = make_url("redis", f"localhost:{server.port}", name)
    assert Handle().open(by_name).add(["a"]) == OLD


def test_an_ipv6_address_works(fleet):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    server = fleet.server("bind ::1")
    assert_works(Handle().create(f"redis://[::1]:{server.port}"))
    assert keys.every(server, "default")


def test_a_closed_port_is_named():
    endpoint = f"{HOST}:{free_port()}"
    with fails(Status.UNAVAILABLE, naming=endpoint):
        Handle().open(f"redis://{endpoint}", timeout_ms=SHORT_MS)


def test_a_server_that_never_answers_times_out(proxy, name):
    proxy.freeze()
    with fails(Status.UNAVAILABLE, naming=proxy.endpoint):
        Handle().open(proxy.url(name), timeout_ms=SHORT_MS)


def trips(proxy, call, batch, expected):
    proxy.reset_counts()
    assert call(batch) == expected
    # Every few seconds a handle asks whether the server has gained the module.
    return proxy.round_trips - ("SEEN.VERSION" in proxy.commands)


@pytest.mark.parametrize("size", [1, 100])
def test_a_repeat_takes_one_round_trip_and_a_new_item_two(proxy, name, size):
    handle = Handle().create(proxy.url(name), 2_000_000, 1e-4)
    proxy.patience = 0.02
    for prefix in "abc":
        batch = items(size, prefix)
        assert trips(proxy, handle.check, batch, NEW * size) == 1
        assert trips(proxy, handle.add, batch, NEW * size) <= 2
        assert trips(proxy, handle.add, batch, OLD * size) == 1


@pytest.mark.parametrize("store", ["redis", "cluster"])
def test_odd_names_are_separate_filters(place, name):
    patterns = ["%s", "{%s}", "%s}", "{%s", "{}%s", "%s*", "%s é", "%s:0:0"]
    addresses = [place.url(quote(each % name)) for each in patterns]
    handles = [Handle().create(address) for address in addresses]
    for address, handle in zip(addresses, handles):
        assert_works(handle)
        handle.drop(address)
    assert not any(master.call("KEYS", f"*{name}*")
                   for master in place.masters())


@pytest.mark.parametrize("command", [("SET", "mine"), ("RPUSH", "mine")])
def test_a_foreign_key_is_refused_and_never_dropped(server, name, command):
    key = keys.parameters(name)
    server.call(command[0], key, command[1])
    before = server.call("DUMP", key)
    for call in (Handle().create, Handle().drop):
        with fails(Status.FORMAT, naming=name):
            call(server.url(name))
    assert server.call("DUMP", key) == before
    assert keys.every(server, name) == [key]


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_a_filter_too_large_for_maxmemory_leaves_nothing(fleet, policy):
    server = fleet.server("maxmemory 20mb", f"maxmemory-policy {policy}")
    server.call("SET", "bystander", 1)
    with fails(Status.FULL, naming="memory"):
        Handle().create(server.url(), 20_000_000, 1e-4)
    assert server.call("KEYS", "*") == [b"bystander"]
    assert_works(Handle().create(server.url(), 1_000_000, 1e-4))


def test_so_does_one_whose_user_may_not_ask_about_memory(fleet):
    server = fleet.server("maxmemory 20mb", "user u on >p ~* +@all -info")
    with fails(Status.FULL, naming="memory"):
        Handle().create(server.url(auth="u:p"), 20_000_000, 1e-4)
    assert server.call("KEYS", "*") == []


@contextlib.contextmanager
def unless_it_fails_with(status):
    try:
        yield
    except SeenError as error:
        assert error.status == status, error


@pytest.mark.parametrize("then", ["create", "drop"])
def test_a_creator_may_be_cut_off_at_any_command(proxy, server, name, then):
    address, creator, other = server.url(name), Handle(), Handle()
    skip, finished = 0, False
    while not finished:
        cut = proxy.cut("request", skip=skip, stay_down=True)
        with unless_it_fails_with(Status.UNAVAILABLE):
            creator.create(proxy.url(name), FEW_SHARDS, timeout_ms=100)
            finished = not cut.fired
        proxy.heal()
        if then == "create":
            assert_works(other.create(address, FEW_SHARDS))
        with unless_it_fails_with(Status.NOT_FOUND):
            other.drop(address)
        skip += cut.fired  # on a busy machine the time-out may come before the cut
    assert skip > 3
    assert not keys.every(server, name)


def test_a_creator_overtaken_at_any_command_erases_nothing(proxy, server,
                                                           name):
    address, rival, batch = server.url(name), Handle(), items(100)
    slow = Handle()
    for skip in itertools.count():
        fault = proxy.intercept(
            lambda: rival.create(address, FEW_SHARDS).add(batch), skip=skip)
        slow.create(proxy.url(name), FEW_SHARDS)
        proxy.heal()
        if not fault.fired:
            break
        assert slow.check(batch) == rival.check(batch) == OLD * 100
        assert slow.inspect().items == 100
        rival.drop(address)
        assert not keys.every(server, name)
    assert skip > 3
