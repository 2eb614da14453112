"""queue set, list, retry, remove and empty: the policy, and the entries one by one."""
import json
import os
import random
import re
import time
import unicodedata

import pytest

from support.command import EXACT, entries, finish, hashes, queued, read_until, terminal
from support.tasks import Worker

DEFAULTS = dict(order="oldest", max_waiting=10**6, attempts=5, backoff_ms=60000, lease_ms=300000)


def policy(seen, address):
    return json.loads(seen("queue", address, "--json").out)["policy"]


def states(seen, address, *words):
    return {entry["key"]: entry["state"] for entry in entries(seen, address, *words)}


def fill(seen, address):
    """Makes an entry in each of four states, whose key is the state's first letter."""
    worker = Worker().create(address)
    worker.offer(["g"])
    worker.end("fail", worker.take(), attempts=1, reason="HTTP 404")
    worker.offer(["r"])
    worker.take()
    worker.offer(["d"], delay_ms=3600000)
    worker.offer(["w"])
    worker.close()


def test_each_part_of_the_policy_is_stored_and_the_others_stay(seen, address):
    seen("create", address)
    assert policy(seen, address) == DEFAULTS
    printed = seen("queue", "set", address, "--order", "hottest", "--max-waiting", "2k",
                   "--lease", "90s").lines
    assert [line.split() for line in printed] == [
        ["order", "hottest"], ["max", "waiting", "2,000"], ["attempts", "5"], ["backoff", "1m"],
        ["lease", "1m30s"]]
    assert seen("queue", address).lines[-5:] == printed
    result = seen("queue", "set", address, "--attempts", 2, "--backoff", "1h",
                  "--max-waiting", "none", "--json")
    assert json.loads(result.out) == policy(seen, address) == dict(
        order="hottest", max_waiting=None, attempts=2, backoff_ms=3600000, lease_ms=90000)


def test_only_set_creates_a_filter_and_in_redis_only_if_asked(seen, server, name):
    for words in (["list"], ["retry"], ["remove", "--state", "waiting"], ["empty"]):
        seen("queue", *words, "f", status=4)
    assert "created f: infohash" in seen("queue", "set", "f", "--lease", 1, "--type",
                                         "infohash").err
    assert "--create" in seen("queue", "set", server.url(name), "--lease", 1, status=4).err


@pytest.mark.parametrize("file", ["list", "set", "empty"])
def test_a_filter_may_have_the_name_of_a_subcommand(seen, file):
    seen("offer", file, input=["a"])
    assert queued(seen, file) == (1, 0, 0, 0)
    assert states(seen, file) == {"a": "waiting"}
    assert seen("queue", file, "--help").out.startswith(f"Usage: seen queue {file} ")


def test_entries_are_listed_by_state_or_by_key(seen, address):
    fill(seen, address)
    assert states(seen, address) == dict(w="waiting", d="delayed", r="running", g="given-up")
    assert list(states(seen, address, "--state", "waiting,running", "--state", "delayed")) == [
        "w", "d", "r"]
    assert list(states(seen, address, "g", "w")) == ["g", "w"]
    result = seen("queue", "list", address, "--state", "given-up", "x", "g", "w", status=3)
    assert "'x' has no entry" in result.err
    assert "'w' is waiting, so it was passed over" in result.err
    header, row, reason = result.lines
    assert header.split() == ["STATE", "ATTEMPTS", "SIGHTINGS", "PRIORITY", "TIME", "KEY"]
    assert re.fullmatch(r"given-up +1 +1 +0  \d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ  g", row)
    assert reason == "    reason   HTTP 404"


def test_an_entry_shows_all_that_the_queue_knows(seen):
    before_ms = time.time() * 1000
    seen("offer", "f", "--field", 1, "--priority", -3, "--delay", "1h",
         input=["a\tpeer:1", "a\tpeer:2"])
    [entry] = entries(seen, "f")
    assert before_ms - 1 <= entry.pop("time_ms") - 3600000 <= time.time() * 1000 + 1
    assert entry == dict(key="a", state="delayed", attempts=0, sightings=2, priority=-3,
                         payloads=["a\tpeer:2", "a\tpeer:1"], reason="")
    assert [line.split() for line in seen("queue", "list", "f").lines[2:]] == [
        ["payload", r"a\tpeer:2"], ["payload", r"a\tpeer:1"]]


def unescaped(text):
    return re.sub(rb"\\(x..|.)", lambda found: {b"t": b"\t", b"\\": b"\\"}.get(found[1])
                  or bytes.fromhex(found[1][1:].decode()), text)


def test_any_bytes_are_shown_safely_and_without_loss(seen, tmp_path):
    pieces = [b"\0", b"\n", b"\t", b"\x1b[2J", b"\x7f", b"\\", b'"', b"%s", b"\xff", b"\xc3",
              b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xc0\x80", *(
                  each.encode() for each in "a\x9bé\u2028中😀\U0010ffff")]
    choose = random.Random(1).choices
    keys = [b"%d" % number + b"".join(choose(pieces, k=3)) for number in range(200)]
    payloads = [b"p" + key for key in keys]
    seen("create", "f", *EXACT)
    Worker().open(tmp_path / "f").offer(keys, payloads)

    text = seen("queue", "list", "f").stdout
    for output in text, seen("queue", "list", "f", "--json").stdout:
        assert {each for each in output.decode() if unicodedata.category(each) == "Cc"} == {"\n"}
    assert [unescaped(line.split()[-1]) for line in text.splitlines()[1::2]] == keys
    for entry, key, payload in zip(entries(seen, "f"), keys, payloads, strict=True):
        assert key == bytes.fromhex(entry.get("key_hex", entry["key"].encode().hex()))
        assert [payload.hex()] == entry.get("payloads_hex", [entry["payloads"][0].encode().hex()])


def test_a_terminal_gets_given_up_lines_with_escapes(seen):
    seen("offer", "f", input=["a\x1b[2J"])
    seen("run", "f", "--queue", "--drain", "--attempts", 1, "--", "false", status=3)
    user, program = terminal()
    seen("queue", "f", "--given-up", stdout=program)
    assert read_until(user, "\n") == "a\\x1b[2J\r\n"


def test_a_raw_infohash_shows_as_hex_and_has_any_spelling(seen, tmp_path):
    a, b = hashes(2)
    peer = "192.168.100.10:16881"  # as long as a raw hash
    seen("create", "f", "--type", "infohash")
    raw = [bytes.fromhex(a), bytes.fromhex(b)]
    Worker().open(tmp_path / "f").offer(raw, [raw[0], peer])
    assert [(entry["key"], entry["payloads"]) for entry in entries(seen, "f")] == [
        (a, [a]), (b, [peer])]
    assert seen("queue", "list", "f", f"magnet:?xt=urn:btih:{a}").lines[1].endswith(a)
    assert "'abc' is not an infohash" in seen("queue", "remove", "f", a, "abc", status=2).err
    assert "removed 1 entry" in seen("queue", "remove", "f", a.upper()).err


def test_retry_takes_the_given_up_entries_unless_told_otherwise(seen, address):
    fill(seen, address)
    assert "made 1 entry due" in seen("queue", "retry", address).err
    assert states(seen, address) == dict(w="waiting", d="delayed", r="running", g="waiting")
    assert entries(seen, address, "g")[0]["attempts"] == 0
    error = seen("queue", "retry", address, "x", "r", "d", status=3).err
    assert error.splitlines() == [
        "seen: 'x' has no entry", "seen: 'r' is running, so it was passed over",
        "seen: made 1 entry due"]
    assert states(seen, address, "d") == dict(d="waiting")


def test_remove_takes_keys_at_once_and_states_only_if_confirmed(seen, address):
    fill(seen, address)
    error = seen("queue", "remove", address, "r", "x", status=3).err
    assert error.splitlines() == ["seen: 'x' has no entry", "seen: removed 1 entry"]
    by_state = ("queue", "remove", address, "--state", "delayed,given-up")
    assert "add --yes to remove the delayed and given-up" in seen(*by_state, status=2).err
    assert "removed 2 entries" in seen(*by_state, "--yes").err
    assert states(seen, address) == dict(w="waiting")
    seen("check", address, input=["r", "d", "g"], status=1)


@pytest.mark.parametrize("reply, status, left", [("y", 0, 0), ("", 2, 4)])
def test_empty_asks_and_keeps_the_filter_and_the_policy(seen, tmp_path, reply, status, left):
    fill(seen, tmp_path / "f")
    seen("add", "f", input=["old"])
    seen("queue", "set", "f", "--attempts", 9)
    seen("queue", "empty", "f", status=2)
    user, program = terminal()
    child = seen.start("queue", "empty", "f", stdin=program)
    read_until(child.stderr, "[y/N] ")
    os.write(user, f"{reply}\n".encode())
    assert finish(child)[0] == status
    assert (len(entries(seen, "f")), policy(seen, "f")["attempts"]) == (left, 9)
    seen("check", "f", input=["old"])


def test_empty_keeps_what_is_done_but_unrecorded(seen, fleet):
    server = fleet.server()
    seen("offer", server.url(), "--create", input=["a", "b"])
    worker = Worker().open(server.url())
    tasks = worker.take()
    server.call("CONFIG", "SET", "maxmemory", 1)
    worker.end("done", tasks)
    worker.close()
    assert "removed 1 entry" in seen("queue", "empty", server.url(), "--yes").err
    assert states(seen, server.url()) == dict(a="unrecorded")


def test_a_list_that_cannot_be_written_fails(seen):
    seen("offer", "f", input=hashes(500))
    with open("/dev/full", "wb") as full:
        error = seen("queue", "list", "f", stdout=full, status=4).err
    assert error == "seen: cannot write to standard output: No space left on device\n"


@pytest.mark.parametrize("words, advice", [
    ("queue f set --order hottest", "the form is 'seen queue set ADDRESS'"),
    ("queue clear f", "did you mean queue empty?"),
    ("queue f clear", "the form is 'seen queue empty ADDRESS'"),
    ("queue set f --order newest", "try 'seen queue set --help'"),
    ("offer f --priority high", "try 'seen offer --help'")])
def test_a_wrong_command_line_gets_advice(seen, words, advice):
    assert advice in seen(*words.split(), status=2).err


def test_the_given_up_state_has_two_spellings(seen):
    seen("offer", "f", input=["a"])
    seen("run", "f", "--queue", "--drain", "--attempts", 1, "--", "false", status=3)
    assert states(seen, "f", "--state", "given_up,delayed") == {"a": "given-up"}
