"""Adds in Redis pay for leases only while some are open."""
import collections
import itertools
import time

import pytest

from support import keys
from support.library import BUSY, NEW, OLD, YOURS, Handle, items
from support.process import wait_until
from support.proxy import ALWAYS

BRIEF_MS, LONG_MS = 150, 600_000
HELD = items(20, "held")
# The path is forced, so that no probe for a faster path is counted.
PLAIN = "path=plain"
# The proxy takes a longer pause for the end of a round trip, and a busy machine makes pauses.
PATIENCE_S = 0.1
ROOT_PERIOD_S = 0.1

_batch_numbers = itertools.count()


def unused(size=200):
    return items(size, next(_batch_numbers))


def add_unused(handle):
    assert set(handle.add(unused())) == {NEW}


def run_out(handle):
    assert handle.claim(HELD, BRIEF_MS) == NEW * len(HELD)


def confirmed(handle):
    assert handle.claim(HELD, LONG_MS) == NEW * len(HELD)
    assert handle.add(HELD) == NEW * len(HELD)


def released(handle, cooldown_ms=0, lease_ms=LONG_MS):
    assert handle.claim(HELD, lease_ms) == NEW * len(HELD)
    assert handle.release(HELD, cooldown_ms) == YOURS * len(HELD)


def cooled_down(handle):
    """A cooldown counts as open for as long as its lease would have been."""
    released(handle, BRIEF_MS, lease_ms=1000)


def run_out_after_a_long_one(handle):
    item = unused(1)
    assert handle.claim(item, LONG_MS) == handle.add(item) == NEW
    run_out(handle)


each_ending = pytest.mark.parametrize(
    "ending", [run_out, confirmed, released, cooled_down, run_out_after_a_long_one])


def wait_for_leases(place, name, count):
    wait_until(lambda: len(keys.leases(place, name)) == count, "the leases to run out")


class Watched:
    """A handle behind a proxy of its own."""

    def __init__(self, fleet, server, name):
        self.proxy = fleet.proxy(server)
        self.handle = Handle().create(self.proxy.url(name, PLAIN), 30_000)
        add_unused(self.handle)

    def cost(self, batch=None, patience=PATIENCE_S):
        """The commands of an add, by name, and its round trips."""
        batch = batch or unused(1)  # the cost of more depends on the shards that they fall in
        usual, self.proxy.patience = self.proxy.patience, patience
        self.proxy.reset_counts()
        assert self.handle.add(batch) == NEW * len(batch)
        self.proxy.patience = usual
        return collections.Counter(self.proxy.commands), self.proxy.round_trips


def assert_settles(measure, expected):
    """A handle may take a moment to learn that the last lease has ended."""
    deadline = time.monotonic() + 2
    while measure() != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    for _ in range(2):
        assert measure() == expected


@each_ending
def test_ended_leases_cost_nothing_on_a_server(fleet, server, name, ending):
    claimer, other = (Watched(fleet, server, name) for _ in range(2))
    before = claimer.cost()
    assert other.cost() == before
    ending(claimer.handle)
    wait_for_leases(server, name, 0)
    for worker in (claimer, other):
        assert_settles(worker.cost, before)


@each_ending
def test_ended_leases_cost_nothing_on_a_cluster(cluster, name, ending):
    """Here the root is read by the clock and not with each add, so only deletions compare."""
    def deletions():
        return sum(calls["DEL"] + calls["UNLINK"]
                   for calls in (node.calls() for node in cluster.nodes))

    def cost(handle):
        before = deletions()
        add_unused(handle)
        return deletions() - before
    claimer, other = (Handle().create(cluster.url(name, PLAIN), 30_000) for _ in range(2))
    assert cost(claimer) == cost(other) == 0
    ending(claimer)
    wait_for_leases(cluster, name, 0)
    time.sleep(2 * ROOT_PERIOD_S)  # or the other handle might not have heard of any lease
    for handle in (claimer, other):
        assert_settles(lambda: cost(handle), 0)


def test_on_a_cluster_an_add_ends_a_lease_that_was_just_taken(cluster, name):
    claimer, other = (Handle().create(cluster.url(name)) for _ in range(2))
    confirmed(claimer)
    time.sleep(2 * ROOT_PERIOD_S)
    for item in unused(10):
        add_unused(other)
        assert claimer.claim([item], LONG_MS) == other.add([item]) == NEW
    assert not keys.leases(cluster, name)


@pytest.mark.parametrize("adder", ["claimer", "other"])
def test_the_leases_of_a_large_batch_end_in_one_round_trip(fleet, server, name, adder):
    worker = Watched(fleet, server, name)
    claimer = worker.handle if adder == "claimer" else Handle().open(server.url(name))
    batch = unused(5000)
    assert claimer.claim(batch, LONG_MS) == NEW * 5000
    # The round trips that add a large batch vary, so the count starts at the first deletion.
    deleting = []
    worker.proxy.intercept(lambda: deleting.append(worker.proxy.round_trips), on="DEL",
                           times=ALWAYS)
    _, last = worker.cost(batch, 4 * PATIENCE_S)  # a large batch is sent in several pieces
    assert not keys.leases(server, name)
    assert last - deleting[0] + 1 <= 2  # one to end them, and one to keep count


@pytest.fixture
def pair(server, name):
    """Two handles, which have both seen the filter with no leases."""
    handles = [Handle().create(server.url(name)) for _ in range(2)]
    for handle in handles:
        add_unused(handle)
    return handles


def assert_add_ends_the_last_lease(handle, item, server, name):
    add_unused(handle)  # a chance to conclude, wrongly, that none is open
    assert len(keys.leases(server, name)) == 1
    assert handle.add([item]) == NEW
    assert not keys.leases(server, name)


@pytest.mark.parametrize("cooldown", [False, True], ids=["lease", "cooldown"])
def test_an_add_ends_what_another_handle_left_open(pair, server, name, cooldown):
    mine, theirs = pair
    assert mine.claim(["a"], LONG_MS) == NEW
    if cooldown:
        assert mine.release(["a"], LONG_MS) == YOURS
    assert_add_ends_the_last_lease(theirs, "a", server, name)


@each_ending
def test_an_add_ends_a_lease_taken_after_all_had_ended(pair, server, name, ending):
    mine, theirs = pair
    ending(mine)
    wait_for_leases(server, name, 0)
    for handle in pair:
        add_unused(handle)
    assert mine.claim(["a"], LONG_MS) == NEW
    assert theirs.add(["a"]) == NEW
    assert not keys.leases(server, name)


@each_ending
def test_an_add_ends_a_lease_that_outlasted_later_ones(pair, server, name, ending):
    mine, theirs = pair
    assert mine.claim(["a"], LONG_MS) == NEW
    ending(mine)
    wait_for_leases(server, name, 1)
    # These items have no lease any more, so they must not be counted as ended again.
    assert mine.release(HELD) == BUSY * len(HELD)
    assert set(theirs.add(HELD)) <= {NEW, OLD}
    assert_add_ends_the_last_lease(theirs, "a", server, name)


@pytest.mark.parametrize("verb", ["claim", "release"], ids=["extended", "cooling"])
def test_an_add_ends_a_lease_kept_past_its_first_expiry(pair, server, name, verb):
    mine, theirs = pair

    def keep():
        """On a busy machine a lease may run out first. Then another is tried."""
        item, witness = unused(2)
        assert mine.claim([item, witness], 2 * BRIEF_MS) == NEW * 2
        if getattr(mine, verb)([item], LONG_MS) == YOURS:
            return item
        mine.release([item])
    item = wait_until(keep, "a lease to be kept in time")
    wait_for_leases(server, name, 1)
    assert_add_ends_the_last_lease(theirs, item, server, name)
