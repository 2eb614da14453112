"""run: its jobs, their leases, and every way that it can end."""
import fcntl
import os
import pty
import signal
import termios
import time
from pathlib import Path

import pytest

from support import keys
from support.command import EXACT, QUICK, finish, hashes, read_until, saved, send
from support.jobs import shell
from support.process import wait_until

# Prints its own id, a child's, and that of a child in another session.
FAMILY = r'sleep 99 & setsid sh -c "echo $$ $! \$\$; exec sleep 99" & wait'
# Runs until the test makes a file with the line's name.
GATED = shell('echo "$1"; until [ -e "$1" ]; do sleep 0.02; done')


def started(child):
    return read_until(child.stdout, "\n").split()


def alive(pids):
    def runs(pid):
        try:
            return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return False
    return [pid for pid in pids if runs(pid)]


def free(seen, address, *lines):
    return seen("claim", address, input=lines).lines


def test_only_a_success_is_recorded(seen, address, place, name):
    seen("add", address, "--create", input="old\n")
    lines = ["old", "good", "bad", "crash", "good"]
    job = shell('echo "$1"; case $1 in bad) exit 1;; crash) kill -9 $$;; esac')
    result = seen("run", address, *job, input=lines, status=3)
    assert result.lines == ["good", "bad", "crash"]
    assert result.err == ("seen: 'bad' failed: exit status 1\n"
                          "seen: 'crash' failed: signal 9, Killed\n"
                          "seen: 1 done, 2 failed, 2 skipped\n")
    assert not place or not keys.leases(place, name)
    again = seen("run", address, "--cooldown", "1h", "-q", *job, input=lines,
                 status=3)
    assert (again.lines, again.err) == (["bad", "crash"], "")
    assert seen("run", address, *job, input=lines).lines == []
    assert not place or len(keys.leases(place, name)) == 2
    assert seen("check", address, input=lines).lines == ["old", "good", "good"]


@pytest.mark.parametrize("words, printed", [
    ([], "[@]"), (["a"], "[a][@]"), (["{}", "b"], "[@][b]"),
    (["x{}y{}", "{", "{}"], "[x@y@][{][@]")])
def test_the_line_is_one_argument_and_stays_text(seen, words, printed):
    lines = ["two words", "$(touch a); `b` * '\"", "{} %s \\n", "", "-é"]
    result = seen("run", ":memory:", "--", "printf", "[%s]", *words,
                  input="\r\n".join(lines))
    assert result.out == "".join(printed.replace("@", each) for each in lines)


def test_lines_that_cannot_be_arguments_are_rejected(seen):
    longest = "x" * (2**17 - 1)
    result = seen("run", "f", *shell("echo ${#1}"), status=3,
                  input=["a\0b", longest + "x", longest, "c"])
    assert result.lines == [str(len(longest)), "1"]
    assert "stdin:1: the line holds a NUL" in result.err
    assert "stdin:2: the line is too long" in result.err
    assert "2 done, 0 failed, 0 skipped, 2 rejected" in result.err


def test_a_job_inherits_no_input_group_descriptor_or_signal_state(seen):
    script = ("readlink /proc/$$/fd/0; cut -d' ' -f1,5 /proc/$$/stat; "
              "ls -m /proc/$$/fd")
    source, ids, descriptors = seen("run", "f", *shell(script),
                                    input="a\n").lines
    assert (source, descriptors) == ("/dev/null", "0, 1, 2")
    assert len(set(ids.split())) == 1
    masks = seen("run", "f", "--", "grep", "^Sig[BI]",
                 input="/proc/self/status\n").lines
    stoppers = sum(1 << (number - 1) for number in (
        signal.SIGPIPE, signal.SIGTERM, signal.SIGCHLD))
    assert [int(each.split()[1], 16) & stoppers for each in masks] == [0, 0]


def test_it_claims_only_what_it_can_start(seen, tmp_path):
    child = seen.start("run", "f", "-j", "2", *GATED)
    send(child, *"abcd")
    assert sorted(started(child) + started(child)) == ["a", "b"]
    assert free(seen, "f", *"abc") == ["c"]
    (tmp_path / "a").touch()
    assert started(child) == ["d"]
    for line in "bd":
        (tmp_path / line).touch()
    status, _, error = finish(child)
    assert status == 0 and "3 done, 0 failed, 1 skipped" in error


def test_seen_lines_are_skipped_in_batches(seen, server, proxy, name):
    lines = hashes(600)
    seen("add", server.url(name), "--create", *EXACT, input=lines)
    result = seen("run", proxy.url(name), "--", "true",
                  input=lines + ["new"] * 600)
    assert "1 done, 0 failed, 1,199 skipped" in result.err
    assert proxy.round_trips < 100


def test_repeats_of_a_held_line_are_skipped_in_batches(seen, server, proxy,
                                                       name):
    seen("claim", server.url(name), "--create", input="held\n")
    result = seen("run", proxy.url(name), "--", "echo",
                  input=["held"] * 600 + ["free"])
    assert result.lines == ["free"] and "600 skipped" in result.err
    assert proxy.round_trips < 100


def test_a_job_that_prompts_on_the_terminal_fails_and_does_not_hang(seen):
    keyboard, device = pty.openpty()
    child = seen.start(
        "run", "f", *shell("read answer </dev/tty"), start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(device, termios.TIOCSCTTY, 0))
    send(child, "a")
    status, _, error = finish(child)
    os.close(keyboard)
    os.close(device)
    assert status == 3 and "0 done, 1 failed" in error


def test_a_repeat_in_any_spelling_is_skipped_while_it_runs(seen, tmp_path):
    first, second = hashes(2)
    child = seen.start("run", "f", "--type", "infohash", "-j", "3", *GATED)
    send(child, first, first)
    assert started(child) == [first]
    send(child, first.upper(), "nonsense", second)
    assert started(child) == [second]
    for line in (first, second):
        (tmp_path / line).touch()
    status, printed, error = finish(child)
    assert (status, printed) == (3, [])
    assert "2 done, 0 failed, 2 skipped, 1 rejected" in error


def test_a_lease_is_kept_alive_while_the_input_is_idle(seen, address):
    child = seen.start("run", address, "--create", "--lease", "1500ms", *GATED)
    child.stdin.write(b"a\nhalf a li")
    child.stdin.flush()
    started(child)
    seen("claim", address, "--lease", "2s", input="clock\n")
    assert wait_until(lambda: free(seen, address, "a", "clock")) == ["clock"]


@pytest.mark.parametrize("confirmed", [False, True])
def test_a_job_whose_lease_has_passed_is_stopped(seen, confirmed):
    child = seen.start("run", "f", "--lease", "300ms",
                       *shell("sleep 99 & echo $$ $!; wait"))
    send(child, "a")
    pids = started(child)
    child.send_signal(signal.SIGSTOP)
    wait_until(lambda: free(seen, "f", "a"))
    if confirmed:
        seen("add", "f", input="a\n")
    child.send_signal(signal.SIGCONT)
    status, _, error = finish(child)
    assert "passed to another" in error and "0 failed, 1 skipped" in error
    assert (status, alive(pids), free(seen, "f", "a")) == (0, [], [])


def test_a_job_may_record_its_own_line(seen):
    job = shell(f'echo "$1" | "{seen.path}" add f; sleep 0.9; echo end')
    assert seen("run", "f", "--lease", "2s", *job, input="a\n").out == "end\n"


@pytest.mark.parametrize("trap", ["exit 0", ""])
def test_a_job_past_its_time_limit_fails_however_it_takes_it(seen, trap):
    result = seen("run", "f", "--job-timeout", "1s", input="a\n", status=3,
                  *shell(f"trap '{trap}' TERM; sleep 99 & echo $$ $!; wait"))
    assert "0 done, 1 failed, 0 skipped; 1 ran out of time" in result.err
    assert len(result.out.split()) == 2 and not alive(result.out.split())
    assert free(seen, "f", "a") == ["a"]


@pytest.mark.parametrize("program, cause", [
    ("no-such-program", "No such file"), ("/dev/null", "Permission denied"),
    ("echo {}", "No such file or directory\nseen: no shell reads")])
def test_a_command_that_cannot_start_is_one_error(seen, program, cause):
    lines = hashes(50)
    error = seen("run", "f", "-j", "8", "--cooldown", "1h", "--", program,
                 input=lines, status=4).err
    assert error.count(f"cannot run '{program}': {cause}") == 1
    assert sorted(saved(error, "unfinished")) == sorted(lines)
    assert free(seen, "f", *lines) == lines


def test_a_line_that_names_no_program_fails_alone(seen):
    error = seen("run", "f", "--", "{}", input=["nope", "true"], status=3).err
    assert "'nope' failed: could not start: No such file" in error and "1 done, 1 failed" in error


def test_it_ends_when_the_reader_of_its_jobs_has_gone(seen):
    child = seen.start("run", "f", "--", "echo")
    child.stdout.close()
    send(child, "a")
    assert child.wait(30) == 4
    assert b"cannot write to standard output" in child.stderr.read()


@pytest.mark.threaded
@pytest.mark.parametrize("store, number", [
    ("file", signal.SIGINT), ("redis", signal.SIGTERM),
    ("cluster", signal.SIGHUP)])
def test_a_signal_releases_and_leaves_no_process(seen, address, number):
    child = seen.start("run", address, "--create", "-j", "2", "--cooldown",
                       "1h", "--stop-timeout", 0, *shell("trap 'exit 0' TERM; " + FAMILY))
    send(child, *"abc")
    pids = started(child) + started(child)
    child.send_signal(number)
    assert (child.wait(30), alive(pids)) == (-number, [])
    error = child.stderr.read().decode()
    assert "0 done, 0 failed, 0 skipped, 2 unfinished" in error
    assert sorted(saved(error, "unfinished")) == [*"abc"]
    assert free(seen, address, *"abc") == [*"abc"]


@pytest.mark.threaded
def test_a_job_that_got_the_signal_too_earns_no_cooldown(seen, proxy, name):
    child = seen.start("run", proxy.url(name), "--create", "--lease", "900ms",
                       "--cooldown", "1h", *shell("echo $$; exec sleep 99"))
    send(child, "a")
    job, = started(child)

    def shut_down():
        child.terminate()
        os.kill(int(job), signal.SIGTERM)
        time.sleep(0.2)  # for both to land while `run` waits for this reply
    proxy.intercept(shut_down, on="WATCH")
    assert child.wait(30) == -signal.SIGTERM
    assert b"0 failed, 0 skipped, 1 unfinished" in child.stderr.read()


def test_no_process_outlives_a_kill_of_its_whole_group(seen):
    child = seen.start("run", "f", *shell(FAMILY), start_new_session=True)
    send(child, "a")
    pids = started(child)
    os.killpg(child.pid, signal.SIGKILL)
    wait_until(lambda: not alive(pids), "the jobs to die", timeout=10)


def test_it_ends_if_the_supervisor_is_killed(seen):
    child = seen.start("run", "f", *shell("echo $PPID $$; exec sleep 99"))
    send(child, "a")
    supervisor, job = started(child)
    os.kill(int(supervisor), signal.SIGKILL)
    assert child.wait(30) == 4
    wait_until(lambda: not alive([job]), "the job to die", timeout=10)
    assert free(seen, "f", "a") == ["a"]


def succeed_in_an_outage(seen, proxy, name, *options):
    child = seen.start("run", proxy.url(name), "--create", *QUICK,
                       *options, *GATED)
    send(child, "a")
    started(child)
    proxy.down()
    (seen.folder / "a").touch()
    return child


def test_a_success_is_recorded_once_the_store_is_back(seen, proxy, name):
    child = succeed_in_an_outage(seen, proxy, name, "--retry-for", "1m")
    read_until(child.stderr, "waiting up to")
    proxy.heal()
    assert finish(child)[0] == 0
    seen("check", proxy.url(name), input="a\n")


@pytest.mark.threaded
@pytest.mark.parametrize("policy, status, jobs", [
    ("fail", 4, []), ("seen", 3, []), ("new", 3, ["b"])])
def test_a_success_that_cannot_be_recorded_is_saved(seen, proxy, name, policy,
                                                    status, jobs):
    child = succeed_in_an_outage(seen, proxy, name, "--on-error", policy)
    (seen.folder / "b").touch()
    send(child, "b")
    *outcome, error = finish(child)
    assert outcome == [status, jobs]
    assert saved(error, "unrecorded") == ["a", *jobs]


@pytest.mark.threaded
def test_a_long_outage_does_not_flood_the_log(seen):
    error = seen("run", f"unix://{seen.folder}/gone", "--timeout", "50ms",
                 "--on-error", "new", "--", "true", input=hashes(20),
                 status=3).err
    assert error.count("done but not recorded") == 2
    assert "saved 1 line " in error and "saved 19 lines " in error


def test_a_claim_whose_reply_is_lost_still_gets_its_job(seen, proxy, name):
    child = seen.start("run", proxy.url(name), "--create", *QUICK,
                       "--retry-for", "1m", "-j", "2", "--", "echo")
    send(child, "a")
    started(child)
    proxy.cut("after", on="SET", stay_down=True)
    send(child, "b")
    read_until(child.stderr, "waiting up to")
    proxy.heal()
    assert finish(child)[:2] == (0, ["b"])


@pytest.mark.threaded
def test_a_signal_does_not_wait_for_a_frozen_store(seen, proxy, name):
    child = seen.start("run", proxy.url(name), "--create", "--timeout", "1h",
                       "--lease", "300ms", "--stop-timeout", "50ms", *shell(FAMILY))
    send(child, "a")
    pids = started(child)
    proxy.intercept(lambda: (proxy.freeze(), child.terminate()), on="WATCH")
    assert (child.wait(30), alive(pids)) == (-signal.SIGTERM, [])
    assert saved(child.stderr.read().decode(), "unfinished") == ["a"]
