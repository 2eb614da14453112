"""The queue's rules, which are the same in every store."""
import collections
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import keys
from support.command import hashes
from support.library import BUSY, INVALID, NEW, OLD, SKIPPED, YOURS, Status, fails, items
from support.process import wait_until
from support.stores import on
from support.tasks import MAX_PAYLOAD, Worker

SOON = {"backoff_ms": 1}


def next_task(worker, **terms):
    return wait_until(lambda: worker.take(**terms), "an entry to be due")[0]


@on("file", "memory", "redis", "cluster")
def test_an_item_is_offered_taken_and_done(worker):
    assert worker.take() == [] and worker.depths() == (0,) * 6
    worker.add(["seen"])
    answers = worker.offer(["a", "seen", "a", ""], ["a 1", "x", "from 2", ""])
    assert answers == NEW + OLD + BUSY + NEW
    assert worker.depths()[:3] == (2, 0, 0)
    tasks = sorted(worker.take(5))
    assert [(task.item, task.payload, task.attempt, task.sightings) for task in tasks] == [
        ("", "", 1, 1), ("a", "from 2", 1, 2)]
    assert worker.depths()[:3] == (0, 0, 2) and worker.take() == []
    assert worker.offer(["a"]) == BUSY
    assert worker.end("done", tasks) == NEW * 2
    assert worker.offer(["a", ""]) == worker.check(["a", ""]) == OLD * 2
    assert worker.depths() == (0,) * 6


@on("file", "redis")
def test_entries_come_in_the_order_of_their_offers(worker):
    batch = items(1000)
    worker.offer(batch)
    assert [task.item for task in worker.take(700) + worker.take(700)] == batch


def test_an_attempt_gets_the_newest_untried_of_the_last_four_payloads(worker):
    def payload():
        task = next_task(worker)
        assert worker.end("fail", [task], attempts=99, **SOON) == YOURS
        return task.payload
    worker.offer(["k"] * 7, ["k 1", "k 2", "k 3", "k 3", "four", "k 5", "k 2"])
    assert [payload() for _ in range(5)] == ["k 2", "k 5", "four", "k 3", "k 2"]
    worker.offer(["k"] * 2, ["k 6", "k 5"])
    assert [payload() for _ in range(2)] == ["k 6", "k 5"]


def test_a_task_that_is_put_back_is_as_if_it_had_not_been_taken(worker):
    worker.offer(["k", "k"], ["first", "second"])
    for _ in range(3):
        task, = worker.take()
        assert (task.payload, task.attempt) == ("second", 1)
        assert worker.end("put_back", [task, task]) == YOURS + BUSY


def test_the_back_off_doubles_and_the_entry_is_given_up_and_starts_afresh(worker):
    terms = {"attempts": 4, "backoff_ms": 60}
    worker.offer(["k"], ["k peer"])
    task = next_task(worker)
    for attempt in (1, 2, 3):
        began = time.monotonic()
        worker.end("fail", [task], **terms)
        task = next_task(worker)
        assert task.attempt == attempt + 1 and time.monotonic() - began >= 0.03 * 2**attempt
    worker.end("fail", [task], **terms)
    assert worker.depths()[:4] == (0, 0, 0, 1) and worker.given_up() == ["k peer"]
    assert worker.offer(["k"]) == NEW and next_task(worker).attempt == 1


def test_an_entry_that_failed_is_delayed(worker):
    worker.offer(items(200))
    worker.end("fail", worker.take(200), backoff_ms=3_600_000)
    assert worker.depths()[:3] == (0, 200, 0) and worker.take() == []
    minutes = [entry.time_ms / 60_000 - time.time() / 60 for entry in worker.entries()]
    assert 59 < min(minutes) < 62 and 72 < max(minutes) < 75, "they come back at different times"


def test_a_lease_that_runs_out_passes_on(worker, address):
    other = Worker().open(address)
    worker.offer(["kept", "dropped"])
    dropped, kept = sorted(worker.take(2, lease_ms=300))
    assert worker.end("extend", [kept], lease_ms=600_000) == YOURS
    heir = next_task(other, **SOON)
    assert (heir.item, heir.attempt) == ("dropped", 1)
    for how in ("extend", "fail", "put_back"):
        assert worker.end(how, [dropped, kept._replace(token=0)]) == BUSY * 2
    assert other.take() == [] and other.depths().running == 2
    assert worker.end("done", [dropped]) + other.end("done", [heir]) == NEW + OLD


def test_an_entry_whose_item_was_added_meanwhile_is_not_handed_out(worker):
    batch = items(50)
    worker.offer(batch)
    worker.add(batch[:-1])
    assert [task.item for task in worker.take(10)] == batch[-1:]
    worker.take(50)
    assert worker.depths()[:3] == (0, 0, 1)


def test_spellings_of_an_infohash_share_an_entry(address):
    worker = Worker().create(address, type=2)
    digits, = hashes(1)
    assert worker.offer([digits, digits.upper(), "junk"]) == NEW + BUSY + INVALID
    assert worker.end("done", worker.take()) == NEW and worker.check([digits]) == OLD


def test_the_longest_items_and_payloads_come_back_whole(worker):
    batch = [letter * MAX_PAYLOAD for letter in "abcde"]
    payloads = [item.upper() for item in batch]
    assert worker.offer(batch * 2, batch + payloads) == NEW * 5 + BUSY * 5
    assert {len(entry.payloads) for entry in worker.entries()} == {1}, "two would be too large"
    tasks = sorted(worker.take(5))
    assert [task[:2] for task in tasks] == list(zip(batch, payloads))
    assert worker.end("done", tasks) == NEW * 5


@on("memory", "redis")
def test_a_take_gives_fewer_tasks_rather_than_many_megabytes(worker):
    worker.offer(items(18), ["x" * MAX_PAYLOAD] * 18)
    assert [len(worker.take(100)) for _ in range(2)] == [16, 2]


def test_the_bounds(worker):
    longest = "x" * MAX_PAYLOAD
    answers = worker.offer(["a", "b", longest + "c"], [longest, longest + "x", "c"])
    assert answers == NEW + INVALID * 2
    with fails(Status.FULL, naming="bound of 100 entries: 201 were not") as caught:
        worker.offer(items(300) + ["a"], max_waiting=100)
    assert collections.Counter(caught.value.answers) == {NEW: 99, SKIPPED: 201, BUSY: 1}
    worker.end("done", worker.take(10))
    assert worker.offer(items(10, "more"), max_waiting=100) == NEW * 10
    with fails(Status.ARGUMENT, naming="attempts"):
        worker.take(attempts=10_001)


def test_the_last_ten_thousand_that_were_given_up_are_listed(worker):
    for part in ("early", "late", "last"):
        worker.offer(items(4000, part))
        worker.end("fail", worker.take(4000), attempts=1)
    listed = collections.Counter(line.split("-")[0] for line in worker.given_up())
    assert listed == {"early": 2000, "late": 4000, "last": 4000}
    assert worker.depths().given_up == 12_000


@pytest.mark.parametrize("mirrored", [False, True])
def test_three_in_ten_attempts_succeed(address, mirrored):
    """Five attempts then finish 1 - 0.7^5 of the items."""
    batch, terms = items(3000), {"attempts": 5, "backoff_ms": 5}
    Worker().create(address, mirrored=mirrored).offer(batch)

    def work(seed):
        worker, tried, done = Worker().open(address), [], []
        while sum(worker.depths()[:3]):
            tasks = worker.take(40, **terms)
            tried += tasks
            good = [task for task in tasks if random.Random(str(task[::3])).random() < 0.3]
            assert worker.end("done", good) == NEW * len(good)
            worker.end("fail", [task for task in tasks if task not in good], **terms)
            done += [task.item for task in good]
        return tried, done, worker.given_up(), worker.close()
    with ThreadPoolExecutor() as pool:
        tried, done, given_up, _ = zip(*pool.map(work, range(3)))
    attempts = [(task.item, task.attempt) for task in sum(tried, [])]
    assert len(set(attempts)) == len(attempts) and max(n for _, n in attempts) == 5
    assert sorted(sum(done, []) + given_up[0]) == sorted(batch)
    assert 0.81 < len(sum(done, [])) / len(batch) < 0.855


@pytest.mark.parametrize("target", ["file", "same store"])
def test_a_copy_carries_the_queue(worker, address, tmp_path, target):
    to = tmp_path / "copy" if target == "file" else address + "-copy"
    Worker().create(to).offer(["overwritten"])
    worker.offer(items(5000), [f"{item} peer" for item in items(5000)])
    running, delayed, spent = (worker.take(3) for _ in range(3))
    worker.end("fail", delayed)
    worker.end("fail", spent, attempts=1)
    worker.copy(to, overwrite=True)
    copy = Worker().open(to)
    assert copy.depths()[:5] == worker.depths()[:5] == (4991, 3, 3, 3, 0)
    assert sorted(copy.given_up()) == sorted(task.payload for task in spent)
    assert copy.end("extend", running) == YOURS * 3
    assert all(task.payload == f"{task.item} peer" for task in copy.take(4000))
    assert len(list(tmp_path.glob("copy.queue-" + "?" * 16))) == (target == "file")


def test_a_clear_empties_it_and_a_drop_leaves_nothing(worker, address, place, name, tmp_path):
    worker.offer(items(100))
    worker.end("fail", worker.take(5), attempts=1)
    assert "95 entries, and takes about" in str(worker.doctor())
    Worker().open(address).clear()
    assert worker.depths() == (0,) * 6 and worker.offer(items(100)) == NEW * 100
    Worker().drop(address)
    assert not (keys.every(place, name) if place else list(tmp_path.glob(name + "*")))
    with fails(Status.LOST):
        worker.take()


def test_items_that_are_done_wait_in_the_queue_while_the_filter_is_full(address, tmp_path):
    worker = Worker().create(address, 1024, grow=True, max_size=9000)
    with fails(Status.FULL):
        worker.add(items(2000))
    worker.offer(["a", "b"])
    assert worker.end("done", worker.take(2)) == YOURS * 2
    assert worker.offer(["a"]) == OLD and worker.take() == []
    assert worker.depths()[:5] == (0, 0, 0, 0, 2)
    worker.copy(tmp_path / "roomy", max_size=10**6)
    roomy = Worker().open(tmp_path / "roomy")
    assert roomy.take() == [] and roomy.check(["a", "b"]) == OLD * 2
    assert roomy.depths().unrecorded == 0


def test_the_doctor_counts_leases_too(worker):
    assert "leases" not in [finding.topic for finding in worker.doctor()]
    worker.claim(items(10_000))
    assert "leases take up to about" in str(worker.doctor())
