"""Mirrored filters from the shell."""
import json
import re

import pytest

from support.command import EXACT, finish, hashes, info, read_until, saved, send

pytestmark = pytest.mark.threaded
LINES = hashes(5000)


def worker(seen, address, *options):
    child = seen.start("dedup", address, *options)
    send(child, "first")
    read_until(child.stdout, "first\n")
    return child


def test_its_cost_is_plain_to_see(seen, server, name):
    planned = json.loads(seen("plan", "--json", "--capacity", "100M", "--mirrored").out)
    assert planned["mirrored"] and planned["worker_bytes"] == planned["bytes"]
    assert 0.11 < planned["log_bytes"] / planned["bytes"] < 0.15
    assert "mirrored" in seen("create", server.url(name), *EXACT, "--mirrored").err
    assert seen("dedup", server.url(name), input=LINES + LINES).lines == LINES
    described = info(seen, server.url(name))
    assert described["items"] == 5000 and 80_000 < described["log_bytes"] < 90_000
    assert "each worker takes" in seen("info", server.url(name)).out


@pytest.mark.parametrize("command", [("info",), ("doctor",), ("create",), ("clear", "-y"),
                                     ("release", "--owner", "me"), ("dedup", "/dev/null")], ids=str)
def test_a_command_that_needs_no_bits_loads_none(seen, fleet, command):
    server = fleet.server()
    seen("add", "f", *EXACT, input=LINES)
    seen("copy", "f", server.url(), "--mirrored")
    before = server.info()["total_net_output_bytes"]
    seen(command[0], server.url(), *command[1:], input=["a"])
    assert server.info()["total_net_output_bytes"] - before < info(seen, "f")["bytes"] / 10


def test_a_copy_onto_itself_converts_it(seen, server, name):
    address = server.url(name)
    seen("add", address, "--create", *EXACT, input=LINES)
    for options in (["--mirrored"], []):
        seen("copy", address, address, "--overwrite", *options)
        assert info(seen, address)["mirrored"] == bool(options)
        seen("check", "-v", address, input=LINES, status=1)


def test_no_line_is_left_unknown_once_the_server_is_back(seen, proxy, name):
    seen("create", proxy.url(name), *EXACT, "--mirrored")
    child = worker(seen, proxy.url(name), "--timeout", "2s", "--retry-for", "1m")
    cut = proxy.cut("before", on="XADD", stay_down=True)
    send(child, *LINES[:100])
    read_until(child.stderr, "waiting")
    proxy.heal()
    status, printed, error = finish(child)
    assert cut.fired and (status, printed, saved(error)) == (0, LINES[:100], [])


def test_a_rollback_is_put_back_and_reported(seen, fleet):
    server = fleet.server()
    seen("create", server.url(), *EXACT, "--mirrored")
    server.call("SAVE")
    child = worker(seen, server.url())
    server.kill()
    server.start()
    send(child, "first", "second")
    status, printed, error = finish(child)
    assert (status, printed) == (3, ["second"]) and "has put back" in error
    assert seen("check", server.url(), input=["first"]).lines == ["first"]


def test_after_a_total_loss_the_mirror_is_saved_and_restores_it(seen, fleet):
    server = fleet.server()
    seen("add", server.url(), "--create", "--capacity", "1k", "--grow", "--error-rate", "1e-9",
         "--mirrored", input=LINES)
    child = worker(seen, server.url())
    server.call("FLUSHALL")
    send(child, "second")
    status, printed, error = finish(child)
    assert (status, printed, server.call("KEYS", "*")) == (4, [], [])
    seen("copy", re.search(r"mirror to (\S+);", error)[1], server.url(), "--mirrored")
    assert seen("dedup", server.url(), input=[*LINES, "first", "second"]).lines == ["second"]


def test_a_worker_with_no_room_to_checkpoint_says_why_and_loses_nothing(seen, fleet):
    server = fleet.server()
    seen("create", server.url(), "--capacity", "10M", "--error-rate", "1e-9", "--mirrored")
    server.call("CONFIG", "SET", "maxmemory", server.info()["used_memory"] + (2 << 20))
    lines = hashes(60_000)
    cramped = seen("dedup", server.url(), input=lines, status=4)
    assert "must checkpoint" in cramped.err and "short of memory" in cramped.err
    server.call("CONFIG", "SET", "maxmemory", 0)
    assert cramped.lines + seen("dedup", server.url(), input=lines).lines == lines
