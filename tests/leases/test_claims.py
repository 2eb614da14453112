"""Claims, confirmations and releases, as seen.h describes them."""
import os
import random
import threading
import time

from support import keys
from support.library import (BUSY, INVALID, NEW, OLD, SKIPPED, YOURS, Handle,
                             Status, fails, having, items)
from support.process import wait_until
from support.stores import on, on_every_store
from support.windows import START, WINDOW


def two(address, **options):
    return Handle().create(address, **options), Handle().open(address)


def wait_to_win(handle, item, not_before):
    wait_until(lambda: handle.claim([item]) == NEW, "the item to be free")
    assert time.monotonic() > not_before - 0.002


@on_every_store
def test_a_claim_excludes_others_until_a_release_or_an_add(address, place, name):
    mine, theirs = two(address)
    mine.add(["seen"])
    assert mine.claim(["seen", "a", "b", "c"]) == OLD + NEW * 3
    assert theirs.claim(["a", "d", "seen"]) == BUSY + NEW + OLD
    assert theirs.check(["a", "d"]) == NEW * 2
    assert mine.claim(["a", "d"]) == YOURS + BUSY
    assert mine.release(["a", "d", "seen", "never"]) == YOURS + BUSY * 3
    assert theirs.claim(["a", "b"]) == NEW + BUSY
    assert theirs.add(["a", "b", "c", "d"]) == NEW * 4
    assert mine.claim(["a", "b"]) == OLD * 2
    assert mine.release(["b", "c"]) == BUSY * 2
    assert not place or not keys.leases(place, name)


@on("memory", "file", "redis", "cluster")
def test_repeats_in_a_batch_answer_as_one_by_one(address):
    handle = Handle().create(address)
    for size in (2, 700):
        batch = items(size, size)
        assert handle.claim(batch * 2) == NEW * size + YOURS * size
        assert handle.claim(batch * 2) == YOURS * size * 2
        assert handle.release(batch * 2) == YOURS * size + BUSY * size
        assert handle.claim(batch) == NEW * size
        assert handle.release(batch * 2, 60_000) == YOURS * size + BUSY * size


def test_an_owner_takes_its_leases_to_another_handle(address):
    first, second = two(address)
    assert first.claim(["a", "b"], owner="worker") == NEW * 2
    assert first.claim(["a"]) == second.claim(["a"], owner="other") == BUSY
    assert second.claim(["a", "a"], owner="worker") == NEW + YOURS
    assert second.release(["b"], owner="other") == BUSY
    assert second.release(["b"], owner="worker") == YOURS


def test_a_lease_that_passed_to_another_is_out_of_reach(address):
    first, second = two(address)
    began = time.monotonic()
    assert first.claim(["a"], 150) == NEW
    wait_to_win(second, "a", began + 0.15)
    assert first.claim(["a"]) == first.release(["a"]) == BUSY
    assert second.claim(["a"]) == YOURS


def test_claiming_again_extends(address):
    first, second = two(address)
    first.claim(["extended", "left"], 200)
    # A race: on a busy machine the lease has run out by now.
    assert first.claim(["extended"]) in (YOURS, NEW)
    wait_to_win(second, "left", 0)
    assert second.claim(["extended"]) == BUSY


def test_a_cooldown_holds_everyone_back(address, place, name):
    first, second = two(address)
    first.claim(["long", "short"])
    assert first.release(["long"], 600_000) == YOURS
    assert first.claim(["long"]) == first.release(["long"]) == BUSY
    began = time.monotonic()
    assert first.release(["short"], 150) == YOURS
    wait_to_win(second, "short", began + 0.15)
    assert second.add(["long", "short"]) == NEW * 2
    assert not place or not keys.leases(place, name)


def test_spellings_of_an_infohash_share_a_lease(address):
    mine, theirs = two(address, type=2)
    assert mine.claim(["no hash", "ab" * 20]) == INVALID + NEW
    assert theirs.claim([b"\xab" * 20]) == BUSY
    assert mine.release(["no hash", "AB" * 20]) == INVALID + YOURS


def test_a_duration_out_of_range_is_refused():
    handle = Handle().create(":memory:")
    for call, duration in ((handle.claim, 0), (handle.claim, 2 ** 63),
                           (handle.release, 2 ** 63)):
        with fails(Status.ARGUMENT, naming="100 years") as caught:
            call(["a"], duration)
        assert caught.value.answers == SKIPPED


def test_leases_outlast_growth_and_items_return_after_a_window(address):
    mine, theirs = two(address, capacity=1000, window_ms=WINDOW)
    assert mine.at(START).claim(["held"]) == NEW
    theirs.at(START).add(items(6000))
    assert mine.claim(["held", "item-5999"]) == YOURS + OLD
    assert theirs.at(START + 2 * WINDOW).claim(["held", "item-0"]) == (
        BUSY + NEW)


def test_a_file_gives_back_the_room_of_ended_leases(tmp_path):
    path = tmp_path / "filter"
    handle = Handle().create(path)
    size = os.stat(path).st_size
    for end in (handle.release, handle.add):
        assert handle.claim(items(4000)) == NEW * 4000
        assert os.stat(path).st_size > size + 4000 * 40
        end(items(4000))
        assert os.stat(path).st_size <= size + 12_288
    handle.claim(items(20_000, "abandoned"), 50)
    wait_until(lambda: handle.add(["any"])
               and os.stat(path).st_size <= size + 12_288, "the room")


@on("redis", "cluster")
def test_drop_takes_the_leases_too(address, place, name):
    handle = Handle().create(address)
    handle.claim(items(50))
    assert len(keys.leases(place, name)) == 50
    handle.drop(address)
    assert not keys.every(place, name)


class Crawl:
    """Eight workers whose jobs mostly fail, and who are killed at random."""

    lease_ms = 400

    def __init__(self, address, stream):
        self.address = address
        self.stream = stream
        self.lock = threading.Lock()
        self.held_until = dict.fromkeys(stream, 0)
        self.confirmed = set()
        self.unseen = set(stream)
        self.faults = []
        self.kills = 0

    def run(self):
        threads = [threading.Thread(target=self.work, args=[random.Random(n)])
                   for n in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def work(self, chance):
        handle = None
        try:
            while self.unseen and not self.faults:
                handle = handle or Handle().open(self.address)
                if chance.random() < 0.03:
                    self.die_in_a_turn(handle, chance)
                    handle = None
                else:
                    self.take_turn(handle, chance)
            if handle:
                handle.close()
        except Exception as fault:
            self.faults.append(fault)

    def die_in_a_turn(self, handle, chance):
        killer = threading.Timer(chance.random() / 500, handle.process.kill)
        killer.start()
        try:
            self.take_turn(handle, chance)
        except BrokenPipeError:
            pass
        except AssertionError as fault:
            if "the driver died" not in str(fault):
                raise
        killer.join()
        handle.process.wait()
        self.kills += 1

    def take_turn(self, handle, chance):
        batch = chance.sample(self.stream, 40)
        confirmed_before = self.confirmed.intersection(batch)
        surely_until = time.monotonic() + (self.lease_ms - 2) / 1000
        answers = handle.claim(batch, self.lease_ms)
        won = having(NEW, batch, answers)
        assert not confirmed_before.intersection(won), "handed out again"
        self.unseen.difference_update(having(OLD, batch, answers))
        self.hold(won, surely_until)
        done = [item for item in won if chance.random() < 0.3]
        handle.add(done)
        self.confirmed.update(done)
        failed = [item for item in won if item not in done]
        with self.lock:
            self.held_until.update(
                (item, 0) for item in failed
                if self.held_until[item] == surely_until)
        handle.release(failed, chance.choice([0, 5]))

    def hold(self, won, until):
        with self.lock:
            now = time.monotonic()
            for item in won if until > now else []:
                assert self.held_until[item] <= now, "two live leases"
                self.held_until[item] = until


@on("file", "redis", "cluster", "module-cluster")
def test_a_crawl_with_failing_jobs_and_dying_workers(address, place, name):
    handle = Handle().create(address, 1024, grow=True)
    handle.add(items(900, "filler"))
    crawl = Crawl(address, items(400))
    crawl.run()
    assert not crawl.faults and crawl.kills > 0
    assert handle.check(crawl.stream) == OLD * 400
    assert handle.inspect().layers == 2
    # A worker that died after an add, and before ending the lease, left the lease to run out.
    wait_until(lambda: not place or not keys.leases(place, name), timeout=1)
