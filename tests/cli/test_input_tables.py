"""Tables as a database's shell prints them give the same keys as a clean file.

psql 15, MariaDB 10.11 and sqlite3 3.40 printed the files in data/tables, from PLAIN and TALL.
"""
import pytest

from support.command import finish, info, read_until, send
from support.process import ROOT

DATA = ROOT / "tests" / "data"
HASHES = ("--type", "infohash")
A, B, C, D, E, F = (pair * 20 for pair in ("a1", "b2", "c3", "d4", "e5", "f6"))
PLAIN = [(A, "first one", "1"), (B, 'a | b "x', "22"), (C, "磁力链接 é", "3"), (D, "---", "4"),
         (E, "(2 rows)", "5"), (A, "first one", "6"), (F, "C++ and more C++", "7")]
TALL = [(A, "two\nlines", "1"), (B, "x" * 60 + "1", "2"), (C, "x" * 60 + "2", "3"),
        (D, "short", "4")]


def tables(kind):
    return pytest.mark.parametrize("path", sorted(DATA.glob(f"tables/{kind}-*.txt")),
                                   ids=lambda path: path.stem)


def assert_keys(seen, options, text, keys, status=0):
    """Only `keys` are recorded, and the output can be read again with the same options."""
    def stored(address):
        count = info(seen, address)["items"]
        return count, seen("check", "-0", address, input="\0".join(keys)).out.split("\0")[:-1]

    result = seen("dedup", "-q", "first", *options, input=text, status=status)
    assert stored("first") == (len(set(keys)), keys)
    assert bool(result.err) == (status != 0)
    seen("add", "again", *options, input=result.out, status=None)
    assert stored("again") == (len(set(keys)), keys)
    return result


def test_rows_are_printed_under_the_header_and_its_rule(seen):
    lines = (DATA / "psql-table.txt").read_text().splitlines()
    result = assert_keys(seen, (*HASHES, "--field", "info_hash"), lines, [A, B])
    assert result.lines == lines[:4]


@tables("plain")
@pytest.mark.parametrize("options, column", [
    (("--field", "name"), 1), (("--field", "n"), 2), ((*HASHES, "--field", "1"), 0)],
    ids=["name", "n", "hash"])
def test_every_cell_is_read(seen, path, options, column):
    assert_keys(seen, options, path.read_text("utf-8"), [row[column] for row in PLAIN])


@pytest.mark.parametrize("shell", ["psql", "mysql", "sqlite-column", "sqlite-markdown"])
def test_text_by_number_in_a_file_from_an_editor(seen, shell):
    lines = (DATA / "tables" / f"plain-{shell}.txt").read_text("utf-8").splitlines()
    assert_keys(seen, ("--field", "2"), "".join(line.rstrip() + "\r\n" for line in lines),
                [row[1] for row in PLAIN])


@tables("single")
@pytest.mark.parametrize("options", [HASHES, ("--field", "info_hash")], ids=["list", "field"])
def test_a_single_column(seen, path, options):
    assert_keys(seen, options, path.read_text("utf-8"), [row[0] for row in PLAIN])


@tables("tall")
def test_a_row_of_several_lines_is_one_row(seen, path):
    result = assert_keys(seen, ("--field", "info_hash"), path.read_text("utf-8"), [A, B, C, D])
    assert "lines" in result.out


@tables("tall")
def test_a_key_is_never_cut_at_a_line_end(seen, path):
    names = [row[1] for row in TALL]
    whole = {"mysql": names, "psql": names[1:], "sqlite": names[3:]}[path.stem.split("-")[1]]
    result = assert_keys(seen, ("--field", "name"), path.read_text("utf-8"), whole,
                         status=0 if whole == names else 3)
    assert result.err.count("the key takes several lines") == len(names) - len(whole)


@pytest.mark.parametrize("frame", [[], ["+" + "-" * 62 + "+"]], ids=["markdown", "one row"])
def test_a_wrapped_key_is_noticed_without_separators(seen, frame):
    header, *row = (f"| {cell:60} |" for cell in ("url", "x" * 60, "1"))
    lines = [*frame, header, *(frame or ["|" + "-" * 62 + "|"]), *row, *frame]
    assert "several lines" in seen("add", ":memory:", "--field", "url", input=lines, status=3).err


@pytest.mark.parametrize("field, lines, keys", [
    ("k", ["# Links", "", "| v | k |", "|:--|--:|", "|1|a|", r"| 2 | b\|c |", "| - | - |", "|3|d"],
     ["a", "b|c", "-", "d"]),
    ("2", ["v | k", "--- | ---", "1 | a", '2 | "b"'], ["a", '"b"']),
    ("1", ["+---+---+", "| a | 1 |", "| b | 2 |", "+---+---+"], ["a", "b"]),
    ("1", ["+---+", "| a |", "+---+", "+---+", "| b |", "+---+"], ["a", "b"]),
    ("k", ["k|v", "a|1", "b|2", "(2 rows)"], ["a", "b"]),
    ("k", [" k", "---", " a", "(1 行记录)  "], ["a"]),
    ("url", ["URL", "---", "id,url", "1,a"], ["a"]),
    ("url", ["+--------+", "| Report |", "+--------+", "id,url", "1,a"], ["a"])],
    ids=["markdown", "no frame", "no header", "single rows", "unaligned", "translated",
         "underlined title", "framed title"])
def test_other_forms(seen, field, lines, keys):
    assert_keys(seen, ("--field", field), lines, keys)


@pytest.mark.parametrize("options, lines, keys", [
    ([], ["url", "-", '"a,b"'], ["-", "a,b"]),
    ([], ["url|n", "-|-", '"a"|1'], ["-", "a"]),
    (["--delimiter", " "], ["url status", "- -", "http://a 200"], ["-", "http://a"])],
    ids=["one column", "bars", "spaces"])
def test_a_first_row_of_missing_values_is_no_rule(seen, options, lines, keys):
    assert_keys(seen, ("--field", "url", *options), lines, keys)


def test_a_row_of_dashes_in_a_box_is_no_rule(seen):
    lines = ["┌───┐", "│ k │", "├───┤", "│ a │", "│ - │", "│ b │", "└───┘"]
    assert_keys(seen, ("--field", "k"), lines, ["a", "-", "b"])


def test_a_row_that_reads_like_a_footer_is_kept(seen):
    titles = ["Bye", "Empty set theory", "(500) Days of Summer (film)"]
    assert_keys(seen, ("--field", "Title"), ["Title", "-----", "Up", *titles], ["Up", *titles])


@pytest.mark.parametrize("field, key", [("k", "a"), ("v", "1")])
@pytest.mark.parametrize("delimiter", [",", "\t"], ids=["comma", "tab"])
def test_psql_prints_its_footer_with_any_delimiter(seen, delimiter, field, key):
    assert_keys(seen, ("--field", field), [f"k{delimiter}v", f"a{delimiter}1", "(1 row)"], [key])


def test_a_cell_without_padding_may_end_like_a_mark_of_psql(seen):
    rule = "+---+----+"
    lines = [rule, "|  k|   v|", rule, "|C++|x...|", "|  b|   y|", rule]
    assert_keys(seen, ("--field", "k"), lines, ["C++", "b"])


def test_what_does_not_fit_the_table_is_reported(seen):
    lines = [" k | v", "---+---", " a | 1", "   | 2", " b", "(3 rows)", "db=> \\q"]
    result = assert_keys(seen, ("--field", "k"), lines, ["a"], status=3)
    assert [line.split()[0] for line in result.err.splitlines()] == [
        "stdin:4:", "stdin:5:", "stdin:7:"]


@pytest.mark.parametrize("field, lines, cause", [
    ("k", [" k | v", "---+---", "(0 rows)", " x | y", "---+---", " a | 1"], "named 'k'"),
    ("k", [" k | k", "---+---", " a | 1"], "more than one column"),
    ("3", ["+---+---+", "| a | 1 |", "+---+---+"], "no column 3"),
    ("k", ["-[ RECORD 1 ]", "k | a", "v | 1"], r"without \x"),
    ("k", ["*" * 27 + " 1. row " + "*" * 27, "k: a"], r"\G")])
def test_a_table_without_the_column_stops_the_command(seen, field, lines, cause):
    result = seen("dedup", ":memory:", "--field", field, input=lines, status=4)
    assert cause in result.err and lines[-1] not in result.lines


@pytest.mark.parametrize("lines", [[" k | v", "---+---", " a | 1"],
                                   ["k  v", "-  -", "a  1", "b  2"]])
def test_a_live_table_is_answered_before_it_ends(seen, lines):
    child = seen.start("dedup", ":memory:", "--field", "k")
    send(child, *lines)
    assert read_until(child.stdout, lines[-1] + "\n").splitlines() == lines
    assert finish(child) == (0, [], "")
