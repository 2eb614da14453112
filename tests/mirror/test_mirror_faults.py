"""Lost replies, rollbacks and losses, as a mirror meets them."""
import itertools
import time

import pytest
from mirrors import SETTLES, mirrored, outlast_staleness

from support import keys
from support.library import (NEW, OLD, SHORT_MS, UNKNOWN, Detail, Handle, SeenError, Severity,
                             Status, assert_works, fails, items)
from support.process import wait_until
from support.proxy import CUTS
from support.stores import MINIMAL_USER

BATCH = items(40_000)


def rollbacks(handle):
    return handle.inspect(Detail.CACHED).rollbacks


def test_a_repeat_takes_no_trip_and_a_new_item_one(proxy, name):
    worker = mirrored(proxy.url(name))
    worker.add(BATCH[:100])
    proxy.reset_counts()
    for number in range(100):
        assert worker.add([BATCH[number]]) == OLD
    assert proxy.round_trips < 25 and "APPEND" not in proxy.commands
    assert worker.add(BATCH[100:200]) == NEW * 100
    assert proxy.commands.count("APPEND") == 1


@pytest.mark.parametrize("when", CUTS)
def test_a_lost_reply_is_settled_from_the_log(proxy, server, name, when):
    worker, rival = mirrored(proxy.url(name)), mirrored(server.url(name))
    worker.add(["first"])
    rival.add(["theirs"])
    cut = proxy.cut(when, on="APPEND")
    assert worker.add(["mine", "theirs", "mine"]) == NEW + OLD + OLD
    assert cut.fired


def test_it_is_settled_even_after_the_call_has_failed(proxy, server, name):
    worker, rival = mirrored(proxy.url(name), timeout_ms=SHORT_MS), mirrored(server.url(name))
    worker.add(["first"])

    def race():
        rival.add(["theirs"])
        proxy.cut("before", on="GETRANGE", stay_down=True)
    proxy.intercept(race, on="APPEND")
    assert worker.attempt("add", ["mine", "theirs"])[0] == UNKNOWN * 2
    proxy.heal()
    assert rival.add(["mine"]) == OLD
    assert worker.add(["mine", "theirs", "mine"]) == NEW + OLD + OLD
    assert worker.add(["mine"]) == OLD
    assert worker.inspect().flags & SETTLES


def test_a_worker_that_loads_in_the_middle_of_a_checkpoint_counts_every_item(
        fleet, proxy, server, name):
    """Or it would overfill its layer by as many as it missed."""
    folder = mirrored(proxy.url(name), 20_000, timeout_ms=SHORT_MS)
    folder.add(BATCH[:2000])
    cut = proxy.cut("after", on="EXEC", stay_down=True)
    other = fleet.proxy(server)
    joiner = Handle().open(other.url(name))
    other.intercept(lambda: folder.attempt("add", BATCH[2000:4000]), on="GET")
    assert joiner.check(BATCH[:4000]) == OLD * 4000
    assert cut.fired and joiner.inspect().items == 4000


def test_a_reply_that_the_log_no_longer_has_stays_unknown(proxy, server, name):
    worker, rival = mirrored(proxy.url(name), timeout_ms=SHORT_MS), mirrored(server.url(name))
    worker.add(["first"])
    proxy.cut("before", on="APPEND", stay_down=True)
    assert worker.attempt("add", ["mine"])[0] == UNKNOWN
    rival.add(BATCH)
    proxy.heal()
    assert worker.add(["mine"]) == OLD
    assert not worker.inspect().flags & SETTLES


@pytest.mark.parametrize("options", [{}, {"capacity": 1024, "grow": True}], ids=str)
@pytest.mark.parametrize("lost", [10, 30_000])
def test_a_survivor_puts_back_what_a_rollback_took(fleet, options, lost):
    server = fleet.server()
    worker = mirrored(server.url(), **options)
    worker.add(BATCH[:5000])
    server.call("SAVE")
    worker.add(BATCH[:5000 + lost])
    server.kill()
    server.start()
    joiner = Handle().open(server.url())
    assert joiner.add([BATCH[0], "joiner's"]) == OLD + NEW
    assert worker.add([BATCH[5000], "joiner's", "new"]) == OLD + OLD + NEW
    for handle in (joiner, Handle().open(server.url())):
        assert handle.check(BATCH[:5000 + lost] + ["new"]) == OLD * (5001 + lost)
    assert (rollbacks(worker), rollbacks(joiner)) == (1, 0)
    assert 0.98 < joiner.inspect().items / (5000 + lost) < 1.02


def test_a_connection_that_breaks_while_it_puts_back_loses_nothing(fleet):
    server = fleet.server()
    proxy = fleet.proxy(server)
    worker = mirrored(proxy.url())
    server.call("SAVE")
    worker.add(BATCH[:5000])
    server.kill()
    server.start()
    cuts = []
    proxy.intercept(lambda: cuts.append(proxy.cut("request", on="BITFIELD")), on="BITOP")
    assert worker.check(["new"]) == NEW and cuts[0].fired
    joiner = Handle().open(server.url())
    assert joiner.check(BATCH[:5000]).count(NEW) == 0
    assert joiner.inspect().items == 5000


def test_a_log_that_has_grown_back_to_its_length_is_a_rollback_too(fleet):
    server = fleet.server()
    worker = mirrored(server.url())
    server.call("SAVE")
    worker.add(["mine"])
    server.kill()
    server.start()
    Handle().open(server.url()).add(["theirs"])
    assert worker.add(["theirs", "next"]) == OLD + NEW
    assert rollbacks(worker) == 1 and Handle().open(server.url()).check(["mine"]) == OLD


def test_a_rollback_of_one_master_of_shards_is_put_back(fleet):
    cluster = fleet.cluster()
    worker = mirrored(cluster.url())
    node = next(each for each in cluster.nodes if each != cluster.owner(keys.parameters("default")))
    node.call("SAVE")
    worker.add(BATCH)
    node.kill()
    node.start()
    cluster.wait_until_healthy()
    wait_until(lambda: worker.check(["other"]) and rollbacks(worker) == 1, "the audit")
    assert Handle().open(cluster.url()).check(BATCH) == OLD * len(BATCH)


def test_a_clear_after_a_rollback_is_not_undone(fleet):
    server = fleet.server()
    worker = mirrored(server.url())
    server.call("SAVE")
    worker.add(BATCH[:100])
    server.kill()
    server.start()
    Handle().open(server.url()).clear()
    assert worker.add(BATCH[:100]) == NEW * 100


def test_a_lost_shard_is_loud_and_a_survivor_refills_its_repair(server, name):
    worker = mirrored(server.url(name))
    worker.add(BATCH)
    server.call("DEL", keys.shards(server, name)[0])
    with fails(Status.LOST, naming="shard 0"):
        Handle().open(server.url(name)).check(["a"])
    wait_until(lambda: worker.attempt("check", ["a"])[1], "the audit")
    Handle().open(server.url(name)).doctor(repair=True)
    assert_works(worker)
    assert Handle().open(server.url(name)).check(BATCH) == OLD * len(BATCH)
    assert rollbacks(worker) == 0


@pytest.mark.parametrize("pause", [0, 0.06, 0.11], ids=["fresh", "marks due", "stale"])
def test_an_add_after_a_total_loss_leaves_no_key(fleet, pause):
    server = fleet.server()
    worker = mirrored(server.url())
    worker.add(["first"])
    server.call("FLUSHALL")
    time.sleep(pause)
    with fails(Status.LOST):
        worker.add(["second"])
    assert server.call("KEYS", "*") == []


@pytest.mark.parametrize("harm", ["delete", "damage"])
@pytest.mark.parametrize("which", [0, 2, -1])
def test_a_lost_segment_is_loud_until_it_is_repaired(server, name, which, harm):
    address = server.url(name)
    worker = mirrored(address)
    for at in range(0, 20_200, 200):
        worker.add(BATCH[at:at + 200])
    key = keys.segments(server, name)[which]
    server.call(*{"delete": ("DEL", key), "damage": ("SETRANGE", key, 1200, "garbage")}[harm])
    doctor = Handle().open(address)
    with fails(Status.LOST if harm == "delete" else Status.FORMAT, naming="log"):
        doctor.add(["a"])
    assert (Severity.BROKEN, "log") in [finding[:2] for finding in doctor.doctor()]
    assert "repair" in [finding.topic for finding in doctor.doctor(repair=True)]
    assert (Severity.FINE, "log") in [finding[:2] for finding in doctor.doctor()]
    forgotten = doctor.check(BATCH[:20_200]).count(NEW)
    assert forgotten <= 1200
    assert doctor.inspect().items == pytest.approx(20_200 - forgotten, rel=0.005)
    assert_works(doctor)
    assert worker.add(items(200, "probe")) == OLD * 200


def test_a_repair_that_reconnects_counts_a_lost_segment_once(server, proxy, name):
    worker = mirrored(server.url(name))
    for at in range(0, 4000, 200):
        worker.add(BATCH[at:at + 200])
    server.call("DEL", keys.segments(server, name)[0])
    saved = {key: server.call("GET", key) for key in server.call("KEYS", f"*{name}*")}
    reports = []
    for skip in itertools.count():
        for key, value in saved.items():
            server.call("SET", key, value)
        doctor = Handle().open(proxy.url(name))
        cut = proxy.cut("request", on="MGET", skip=skip)
        try:
            findings = doctor.doctor(repair=True)
            reports += [each.message for each in findings if each.topic == "repair"]
        except SeenError as error:
            assert "changed during a checkpoint" in error.message
        doctor.close()
        if not cut.fired:
            break
    assert len(reports) > 10
    assert {report.split(":")[0] for report in reports} == {"gave up 1 of the log's segments"}


def test_with_wait_replicas_a_repeat_is_known_only_from_what_the_replica_has(fleet):
    master = fleet.server()
    replica = fleet.replica(master)
    worker = mirrored(master.url(), wait_replicas=1, timeout_ms=SHORT_MS)
    assert worker.add(BATCH) == NEW * len(BATCH)
    assert Handle().open(replica.url(), read_only=True).check(BATCH) == OLD * len(BATCH)
    replica.freeze()
    Handle().open(master.url()).add(["unconfirmed"])
    for _ in range(2):
        answers, error = worker.attempt("add", ["unconfirmed"])
        assert error.status == Status.UNAVAILABLE and answers not in (NEW, OLD)


def test_a_sentinel_failover_forgets_nothing_that_a_survivor_knew(fleet):
    group = fleet.sentinel()
    worker = mirrored(group.url())
    group.first_master.wait_for_replicas()
    group.replica.freeze()
    group.first_master.call("CLIENT", "KILL", "TYPE", "replica")
    worker.add(BATCH)
    group.first_master.kill()
    group.replica.thaw()
    wait_until(lambda: group.masters() == [group.replica], "the failover")
    assert worker.add(["after", BATCH[0]]) == NEW + OLD
    assert Handle().open(group.url()).check(BATCH) == OLD * len(BATCH)


def test_the_log_follows_its_slot(fleet):
    cluster = fleet.cluster()
    worker = mirrored(cluster.url())
    worker.add(BATCH[:5000])
    root = keys.parameters("default")
    target = next(node for node in cluster.nodes if node != cluster.owner(root))
    added = []

    def add_more():
        added.extend(batch := items(1200, f"stage {len(added)}"))
        assert worker.add(batch) == NEW * len(batch)
    cluster.move_slot(root, target, lambda: len(added) < 12_000 and add_more())
    assert Handle().open(cluster.url()).check(BATCH[:5000] + added) == OLD * (5000 + len(added))
    assert rollbacks(worker) == 0


def test_the_minimal_user_suffices(fleet):
    server = fleet.server(MINIMAL_USER)
    address = server.url(auth="crawler:pw")
    assert mirrored(address).add(BATCH) == NEW * len(BATCH)
    assert not keys.segments(server, "default")[0].endswith(":0")
    Handle().drop(address)


def test_a_server_that_forbids_checkpointing_is_named(fleet):
    server = fleet.server('rename-command BITOP ""')
    with fails(Status.UNSUPPORTED, naming="BITOP") as caught:
        mirrored(server.url()).add(BATCH)
    won = caught.value.answers.count(NEW)
    assert won and Handle().open(server.url()).check(BATCH[:won]) == OLD * won


@pytest.mark.unsanitized
def test_a_worker_that_cannot_have_the_memory_is_told(server, name):
    mirrored(server.url(name), 60_000_000, error_rate=1e-4)
    cramped = Handle(["prlimit", f"--as={120 << 20}"]).open(server.url(name))
    assert cramped.inspect().bytes > 150e6
    with fails(Status.MEMORY, naming="is mirrored.*cannot have"):
        cramped.add(["a"])
    Handle().drop(server.url(name))


def test_a_frozen_server_stops_even_repeats(fleet):
    server = fleet.server()
    worker = mirrored(server.url(), timeout_ms=SHORT_MS)
    worker.add(["a"])
    server.freeze()
    outlast_staleness()
    with fails(Status.UNAVAILABLE):
        worker.add(["a"])


def test_a_clear_after_a_rollback_that_undid_another_is_not_undone(fleet):
    server = fleet.server()
    worker = mirrored(server.url())
    server.call("SAVE")
    worker.clear()
    worker.add(BATCH[:100])
    server.kill()
    server.start()
    Handle().open(server.url()).clear()
    assert worker.add(BATCH[:100]) == NEW * 100
