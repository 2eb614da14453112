"""A mirrored filter of release 1.1 can be read before it is migrated, and stays as it is."""
import pytest

from golden_1_1 import held
from old_mirrors import (LOG_BEGUN, LOG_START, MIRRORED, SWITCH, assert_holds, contents,
                         make_mirrored, put_back, restore)
from support import keys
from support.command import info
from support.library import NEW, OLD, Detail, Handle, Status, fails, items
from support.stores import on

HELD = held("mirrored")


def reader(address):
    return Handle().open(address, read_only=True)


@on("redis", "cluster")
@pytest.mark.parametrize("kind", ["mirrored", "mirrored-grown"])
def test_the_commands_that_read_see_it_whole_and_change_nothing(kind, store, place, seen):
    address, _ = restore(kind, place, store)
    before = contents(place, kind)
    assert seen("check", address, input=held(kind) + ["stranger"]).lines == held(kind)
    described = info(seen, address)
    assert described["items"] == len(held(kind)) and described["mirrored"]
    assert described["log_bytes"] > 20_000 and described["worker_bytes"] > 5000
    assert "format of seen 1.1" in seen("doctor", address).out
    for command in ("queue", "metrics", "fallback"):
        seen(command, address)

    seen("copy", address, "backup.seen")
    assert not info(seen, "backup.seen")["mirrored"]
    assert_holds(reader(seen.folder / "backup.seen"), held(kind))
    seen("clear", "backup.seen", "--yes")
    seen("merge", address, "--into", "backup.seen")
    assert_holds(reader(seen.folder / "backup.seen"), held(kind))
    assert seen("dedup", "front.seen", "--fallback", address,
                input=held(kind) + ["stranger"]).lines == ["stranger"]
    assert contents(place, kind) == before


def test_a_mirror_can_be_made_from_it(server, tmp_path):
    address, log = restore("mirrored", server)
    reader(address).copy(tmp_path / "copy.seen", mirrored=True)
    copy = Handle().open(tmp_path / "copy.seen")
    assert copy.inspect().flags & MIRRORED
    assert_holds(copy, HELD)
    copy.clear()
    copy.merge(address)
    assert_holds(copy, HELD)
    assert log.version() == 2


def test_the_fill_includes_the_logged_items(server, tmp_path):
    handle = reader(restore("mirrored", server)[0])
    handle.copy(tmp_path / "copy.seen")
    exact = reader(tmp_path / "copy.seen").inspect(Detail.FILL).fill
    assert handle.inspect(Detail.FILL).fill == pytest.approx(exact, rel=0.01)


def test_a_reader_follows_the_log_by_its_rules(server):
    address, log = restore("mirrored-grown", server)
    handle = reader(address)
    assert handle.check(["logged"]) == NEW
    log.append(["logged"], layer=1)
    log.append(["for an older layer"], layer=0)
    log.append(layer=0, kind=SWITCH)
    log.append(["within the limit", "beyond the limit"], layer=1, limit=412 + 2)
    assert handle.check(["logged", "for an older layer", "within the limit",
                         "beyond the limit"]) == OLD + NEW + OLD + NEW

    log.append(items(500, "closing"), layer=1)
    log.append(["after the end"], layer=1)
    log.begin(layer=1, size=1 << 20)
    many = items(30_000, "many")  # more than one read takes
    for start in range(0, len(many), 3000):
        log.append(many[start:start + 3000], layer=1)
    assert handle.check(["closing-499", "after the end", *many]) == OLD + NEW + OLD * len(many)


def test_a_reader_follows_a_checkpoint_and_a_rollback(server):
    address, log = restore("mirrored", server)
    before, handle = contents(server, "mirrored"), reader(address)
    log.append(["rolled back"])
    assert handle.check(["rolled back"]) == OLD
    put_back(server, "mirrored", before)
    log.append(["in its place"])
    assert handle.check(["rolled back", "in its place"]) == NEW + OLD

    # This is what a checkpoint of the whole log leaves.
    reader(address).copy(server.url("mirrored-whole"))
    blocks, = keys.bits(server, "mirrored-whole")
    Handle().drop(server.url("mirrored-whole"))
    server.call("SETRANGE", keys.shards(server, "mirrored")[0], keys.SHARD_HEADER_BYTES, blocks)
    log.begin(layer=0, size=1 << 14)
    log.set_mark(LOG_START, 7)
    server.call("DEL", *map(log.segment, range(7)))
    log.append(["later"])
    assert handle.check(HELD + ["in its place", "later"]) == OLD * (len(HELD) + 2)


def test_a_reader_goes_on_after_the_migration(server, tmp_path):
    address, log = restore("mirrored", server)
    busy, idle = reader(address), reader(address)
    assert_holds(busy, HELD)
    log.upgrade_root()
    writer = Handle().open(address)
    assert writer.add(["later"]) == NEW
    assert_holds(busy, HELD + ["later"])
    busy.copy(tmp_path / "copy.seen")
    assert reader(tmp_path / "copy.seen").check(HELD + ["later"]) == OLD * (len(HELD) + 1)
    writer.clear()
    assert idle.check(HELD[:100]) == busy.check(HELD[:100]) == NEW * 100
    writer.drop(address)
    with fails(Status.LOST):
        busy.check(["later"])


def test_one_whose_log_was_never_begun(server, name):
    """Release 1.1's `copy --mirrored` left the log to the first writer."""
    Handle().create(server.url(name)).add(items(100))
    log = make_mirrored(server, name)
    assert_holds(reader(server.url(name)), items(100))
    assert_holds(Handle().open(server.url(name)), items(100))
    assert (log.version(), log.mark(LOG_BEGUN)) == (3, 1)
