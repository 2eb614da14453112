"""The module's own commands and options, without the library between."""
import struct

import pytest
import redis

from support import keys
from support.library import Handle
from paths import COUNT, MODULE, module_command

COMMANDS = ("SEEN.ADD", "SEEN.CHECK")
MOST_HASHES = 4096


def request(shard, numbers, quota=2**64 - 1):
    spread = (number * 0x9e3779b97f4a7c15 % 2**64 for number in numbers)
    return shard[16:24] + struct.pack(">Q", quota) + b"".join(
        struct.pack(">QQ", value, value) for value in spread)


def reply(shard, count, added, bitmap):
    return shard[16:24] + struct.pack(">QI", count, added) + bitmap


def patched(shard, offset, patch):
    return shard[:offset] + patch + shard[offset + len(patch):]


@pytest.fixture
def shard(loaded):
    """The bytes of an empty shard, which are also in the key `s`."""
    Handle().create(loaded.url(), 5000)
    value = loaded.call("GET", keys.shards(loaded, "default")[0])
    loaded.call("SET", "s", value)
    return value


def assert_refused(server, error, *arguments):
    before = server.call("DUMP", "s")
    for command in COMMANDS:
        with pytest.raises(redis.ResponseError, match=error):
            server.call(command, *arguments)
    assert server.call("DUMP", "s") == before


def test_replies_are_as_documented(loaded, shard):
    assert loaded.call("SEEN.VERSION") == 1
    ask = request(shard, [1, 2, 1])
    assert loaded.call("SEEN.CHECK", "s", ask) == reply(shard, 0, 0, b"\xe0")
    assert loaded.call("GET", "s") == shard
    assert loaded.call("SEEN.ADD", "s", ask) == reply(shard, 2, 3, b"\xc0")
    assert loaded.call("SEEN.ADD", "s", ask) == reply(shard, 2, 3, b"\x00")
    assert loaded.call("SEEN.ADD", "s", request(shard, [])) == reply(
        shard, 2, 0, b"")


def test_one_command_takes_several_shards_or_changes_none(loaded, shard):
    loaded.call("SET", "t", shard)
    one, other = request(shard, [1, 2]), request(shard, [1])
    assert_refused(loaded, "NOSHARD", "s", one, "missing", other)
    assert_refused(loaded, "16 bytes", "s", one, "t", other[:-1])
    assert_refused(loaded, "4096", "s", one, "t", request(shard, range(MOST_HASHES - 1)))
    assert_refused(loaded, "wrong number", *["s", other] * 257)
    assert loaded.call("SEEN.ADD", "s", one, "t", other, "s", other) == (
        reply(shard, 2, 2, b"\xc0") + reply(shard, 1, 1, b"\x80") + reply(shard, 2, 1, b"\0"))
    assert len(loaded.call("SEEN.CHECK", *["s", request(shard, range(16))] * 256)) == 256 * 22
    loaded.call("ACL", "SETUSER", "narrow", "on", "nopass", "~s", "+@all")
    with redis.Redis(*loaded.endpoint.split(":"), username="narrow", password="x") as user:
        with pytest.raises(redis.ResponseError, match="permission"):
            user.execute_command("SEEN.CHECK", "s", one, "t", other)


def test_adding_stops_at_the_quota(loaded, shard):
    ask = request(shard, [1, 1, 2, 3, 1], quota=2)
    assert loaded.call("SEEN.ADD", "s", ask) == reply(shard, 2, 3, b"\xb0")
    assert loaded.call("SEEN.ADD", "s", ask) == reply(shard, 2, 0, b"\x10")


def test_a_sealed_shard_takes_nothing(loaded, shard):
    sealed = patched(shard, 23, b"\1")
    loaded.call("SET", "s", sealed)
    assert loaded.call("SEEN.ADD", "s", request(shard, [1])) == reply(
        sealed, 0, 0, b"\x80")
    assert loaded.call("GET", "s") == sealed


def test_malformed_requests_are_refused(loaded, shard):
    good = request(shard, [1])
    for arguments in ((), ("s",), ("s", good, "more")):
        assert_refused(loaded, "wrong number", *arguments)
    for bad in (b"", good[:8], good[:17], good[:-1], good + b"x"):
        assert_refused(loaded, "16 bytes", "s", bad)
    assert_refused(loaded, "4096", "s", request(shard, range(MOST_HASHES + 1)))
    with pytest.raises(redis.ResponseError, match="wrong number"):
        loaded.call("SEEN.VERSION", "more")
    loaded.call("SEEN.ADD", "s", request(shard, range(MOST_HASHES)))
    assert loaded.call("GET", "s")[COUNT] == struct.pack(">Q", MOST_HASHES)


@pytest.mark.parametrize("command", [
    ("DEL", "s"), ("RPUSH", "s", "x"), ("HSET", "s", "x", "y"),
    ("SET", "s", ""), ("SET", "s", 7), ("SET", "s", "SEENBITS"),
    ("SETRANGE", "s", 5 << 20, "x")], ids=str)
def test_other_values_are_left_as_they_are(loaded, shard, command):
    loaded.call("DEL", "s")
    loaded.call(*command)
    encoding = loaded.call("OBJECT", "ENCODING", "s")
    assert_refused(loaded, "NOSHARD", "s", request(shard, [1]))
    assert loaded.call("OBJECT", "ENCODING", "s") == encoding


def test_a_damaged_header_is_no_shard(loaded, shard):
    patches = [(0, b"X"), (8, b"\2"), (9, b"\0"), (9, b"\x21"), (9, b"\xff"),
               (10, b"\0\0"), (10, b"\0\x60"), (10, b"\x80\0"),
               (12, bytes(4)), (12, b"\xff" * 4), (16, bytes(7))]
    for value in (shard[:54], shard[:55], shard[:-1], shard + b"\0",
                  *(patched(shard, *patch) for patch in patches)):
        loaded.call("SET", "s", value)
        assert_refused(loaded, "NOSHARD", "s", request(shard, range(100)))


def test_an_add_is_a_change_to_those_who_watch(loaded, shard):
    with loaded.connect().pipeline() as watcher:
        watcher.watch("s")
        loaded.call("SEEN.ADD", "s", request(shard, [1]))
        watcher.multi()
        with pytest.raises(redis.WatchError):
            watcher.ping().execute()


def test_the_module_loads_only_with_known_options(fleet):
    server = fleet.server(*module_command())
    for bad in ("verbatim", "replicate", "replicate other", "other plain",
                "replicate plain more", "replicate verbatim\0"):
        with pytest.raises(redis.ResponseError):
            server.call("MODULE", "LOAD", str(MODULE), *bad.split())
        assert server.call("COMMAND", "INFO", "seen.add") == [None]
    assert "replicate plain, replicate verbatim" in server.log.read_text()
    for good in ("", "replicate plain", "REPLICATE Verbatim"):
        server.call("MODULE", "LOAD", str(MODULE), *good.split())
        assert server.call("SEEN.VERSION") == 1
        server.call("MODULE", "UNLOAD", "seen")


def test_a_command_repeated_after_unloading_is_unknown(fleet):
    server = fleet.server(*module_command())
    server.call("MODULE", "LOAD", str(MODULE))
    users = [server.connect() for _ in range(2)]
    for user in users:
        assert user.execute_command("SEEN.VERSION") == 1
    bystander = server.connect()
    number = bystander.client_id()
    server.call("MODULE", "UNLOAD", "seen")
    for user in users:
        with pytest.raises(redis.ResponseError, match="unknown command"):
            user.execute_command("SEEN.VERSION")
    assert bystander.client_id() == number


def test_plain_replication_needs_setrange(fleet):
    server = fleet.server('rename-command setrange ""', *module_command())
    with pytest.raises(redis.ResponseError):
        server.call("MODULE", "LOAD", str(MODULE))
    assert "SETRANGE is renamed" in server.log.read_text()
    server.call("MODULE", "LOAD", str(MODULE), "replicate", "verbatim")
    assert server.call("SEEN.VERSION") == 1


def test_a_second_load_is_refused_and_changes_nothing(fleet):
    server = fleet.server(*module_command())
    server.call("MODULE", "LOAD", str(MODULE))
    with pytest.raises(redis.ResponseError):
        server.call("MODULE", "LOAD", str(MODULE), "replicate", "verbatim")
    replica = fleet.replica(server)
    Handle().create(server.url(query="path=module")).add(["item"])
    server.wait_for_replicas()
    assert keys.bits(replica, "default") == keys.bits(server, "default")
