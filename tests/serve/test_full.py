"""A NONSCALING filter stops at its capacity, with the replies that RedisBloom gives."""
import pytest
from serving import encode

from support.command import overfill
from support.library import items

pytestmark = pytest.mark.threaded

FULL = b"-ERR non scaling filter is full\r\n"
YES, NO = b":1\r\n", b":0\r\n"


def array(*replies):
    return b"*%d\r\n" % len(replies) + b"".join(replies)


def test_the_array_ends_at_the_first_item_too_many(serve, where, name):
    wire = serve(where).wire()
    wire.ask("BF.RESERVE", name, 1e-9, 3, "NONSCALING")
    assert wire.ask("BF.MADD", name, *"abacadae") == array(YES, YES, NO, YES, NO, FULL)
    assert wire.ask("BF.MADD", name, *"da") == array(FULL)
    assert wire.ask("BF.INSERT", name, "ITEMS", *"aza") == array(NO, FULL)
    assert [wire.ask("BF.ADD", name, item) for item in "da"] == [FULL, NO]
    assert wire.ask("BF.MEXISTS", name, *"cdez") == array(YES, NO, NO, NO)
    assert wire.ask("BF.CARD", name) == b":3\r\n"


@pytest.mark.parametrize("capacity", [100, 10_000])
def test_one_large_batch_does_not_drown_it(serve, where, name, capacity):
    wire = serve(where).wire()
    wire.ask("BF.RESERVE", name, 0.01, capacity, "NONSCALING")
    reply = wire.ask("BF.MADD", name, *items(capacity + 4900))
    assert reply.endswith(FULL) and reply.count(FULL) == 1
    assert reply.count(YES) == capacity
    assert reply.count(NO) <= 5 + capacity // 100


def test_each_request_of_a_pipeline_has_its_own_end(serve, folder):
    wire = serve(folder).wire()
    wire.ask("BF.INSERT", "k", "CAPACITY", 2, "ERROR", 1e-9, "NONSCALING", "ITEMS", "a")
    wire.send(encode("BF.MADD", "k", *"bcb") + encode("BF.MADD", "k", *"abd")
              + encode("BF.ADD", "k", "b"))
    assert [wire.read() for _ in range(3)] == [array(YES, FULL), array(NO, NO, FULL), NO]


def test_other_writers_and_a_clear_are_noticed(serve, where, name, shared, seen):
    wire = serve(where).wire()
    wire.ask("BF.RESERVE", name, 1e-9, 50, "NONSCALING")
    assert wire.ask("BF.ADD", name, "a") == YES
    seen("add", shared, input=items(48))
    assert wire.ask("BF.MADD", name, *"bc") == array(YES, FULL)
    seen("clear", "--yes", shared)
    assert wire.ask("BF.MADD", name, *"bc") == array(YES, YES)


def test_a_filter_with_room_is_not_counted_for_each_add(serve, fleet):
    server = fleet.server()
    served = serve(server.url(), "--capacity", "1M")
    served.bf.add("k", "first")
    before = server.calls()["STRLEN"]
    assert all(served.bf.add("k", item) for item in items(100))
    # Each write measures its own shard. A count would measure them all.
    assert server.calls()["STRLEN"] == before + 100


def test_any_other_filter_with_a_capacity_grows_and_that_is_logged_once(serve, where, name):
    served = serve(where, "--capacity", 1000, "--error-rate", 1e-9)
    for start in range(0, 10_000, 1000):
        assert served.bf.madd(name, *range(start, start + 1000)) == [1] * 1000
    assert served.wire().ask("BF.INFO", name, "EXPANSION") == array(b":2\r\n")
    assert served.stop().count("passed its capacity") == 1


def test_done_work_does_not_overfill_a_nonscaling_filter(serve, where, name):
    wire = serve(where).wire()
    wire.ask("BF.RESERVE", name, 1e-9, 2, "NONSCALING")
    wire.ask("SEEN.OFFER", name, 10, "a", "", "b", "", "c", "")
    assert wire.ask("SEEN.DONE", name, *"abc") == array(YES, YES, YES)
    assert wire.ask("BF.CARD", name) == b":2\r\n"
    assert b"unrecorded\r\n:1\r\n" in wire.ask("SEEN.QUEUE", name)


def test_an_overfull_filter_is_logged_once_with_its_rate(serve, folder, seen):
    folder.mkdir(exist_ok=True)
    overfill(seen, folder / "k.seen", 2000, 2)
    served = serve(folder)
    for start in (0, 100, 200):
        served.bf.madd("k", *range(start, start + 100))
    log = served.stop()
    assert log.count("its error rate is 0.00") == 1 and "keep its error rate" not in log
