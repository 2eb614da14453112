"""The command's large batches."""
import os

import pytest

from support.command import EXACT, finish, peak_memory, send
from support.library import OLD, Handle, items
from support.process import as_bytes, wait_until
from paths import fast_paths, forget_calls

MIB = 1 << 20


def test_a_backlog_goes_in_bulk_unless_a_pipe_could_lose_it(
        seen, server, name, tmp_path):
    lines = items(20_000)
    (tmp_path / "in").write_bytes(as_bytes(lines + lines))

    def dedup(suffix, *options, **streams):
        forget_calls(server)
        result = seen("dedup", server.url(name + suffix), "--create", *EXACT,
                      *options, "in", **streams)
        return result.lines, fast_paths(server)
    assert dedup("a") == (lines, set())
    assert dedup("b", "--bulk") == (lines, {"bulk"})
    with (tmp_path / "out").open("wb") as out:
        assert dedup("c", stdout=out) == ([], {"bulk"})
    assert (tmp_path / "out").read_text().splitlines() == lines


def test_a_trickle_is_answered_line_by_line(seen, server, name, tmp_path):
    handle = Handle().create(server.url(name))
    forget_calls(server)
    with (tmp_path / "out").open("wb") as out:
        child = seen.start("dedup", server.url(name), stdout=out)
    for line in items(3):
        send(child, line)
        wait_until(lambda: line in (tmp_path / "out").read_text(), "the line")
        assert handle.check([line]) == OLD
    assert finish(child)[0] == 0
    assert not fast_paths(server)


@pytest.mark.parametrize("path", ["bulk", "module"])
def test_short_lines_keep_within_the_memory_option(
        seen, loaded, tmp_path, monkeypatch, path):
    """Short lines put the most items in a batch, and so take the most memory in the library."""
    monkeypatch.setenv("ASAN_OPTIONS",
                       os.environ["ASAN_OPTIONS"] + ":quarantine_size_mb=0")
    (tmp_path / "in").write_text("\n".join(map(str, range(1_500_000))))
    address = loaded.url(query=f"path={path}")
    handle = Handle().create(address, 20_000_000, 1e-4)
    child = seen.start("add", address, "--memory", "100M", "in", "-")
    send(child, "last")
    wait_until(lambda: handle.check(["last"]) == OLD, "the last line")
    assert 20 * MIB < peak_memory(child) <= 100 * MIB
    assert finish(child)[0] == 0
    assert handle.inspect().items == 1_500_001
