"""Listing, retrying and removing entries."""
import random

from support.library import NEW, YOURS, Status, fails, items
from support.stores import on
from support.tasks import DELAYED, GIVEN_UP, HOTTEST, OLDEST, RUNNING, WAITING, Worker


def one_in_each_state(worker):
    for item, terms in (("given up", {"give_up": 1}), ("delayed", {}), ("running", None)):
        worker.offer([item])
        tasks = worker.take()
        if terms is not None:
            worker.end("fail", tasks, reason=f"{item}!", **terms)
    worker.offer(["waiting"] * 3, ["a", "b", "a"], priority=4)


def states(worker, *choice):
    return {entry.item: entry.state for entry in worker.entries(*choice)}


def test_entries_are_listed_by_state_or_by_item(worker):
    assert worker.entries() == [] and worker.retry() == worker.remove() == 0
    one_in_each_state(worker)
    assert [entry[:7] for entry in worker.entries()] == [
        ("waiting", "", ["a", "b"], WAITING, 0, 3, 4),
        ("delayed", "delayed!", ["delayed"], DELAYED, 1, 1, 0),
        ("running", "", ["running"], RUNNING, 1, 1, 0),
        ("given up", "given up!", ["given up"], GIVEN_UP, 1, 1, 0)]
    assert states(worker, DELAYED | GIVEN_UP) == {"delayed": DELAYED, "given up": GIVEN_UP}
    assert states(worker, RUNNING | WAITING, ["running", "delayed", "none"]) == {"running": RUNNING}
    assert worker.entries(keys=[]) == []


def test_a_retry_makes_entries_due_and_gives_the_given_up_their_attempts_again(worker):
    one_in_each_state(worker)
    assert worker.retry(GIVEN_UP) == 1 and states(worker)["delayed"] == DELAYED
    assert worker.retry(keys=["delayed", "running", "waiting"]) == 1
    assert {task.item: task.attempt for task in worker.take(9)} == {
        "given up": 1, "delayed": 2, "waiting": 1}


def test_an_entry_that_is_removed_is_not_recorded(worker):
    one_in_each_state(worker)
    assert worker.remove(keys=["running", "none"]) == 1 and worker.remove(WAITING | GIVEN_UP) == 2
    assert states(worker) == {"delayed": DELAYED} and worker.depths()[:3] == (0, 1, 0)
    assert worker.offer(["running", "waiting"]) == NEW * 2


def test_many_entries_are_retried_and_removed(worker):
    worker.offer(items(1000))
    worker.end("fail", worker.take(700))
    assert worker.retry() == 700 and len(set(states(worker))) == 1000
    assert worker.remove() == 1000 and worker.depths()[:3] == (0, 0, 0)


def test_an_item_that_is_done_later_leaves_the_given_up_list(worker):
    worker.offer(["offered again", "finished late", "added", "dead"])
    tasks = {task.item: task for task in worker.take(4)}
    assert worker.end("fail", list(tasks.values()), give_up=1) == YOURS * 4
    worker.offer(["offered again"])
    worker.end("done", worker.take() + [tasks["finished late"]])
    worker.add(["added"])
    assert worker.given_up() == ["dead"] and states(worker) == {"dead": GIVEN_UP}
    assert worker.retry() == 1


@on("memory")
def test_a_bad_item_changes_nothing(address):
    worker = Worker().create(address, type=2)
    worker.offer(["ab" * 20])
    with fails(Status.ARGUMENT, naming="index 1"):
        worker.remove(keys=["ab" * 20, "junk"])
    assert worker.depths().waiting == 1


def random_steps(worker, seed):
    """Yields all that can be seen of the queue, but for times and tokens, after each step."""
    choose, held = random.Random(seed), []
    worker.policy(order=OLDEST, attempts=3, backoff_ms=10**8, max_waiting=25)
    for _ in range(300):
        some = [f"k{choose.randrange(60)}" for _ in range(choose.randrange(1, 6))]
        step = choose.choice(["offer"] * 3 + ["take"] * 2 + ["end"] * 3 + ["retry", "remove"])
        if step == "offer":
            payloads = ",".join(f"{item} {choose.randrange(6)}".encode().hex() for item in some)
            yield worker.attempt("offer", some, payloads=payloads, priority=choose.randrange(3),
                                 force=int(choose.random() < 0.1),
                                 if_absent=int(choose.random() < 0.2),
                                 delay_ms=10**8 * (choose.random() < 0.1))[0]
        elif step == "take":
            tasks = worker.take(len(some))
            held += tasks
            yield [task._replace(token=0) for task in tasks]
        elif step == "end" and held:
            task = choose.choice(held)
            yield worker.end(choose.choice(["done", "fail", "fail", "extend"]), [task],
                             reason=some[0], give_up=int(choose.random() < 0.2))
            held = [each for each in held if each != task or choose.random() < 0.2]
        elif step != "end":
            yield getattr(worker, step)(keys=sorted(set(some))[:1])
        yield sorted(entry[:7] for entry in worker.entries()), worker.totals()[:5]
    yield worker.policy(order=HOTTEST)


def test_redis_and_sqlite_have_the_same_rules(server, name):
    in_memory = list(random_steps(Worker().create(":memory:"), 1))
    assert list(random_steps(Worker().create(server.url(name)), 1)) == in_memory
    assert all(in_memory[-2][1][i] > 5 for i in (0, 1, 3, 4)), "each kind of step has had effect"
