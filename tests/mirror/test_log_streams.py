"""What is particular to Redis in how it keeps a mirrored filter's log, manifest and sectors."""
import collections

import pytest

from support import keys
from support.library import Status
from support.process import BUILD, run, start, wait_until
from support.stores import MINIMAL_USER

NOT_APPENDED, IN_DOUBT, APPENDED = range(3)
TRAILER = 2**32 - 1


class Log:
    """A new mirrored filter with a log of one entry. log_driver.c explains the verbs."""

    def __init__(self, url, wait_replicas=0):
        self.driver = start([BUILD / "tests" / "log_driver", url, wait_replicas], text=True)
        self.call("begin")
        self.call("read")

    def attempt(self, *words):
        print(*words, file=self.driver.stdin, flush=True)
        status, results, message = self.driver.stdout.readline().split("\t")
        return Status(int(status)), tuple(map(int, results.split())), message

    def call(self, *words):
        status, results, message = self.attempt(*words)
        assert status == Status.OK, message
        return results

    def error(self, expected, *words):
        status, _, message = self.attempt(*words)
        assert status == expected, message
        return message


def key(place, name, part):
    [found] = [each for each in keys.every(place, name) if f":{part}" in each]
    return found


def numbers(place, stream):
    return [int(id.split(b"-")[1]) for id, _ in place.owner(stream).client.xrange(stream)]


# ---- The stored form ----

def test_the_streams_have_the_documented_entries(server, name):
    log = Log(server.url(name))
    log.call("append")
    log.call("write", 3, 5, 140000)
    assert server.client.xrange(key(server, name, "log")) == [
        (b"99999999999999-1", {b"v": b"value"}), (b"99999999999999-2", {b"v": b"record"})]
    assert server.client.xrange(key(server, name, "manifest")) == [
        (b"99999999999999-1", {b"v": b"value"})]
    values = [b"\5" * size for size in (65472, 65472, 5096, 3960)]
    values.append((140000).to_bytes(8, "big") + bytes(8))
    assert server.client.xrange(key(server, name, "sector:3{")) == [
        (b"%d-%d" % (1 << 32, 5 << 32 | piece), {b"v": value})
        for piece, value in zip([0, 1, 2, 3, TRAILER], values)]


def test_sectors_are_spread_over_a_cluster(cluster, name):
    log = Log(cluster.url(name))
    for index in range(0, 256, 32):
        log.call("write", index, 1, 10)
    owners = collections.Counter(cluster.owner(each) for each in keys.every(cluster, name)
                                 if ":sector:" in each)
    assert sorted(owners.values()) == [2, 3, 3]


def test_sectors_waste_little_memory(fleet):
    server = fleet.server()
    if "jemalloc" not in server.info()["mem_allocator"]:
        pytest.skip("the sizes of the pieces suit jemalloc")
    log = Log(server.url("f"))
    for entry in (1, 2):
        for index in range(32):
            log.call("write", index, entry, 375000 + 500 * (index - 16))
            log.call("delete_older", index, entry)
    before = server.info()["used_memory"]
    server.call("DEL", *[each for each in keys.every(server, "f") if ":sector:" in each])
    assert 0.99 < (before - server.info()["used_memory"]) / (32 * 375000) < 1.015


def test_older_versions_stay_if_a_rollback_has_taken_the_new_one(server, name):
    log = Log(server.url(name))
    log.call("write", 0, 1, 10)
    log.call("delete_older", 0, 2)
    assert log.call("load", 0) == (1, True)


def test_a_long_log_is_trimmed_in_steps(fleet):
    server = fleet.server()
    log = Log(server.url("f"))
    stream = key(server, "f", "log")
    server.call("EVAL", "for i = 1, 20000 do redis.call('XADD', KEYS[1], '*', 'v', 'x') end",
                1, stream)
    log.call("trim", 19999)
    assert numbers(server, stream) == [19999, 20000, 20001]
    assert server.calls()["XTRIM"] >= 7


# ---- Lost replies, and other servers ----

@pytest.mark.parametrize("when, stored", [("request", [1]), ("before", [1, 2])])
def test_a_record_in_doubt_is_not_sent_again(proxy, server, name, when, stored):
    log = Log(proxy.url(name))
    proxy.cut(when, on="XADD")
    assert log.call("append", 10) == (IN_DOUBT, 0, True, len(stored))
    assert numbers(server, key(server, name, "log")) == stored


def test_a_record_that_was_refused_for_now_is_sent_again(proxy, name):
    log = Log(proxy.url(name))
    fault = proxy.answer(b"-NOREPLICAS Not enough good replicas to write.\r\n", on="XADD")
    assert log.call("append", 10) == (APPENDED, 2, False, 2)
    assert fault.fired


def test_nothing_is_written_to_a_server_that_may_have_changed(fleet):
    server = fleet.server()
    log = Log(server.url("f"))
    log.call("append")
    server.restart()
    log.call("add_state", 2)
    log.call("trim", 2)
    assert log.call("append", 10) == (NOT_APPENDED, 0, True, 2)
    assert numbers(server, key(server, "f", "manifest")) == [1]
    assert log.call("append", 10) == (APPENDED, 3, False, 3)


def test_unfinished_versions_are_passed_over(proxy, name):
    log = Log(proxy.url(name))
    assert log.call("write", 0, 1, 200000) == (True,)
    for entry, skip in (2, 0), (3, 2):
        proxy.cut("before", on="XADD", skip=skip)
        assert log.call("write", 0, entry, 200000) == (False,)
    assert log.call("load", 0) == (1, True)
    assert log.call("write", 0, 3, 200000) == (False,)
    assert log.call("write", 0, 4, 200000) == (True,)
    assert log.call("load", 0) == (4, True)


def test_a_version_that_loses_its_first_pieces_gets_no_trailer(proxy, server, name):
    log = Log(proxy.url(name))
    proxy.intercept(lambda: server.call("DEL", key(server, name, "sector")), on="XADD", skip=1)
    assert log.call("write", 0, 1, 50000) == (False,)
    assert log.call("load", 0) == (0, False)


def test_a_read_is_confirmed_only_once_the_replica_has_it(fleet):
    master = fleet.server()
    replica = fleet.replica(master)
    log = Log(master.url("f"), wait_replicas=1)
    assert log.call("append", 10) == (APPENDED, 2, False, 2)
    replica.freeze()
    master.call("XADD", key(master, "f", "log"), "*", "v", "another worker's")
    print("read 10", file=log.driver.stdin, flush=True)
    wait_until(lambda: master.info()["blocked_clients"] == 1, "the read to wait")
    replica.thaw()
    assert log.driver.stdout.readline() == "0\t0 0 0 3\t\n"

    master.call("FLUSHALL")
    assert log.call("read", 10) == (NOT_APPENDED, 0, False, 0)
    status, (outcome, *_), message = log.attempt("append", 10)
    assert (status, outcome) == (Status.LOST, NOT_APPENDED) and "has lost its log" in message
    assert master.call("DBSIZE") == 0


def test_all_works_while_slots_migrate(fleet):
    cluster = fleet.cluster(masters=2)
    log = Log(cluster.url("f"))
    log.call("write", 0, 1, 500000)
    stream = key(cluster, "f", "log")
    count = 1

    def work():
        nonlocal count
        log.call("read")  # finds the log's server
        count += 1
        for node in cluster.nodes:
            node.call("CONFIG", "RESETSTAT")
        assert log.call("append", 100, 1)[:2] == (APPENDED, count)
        assert sum(node.calls()["XADD"] for node in cluster.nodes) == 1
        assert log.call("write", 0, count, 500000) == (True,)
        log.call("delete_older", 0, count)
        assert log.call("load", 0) == (count, True)
        log.call("add_state", count)
        log.call("trim", count)

    for moved in stream, key(cluster, "f", "sector"):
        [target] = [node for node in cluster.nodes if node is not cluster.owner(moved)]
        cluster.move_slot(moved, target, work)
    work()
    assert numbers(cluster, stream) == numbers(cluster, key(cluster, "f", "manifest")) == [count]


# ---- Damage, rights and dropping ----

@pytest.mark.parametrize("part, words", [
    ("log", ["append"]), ("log", ["read", 9]), ("log", ["trim", 1]), ("manifest", ["begin"]),
    ("manifest", ["add_state", 2]), ("sector", ["load", 0]), ("sector", ["write", 0, 2, 9])])
def test_a_key_of_another_type_is_named(server, name, part, words):
    log = Log(server.url(name))
    log.call("write", 0, 1, 9)
    damaged = key(server, name, part)
    server.call("SET", damaged, "x")
    assert f"{damaged} is not a stream" in log.error(Status.FORMAT, *words)


@pytest.mark.parametrize("trailer", [b"short", b"\xff" * 16])
def test_a_version_with_a_damaged_trailer_is_passed_over(server, name, trailer):
    log = Log(server.url(name))
    log.call("write", 0, 1, 9)
    server.call("XADD", key(server, name, "sector"), f"{2 << 32}-{TRAILER}", "v", trailer)
    assert log.call("load", 0) == (1, True)


@pytest.mark.parametrize("part, entry, words", [
    ("log", ["*", "v", "x", "w", "y"], ["read", 9]),
    ("log", ["*", "other", "x"], ["read", 9]),
    ("log", ["100000000000000-0", "v", "x"], ["append"])])
def test_a_foreign_entry_is_reported(server, name, part, entry, words):
    log = Log(server.url(name))
    server.call("XADD", key(server, name, part), *entry)
    assert "an entry that seen did not write" in log.error(Status.FORMAT, *words)


def test_the_minimal_user_may_do_all_and_a_missing_right_is_named(fleet):
    server = fleet.server(MINIMAL_USER)
    url = server.url("f", auth="crawler:pw")
    run([BUILD / "tests" / "mirror" / "test_log_store", url])
    log = Log(url)
    for command, *words in [("XADD", "append"), ("XTRIM", "trim", 1), ("XREVRANGE", "load", 0),
                            ("XRANGE", "read", 1)]:
        log.call("read")  # A failure closes the connection, and this finds the server again.
        server.call("ACL", "SETUSER", "crawler", f"-{command}")
        assert f"needs the command {command}," in log.error(Status.DENIED, *words)


@pytest.mark.parametrize("rights", ["", "-unlink"])
def test_a_drop_needs_no_scan_and_a_late_worker_leaves_no_key(fleet, seen, rights):
    server = fleet.server(f"{MINIMAL_USER} -scan {rights}")
    url = server.url("f", auth="crawler:pw")
    log = Log(url)
    log.call("write", 255, 1, 50000)
    seen("drop", "--yes", url)
    for words in ["append"], ["read", 1, 1], ["add_state", 2], ["write", 255, 2, 50000], ["begin"]:
        log.call("read")
        log.error(Status.LOST, *words)
        assert server.call("DBSIZE") == 0


def test_a_failed_copy_leaves_no_key(server, name):
    log = Log(server.url(name))
    before = keys.every(server, name)
    for words in ["stage"], ["begin"], ["write", 9, 1, 50000], ["destroy"]:
        log.call(*words)
    assert keys.every(server, name) == before


def test_an_overwritten_filter_leaves_no_stream(server, seen, name):
    Log(server.url(name)).call("write", 9, 1, 50000)
    seen("create", "plain", "--capacity", 100)
    seen("copy", "plain", server.url(name), "--overwrite")
    assert {server.call("TYPE", each) for each in keys.every(server, name)} == {b"string"}
