"""No client, and no slow filter, harms the others."""
import random
import resource
import select
import signal
import socket

import pytest
from serving import encode, locked, reset, send_and_await

from support.command import QUICK
from support.library import items
from support.process import wait_until

pytestmark = pytest.mark.threaded


def test_a_thousand_connections_some_of_them_broken(serve, where, name):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    served = serve(where, "--capacity", "10k", "--error-rate", "1e-9")
    chance = random.Random(1)
    wires = [served.wire() for _ in range(1000)]
    sound, silent, halfway, garbled, vanishing = (wires[start::5] for start in range(5))
    for number in range(200):
        request = encode("BF.MADD", name, f"own-{number}", "common")
        halfway[number].send(request[:chance.randrange(1, len(request))])
        garbled[number].send(chance.choice([b"", b"*", b"*3\r\n$"]) + chance.randbytes(500))
        vanishing[number].send(encode("BF.ADD", name, f"gone-{number}"))
        reset(vanishing[number])
        sound[number].send(request)
        if number % 2:
            sound[number].socket.shutdown(socket.SHUT_WR)
    replies = sorted(wire.read() for wire in sound)
    assert replies == [b"*2\r\n:1\r\n:0\r\n"] * 199 + [b"*2\r\n:1\r\n:1\r\n"]
    assert silent[0].ask("BF.EXISTS", name, "common") == b":1\r\n"
    for wire in wires:
        wire.close()
    wait_until(lambda: served.count("connected_clients") == 1, "the connections to be freed")


def test_slow_filters_hold_up_no_other_and_their_adds_merge(serve, folder):
    served = serve(folder, "--capacity", 1000, "--error-rate", "1e-9", "--timeout", "60s")
    slow = items(8, "slow")
    for key in slow:
        served.bf.add(key, "first")
    with locked(*folder.iterdir()):
        calls = served.count("store_calls")
        wires = send_and_await(served, [encode("BF.ADD", key, item)
                                        for key in slow for item in items(25)])
        assert served.bf.add("quick", "x") == 1
        assert not select.select([wire.socket for wire in wires], [], [], 0)[0]
    assert [wire.read() for wire in wires] == [b":1\r\n"] * 200
    assert served.count("store_calls") - calls == 1 + 2 * len(slow)


def test_a_queue_behind_a_dead_store_fails_together(serve, folder):
    served = serve(folder, "--capacity", 1000, *QUICK)
    served.bf.add("k", "first")
    with locked(folder / "k.seen"):
        wires = send_and_await(served, [encode("SEEN.CLAIM", "k", owner, 1000, "x")
                                        for owner in items(50)])
        assert all(b"timed out" in wire.read() for wire in wires)
    assert served.count("store_calls") < 25
    assert served.bf.add("k", "x") == 1


def test_a_client_that_does_not_read_is_not_read_from(serve, folder):
    served = serve(folder)
    wire = served.wire()
    request = encode("ECHO", "x" * (1 << 20))
    wire.socket.settimeout(0.5)
    sent = 0
    with pytest.raises(TimeoutError):
        for sent in range(200):
            wire.send(request)
    assert served.client.ping()
    wire.socket.settimeout(30)
    assert all(wire.read() == request[len(b"*2\r\n$4\r\nECHO\r\n"):] for _ in range(sent))


def test_clients_past_the_limit_are_told(serve, folder):
    served = serve(folder, "--max-clients", 2)
    first, second = served.wire(), served.wire()
    assert served.wire().read() == b"-ERR max number of clients reached\r\n"
    assert first.ask("PING") == second.ask("PING") == b"+PONG\r\n"


def test_clients_with_no_password_give_way(serve, folder, tmp_path):
    (tmp_path / "password").write_text("secret")
    served = serve(folder, "--max-clients", 3, "--auth-file", "password", password="secret")
    assert served.client.ping()
    strangers = [served.wire() for _ in range(10)]
    assert served.wire().ask("AUTH", "secret") == b"+OK\r\n"
    assert strangers[0].read() == b""
    assert served.call("CLIENT", "ID") == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_calls_under_way(serve, folder, seen, number):
    served = serve(folder, "--capacity", 1000)
    served.bf.add("k", "first")
    idle = served.wire()
    with locked(folder / "k.seen"):
        busy, gone = send_and_await(served, [encode("BF.ADD", "k", item) for item in "ab"])
        reset(gone)
        served.process.send_signal(number)
        assert idle.read() == b""
        busy.send(encode("BF.ADD", "k", "late"))
    assert busy.stream.read() == b":1\r\n"
    assert served.process.wait(30) == 0
    assert seen("check", folder / "k.seen", input=["a", "late"]).lines == ["a"]
