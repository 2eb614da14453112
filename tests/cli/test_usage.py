"""The command line: help, spellings, and wrong usage."""
import functools
import json
import re
import shlex

import pytest

from support.process import Command, run

COMMANDS = """dedup add check claim release run offer queue top create plan info
              list doctor metrics copy merge fallback clear drop serve""".split()
COMMANDS += [f"queue {word}" for word in ("set", "list", "retry", "remove", "empty")]

# Scripts may give these, so they are accepted. They change nothing, so the help leaves them out.
WITHOUT_EFFECT = {"run": {"--memory"}, "offer": {"--memory"}}

# A valid value for each placeholder in the help. Any other placeholder takes "1".
VALUES = {"TYPE": "text", "STYLE": "none", "POLICY": "fail", "SIZE": "1G", "P": "0.01",
          "ORDER": "oldest", "STATE,...": "delayed"}


def plan(seen, *options):
    return json.loads(seen("plan", "--json", *options).out)


def test_version(seen):
    assert re.fullmatch(r"seen \d+\.\d+\.\d+\n", seen("--version").out)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_that_parse(seen, command):
    assert f"\n  {command} " in seen("--help").out
    text = seen(*command.split(), "--help").out
    assert text == seen("help", *command.split()).out
    assert max(map(len, text.splitlines())) <= 80
    examples = re.findall(r"\bseen ([^|>&\n]+)", text.split("Examples:")[1])
    assert examples
    for example in examples:
        seen("--version", *shlex.split(example))


def listed_options(text):
    """Maps each option that has a row in the help to its placeholder, which may be empty."""
    return dict(re.findall(r"(?m)^  (?:-\w,|   ) (--[\w-]+) ?(\S*)", text))


@functools.cache
def every_option():
    return listed_options("".join(
        run([Command.path, *command.split(), "--help"]).out for command in COMMANDS))


def accepted_options(seen, command):
    """Tries every option of every command. The spare operands keep the command from running."""
    known = every_option()
    accepted = {"--help", "--version"}
    for option in known.keys() - accepted:
        value = [VALUES.get(known[option], "1")] if known[option] else []
        operands = ["spare"] if command == "plan" else []
        error = seen(*command.split(), option, *value, *operands, status=2).err
        assert "seen: bad " not in error
        if "does not take" not in error:
            accepted.add(option)
    return accepted


@pytest.mark.parametrize("command", COMMANDS)
def test_help_speaks_of_exactly_the_options_that_matter_to_the_command(seen, command):
    text = seen(*command.split(), "--help").out
    matter = accepted_options(seen, command) - WITHOUT_EFFECT.get(command, set())
    assert set(listed_options(text)) == matter

    prose, examples = text.split("Examples:")
    prose = re.sub(rf"'seen (?!{command}\b)[^']*'", "", " ".join(prose.split()))
    own_examples = " ".join(re.findall(rf"\bseen {command} ([^|>&\n]+)", examples))
    assert set(re.findall(r"--\w[\w-]*", f"{prose} {own_examples}")) <= matter


@pytest.mark.parametrize("option, field, value, spellings", [
    ("--capacity", "capacity", 10**8, "100M 100m 1e8 100_000_000 0.1G"),
    ("--capacity", "capacity", 1100, "1.1k 1100"),
    ("--capacity", "capacity", 10**12, "1T 1000B"),
    ("--error-rate", "error_rate", 0.0007, "0.0007 7e-4 0.07% .0007"),
    ("--error-rate", "error_rate", 1e-9, "1e-9 1e-7%"),
    ("--window", "window_ms", 5400000, "90m 1.5h 1h30m 5400s 5400 90min"),
    ("--window", "window_ms", 14 * 86400000, "14d 2w"),
    ("--max-size", "max_size", 2**31, "2G 2GiB 2048m 2147483648"),
    ("--max-size", "max_size", 2 * 10**9, "2GB 2000MB"),
])
def test_spellings(seen, option, field, value, spellings):
    for spelling in spellings.split():
        assert plan(seen, option, spelling)[field] == value, spelling


@pytest.mark.parametrize("option, values", [
    ("--capacity", "0 -1 1.5 1e13 1e999 nan inf 0x10 10x 1M5 1__0 _1 1,5M"),
    ("--error-rate", "0 0.6 1e-10 -0.1 nan 1%% 60%"),
    ("--window", "0 10ms 1M 3y 1h30 d"),
    ("--type", "hash"),
    ("--max-size", "0 1X"),
    ("--memory", "512"),
    ("--timeout", "0 50d"),
    ("--retry-for", "soon"),
    ("--on-error", "ignore"),
    ("--wait-replicas", "-1 most"),
])
def test_bad_values_are_refused_before_anything_is_made(
        seen, tmp_path, option, values):
    for value in [*values.split(), ""]:
        error = seen("dedup", "f", option, value, status=2).err
        assert f"bad {option} '{value}': expected" in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments, cause", [
    ("", "name a command"),
    ("dedupe f", "unknown command 'dedupe'"),
    ("dedup", "missing operand"),
    ("info a b", "unexpected operand 'b'"),
    ("dedup f --fast", "unknown option --fast"),
    ("dedup f --cap 5", "unknown option --cap"),
    ("check f -vx", "unknown option -x"),
    ("dedup f --capacity", "--capacity needs a value"),
    ("dedup f --grow=yes", "--grow takes no value"),
    ("dedup f --repair", "dedup does not take --repair"),
    ("copy a", "missing operand"),
    ("merge a", "needs --into"),
    ("list a.seen", "Redis URL"),
    ("release f", "needs the --owner"),
    ("claim f --lease 0", "bad --lease"),
    ("run f", "missing operand"),
    ("run f -j 0 -- true", "bad --jobs"),
    ("run f grep -q x", "put -- before the command"),
    ("run f echo -n {}", "put -- before the command"),
    ("run -- echo {}", "the address goes before --"),
    ("run f list.txt -- true", "reads standard input"),
    ("info ftp://host", "ftp"),
    ("queue lsit f", "did you mean queue list?"),
    ("queue f list", "the address comes after the command"),
    ("queue list", "the form is 'seen queue list ADDRESS"),
    ("queue list f --given-up", "queue list does not take --given-up"),
])
def test_wrong_usage(seen, arguments, cause):
    result = seen(*arguments.split(), status=2)
    assert cause in result.err
    assert not result.out


def test_options_stand_anywhere_until_two_dashes(seen, tmp_path):
    (tmp_path / "--grow").write_text("a\n")
    result = seen("--capacity=50", "dedup", "f", "--type", "text", "--",
                  "--grow", "-", input="b\n", env={"POSIXLY_CORRECT": "1"})
    assert result.lines == ["a", "b"]
    assert "capacity 50," in result.err


@pytest.mark.parametrize("arguments", [
    "redis://:hunter2@host#f",
    "info f redis://:hunter2@host#f",
    "info f redis://:a@b#hunter2@host",
    "info f redis+sentinel://host/main?sentinel_password=a@hunter2#f",
    "info f --password=hunter2",
    "info f --password hunter2",
    "add f redis://user:hunter2@host",
])
def test_a_misplaced_password_is_not_repeated(seen, arguments):
    status = 4 if arguments.startswith("add") else 2  # to add, it is a file that is missing
    assert "hunter2" not in seen(*arguments.split(), status=status).err


def test_names_reach_the_terminal_without_control_characters(seen):
    error = seen("add", "f", "é%s\x1b[2J\x9b", status=4).err
    assert "cannot read é%s?[2J??: No such file" in error


@pytest.mark.parametrize("words, meant", [
    (["dedupe"], "dedup"), (["chekc"], "check"), (["Info"], "info"), (["delete"], None),
    (["dedup", "f", "--feild=1"], "--field"), (["dedup", "f", "--cap", "1"], "--capacity"),
    (["dedup", "f", "--error_rate", "1"], "--error-rate"), (["dedup", "f", "--xyz"], None)])
def test_a_mistyped_word_gets_the_nearest(seen, words, meant):
    error = seen(*words, status=2).err
    assert f"did you mean {meant}?" in error if meant else "did you mean" not in error


def test_a_list_in_the_filters_place_is_told_what_to_type(seen, tmp_path):
    (tmp_path / "list.txt").write_text("a.example\n")
    error = seen("dedup", "list.txt", input=["b.example"], status=4).err
    assert "'seen add list.seen list.txt'" in error
    assert "'seen dedup list.seen >> list.txt'" in error
    assert (tmp_path / "list.txt").read_text() == "a.example\n"
