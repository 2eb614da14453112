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


def plan(seen, *options):
    return json.loads(seen("plan", "--json", *options).out)


def mebibytes(size):
    return f"{size / 2**20:.1f} MiB"


def test_a_plan_gives_the_memory_of_the_store_and_of_a_worker(seen):
    planned = plan(seen, "--mirrored", "--items", "100M")
    assert planned["stored_bytes"] == planned["bytes"] + planned["log_bytes"] > planned["bytes"]
    assert planned["bytes"] < planned["worker_bytes"] and planned["next_step_bytes"] is None
    assert planned["bits_per_item"] == pytest.approx(8 * planned["stored_bytes"] / 1e8)
    for options in (["--items", "100M"], []):
        text = seen("plan", "--mirrored", *options).out
        assert mebibytes(planned["stored_bytes"]) in text
        assert mebibytes(planned["worker_bytes"]) in text
        assert not re.search("layer|shard|step|growing", text)


@pytest.mark.parametrize("store, where", [("file", "the file"), ("redis", "Redis")])
def test_info_gives_them_as_it_fills(seen, address, where):
    created = seen("create", address, "--mirrored").err
    assert "no fixed capacity" in created and "with --mirrored" not in created
    empty = info(seen, address)
    assert seen("dedup", address, input=LINES + LINES).lines == LINES
    described = info(seen, address)
    assert described["items"] == 5000 and described["worker_bytes"] > empty["worker_bytes"]
    assert 4 * 5000 < described["stored_bytes"] - empty["stored_bytes"] < 8 * 5000
    text = seen("info", address).out
    assert f"in {where}, with its log" in text and "each worker takes" in text
    assert not re.search("layer|shard|step|bits", text.partition("\n")[2])


@pytest.mark.parametrize("options, count", [(["--capacity", "2M"], "2,000,000"),
                                            ([], "100,000,000")])
def test_create_says_once_what_mirroring_would_gain(seen, server, name, options, count):
    [line] = [line for line in seen("create", server.url(name), *options).err.splitlines()
              if "--mirrored" in line]
    plain, mirrored = (plan(seen, *options, "--items", count.replace(",", ""), *kind)
                       for kind in ([], ["--mirrored"]))
    assert line.endswith(
        f"at {count} items, Redis would hold {mebibytes(mirrored['stored_bytes'])} instead of "
        f"{mebibytes(plain['bytes'])}, and each worker {mebibytes(mirrored['worker_bytes'])}")
    for quiet in ([server.url(name)], ["-q", server.url(name + "x")], ["file"]):
        assert "--mirrored" not in seen("create", *quiet, *options).err


def test_a_command_reads_only_as_much_of_a_large_filter_as_it_needs(seen, fleet, tmp_path):
    server = fleet.server()
    (tmp_path / "list").write_text("".join(f"{number}\n" for number in range(1_500_000)))
    seen("add", "f", "--mirrored", "list")
    seen("copy", "f", server.url(), "--mirrored")

    def share_read(command, *options, lines=("1",)):
        before = server.info()["total_net_output_bytes"]
        seen(command, server.url(), *options, input=lines)
        return (server.info()["total_net_output_bytes"] - before) / info(seen, "f")["bytes"]

    assert share_read("check", lines=list(map(str, range(30)))) > 0.9
    for command in (["check"], ["forget"], ["dedup"], ["info"], ["create"], ["doctor"],
                    ["dedup", "/dev/null"], ["release", "--owner", "me"], ["clear", "-y"]):
        assert share_read(*command) < 0.1, command


def test_a_backup_in_a_file_keeps_the_fingerprints(seen, server, name):
    seen("add", server.url(name), "--create", "--mirrored", input=LINES)
    seen("copy", server.url(name), "backup")
    assert info(seen, "backup")["mirrored"]
    seen("forget", "backup", input=LINES[:2])
    assert seen("dedup", "backup", input=LINES).lines == LINES[:2]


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


def test_a_worker_with_no_room_in_redis_says_why_and_loses_nothing(seen, fleet):
    server = fleet.server()
    seen("create", server.url(), "--error-rate", "1e-9", "--mirrored")
    server.call("CONFIG", "SET", "maxmemory", server.info()["used_memory"] + (300 << 10))
    lines = hashes(60_000)
    cramped = seen("dedup", server.url(), input=lines, status=4)
    assert "memory" in cramped.err
    server.call("CONFIG", "SET", "maxmemory", 0)
    assert cramped.lines + seen("dedup", server.url(), input=lines).lines == lines


def test_a_change_of_kind_is_told_and_info_names_the_base(seen, server, name):
    seen("add", "bloom", input=LINES)
    seen("add", "mirrored", "--mirrored", input=LINES)
    assert seen("copy", "mirrored", "backup").err == ""
    assert seen("copy", "mirrored", server.url(name), "--mirrored").err == ""
    assert "cannot forget" in seen("copy", "mirrored", server.url(name), "--overwrite").err
    assert "cannot be forgotten" in seen("copy", "bloom", "based", "--mirrored").err
    assert "cannot be forgotten" in seen("merge", "bloom", "--into", "backup").err
    labels = re.findall(r"(?m)^(\D+) \d ", seen("info", "backup").out)
    assert labels[-2:] == ["Bloom base", "table"]
