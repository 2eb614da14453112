"""--field: the key is one column, and whole rows are printed."""
import csv
import io
import os
import random

import pytest

from support.command import EXACT, finish, hashes, read_until, send, unread
from support.process import wait_until

A, B, C = hashes(3)
HASHES = ("--type", "infohash")


def as_csv(rows, **dialect):
    text = io.StringIO(newline="")
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def parse(text, **dialect):
    return list(csv.reader(io.StringIO(text, newline=""), **dialect))


@pytest.mark.parametrize("store, delimiter", [
    ("file", ","), ("file", "\t"), ("redis", ";")])
def test_rows_agree_with_pythons_csv(seen, address, tmp_path, delimiter):
    rng = random.Random(1)

    def cell():
        return "<" + "".join(rng.choices('ab,;\t"\n é', k=rng.randrange(5))
                             ) + rng.choice('>"')

    rows = [[cell(), cell(), cell()] for _ in range(30000)]
    header = ["left", "Key", "right"]
    first = {}
    for row in rows:
        first.setdefault(row[1], row)
    (tmp_path / "in").write_bytes(
        as_csv([["An export"], [], header, *rows], delimiter=delimiter)
        .encode("utf-16"))
    result = seen("dedup", address, "--create", "--bulk", *EXACT,
                  "--field", "key", "in")
    assert parse(result.out, delimiter=delimiter) == [header, *first.values()]
    keys = "".join(key + "\0" for key in first)
    assert seen("check", "-0", address, input=keys).out == keys


@pytest.mark.parametrize("options, above, header, row", [
    (("--field", "info_hash"), ["sep=|"], ["n|Info Hash"], "x|{}"),
    (("--field", "hash"), ["Top, by size", ";;"], ["n;hash;s"], "a,b;{};1,5"),
    (("--field", "hash"), [], ["hash"], '"{}"'),
    (("--field", "2"), ["Report", ""], ["name,id"], '"a, b", {} '),
    (("--field", "2"), ["Report"], [], "a,b,c;{}"),
    (("--field", "2"), ["Report,2024"], ["name,hash"], "a,{}"),
    (("--field", "1"), [], [], "{}|A film, or two|https://site.example/0"),
    (("--field", "1"), [], [], "{},Action|Comedy|Drama"),
    (("--field", "2"), ["# notes"], [], '"Heroes" S01\t{}'),
    (("--field", "1", "--delimiter", " "), [], [], " {}   10.0.0.1:6881")])
def test_layouts_of_hashes(seen, options, above, header, row):
    rows = [row.format(item) for item in (A, B, A.upper())]
    result = seen("dedup", "-q", "f", *HASHES, *options,
                  input=above + header + rows + ["", "# end"])
    assert (result.lines, result.err) == (header + rows[:2], "")
    assert seen("check", "f", input=[A, B, C]).lines == [A, B]


@pytest.mark.parametrize("first, delimiter", [
    ("{}&dn=a, b;5;6", ";"), ("{}&dn=a;b,5,6", ","), ("{}&dn=a,b|c|d|e", ","),
    ("{}&dn=a,b,c\t5", "\t"), ('"{}&dn=a,b,c";5', ";")])
def test_the_order_of_delimiters_that_all_give_a_link(seen, first, delimiter):
    lines = [first.format(f"magnet:?xt=urn:btih:{A}"), f"{B}{delimiter}7"]
    assert seen("dedup", ":memory:", *HASHES, "--field", "1", input=lines).lines == lines


def test_a_key_of_several_fields_keeps_them_apart(seen):
    rows = [["a", "bc"], ["ab", "c"], ["a\t", "b"], ["a", "\tb"], ["a\\t", "b"], ["a", ""],
            ["", "a"]]
    lines = [["path", "n", "host"]] + [[path, str(n), host]
                                       for n, (host, path) in enumerate(rows * 2)]
    result = seen("dedup", "f", "--field", "host", "--field", "1",
                  input=as_csv(lines, quoting=csv.QUOTE_ALL))
    assert parse(result.out) == lines[:len(rows) + 1]
    keys = ["a\tbc", "a\\t\tb", "a\\\\t\tb", "\ta"]
    assert seen("check", "f", input=keys + ["bc\ta"]).lines == keys
    assert "one --field" in seen("add", "g", *HASHES, "--field", "1", "--field", "2", status=2).err
    seen("create", "g", *HASHES)
    assert "one --field" in seen("add", "g", "--field", "1", "--field", "2", input=[f"{A},b"],
                                 status=4).err


@pytest.mark.parametrize("field, lines, kept", [
    ("2", ["a|1", "b|1"], 1), ("1", [f"{A}|1", f"{A}|2"], 1), ("1", ["a", "b|1", "b|2"], 3)])
def test_bars_part_text_only_where_they_must(seen, field, lines, kept):
    assert seen("dedup", ":memory:", "--field", field, input=lines).lines == lines[:kept]


def test_each_file_has_its_own_header(seen, tmp_path, server, name):
    files = {"1": "k,v\na,1\n", "2": "k,v\r\nb,2\r\n\ufeffk,v\na,3\n",
             "3": "", "4": "v;k\n4;a\n5;c\n"}
    for file, text in files.items():
        (tmp_path / file).write_bytes(text.encode())
    for address in (":memory:", server.url(name)):
        assert seen("dedup", address, "--create", "--bulk", "--field", "k",
                    *files).lines == ["k,v", "a,1", "b,2", "v;k", "5;c"]
    seen("drop", "-y", server.url(name))


@pytest.mark.parametrize("lines, printed", [
    (["URL", "", "id,url", "1,a", "2,a"], ["id,url", "1,a"]),
    (["URL;;", "id;url;n", "1;a;", "2;a;"], ["id;url;n", "1;a;"]),
    (["url", "a,1", "url", "a,2", "a,1"], ["url", "a,1", "a,2"]),
    (["Report", "url"], ["url"])])
def test_a_title_may_be_the_columns_name(seen, lines, printed):
    assert seen("dedup", ":memory:", "--field", "url",
                input=lines).lines == printed


def test_the_header_is_printed_over_no_rows_too(seen):
    assert seen("dedup", ":memory:", "--field", "k",
                input="k,v").lines == ["k,v"]


def test_a_row_is_answered_as_soon_as_it_is_whole(seen):
    child = seen.start("dedup", ":memory:", "--field", "k")
    send(child, "k,v", "a,1", 'b,"two')
    assert read_until(child.stdout, "1\n") == "k,v\na,1\n"
    send(child, 'lines"')
    assert read_until(child.stdout, '"\n') == 'b,"two\nlines"\n'
    assert finish(child) == (0, [], "")


def test_bad_rows_are_named_and_the_rest_goes_through(seen):
    result = seen("dedup", ":memory:", "--field", "k", status=3, input=[
        "v,k", '"1\n1",a', "2", "3,", "4,x,y", '"5,b', '"6",c', '7,"d', "8,e"])
    assert result.out == 'v,k\n"1\n1",a\n"6",c\n8,e\n'
    causes = {4: "no column 2", 5: "empty", 6: "3 columns and the header 2",
              7: "never closed", 9: "never closed"}
    errors = result.err.splitlines()
    assert errors.pop(4).startswith("stdin:9: warning: ")  # what a live pipe would say as it waits
    for line, (number, cause) in zip(errors, causes.items(), strict=True):
        assert line.startswith(f"stdin:{number}: ") and cause in line


@pytest.mark.parametrize("options, lines, status, cause", [
    (("--field", "k"), ["a,b", "1,2"], 4, "no column is named 'k' in 'a,b'"),
    (("--field", "k"), ["a,b"] * 99, 4, "no column is named 'k'"),
    (("--field", "k"), ["k,k", "1,2"], 4, "several columns"),
    (("--field", "2"), ["1,5;a"], 4, "--delimiter"),
    (("--field", "1"), ["Hill, Anna|1", "Hill, Bert|2"], 4, "commas and bars"),
    (("--field", "1"), ['{"a":1,"b":2}'], 4, "give --json"),
    (("--field", "1"), ["a|b", "a|c"], 4, "--delimiter '|'"),
    (("--field", "1"), ["a;b|1"], 4, "semicolons and bars"),
    (("--field", "1"), ['Hill, 12" mix|1', "Hill, Bert|2"], 4, "commas and bars"),
    (("--field", "1"), ['{"a":1,"b":NaN}', '{"a":1,"b":2}'], 4, "give --json"),
    (("--field", "a"), ['{"a":1}'], 4, "give --json"),
    (("--field", "a", "--field", "c"), ["a,b"], 4, "no column is named 'c'"),
    (("--field", "a,b"), ["a;b"], 4, "repeat --field"),
    (("--field", "1", "--field", "2", *HASHES), [], 2, "one --field"),
    (("--field", "1") * 17, [], 2, "16 fields at most"),
    (HASHES, [f"{A}|A film"], 3, "parted by bars"),
    (HASHES, [f'{{"hash": "{A}"}}'], 3, "use --json"),
    (("--quote", "none"), [], 2, "needs --field"),
    (("--field", "1", "--quote", "single"), [], 2, "double, backslash or none"),
    (("--field", "2"), ["a b"], 3, "--delimiter"),
    (("--field", "2", *HASHES), ["a,b", "c,d"], 4, "holds no infohash"),
    (("--field", "2", *HASHES), [f"{A},b"], 3, "check --field"),
    (("--field", "0"), [], 2, "from 1"),
    (("--delimiter", ","), [], 2, "needs --field")])
def test_what_cannot_be_read_is_not_guessed(
        seen, options, lines, status, cause):
    result = seen("dedup", ":memory:", *options, input=lines, status=status)
    assert cause in result.err and not result.out


def test_claim_and_release_read_columns(seen):
    terms = ("f", "--field", "k", "--owner", "me")
    assert seen("claim", *terms, input="v,k\n1,a\n").lines == ["v,k", "1,a"]
    assert not seen("claim", "f", input="a\n").out
    seen("release", *terms, input="k;v\na;1\n")
    assert seen("claim", "f", input="a\n").lines == ["a"]


def test_stranded_rows_can_be_fed_again(seen, tmp_path):
    rows = [[f"one\ntwo\n{item}", item] for item in hashes(1500)]
    (tmp_path / "in").write_text(as_csv([["v", "k"], *rows]))
    child = seen.start("dedup", "f", *EXACT, "--field", "k", "in")
    wait_until(lambda: unread(child.stdout) > 32768)
    os.read(child.stdout.fileno(), len(as_csv([["v", "k"], rows[0]])) + 6)
    child.stdout.close()
    assert child.wait(30) == 4
    rescued, = tmp_path.glob("seen-undelivered-*")
    again = seen("check", "f", "--field", "k", rescued)
    assert parse(again.out) == [["v", "k"], *rows[1:]]
