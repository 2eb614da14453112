"""Quotes in columns: --quote, and the rows that could be read in two ways without it."""
import csv
import io
import random

import pytest

from support.command import EXACT, finish, hashes, read_until, send

A, B, C, D = hashes(4)
NAMES = ["Plain", '"Unfinished title', "Third", 'Single 12"']


def table(keys, names=NAMES, form="{key}\t{name}"):
    return [form.format(key=key, name=name)
            for key, name in zip(["info_hash", *keys], ["name", *names])]


@pytest.mark.parametrize("kind, lines", [
    ("infohash", table([A, B, C, D])), ("text", table([A, B, C, D])), ("text", table("abcd")),
    ("infohash", table([A, B, C, D], form="{key},{name}")),
    ("infohash", table([A, B, C, D], form="{name}|{key}")),
    ("infohash", table([A, B, D], NAMES[:2] + NAMES[3:])),
    ("infohash", table([A, B, D], NAMES[:2] + NAMES[3:], "{name}\t{key}"))])
def test_a_lone_quote_swallows_no_rows(seen, kind, lines):
    options = (":memory:", "--type", kind, "--field", "info_hash")
    result = seen("dedup", *options, input=lines, status=3)
    assert result.lines == lines[:2] + lines[3:]
    assert result.err.startswith("stdin:3: ") and "--quote none" in result.err
    result = seen("dedup", *options, "--quote", "none", input=lines)
    assert (result.lines, result.err) == (lines, "")


def test_a_lone_quote_does_not_stall_a_live_pipe(seen):
    lines = table([A, B, C])
    child = seen.start("dedup", ":memory:", "--field", "info_hash")
    send(child, *lines)
    assert read_until(child.stdout, "Third\n").splitlines() == lines[:2] + lines[3:]
    assert finish(child)[0] == 3


@pytest.mark.parametrize("rows", [
    [f'{A}\t"x', f"{B}\ty\t1", f'{C}\tz"\t2'], [f'{A}\t"x\t1', f"{B}\ty", f'{C}\tz"'],
    [f'{A}\t"x\t1', *[""] * 5, f'{B}\tz"\t2']])
def test_a_lone_quote_among_ragged_rows_swallows_none(seen, rows):
    result = seen("add", "-q", "f", "--field", "k", input=["k\tname\tsize", *rows], status=3)
    assert result.err.startswith("stdin:2: a quote is opened") and "--quote none" in result.err
    assert seen("check", "f", input=[A, B]).lines == [B]


def test_a_live_pipe_that_waits_for_a_quote_says_so(seen):
    child = seen.start("dedup", ":memory:", "--field", "k")
    send(child, "k,v", 'a,"Unfinished', "b,Plain")
    assert "--quote none" in read_until(child.stderr, "\n")
    assert finish(child)[0] == 3


@pytest.mark.parametrize("lines, option", [
    (["k,v", 'a,"Main Street', 'Springfield, IL"'], "--quote none"),
    (["k\tv\tw", 'a\t"b\tc"'], "--quote none"),
    (["k,v", r'a,"The \"Best\" Mix"'], "--quote backslash")])
def test_what_may_be_meant_is_read_with_a_warning(seen, lines, option):
    result = seen("dedup", ":memory:", "--field", "k", input=lines)
    assert result.lines == lines
    assert result.err.startswith("stdin:2: warning: ") and option in result.err
    assert not seen("dedup", ":memory:", "--field", "k", "--quote", "double", input=lines).err


@pytest.mark.parametrize("lines, option", [
    (["k\tv\tw", '"a\tb"\tc'], "--quote none"),
    (["k,v", r'"The \"Best\" Mix",1'], "--quote backslash"),
    (["v,k,w", r'"12\", mono",a,'], "--quote backslash")])
def test_a_row_is_bad_if_its_key_depends_on_the_quoting(seen, lines, option):
    result = seen("dedup", ":memory:", "--field", "k", input=lines, status=3)
    assert result.lines == lines[:1] and option in result.err


def test_each_file_gets_one_warning(seen, tmp_path):
    (tmp_path / "in").write_text("k,v\n" + 'a,"Main Street\nSpringfield, IL"\n' * 2)
    assert seen("dedup", ":memory:", "--field", "k", "in", "in").err.count("warning") == 2


@pytest.mark.parametrize("row", [f'{A},"two\nlines",1', f'{A},"C:\\dir\\",1',
                                 f'{A},"see\n{B}\nor not",1', f'{A},"a ""b""",1'])
def test_ordinary_quoting_gets_no_warning(seen, row):
    result = seen("dedup", ":memory:", "--field", "k", input=["k,v,n", row])
    assert (result.out, result.err) == (f"k,v,n\n{row}\n", "")


def test_backslashes_are_named_and_then_read(seen):
    lines = [f'"Plain"|1|{A}', rf'"Single 12\""|2|{B}', f'"Last"|3|{C}']
    options = (":memory:", "--type", "infohash", "--field", "3")
    assert "--quote backslash" in seen("dedup", *options, input=lines, status=3).err
    assert seen("dedup", *options, "--quote", "backslash", input=lines).lines == lines


@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_NONE])
def test_backslashes_agree_with_pythons_csv(seen, quoting):
    rng = random.Random(2)
    rows = [["<" + "".join(rng.choices('a|"\\\n', k=rng.randrange(5))) + ">" for _ in range(3)]
            for _ in range(3000)]
    text = io.StringIO()
    csv.writer(text, delimiter="|", escapechar="\\", doublequote=False, quoting=quoting,
               lineterminator="\n").writerows(rows)
    seen("add", "f", *EXACT, "--field", "2", "--delimiter", "|", "--quote", "backslash",
         input=text.getvalue())
    keys = "".join(row[1] + "\0" for row in rows)
    assert seen("check", "-0", "f", input=keys).out == keys


def test_split_follows_the_quoting(seen):
    assert seen("run", ":memory:", "--split", "--delimiter", ",", "--quote", "none", "--",
                "printf", "[%s]", "{}", input=['"a,b"']).out == '["a][b"]'
