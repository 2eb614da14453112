"""dedup, add and check: which lines come out, and what is said of the rest."""
import os
import random

import pytest

from support.command import EXACT, hashes
from support.process import as_bytes

LIMIT = 16 << 20


def test_dedup_add_and_check(seen, address):
    seen("create", address)
    assert seen("dedup", address, input="b\na\nb\n").lines == ["b", "a"]
    assert not seen("add", address, input="c\n").out
    assert seen("check", address, input="c\nd\na\nc\n").lines == list("cac")
    assert seen("check", "-v", address, input="c\nd\n").lines == ["d"]
    assert not seen("check", "-q", address, input="c\n").out
    seen("check", address, input="d\n", status=1)
    seen("check", "-qv", address, input="c\n", status=1)
    result = seen("dedup", address, input="a\nd\n")
    assert (result.lines, result.err) == (["d"], "")


@pytest.mark.parametrize("store", ["memory", "file", "redis"])
@pytest.mark.parametrize("piped", [False, True])
def test_dedup_agrees_with_a_set(seen, address, tmp_path, piped):
    rng = random.Random(1)
    pool = [rng.randbytes(rng.choice([1, 8, 40, 300])).replace(b"\n", b"\0")
            + b"." for _ in range(15000)]
    pool += [b"", b"x" * 5000, b"y" * 40000, b"z" * 700000]
    parts = [rng.sample(pool, size) for size in (9000, 0, 1, len(pool))]
    for number, part in enumerate(parts):
        (tmp_path / f"in{number}").write_bytes(as_bytes(part))
    command = ("dedup", address, "--create", *EXACT, "in0", "in1", "in2")
    if piped:
        printed = seen(*command, "-", input=parts[3]).stdout
    else:
        with open(tmp_path / "out", "wb") as out:
            seen(*command, "in3", stdout=out)
        printed = (tmp_path / "out").read_bytes()
    assert printed == as_bytes(dict.fromkeys(sum(parts, [])))


def test_line_ends_are_printed_as_they_came_and_are_not_in_the_key(
        seen, tmp_path):
    (tmp_path / "one").write_bytes(b"a\r\nb")
    result = seen("dedup", ":memory:", "one", "-", input=b"a\nb\r\n\n\nc")
    assert result.stdout == b"a\r\nb\n\nc\n"


def test_bad_infohashes_are_named_and_the_rest_goes_through(seen, tmp_path):
    one, two = hashes(2)
    (tmp_path / "list").write_text(f"{one}\n{one[:20]}\n{one.upper()}\n")
    magnet = f"magnet:?xt=urn:btih:{two}"
    result = seen("dedup", ":memory:", "--type", "infohash", "list", "-",
                  input=["nonsense", magnet, two], status=3)
    assert result.lines == [one, magnet]
    first, second = result.err.splitlines()
    assert first.startswith("list:2: ") and "length" in first
    assert second.startswith("stdin:1: ")


def test_many_bad_lines_give_a_few_messages_and_a_count(seen):
    result = seen("add", ":memory:", "--type", "infohash", status=3,
                  input=hashes(20000) + ["bad"] * 10000)
    assert result.err.startswith("stdin:20001: ")
    assert len(result.err.splitlines()) == 11
    assert "rejected 10,000 lines" in result.err


@pytest.mark.parametrize("store", ["memory", "redis"])
def test_the_longest_line_passes_and_longer_ones_are_rejected(
        seen, address, tmp_path):
    lines = [b"a", b"x" * (LIMIT + 1), b"y" * LIMIT, b"z" * 2 * LIMIT, b"b"]
    (tmp_path / "in").write_bytes(as_bytes(lines) + b"w" * (LIMIT + 9))
    result = seen("dedup", "-q", "--create", "--bulk", address, "in", status=3)
    assert result.stdout == as_bytes(lines[::2])
    assert result.err.splitlines() == [
        f"in:{line}: the line is longer than 16 MiB" for line in (2, 4, 6)]


@pytest.mark.parametrize("path, cause", [("gone", "No such file"),
                                         (".", "Is a directory")])
def test_an_unreadable_file_is_found_first(seen, tmp_path, path, cause):
    (tmp_path / "good").write_text("a\n")
    result = seen("dedup", "f", "good", path, status=4)
    assert f"cannot read {path}: {cause}" in result.err
    assert not result.out and not (tmp_path / "f").exists()


def test_the_output_may_not_be_an_input(seen, tmp_path):
    with open(tmp_path / "list", "a") as out:
        error = seen("dedup", "f", "list", stdout=out, status=2).err
    assert "both an input and the output" in error


def test_a_closed_standard_output_does_not_become_the_filter(seen):
    seen("dedup", "f", input="a\n", status=4, preexec_fn=lambda: os.close(1))
    assert seen("check", "f", input="a\n").lines == ["a"]


def test_a_missing_file_is_created_aloud_but_not_by_check(seen):
    seen("check", "f", status=4)
    assert "created f" in (error := seen("add", "f").err) and "0.0001" in error
    assert not seen("add", "f").err


@pytest.mark.parametrize("store", ["redis"])
def test_redis_needs_create(seen, address):
    assert "--create" in seen("dedup", address, input="a\n", status=4).err
    assert seen("dedup", address, "--create", input="a\n").lines == ["a"]


def test_stats(seen):
    error = seen("add", ":memory:", "--stats", input="a\nb\na\n").err
    assert "3 lines" in error and "2 new, 1 seen before" in error
