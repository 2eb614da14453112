"""Workers that die, and claims beside tasks."""
import collections
import time

from support.library import BUSY, NEW, OLD, YOURS, items
from support.process import wait_until
from support.stores import on
from support.tasks import GIVEN_UP, RUNNING, WAITING, Worker

BRIEFLY = {"lease_ms": 1}


def die_with(worker, count):
    """Takes so many tasks as one worker, and lets their leases run out."""
    tasks = worker.take(count, **BRIEFLY)
    wait_until(lambda: worker.depths().running == 0, "the leases to run out")
    time.sleep(0.003)
    return tasks


def make_suspects(worker, batch):
    worker.offer(batch)
    for _ in range(2):
        assert len(die_with(worker, len(batch))) == len(batch)


def next_tasks(worker, **terms):
    return wait_until(lambda: worker.take(50, **terms), "a task")


def test_only_the_entry_that_kills_its_workers_is_given_up(worker):
    worker.policy(attempts=2, backoff_ms=1)
    make_suspects(worker, items(19) + ["culprit"])
    deaths = 0
    while sum(worker.depths()[:3]):
        for task in worker.take(20):
            assert worker.depths().running == 1 and worker.take(20) == []
            if task.item == "culprit":
                worker.end("extend", [task], **BRIEFLY)
                deaths += 1
                time.sleep(0.003)
            else:
                assert task.attempt == 1 and worker.end("done", [task]) == NEW
    culprit, = worker.entries()
    assert (culprit.item, culprit.state, culprit.attempts, deaths) == ("culprit", GIVEN_UP, 2, 2)
    assert "worker died" in culprit.reason and worker.check(items(19)) == OLD * 19


def test_one_death_costs_no_attempt_and_slows_nothing(worker):
    worker.offer(items(20))
    die_with(worker, 20)
    assert [task.attempt for task in worker.take(20, attempts=1)] == [1] * 20


@on("file", "redis")
def test_one_busy_worker_makes_room_for_a_suspect_while_the_others_go_on(worker, address):
    other = Worker().open(address)
    make_suspects(other, ["suspect"])
    worker.offer(items(50))
    held = worker.take(2)
    assert worker.take(2) == [], "it is making room"
    assert len(other.take(2) + other.take(2) + worker.take(2, worker=7)) == 6
    worker.end("done", [held[0]._replace(token=0)])
    assert worker.take(2) == []
    worker.end("fail", held[1:])
    suspect, = worker.take(2)
    assert suspect.item == "suspect" and worker.take(2) == []
    worker.end("fail", [suspect], backoff_ms=1)
    time.sleep(0.005)
    assert "suspect" in [task.item for task in worker.take(50)], "it has been seen not to kill"


@on("file", "redis")
def test_a_worker_with_a_long_task_does_not_wait_for_ever_to_make_room(worker):
    make_suspects(worker, ["suspect"])
    worker.offer(items(50))
    long_task = worker.take(lease_ms=200)
    worker.end("extend", long_task, lease_ms=10**7)
    assert "suspect" not in [task.item for task in next_tasks(worker)]


@on("file")
def test_a_worker_whose_tasks_outlast_a_lease_makes_room_in_the_end(worker):
    make_suspects(worker, ["suspect"])
    worker.offer(items(1000))
    held = collections.deque()

    def takes_the_suspect():
        """Each task lasts for eight leases."""
        while held and held[0][0] < time.monotonic():
            worker.end("done", held.popleft()[1])
        tasks = worker.take(lease_ms=25)
        worker.end("extend", tasks, lease_ms=10**7)
        held.append((time.monotonic() + 0.2, tasks))
        return "suspect" in [task.item for task in tasks]
    wait_until(takes_the_suspect, "its turn")
    assert worker.depths().waiting > 0


@on("cluster")
def test_suspects_in_many_partitions_stop_only_one_worker(worker):
    make_suspects(worker, items(60, "suspect"))
    worker.offer(items(3000))
    stopped = [number for number in range(1, 5)
               if [] in [worker.take(worker=number) for _ in range(34)]]
    assert stopped == [1]


def test_a_claim_is_not_granted_while_the_task_runs(worker, address):
    other = Worker().open(address)
    worker.offer(["running"])
    task, = worker.take()
    worker.offer(["waiting"])
    assert other.claim(["running", "waiting", "unknown"]) == BUSY + NEW + NEW
    assert worker.end("fail", [task]) == YOURS and worker.claim(["running"]) == NEW


def test_an_entry_is_held_back_while_its_item_is_claimed(worker, address):
    other = Worker().open(address)
    other.claim(["claimed first"])
    worker.offer(["claimed first", "claimed later", "free"])
    other.claim(["claimed later"])
    assert [task.item for task in worker.take(3)] == ["free"]
    other.add(["claimed first"])
    other.release(["claimed later"])
    worker.retry()
    assert [(task.item, task.attempt) for task in worker.take(3)] == [("claimed later", 1)]
    assert len(worker.entries(RUNNING)) == 2 and worker.entries(WAITING) == []
