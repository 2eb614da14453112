"""Real workers of release 1.1, which is built from git, meet the migration of their queue."""
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from old_mirrors import contents, put_back
from support.library import NEW, YOURS, SeenError, Status, fails, having, items
from support.process import at_test_end, start
from support.tasks import GIVEN_UP, RUNNING, Worker

pytestmark = [pytest.mark.upgrade, pytest.mark.unsanitized, pytest.mark.timeout(400)]


class OldWorker(Worker):
    def __init__(self, driver):
        self.process = start([driver], stderr=None)
        at_test_end(self.close)


def every_call(worker, task):
    return [lambda: worker.offer(["too late"]), worker.take, worker.depths,
            *(lambda how=how: worker.end(how, [task]) for how in ("extend", "fail", "put_back"))]


def test_its_work_is_kept_and_it_fails_from_then_on(old_driver, address):
    old = OldWorker(old_driver).create(address)
    unconnected = OldWorker(old_driver).open(address)  # it has not used the queue yet
    for payload in ("first", "second"):
        old.offer(["twice"], [payload])
        assert old.end("fail", old.take(), attempts=1) == YOURS
    old.offer(["held"])
    held, = old.take()
    accepted, is_offering = [], threading.Event()

    def offer_until_stopped():
        while True:
            batch = items(20, len(accepted))
            answers, error = old.attempt("offer", batch)
            accepted.extend(having(NEW, batch, answers))
            if error or len(accepted) >= 2000:
                is_offering.set()
            if error:
                return error

    new = Worker().open(address)
    with ThreadPoolExecutor(1) as thread:
        offering = thread.submit(offer_until_stopped)
        is_offering.wait()
        assert new.end("extend", [held]) == YOURS
        assert offering.result().status != Status.FULL
    entries = new.entries()
    assert len(accepted) >= 2000
    assert {entry.item for entry in entries} == {*accepted, "held", "twice"}
    assert [(entry.item, entry.payloads) for entry in new.entries(RUNNING | GIVEN_UP)] == [
        ("held", ["held"]), ("twice", ["second"])]
    assert new.depths().given_up == 2

    for worker in (old, unconnected):
        for call in [*every_call(worker, held), worker.clear, lambda: worker.offer(["cleared"])]:
            with pytest.raises(SeenError):
                call()
    with fails(Status.FORMAT, naming="upgrade seen"):
        old.open(address)
    assert new.entries() == entries
    assert new.offer(["afterwards"]) == NEW


def test_one_that_stalls_before_its_script_changes_nothing(old_driver, fleet, server, name):
    """It has checked the filter by then, so only the fence can stop it."""
    proxy = fleet.proxy(server)
    old, new = OldWorker(old_driver).create(proxy.url(name)), Worker()
    old.offer(["held", "waiting"])
    held, = old.take()
    original = contents(server, name)
    entries = new.open(server.url(name)).entries()
    for call in every_call(old, held):
        put_back(server, name, original)
        old.open(proxy.url(name))
        migration = proxy.intercept(lambda: new.open(server.url(name)).policy(attempts=5),
                                    on="EVALSHA")
        with pytest.raises(SeenError, match="WRONGTYPE"):
            call()
        assert migration.fired
        assert new.entries() == entries
        assert [key for key in contents(server, name) if ":queue:" in key] == [
            key for key in original if key.endswith(":running")]
