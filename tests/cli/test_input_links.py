"""Hashes and magnet links as dumps, databases and web pages write them."""
import base64
import time
from urllib.parse import quote

import pytest

from support.command import hashes

A, B, C = hashes(3)
HASHES = ("--type", "infohash")
V2 = A[:24] + C


def link(infohash, rest=""):
    return f"magnet:?xt=urn:btih:{infohash}{rest}"


def in_base64(infohash):
    return base64.b64encode(bytes.fromhex(infohash)).decode()


@pytest.mark.parametrize("name", ["Field Notes #2&tr=udp%3A%2F%2Ft.example", 'Single 12"',
                                  "The Millers'", "a, b;", "“quoted”", f"copy of {A}"])
def test_a_link_is_printed_whole(seen, name):
    whole = link(A, f"&dn={name}")
    for line in (whole, f"  {whole} ", f'"{whole}",', f"`{whole}`  # a note"):
        assert seen("dedup", ":memory:", *HASHES, input=[line]).lines == [whole]


@pytest.mark.parametrize("tail", [" # a note", ",", '"', f" # replaces {B}"])
def test_what_follows_a_links_hash_is_left_out(seen, tail):
    assert seen("dedup", ":memory:", *HASHES, input=[link(A) + tail]).lines == [link(A)]


@pytest.mark.parametrize("second", [f" {link(B)}", f",{link(B, '&dn=y')}", link(B), f"\t{B} ",
                                    f"|{quote(link(B), safe='')}", f'" "{link(B)}"'])
def test_two_torrents_on_a_line_are_reported(seen, second):
    line = link(A, "&dn=x") + second
    result = seen("dedup", ":memory:", *HASHES, input=[C, line, A], status=3)
    assert result.lines == [C, A] and result.err.startswith("stdin:2: the line has two torrents")
    cell = line.replace('"', '""')
    assert "two torrents" in seen("add", ":memory:", *HASHES, "--field", "1", "--delimiter", ",",
                                  input=[f'"{cell}",1'], status=3).err


@pytest.mark.parametrize("line", [f"{link(A, '&dn=x')} <{link(B)}>", f"{link(A)} {link(B)}",
                                  f"{link(A, '&dn=x')} ({link(B)}) is better"])
def test_a_second_link_in_brackets_or_bare(seen, line):
    assert "two torrents" in seen("dedup", ":memory:", *HASHES, input=[line], status=3).err


@pytest.mark.parametrize("spell", [in_base64, "\\x{}".format, "0x{}".format, "X'{}'".format,
                                   "magnet:///?xt=urn:btih:{}".format,
                                   lambda infohash: quote(link(infohash, "&dn=a b"), safe="")])
def test_every_spelling_is_the_same_torrent(seen, spell):
    items = hashes(200)
    header = "#ADDED;HASH(B64);NAME"
    rows = [f'2019-Jan-01 10:00:00;{spell(item)};"Sample"' for item in items]
    result = seen("dedup", "-q", "f", *HASHES, "--field", "2", input=[header, *rows, rows[0]])
    assert (result.lines, result.err) == ([header, *rows], "")
    for lines in (items, [spell(item) for item in items]):
        assert seen("check", "f", input=lines).lines == lines


def test_a_comment_may_bring_a_line_to_40_characters(seen):
    short = [in_base64(B), base64.b32encode(bytes.fromhex(C)).decode()]
    lines = [A, *(f"{item} # ".ljust(40, "x") for item in short)]
    assert seen("dedup", ":memory:", *HASHES, input=lines).lines == [A, *short]


def test_many_comment_marks_take_no_longer_than_the_line(seen):
    began = time.monotonic()
    assert seen("dedup", ":memory:", *HASHES, input=["a" + " #" * 70_000, A], status=3).lines == [A]
    assert time.monotonic() - began < 2


def test_bad_rows_above_the_first_hash_are_counted(seen):
    lines = ["Report", "name,hash,size", "a,,1", "b,n/a,2", f"c,{A},3"]
    result = seen("dedup", ":memory:", *HASHES, "--field", "2", input=lines, status=3)
    assert result.lines == [lines[1], lines[4]]
    assert [line.split()[0] for line in result.err.splitlines()] == ["stdin:3:", "stdin:4:"]


@pytest.mark.parametrize("row", ["broken", "a,", "a,n/a,1,more"])
def test_bad_rows_of_any_width_are_counted_under_a_header(seen, row):
    lines = ["name,hash,size", row, f"c,{A},3"]
    result = seen("dedup", ":memory:", *HASHES, "--field", "2", input=lines, status=3)
    assert result.lines == [lines[0], lines[2]] and result.err.startswith("stdin:2: ")


def test_a_bad_row_below_a_damaged_hash_is_not_taken_for_a_header(seen):
    lines = ["hash", A[:39], "n/a", B[:39], C, "n/a"]
    result = seen("dedup", ":memory:", *HASHES, "--field", "1", input=lines, status=3)
    assert result.lines == ["hash", C] and len(result.err.splitlines()) == 4


def test_a_hybrid_goes_by_its_v1_hash(seen):
    v2_only = f"magnet:?xt=urn:btmh:1220{V2}"
    lines = [link(B, f"&xt=urn:btmh:1220{V2}"), B, v2_only, V2]
    assert seen("dedup", ":memory:", *HASHES, input=lines).lines == [lines[0], v2_only]
