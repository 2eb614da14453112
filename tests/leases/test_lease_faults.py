"""Leases in Redis, while rivals, connections and slots move under them."""
import pytest

from support import keys
from support.library import (BUSY, NEW, OLD, SHORT_MS, SKIPPED, UNKNOWN,
                             YOURS, Handle, Status, fails, items)
from support.proxy import ALWAYS
from support.stores import MINIMAL_USER


@pytest.fixture
def rival(server, name):
    return Handle().create(server.url(name))


@pytest.fixture
def handle(rival, proxy, name):
    return Handle().open(proxy.url(name), timeout_ms=SHORT_MS)


def test_an_item_confirmed_during_a_claim_is_not_handed_out(
        handle, rival, proxy, server, name):
    rival.claim(["a"])
    proxy.intercept(lambda: rival.add(["a"]), on="SET")
    assert handle.claim(["a", "b"]) == OLD + NEW
    assert len(keys.leases(server, name)) == 1


def test_an_item_is_seen_before_its_lease_ends(handle, rival, proxy):
    handle.claim(["a"])
    answers = []
    proxy.intercept(lambda: answers.append(rival.check(["a"])), on="DEL")
    handle.add(["a"])
    assert answers == [OLD]


@pytest.mark.parametrize("verb", ["claim", "release"])
def test_a_lease_that_passes_on_in_mid_call_is_left_alone(
        handle, rival, proxy, server, name, verb):
    handle.claim(["a"])
    lease, = keys.leases(server, name)
    handle.claim(["b"])
    proxy.intercept(lambda: (server.call("DEL", lease), rival.claim(["a"])),
                    on="MULTI")
    assert getattr(handle, verb)(["a", "b"]) == BUSY + YOURS
    assert rival.claim(["a"]) == YOURS


def test_a_batch_is_extended_while_its_jobs_keep_finishing(handle, rival,
                                                           proxy):
    finishing = items(30)
    handle.claim(["running"] + finishing)
    proxy.intercept(lambda: finishing and rival.add([finishing.pop()]),
                    on="MULTI", times=ALWAYS)
    assert handle.claim(["running"] + finishing)[0] == YOURS


def test_a_claim_whose_reply_is_lost_has_no_second_winner(handle, rival,
                                                          proxy):
    proxy.cut("before", on="SET")
    with fails(Status.UNAVAILABLE) as caught:
        handle.claim(["a"])
    assert caught.value.answers == UNKNOWN
    assert rival.claim(["a"]) == BUSY
    assert handle.claim(["a"]) == YOURS


def test_a_release_that_fails_half_way_says_what_it_did(handle, rival, proxy):
    batch = items(4)
    handle.claim(batch)
    proxy.answer(b"-TRYAGAIN the slot is moving\r\n", on="WATCH")
    proxy.cut("request", on="WATCH", skip=2, stay_down=True)
    with fails(Status.UNAVAILABLE) as caught:
        handle.release(batch)
    assert caught.value.answers[:2] == YOURS * 2
    assert set(caught.value.answers[2:]) <= {SKIPPED, UNKNOWN}
    assert rival.claim(batch) == NEW * 2 + BUSY * 2


def test_leases_hold_while_their_slot_moves(fleet):
    cluster = fleet.cluster()
    mine, theirs = (Handle().create(cluster.url()) for _ in range(2))
    held, stages = items(6, "held"), []
    assert mine.claim(held) == NEW * 6

    def work():
        stages.append(fresh := items(3, len(stages)))
        assert mine.claim(held + fresh) == YOURS * 6 + NEW * 3
        assert theirs.claim(held + fresh) == BUSY * 9
        assert theirs.release(held) == BUSY * 6
        assert mine.release(fresh[:2]) == YOURS * 2
        assert theirs.claim(fresh) == NEW * 2 + BUSY
        assert theirs.add(fresh) == NEW * 3
    root = keys.parameters("default")
    target = next(n for n in cluster.nodes if n is not cluster.owner(root))
    cluster.move_slot(root, target, work)
    work()
    assert len(stages) > 8
    assert mine.release(held) == YOURS * 6
    assert not keys.leases(cluster, "default")


@pytest.mark.parametrize("kind", ["server", "cluster"])
def test_the_minimal_user_has_leases_windows_copy_and_merge(fleet, kind):
    place = getattr(fleet, kind)(MINIMAL_USER)
    first, second = (place.url(name, auth="crawler:pw") for name in "ab")
    handle = Handle().create(first, 1000, window_ms=3_600_000)
    assert handle.claim(["a", "b", "a"]) == NEW + NEW + YOURS
    assert handle.release(["a"], 60_000) == YOURS
    handle.copy(second)
    assert handle.add(["b"] + items(3000)) == NEW * 3001
    handle.open(second).merge(first)
    assert handle.claim(["a", "b"]) == NEW + OLD
    assert handle.names(first) == ["a", "b"]
    for address in (first, second):
        handle.drop(address)
    assert not any(node.call("DBSIZE") for node in place.masters())


def test_a_proxy_says_that_it_cannot_and_changes_nothing(fleet, server, name):
    far = fleet.nutcracker(server).url(name, "proxy=yes")
    handle = Handle().create(far)

    def stored():
        return [server.call("GET", key) for key in keys.every(server, name)]
    before = stored()
    for call in (handle.claim, handle.release):
        with fails(Status.UNSUPPORTED, naming="proxy.*leases") as caught:
            call(["a"])
        assert caught.value.answers == SKIPPED
    assert stored() == before
