"""A mirrored filter of release 1.1 is migrated when it is opened for writing, and loses nothing."""
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from golden_1_1 import KINDS, held
from golden_filters import THEN
from old_mirrors import (LOG_BEGUN, LOG_MADE, MADE, SWITCH, assert_holds, assert_migrates_whole,
                         contents, make_mirrored, put_back, restore)
from support import keys
from support.library import (BUSY, NEW, OLD, Handle, Severity, Status, assert_loud, assert_works,
                             fails, items)
from support.stores import on
from support.tasks import Worker
from support.windows import GENERATION

HELD = held("mirrored")


@pytest.fixture
def golden(server):
    """The address and the Log of a filter whose migration will not wait."""
    address, log = restore("mirrored", server)
    log.upgrade_root()
    return address, log


# ---- What is kept ----

@on("redis", "cluster")
def test_one_with_many_shards_and_a_long_log(store, place, name, address):
    handle = Handle().create(address, capacity=2_000_000)
    handle.add(items(100))
    log, logged = make_mirrored(place, name), items(6000, "logged")
    assert len(keys.shards(place, name)) > 2
    log.begin(layer=0, size=1 << 20)
    for start in range(0, len(logged), 2000):
        log.append(logged[start:start + 2000] + items(100))
    log.upgrade_root()
    assert_migrates_whole(address, log, items(100) + logged)


def test_one_with_a_window_expires_as_before(server):
    address, _ = restore("windowed", server)
    log = make_mirrored(server, "windowed")
    early, late = KINDS["windowed"].batches
    log.begin(layer=1, size=1 << 14)
    log.append(["logged early"], layer=1)
    log.append(layer=2, kind=SWITCH)
    log.append(["logged late"], layer=2)
    log.upgrade_root()
    batch = [*early, "logged early", *late, "logged late"]
    for read_only in (True, False):
        handle = Handle().open(address, read_only=read_only)
        assert handle.at(THEN + GENERATION).check(batch) == OLD * 402
        assert handle.at(THEN + 4 * GENERATION).check(batch) == NEW * 201 + OLD * 201
        assert handle.at(THEN + 5 * GENERATION).check(batch) == NEW * 402


def test_the_queue_the_leases_and_the_fallback_stay(server, name):
    Handle().create(server.url(name + "-older")).add(["in the fallback"])
    worker = Worker().create(server.url(name), fallback=server.url(name + "-older"))
    assert worker.offer(["queued"]) + worker.claim(["claimed"]) == NEW * 2
    make_mirrored(server, name)
    later = Worker().open(server.url(name))
    assert later.claim(["claimed", "in the fallback"]) == BUSY + OLD
    assert [task.item for task in later.take()] == ["queued"]


def test_one_whose_creator_died_is_finished_and_closed_to_1_1(server, name):
    Handle().create(server.url(name))
    log = make_mirrored(server, name)
    log.set_mark(MADE, 0)
    server.call("DEL", *keys.shards(server, name), log.marks.replace(":marks", ":layer:0"))
    assert_migrates_whole(server.url(name), log, [])


def test_a_later_open_leaves_the_old_keys_alone_unless_a_stalled_worker_made_one(golden, proxy):
    address, log = golden
    Handle().open(address)
    Handle().open(proxy.url("mirrored"))
    assert not {"DEL", "APPEND", "BITFIELD", "XADD"} & set(proxy.commands)
    log.begin(layer=0, size=1 << 14)
    assert_migrates_whole(address, log, HELD)


# ---- Refusals ----

def test_it_is_refused_while_a_worker_of_1_1_writes(server, proxy, seen):
    _, log = restore("mirrored", server)
    shards = keys.bits(server, "mirrored")
    proxy.intercept(lambda: log.append(["meanwhile"]), on="MGET", times=math.inf)
    refusal = seen("dedup", proxy.url("mirrored"), input=["a"], status=4)
    assert "1.1 are writing" in refusal.err and "stop them first" in refusal.err
    assert not refusal.lines and log.version() == 2 and keys.bits(server, "mirrored") == shards


@pytest.mark.parametrize("command", ["xadd", "xrange", "xrevrange", "xtrim", "append", "bitop"])
def test_it_is_refused_if_an_acl_lacks_a_command(server, name, command):
    restore("mirrored", server)
    before = contents(server, "mirrored")
    server.call("ACL", "SETUSER", name, "on", ">pw", keys.ACL_PATTERN, "+@all", f"-{command}")
    with fails(Status.UNSUPPORTED if command == "bitop" else Status.DENIED, naming=command):
        Handle().open(server.url("mirrored", auth=f"{name}:pw"))
    assert contents(server, "mirrored") == before


def test_it_is_refused_if_the_server_is_full(shared_fleet):
    server = shared_fleet.server()  # it must outlive the test, which ends by deleting the filter
    address, _ = restore("mirrored", server)
    before = contents(server, "mirrored")
    for room in (-100_000, 100_000):
        server.call("CONFIG", "SET", "maxmemory", server.info("memory")["used_memory"] + room)
        with fails(Status.FULL):
            Handle().open(address)
    assert contents(server, "mirrored") == before


# ---- Kills, cuts, rollbacks and races ----

def test_a_kill_at_any_command_loses_nothing(server, proxy):
    """A kill leaves what the server held before the command that was next."""
    address, log = restore("mirrored", server)
    states = []

    def keep_state():
        if (state := contents(server, "mirrored")) not in states:
            states.append(state)

    proxy.intercept(keep_state, times=math.inf)
    Handle().open(proxy.url("mirrored")).close()
    assert len(states) >= 12
    for state in states:
        put_back(server, "mirrored", state)
        assert_holds(Handle().open(address, read_only=True), HELD)
        log.upgrade_root()
        assert_migrates_whole(address, log, HELD)
        put_back(server, "mirrored", state)
        Handle().drop(address)
        assert keys.every(server, "mirrored") == []


def at_each_command(server, proxy, log, plant):
    """Migrates once for each command, at which `plant(skip, original)` is to put a fault."""
    original, handle = contents(server, "mirrored"), Handle()
    proxy.patience = 0
    for skip in range(1000):
        put_back(server, "mirrored", original)
        fault = plant(skip, original)
        handle.open(proxy.url("mirrored"))
        proxy.heal()
        handle.open(server.url("mirrored"))
        assert (log.mark(LOG_BEGUN), log.remains()) == (1, [])
        assert_holds(handle, HELD)
        if not fault.fired:
            break
    assert 30 < skip < 999


def test_a_lost_reply_at_any_command_changes_nothing(server, proxy, golden):
    at_each_command(server, proxy, golden[1], lambda skip, _: proxy.cut("before", skip=skip))


def test_a_rollback_at_any_command_loses_nothing(server, proxy, golden):
    def roll_back(original):
        put_back(server, "mirrored", original)
        raise ConnectionError

    at_each_command(server, proxy, golden[1],
                    lambda skip, original: proxy.intercept(lambda: roll_back(original), skip=skip))


def test_a_worker_that_outlives_a_rollback_to_before_it_takes_no_item_for_new(server, golden):
    address, log = golden
    original, handle = contents(server, "mirrored"), Handle().open(address)
    put_back(server, "mirrored", original)
    with fails(Status.LOST):
        handle.add(HELD)
    assert_migrates_whole(address, log, HELD)


def test_another_worker_may_migrate_it_at_any_command(server, proxy, golden):
    address, log = golden
    other = Handle()
    at_each_command(server, proxy, log,
                    lambda skip, _: proxy.intercept(lambda: other.open(address), skip=skip))


def test_the_last_segment_is_closed_before_the_commit(server, proxy, golden):
    """A record after the size in a segment's header is void for 1.1, and so wins nothing."""
    last, rooms = golden[1].segment(6), []
    size = int.from_bytes(server.call("GETRANGE", last, 16, 23), "big")
    proxy.intercept(lambda: rooms.append(size - server.call("STRLEN", last)), on="XADD", times=2)
    Handle().open(proxy.url("mirrored"))
    at_the_probe, at_the_commit = rooms
    assert at_the_probe > 0 >= at_the_commit


def test_a_record_that_comes_just_before_the_segment_is_closed_is_kept(server, proxy, golden):
    address, log = golden
    fault = proxy.intercept(lambda: log.append(["stalled"]), on="APPEND", skip=1)
    Handle().open(proxy.url("mirrored"))
    assert fault.fired
    assert_migrates_whole(address, log, HELD + ["stalled"])


@on("cluster")
def test_workers_that_start_together_all_get_the_filter(store, place):
    address, log = restore("mirrored-grown", place, store)
    handles, fresh = [Handle() for _ in range(6)], items(50, "fresh")
    with ThreadPoolExecutor(len(handles)) as threads:
        answers = list(threads.map(lambda handle: handle.open(address).add(fresh), handles))
    assert [column.count(NEW) for column in zip(*answers)] == [1] * len(fresh)
    assert_migrates_whole(address, log, held("mirrored-grown") + fresh)


# ---- Losses ----

# The checkpoint has the first 5,000 items, segment 5 the next 1,000, and segment 6 the last 700.
@pytest.mark.parametrize("harm, lost", [
    (lambda log: log.call("DEL", log.segment(5)), None),
    (lambda log: log.call("DEL", log.segment(6)), HELD[6000:]),
    (lambda log: log.call("SETRANGE", log.segment(6), 30, "x"), HELD[6000:]),
    (lambda log: log.call("SETRANGE", log.segment(6), 12_000, "damage"), HELD[6600:]),
    (lambda log: log.call("SET", log.segment(5), log.call("GET", log.segment(5))[:1080]), None),
], ids=["missing", "last missing", "header", "record", "truncated"])
def test_a_lost_segment_is_loud_until_it_is_repaired(server, seen, golden, harm, lost):
    address, log = golden
    harm(log)
    before, writer = contents(server, "mirrored"), Handle().open(address)
    assert_loud(writer, HELD[-10:], Status.LOST, naming="segment [56] of its log")
    seen("copy", address, "backup.seen", status=4)
    assert "--repair" in seen("doctor", address, status=4).out
    assert contents(server, "mirrored") == before

    assert "gave up 1 of the log's segments" in seen("doctor", address, "--repair").out
    assert writer.add(HELD) == "".join(NEW if item in set(lost or ()) else OLD for item in HELD)
    assert log.remains() == []


def test_a_lost_shard_is_loud_until_it_is_repaired(server, golden):
    address, _ = golden
    server.call("DEL", *keys.shards(server, "mirrored"))
    handle = Handle().open(address)
    assert_loud(handle, HELD[:10], Status.LOST, naming="shard 0")
    assert Severity.RISK in [finding.severity for finding in handle.doctor(repair=True)]
    assert handle.check(HELD[:2000] + HELD[2000:]) == NEW * 2000 + OLD * 4700
    assert_works(handle)


def test_marks_that_list_an_endless_log_are_damage(golden):
    address, log = golden
    log.set_mark(LOG_MADE, 1 << 60)
    with fails(Status.FORMAT, naming="its marks"):
        Handle().open(address).doctor(repair=True)
