"""The Python package while its store is away, or loses a reply."""
import contextlib
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from outages import TIMEOUT, in_background, lose_reply

import seen
import seen._kept
from support.bindings import PYTHON
from support.command import hashes
from support.process import run, start, wait_until

A, B, C = hashes(3)


@pytest.fixture
def connect(proxy, plain, command):
    """Opens a filter of infohashes that holds A."""
    command("create", plain, "--type", "infohash", "--capacity", "10k", "--error-rate", "1e-9")
    command("add", plain, input=[A])
    opened = []

    def connect(**options):
        opened.append(seen.open(plain, timeout=TIMEOUT, **options))
        return opened[-1]
    yield connect
    for crawl in opened:
        crawl.close()


def when_waiting(caplog, action):
    in_background(lambda: (wait_until(lambda: "waiting up to" in caplog.text), action()))


def test_each_kind_of_call_rides_out_an_outage_by_default(connect, proxy, caplog):
    crawl = connect()
    crawl.offer_many(["1" * 40, "2" * 40])
    lease, task = crawl.claim("3" * 40), crawl.take()[0]
    calls = [lambda: crawl.add_many([A, B]) == [False, True], lambda: A in crawl, lease.done,
             task.done, lambda: crawl.claim(C), lambda: crawl.offer("4" * 40), crawl.take,
             crawl.info, crawl.queue_info]
    proxy.down()
    with ThreadPoolExecutor(len(calls)) as pool:
        results = [pool.submit(call) for call in calls]
        wait_until(lambda: "waiting up to 120 s" in caplog.text)
        time.sleep(TIMEOUT)
        assert not any(result.done() for result in results)
        proxy.heal()
    assert all(result.result() for result in results)
    assert caplog.text.count("waiting up to") == caplog.text.count("is back after") == 1


def test_opening_waits_only_if_told_to(connect, proxy, caplog):
    proxy.down()
    with pytest.raises(seen.UnavailableError):
        connect()
    assert not caplog.text
    when_waiting(caplog, proxy.heal)
    assert A in connect(retry_for=30)


@pytest.mark.parametrize("options, waits", [
    ({"retry_for": 0}, False), ({"fail_fast": True}, False), ({"retry_for": 0.2}, True)])
def test_a_call_raises_once_its_time_is_up(connect, proxy, caplog, options, waits):
    crawl = connect(**options)
    proxy.down()
    with pytest.raises(seen.UnavailableError):
        crawl.add(B)
    assert ("waiting up to 0.2 s" in caplog.text) if waits else not caplog.text


@pytest.mark.parametrize("options, expected", [
    ({}, True), ({"retry_for": 0}, True), ({"on_error": "new"}, True),
    ({"on_error": "seen"}, False)])
def test_an_item_whose_reply_was_cut_is_new_once(connect, proxy, caplog, options, expected):
    crawl = connect(**options)
    cut = lose_reply(proxy, stay_down=False)
    assert crawl.add_many([A, B, B]) == [False, expected, False] and cut.fired
    assert ("lost a reply" in caplog.text) == expected
    assert crawl.add_many([B, C]) == [False, True], "a cut reply is no outage"


def test_a_mirror_knows_the_truth_about_a_lost_reply(proxy, server, name, caplog):
    with seen.open(proxy.url(name), create=True, mirrored=True, timeout=TIMEOUT) as crawl, \
            seen.open(server.url(name)) as other:
        assert crawl.add(A) and other.add(B)
        cut = proxy.cut("before", on="XADD", stay_down=True)
        when_waiting(caplog, proxy.heal)
        assert crawl.add_many([B, C]) == [False, True] and cut.fired
    assert "lost a reply" not in caplog.text


def test_calling_again_after_an_exception_loses_nothing(connect, proxy, caplog):
    crawl = connect(retry_for=0)
    with pytest.raises(seen.ArgumentError) as refused:
        crawl.add_many([B, "nonsense"])
    lose_reply(proxy)
    with pytest.raises(seen.UnavailableError) as lost:
        crawl.add_many([A, C])
    assert (lost.value.answers, lost.value.unknown) == ([False, None], [1])
    proxy.heal()
    assert crawl.contains_many([A, B, C]) == [True, False, False]
    assert crawl.add_many([A, B.encode(), C] * 2) == [False, True, True] + [False] * 3
    assert refused.value.answers == [False, None], "the second call has had that win"
    crawl.close()
    assert "recorded" not in caplog.text


@pytest.mark.parametrize("read, logged", [
    (lambda error: error.answers, False),
    (lambda error: pickle.loads(pickle.dumps(error)).answers, True)])
def test_wins_that_were_read_are_not_given_again(connect, caplog, read, logged):
    crawl = connect()
    with pytest.raises(seen.ArgumentError) as caught:
        crawl.add_many([B, "nonsense"])
    assert read(caught.value) == read(caught.value) == [True, None]
    assert B in crawl and not crawl.add(B)
    crawl.close()
    assert caplog.text.count(B) == logged


def test_kept_wins_are_bounded_and_none_goes_unnamed(connect, caplog, monkeypatch):
    monkeypatch.setattr(seen._kept, "MAX_BYTES", 2000)
    crawl, items = connect(), hashes(101)[1:]
    for batch in (items[:50], items[50:]):
        with pytest.raises(seen.ArgumentError) as caught:
            crawl.add_many([*batch, "nonsense"])
    assert 40 < len(caplog.records) < 50, "the latest call's are all kept"
    crawl.close()
    assert [caplog.text.count(item) for item in items] == [1] * 100
    assert caught.value.answers == [True] * 50 + [None]


def test_a_retry_names_a_refused_item_by_its_place_in_the_call(connect, proxy):
    lose_reply(proxy, stay_down=False)
    with pytest.raises(seen.ArgumentError, match="index 2 is refused") as caught:
        connect().add_many([A, B, "nonsense"])
    assert caught.value.answers == [False, True, None]


@pytest.mark.parametrize("on_error", ["seen", "new"])
def test_guesses_come_at_once_until_the_store_is_back(connect, proxy, caplog, on_error):
    crawl, new = connect(on_error=on_error), on_error == "new"
    proxy.down()
    assert crawl.add(B) is new
    tries = []
    crawl._source.handle = lambda real=crawl._source.handle: (
        tries.append(threading.current_thread()), real())[1]
    assert crawl.add_many([B, C]) == [new, new] and (C in crawl) is not new
    with crawl.claim(C) as mine:
        assert bool(mine) is new
    assert crawl.take() == []
    with pytest.raises(seen.ArgumentError, match="index 1"):
        crawl.add_many([A, "nonsense"])
    with pytest.raises(seen.UnavailableError) if new else contextlib.nullcontext():
        assert not crawl.offer(C)
    assert threading.current_thread() not in tries
    proxy.heal()
    wait_until(lambda: "is back after" in caplog.text)
    assert crawl.add_many([B, B]) == [True, False]
    crawl.close()
    assert f"guessed {5 if new else 6} items to be {on_error}" in caplog.text
    assert ("may not have recorded" in caplog.text) is new


def test_guessing_covers_the_start_and_no_loss(connect, proxy, plain, caplog, command):
    proxy.down()
    crawl = connect(on_error="new")
    assert crawl.add(A)
    proxy.heal()
    wait_until(lambda: "is back after" in caplog.text)
    assert not crawl.add(A)
    command("drop", "--yes", plain)
    with pytest.raises(seen.LostError):
        crawl.add(B)


@pytest.mark.threaded
def test_closing_ends_a_wait_and_names_what_is_in_doubt(connect, proxy, caplog):
    crawl = connect()
    lose_reply(proxy)
    when_waiting(caplog, crawl.close)
    with pytest.raises(seen.UnavailableError):
        crawl.add(B)
    wait_until(lambda: f"may have recorded b'{B}'" in caplog.text)  # the closing thread logs it


@pytest.mark.parametrize("stay_down", [False, True])
def test_a_claim_whose_reply_was_cut_is_granted(connect, proxy, stay_down):
    crawl = connect(retry_for=0)
    cut = proxy.cut("before", on="SET", stay_down=stay_down)
    if stay_down:
        with pytest.raises(seen.UnavailableError):
            crawl.claim(B)
        proxy.heal()
    assert crawl.claim(B) and cut.fired
    assert not crawl.claim(B.upper()) and not crawl.claim(bytes.fromhex(B))


def test_a_task_is_removed_although_the_store_fails_after_recording_it(connect, proxy, caplog):
    crawl = connect()
    crawl.offer(B)
    [task] = crawl.take()
    cut = proxy.cut("request", on="EVALSHA", stay_down=True)
    when_waiting(caplog, proxy.heal)
    assert task.done() and cut.fired
    assert crawl.queue_info().running == 0


INTERRUPTED = """
import sys, seen
crawl = seen.open(sys.argv[1], timeout=0.5)
item = sys.argv[2]
crawl.offer("f" * 40)
print(flush=True)
input()
try:
    exec(sys.argv[3])
except KeyboardInterrupt:
    print("interrupted", flush=True)
print(bool(eval(input())))
"""


@pytest.fixture
def interrupted(connect, plain):
    def begin(code):
        child = start([*PYTHON, "-c", INTERRUPTED, plain, B, code], text=True, bufsize=1)
        child.stdout.readline()
        return child
    return begin


@pytest.mark.parametrize("code, on", [
    ("crawl.add(item)", "BITFIELD"), ("crawl.add_many([item])[0]", "BITFIELD"),
    ("crawl.claim(item)", "SET"), ("crawl.take()", "EVALSHA")])
def test_ctrl_c_during_a_call_loses_nothing(interrupted, proxy, code, on):
    child = interrupted(code)
    proxy.intercept(lambda: child.send_signal(signal.SIGINT), on=on)
    assert child.communicate(f"\n{code}\n")[0].split() == ["interrupted", "True"]


@pytest.mark.parametrize("then, expected", [("crawl.add(item)", "True"), ("0", "False")])
def test_ctrl_c_ends_a_wait_even_inside_a_block(interrupted, proxy, then, expected):
    child = interrupted("with crawl.take()[0], crawl.claim('e' * 40): crawl.add(item)")
    proxy.intercept(lambda: lose_reply(proxy), on="SET")
    child.stdin.write("\n")
    assert "waiting up to 120 s" in child.stderr.readline()
    child.send_signal(signal.SIGINT)
    assert child.stdout.readline() == "interrupted\n"
    proxy.heal()
    out, err = child.communicate(then)
    assert out.strip() == expected
    assert (f"may have recorded b'{B}'" in err) == (expected == "False"), "named at the exit"


def test_a_child_does_not_inherit_kept_wins(tmp_path):
    assert run([*PYTHON, "-c", f"""if True:
        import contextlib, os, seen
        crawl = seen.open("f", create=True, type="infohash")
        with contextlib.suppress(seen.ArgumentError):
            crawl.add_many(["{A}", "nonsense"])
        if child := os.fork():
            os.waitpid(child, 0)
        print(crawl.add("{A}"))"""], cwd=tmp_path).lines == ["False", "True"]
