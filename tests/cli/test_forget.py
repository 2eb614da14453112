"""`seen forget`."""
import pytest

from support.command import EXACT, QUICK, finish, hashes, info, read_until, saved, send
from support.library import BUSY, INVALID, NEW, OLD, Handle, Status, fails
from support.stores import on

LINES = hashes(100)


def mirrored(seen, address, *options):
    seen("add", address, "--create", *EXACT, "--mirrored", *options, input=LINES)


def test_forgotten_lines_are_new_again_and_counted(seen, address):
    mirrored(seen, address)
    result = seen("forget", address, input=[*LINES[:30], "never"])
    assert result.out == "" and "30 forgotten, 1 not there" in result.err
    assert info(seen, address)["items"] == 70
    assert seen("dedup", address, input=LINES).lines == LINES[:30]
    assert seen("forget", "-q", address, input=LINES[:1]).err == ""


@on("file", "redis")
def test_a_running_worker_learns_of_it_before_the_command_ends(seen, address):
    mirrored(seen, address)
    child = seen.start("dedup", address)
    send(child, "a")
    read_until(child.stdout, "a\n")
    seen("forget", address, input=["a"])
    send(child, "a", "a")
    assert finish(child)[:2] == (0, ["a"])


def test_it_finds_keys_as_the_other_commands_do(seen):
    mirrored(seen, "f", "--type", "infohash")
    rows = [f"x,magnet:?xt=urn:btih:{LINES[0].upper()}", "y,nonsense"]
    result = seen("forget", "f", "--field", "2", input=rows, status=3)
    assert "1 forgotten, 0 not there, 1 rejected" in result.err
    assert seen("check", "-v", "f", input=LINES).lines == LINES[:1]


def test_a_long_file_is_one_batch(seen, server, proxy, name, tmp_path):
    """Each call waits 100 ms. The size of a batch shows in the lines that a failed call saves."""
    lines = hashes(30_000)
    (tmp_path / "list").write_text("\n".join(lines))
    seen("add", server.url(name), "--create", *EXACT, "--mirrored", "list")
    proxy.cut("request", on="XADD", stay_down=True)
    error = seen("forget", proxy.url(name), *QUICK, "list", status=4).err
    assert saved(error, "unanswered") == lines and "forget them again" in error
    assert "30,000 forgotten" in seen("forget", server.url(name), "list").err


@on("file", "redis")
def test_it_creates_no_filter(seen, address):
    assert "--create" not in seen("forget", address, input=["a"], status=4).err
    seen("info", address, status=4)


@pytest.mark.parametrize("layout, cause", [("", "create a new filter with --mirrored"),
                                           ("layout=java&bits=65536", "has the Java layout")])
def test_a_filter_that_cannot_forget_is_refused_before_any_input(seen, server, name, layout, cause):
    address = server.url(name, layout)
    seen("add", address, "--create", input=["a"])
    child = seen.start("forget", address)
    assert child.wait(30) == 4
    error = finish(child)[2]
    assert "cannot forget" in error and cause in error


@pytest.mark.parametrize("holder", ["fallback", "Bloom"])
def test_a_line_that_stays_seen_is_named_and_the_rest_are_forgotten(seen, holder):
    seen("add", "old", *EXACT, input=["ancient"])
    if holder == "fallback":
        seen("create", "f", *EXACT, "--mirrored", "--fallback", "old")
    else:
        seen("copy", "old", "f", "--mirrored")
    lines = ["a", "ancient", "b"]
    seen("add", "f", input=lines)
    error = seen("forget", "f", input=lines, status=3).err
    [named] = [line for line in error.splitlines() if "'ancient' stays seen" in line]
    assert ":2: " in named and holder in named
    assert "2 forgotten, 0 not there, 1 still seen" in error and "could not forget 1 line;" in error
    assert seen("check", "f", input=lines).lines == ["ancient"]


def test_the_library_neither_promotes_nor_stores_a_fallback_when_it_forgets(seen, tmp_path):
    a, b, c = hashes(3)
    seen("add", "old", *EXACT, input=[a, "nonsense"])
    seen("add", "f", *EXACT, "--mirrored", "--type", "infohash", input=[b])
    handle = Handle().open(tmp_path / "f", fallback=tmp_path / "old")
    with fails(Status.UNSUPPORTED, naming="its fallback has") as caught:
        handle.forget([a, b, c, "nonsense"])
    assert caught.value.answers == BUSY + OLD + NEW + INVALID
    assert seen("check", "f", input=[a, b], status=1).lines == []


def test_a_fallback_that_another_worker_has_just_stored_counts(seen, tmp_path):
    seen("add", "old", *EXACT, input=["a"])
    handle = Handle().create(tmp_path / "f", mirrored=True)
    handle.add(["a", "b"])
    seen("create", "f", "--fallback", "old")
    with fails(Status.UNSUPPORTED, naming="its fallback has") as caught:
        handle.forget(["a", "b"])
    assert caught.value.answers == BUSY + OLD


def test_an_outage_is_waited_out(seen, proxy, server, name):
    mirrored(seen, server.url(name))
    proxy.cut("request", on="XADD", stay_down=True)
    child = seen.start("forget", proxy.url(name), *QUICK, "--retry-for", "1m")
    send(child, *LINES[:2])
    read_until(child.stderr, "waiting")
    proxy.heal()
    assert finish(child)[0] == 0
    assert seen("check", "-v", server.url(name), input=LINES).lines == LINES[:2]
