"""Cut connections and malformed replies: no new item goes unreported."""
import pytest

from support.library import (NEW, OLD, SHORT_MS, SKIPPED, UNKNOWN, Handle,
                             Status, assert_works, fails, having, items)
from support.proxy import ALWAYS, CUTS

READ, WRITE = "GETRANGE", "BITFIELD"
KNOWN, FRESH = items(100, "known"), items(200, "fresh")


@pytest.fixture
def witness(server, name):
    """Reaches the filter without the proxy."""
    handle = Handle().create(server.url(name), 1_000_000)
    handle.add(KNOWN)
    return handle


@pytest.fixture
def worker(witness, proxy, name):
    return Handle().open(proxy.url(name))


@pytest.fixture
def hasty(witness, proxy, name):
    return Handle().open(proxy.url(name), timeout_ms=SHORT_MS)


def assert_honest(answers, witness):
    """`answers` are those of an add of KNOWN + FRESH."""
    known, fresh = answers[:len(KNOWN)], answers[len(KNOWN):]
    assert NEW not in known
    assert OLD not in fresh
    assert set(witness.check(having(NEW, FRESH, fresh))) <= {OLD}
    assert set(witness.check(having(SKIPPED, FRESH, fresh))) <= {NEW}


@pytest.mark.parametrize("when", CUTS)
@pytest.mark.parametrize("skip", [0, 150])
def test_a_cut_read_is_retried_unnoticed(worker, proxy, when, skip):
    for call in (worker.check, worker.add):
        cut = proxy.cut(when, on=READ, skip=skip)
        assert call(KNOWN + FRESH) == OLD * 100 + NEW * 200
        assert cut.fired


@pytest.mark.parametrize("skip", [0, 3])
def test_a_write_that_never_arrived_is_retried(worker, proxy, skip):
    cut = proxy.cut("request", on=WRITE, skip=skip)
    assert worker.add(KNOWN + FRESH) == OLD * 100 + NEW * 200
    assert cut.fired


@pytest.mark.parametrize("when, skip", [
    ("before", 0), ("before", 3), ("during", 0), ("during", 3), ("after", 3)])
def test_a_lost_reply_makes_its_items_unknown(worker, witness, proxy, when,
                                              skip):
    proxy.cut(when, on=WRITE, skip=skip)
    with fails(Status.UNAVAILABLE) as caught:
        worker.add(KNOWN + FRESH)
    answers = caught.value.answers
    assert_honest(answers, witness)
    assert answers.startswith(OLD * 100) and UNKNOWN in answers
    assert (NEW in answers) == (skip > 0)
    assert_works(worker)


def test_a_cut_after_the_last_reply_costs_nothing(worker, proxy):
    cut = proxy.cut("after", on=WRITE)
    assert worker.add(["one"]) == NEW
    assert cut.fired
    assert_works(worker)


def test_an_item_twice_in_a_lost_batch_has_no_second_winner(worker, proxy):
    proxy.cut("before", on=WRITE)
    answers, error = worker.attempt("add", ["one", "one"])
    assert error.status == Status.UNAVAILABLE
    assert answers == UNKNOWN * 2


@pytest.mark.parametrize("when", CUTS)
@pytest.mark.parametrize("on", [READ, WRITE])
def test_an_outage_ends_the_call_and_not_the_handle(hasty, witness, proxy,
                                                    when, on):
    proxy.cut(when, on=on, skip=2, stay_down=True)
    with fails(Status.UNAVAILABLE, naming=proxy.endpoint) as caught:
        hasty.add(KNOWN + FRESH)
    assert_honest(caught.value.answers, witness)
    assert (UNKNOWN in caught.value.answers) == (on == WRITE)
    proxy.heal()
    assert_works(hasty, size=5)


def test_retries_back_off_and_end(hasty, proxy):
    cut = proxy.cut("before", on=READ, times=ALWAYS)
    with fails(Status.UNAVAILABLE):
        hasty.check(["one"])
    assert 2 <= cut.fired <= 40


def test_an_idle_disconnect_goes_unnoticed(worker, proxy):
    for prefix in "abc":
        assert_works(worker, prefix)
        proxy.disconnect()


def test_a_late_reply_is_never_taken_for_the_next_call(hasty, proxy):
    proxy.intercept(proxy.freeze, on=READ)
    with fails(Status.UNAVAILABLE):
        hasty.check(KNOWN[:1])
    proxy.heal()
    assert hasty.check(FRESH[:1]) == NEW


MALFORMED = {
    "not RESP": b"HTTP/1.1 400 Bad Request\r\n\r\n",
    "number": b":1\r\n",
    "null": b"$-1\r\n",
    "status": b"+OK\r\n",
    "short string": b"$3\r\n\0\0\0\r\n",
    "long string": b"$9000\r\n" + b"\xff" * 9000 + b"\r\n",
    "short array": b"*1\r\n:0\r\n",
    "nested": b"*1\r\n" * 5000 + b":0\r\n",
    "negative length": b"$-7\r\n",
    "vast string": b"$9223372036854775807\r\n",
    "vast array": b"*2147483647\r\n",
    "overflow": b"$99999999999999999999999\r\n",
    "control characters": b"-ERR \x1b[2J\x07 %s%n\r\n",
}


@pytest.mark.parametrize("on", [READ, WRITE])
@pytest.mark.parametrize("kind", MALFORMED)
def test_a_malformed_reply_is_an_error(hasty, witness, proxy, kind, on):
    proxy.corrupt(lambda _: MALFORMED[kind], on=on, times=ALWAYS)
    status = Status.IO if kind == "control characters" else Status.UNAVAILABLE
    if (kind, on) == ("short string", READ):  # as from a shard that was cut short
        status = Status.LOST
    with fails(status) as caught:
        hasty.add(KNOWN + FRESH)
    assert_honest(caught.value.answers, witness)
    proxy.heal()
    assert_works(hasty, size=5)
