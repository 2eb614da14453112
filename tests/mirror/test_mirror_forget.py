"""A forgotten item is new again, for every worker and whatever happens next."""
import pytest
from mirrors import (KINDS, checkpointed, crash, log_entries, mirrored, new_stepped, of_each_kind,
                     rollbacks, stepped)

from support.library import (BUSY, NEW, OLD, SHORT_MS, UNKNOWN, Handle, Status, fails, having,
                             items)
from support.proxy import CUTS
from support.stores import on
from support.windows import GENERATION, START, WINDOW


def test_it_reaches_every_mirror_before_it_returns_and_the_item_is_won_once_more(address):
    first, second = mirrored(address), mirrored(address)
    reader = Handle().open(address, read_only=True)
    first.add(["a", "b"])
    assert second.check(["a"]) == reader.check(["a"]) == OLD
    assert Handle().open(address).forget(["a", "never added"]) == OLD + NEW
    assert reader.check(["a", "b"]) == NEW + OLD
    assert second.add(["a", "b"]) == NEW + OLD
    assert first.add(["a", "b"]) == OLD * 2
    with fails(Status.ARGUMENT, naming="read"):
        reader.forget(["b"])


@on("file", "redis")
@of_each_kind
def test_it_lasts_through_loads_and_checkpoints_and_lowers_the_count(address, kind):
    keeper = checkpointed(address, **KINDS[kind])
    partial = stepped(address)  # the forgets reach it before it has loaded their sectors
    partial.check(["one"])
    forgetter = stepped(address)
    gone = items(20_000)[::40] + items(20_000)[1::40]
    assert forgetter.forget(gone + gone[:1]) in (OLD * 1000 + NEW, OLD * 1001)
    assert forgetter.inspect().items == 19_000
    expected = (NEW * 2 + OLD * 38) * 500
    assert partial.check(range(20_000)) == stepped(address).check(range(20_000)) == expected
    keeper.add(range(20_000, 25_000))
    keeper.checkpoint()
    assert stepped(address).check(range(20_000)) == keeper.add(range(20_000)) == expected
    assert partial.inspect().items == 25_000


@on("redis")
def test_a_batch_of_several_records(address):
    worker = mirrored(address)
    worker.add(range(50_000))
    assert worker.forget(range(5000, 55_000)) == OLD * 45_000 + NEW * 5000
    worker.close()
    joiner = Handle().open(address)
    assert joiner.check(range(50_000)) == OLD * 5000 + NEW * 45_000
    assert joiner.inspect().items == 5000


@on("redis")
def test_with_a_window_it_covers_every_generation(address):
    worker = new_stepped(address, window_ms=WINDOW)
    for generation in range(5):
        worker.at(START + generation * GENERATION).add([f"item-{generation}", f"kept-{generation}"])
    assert worker.forget(range(5)) == NEW + OLD * 4
    joiner = stepped(address).at(START + 4 * GENERATION)
    assert joiner.check(items(5) + items(5, "kept")) == NEW * 6 + OLD * 4
    assert worker.inspect().items == 4


@on("redis")
def test_an_item_with_the_same_fingerprint_is_forgotten_too_and_no_other(address):
    worker = mirrored(address, 20_000, error_rate=0.1)
    batch = items(20_000)
    twins = having(OLD, batch, worker.add(batch))
    assert twins and worker.forget(twins[:1]) == OLD
    assert 2 <= worker.check(batch).count(NEW) <= 3


@on("file", "redis")
def test_an_item_in_the_base_cannot_be_forgotten_and_the_others_are(address, tmp_path):
    bloom = Handle().create(tmp_path / "bloom")
    bloom.add(["in the base"])
    bloom.copy(address, mirrored=True)
    worker = Handle().open(address)
    worker.add(["on top"])
    with fails(Status.UNSUPPORTED, naming="cannot be forgotten.*Bloom") as caught:
        worker.forget(["in the base", "on top", "absent"])
    assert caught.value.answers == BUSY + OLD + NEW
    assert Handle().open(address).check(["in the base", "on top"]) == OLD + NEW


@on("redis")
def test_it_makes_room_in_a_filter_that_is_full(address):
    worker = mirrored(address, 1000, max_size=Handle().plan(
        capacity=1000, error_rate=1e-9, mirrored=True).bytes)
    worker.add(range(1000))
    Handle().open(address).forget(range(10))
    assert worker.add(range(1000, 1010)) == NEW * 10
    with fails(Status.FULL):
        worker.add(["one more"])


@on("redis")
def test_the_room_that_it_makes_in_a_closed_table_goes_to_the_open_one(address):
    worker = mirrored(address, 1000, max_size=20_000)
    added = worker.attempt("add", range(10_000))[0].count(NEW)
    for first in range(0, 300, 100):
        assert worker.forget(range(first, first + 100)) == OLD * 100
        answers, error = worker.attempt("add", range(added, added + 200))
        assert error.status == Status.FULL and answers.count(NEW) > 50
        added += answers.count(NEW)
    assert worker.inspect().layers == 2 and worker.inspect().bytes <= 20_000


# ---- Lost replies ----


@pytest.mark.parametrize("when", CUTS)
def test_a_lost_reply_is_settled(proxy, server, name, when):
    worker = new_stepped(proxy.url(name))
    worker.add(["a", "b"])
    cut = proxy.cut(when, on="XADD")
    assert worker.forget(["a", "c"]) == OLD + NEW and cut.fired
    assert worker.inspect().items == 1
    assert Handle().open(server.url(name)).check(["a", "b"]) == NEW + OLD


def test_a_forget_whose_call_has_failed_does_not_happen_twice(proxy, server, name):
    worker, rival = new_stepped(proxy.url(name), timeout_ms=SHORT_MS), mirrored(server.url(name))
    worker.add(["a"])
    proxy.cut("before", on="XADD", stay_down=True)
    assert worker.attempt("forget", ["a"])[0] == UNKNOWN
    assert rival.add(["a"]) == NEW
    proxy.heal()
    assert worker.add(["a"]) == OLD and worker.inspect().items == 1


# ---- Rollbacks ----


@pytest.mark.parametrize("trims", [False, True], ids=["in the log", "checkpointed"])
def test_a_survivor_forgets_again_what_a_rollback_brought_back(fleet, trims):
    server = fleet.server()
    worker = checkpointed(server.url(), 5000)
    server.call("SAVE")
    forgetter = Handle().open(server.url())
    forgetter.forget(range(3))
    forgetter.close()
    assert worker.add(range(2, 3)) == NEW
    worker.add(range(5000, 10_000 if trims else 5001))
    worker.checkpoint()
    crash(server)
    assert worker.check(range(4)) == NEW * 2 + OLD * 2 and rollbacks(worker) == 1
    assert Handle().open(server.url()).check(range(4)) == NEW * 2 + OLD * 2
    assert worker.inspect().items == (10_000 if trims else 5001) - 2


def test_a_survivor_does_not_put_back_what_was_forgotten_after_the_rollback(fleet):
    server = fleet.server()
    worker = new_stepped(server.url())
    worker.add(["saved"])
    server.call("SAVE")
    worker.add(["lost", "lost and kept"])
    crash(server)
    assert Handle().open(server.url()).forget(["saved", "lost"]) == OLD + NEW
    for handle in (worker, Handle().open(server.url())):
        assert handle.check(["saved", "lost", "lost and kept"]) == NEW + NEW + OLD


def test_two_survivors_do_not_forget_an_item_that_was_won_again(fleet):
    server = fleet.server()
    first, second = new_stepped(server.url()), stepped(server.url())
    first.add(["a"])
    server.call("SAVE")
    first.forget(["a"])
    assert second.check(["a"]) == NEW
    crash(server)
    assert first.add(["a"]) == NEW
    assert second.add(["a"]) == OLD


def test_equal_items_in_one_forget_take_one_record(server, name):
    worker = new_stepped(server.url(name))
    worker.add(range(5000))
    before = len(log_entries(server, name))
    assert worker.forget(["7"] * 50 + ["absent"] * 50)[1:] == NEW * 99
    assert len(log_entries(server, name)) == before + 1
