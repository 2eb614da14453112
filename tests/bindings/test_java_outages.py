"""The Java library while its store is away, or loses a reply; its leases and its warnings."""
import time

import pytest
from outages import lose_reply, roll_back

import seen
from support.bindings import JAR, java
from support.command import hashes
from support.process import start, wait_until

A, B, C, D = hashes(4)


class Puppet:
    """Runs java/Puppet.java."""

    def __init__(self, argv, log):
        self._log = log
        with log.open("w") as errors:
            self._child = start(argv, stderr=errors, text=True, bufsize=1)

    def send(self, line):
        self._child.stdin.write(line + "\n")

    def reply(self):
        return self._child.stdout.readline().strip()

    def __call__(self, line):
        self.send(line)
        return self.reply()

    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text, times=1):
        wait_until(lambda: self.log().count(text) >= times, text)

    def end(self):
        self._child.communicate()
        return self.log()


@pytest.fixture
def puppet(classes, plain, command, tmp_path):
    """Starts a program on a filter of infohashes that holds A."""
    command("create", plain, "--type", "infohash", "--capacity", "10k", "--error-rate", "1e-9")
    command("add", plain, input=[A])
    return lambda *options: Puppet(
        [*java(), "-cp", f"{JAR}:{classes}", "Puppet", plain, *options], tmp_path / "log")


def test_calls_ride_out_an_outage_once_the_store_has_been_reached(puppet, proxy):
    call = puppet()
    proxy.down()
    assert call("open") == "UNAVAILABLE" and not call.log()
    proxy.heal()
    assert call("open") == "ok"
    for times, (line, on, expected) in enumerate([
            (f"add {A} {B} {B}", "BITFIELD", "[false, true, false]"),
            (f"claim {C} 60000", "SET", "true"), ("done", "BITFIELD", "1")], 1):
        cut = proxy.cut("before", on=on, stay_down=True)
        call.send(line)
        call.wait_for_log("waiting up to 120.0 s", times)
        proxy.heal()
        assert call.reply() == expected and cut.fired
    log = call.end()
    assert (log.count("is back after"), log.count("lost a reply")) == (3, 1)


def test_opening_waits_if_told_to(puppet, proxy):
    call = puppet("retryFor", 30_000)
    proxy.down()
    call.send("open")
    call.wait_for_log("waiting up to 30.0 s")
    proxy.heal()
    assert call.reply() == "ok"


def test_calling_again_after_an_exception_loses_nothing(puppet, proxy):
    call = puppet("retryFor", 0)
    call("open")
    lose_reply(proxy)
    assert call(f"add {A} {B}") == "UNAVAILABLE"
    assert call("answers") == "[false, null] [1]"
    proxy.heal()
    assert call(f"add {C} nonsense") == "ARGUMENT"
    assert call(f"contains {A} {B} {C}") == "[true, false, false]"
    assert call(f"add {B} {C} {B} {C}") == "[true, true, false, false]"
    assert call("answers") == "[false, null] []", "the second call has had that win"

    cut = lose_reply(proxy, stay_down=False)
    assert call(f"add {A} {D} nonsense") == "ARGUMENT" and cut.fired
    assert call("answers") == "[false, true, null] []"
    assert call(f"add {D}") == "[false]"

    proxy.cut("before", on="SET", stay_down=True)
    assert call(f"claim {'e' * 40} 60000") == "UNAVAILABLE"
    proxy.heal()
    assert [call(f"claim {digit * 40} 60000") for digit in "eE"] == ["true", "false"]
    assert "recorded" not in call.end() and "waiting" not in call.log()


@pytest.mark.parametrize("stop, expected", [
    ("interrupt", "UNAVAILABLE interrupted"), ("close", "UNAVAILABLE")])
def test_a_wait_can_be_ended_and_names_what_is_in_doubt(puppet, proxy, stop, expected):
    call = puppet()
    call("open")
    lose_reply(proxy)
    call.send(f"add {B}")
    call.wait_for_log("waiting up to")
    assert call(stop) == expected
    if stop == "interrupt":
        call.send("tasks")
        call.wait_for_log("waiting up to", 2)
        assert call(stop) == "false interrupted"
    assert call.end().count(f"may have recorded '{B}'") == 1


@pytest.mark.parametrize("policy, new, old", [("SEEN", "false", "true"), ("NEW", "true", "false")])
def test_it_guesses_until_the_store_is_back(puppet, proxy, policy, new, old):
    call = puppet("onError", policy)
    call("open")
    lose_reply(proxy, stay_down=False)
    assert [call(f"add {item}") for item in (B, C)] == [f"[{new}]", "[true]"]
    proxy.down()
    assert call(f"add {A} {D}") == f"[{new}, {new}]"
    assert call(f"standIn {D}") == old
    assert [call(line) for line in (f"claim {D} 60000", "done", "take 1000", "add nonsense")] == [
        new, "0", "0", "ARGUMENT"]
    proxy.heal()
    call.wait_for_log("is back after", 2)
    assert [call(f"standIn {item}") for item in (A, D)] == ["true", "false"]
    assert call(f"add {A} {D}") == "[false, true]"
    call.send("close")
    assert f"items to be {policy.lower()} while" in call.end()


def test_leases_and_tasks_renew_themselves_up_to_the_bound(puppet, server, name):
    call = puppet("renewFor", 2000)
    with seen.open(server.url(name)) as other:
        other.offer_many([C, D])
        assert [call(line) for line in ("open", f"claim {B} 900", "take 900")] == [
            "ok", "true", "2"]
        time.sleep(1.2)
        assert not other.claim(B) and other.queue_info().running == 2
        call.wait_for_log("over renewFor", 3)
        wait_until(lambda: other.claim(B))
        wait_until(lambda: other.queue_info().running == 0)


@pytest.mark.parametrize("ending", ["idle", "close", "exit"])
def test_a_worker_repeats_its_offers_after_a_rollback_and_says_so(classes, snapshot, tmp_path,
                                                                  ending):
    call = Puppet([*java(), "-cp", f"{JAR}:{classes}", "Puppet", snapshot.url("f")],
                  tmp_path / "log")
    assert (call("open"), call("offer a b")) == ("ok", "[true, true]")
    roll_back(snapshot)
    if ending == "close":
        call.send("close")
    if ending != "exit":
        call.wait_for_log("queue rolled back")
    assert call.end().count("2 offers were repeated, and 0 are lost") == 1
    with seen.open(snapshot.url("f")) as crawl:
        assert crawl.queue_info().waiting == 3


def test_a_reason_that_is_not_utf_8_is_listed(puppet, plain):
    with seen.open(plain) as crawl:
        crawl.offer(B)
        crawl.take()[0].fail(b"\xffa")
    call = puppet()
    assert (call("open"), call("reason")) == ("ok", str([0xfffd, ord("a")]))


def test_an_overfull_filter_is_logged(classes, overfull, tmp_path):
    call = Puppet([*java(), "-cp", f"{JAR}:{classes}", "Puppet", overfull], tmp_path / "log")
    assert call("open") == "ok" and call("add x").startswith("[")
    call.send("close")
    assert "over its capacity" in call.end()


def test_passing_the_capacity_is_logged_once(classes, command, tmp_path):
    command("create", "f", "--capacity", 1)
    call = Puppet([*java(), "-cp", f"{JAR}:{classes}", "Puppet", command.folder / "f"],
                  tmp_path / "log")
    assert call("open") == "ok" and all(call(f"add {item}").startswith("[") for item in "xyz")
    call.send("close")
    assert call.end().count("has passed its capacity") == 1


def test_an_entry_that_is_given_up_for_its_deaths_is_logged(classes, tmp_path):
    address = str(tmp_path / "f")
    with seen.open(address, create=True) as crawl:
        crawl.set_queue_policy(attempts=1)
        crawl.offer("a")
        for _ in range(3):
            wait_until(lambda: crawl.take(1, lease=0.001), "the lease to run out")
        wait_until(lambda: crawl.queue_info().running == 0, "the last lease to run out")
    call = Puppet([*java(), "-cp", f"{JAR}:{classes}", "Puppet", address], tmp_path / "log")
    assert (call("open"), call("take 900")) == ("ok", "0")
    assert call.end().count("gave up 1 entry whose worker kept dying") == 1
