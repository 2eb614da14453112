"""create, plan, info, doctor, clear and drop, also on a terminal."""
import json
import os
import select

import pytest

from support import keys
from support.command import (EXACT, hashes, info, read_until, send, terminal)
from support.process import wait_until


def test_create_may_be_repeated_but_not_contradicted(seen, address):
    assert "created" in seen("create", address, "--capacity", "10k").err
    assert "exists" in seen("create", address, "--capacity", "1e4").err
    for command in ("create", "dedup", "check"):
        error = seen(command, address, "--capacity", "20k", status=4).err
        assert "capacity" in error


def test_info_agrees_with_plan(seen, address):
    options = ("--capacity", "50k", "--error-rate", "1%", "--type", "infohash")
    planned = json.loads(seen("plan", "--json", *options).out)
    assert 9.5 < planned.pop("bits_per_item") < 12
    seen("add", address, "--create", *options, input=hashes(25000))
    actual = info(seen, address)
    assert planned.items() <= actual.items()
    assert 24900 < actual["items"] <= 25000
    assert 0 < actual["current_error_rate"] < 0.01
    for text in (seen("info", address).out, seen("plan", *options).out):
        assert "50,000 items" in text and "0.01 (1 in 100)" in text


def test_json_survives_any_file_name(seen):
    seen("create", 'a"b\\é\n')
    assert info(seen, 'a"b\\é\n')["address"] == 'a"b\\é?'


def test_info_lists_layers_with_a_bar_on_a_terminal(seen):
    seen("add", "f", "--capacity", "2k", "--grow", "--window", "30d",
         input=hashes(20000))
    layers = info(seen, "f")["layers"]
    assert len(layers) > 1 and all(each["expires_ms"] for each in layers)
    plain = seen("info", "f").out
    assert "30d" in plain and "layer 2" in plain and "[#" not in plain
    user, program = terminal()
    seen("info", "f", stdout=program)
    assert "[#####" in read_until(user, "layer 2")


def test_clear_and_drop(seen, address):
    seen("add", address, "--create", input="a\n")
    for command in ("clear", "drop"):
        assert "--yes" in seen(command, address, input="y\n", status=2).err
    seen("check", address, input="a\n")
    seen("clear", address, "--yes")
    seen("check", address, input="a\n", status=1)
    seen("drop", "-y", address)
    seen("info", address, status=4)


@pytest.mark.parametrize("command, reply, status, afterwards", [
    ("clear", b"y\n", 0, 1), ("clear", b"\n", 2, 0),
    ("drop", b"YES\n", 0, 4), ("drop", b"no\n", 2, 0)])
def test_a_terminal_is_asked(seen, command, reply, status, afterwards):
    seen("add", "f", input="a\n")
    user, program = terminal()
    child = seen.start(command, "f", stdin=program, stderr=program)
    read_until(user, "[y/N]")
    os.write(user, reply)
    assert child.wait() == status
    seen("check", "f", input="a\n", status=afterwards)


def test_a_terminal_gets_progress_and_a_summary(seen):
    user, program = terminal()
    child = seen.start("add", ":memory:", stderr=program, env={"TERM": "vt100"})

    def feed():
        send(child, "again")
        return select.select([user], [], [], 0)[0]
    wait_until(feed, "progress")
    assert "1 new" in read_until(user, "lines/s")
    child.stdin.close()
    assert "\r\x1b[Kseen: " in read_until(user, "seen before")
    assert child.wait() == 0


def doctor(seen, address, *options, status=0):
    return json.loads(
        seen("doctor", "--json", address, *options, status=status).out)


@pytest.mark.parametrize("store", ["redis"])
def test_doctor_finds_and_repairs_a_lost_shard(seen, address, server, name):
    seen("add", address, "--create", *EXACT, input=hashes(1000))
    assert doctor(seen, address)["status"] != "broken"
    server.call("DEL", keys.shards(server, name)[-1])
    assert "--repair" in seen("doctor", address, status=4).out
    report = doctor(seen, address, status=4)
    assert report["status"] == "broken"
    assert ("broken", "shards") in [
        (each["severity"], each["topic"]) for each in report["findings"]]
    assert "forgotten" in seen("doctor", "--repair", address).out
    assert doctor(seen, address)["status"] != "broken"


def test_doctor_on_a_file_and_on_nothing(seen):
    assert doctor(seen, "f", status=4)["status"] == "broken"
    seen("create", "f", "--capacity", 100)
    assert "its one shard is sound" in seen("doctor", "f").out


def test_a_dangling_link_is_named(seen, tmp_path):
    (tmp_path / "link").symlink_to("gone")
    assert "symbolic link" in seen("dedup", "link", status=4).err


def test_layers_count_from_zero_and_doctor_names_a_fault_once(seen, tmp_path):
    seen("create", "f")
    assert "layer 0" in seen("info", "f").out
    (tmp_path / "junk").write_text("not a filter\n" * 999)
    result = seen("doctor", "junk", status=4)
    assert len(result.lines) == 1 and not result.err
