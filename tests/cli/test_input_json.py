"""--json: the key is a member's value, and lines are printed as they came."""
import json
import random

import pytest

from support.command import EXACT, finish, hashes, read_until, send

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
    ('{"a":{"b":1}},', "bad JSON"), ("{'a':1}", "bad JSON"), (b'{"a":{"b":"\xe9"}}', "UTF8"),
    ('{"a":{"b":1}}{"a":{"b":2}}', "one object"), ('[{"a":{"b":1}}]', "one object"),
    ("12", "one object"), (r'{"a":{"b":"\"\ud83d!"}}', "surrogate"),
    ('{"a":{"b":1},"c":' + "[" * 256 + "]" * 256 + "}", "more than 256 deep"),
    ('{"c":' + "[" * 1000000, "more than 256 deep")], ids=lambda value: str(value)[:20])
def test_a_bad_line_is_rejected_alone(seen, line, cause):
    good = ['{"a":{"b":0}}', '{"a":{"b":1},"c":' + "[" * 255 + "]" * 255 + "}"]
    result = seen("dedup", ":memory:", *JSON, input=[good[0], line, good[1]], status=3)
    assert result.lines == good
    assert result.err.startswith("stdin:2: ") and cause in result.err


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
