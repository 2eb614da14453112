"""A queue in Redis through lost replies, rollbacks, damage, a jumping clock and resharding."""
import struct

import pytest

from support import keys
from support.library import BUSY, NEW, OLD, SHORT_MS, SKIPPED, UNKNOWN, YOURS, Status, fails, items
from support.process import wait_until
from support.proxy import CUTS
from support.servers import free_port
from support.stores import on
from support.tasks import HOTTEST, OLDEST, Worker


def queued(worker):
    return sorted(entry.item for entry in worker.entries())


def findings(worker, **options):
    return [each for each in worker.doctor(**options) if each.topic == "queue" and each.severity]


# ---- Lost replies ----

@pytest.mark.parametrize("command", ["SET", "EVALSHA"])
def test_a_claim_that_is_repeated_after_a_lost_reply_still_meets_the_task(proxy, name, command):
    worker = Worker().create(proxy.server.url(name))
    worker.offer(["running"])
    worker.take()
    other = Worker().open(proxy.url(name), timeout_ms=SHORT_MS)
    assert other.claim(["running", "free"]) == BUSY + NEW
    proxy.cut("before", on=command, stay_down=True)
    assert other.attempt("claim", ["running"], lease_ms=600_000)[0] == UNKNOWN
    proxy.heal()
    assert other.claim(["running", "free", "new"]) == BUSY + YOURS + NEW


@pytest.mark.parametrize("when", CUTS)
def test_a_call_whose_reply_is_lost_gives_its_true_answers(proxy, name, when):
    worker = Worker().create(proxy.url(name))
    worker.offer(items(2100, "busy") + ["known"])
    stale, *_ = worker.take(2100, lease_ms=10**9)
    worker.end("put_back", [stale])

    def cut_during(call):
        cut = proxy.cut(when, on="EVALSHA")
        result = call()
        assert cut.fired
        return result
    assert cut_during(lambda: worker.offer(["a", "known", "a"])) == NEW + BUSY * 2
    tasks = cut_during(lambda: worker.take(3))
    assert [(task.item, task.attempt, task.sightings) for task in tasks] == [
        ("known", 1, 2), (stale.item, 1, 1), ("a", 1, 2)]
    assert cut_during(lambda: worker.end("fail", [tasks[0], stale])) == YOURS + BUSY
    assert cut_during(lambda: worker.end("put_back", [tasks[1], stale])) == YOURS + BUSY
    assert cut_during(lambda: worker.end("done", tasks[2:])) == NEW
    assert worker.depths()[:3] == (1, 1, 2099) and worker.totals()[:5] == (2104, 0, 0, 1, 1)
    assert worker.rollbacks() == (0, 0, 0)


# ---- Rollbacks ----

def roll_back(server):
    """Restarts the server from its last snapshot."""
    server.kill()
    server.start()


@pytest.mark.parametrize("next_call", ["offer", "take", "no items", "close"])
def test_offers_that_a_snapshot_lacks_are_made_again(fleet, next_call):
    server = fleet.server()
    worker = Worker().create(server.url())
    worker.offer(items(10, "saved"))
    server.call("SAVE")
    worker.offer(items(300))
    worker.offer(["special"], ["its payload"], priority=-3, delay_ms=10**8, force=1)
    before = {entry.item: entry[:7] for entry in worker.entries()}
    roll_back(server)
    {"offer": lambda: worker.offer(["saved-0"], ["saved-0"]), "take": lambda: worker.take(),
     "no items": lambda: worker.offer([]), "close": worker.close}[next_call]()
    after = {entry.item: entry[:7] for entry in Worker().open(server.url()).entries()}
    assert {**after, "saved-0": before["saved-0"]} == before
    assert next_call == "close" or worker.rollbacks() == (1, 301, 0)


def test_closing_does_not_wait_for_a_server_that_is_gone(fleet):
    server = fleet.server()
    worker = Worker().create(server.url(), timeout_ms=3_600_000)
    worker.offer(["a"])
    server.kill()
    worker.close()
    assert worker.process.returncode == 0


def test_a_restart_that_loses_nothing_is_no_rollback(fleet):
    server = fleet.server()
    worker = Worker().create(server.url())
    worker.offer(["a"])
    server.restart()
    assert worker.offer(["a"]) == BUSY and worker.rollbacks() == (0, 0, 0)


def test_a_worker_puts_back_the_tasks_that_it_has_from_an_offerer_that_is_gone(fleet):
    server = fleet.server()
    worker = Worker().create(server.url())
    worker.policy(attempts=9)
    server.call("SAVE")
    Worker().open(server.url()).offer(["a"], ["a peer"])
    task, = worker.take()
    roll_back(server)
    assert worker.end("fail", [task]) == BUSY and worker.take()[0].payload == "a peer"


def test_a_rollback_to_before_the_queue_makes_it_again_with_its_policy(fleet):
    server = fleet.server()
    worker = Worker().create(server.url())
    server.call("SAVE")
    policy = worker.policy(order=HOTTEST, attempts=9)
    worker.offer(items(5))
    roll_back(server)
    assert worker.depths() == (0,) * 6 and worker.offer(["next"]) == NEW
    other = Worker().open(server.url())
    assert queued(other) == sorted(items(5) + ["next"]) and other.policy() == policy


def test_a_policy_that_a_rollback_has_undone_is_stored_again_before_it_is_needed(fleet):
    server = fleet.server()
    worker = Worker().create(server.url())
    worker.policy(order=HOTTEST, max_waiting=3)
    worker.offer(["a", "b", "b"])
    server.call("SAVE")
    policy = Worker().open(server.url()).policy(order=OLDEST, max_waiting=9)
    worker.offer([])
    roll_back(server)
    assert worker.offer(["c", "d", "e"]) == NEW * 3
    other = Worker().open(server.url())
    assert [task.item for task in other.take(9)] == list("abcde") and other.policy() == policy


def test_a_mirror_puts_a_record_back_only_after_the_offers_that_came_before_it(fleet):
    server = fleet.server()
    worker = Worker().create(server.url(), mirrored=True)
    worker.offer(["page"])
    server.call("SAVE")
    page = worker.take()
    worker.offer(["link"])
    worker.end("done", page)
    roll_back(server)
    wait_until(lambda: worker.check(["page"]) == OLD and worker.inspect().rollbacks, "the healing")
    other = Worker().open(server.url())
    assert other.check(["page"]) == OLD and [task.item for task in other.take(5)] == ["link"]


def test_a_planned_failover_loses_no_offer(fleet):
    group = fleet.sentinel()
    worker = Worker().create(group.url())
    worker.offer(["early"])
    group.first_master.wait_for_replicas()
    group.replica.call("REPLICAOF", "127.0.0.1", free_port())  # it lags from here on
    worker.offer(items(200))
    group.sentinel.call("SENTINEL", "FAILOVER", group.service)
    wait_until(lambda: group.sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", group.service)[1]
               == str(group.replica.port).encode(), "the failover")
    worker.offer([])
    assert worker.rollbacks() == (1, 200, 0)
    assert Worker().open(group.replica.url()).depths().waiting == 201


# ---- Lost keys, and damage ----

@on("redis", "cluster")
@pytest.mark.parametrize("part", [*keys.QUEUE_PARTS, "count"])
def test_a_lost_key_is_an_error_until_it_is_repaired(worker, address, place, name, part):
    worker.policy(attempts=9)
    worker.offer(items(400))
    held = worker.take(100)
    worker.end("fail", held[:50])
    before = [entry[:5] for entry in worker.entries()]
    key = keys.partition_count(place, name) if part == "count" else keys.queue(place, name, part)[0]
    size = place.owner(key).call("HLEN", key) - 1 if part == "entries" else 0
    place.owner(key).call("DEL", key)

    other = Worker().open(address)
    for call in (other.depths, other.entries, lambda: other.offer(items(400)),
                 lambda: other.claim(items(400))):
        with fails(Status.LOST, naming="queue.* is lost: the key .* is missing.*--repair"):
            call()
    assert [each.severity for each in findings(other)] == [2]
    assert "repaired" in findings(other, repair=True)[0].message
    saved = other.entries()
    assert len(saved) == 400 - size and findings(other) == []
    assert all(entry[:5] in before for entry in saved)
    worker.offer([])  # it remembers what is lost
    assert queued(other) == sorted(items(400))
    assert (worker.rollbacks().repeated > 0) == (part == "entries")
    assert other.policy().attempts == 9 or (part, len(place.masters())) == ("state", 1)


@pytest.mark.parametrize("part", keys.QUEUE_PARTS)
def test_a_task_that_is_done_meets_a_lost_key_too(server, name, part):
    worker = Worker().create(server.url(name))
    worker.offer(items(3))
    held = worker.take(3)
    server.call("DEL", *keys.queue(server, name, part))
    with fails(Status.LOST, naming="the key .* is missing"):
        worker.end("done", held)


def test_a_repair_says_how_many_entries_are_lost(server, name):
    worker = Worker().create(server.url(name))
    worker.offer(items(30))
    server.call("DEL", *keys.queue(server, name, "entries"))
    assert "30 entries are lost" in findings(worker, repair=True)[0].message


@pytest.mark.parametrize("index", ["waiting", "timed"])
def test_a_repair_says_when_it_cannot_count_the_lost_entries(server, name, index):
    worker = Worker().create(server.url(name))
    worker.offer(items(30))
    worker.take(10)
    server.call("DEL", *keys.queue(server, name, "entries"), *keys.queue(server, name, index))
    assert "an unknown number of entries" in findings(worker, repair=True)[0].message


@on("redis")
def test_a_clear_and_a_drop_remove_what_is_left(worker, address, place, name):
    worker.offer(items(30))
    place.call("DEL", keys.partition_count(place, name), *keys.queue(place, name, "waiting"))
    Worker().open(address).clear()
    assert Worker().open(address).offer(items(30)) == NEW * 30
    place.call("DEL", keys.partition_count(place, name))
    Worker().drop(address)
    assert keys.every(place, name) == []


@pytest.mark.parametrize("damage", [
    lambda entry: b"junk", lambda entry: entry[:-3], lambda entry: b"\7" + entry[1:],
    lambda entry: entry[:38] + b"\xff" * 10 + entry[48:],
    lambda entry: entry[:12] + struct.pack(">d", float("nan")) + entry[20:]])
def test_a_damaged_entry_is_an_error_until_a_repair_deletes_it(server, name, damage):
    worker = Worker().create(server.url(name))
    worker.offer(["damaged"])
    key, = keys.queue(server, name, "entries")
    (field, entry), = (each for each in server.client.hgetall(key).items() if each[0])
    server.call("HSET", key, field, damage(entry))
    worker.offer(["sound"])
    worker.close()
    other = Worker().open(server.url(name))
    with fails(Status.FORMAT, naming="queue.*damaged.*--repair"):
        other.entries()
    assert "damaged" in findings(other)[0].message
    assert "1 entries are lost" in findings(other, repair=True)[0].message
    assert [task.item for task in other.take(5)] == ["sound"]


@pytest.mark.parametrize("field, at", [("policy", 8), ("state", 8), ("state", 64)])
def test_a_damaged_policy_or_state_is_an_error_until_it_is_repaired(server, name, field, at):
    worker = Worker().create(server.url(name))
    worker.offer(["a"])
    key, = keys.queue(server, name, "state")
    old = server.call("HGET", key, field)
    server.call("HSET", key, field, old[:at] + struct.pack(">d", -1e300) + old[at + 8:])
    with fails(Status.FORMAT, naming="damaged"):
        worker.depths()
    assert findings(worker, repair=True)
    assert [task[3:] for task in worker.take(5)] == [(1, 1)] and worker.rollbacks() == (0, 0, 0)


def test_a_damaged_unrecorded_item_is_deleted_by_a_repair(server, name):
    worker = Worker().create(server.url(name))
    worker.offer(["a"])
    server.call("HSET", *keys.queue(server, name, "unrecorded"), "n" * 16, "junk")
    assert "1 entries are lost" in findings(worker, repair=True)[0].message
    assert len(worker.take()) == 1


def test_an_entry_with_another_item_than_its_name_says_is_given_up(server, name):
    worker = Worker().create(server.url(name))
    worker.offer(["right"])
    key, = keys.queue(server, name, "entries")
    for field, entry in server.client.hgetall(key).items():
        server.call("HSET", key, field, entry.replace(b"right", b"wrong"))
    with fails(Status.FORMAT, naming="damaged"):
        worker.take()
    assert worker.take() == [] and "damaged" in worker.entries()[0].reason


# ---- The server's clock ----

def jump(server, name, seconds):
    """Changes the offset that scripts add to the server's time, which is as if that had jumped."""
    key, = keys.queue(server, name, "state")
    state = server.call("HGET", key, "state")
    offset, = struct.unpack_from(">d", state, 8)
    server.call("HSET", key, "state",
                state[:8] + struct.pack(">d", offset + seconds * 1e6) + state[16:])


@pytest.mark.parametrize("first", ["a worker that was there", "a newcomer"])
def test_a_jump_forward_ends_no_lease(server, name, first):
    holder = Worker().create(server.url(name))
    other = Worker().open(server.url(name))
    holder.offer(["running"])
    task, = holder.take()
    assert first == "a newcomer" or other.take() == []
    jump(server, name, 3600)
    assert other.take() == other.take() == []
    jump(server, name, 2)
    assert Worker().open(server.url(name)).take() == [] and holder.end("extend", [task]) == YOURS


def test_a_lease_that_a_newcomer_finds_expired_passes_on_a_little_later(server, name):
    holder = Worker().create(server.url(name))
    holder.offer(["abandoned"])
    holder.take(lease_ms=900)
    jump(server, name, 3600)
    assert wait_until(Worker().open(server.url(name)).take)[0].item == "abandoned"


def test_a_jump_back_prolongs_no_delay(server, name):
    worker = Worker().create(server.url(name))
    worker.offer(["a"], delay_ms=50)
    jump(server, name, -3600)
    assert wait_until(worker.take)[0].item == "a"


def test_the_doctor_reports_a_queue_that_nobody_drains(server, name):
    Worker().create(server.url(name)).offer(["a", "b"])
    doctor = Worker().open(server.url(name))
    assert findings(doctor) == []
    jump(server, name, 120)
    assert "nobody drains its queue: 2 entries" in findings(doctor)[0].message
    doctor.end("done", doctor.take())
    assert findings(doctor) == []


def test_the_records_of_workers_that_are_gone_do_not_pile_up(server, name):
    Worker().create(server.url(name))
    survivor = Worker().open(server.url(name))
    survivor.offer(["done"], force=1)
    survivor.end("done", survivor.take())
    for hours in range(12):
        worker = Worker().open(server.url(name))
        worker.offer([f"item {hours}"])
        worker.close()
        jump(server, name, 3 * 3600)
    assert server.call("HLEN", *keys.queue(server, name, "state")) < 12
    assert survivor.offer([]) == "" and survivor.rollbacks() == (0, 0, 0), "its record has gone too"


# ---- Errors in scripts, which each version of Redis words differently ----

def test_errors_in_a_script_are_recognized(fleet):
    server = fleet.server()
    worker = Worker().create(server.url(), timeout_ms=150)
    wait_until(lambda: worker.attempt("offer", ["a"])[1] is None)
    for harm, cure, status, cause in [
            ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", Status.FULL, "out of memory"),
            ("ACL SETUSER default -@sortedset", "ACL SETUSER default +@all", Status.DENIED,
             r"\+@sortedset"),
            (f"REPLICAOF 127.0.0.1 {free_port()}", "REPLICAOF NO ONE", Status.UNAVAILABLE,
             "READONLY|replica")]:
        server.call(*harm.split())
        with fails(status, naming=cause):
            worker.offer(["b"])
        server.call(*cure.split())


# ---- A migrating slot ----

def test_a_migrating_slot_holds_back_only_its_own_partition_and_only_while_it_is_split(fleet):
    cluster = fleet.cluster()
    worker = Worker().create(cluster.url(), fail_fast=1)
    worker.offer(["first"])
    key = keys.queue(cluster, "default", "waiting")[0]
    skipped, done = [], 0

    def offer_and_take():
        nonlocal done
        answers, _ = worker.attempt("offer", items(320, f"stage{len(skipped)}"))
        skipped.append(answers.count(SKIPPED))
        tasks = worker.take(1000)
        assert len(tasks) >= answers.count(NEW) > 250
        done += worker.end("done", tasks).count(NEW)
    cluster.move_slot(key, next(n for n in cluster.nodes if n is not cluster.owner(key)),
                      offer_and_take)
    assert skipped[0] == skipped[-1] == 0 and max(skipped) > 0
    assert done == 1 + 320 * len(skipped) - sum(skipped)
