"""A new item whose 1 reached no client goes to the next add, or else to a file."""
import re
import select
import signal
import socket
import time
from pathlib import Path

import pytest
import redis
from serving import encode, locked, reset, send_and_await

from support import keys
from support.command import EXACT, hashes, read_until, saved
from support.library import items
from support.process import wait_until

pytestmark = pytest.mark.threaded

YES, NO = b":1\r\n", b":0\r\n"
TIMED_OUT = b"-ERR timed out waiting for the store"


def wait_for_kept(served, count):
    wait_until(lambda: served.count("kept_wins") == count, f"{count} kept wins")


def wait_until_alone(served):
    wait_until(lambda: served.count("connected_clients") == 1, "the other clients to be dropped")


def ask_and_vanish(served, path, *words):
    """The server carries out the command, and finds that its client has gone."""
    with locked(path):
        reset(*send_and_await(served, [encode(*words)]))
        wait_until_alone(served)
    served.call("BF.CARD", path.stem)  # it waits for that call


@pytest.fixture
def live(seen, folder):
    """The file of the key `k`."""
    folder.mkdir()
    seen("add", folder / "k.seen", *EXACT, input=["old"])
    return folder / "k.seen"


def test_whatever_a_request_waits_for_it_gets_an_error_in_time(serve, folder, live):
    served = serve(folder, *EXACT, default_timing=True)
    with locked(live):
        opening, behind, pipeline = send_and_await(served, [
            encode("BF.MADD", "k", "a", "old"), encode("BF.ADD", "k", "b"),
            b"".join(encode(verb, "k", "c") for verb in ["BF.EXISTS", "BF.ADD"] * 50)])
        # One after another, the pipeline's requests would outlast the store's own time-out.
        replies = [opening.read(), behind.read(), *(pipeline.read() for _ in range(100))]
        assert all(reply.startswith(TIMED_OUT) for reply in replies)
    wait_for_kept(served, 1)
    assert [served.bf.madd("k", *"abc", "old") for _ in range(2)] == [[1, 1, 1, 0], [0] * 4]
    log = served.stop()
    assert "the store is slow or away" in log and saved(log) == []


def test_a_request_that_waits_for_a_thread_gets_an_error_in_time(serve, folder):
    names = items(70)
    patient = serve(folder, "--capacity", 100, "--error-rate", "1e-9")
    assert all(patient.bf.add(name, "first") for name in names)
    served = serve(folder, default_timing=True)
    with locked(*folder.iterdir()):
        wires = send_and_await(served, [encode("BF.ADD", name, "x") for name in names])
        assert all(wire.read().startswith(TIMED_OUT) for wire in wires)
    wait_for_kept(served, 64)
    assert [served.bf.add(name, "x") for name in names] == [1] * 70


def test_a_request_waits_while_its_filter_is_created(serve, proxy, name):
    served = serve(proxy.url(), *EXACT, default_timing=True)
    fault = proxy.intercept(lambda: time.sleep(2), on="SET")
    wires = send_and_await(served, [encode("BF.ADD", name, item) for item in "ab"])
    assert [wire.read() for wire in wires] == [YES, YES] and fault.fired


def test_a_request_waits_while_its_mirror_is_loaded(serve, proxy, server, name, seen):
    batch = items(250_000)  # enough for a checkpoint, so that the load reads sectors
    seen("add", "file", "--mirrored", input=batch)
    seen("copy", "file", server.url(name), "--mirrored")
    served = serve(proxy.url(), default_timing=True)
    # Only the search for sectors has this command so often.
    fault = proxy.intercept(lambda: time.sleep(2), on="XREVRANGE", skip=100)
    assert served.bf.madd(name, *batch[:2], "new") == [0, 0, 1] and fault.fired


def test_but_not_if_the_store_has_stalled_before_the_load(serve, proxy, name):
    served = serve(proxy.url(), "--mirrored", default_timing=True)
    served.bf.create(name, 1e-9, 100)
    proxy.freeze()
    assert served.wire().ask("BF.ADD", name, "a").startswith(TIMED_OUT)
    proxy.heal()
    assert served.bf.add(name, "a") == 1


def test_a_request_behind_a_large_one_may_wait_as_long(serve, folder, live):
    served = serve(folder, default_timing=True)
    large = served.wire()
    with locked(live):
        large.send(encode("BF.MEXISTS", "k", *["old"] * 900_000))
        wait_until(lambda: served.count("store_items") > 0, "the large call to begin")
        [small] = send_and_await(served, [encode("BF.ADD", "k", "a")])
        time.sleep(2)
    assert small.read() == YES


def test_go_redis_has_one_deadline_for_a_whole_pipeline(serve, proxy, name):
    served = serve(proxy.url(), *EXACT, default_timing=True)
    wire = served.wire()
    wire.ask("CLIENT", "SETINFO", "LIB-NAME", "go-redis(,go1.26)")
    wait_until(lambda: wire.ask("BF.ADD", name, "first") == YES, "the filter")
    proxy.intercept(lambda: time.sleep(0.03), times=float("inf"))
    batch = items(200)
    wire.send(b"".join(encode("BF.INSERT", name, "ITEMS", item) for item in batch))
    replies = [wire.read() for _ in batch]
    assert replies[0] == b"*1\r\n" + YES and replies[-1].startswith(TIMED_OUT)
    proxy.heal()
    failed = [item for item, reply in zip(batch, replies) if reply.startswith(TIMED_OUT)]
    wait_until(lambda: wire.ask("BF.CARD", name).startswith(b":"), "the last call to end")
    assert served.bf.madd(name, *batch) == [item in failed for item in batch]


def test_a_transaction_fails_as_a_whole_and_keeps_its_wins(serve, folder, live):
    served = serve(folder, *EXACT, default_timing=True)
    wait_until(lambda: served.wire().ask("BF.ADD", "quick", "first") == YES, "the filter")

    def transaction():
        pipeline = served.client.pipeline()
        for key in ("quick", "k", "quick"):
            pipeline.execute_command("BF.MADD", key, "a", f"{key}-{len(pipeline)}")
        return pipeline.execute(raise_on_error=False)

    with locked(live), pytest.raises(redis.ResponseError, match="timed out.*transaction"):
        transaction()
    assert transaction() == [[1, 1], [1, 1], [0, 1]]


def test_a_redis_py_pipeline_that_raises_loses_no_win(serve, fleet):
    server = fleet.server()
    proxy = fleet.proxy(server)
    served = serve(proxy.url(query="path=plain"), "--capacity", "20M")
    served.bf.add("k", "first")
    served.bf.add("other", "first")
    wire = served.wire()
    wire.ask("CLIENT", "SETINFO", "LIB-NAME", "redis-py")
    batch = items(100)
    fault = proxy.cut("before", on="BITFIELD", skip=4)
    wire.send(encode("BF.ADD", "other", "a") + b"".join(encode("BF.ADD", "k", x) for x in batch)
              + encode("BF.ADD", "other", "b"))
    assert [wire.read()[:4] for _ in range(102)] == [YES] + [b"-ERR"] * 100 + [YES]
    assert fault.fired and served.bf.madd("k", *batch) == [1] * 100
    assert saved(served.stop(), "unconfirmed") == ["a", "b"]


@pytest.mark.parametrize("in_transaction", [False, True])
def test_nor_does_one_that_raises_for_a_bad_item(serve, folder, in_transaction):
    served = serve(folder, "--type", "infohash")
    wire = served.wire()
    wire.ask("CLIENT", "SETINFO", "LIB-NAME", "redis-py")
    a, b = hashes(2)
    adds = [encode("BF.ADD", "k", item) for item in (a, "bad", b)]
    requests = [encode("MULTI"), *adds, encode("EXEC")] if in_transaction else adds
    wire.send(b"".join(requests))
    replies = b"".join(wire.read() for _ in requests)
    assert replies.endswith(YES + b"-ERR not an infohash\r\n" + YES)
    wire.close()
    assert saved(served.stop(), "unconfirmed") == [a, b]


@pytest.mark.parametrize("how", ["reset", "close at once", "close after waiting"])
def test_a_client_that_has_gone_leaves_its_wins_to_the_retry(serve, folder, live, how):
    served = serve(folder)
    request = encode("BF.MADD", "k", "a", "old")
    with locked(live):
        [first] = send_and_await(served, [request])
        time.sleep(0.4 if how == "close after waiting" else 0)
        (reset if how == "reset" else type(first).close)(first)
        retries = send_and_await(served, [request, request])
    assert [wire.read() for wire in retries] == [b"*2\r\n" + YES + NO, b"*2\r\n" + NO + NO]
    assert saved(served.stop()) == []


def test_so_does_one_on_a_unix_socket(serve, folder, live, tmp_path):
    served = serve(folder, "--listen", "unix:s")
    read_until(served.process.stderr, "listening on s\n")
    with locked(live), socket.socket(socket.AF_UNIX) as client:
        client.connect(str(tmp_path / "s"))
        client.sendall(encode("PING") + encode("BF.ADD", "k", "a"))
        assert client.recv(99) == b"+PONG\r\n"
    assert [served.bf.add("k", "a") for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("library, end", [(None, "close"), ("redis-py", "close"),
                                          ("jedis", "reset")])
def test_a_win_that_was_read_is_not_given_again(serve, folder, live, library, end):
    served = serve(folder)
    batch = items(20)
    for item in batch:
        wire = served.wire()
        if library:
            wire.ask("CLIENT", "SETINFO", "LIB-NAME", library)
        for _ in range(20):  # after which the kernel delays its acknowledgements
            wire.ask("PING")
        assert wire.ask("BF.ADD", "k", item) == YES
        (reset if end == "reset" else type(wire).close)(wire)
    wait_until_alone(served)
    assert not any(served.bf.madd("k", *batch))
    assert saved(served.stop()) == []


def test_nor_is_one_that_node_redis_read_just_before_its_program_exited(serve, folder, live):
    served = serve(folder)
    batch = items(20)
    for item in batch:
        wire = served.wire()
        wire.ask("CLIENT", "SETINFO", "LIB-NAME", "node-redis")
        for _ in range(20):  # after which the kernel delays its acknowledgements
            wire.ask("PING")
        wire.send(encode("BF.ADD", "k", item) + encode("BF.ADD", "k", "old"))
        assert wire.socket.recv(len(YES)) == YES
        wire.close()  # the unread reply makes this a reset
    wait_until_alone(served)
    assert not any(served.bf.madd("k", *batch))


@pytest.mark.parametrize("library", [None, "redis-py"])
def test_a_reply_that_was_left_unread_is_won_again_or_saved(serve, folder, live, library):
    served = serve(folder)
    wire = served.wire()
    if library:
        wire.ask("CLIENT", "SETINFO", "LIB-NAME", library)
    assert [wire.ask("BF.ADD", "k", item) for item in items(20)] == [YES] * 20
    wire.send(encode("BF.ADD", "k", "unread"))
    assert select.select([wire.socket], [], [], 30)[0]
    wire.close()
    wait_until_alone(served)
    won = [item for item in [*items(20), "unread"] if served.bf.add("k", item)]
    assert won + saved(served.stop()) == ["unread"]


def test_every_item_of_an_unread_pipeline_is_won_again_or_saved(serve, folder, live):
    served = serve(folder)
    wire = served.wire()
    batch = items(200_000)
    for start in range(0, len(batch), 1000):
        wire.send(encode("BF.MADD", "k", *batch[start:start + 1000]))
    wait_until(lambda: served.call("BF.CARD", "k") == len(batch) + 1, "the pipeline to run")
    wire.close()
    wait_until_alone(served)
    retried = batch[::2]
    won = [item for item, new in zip(retried, served.bf.madd("k", *retried)) if new]
    assert len(won) > len(retried) / 2
    assert sorted(won + saved(served.stop())) == sorted(batch)


@pytest.mark.parametrize("reads", [True, False])
def test_a_client_that_has_closed_its_sending_half_is_waited_for(serve, folder, live, reads):
    served = serve(folder)
    wire = served.wire()
    batch = items(100_000)  # their reply fits in the server's socket, and not in the client's
    wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    wire.send(encode("BF.MADD", "k", *batch))
    wire.socket.shutdown(socket.SHUT_WR)
    assert select.select([wire.socket], [], [], 30)[0]
    time.sleep(0.7)
    if reads:
        assert wire.stream.read() == b"*100000\r\n" + YES * len(batch)
    wire.close()
    wait_until_alone(served)
    assert served.bf.madd("k", *batch) == [not reads] * len(batch)
    assert saved(served.stop()) == []


def test_so_is_one_whose_close_a_busy_server_reads_late(serve, folder, live):
    served = serve(folder)
    with locked(live):
        [wire] = send_and_await(served, [encode("BF.ADD", "k", "a")])
        served.process.send_signal(signal.SIGSTOP)
        wire.socket.shutdown(socket.SHUT_WR)
        time.sleep(0.4)
        served.process.send_signal(signal.SIGCONT)
        served.client.ping()  # by now it has read the close
    assert wire.read() == YES


@pytest.mark.unsanitized
def test_wins_beyond_the_bound_are_saved_at_once(serve, folder):
    served = serve(folder, "--type", "infohash")
    links = [f"magnet:?xt=urn:btih:{each}&dn=".ljust(1 << 16, "x") for each in hashes(2400)]
    wire = served.wire()
    for start in range(0, len(links), 100):
        assert b"not an infohash" in wire.ask("BF.MADD", "k", *links[start:start + 100], "bad")
    log = read_until(served.process.stderr, ".txt\n")
    assert served.count("kept_wins") == 2000
    log += served.stop()
    assert sorted(saved(log, "undelivered")) == sorted(links)
    for path in re.findall(r"to (/\S+\.txt)", log):
        Path(path).unlink()


@pytest.mark.parametrize("mirrored", [False, True])
def test_an_item_whose_reply_from_the_store_was_cut(serve, proxy, server, name, mirrored):
    served = serve(proxy.url(query="" if mirrored else "path=plain"), *EXACT,
                   *(["--mirrored"] if mirrored else []))
    served.bf.add(name, "old")
    fault = proxy.cut("before", on="XADD" if mirrored else "BITFIELD")
    reply = served.wire().ask("BF.MADD", name, "old", "new")
    assert fault.fired
    if mirrored:
        assert reply == b"*2\r\n" + NO + YES
    else:
        assert reply.startswith(b"-ERR") and reply.endswith(b"(outcome unknown)\r\n")
        assert served.bf.madd(name, "old", "new") == [0, 1]
    assert served.bf.madd(name, "old", "new") == [0, 0]
    server.call("DEL", *keys.every(server, name))


def test_a_mirror_decides_whose_an_unknown_item_is(serve, fleet, seen):
    server = fleet.server()
    proxy = fleet.proxy(server)
    served = serve(proxy.url(), *EXACT, "--mirrored", "--timeout", "1s")
    wire = served.wire()
    wait_until(lambda: wire.ask("BF.ADD", "k", "old") == YES, "the filter")
    seen("add", server.url("k"), input=["theirs"])
    proxy.cut("before", on="XADD", stay_down=True)
    assert wire.ask("BF.MADD", "k", "ours", "theirs", "forgotten").startswith(b"-ERR")
    wait_until(lambda: served.count("kept_wins") >= 2, "the call to end")
    proxy.heal()
    assert served.bf.madd("k", "ours", "ours", "theirs") == [1, 0, 0]
    assert saved(served.stop(), "unanswered") == ["forgotten"]


def test_a_kept_win_is_absent_until_it_is_added_in_any_spelling(serve, folder):
    served = serve(folder, "--type", "infohash")
    a, b, c = hashes(3)
    served.bf.create("k", 1e-9, 100)
    served.bf.add("other", a)
    ask_and_vanish(served, folder / "k.seen", "BF.MADD", "k", a, bytes.fromhex(b), c)
    assert served.bf.add("other", a) == 0
    assert served.bf.mexists("k", a, b, a) == [0, 0, 0]
    assert served.bf.insert("k", [f"magnet:?xt=urn:btih:{a}", a, b.upper()]) == [1, 0, 1]
    assert served.bf.mexists("k", a, b, c) == [1, 1, 0]
    assert served.bf.add("k", bytes.fromhex(c)) == 1


@pytest.mark.parametrize("words, first, again", [
    ("SEEN.CLAIM k me 60000 a", b"claimed", b"extended"), ("SEEN.DONE k a", 1, 0),
    ("SEEN.OFFER k 9 a payload", b"queued", b"known")])
def test_the_other_commands_get_their_first_answer_too(serve, folder, live, words, first, again):
    served = serve(folder)
    ask_and_vanish(served, live, *words.split())
    if "CLAIM" in words:
        assert served.call("SEEN.CLAIM", "k", "you", 60000, "a") == [b"busy"]
    if "DONE" in words:  # the work is done, so an add must not win it
        assert served.bf.add("k", "a") == 0
    assert [served.call(*words.split()) for _ in range(2)] == [[first], [again]]


def test_a_win_does_not_carry_over_to_another_filter(serve, folder, live, seen):
    served = serve(folder, "--allow-drop")
    ask_and_vanish(served, live, "BF.MADD", "k", "a", "b")
    served.client.delete("k")
    seen("add", live, input=["a"])
    assert [served.bf.madd("k", "a", "b") for _ in range(2)] == [[0, 1], [0, 0]]
    assert saved(served.stop()) == ["a"]


def test_a_win_is_saved_when_its_window_has_passed(serve, folder):
    served = serve(folder, "--window", "1s")
    served.bf.add("k", "first")
    ask_and_vanish(served, folder / "k.seen", "BF.ADD", "k", "a")
    assert saved(read_until(served.process.stderr, ".txt\n"), "undelivered") == ["a"]
    assert served.count("kept_wins") == 0


def test_what_nobody_came_back_for_is_saved_at_the_end(serve, folder, live, tmp_path):
    (tmp_path / "saved").mkdir()
    served = serve(folder, "--save-dir", "saved")
    ask_and_vanish(served, live, "BF.MADD", "k", "a", "two\nlines", "", "old")
    with locked(live):
        reset(*send_and_await(served, [encode("BF.ADD", "k", "under way")]))
        wait_until_alone(served)
        served.process.terminate()
    log = served.stop()
    assert saved(log, "undelivered-hex") == [b"two\nlines".hex(), ""]
    assert sorted(saved(log)) == sorted(["a", "under way", b"two\nlines".hex(), ""])
    assert "lines of k (new items that" in log and len(list((tmp_path / "saved").iterdir())) == 2


def test_a_dead_master_fails_only_its_own_items(serve, fleet):
    cluster = fleet.cluster("cluster-require-full-coverage no")
    served = serve(cluster.url(), "--capacity", "20M", default_timing=True)
    wire = served.wire()
    wait_until(lambda: wire.ask("BF.ADD", "k", "first") == YES, "the filter")
    root = cluster.owner(keys.parameters("k"))
    dead = next(owner for key in keys.shards(cluster, "k")
                if (owner := cluster.owner(key)) is not root)
    dead.kill()
    replies = [wire.ask("BF.ADD", "k", item) for item in items(300)]
    failures = [reply for reply in replies if reply != YES]
    assert 20 < len(failures) < 200
    assert sum(b"is still down" not in reply for reply in failures) < 5


def test_the_master_of_the_root_is_used_again_after_a_stall(serve, fleet):
    cluster = fleet.cluster()
    served = serve(cluster.url(), "--capacity", "20M", default_timing=True)
    wire = served.wire()
    wait_until(lambda: wire.ask("BF.ADD", "k", "first") == YES, "the filter")
    master = cluster.owner(keys.parameters("k"))
    batch = items(100)
    master.freeze()
    wait_until(lambda: b"is still down" in wire.ask("BF.MADD", "k", *batch), "it to count as down")
    master.thaw()
    wait_until(lambda: wire.ask("BF.MADD", "k", *batch) == b"*100\r\n" + YES * 100, "its return",
               timeout=15)
