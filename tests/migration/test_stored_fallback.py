"""A fallback is stored with its filter, and every worker then uses it or stops."""
import os
import struct
from pathlib import Path

import pytest

from support import keys, reference
from support.command import EXACT, hashes, overfill
from support.library import NEW, OLD, SHORT_MS, UNKNOWN, Handle, Status, fails
from support.process import wait_until
from support.stores import MINIMAL_USER, on

HISTORY, FRESH = hashes(20), hashes(20, 20)


@pytest.fixture
def old(seen, address):
    """A filter beside `address` that holds HISTORY."""
    seen("add", "--create", address + "-old", *EXACT, input=HISTORY)
    return address + "-old"


@pytest.fixture
def far(seen, tmp_path):
    """The same in another folder."""
    (tmp_path / "far").mkdir()
    seen("add", "far/old.seen", *EXACT, input=HISTORY)
    return str(tmp_path / "far" / "old.seen")


@pytest.mark.parametrize("first", [("create",), ("add",), ("claim",), ("offer",)])
def test_a_worker_without_the_option_follows_one_beside_the_filter(seen, address, old, first):
    seen("create", address, *EXACT)
    seen(*first, address, "--fallback", old, input=["first"])
    assert seen("check", address, input=HISTORY + FRESH).lines == HISTORY
    result = seen("dedup", address, "--stats", input=HISTORY + FRESH)
    assert result.lines == FRESH and "falling back on" in result.err
    assert "20 of the 20 seen before (100%) came only from the fallback" in result.err


def test_a_check_stores_nothing(seen, address, old):
    seen("create", address, *EXACT)
    assert seen("check", address, "--fallback", old, input=HISTORY).lines == HISTORY
    assert Handle().open(address, fallback=old).check(HISTORY) == OLD * 20
    assert seen("fallback", address).out == ""
    assert seen("dedup", address, input=HISTORY).lines == HISTORY


def test_one_that_is_elsewhere_stops_a_worker_until_it_is_named(seen, address, far):
    seen("add", "--create", address, "--fallback", far, input=FRESH[:1])
    for command in (("dedup",), ("check",), ("claim",), ("offer",), ("run", "--", "echo")):
        result = seen(command[0], address, *command[1:], input=HISTORY, status=4)
        assert result.out == "" and f"--fallback '{far}'" in result.err
    for command in ("info", "doctor", "queue", "metrics"):
        seen(command, address)
    assert seen("fallback", address).lines == [far] and far in seen("info", address).out
    assert seen("dedup", address, "--fallback", "far/../far/old.seen", input=HISTORY).out == ""


def test_it_counts_until_it_is_removed_on_purpose(seen, address, old):
    seen("create", address, *EXACT, "--fallback", old)
    follower, named = Handle().open(address), Handle().open(address, fallback=old)
    assert follower.check(HISTORY) == named.add(HISTORY) == OLD * 20
    assert "still count as seen" in seen("clear", "--yes", address).err
    assert follower.check(HISTORY) == OLD * 20
    seen("fallback", address, "--remove")
    wait_until(lambda: follower.check(HISTORY) == NEW * 20, "the follower to notice")
    assert named.add(HISTORY + ["more"]) == OLD * 20 + NEW
    assert seen("fallback", address).out == ""


@pytest.mark.parametrize("store, mirrored", [("file", False), ("file", True), ("redis", False),
                                             ("redis", True), ("cluster", False)])
def test_a_worker_that_is_running_learns_of_it(seen, address, old, mirrored):
    running = Handle().create(address, mirrored=mirrored)
    assert running.add(["early"]) == NEW
    Handle().open(address, fallback=old).add(["late"])
    wait_until(lambda: running.check(HISTORY[:1]) == OLD, "the worker to notice")
    assert running.add(HISTORY + FRESH) == OLD * 20 + NEW * 20


@on("file", "redis")
def test_the_batch_that_brings_word_of_it_wins_no_history(address, old, far):
    for name, fallback, answers in (address, old, OLD + NEW), (address + "-2", far, UNKNOWN * 2):
        running = Handle().create(name)
        Handle().open(name, fallback=fallback).add(["late"])
        assert running.attempt("add", [HISTORY[0], FRESH[0]])[0] == answers
    with fails(Status.MISMATCH, naming="--fallback"):
        running.add(FRESH)


def test_another_fallback_is_refused_unless_it_leads_to_the_stored_one(seen, address, old):
    seen("add", "--create", address, "--fallback", old, input=FRESH[:1])
    seen("add", "--create", address + "-other", input=FRESH[1:2])
    other = ("--fallback", address + "-other")
    assert "has the fallback" in seen("add", address, *other, input=["a"], status=4).err
    assert seen("check", address, *other, input=HISTORY + FRESH).lines == HISTORY + FRESH[:2]
    seen("add", address + "-other", "--fallback", old, input=["b"])
    seen("add", address, *other, input=["a"])
    assert seen("dedup", address, input=HISTORY + FRESH).lines == FRESH[2:]


def test_a_lost_fallback_is_an_error_until_it_is_back(seen, address, old):
    seen("create", address, "--fallback", old)
    running = Handle().open(address)
    assert running.check(HISTORY) == OLD * 20
    seen("copy", old, "backup.seen")
    seen("drop", "--yes", old)
    assert "has lost its fallback" in seen("dedup", address, input=HISTORY, status=4).err
    assert "has lost its fallback" in seen("doctor", address, status=4).out
    wait_until(lambda: running.attempt("check", HISTORY)[1], "the worker to notice")
    seen("create", old)
    assert "another filter now" in seen("dedup", address, input=HISTORY, status=4).err
    seen("copy", "backup.seen", old, "--overwrite")
    seen("create", address, "--fallback", old)
    wait_until(lambda: not running.attempt("check", HISTORY)[1], "the worker to notice")
    assert running.add(HISTORY + FRESH) == OLD * 20 + NEW * 20


@on("redis")
def test_a_lost_record_is_an_error(seen, address, old, place, name):
    seen("create", address, "--fallback", old)
    place.call("DEL", *(key for key in keys.every(place, name) if key.endswith(":fallback")))
    assert "lost the record" in seen("dedup", address, input=HISTORY, status=4).err
    seen("fallback", address, "--remove")
    seen("add", address, "--fallback", old, input=["a"])
    seen("drop", "--yes", address)
    assert keys.every(place, name) == []


def test_a_folder_can_be_moved_whole_but_no_link_leads_out_of_it(seen, far, tmp_path):
    seen("create", "far/new.seen", "--fallback", far)
    os.rename(tmp_path / "far", tmp_path / "moved")
    assert seen("check", "moved/new.seen", input=HISTORY + FRESH).lines == HISTORY
    os.rename(tmp_path / "moved" / "old.seen", tmp_path / "outside.seen")
    os.symlink("../outside.seen", tmp_path / "moved" / "old.seen")
    assert "symbolic link" in seen("check", "moved/new.seen", input=HISTORY, status=4).err


def test_a_file_that_cp_made_can_be_the_fallback_of_its_original(seen, tmp_path):
    seen("add", "f", input=HISTORY)
    (tmp_path / "old").write_bytes((tmp_path / "f").read_bytes())
    seen("clear", "--yes", "f")
    seen("add", "f", "--fallback", "old", input=["a"])
    assert seen("dedup", "f", input=HISTORY + FRESH).lines == FRESH


def test_a_java_key_in_another_database_is_followed_with_the_workers_own_password(seen, fleet):
    server = fleet.server(password="hunter2")
    new = server.url("f", auth=":hunter2")
    java = server.url("key", "layout=java&bits=65536&seeds=5,-7,11", ":hunter2", db=3)
    seen("add", "--create", java, input=HISTORY)
    seen("create", new, "--fallback", java)
    assert seen("dedup", new, input=HISTORY + FRESH).lines == FRESH
    assert not any(b"hunter2" in server.call("GET", key) for key in keys.every(server, "f"))
    seen("add", "--create", java.replace("/3?", "/4?"), input=["a"])
    for wrong in java.replace("-7", "7"), java.replace("/3?", "/4?"):
        error = seen("add", new, "--fallback", wrong, input=["a"], status=4).err
        assert "has the fallback" in error


@pytest.mark.parametrize("beside", [False, True])
def test_an_address_in_the_store_never_leads_a_worker_to_another_server(
        seen, fleet, beside, monkeypatch):
    monkeypatch.setenv("SEEN_PASSWORD", "hunter2")
    server = fleet.server(password="hunter2")
    other = fleet.proxy(server)
    seen("add", "--create", server.url("old"), input=HISTORY)
    seen("create", server.url("f"), "--fallback", server.url("old"))
    [key] = (key for key in keys.every(server, "f") if key.endswith(":fallback"))
    old_id = reference.read_root(server.call("GET", keys.parameters("old"))).id
    url = other.url("old").encode()
    server.call("SET", key, reference.with_checksum(
        struct.pack(">8sQ?H", b"SEENFALL", old_id, beside, len(url)) + url))
    result = seen("dedup", server.url("f"), input=HISTORY, status=0 if beside else 4)
    assert result.out == "" and other.commands == []


def test_the_minimal_acl_user_can_store_and_follow_one(seen, fleet):
    server = fleet.server(MINIMAL_USER)
    new, old = (server.url(name, auth="crawler:pw") for name in ("new", "old"))
    seen("add", "--create", old, input=HISTORY)
    seen("create", new, "--fallback", old, "--capacity", 10)
    assert seen("dedup", new, input=HISTORY + FRESH).lines == FRESH


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_repeat_that_the_filter_has_costs_the_fallback_nothing(server, proxy, name, mirrored):
    Handle().create(server.url(name + "-old")).add(HISTORY)
    handle = Handle().create(server.url(name), fallback=proxy.url(name + "-old"), mirrored=mirrored)
    assert handle.add(HISTORY + FRESH) == OLD * 20 + NEW * 20
    proxy.reset_counts()
    assert handle.add(FRESH) == handle.check(FRESH) == OLD * 20 and proxy.commands == []


def test_a_fallback_that_is_down_leaves_the_new_items_unrecorded(seen, server, proxy, name):
    Handle().create(server.url(name + "-old")).add(HISTORY)
    handle = Handle().create(server.url(name), fallback=proxy.url(name + "-old"),
                             timeout_ms=SHORT_MS)
    handle.add(FRESH[:1])
    proxy.down()
    answers, error = handle.attempt("add", FRESH[:2] + HISTORY[:1])
    assert answers == "OSS" and error.status == Status.UNAVAILABLE
    proxy.heal()
    assert handle.add(FRESH[:2] + HISTORY[:1]) == OLD + NEW + OLD


def test_a_mirror_still_hands_over_a_win_whose_reply_was_lost(server, proxy, name):
    Handle().create(server.url(name + "-old")).add(HISTORY)
    handle = Handle().create(proxy.url(name), fallback=server.url(name + "-old"), mirrored=True,
                             timeout_ms=SHORT_MS)
    handle.add(["first"])
    proxy.cut("before", on="XADD", stay_down=True)
    assert handle.attempt("add", FRESH)[0] == UNKNOWN * 20
    proxy.heal()
    assert handle.add(FRESH + HISTORY) == NEW * 20 + OLD * 20
    assert handle.add(FRESH) == OLD * 20


def test_an_add_without_the_option_records_all_so_that_an_import_is_whole(seen, address, old):
    seen("create", address, *EXACT, "--fallback", old)
    seen("add", address, input=HISTORY + FRESH)
    seen("fallback", address, "--remove")
    assert seen("check", address, input=HISTORY + FRESH).lines == HISTORY + FRESH


@on("redis")
def test_a_backup_keeps_it_and_a_restored_filter_follows_it_again(seen, address, old):
    seen("create", address, "--fallback", old)
    seen("copy", address, "backup.seen")
    assert "--fallback" in seen("check", "backup.seen", input=HISTORY, status=4).err
    assert "its own fallback" in seen("copy", address, old, "--overwrite", status=2).err
    seen("copy", "backup.seen", address, "--overwrite")
    assert seen("dedup", address, input=HISTORY + FRESH).lines == FRESH


def test_a_merge_takes_over_the_sources_fallback_and_ends_the_need_for_the_source(seen, far):
    seen("create", "a", *EXACT, "--fallback", far)
    for path in "cd":
        seen("add", path, *EXACT, input=[path])
    seen("merge", "a", "--into", "d")
    assert seen("fallback", "d").lines == [far]
    seen("create", "e", *EXACT, "--fallback", "c")
    assert "one fallback" in seen("merge", "d", "--into", "e", status=4).err
    assert "now has no fallback" in seen("merge", "c", "--into", "e").err
    assert seen("fallback", "e").out == "" and seen("check", "e", input=["c"]).lines == ["c"]


def test_a_filter_that_has_a_fallback_can_move_to_another_redis(seen, fleet, server, name):
    older, old, new = server.url(name + "-older"), server.url(name), fleet.server().url(name)
    seen("add", "--create", older, input=HISTORY)
    seen("create", old, "--fallback", older)
    seen("copy", old, new)
    assert seen("dedup", old, input=["a"]).lines == ["a"]
    assert seen("dedup", new, "--fallback", old, input=HISTORY + ["a", "b"]).lines == ["b"]
    assert seen("dedup", old, "--fallback", new, input=HISTORY + ["b", "c"]).lines == ["c"]
    seen("merge", old, "--into", new)
    seen("drop", "--yes", old)
    assert seen("dedup", new, "--fallback", older, input=HISTORY + list("abcd")).lines == ["d"]


def test_storing_one_upgrades_a_filter_of_an_earlier_release(seen, address, old, place, name):
    seen("create", address)
    reference.rewrite_as_version_1(address, place, name)
    seen("add", address, "--fallback", old, input=["a"])
    key = keys.parameters(name)
    root = place.owner(key).call("GET", key) if place else Path(address).read_bytes()[:64]
    assert reference.read_root(root).version == 3


def test_a_worker_that_was_idle_does_not_replace_the_one_stored_meanwhile(address, old):
    Handle().create(address + "-other")
    Handle().create(address)
    idle = Handle().open(address, fallback=address + "-other")
    assert idle.check(["a"]) == NEW
    Handle().open(address, fallback=old).add(["b"])
    with fails(Status.MISMATCH, naming="has the fallback"):
        idle.add(["c"])
    assert Handle().open(address).check(HISTORY) == OLD * 20


def test_a_snapshot_by_cp_is_no_stand_in_for_the_fallback(seen, tmp_path):
    seen("create", "old")
    (tmp_path / "snapshot").write_bytes((tmp_path / "old").read_bytes())
    seen("add", "old", input=HISTORY)
    seen("create", "f", "--fallback", "old")
    assert "has the fallback" in seen("dedup", "f", "--fallback", "snapshot", input=HISTORY,
                                      status=4).err
    seen("merge", "snapshot", "--into", "f")
    assert seen("dedup", "f", input=HISTORY).lines == []


def test_a_worker_warns_of_a_stored_fallback_that_is_overfull(seen):
    overfill(seen, "old", 2000, 2)
    seen("create", "f", "--fallback", "old")
    assert "error rate of at least 0.00" in seen("dedup", "f", "-q", input=["a"]).err
    assert "adds to the filter's" in seen("doctor", "f", "--strict", status=4).out
