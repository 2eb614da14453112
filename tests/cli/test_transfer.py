"""copy, merge and list."""
import os
import signal
import time

import pytest

from support import keys
from support.command import EXACT, SHORT_TIMEOUT, finish, hashes, info, read_until, terminal
from support.process import wait_until


def test_backup_and_restore(seen, address):
    seen("add", "first", "--capacity", "500", "--grow", input=hashes(3000))
    assert seen("copy", "first", address).err == ""
    seen("copy", address, "last")
    assert len(seen("check", "last", input=hashes(3000)).lines) == 3000
    assert info(seen, "last")["layers"] == info(seen, "first")["layers"]


def test_copy_overwrites_only_when_told(seen, address):
    seen("add", "f", input="ours\n")
    seen("add", address, "--create", input="theirs\n")
    both = ["ours", "theirs"]
    assert "--overwrite" in seen("copy", "f", address, status=4).err
    assert seen("check", address, input=both).lines == ["theirs"]
    seen("copy", "f", address, "--overwrite")
    assert seen("check", address, input=both).lines == ["ours"]


def test_max_size_is_for_the_copy(seen):
    seen("create", "f", "--max-size", "8M")
    seen("copy", "f", "g", "--max-size", "1G")
    assert [info(seen, each)["max_size"] for each in "fg"] == [2**23, 2**30]


def test_a_dash_is_not_taken_for_a_file(seen, tmp_path):
    seen("create", "f", "--capacity", "10")
    assert "pipe" in seen("copy", "f", "-", status=2).err
    assert os.listdir(tmp_path) == ["f"]


@pytest.mark.parametrize("words, write", [
    (["copy", "--overwrite", "f"], "SETRANGE"),
    (["merge", "f", "--into"], "BITOP"),
    (["merge", "f", "--into"], "BITFIELD")])
def test_an_outage_under_way_is_waited_out(seen, proxy, name, words, write):
    seen("add", "f", "--capacity", "1k", input="a\n")
    seen("create", proxy.url(name), "--capacity", "1k")
    proxy.cut("before", on=write, stay_down=True)
    child = seen.start(*words, proxy.url(name), *SHORT_TIMEOUT)
    read_until(child.stderr, "waiting up to")
    proxy.heal()
    assert finish(child)[0] == 0
    seen("check", proxy.url(name), input="a\n")


def test_a_missing_or_truncated_source_makes_no_copy(seen, tmp_path):
    assert "no filter" in seen("copy", "f", "g", status=4).err
    seen("add", "f", input="a\n")
    os.truncate(tmp_path / "f", (tmp_path / "f").stat().st_size // 2)
    seen("copy", "f", "g", status=4)
    assert os.listdir(tmp_path) == ["f"]


@pytest.mark.threaded
@pytest.mark.parametrize("towards", ["redis", "file"])
def test_ctrl_c_leaves_no_half_copy(seen, server, proxy, name, tmp_path,
                                    towards):
    ends = ["f", proxy.url(name)][::1 if towards == "redis" else -1]
    seen("add", ends[0], "--create", "--capacity", "10M", input=hashes(100))
    before = os.listdir(tmp_path), keys.every(server, name)
    children = []

    def interrupt():
        wait_until(lambda: children, "the command")[0].send_signal(
            signal.SIGINT)
    proxy.intercept(interrupt, on="GET", skip=4)
    children.append(seen.start("copy", *ends))
    status, _, error = finish(children[0])
    assert (status, error) == (-signal.SIGINT,
                               "seen: stopped; no copy was made\n")
    assert (os.listdir(tmp_path), keys.every(server, name)) == before


@pytest.mark.threaded
def test_a_terminal_sees_a_slow_copy_progress(seen, proxy, name):
    seen("create", "f", "--capacity", "10M")
    proxy.intercept(lambda: time.sleep(0.6), on="GET", skip=4)
    user, program = terminal()
    child = seen.start("copy", "f", proxy.url(name), stderr=program,
                       env={"TERM": "vt100"})
    assert "%, " in read_until(user, "MiB of ")
    assert "\r\x1b[K" in read_until(user, "copied to")
    assert child.wait() == 0
    seen("drop", "-y", proxy.url(name))


def test_merge_gives_the_union(seen, address):
    seen("add", "f", *EXACT, input=["a", "b"])
    seen("add", address, "--create", *EXACT, input=["b", "c"])
    seen("merge", "f", "--into", address)
    assert seen("check", address, input=[*"abcd"]).lines == [*"abc"]
    assert seen("check", "f", input=[*"abcd"]).lines == [*"ab"]


def test_merge_names_what_differs_and_creates_nothing(seen):
    seen("create", "f", "--capacity", "1k")
    assert "no filter" in seen("merge", "f", "--into", "g", status=4).err
    seen("create", "g", "--capacity", "2k")
    assert "capacity" in seen("merge", "f", "--into", "g", status=4).err


def test_merge_overfills_only_when_forced(seen):
    for path, start in (("f", 0), ("g", 9000)):
        seen("add", path, "--capacity", "10k", input=hashes(9000, start))
    assert "--force" in seen("merge", "f", "--into", "g", status=4).err
    assert len(seen("check", "g", input=hashes(9000), status=None).lines) < 20
    seen("merge", "f", "--into", "g", "--force")
    assert len(seen("check", "g", input=hashes(18000), status=3).lines) == 18000


def test_list_is_in_order_and_safe_for_a_terminal(seen, fleet):
    server = fleet.server()
    assert seen("list", server.url()).out == ""
    server.call("SET", "unrelated", "1")
    for each in ("b", "a", "c%C2%9B2J"):
        seen("create", server.url(each), "--capacity", "10")
    assert seen("list", server.url()).lines == ["a", "b", "c??2J"]


def test_list_covers_a_cluster(seen, cluster, name):
    names = [f"{name}-{number}" for number in range(6)]
    for each in names:
        seen("create", cluster.url(each), "--capacity", "10")
    listed = seen("list", cluster.url()).lines
    assert [each for each in listed if each.startswith(name)] == names


def test_a_filter_is_not_copied_onto_itself_under_another_name(seen, tmp_path):
    seen("add", "f", input="a\n")
    (tmp_path / "link").symlink_to("f")
    for other in ("./f", "link"):
        assert "itself" in seen("copy", "f", other, "--overwrite", status=2).err
    (tmp_path / "twin").write_bytes((tmp_path / "f").read_bytes())
    seen("copy", "twin", "f", "--overwrite")


def test_overwriting_keeps_the_files_mode(seen, tmp_path):
    seen("create", "f", "--capacity", "10")
    seen("create", "backup", "--capacity", "10")
    (tmp_path / "f").chmod(0o660)
    seen("copy", "backup", "f", "--overwrite")
    assert (tmp_path / "f").stat().st_mode & 0o777 == 0o660


def test_list_leaves_out_a_key_that_only_looks_like_a_filter(seen, server, name):
    seen("create", server.url(name), "--capacity", "10")
    server.call("SET", keys.parameters(name + "x"), "someone else's")
    names = seen("list", server.url(name).split("#")[0]).lines
    server.call("DEL", keys.parameters(name + "x"))
    assert name in names and name + "x" not in names
