"""What the command does while Redis is away, by each policy."""
import fcntl
import itertools
import signal

import pytest

from support.command import (EXACT, QUICK, SHORT_TIMEOUT, finish, hashes, read_until, saved, send,
                             wait_until_taken)
from support.process import wait_until

pytestmark = pytest.mark.threaded


@pytest.fixture
def redis(fleet, seen):
    """A server of the test's own, whose filter is on disk and holds "old"."""
    server = fleet.server()
    seen("add", server.url(), "--create", "--capacity", "100k",
         "--error-rate", "1e-9", input="old\n")
    server.call("SAVE")
    return server


def worker(seen, address, *options):
    """A running dedup that has answered its first line."""
    child = seen.start("dedup", address, *SHORT_TIMEOUT, *options)
    send(child, "first")
    read_until(child.stdout, "first\n")
    return child


def test_fail_saves_the_unanswered_lines(seen, redis):
    child = worker(seen, redis.url(), "--retry-for", "0")
    redis.kill()
    lines = [str(number) for number in range(5000)]
    send(child, *lines)
    status, printed, error = finish(child)
    assert (status, printed, saved(error)) == (4, [], lines)


def test_a_server_that_is_down_at_the_start_fails(seen, redis):
    redis.kill()
    for options in ((), ("--retry-for", "200ms")):
        result = seen("dedup", redis.url(), *SHORT_TIMEOUT, *options, input="a\n",
                      status=4)
        assert str(redis.port) in result.err and not result.out
        assert ("waiting" in result.err) == bool(options)


def test_a_copy_does_not_wait_for_a_destination_that_never_answered(seen, redis):
    seen("create", "f")
    redis.kill()
    error = seen("copy", "f", redis.url(), *SHORT_TIMEOUT, status=4).err
    assert str(redis.port) in error and "waiting" not in error


@pytest.mark.parametrize("words, printed", [
    (["dedup"], ["a"]), (["add"], []), (["check"], ["old"]), (["claim"], ["a"]),
    (["release", "--owner", "me"], []), (["offer"], []), (["run", "--", "echo"], ["a"])])
def test_a_command_that_has_reached_its_store_waits_by_default(seen, redis, words, printed):
    child = seen.start(words[0], redis.url(), *SHORT_TIMEOUT, *words[1:])
    child.stdin.write(b"ol")
    child.stdin.flush()
    wait_until_taken(child)  # it opens the filter before it reads
    redis.kill()
    send(child, "d", "a")
    assert str(redis.port) in read_until(child.stderr, "waiting up to 2m")
    redis.start()
    status, lines, error = finish(child)
    assert (status, lines) == (0, printed) and "the store is back" in error


def test_retry_for_waits_at_the_start_and_in_the_middle(seen, redis):
    redis.kill()
    child = seen.start("dedup", redis.url(), *QUICK, "--retry-for", "1m")
    for line in "ab":
        send(child, "old", line)
        read_until(child.stderr, "waiting up to 1m")
        redis.start()
        assert read_until(child.stdout, "\n") == line + "\n"
        read_until(child.stderr, "the store is back")
        redis.call("SAVE")
        redis.kill()
    assert finish(child)[:2] == (0, [])


@pytest.mark.parametrize("command", ["dedup", "add"])
def test_a_lost_reply_is_never_taken_for_seen(seen, proxy, name, command):
    address = proxy.url(name, "path=plain")
    seen("create", address, *EXACT)
    lines = hashes(20)  # few enough for a busy proxy to pass within the time-out
    cut = proxy.cut("before", on="BITFIELD", stay_down=True)
    child = seen.start(command, address, "--timeout", "3s", "--retry-for", "1m")
    send(child, *lines)
    wait_until(lambda: cut.fired, "the cut")
    read_until(child.stderr, "waiting")
    proxy.heal()
    send(child, "later")
    status, printed, error = finish(child)
    if command == "add":
        assert (status, saved(error)) == (0, [])
    else:
        assert status == 3 and saved(error)
        assert sorted(printed + saved(error)) == sorted(lines + ["later"])
    seen("check", "-v", address, input=lines, status=1)


def test_fail_delivers_what_was_answered(seen, proxy, name):
    address = proxy.url(name, "path=plain")
    seen("create", address, *EXACT)
    lines = hashes(500)
    proxy.cut("before", on="BITFIELD", skip=20, stay_down=True)
    result = seen("dedup", address, *QUICK, input=lines, status=4)
    printed, error = result.lines, result.err
    stranded = saved(error)
    assert printed and stranded
    assert printed == [line for line in lines if line not in stranded]


def test_new_rides_out_an_outage_without_waiting_on_each_line(seen, redis):
    child = worker(seen, redis.url(), "--on-error", "new")
    redis.freeze()
    for _ in range(1000):  # a time-out for each would outlast the test's limit
        send(child, "old")
        read_until(child.stdout, "old\n")
    redis.thaw()
    numbers = itertools.count()

    def answers_truly():
        marker = f"marker {next(numbers)}"
        send(child, "old", marker)
        return "old" not in read_until(child.stdout, marker + "\n")
    wait_until(answers_truly, "recovery")
    guessed = 1000 + 2 * (next(numbers) - 1)
    status, _, error = finish(child)
    assert status == 3
    assert f"guessed {guessed:,} lines to be new" in error
    assert "is back" in error and len(error.splitlines()) == 3


def test_seen_rides_out_an_outage_that_is_there_at_the_start(seen, redis):
    redis.kill()
    child = seen.start("dedup", redis.url(), *QUICK, "--on-error", "seen")
    send(child, "dropped")
    wait_until_taken(child)
    redis.start()

    def is_recorded():
        send(child, "kept")
        return seen("check", redis.url(), input="kept\n", status=None).out
    wait_until(is_recorded, "recovery")
    status, printed, error = finish(child)
    assert (status, printed) == (3, ["kept"])
    assert "to be seen" in error


def test_a_guess_still_rejects_bad_lines(seen, redis):
    redis.kill()
    good, = hashes(1)
    result = seen("dedup", redis.url(), *QUICK, "--on-error", "new", "--type",
                  "infohash", input=[good[:20], good], status=3)
    assert result.lines == [good]
    assert "stdin:1: " in result.err and "guessed 1 line " in result.err


@pytest.mark.parametrize("options", [("--on-error", "new"),
                                     ("--retry-for", "1h")])
def test_loss_fails_under_every_policy(seen, redis, options):
    child = worker(seen, redis.url(), *options)
    redis.call("FLUSHALL")
    send(child, "a")
    status, printed, error = finish(child)
    assert (status, printed, saved(error)) == (4, [], ["a"])


@pytest.mark.parametrize("options", [("--timeout", "1h"),
                                     ("--retry-for", "1h")])
def test_a_signal_ends_the_wait_for_a_frozen_server(seen, redis, options):
    child = worker(seen, redis.url(), *options)
    redis.freeze()
    send(child, "a", "b")
    wait_until_taken(child)
    if "--retry-for" in options:
        read_until(child.stderr, "waiting")
    child.terminate()
    assert child.wait(30) == -signal.SIGTERM
    assert saved(finish(child)[2]) == ["a", "b"]


def test_wait_replicas(seen, fleet, redis):
    command = ("dedup", redis.url(), "--wait-replicas", "1")
    result = seen(*command, *QUICK, input="a\n", status=4)
    assert "replica" in result.err and saved(result.err) == ["a"]
    fleet.replica(redis)
    assert seen(*command, input="b\n").lines == ["b"]


def test_password_file(seen, fleet, tmp_path):
    address = fleet.server(password="hunter2").url()
    command = ("dedup", address, "--create", "--on-error", "new",
               "--password-file", "secret")
    assert "No such file" in seen(*command, status=4).err
    (tmp_path / "secret").write_text("\n")
    assert "empty" in seen(*command, status=4).err
    (tmp_path / "secret").write_text("hunter3\n")
    assert not seen(*command, input="a\n", status=4).out
    (tmp_path / "secret").write_bytes(b"hunter2\r\n")
    assert seen(*command, input="a\n").lines == ["a"]


@pytest.mark.parametrize("options, notice, expected", [
    (("--retry-for", "0"), "saved 2 lines", (4, [])),
    ((), "waiting", (0, ["a"])),
    (("--on-error", "new"), "count as new", (3, ["first", "a"])),
    (("--on-error", "seen"), "count as seen", (3, []))])
def test_a_locked_file_is_an_outage_too(seen, tmp_path, options, notice,
                                        expected):
    child = worker(seen, "f", *options)
    with open(tmp_path / "f", "r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        send(child, "first", "a")
        read_until(child.stderr, notice)
    assert finish(child)[:2] == expected
