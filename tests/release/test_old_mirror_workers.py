"""Real workers of release 1.1, which is built from git, meet the migration of their filter."""
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from old_mirrors import Log, assert_holds, contents, put_back
from support.library import NEW, OLD, Handle, Status, fails, having, items
from support.process import at_test_end, start

pytestmark = [pytest.mark.upgrade, pytest.mark.unsanitized, pytest.mark.timeout(400)]


class OldHandle(Handle):
    def __init__(self, driver):
        self.process = start([driver], stderr=None)
        at_test_end(self.close)


def create(driver, address, **options):
    return OldHandle(driver).create(address, capacity=2000, mirrored=True, **options)


@pytest.mark.parametrize("store", ["redis", "cluster"])
@pytest.mark.parametrize("options", [{"grow": True}, {"window_ms": 86_400_000}],
                         ids=["growing", "windowed"])
def test_one_that_writes_is_followed_by_readers_and_keeps_writers_out(old_driver, address, options):
    old, added, stop = create(old_driver, address, **options), [], threading.Event()

    def write():
        while not stop.wait(0.005):
            batch = items(100, len(added))
            assert old.add(batch) == NEW * 100
            added.extend(batch)

    reader = Handle().open(address, read_only=True)
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write)
        try:
            with fails(Status.UNSUPPORTED, naming="stop them first"):
                Handle().open(address)
            for _ in range(10):
                known = list(added)
                assert reader.check(known) == OLD * len(known)
        finally:
            stop.set()
        writing.result()
    assert len(reader.layers()) > 1
    assert_holds(reader, added)

    assert_holds(Handle().open(address), added)
    assert_holds(reader, added)
    with fails(Status.LOST):
        old.add(["too late"])
    with fails(Status.FORMAT, naming="upgrade seen"):
        old.open(address)


# The second batch closes a segment and checkpoints, and the third begins a segment and a layer.
BATCHES = [items(10, "first"), items(1100, "second"), items(1100, "third")]


@pytest.mark.parametrize("wakes_at", [None, "APPEND", "XADD"],
                         ids=["afterwards", "before the closing", "before the commit"])
def test_one_that_stalls_at_any_command_wins_nothing_that_is_lost(
        old_driver, fleet, server, name, wakes_at):
    old_way, new_way = fleet.proxy(server), fleet.proxy(server)
    old_way.patience = new_way.patience = 0
    create(old_driver, server.url(name), grow=True).close()
    log, original = Log(server, name), contents(server, name)
    old, new, errors = OldHandle(old_driver), Handle(), 0

    def add_all():
        """Returns the items that were won, and the error that stopped the worker."""
        won = []
        for batch in [*BATCHES, ["last"]]:
            answers, error = old.attempt("add", batch)
            won += having(NEW, batch, answers)
            if error:
                break
        return won, error

    def start_afresh():
        put_back(server, name, original)
        old.open(old_way.url(name)).check(["loads the mirror"])
        old_way.reset_counts()

    # A checkpoint sends one command 256 times, and the middle of such a run is left out.
    start_afresh()
    add_all()
    sent = list(old_way.commands)
    skips = [at for at in range(len(sent)) if at < 2 or len(set(sent[at - 2:at + 3])) > 1]

    with ThreadPoolExecutor(1) as thread:
        for skip in skips:
            start_afresh()
            stalled, wake = threading.Event(), threading.Event()
            old_way.intercept(lambda: (stalled.set(), wake.wait()), skip=skip)
            adding = thread.submit(add_all)
            adding.add_done_callback(lambda _: stalled.set())
            stalled.wait()

            log.upgrade_root()
            if wakes_at:  # the first of each of those commands is only a probe
                new_way.intercept(lambda: (wake.set(), adding.result()), on=wakes_at, skip=1)
            try:
                new.open(new_way.url(name))
            finally:
                wake.set()
            won, error = adding.result()
            old_way.heal()
            new_way.heal()
            assert new.open(server.url(name)).check(won) == OLD * len(won), skip
            assert not error or error.status == Status.LOST, error
            errors += bool(error)
            with fails(Status.LOST):
                old.add(["too late"])
    assert errors > 20
