"""offer and queue: what enters the queue, what is turned away, and what is shown of it."""
import json
import re
import signal

import pytest

from support import keys
from support.command import (EXACT, QUICK, SHORT_TIMEOUT, entries, finish, hashes, queued,
                             read_until, saved, send)
from support.process import wait_until
from support.tasks import MAX_PAYLOAD

COLUMNS = ("--field", "1", "--delimiter", " ")


def drain(seen, address):
    return seen("run", address, "--queue", "--drain", "--", "echo").lines


def test_a_key_has_one_entry_and_its_payload_is_the_newest_line(seen, address):
    a, b, c = hashes(3)
    seen("add", address, "--create", "--type", "infohash", input=[a])
    lines = [f"{a} peer:1", f"{b} peer:2", f"{b.upper()} peer:3", f"{c} peer:4\r", "abc peer:5"]
    result = seen("offer", address, *COLUMNS, "--stats", input=lines, status=3)
    assert result.out == ""
    assert "2 queued, 1 in the queue already, 1 seen before, 1 rejected" in result.err
    assert seen("check", address, input=[a, b, c]).lines == [a]
    counts = json.loads(seen("queue", address, "--json").out)
    assert counts["oldest_due_ms"] > 0
    assert counts.items() >= dict(waiting=2, delayed=0, running=0, given_up=0, unrecorded=0,
                                  offered=3, refused=0, dropped=0, done=0, failed=0).items()
    text = [line.split() for line in seen("queue", address).lines]
    assert text[:3] == [["waiting", "2"], ["delayed", "0"], ["running", "0"]]
    assert text[text.index(["failed", "0"]) + 1] == ["given", "up", "0"]
    assert text[3][:2] == ["oldest", "due"]
    assert ["offered", "3"] in text
    assert sorted(drain(seen, address)) == sorted([f"{b.upper()} peer:3", f"{c} peer:4"])
    assert json.loads(seen("queue", address, "--json").out)["oldest_due_ms"] is None


def test_a_line_that_is_too_long_is_named_and_counted(seen):
    lines = ["a " + "x" * (MAX_PAYLOAD - 2), "b " + "x" * (MAX_PAYLOAD - 1), "c"]
    error = seen("offer", "f", *COLUMNS, input=lines, status=3).err
    assert ":2: the line is longer than the 262,144 bytes" in error
    assert "left out 1 line too long" in error
    assert [entry["payloads"] for entry in entries(seen, "f")] == [[lines[0]], ["c"]]


def test_a_line_may_have_a_priority_or_a_delay_or_be_forced(seen):
    seen("add", "f", input=["old"])
    seen("offer", "f", "--priority", -1, input=["last"])
    seen("offer", "f", input=["plain", "old"])
    seen("offer", "f", "--priority", "1k", "--force", input=["old"])
    seen("offer", "f", "--delay", "1h", input=["later"])
    assert [(entry["key"], entry["state"], entry["priority"]) for entry in entries(seen, "f")] == [
        ("old", "waiting", 1000), ("plain", "waiting", 0), ("last", "waiting", -1),
        ("later", "delayed", 0)]


def offer_to_a_full_queue(seen, address, lines, *options):
    """Returns once the offer waits, with all that it has said."""
    seen("queue", "set", address, "--create", *EXACT, "--max-waiting", 10)
    child = seen.start("offer", address, *options)
    send(child, *lines)
    return child, read_until(child.stderr, "lifts the bound at once\n")


def test_an_offer_waits_while_a_worker_makes_room_and_says_so_once(seen, address, store):
    lines = hashes(60)
    child, said = offer_to_a_full_queue(seen, address, lines, "--quiet")
    assert "is full, at its bound of 10 entries; waiting for a worker" in said
    worker = seen.start("run", address, "--queue", "--", "echo")
    status, _, error = finish(child)
    assert (status, len(error.splitlines())) == (0, 1)
    assert "the queue has room after" in error
    done = [read_until(worker.stdout, "\n").strip() for _ in lines]
    assert done == lines or (store == "cluster" and sorted(done) == sorted(lines))


def test_lifting_the_bound_ends_the_wait(seen):
    lines = [str(number) for number in range(3000)]
    child, _ = offer_to_a_full_queue(seen, "f", lines)
    seen("queue", "set", "f", "--max-waiting", "none")
    assert finish(child)[0] == 0
    assert [(entry["key"], entry["sightings"]) for entry in entries(seen, "f")] == [
        (line, 1) for line in lines]


@pytest.mark.parametrize("policy", ["fail", "seen"])
def test_a_signal_ends_the_wait_and_the_rest_is_saved(seen, policy):
    lines = hashes(30)
    child, _ = offer_to_a_full_queue(seen, "f", lines, "--on-error", policy)
    child.terminate()
    status, _, error = finish(child)
    assert status == -signal.SIGTERM
    assert ([entry["key"] for entry in entries(seen, "f")], saved(error, "skipped")) == (
        lines[:10], lines[10:])
    assert len(error.splitlines()) == 1


def test_the_wait_lasts_through_an_outage(seen, proxy, server, name):
    child, _ = offer_to_a_full_queue(seen, proxy.url(name), hashes(30), *SHORT_TIMEOUT)
    proxy.down()
    read_until(child.stderr, "waiting up to")
    proxy.heal()
    read_until(child.stderr, "the store is back")
    seen("queue", "set", server.url(name), "--max-waiting", 30)
    assert finish(child)[0] == 0
    assert queued(seen, server.url(name))[0] == 30


def test_a_bound_that_was_given_to_the_offer_is_named_as_such(seen):
    child = seen.start("offer", "f", "--max-waiting", 1)
    send(child, "a", "b")
    assert "bound of 1 entry;" in read_until(child.stderr, "start again with --max-waiting none")


def test_a_server_with_no_memory_is_an_error(seen, fleet):
    server = fleet.server()
    seen("create", server.url())
    server.call("CONFIG", "SET", "maxmemory", 1)
    error = seen("offer", server.url(), input=["a"], status=4, timeout=30).err
    assert "memory" in error
    assert saved(error) == ["a"]


def test_the_summary_counts_what_a_full_queue_dropped(seen):
    seen("queue", "set", "f", "--order", "hottest", "--max-waiting", 10)
    assert "dropped" not in seen("offer", "f", "--stats", input=hashes(10)).err
    assert "5 entries dropped" in seen("offer", "f", "--stats", input=hashes(5, 10)).err
    assert "1 entry dropped" in seen("offer", "f", "--stats", input=hashes(1, 15)).err


def test_drops_get_one_notice_where_there_is_no_summary(seen):
    seen("queue", "set", "f", "--order", "hottest", "--max-waiting", 10)
    assert seen("offer", "f", input=hashes(10)).err == ""
    assert "coldest entries: 5 so far" in seen("offer", "f", input=hashes(5, 10)).err
    assert seen("offer", "f", "-q", input=hashes(5, 15)).err == ""
    endless = seen.start("offer", "f")
    send(endless, "a", "b")
    read_until(endless.stderr, "keeps the count\n")
    send(endless, "c")
    assert finish(endless) == (0, [], "")


def offer_and_wait(seen, child, address, lines, total):
    send(child, *lines)
    wait_until(lambda: queued(seen, address)[0] == total, "the lines to be queued")


@pytest.mark.parametrize("later", [[], ["c"]], ids=["idle", "busy"])
def test_a_lost_queue_is_waited_for_and_offered_again_after_its_repair(seen, server, name, later):
    address = server.url(name)
    seen("create", address)
    child = seen.start("offer", address)
    offer_and_wait(seen, child, address, ["a", "b"], 2)
    server.call("DEL", *keys.queue(server, name, "entries"))
    send(child, *later)
    assert "seen doctor --repair" in read_until(child.stderr, "waiting up to 2m for that repair")
    seen("offer", address, "--retry-for", "50ms", input=["d"], status=4)
    seen("doctor", "--repair", address, status=None)
    status, _, error = finish(child)
    assert status == 3 and "repaired; this worker has made 2 offers again" in error
    assert "the queue is back" in error and "snapshot" not in error
    assert sorted(drain(seen, address)) == ["a", "b", *later]


@pytest.mark.parametrize("ending", ["idle", "at once", "by signal"])
def test_what_a_restart_from_a_snapshot_loses_is_offered_again(seen, fleet, ending):
    server = fleet.server()
    seen("create", server.url())
    child = seen.start("offer", server.url())
    offer_and_wait(seen, child, server.url(), hashes(20), 20)
    server.call("SAVE")
    offer_and_wait(seen, child, server.url(), hashes(30, 20), 50)
    server.kill()
    server.start()
    said = read_until(child.stderr, "lost none") if ending == "idle" else ""
    if ending == "by signal":
        child.terminate()
    status, _, error = finish(child)
    assert "was rolled back" in said + error
    assert "has made 30 offers again, and has lost none" in said + error
    assert status == (-signal.SIGTERM if ending == "by signal" else 3)
    assert sorted(entry["key"] for entry in entries(seen, server.url())) == sorted(hashes(50))


def test_the_offers_that_were_too_many_to_remember_are_counted_as_lost(seen, fleet):
    server = fleet.server()
    seen("offer", server.url(), "--create", input=["saved"])
    server.call("SAVE")
    child = seen.start("offer", server.url(), *COLUMNS)
    lines = [f"{number} ".ljust(MAX_PAYLOAD, "x") for number in range(270)]
    offer_and_wait(seen, child, server.url(), lines, 271)
    server.kill()
    server.start()
    status, _, error = finish(child)
    again, lost = map(int, re.search(r"(\d+) offers again, and has lost (\d+)", error).groups())
    assert (status, again + lost, queued(seen, server.url())[0]) == (3, 270, 1 + again)


def test_what_a_planned_failover_loses_is_offered_again(seen, fleet):
    """The offer ends while the old master still answers, and still has all the entries."""
    group = fleet.sentinel(down_after_ms=30000)
    seen("create", group.url())
    child = seen.start("offer", group.url())
    offer_and_wait(seen, child, group.url(), hashes(20), 20)
    group.first_master.wait_for_replicas()
    group.replica.call("CONFIG", "SET", "masterauth", "wrong")  # so that the replica lags
    group.first_master.call("CLIENT", "KILL", "TYPE", "replica")
    offer_and_wait(seen, child, group.url(), hashes(30, 20), 50)
    group.fail_over()
    status, _, error = finish(child)
    assert "has made 30 offers again, and has lost none" in error
    assert status == 3
    assert sorted(entry["key"] for entry in entries(seen, group.url())) == sorted(hashes(50))


@pytest.mark.parametrize("policy, status", [("fail", 4), ("seen", 3)])
def test_an_offer_that_cannot_look_for_a_rollback_at_its_end_says_so(seen, proxy, server, name,
                                                                     policy, status):
    seen("create", server.url(name))
    child = seen.start("offer", proxy.url(name), *QUICK, "--on-error", policy)
    offer_and_wait(seen, child, server.url(name), ["a"], 1)
    proxy.down()
    ended, _, error = finish(child)
    assert ended == status
    assert "cannot check that the queue still has" in error


def test_only_a_file_is_created_unasked(seen, server, name):
    assert "--create" in seen("offer", server.url(name), input=["a"], status=4).err
    seen("queue", "f", status=4)
    assert "created f" in seen("offer", "f", input=["a"]).err


def test_what_the_fallback_knows_is_not_queued(seen):
    seen("add", "old", input=["a"])
    seen("offer", "f", "--fallback", "old", input=["a", "b"])
    assert drain(seen, "f") == ["b"]


@pytest.mark.parametrize("null, end, key", [([], "\n", "a"), (["-0"], "\0", "a\nb")])
def test_lines_that_were_given_up_can_be_offered_again(seen, null, end, key):
    line = f'"{key}" peer:1{end}'
    seen("offer", "f", *null, *COLUMNS, input=line)
    seen("run", "f", "--queue", "--drain", "--attempts", 1, "--", "false", status=3)
    assert seen("queue", "f", "--given-up", *null).out == line
    seen("offer", "f", *null, *COLUMNS, input=line)
    assert queued(seen, "f") == (1, 0, 0, 1)


def offer_in_an_outage(seen, proxy, name, *options):
    child = seen.start("offer", proxy.url(name), "--create", *QUICK, *COLUMNS,
                       *options)
    read_until(child.stderr, "created")
    proxy.down()
    send(child, "a peer:1", "b peer:2")
    return child


def test_lines_keep_their_payloads_through_an_outage(seen, proxy, name):
    child = offer_in_an_outage(seen, proxy, name, "--retry-for", "1m")
    read_until(child.stderr, "waiting up to")
    proxy.heal()
    assert finish(child)[0] == 0
    assert drain(seen, proxy.url(name)) == ["a peer:1", "b peer:2"]


@pytest.mark.threaded
@pytest.mark.parametrize("policy, status, kept", [("fail", 4, 2), ("new", 3, 2), ("seen", 3, 0)])
def test_lines_that_an_outage_keeps_out_are_saved_or_counted(seen, proxy, name, policy, status,
                                                             kept):
    ended, _, error = finish(offer_in_an_outage(seen, proxy, name, "--on-error", policy))
    assert (ended, saved(error)) == (status, ["a peer:1", "b peer:2"][:kept])
    assert ("guessed 2 lines" in error) == (kept == 0)


@pytest.mark.parametrize("words, cause", [
    ("offer f --max-waiting 0", "bad --max-waiting"),
    ("offer f --priority 3G", "bad --priority"),
    ("offer f --priority 1.5", "bad --priority"),
    ("queue set f", "give --order"),
    ("queue set f --order newest", "expected oldest or hottest"),
    ("queue list f --state waiting,", "bad --state"),
    ("queue retry f --state running", "only the delayed and given-up entries"),
    ("queue remove f --yes", "name the keys to remove"),
    ("top f --interval 0", "bad --interval"),
    ("run f --give-up-on 0 --queue -- true", "from 1 to 255"),
    ("queue f --given-up --json", "only one of them"),
    ("queue f -0", "--null needs --given-up"),
    ("run f --drain -- true", "--drain needs --queue"),
    ("run f --attempts 2 -- true", "--attempts needs --queue"),
    ("run f --backoff 1s -- true", "--backoff needs --queue"),
    ("run f --queue --attempts 10001 -- true", "from 1 to 10,000"),
    ("run f --queue --backoff 0 -- true", "1ms or more"),
    ("run f --queue --field 1 -- true", "--field is for lines from standard input"),
    ("run f --queue --cooldown 1h -- true", "--cooldown is for"),
    ("run f --queue --on-error new -- true", "--on-error is for"),
    ("run f --queue --memory 1G -- true", "--memory is for"),
    ("run f --queue --delimiter , -- true", "--delimiter needs --split")])
def test_options_that_make_no_sense_are_refused(seen, words, cause):
    assert cause in seen(*words.split(), status=2, timeout=10).err
    assert not (seen.folder / "f").exists()
