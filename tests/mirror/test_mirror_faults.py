"""Lost replies, rollbacks and servers that refuse, as a mirror meets them."""
import itertools
import resource
import time

import pytest
from mirrors import (KINDS, SETTLES, SHORT_LOG, checkpointed, crash, is_trimmed, mirrored,
                     new_stepped, outlast_staleness, rollbacks, stepped)

from support import keys
from support.library import NEW, OLD, SHORT_MS, UNKNOWN, Handle, Severity, Status, fails, items
from support.process import wait_until
from support.proxy import CUTS
from support.stores import MINIMAL_USER
from support.windows import GENERATION, START, WINDOW


def has_all(address, count):
    """Whether a new worker finds `range(count)`."""
    reader = stepped(address, read_only=True)
    answers, _ = reader.attempt("check", range(count))
    reader.close()
    return answers == OLD * count


def test_a_repeat_takes_no_trip_and_a_new_item_one(proxy, name):
    worker = new_stepped(proxy.url(name))
    worker.add(range(100))
    proxy.reset_counts()
    for item in items(100):
        assert worker.add([item]) == OLD
    assert proxy.round_trips < 25 and "XADD" not in proxy.commands
    assert worker.add(range(100, 200)) == NEW * 100
    assert proxy.commands.count("XADD") == 1


# ---- Lost replies ----


@pytest.mark.parametrize("when", CUTS)
def test_a_lost_reply_is_settled_from_the_log(proxy, server, name, when):
    worker, rival = mirrored(proxy.url(name)), mirrored(server.url(name))
    worker.add(["first"])
    rival.add(["theirs"])
    cut = proxy.cut(when, on="XADD")
    assert worker.add(["mine", "theirs", "mine"]) == NEW + OLD + OLD
    assert cut.fired and worker.inspect().items == 3


def test_it_is_settled_even_after_the_call_has_failed(proxy, server, name):
    worker, rival = new_stepped(proxy.url(name), timeout_ms=SHORT_MS), mirrored(server.url(name))
    worker.add(["first"])

    def race():
        rival.add(["theirs"])
        proxy.cut("before", on="XRANGE", stay_down=True)
    proxy.intercept(race, on="XADD")
    assert worker.attempt("add", ["mine", "theirs"])[0] == UNKNOWN * 2
    proxy.heal()
    assert rival.add(["mine"]) == OLD
    assert worker.add(["mine", "theirs", "mine"]) == NEW + OLD + OLD
    assert worker.add(["mine"]) == OLD
    assert worker.inspect().flags & SETTLES


def add_and_lose_the_reply(worker, proxy, batch):
    proxy.cut("before", on="XADD", stay_down=True)
    assert worker.attempt("add", batch)[0] == UNKNOWN * len(batch)
    proxy.heal()


def test_a_reply_that_the_log_no_longer_has_stays_unknown(proxy, server, name):
    worker = new_stepped(proxy.url(name), timeout_ms=SHORT_MS)
    worker.add(["first"])
    add_and_lose_the_reply(worker, proxy, ["mine"])
    checkpointed(server.url(name))
    assert worker.add(["mine"]) == OLD
    assert not worker.inspect().flags & SETTLES


def test_with_a_window_a_win_that_is_settled_late_makes_no_second_winner(proxy, server, name):
    worker = new_stepped(proxy.url(name), window_ms=WINDOW, timeout_ms=SHORT_MS).at(START)
    rival = stepped(server.url(name))
    worker.add(["first"])
    add_and_lose_the_reply(worker, proxy, ["soon", "late", "too late"])
    assert worker.add(["soon"]) == NEW
    # The first record is about to expire, and the win must last for a window from now.
    assert worker.at(START + 3 * GENERATION).add(["late", "late"]) == NEW + OLD
    later = START + 3 * GENERATION + WINDOW - 1
    assert rival.at(later).add(["late", "too late"]) == OLD + NEW
    assert worker.at(later).add(["late", "too late"]) == OLD * 2


# ---- Rollbacks ----


@pytest.mark.parametrize("kind", ["fixed", "outgrown"])
@pytest.mark.parametrize("lost", [10, 30_000])
def test_a_survivor_puts_back_what_a_rollback_took(fleet, kind, lost):
    server = fleet.server()
    worker = checkpointed(server.url(), 5000, **KINDS[kind])
    server.call("SAVE")
    worker.add(range(5000 + lost))
    worker.checkpoint()
    crash(server)
    joiner = stepped(server.url())
    assert joiner.add(["item-0", "joiner's"]) == OLD + NEW
    assert worker.add(["item-5000", "joiner's", "new"]) == OLD + OLD + NEW
    worker.checkpoint()
    for handle in (joiner, Handle().open(server.url())):
        assert handle.check(items(5000 + lost) + ["new"]) == OLD * (5001 + lost)
    assert (rollbacks(worker), rollbacks(joiner)) == (1, 0)
    assert joiner.inspect().items == 5002 + lost
    assert joiner.inspect().current_error_rate <= 1e-9


@pytest.mark.threaded
def test_an_idle_survivor_puts_it_back_by_itself(fleet):
    server = fleet.server()
    worker = mirrored(server.url())
    server.call("SAVE")
    worker.add(range(5000))
    crash(server)
    reader = Handle().open(server.url(), read_only=True)
    wait_until(lambda: reader.check(range(5000)) == OLD * 5000, "the items")
    assert rollbacks(worker) == 1


@pytest.mark.parametrize("when", ["request", "before"])
def test_a_connection_that_breaks_while_it_puts_back_loses_nothing(fleet, when):
    server = fleet.server()
    proxy = fleet.proxy(server)
    worker = new_stepped(proxy.url())
    server.call("SAVE")
    worker.add(range(5000))
    crash(server)
    cut = proxy.cut(when, on="XADD", skip=3)
    assert worker.check(["new"]) == NEW and cut.fired
    assert has_all(server.url(), 5000)
    assert Handle().open(server.url()).inspect().items == 5000


def test_a_log_that_has_grown_back_to_its_length_is_a_rollback_too(fleet):
    server = fleet.server()
    worker = new_stepped(server.url())
    server.call("SAVE")
    worker.add(["mine"])
    crash(server)
    Handle().open(server.url()).add(["theirs"])
    assert worker.add(["theirs", "next"]) == OLD + NEW
    assert rollbacks(worker) == 1 and Handle().open(server.url()).check(["mine"]) == OLD


@pytest.mark.parametrize("undoes_a_clear", [False, True])
def test_a_clear_after_a_rollback_is_not_undone(fleet, undoes_a_clear):
    server = fleet.server()
    worker = new_stepped(server.url())
    server.call("SAVE")
    if undoes_a_clear:
        worker.clear()
    worker.add(range(100))
    crash(server)
    Handle().open(server.url()).clear()
    assert worker.add(range(100)) == NEW * 100


def test_a_rollback_of_one_master_is_put_back(fleet):
    """First that of some sectors, and then that of the log."""
    cluster = fleet.cluster()
    worker = new_stepped(cluster.url())
    of_log = cluster.owner(keys.parameters("default"))
    other = next(node for node in cluster.nodes if node != of_log)
    for step, node in enumerate([other, of_log], 1):
        node.call("SAVE")
        worker.add(range(20_000 * step))
        worker.checkpoint()
        crash(node)
        cluster.wait_until_healthy()
        assert not has_all(cluster.url(), 20_000 * step)
        worker.round()
        worker.checkpoint()
        assert rollbacks(worker) == step and has_all(cluster.url(), 20_000 * step)
    assert worker.inspect().items == 40_000


@pytest.mark.threaded
def test_a_sentinel_failover_forgets_nothing_that_a_survivor_knew(fleet):
    group = fleet.sentinel()
    worker = mirrored(group.url())
    group.first_master.wait_for_replicas()
    group.replica.freeze()
    group.first_master.call("CLIENT", "KILL", "TYPE", "replica")
    worker.add(range(40_000))
    group.first_master.kill()
    group.replica.thaw()
    wait_until(lambda: group.masters() == [group.replica], "the failover")
    assert worker.add(["after", "item-0"]) == NEW + OLD
    assert rollbacks(worker) == 1 and has_all(group.url(), 40_000)


@pytest.mark.parametrize("pause", [0, 0.06, 0.11], ids=["fresh", "marks due", "stale"])
def test_an_add_after_a_total_loss_leaves_no_key(fleet, pause):
    server = fleet.server()
    worker = checkpointed(server.url(), 5000)
    worker.add(range(5000, 7000))
    server.call("FLUSHALL")
    time.sleep(pause)
    with fails(Status.LOST):
        worker.add(["second"])
    worker.close()
    assert server.call("KEYS", "*") == []


def test_a_frozen_server_stops_even_repeats(fleet):
    server = fleet.server()
    worker = mirrored(server.url(), timeout_ms=SHORT_MS)
    worker.add(["a"])
    server.freeze()
    outlast_staleness()
    with fails(Status.UNAVAILABLE):
        worker.add(["a"])
    server.thaw()


# ---- Replicas and slots ----


def test_with_wait_replicas_a_repeat_is_known_only_from_what_the_replica_has(fleet):
    master = fleet.server()
    replica = fleet.replica(master)
    worker = checkpointed(master.url(), wait_replicas=1, timeout_ms=SHORT_MS)
    assert has_all(replica.url(), 20_000)
    replica.freeze()
    Handle().open(master.url()).add(["unconfirmed"])
    for _ in range(2):
        answers, error = worker.attempt("add", ["unconfirmed"])
        assert error.status == Status.UNAVAILABLE and answers not in (NEW, OLD)
    replica.thaw()


def test_with_wait_replicas_the_log_is_kept_until_every_replica_has_its_sectors(fleet):
    cluster = fleet.cluster(masters=2, replicas=1)
    worker = new_stepped(cluster.url(), wait_replicas=1, timeout_ms=SHORT_MS)
    worker.add(range(20_000))
    of_log = cluster.owner(keys.parameters("default"))
    other_replica = cluster.nodes[3 - cluster.nodes.index(of_log)]
    other_replica.freeze()
    with fails(Status.UNAVAILABLE, naming="replica"):
        worker.checkpoint()
    assert not is_trimmed(of_log, "default")
    other_replica.thaw()
    wait_until(lambda: worker.checkpoint() or is_trimmed(of_log, "default"), "a checkpoint")


def test_the_log_follows_its_slot_at_a_few_round_trips_for_each_add(fleet):
    cluster = fleet.cluster()
    worker = checkpointed(cluster.url(), 5000)
    root = keys.parameters("default")
    target = next(node for node in cluster.nodes if node != cluster.owner(root))
    numbers = itertools.count(5000)

    def requests():
        return sum(node.info("stats")["total_reads_processed"] for node in cluster.nodes)

    def add_more():
        before = requests()
        for number in itertools.islice(numbers, 50):
            assert worker.add([f"item-{number}"]) == NEW
        assert requests() - before < 50 * 4
        worker.checkpoint()
    cluster.move_slot(root, target, add_more)
    add_more()
    assert has_all(cluster.url(), next(numbers)) and rollbacks(worker) == 0


# ---- Stores that refuse ----


def test_a_full_disk_is_loud_and_loses_nothing(tmp_path):
    path = tmp_path / "filter"
    worker = checkpointed(path)
    limit = path.stat().st_size + 50_000
    resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    with fails(Status.FULL) as caught:
        worker.add(range(200_000))
    added = 20_000 + caught.value.answers.count(NEW)
    assert UNKNOWN not in caught.value.answers and has_all(path, added)
    resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert worker.add(range(200_000)) == OLD * added + NEW * (200_000 - added)


def test_the_minimal_user_suffices(fleet):
    server = fleet.server(MINIMAL_USER)
    address, copy = (server.url(name, auth="crawler:pw") for name in ("default", "copy"))
    worker = checkpointed(address)
    assert is_trimmed(server, "default")
    assert worker.forget(range(1)) == OLD and worker.add(range(2)) == NEW + OLD
    worker.copy(copy, mirrored=True)
    assert has_all(copy, 20_000)
    worker.clear()
    for each in (address, copy):
        Handle().drop(each)
    assert server.call("KEYS", "*") == []


@pytest.mark.threaded
def test_a_server_that_forbids_checkpointing_is_named(fleet):
    server = fleet.server('rename-command XTRIM ""')
    worker = Handle().tune(SHORT_LOG).create(server.url(), mirrored=True)
    answers = worker.add(range(5000))

    def add_until_it_fails():
        nonlocal answers
        answer, error = worker.attempt("add", range(len(answers), len(answers) + 1))
        answers += answer
        return error
    error = wait_until(add_until_it_fails, "the failure")
    assert error.status == Status.UNSUPPORTED
    assert "checkpoint" in error.message and "XTRIM" in error.message.upper()
    assert has_all(server.url(), answers.count(NEW))
    worker.close()


def test_doctor_tells_of_a_log_that_no_one_can_shorten(fleet):
    server = fleet.server(MINIMAL_USER + " -xtrim")
    address = server.url(auth="crawler:pw")
    brief = new_stepped(address)
    brief.add(range(20_000))
    brief.close()
    assert (Severity.RISK, "log") in [finding[:2] for finding in stepped(address).doctor()]
    with fails(Status.DENIED, naming="XTRIM"):
        stepped(address).doctor(repair=True)
    stepped(server.url()).doctor(repair=True)
    assert (Severity.FINE, "log") in [finding[:2] for finding in stepped(address).doctor()]
    assert has_all(address, 20_000)
