"""run --queue: attempts, back-offs, and every way that a worker can end."""
import hashlib
import os
import signal
import time
from collections import defaultdict

import pytest

from support import keys as redis_keys
from support.command import EXACT, QUICK, finish, hashes, queued, read_until, saved, send
from support.jobs import ATTEMPT, drain, entry, shell, working_on_a
from support.library import Status, fails, items
from support.process import BUILD, wait_until
from support.tasks import Worker


def test_five_attempts_at_30_percent_get_83_percent_done(seen, address):
    def luck(key):
        return "".join("01"[byte < 77] for byte in hashlib.sha1(key.encode()).digest()[:6])

    keys = hashes(150)
    seen("offer", address, "--create", *EXACT, "--field", 1, "--delimiter", " ",
         input=[f"{key} {luck(key)}" for key in keys])
    job = ('echo "$SEEN_KEY $SEEN_ATTEMPT ${EPOCHREALTIME/[.,]}" >>log;'
           '[[ $1 == "$SEEN_KEY" && ${2:SEEN_ATTEMPT-1:1} == 1 ]]')
    workers = [seen.start("run", address, "--queue", "--drain", "-j", 4, "--backoff", "40ms",
                          "--split", "--", "bash", "-c", job, "bash", "{}") for _ in range(2)]
    assert max(finish(each)[0] for each in workers) == 3
    tries = defaultdict(list)
    for key, attempt, at_us in map(str.split, (seen.folder / "log").read_text().splitlines()):
        tries[key].append(int(at_us))
        assert int(attempt) == len(tries[key])
    for key in keys:
        assert len(tries[key]) == (luck(key)[:4] + "1").index("1") + 1
        for failures, (before, after) in enumerate(zip(tries[key], tries[key][1:])):
            assert after - before >= 39_000 << failures  # the store counts whole milliseconds
    done = [key for key in keys if "1" in luck(key)[:5]]
    assert 0.77 < len(done) / len(keys) < 0.89
    assert seen("check", address, input=keys).lines == done
    assert queued(seen, address) == (0, 0, 0, len(keys) - len(done))
    assert sorted(seen("queue", address, "--given-up").lines) == sorted(
        f"{key} {luck(key)}" for key in keys if key not in done)


def test_a_time_out_counts_as_an_attempt(seen):
    seen("offer", "f", input=["9"])
    error = drain(seen, "f", "--attempts", 2, "--backoff", "1ms", "--job-timeout", "20ms", "--",
                  "sleep", status=3).err
    assert error == ("seen: '9' failed on attempt 1 of 2: ran out of time after 20ms\n"
                     "seen: '9' failed on attempt 2, and is given up: ran out of time after 20ms\n"
                     "seen: 0 done, 2 failed, 0 skipped; 2 ran out of time; 1 given up\n")


def test_an_idle_worker_reads_no_input_and_starts_what_is_offered(seen, address):
    child = seen.start("run", address, "--create", "--queue", *shell('echo "$1"; false'))
    child.stdin.write(b"input\n")
    child.stdin.close()
    read_until(child.stderr, "created")
    seen("offer", address, input=["a"])
    assert read_until(child.stdout, "\n") == "a\n"
    wait_until(lambda: queued(seen, address) == (0, 1, 0, 0))


def test_a_lease_lasts_as_long_as_its_job(seen, address):
    child = working_on_a(seen, address, "--drain", "--lease", "1500ms")
    seen("offer", address, input=["b"])
    rival = seen.start("run", address, "--queue", "--drain", "-j", 2, "--backoff", "1ms",
                       *shell('sleep 2; echo "$1"'))
    assert read_until(rival.stdout, "\n") == "b\n"
    (seen.folder / "a").touch()
    assert finish(child)[:2] == finish(rival)[:2] == (0, [])


def test_a_killed_worker_costs_its_task_no_attempt(seen, address):
    working_on_a(seen, address, "--lease", "200ms").kill()
    assert drain(seen, address, "--backoff", "1ms", *ATTEMPT).lines == ["a 1"]
    seen("check", address, input=["a"])


@pytest.mark.threaded
@pytest.mark.parametrize("store, number", [
    ("file", signal.SIGINT), ("redis", signal.SIGTERM), ("cluster", signal.SIGHUP)])
def test_a_signal_puts_tasks_back_at_no_cost(seen, address, number):
    child = working_on_a(seen, address, "--stop-timeout", 0)
    assert queued(seen, address) == (0, 0, 1, 0)
    child.send_signal(number)
    assert finish(child) == (-number, [], "seen: 0 done, 0 failed, 0 skipped, 1 unfinished\n")
    assert queued(seen, address) == (1, 0, 0, 0)
    assert drain(seen, address, *ATTEMPT).lines == ["a 1"]


def test_a_job_whose_lease_has_passed_on_is_stopped(seen, server, name):
    child = working_on_a(seen, server.url(name), "--drain", "--lease", "200ms")
    child.send_signal(signal.SIGSTOP)
    assert drain(seen, server.url(name), "--backoff", "1ms", *ATTEMPT).lines == ["a 1"]
    child.send_signal(signal.SIGCONT)
    status, _, error = finish(child)
    assert status == 0 and "0 done, 0 failed, 1 skipped" in error
    assert "stopping a job whose lease ran out before it was renewed: 'a'" in error


def test_a_command_that_cannot_start_costs_no_attempt(seen):
    seen("offer", "f", input=["a"])
    assert "cannot run './missing'" in drain(seen, "f", "--", "./missing", status=4).err
    assert drain(seen, "f", *ATTEMPT).lines == ["a 1"]


def test_a_line_with_a_nul_is_given_up_and_the_rest_go_on(seen):
    seen("offer", "f", input=["a\0b", "c"])
    result = drain(seen, "f", "--attempts", 1, "--", "echo", status=3)
    assert result.lines == ["c"] and "holds a NUL" in result.err
    assert seen("queue", "f", "--given-up").lines == ["a\0b"]


def test_a_raw_infohash_reaches_its_job_as_hex(seen):
    seen("create", "f", "--type", "infohash")
    Worker().open(seen.folder / "f").offer([bytes(range(20))])
    digits = bytes(range(20)).hex()
    assert drain(seen, "f", *shell('echo "$1 $SEEN_KEY"')).lines == [f"{digits} {digits}"]
    seen("check", "f", input=[digits])


def test_the_queue_of_a_full_filter_is_drained(seen):
    worker = Worker().create(seen.folder / "f", 1024, grow=True, max_size=9000)
    with fails(Status.FULL):
        worker.add(items(2000))
    seen("offer", "f", input=["a", "b"])
    result = drain(seen, "f", "--", "echo", status=3)
    assert result.lines == ["a", "b"] and result.err.count("has no room") == 1
    assert "unrecorded  2" in seen("queue", "f").lines


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_worker_rides_out_an_outage(seen, proxy, name, jobs):
    child = working_on_a(seen, proxy.url(name), "--drain", "-j", jobs, *QUICK,
                         "--retry-for", "1m")
    proxy.down()
    if jobs > 1:  # a take meets the outage first
        read_until(child.stderr, "waiting up to")
    (seen.folder / "a").touch()
    if jobs == 1:
        read_until(child.stderr, "waiting up to")
    proxy.heal()
    assert finish(child)[:2] == (0, [])
    seen("check", proxy.url(name), input=["a"])


def test_tasks_that_are_asked_about_again_keep_their_tokens(seen, proxy, name):
    """A worker whose supervisor has died waits out an outage to end its leases."""
    address = proxy.url(name)
    seen("offer", address, "--create", input=["a", "b"])
    child = seen.start("run", address, "--queue", "-j", 2, *QUICK, "--retry-for", "1m",
                       *shell('[ "$1" = a ] && echo $PPID; exec sleep 99'))
    supervisor = int(read_until(child.stdout, "\n"))
    wait_until(lambda: queued(seen, address) == (0, 0, 2, 0))
    proxy.down()
    os.kill(supervisor, signal.SIGKILL)
    read_until(child.stderr, "waiting up to")
    proxy.heal()
    assert child.wait(30) == 4
    wait_until(lambda: queued(seen, address) == (2, 0, 0, 0))


def test_a_success_that_cannot_be_recorded_is_saved(seen, proxy, name):
    child = working_on_a(seen, proxy.url(name), *QUICK)
    proxy.down()
    (seen.folder / "a").touch()
    status, _, error = finish(child)
    assert (status, saved(error, "unrecorded")) == (4, ["a"])


def test_the_stored_policy_holds_unless_an_option_is_given(seen, address):
    seen("offer", address, "--create", input=["a"])
    seen("queue", "set", address, "--attempts", 2, "--backoff", "1ms")
    error = drain(seen, address, "--", "false", status=3).err
    assert "attempt 1 of 2" in error and "2 failed, 0 skipped; 1 given up" in error
    seen("offer", address, input=["b"])
    error = drain(seen, address, "--attempts", 3, "--", "false", status=3).err
    assert "attempt 2 of 3" in error and "3 failed, 0 skipped; 1 given up" in error


def test_renewals_follow_a_lease_that_is_shortened_under_a_running_worker(seen):
    child = working_on_a(seen, "f", "-j", 2)
    seen("queue", "set", "f", "--lease", "1s")
    seen("offer", "f", input=["b"])
    read_until(child.stdout, "b 1\n")

    def lease_end():
        return entry(seen, "f", "b")["time_ms"]
    first = lease_end()
    assert first < (time.time() + 1) * 1000 + 1
    wait_until(lambda: lease_end() > first, "a renewal")


def test_a_job_whose_entry_is_removed_is_stopped_and_the_message_says_so(seen):
    child = working_on_a(seen, "f", "--drain", "--lease", "3s")
    seen("queue", "empty", "f", "--yes")
    status, _, error = finish(child)
    assert status == 0 and "stopping a job whose entry was removed" in error


def test_a_line_that_no_argument_can_hold_fails_alone(seen, address):
    fits, large, largest = "a" * 2**16, "b" * 2**17, "c" * 2**18
    seen("create", address)
    Worker().open(address).offer([largest, large, fits, largest[1:] + "d"],
                                 [largest, large, fits, "small"])
    result = drain(seen, address, "--attempts", 1, *shell("echo ${#1} ${#SEEN_KEY}"), status=3)
    assert sorted(result.lines) == ["5 0", "65536 65536"]
    assert result.err.count("could not start: the line is too long") == 2 and len(result.err) < 999
    assert queued(seen, address) == (0, 0, 0, 2)


@pytest.mark.parametrize("store, victim", [("file", "$(cut -d' ' -f4 /proc/$PPID/stat)"),
                                           ("redis", "$(cut -d' ' -f4 /proc/$PPID/stat)"),
                                           ("file", "$PPID")],
                         ids=["file", "redis", "supervisor"])
def test_only_the_job_that_kills_its_worker_is_given_up(seen, address, victim):
    """Until the worker has died twice, the healthy jobs run for ever, and so die with it."""
    healthy = [f"healthy{number}" for number in range(19)]
    seen("offer", address, "--create", *EXACT, input=[*healthy[:9], "culprit", *healthy[9:]])
    seen("queue", "set", address, "--attempts", 2, "--backoff", "1ms", "--lease", "300ms")
    job = shell(f'[ "$1" = culprit ] && kill -9 {victim} && exec sleep 99;'
                '[ -e gate ] || exec sleep 99')
    for deaths in range(20):
        if deaths == 2:
            (seen.folder / "gate").touch()
        wait_until(lambda: queued(seen, address)[2] == 0, "the leases to run out")
        result = drain(seen, address, "-j", 20, *job, status=None)
        if result.returncode not in (4, -signal.SIGKILL):
            break
    assert result.returncode == 3 and "gave up 1 entry whose worker kept dying" in result.err
    assert "0 failed, 0 skipped; 1 given up" in result.err
    assert seen("check", address, input=["culprit", *healthy]).lines == healthy
    assert queued(seen, address) == (0, 0, 0, 1)


def test_a_worker_that_lives_through_a_rollback_says_so(seen, fleet):
    redis = fleet.server()
    seen("create", redis.url())
    redis.call("SAVE")
    child = working_on_a(seen, redis.url(), "--drain", "--retry-for", "1m")
    redis.kill()
    redis.start()
    (seen.folder / "a").touch()
    status, _, error = finish(child)
    assert status == 3 and "rolled back" in error
    seen("check", redis.url(), input=["a"])


def test_a_worker_waits_for_the_repair_of_a_lost_queue(seen, server, name):
    address = server.url(name)
    child = working_on_a(seen, address, "--drain", "-j", 2)
    server.call("DEL", *redis_keys.queue(server, name, "entries"))
    read_until(child.stderr, "for that repair")
    seen("doctor", "--repair", address, status=None)
    read_until(child.stderr, "has made 1 offer again")
    (seen.folder / "a").touch()
    assert finish(child)[0] == 3
    assert seen("check", address, input=["a"]).lines == ["a"]


@pytest.mark.parametrize("command", [("offer",), ("run", "--queue", "--", "true")])
def test_no_repair_is_awaited_when_the_filter_is_lost_too(seen, fleet, command):
    redis = fleet.server()
    seen("create", redis.url())
    child = seen.start(command[0], redis.url(), *command[1:])
    if command[0] == "offer":
        send(child, "a")
    else:
        seen("offer", redis.url(), input=["a"])
    wait_until(lambda: queued(seen, redis.url())[0] or seen("check", redis.url(), input=["a"],
                                                            status=None).lines, "the first line")
    redis.call("FLUSHALL")
    assert child.wait(30) == 4 and b"waiting" not in child.stderr.read()


@pytest.mark.parametrize("order, target, waiting", [("oldest", "./f", 8), ("hottest", "f", 2),
                                                    ("oldest", "other", None)])
def test_a_job_passes_only_the_refusing_bound_of_its_own_queue(seen, order, target, waiting):
    for address in ("f", "other"):
        seen("queue", "set", address, "--order", order, "--max-waiting", 3)
    seen("offer", "f", input=["root"])
    child = seen.start("run", "f", "--queue", *shell(
        f"seq 8 | {BUILD}/seen offer -q {target}; echo offered; exec sleep 99"))
    if waiting is None:
        read_until(child.stderr, "the queue of other is full")
    else:
        read_until(child.stdout, "offered\n")
        assert queued(seen, "f")[0] == waiting
