"""--json: the key is a member's value, and lines are printed as they came."""
import json
import random

import pytest

from support.command import EXACT, finish, hashes, read_until, send
from support.process import ROOT, as_bytes

A, B = hashes(2)
JSON = ("--json", "--field", "a.b")


@pytest.mark.parametrize("store", ["file", "redis"])
def test_keys_agree_with_pythons_json(seen, address):
    rng = random.Random(3)
    lines, first = [], {}
    for number in range(20000):
        value = "".join(rng.choices('ab"\\/\n\té𝄞', k=rng.randrange(5)))
        inner = [("b", value), ("bb", number), ("a", {"b": number})]
        outer = [("b", number), ("list", [{"a": {"b": number}}, None]), ("ab", {"b": 1.5})]
        outer.append(("a", dict(rng.sample(inner, 3))))
        lines.append(json.dumps(dict(rng.sample(outer, 4)), ensure_ascii=rng.random() < 0.5,
                                separators=rng.choice([(",", ":"), (" ,\t", " : ")])))
        first.setdefault(value, lines[-1])
    result = seen("dedup", address, "--create", "--bulk", *EXACT, *JSON, input=lines)
    assert result.lines == list(first.values())
    keys = "".join(key + "\0" for key in first)
    assert seen("check", "-0", address, input=keys).out == keys


def test_what_counts_as_the_same_value(seen):
    lines = ['{"a":{"b":9007199254740993}}', '{"a":{"b":9007199254740992}}', '{"a":{"b":true}}',
             r'{"a.b":"x\u0000y"}', r'{"a.b":"x\u0000z"}', r'{"a.b":"\\ud800"}']
    repeats = ['\ufeff{"a":{"b":"9007199254740993"}}', "", " ", r'{"\u0061.b":"true"}']
    assert seen("dedup", ":memory:", *JSON, input=lines + repeats).lines == lines


@pytest.mark.parametrize("line, cause", [
    ('{"a":{"c":1}}', "no member 'a.b'"), ('{"a":[{"b":1}]}', "no member"),
    ('{"a":{"b":null}}', "'a.b' is null"), ('{"a":{"b":{}}}', "is an object"),
    ('{"a":{"b":[1]}}', "is an array"), ('{"a":{"b":1,"b":2}}', "twice"),
    ('{"a":{"b":1}', "does not end"), ('{"a":{"b":"1', "does not end"),
    ('{"a":{"b":1}} "x', "bad JSON"), ('{"a":{"b":1}} tru', "bad JSON"),
    ('{"a":{"b":1}},', "bad JSON"), ("{'a':1}", "bad JSON"),
    (b'{"a":{"b":"\xe9"}}', "not valid UTF-8"),
    ('{"a":{"b":1}}{"a":{"b":2}}', "one object"), ('[{"a":{"b":1}}]', "one object"),
    ("12", "one object"), (r'{"a":{"b":"\"\ud83d!"}}', "surrogate"),
    ('{"a":{"b":1},"c":' + "[" * 256 + "]" * 256 + "}", "more than 256 deep"),
    ('{"c":' + "[" * 1000000, "more than 256 deep")], ids=lambda value: str(value)[:20])
def test_a_bad_line_is_rejected_alone(seen, line, cause):
    good = ['{"a":{"b":0}}', '{"a":{"b":1},"c":' + "[" * 255 + "]" * 255 + "}"]
    result = seen("dedup", ":memory:", *JSON, input=[good[0], line, good[1]], status=3)
    assert result.lines == good
    assert result.err.startswith("stdin:2: ") and cause in result.err


@pytest.mark.parametrize("file, field, new", [("not-a-number.jsonl", "url", [0, 1, 3]),
                                              ("latin1-name.jsonl", "infoHash", [0, 1])])
def test_files_as_python_writes_them(seen, file, field, new):
    path = ROOT / "tests" / "data" / file
    result = seen("dedup", ":memory:", "--json", "--field", field, path)
    lines = path.read_bytes().splitlines()
    assert (result.stdout, result.err) == (as_bytes([lines[each] for each in new]), "")


@pytest.mark.parametrize("encoding, text", [
    ("latin-1", 'é"é\\'), ("cp1251", "фильм"), ("ascii", "\ud83d cut, \udce9 escaped"),
    # The last character of each of these ends in the byte of a backslash.
    ("gbk", '种子"乗'), ("big5", "成功"), ("shift_jis", "一覧表")])
def test_other_members_may_have_any_encoding(seen, encoding, text):
    other = json.dumps({text: [text, float("nan")]}, ensure_ascii=encoding == "ascii")
    keys = ['磁"1', "磁2"]
    lines = [b'{"x": %s, "a.b": %s}' % (other.encode(encoding),
                                        json.dumps(key, ensure_ascii=False).encode())
             for key in keys]
    result = seen("dedup", "f", *JSON, input=lines * 2)
    assert result.stdout == as_bytes(lines)
    assert seen("check", "f", input=keys).lines == keys


@pytest.mark.parametrize("cause, keys", [
    ("not valid UTF-8", [b'"%s"' % bad for bad in (
        b"\xc0\xaf", b"\xe0\x80\xaf", b"\xf0\x80\x80\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80",
        b"\xf8\x88\x80\x80\x80", b"\x80", b"\xe7\xa3", b"\xe7\xa3\\n", b"\xff")]),
    ("half of a surrogate pair", [r'"\udc80"', r'"\ud800"', r'"\ud800\u0041"', r'"\udc00\ud800"',
                                  r'"\ud800\ud800\udc00"', r'"\udc00\udc00"', r'"\ud800\n"']),
    ("not a finite number", ["NaN", "Infinity", "-Infinity"])])
def test_the_key_must_be_good_text_or_a_number(seen, cause, keys):
    lines = [b'{"a.b": %s}' % as_bytes(key) for key in keys]
    result = seen("dedup", ":memory:", *JSON, input=lines, status=3)
    assert not result.out and result.err.count(cause) == len(keys)


def test_a_number_is_kept_as_it_is_written(seen):
    numbers = ["0", "-0", "1", "1.0", "1.00", "1e0", "1E+0", "1e999", "9" * 30, "9" * 31]
    seen("add", "f", *JSON, input=[f'{{"a.b": {number}}}' for number in numbers])
    assert seen("check", "f", input=numbers).lines == numbers


def key_by_python(line):
    """The key of a line that is good, or None."""
    try:
        members = json.loads(line.decode(errors="surrogateescape"), object_pairs_hook=tuple,
                             parse_int=str, parse_float=str)
        key, = [value for name, value in members if name == "k"]
        return key.encode() if isinstance(members, tuple) else None
    except (ValueError, TypeError, AttributeError):
        return None


def test_damaged_lines_are_judged_as_python_judges_them(seen):
    rng = random.Random(5)
    lines = []
    for number in range(20000):
        key = rng.choice([rb'"%d\u00e9\ud83d\ude00\"\\"', '"%d磁𝄞"'.encode(), b"-%d.5e-3"])
        line = bytearray(b'{"a":[0,-1.5E+2,true,false,null,NaN,-Infinity,{},[]], "k":%s,'
                         rb'"z":{"y":"\t\u0041"}}' % (key % number))
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(line))
            line[at:at + rng.randrange(2)] = rng.choices(b'"\\{}[]:,.-+01eudk \t\x01',
                                                         k=rng.randrange(2))
        lines.append(bytes(line))
    first = {}
    for line in lines:
        first.setdefault(key_by_python(line), line)
    del first[None]
    assert 5000 < len(first) < 15000
    result = seen("dedup", "f", *EXACT, "--json", "--field", "k", input=lines, status=3)
    assert result.stdout.splitlines() == list(first.values())
    keys = b"\0".join(first) + b"\0"
    assert seen("check", "-0", "f", input=keys).stdout == keys


def test_only_a_dot_leads_into_an_object(seen):
    assert "no member" in seen("dedup", ":memory:", "--json", "--field", "info_hash", status=3,
                               input=['{"info":{"hash":1}}']).err


def test_hashes_and_several_fields(seen):
    lines = [json.dumps({"hash": item, "n": n}) for n, item in enumerate(
        [A, f"magnet:?xt=urn:btih:{A}", B, "x" * 20])]
    result = seen("dedup", "-q", "f", "--type", "infohash", "--json", "--field", "hash",
                  input=lines, status=3)
    assert result.lines == [lines[0], lines[2]] and result.err.startswith("stdin:4: ")
    seen("add", "g", "--json", "--field", ".n", "--field", "hash", input=lines)
    assert seen("check", "g", "--field", "1", "--field", "2", input=[f"0,{A}", f"1,{A}"]
                ).lines == [f"0,{A}"]


def test_a_live_line_is_answered_at_once(seen):
    child = seen.start("run", ":memory:", *JSON, "--", "echo")
    send(child, '{"a": {"b": 1}}')
    assert read_until(child.stdout, "\n") == '{"a": {"b": 1}}\n'
    assert finish(child)[0] == 0


@pytest.mark.parametrize("options, cause", [
    (("--json",), "needs --field"), ((*JSON, "--delimiter", ","), "is for columns"),
    ((*JSON, "--quote", "none"), "is for columns")])
def test_options_that_do_not_go_together(seen, options, cause):
    assert cause in seen("dedup", ":memory:", *options, status=2).err
