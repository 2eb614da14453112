"""offer and queue: what enters the queue, what is turned away, and what is shown of it."""
import json

import pytest

from support.command import EXACT, QUICK, finish, hashes, queued, read_until, saved, send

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
    assert counts.pop("oldest_due_ms") > 0
    assert counts == dict(waiting=2, delayed=0, running=0, given_up=0, unrecorded=0)
    *text, age = [line.split() for line in seen("queue", address).lines]
    assert text == [["waiting", "2"], ["delayed", "0"], ["running", "0"], ["given", "up", "0"]]
    assert age[:2] == ["oldest", "due"]
    assert sorted(drain(seen, address)) == sorted([f"{b.upper()} peer:3", f"{c} peer:4"])
    assert json.loads(seen("queue", address, "--json").out)["oldest_due_ms"] is None


def test_a_full_queue_stops_the_offer_and_the_rest_is_saved(seen, address):
    lines = hashes(30)
    error = seen("offer", address, "--create", *EXACT, "--max-waiting", 10, input=lines,
                 status=4).err
    assert "is full, at its bound of 10 entries: 20 were not queued" in error
    assert sorted(drain(seen, address) + saved(error, "skipped")) == sorted(lines)


def test_a_line_that_is_too_long_is_named_and_counted(seen):
    lines = ["a " + "x" * 4094, "b " + "x" * 4095, "c"]
    error = seen("offer", "f", *COLUMNS, input=lines, status=3).err
    assert ":2: the line is longer than the 4,096 bytes" in error
    assert "left out 1 line too long" in error
    assert drain(seen, "f") == [lines[0], "c"]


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
