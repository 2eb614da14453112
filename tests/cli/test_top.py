"""top: its figures, what it survives, and how it leaves the terminal."""
import json
import os
import re
import signal
import termios

import pytest

from support.command import EXACT, SHORT_TIMEOUT, finish, hashes, read_until, terminal
from support.process import wait_until

BRISK = ("--interval", "20ms")
XTERM = {"TERM": "xterm"}
ENTER, LEAVE = "\x1b[?1049h", "\x1b[?1049l"


class Top:
    """A running `top --json`, and all its lines so far."""

    def __init__(self, seen, address, *options):
        self.child = seen.start("top", address, "--json", *BRISK, *options)
        self.lines = []
        self.until(lambda line: True)

    def until(self, holds):
        def next_line_holds():
            self.lines.append(json.loads(self.child.stdout.readline()))
            return holds(self.lines[-1])
        wait_until(next_line_holds, "a line of top")
        return self.lines[-1]

    def rates(self):
        return [(key, value) for line in self.lines for key, value in line.items()
                if key.endswith("_per_s") and value is not None]


def test_off_a_terminal_each_interval_is_one_line(seen, address):
    seen("offer", address, "--create", input=["a", "b"])
    seen("offer", address, "--delay", "1h", input=["c"])
    lines = seen("top", address, *BRISK, "--count", 2).lines
    assert len(lines) == 2
    figures = dict(word.split("=") for word in lines[1].split())
    assert figures.items() >= dict(new_per_s="0", offered_per_s="0", waiting="2", delayed="1",
                                   running="0").items()
    assert min(int(figures[key]) for key in ("oldest_due_ms", "filter_bytes", "queue_bytes")) > 0


def test_the_work_of_other_processes_shows_in_the_rates(seen):
    seen("queue", "set", "f", *EXACT, "--order", "hottest", "--max-waiting", 2, "--attempts", 1)
    top = Top(seen, "f")
    seen("offer", "f", input=["a", "b", "c"])
    seen("run", "f", "--queue", "--drain", "--", "sh", "-c", "! mkdir first 2>&-", status=3)
    top.until(lambda _: {key for key, rate in top.rates() if rate > 0} == {
        f"{total}_per_s" for total in ("new", "offered", "dropped", "done", "failed", "given_up")})


def test_a_rate_is_per_second(seen):
    """A sample may come late, but never early, so the rate has an upper limit."""
    seen("create", "f", *EXACT)
    top = Top(seen, "f", "--interval", "200ms")
    seen("offer", "f", input=hashes(100))
    rate = top.until(lambda line: line["offered_per_s"] > 0)["offered_per_s"]
    assert 100 / 30 < rate <= 100 / 0.199


@pytest.mark.parametrize("store", ["file", "redis"])
def test_it_goes_on_through_a_clear_and_a_drop(seen, address):
    seen("add", address, "--create", input=hashes(50))
    seen("offer", address, input=["a", "b"])
    top = Top(seen, address)
    seen("clear", address, "--yes")
    top.until(lambda line: line["waiting"] == 0)
    seen("drop", address, "--yes")
    top.until(lambda line: line["filter_bytes"] is None)
    seen("offer", address, "--create", input=["a"])
    top.until(lambda line: line["waiting"] == 1)
    assert min(rate for _, rate in top.rates()) == 0


def test_it_goes_on_through_an_outage_and_says_so_once(seen, proxy, name):
    seen("offer", proxy.url(name), "--create", input=["a"])
    top = Top(seen, proxy.url(name), *SHORT_TIMEOUT)
    proxy.down()
    for _ in range(2):
        top.until(lambda line: line["waiting"] is None)
    proxy.heal()
    top.until(lambda line: line["waiting"] == 1)
    top.child.terminate()
    status, _, error = finish(top.child)
    assert (status, error.splitlines()[1:]) == (-signal.SIGTERM, ["seen: the store is back"])


def test_it_makes_neither_a_filter_nor_a_queue(seen, tmp_path):
    seen("top", "f", status=4)
    seen("add", "f", input=["a"])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert " waiting=0 " in seen("top", "f", *BRISK, "--count", 1).out
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_it_shows_a_filter_that_can_have_no_queue(seen, server, name):
    address = server.url(name, "layout=java&bits=65536")
    server.call("SETBIT", name, 0, 1)
    result = seen("top", address, *BRISK, "--count", 2)
    assert re.search(r"new_per_s=0 .* waiting=- .* filter_bytes=\d", result.lines[1])
    assert len(result.err.splitlines()) == 1


def test_a_sample_writes_nothing_and_costs_the_same_for_any_queue(seen, fleet):
    server = fleet.server()

    def cost():
        before = server.calls().total(), server.info()["rdb_changes_since_last_save"]
        seen("top", server.url(), "--interval", "1ms", "--count", 10)
        assert server.info()["rdb_changes_since_last_save"] == before[1]
        return server.calls().total() - before[0]
    seen("offer", server.url(), "--create", input=hashes(1))
    small = cost()
    seen("offer", server.url(), input=hashes(5000))
    assert cost() < 1.5 * small


def test_it_ends_quietly_when_its_reader_has_gone(seen):
    seen("create", "f")
    child = Top(seen, "f").child
    child.stdout.close()
    assert (child.wait(30), child.stderr.read()) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize("ending", ["q", "count", signal.SIGINT])
def test_a_terminal_gets_a_view_and_is_left_as_it_was(seen, ending):
    seen("offer", "f", input=hashes(1200))
    user, program = terminal()
    modes = termios.tcgetattr(program)
    options = (*BRISK, "--count", 1) if ending == "count" else ("--interval", "1h")
    child = seen.start("top", "f", *options, stdin=program, stdout=program, env=XTERM)
    view = read_until(user, "to quit.")
    assert view.startswith(ENTER)
    assert re.search(r"\nwaiting +1,200\r", view)
    if ending == "q":
        os.write(user, b"q")
    elif ending != "count":
        child.send_signal(ending)
    read_until(user, LEAVE)
    assert child.wait(30) == (0 if isinstance(ending, str) else -ending)
    assert termios.tcgetattr(program) == modes


def test_ctrl_z_gives_the_terminal_back_until_it_is_continued(seen):
    seen("create", "f")
    user, program = terminal()
    modes = termios.tcgetattr(program)
    child = seen.start("top", "f", "--interval", "1h", stdin=program, stdout=program, env=XTERM,
                       process_group=0)
    read_until(user, "to quit.")
    os.write(user, b"\x1a")
    assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
    read_until(user, LEAVE)
    assert termios.tcgetattr(program) == modes
    child.send_signal(signal.SIGCONT)
    assert ENTER in read_until(user, "to quit.")
