"""The stored policy, the two orders, and what one offer or one failure may ask for."""
import collections
import time

import pytest

from support.library import BUSY, NEW, OLD, SKIPPED, YOURS, Status, fails, items
from support.process import wait_until
from support.stores import on
from support.tasks import DELAYED, GIVEN_UP, HOTTEST, NO_BOUND, OLDEST, WAITING, Worker

in_one_partition = on("file", "redis")


def taken(worker, most=1000):
    return [task.item for task in worker.take(most)]


def test_every_worker_goes_by_the_stored_policy_unless_a_call_says_otherwise(worker, address):
    assert worker.policy() == (OLDEST, 5, 60_000, 300_000, 1_000_000)
    worker.offer(["a", "b", "c"])
    Worker().open(address).policy(attempts=1, lease_ms=3_600_000)
    Worker().open(address).policy(max_waiting=3)
    with fails(Status.FULL, naming="bound of 3 entries"):
        worker.offer(["d"])
    assert worker.offer(["d"], max_waiting=4) == NEW
    first, second, *_ = worker.take(4)
    assert worker.policy() == (OLDEST, 1, 60_000, 3_600_000, 3)
    assert all(3500 < entry.time_ms / 1000 - time.time() < 3601 for entry in worker.entries())
    assert worker.end("fail", [first]) + worker.end("fail", [second], attempts=2) == YOURS * 2
    assert worker.depths()[:4] == (0, 1, 2, 1)
    assert worker.totals()[:5] == (4, 1, 0, 0, 2)


def test_the_policy_outlives_a_clear_and_goes_with_a_copy(worker, tmp_path):
    policy = worker.policy(order=HOTTEST, backoff_ms=7, max_waiting=NO_BOUND)
    assert policy == (HOTTEST, 5, 7, 300_000, NO_BOUND)
    worker.offer(["a"])
    worker.clear()
    worker.copy(tmp_path / "copy")
    copy = Worker().open(tmp_path / "copy")
    assert copy.totals().offered == 0 and copy.policy() == policy


@on("memory")
@pytest.mark.parametrize("terms, cause", [
    ({"order": 3}, "order"), ({"attempts": 10_001}, "attempts"),
    ({"lease_ms": 2**60}, "100 years")])
def test_a_bad_policy_is_refused(worker, terms, cause):
    with fails(Status.ARGUMENT, naming=cause):
        worker.policy(**terms)


@in_one_partition
def test_higher_priorities_come_first_and_an_entry_keeps_its_highest(worker):
    worker.offer(["lowest"], priority=-2**31)
    worker.offer(["usual", "raised", "later"])
    worker.offer(["highest"], priority=2**31 - 1)
    worker.offer(["high", "raised"], priority=1)
    worker.offer(["high"])
    order = ["highest", "raised", "high", "usual", "later", "lowest"]
    assert [entry.item for entry in worker.entries()] == taken(worker) == order


def test_an_offer_may_be_delayed(worker):
    worker.offer(["late"], delay_ms=3_600_000)
    began = time.monotonic()
    worker.offer(["soon"], delay_ms=150)
    assert worker.offer(["late"]) == BUSY
    assert wait_until(lambda: taken(worker)) == ["soon"] and time.monotonic() - began >= 0.15
    assert worker.depths()[:3] == (0, 1, 1)


def test_a_forced_offer_is_handed_out_although_its_item_is_seen(worker):
    worker.offer(["queued before"])
    worker.add(["seen", "queued before"])
    assert worker.offer(["seen"]) == OLD
    assert worker.offer(["seen", "queued before", "new"], force=1) == NEW + BUSY + NEW
    tasks = sorted(worker.take(5))
    assert [task.item for task in tasks] == ["new", "queued before", "seen"]
    assert worker.end("done", tasks) == NEW + OLD * 2 and worker.entries() == []


def test_an_offer_if_absent_leaves_every_entry_as_it_is(worker):
    worker.offer(["dead"])
    worker.end("fail", worker.take(), give_up=1)
    worker.offer(["waiting"], ["first"])
    before = worker.entries()
    assert worker.offer(["dead", "waiting"], ["second"] * 2, priority=5, if_absent=1) == BUSY * 2
    assert worker.entries() == before
    assert worker.offer(["new"] * 2, ["first", "second"], priority=1, if_absent=1) == NEW + BUSY
    assert [(task.item, task.payload) for task in sorted(worker.take(5))] == [
        ("new", "first"), ("waiting", "first")]


@pytest.mark.parametrize("how, terms", [("done", {}), ("fail", {"give_up": 1})])
def test_an_offer_that_is_forced_while_the_task_runs_comes_after_that_task(worker, how, terms):
    worker.offer(["page"])
    task, = worker.take()
    assert worker.offer(["page"], force=1, delay_ms=3_600_000) + worker.offer(["page"]) == BUSY * 2
    worker.end(how, [task], **terms)
    entry, = worker.entries()
    assert (entry.state, entry.attempts) == (DELAYED, 0)
    assert 3500 < entry.time_ms / 1000 - time.time() < 3601


def test_an_older_task_that_is_done_leaves_a_forced_entry_alone(worker):
    worker.offer(["page"])
    old = worker.take()
    worker.end("done", old)
    worker.offer(["page"], force=1)
    worker.end("done", old)
    task, = worker.take()
    worker.end("done", old)
    assert worker.depths().running == 1
    assert worker.end("done", [task._replace(token=0)]) == OLD and worker.entries() == []


def test_a_failure_may_give_a_reason_name_a_time_or_give_up(worker):
    worker.offer(["later", "never", "wordy"])
    later, never, wordy = sorted(worker.take(3))
    worker.end("fail", [later], delay_ms=7_200_000, reason="429")
    worker.end("fail", [never], give_up=1, reason="404")
    worker.end("fail", [wordy], reason="é" * 200)
    later, never, wordy = sorted(worker.entries())
    assert (later.state, later.reason, later.attempts) == (DELAYED, "429", 1)
    assert 7100 < later.time_ms / 1000 - time.time() < 7201
    assert (never.state, never.reason) == (GIVEN_UP, "404")
    assert wordy.reason == "é" * 127


@pytest.mark.parametrize("attempts", [1, 5])
def test_a_task_that_is_failed_twice_counts_once(worker, attempts):
    worker.offer(["k"])
    task, = worker.take()
    assert [worker.end("fail", [task], attempts=attempts) for _ in range(2)] == [YOURS] * 2
    assert worker.end("extend", [task]) + worker.end("fail", [task._replace(token=7)]) == BUSY * 2
    assert worker.totals().failed == 1


@in_one_partition
def test_hottest_goes_by_sightings_and_then_by_the_last_of_them(worker):
    worker.policy(order=HOTTEST)
    for batch in (["often"] * 4, ["early"], ["twice"] * 2, ["late"]):
        worker.offer(batch)
        time.sleep(0.003)  # heat counts in milliseconds
    worker.offer(["urgent"], priority=3)
    assert taken(worker) == ["urgent", "often", "twice", "late", "early"]


def test_a_full_hottest_queue_drops_its_coldest_and_counts_them(worker):
    worker.policy(order=HOTTEST, max_waiting=400)
    worker.offer(items(20, "hot") * 4)
    worker.offer(items(300))
    assert worker.totals().dropped == 0
    for part in "abcd":
        time.sleep(0.003)
        assert worker.offer(items(500, part)) == NEW * 500
    assert worker.depths().waiting == 400 and worker.totals()[:3] == (2380, 0, 1920)
    left = collections.Counter(item.split("-")[0] for item in taken(worker))
    assert left["hot"] == 20 and left["d"] > 350, "each partition drops its own coldest"


@in_one_partition
def test_delayed_entries_leave_half_of_a_hottest_queue_to_the_others(worker):
    worker.policy(order=HOTTEST, max_waiting=100)
    worker.offer(items(300, "late"), delay_ms=10**8)
    assert worker.depths()[:2] == (0, 100)
    worker.offer(items(80))
    assert worker.depths()[:2] == (50, 50) and worker.totals().dropped == 280


def test_what_hottest_gives_up_rests_unless_it_is_forced(worker):
    worker.policy(order=HOTTEST, attempts=1)
    worker.offer(["dead", "wanted"])
    worker.end("fail", worker.take(2))
    assert worker.offer(["dead"]) + worker.offer(["wanted"], force=1) == BUSY + NEW
    assert taken(worker) == ["wanted"]
    assert [(entry.item, entry.sightings) for entry in worker.entries(GIVEN_UP)] == [("dead", 2)]


@on("memory", "redis")
def test_more_than_ten_thousand_can_rest(worker):
    worker.policy(order=HOTTEST, attempts=1)
    worker.offer(items(10_200))
    while tasks := worker.take(4000):
        worker.end("fail", tasks)
    assert set(worker.offer(items(10_200))) == {BUSY} and len(worker.given_up()) == 10_000


@in_one_partition
def test_a_change_of_order_ranks_the_waiting_entries_anew(worker):
    batch = items(1500)
    worker.offer(batch + batch[-1:])
    worker.policy(order=HOTTEST)
    assert worker.entries(WAITING)[0].item == batch[-1]
    worker.policy(order=OLDEST)
    assert taken(worker, 2000) == batch


@on("file", "cluster")
def test_the_doctor_reports_a_queue_that_is_full(worker):
    def risks():
        return [each.message for each in worker.doctor() if each.topic == "queue" and each.severity]
    worker.policy(max_waiting=50)
    worker.offer(items(40))
    assert risks() == []
    assert worker.attempt("offer", items(51))[0].count(SKIPPED) == 1
    assert "is full, at its bound of 50" in risks()[0]
    worker.policy(order=HOTTEST)
    assert risks() == []
