"""The HTTP server behind serve --metrics, as careless and slow clients meet it."""
import re
import select
import socket
import time

import pytest

from support.process import at_test_end
from support.servers import HOST

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: here\r\n\r\n"


def serve_http(serve, where):
    served = serve(where, "--metrics", "0", "--capacity", "100")
    served.http_port = int(re.search(r":(\d+)/metrics", served.log)[1])
    return served


@pytest.fixture
def served(serve, folder):
    return serve_http(serve, folder)


def connect(served):
    connection = socket.create_connection((HOST, served.http_port), timeout=30)
    at_test_end(connection.close)
    return connection


def read_response(connection):
    """Returns the status, the headers and the body, once the server has closed."""
    with connection.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    first, *headers = head.decode().split("\r\n")
    return int(first.split()[1]), dict(each.split(": ") for each in headers), body


def ask(served, request):
    with connect(served) as connection:
        connection.sendall(request)
        return read_response(connection)


@pytest.mark.threaded
def test_each_kind_of_request_gets_its_status(served):
    for request, status in {
            HEALTH: 200,
            b"GET /healthz HTTP/1.0\n\n": 200,
            b"GET /metrics?format=text HTTP/1.1\r\n\r\n": 200,
            b"GET http://here:9390/healthz HTTP/1.1\r\n\r\n": 200,
            b"GET http://here HTTP/1.1\r\n\r\n": 404,
            b"GET /healthz/ HTTP/1.1\r\n\r\n": 404,
            b"POST /metrics HTTP/1.1\r\nContent-Length: 100000\r\n\r\n" + b"x" * 100_000: 405,
            b"GET /healthz\r\n\r\n": 400,
            b"PING\r\n\r\n": 400,
            b"\r\n\r\n": 400,
            b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * 1_000_000 + b"\r\n\r\n": 431,
            b"\0" * 20_000: 431}.items():
        got, headers, body = ask(served, request)
        assert (got, len(body)) == (status, int(headers["Content-Length"])), request[:50]


def test_head_has_the_length_but_not_the_body(served):
    assert ask(served, HEALTH)[2] == b"ok\n"
    status, headers, body = ask(served, HEALTH.replace(b"GET", b"HEAD"))
    assert (status, headers["Content-Length"], body) == (200, "3", b"")


def test_a_request_may_come_in_pieces_and_its_sender_may_close_its_half(served):
    connection = connect(served)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in HEALTH:
        connection.send(bytes([byte]))
        time.sleep(0.002)
    connection.shutdown(socket.SHUT_WR)
    assert read_response(connection)[0] == 200


def test_a_request_that_trickles_in_is_dropped_and_holds_up_no_other(served):
    slow = connect(served)
    began = time.monotonic()
    try:
        while not select.select([slow], [], [], 0.5)[0]:
            slow.send(b"G")
            assert ask(served, HEALTH)[0] == 200 and time.monotonic() - began < 30
        assert slow.recv(1) == b""
    except ConnectionError:
        pass
    assert time.monotonic() - began >= 9


@pytest.mark.threaded
def test_idle_connections_give_way_and_do_not_put_off_the_exit(served):
    began = time.monotonic()
    oldest = connect(served)
    for _ in range(6):  # each round fits in the listener's backlog
        for _ in range(50):
            connect(served)
        assert ask(served, HEALTH)[0] == 200
    assert oldest.recv(1) == b"" and served.bf.add("f", "a") == 1
    served.stop()
    assert time.monotonic() - began < 9


def hold_up_with_checks(served, store, count):
    """Freezes the store, and returns once the server has begun on `count` checks of 2 s each."""
    first, *others = [connect(served) for _ in range(1 + count)]
    assert ask(served, HEALTH)[0] == 200  # so the server has accepted every earlier connection
    store.freeze()
    first.sendall(HEALTH)
    time.sleep(0.5)
    for each in others:
        each.sendall(HEALTH)
    assert read_response(first)[0] == 503
    time.sleep(0.5)


def test_a_request_is_not_dropped_for_the_time_that_others_wait_for_the_store(serve, fleet):
    store = fleet.server()
    served = serve_http(serve, store.url())
    punctual = connect(served)
    hold_up_with_checks(served, store, 5)
    punctual.sendall(HEALTH)
    assert read_response(punctual)[0] == 503


@pytest.mark.threaded
def test_requests_that_wait_for_a_hung_store_do_not_put_off_the_exit(serve, fleet):
    store = fleet.server()
    served = serve_http(serve, store.url())
    hold_up_with_checks(served, store, 10)
    began = time.monotonic()
    served.stop()
    assert time.monotonic() - began < 9


def test_a_slow_reader_gets_the_whole_response_although_it_sends_more(served):
    connection = socket.socket()
    at_test_end(connection.close)
    connection.settimeout(30)
    # Most of the response must still be on the server's side when the further bytes arrive.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    connection.connect((HOST, served.http_port))
    served.bf.add("f", "a")
    connection.sendall(HEALTH.replace(b"healthz", b"metrics"))
    time.sleep(4)
    connection.sendall(HEALTH)
    status, headers, body = read_response(connection)
    assert (status, len(body)) == (200, int(headers["Content-Length"]))
