"""Replies, byte for byte. Those to BF.* are what RedisBloom 8.8 answered."""
import pytest
from serving import encode

from support.library import items

pytestmark = pytest.mark.threaded

# A request, and its reply with | for each line's end. YES, NO and NIL differ in RESP3.
EXCHANGES = [
    ("BF.RESERVE a 0.01 100", "+OK"),
    ("bf.reserve a 0.01 100", "-ERR item exists"),
    ("BF.RESERVE b", "-ERR wrong number of arguments for 'bf.reserve' command"),
    ("BF.RESERVE b x 100", "-ERR bad error rate"),
    ("BF.RESERVE b 1 100", "-ERR error rate must be in the range (0.000000, 1.000000)"),
    ("BF.RESERVE b 0.01 1e3", "-ERR bad capacity"),
    ("BF.RESERVE b 0.01 10 EXPANSION", "-ERR no expansion"),
    ("BF.RESERVE b 0.01 10 EXPANSION x", "-ERR bad expansion"),
    ("BF.RESERVE b 0.01 10 EXPANSION -1", "-ERR expansion must be in the range [0, 32768]"),
    ("BF.RESERVE b 0.01 10 EXPANSION 2 NONSCALING", "-Nonscaling filters cannot expand"),
    ("BF.RESERVE rough 0.9 10", "+OK"),
    ("BF.ADD a x", "YES"),
    ("BF.ADD a x", "NO"),
    ("BF.ADD a", "-ERR wrong number of arguments for 'bf.add' command"),
    ("BF.MADD a x y y", "*3|NO|YES|NO"),
    ("BF.EXISTS a x", "YES"),
    ("BF.MEXISTS a x q", "*2|YES|NO"),
    ("BF.MEXISTS none x y", "*2|NO|NO"),
    ("BF.CARD a", ":2"),
    ("BF.CARD none", ":0"),
    ("BF.INFO none", "-ERR not found"),
    ("BF.INFO a foo", "-Invalid information value"),
    ("BF.INSERT i NOCREATE ITEMS", "-ERR wrong number of arguments for 'bf.insert' command"),
    ("BF.INSERT i NOCREATE ITEMS a", "-ERR not found"),
    ("BF.INSERT i CAPACITY 0 ITEMS a", "-Bad capacity"),
    ("BF.INSERT i ERROR 2 ITEMS a", "-Bad error rate"),
    ("BF.INSERT i EXPANSION x ITEMS a", "-Bad expansion"),
    ("BF.INSERT i FOO ITEMS a", "-Unknown argument received"),
    ("BF.INSERT j CAPACITY 50 ERROR 0.001 ITEMS a a", "*2|YES|NO"),
    ("BF.INSERT j CAPACITY 70 ITEMS items", "*1|YES"),
    ("EXISTS a a none", ":2"),
    ("DEL a", "-ERR DEL is off: start seen serve with --allow-drop"),
    ("SEEN.CLAIM a me 0 x", "-ERR bad lease: expected a number of milliseconds"),
    ("PING", "+PONG"),
    ("ECHO hi", "$2|hi"),
    ("SELECT 0", "+OK"),
    ("SELECT 1", "-ERR DB index is out of range"),
    ("FOO a b", "-ERR unknown command 'FOO', with args beginning with: 'a' 'b' "),
    ("HELLO 4", "-NOPROTO unsupported protocol version"),
    ("CLIENT GETNAME", "NIL"),
    ("CLIENT SETNAME me", "+OK"),
    ("CLIENT GETNAME", "$2|me"),
    ("CLIENT SETINFO LIB-NAME jedis", "+OK"),
    ("CLIENT ID", ":1"),
    ("COMMAND INFO del foo", "*2|*10|$3|del|:-2|*1|+write|:1|:-1|:1|*0|*0|*0|*0|NIL"),
    ("EXEC", "-ERR EXEC without MULTI"),
    ("MULTI", "+OK"),
    ("MULTI", "-ERR MULTI calls can not be nested"),
    ("BF.ADD a k", "+QUEUED"),
    ("BF.EXISTS a k", "+QUEUED"),
    ("EXEC", "*2|YES|YES"),
    ("MULTI", "+OK"),
    ("BF.ADD a never", "+QUEUED"),
    ("FOO", "-ERR unknown command 'FOO'"),
    ("EXEC", "-EXECABORT Transaction discarded because of previous errors."),
    ("MULTI", "+OK"),
    ("BF.ADD a never", "+QUEUED"),
    ("DISCARD", "+OK"),
    ("BF.EXISTS a never", "NO"),
    ("RESET", "+RESET"),
    ("BF.EXISTS a x", ":1"),
    ("QUIT", "+OK"),
]
SPELLINGS = {2: {"YES": ":1", "NO": ":0", "NIL": "$-1"}, 3: {"YES": "#t", "NO": "#f", "NIL": "_"}}


def spelt(reply, version=2):
    return "".join(SPELLINGS[version].get(line, line) + "\r\n"
                   for line in reply.split("|")).encode()


@pytest.mark.parametrize("version, inline", [(2, True), (2, False), (3, False)])
def test_a_pipeline_is_answered_in_order(serve, folder, version, inline):
    wire = serve(folder).wire()
    assert b"proto\r\n:%d\r\n" % version in wire.ask("HELLO", version)
    wire.send(b"".join(request.encode() + b"\r\n" if inline else encode(*request.split())
                       for request, _ in EXCHANGES))
    for request, reply in EXCHANGES:
        assert wire.read() == spelt(reply, version), request
    assert wire.read() == b""


def test_info_in_both_protocols(serve, folder):
    wire = serve(folder).wire()
    wire.ask("BF.RESERVE", "k", 0.01, 100, "NONSCALING")
    size = int(wire.ask("BF.INFO", "k", "SIZE").split(b":")[1])
    assert 100 < size < 1000
    fields = (f"+Capacity|:100|+Size|:{size}|+Number of filters|:1|"
              "+Number of items inserted|:0|+Expansion rate|NIL")
    assert wire.ask("BF.INFO", "k") == spelt("*10|" + fields)
    wire.ask("HELLO", 3)
    assert wire.ask("BF.INFO", "k") == spelt("%5|" + fields, 3)
    assert wire.ask("BF.INFO", "k", "capacity") == spelt("%1|+Capacity|:100")


def test_a_reserved_filter_grows_unless_nonscaling(serve, folder, seen):
    served = serve(folder)
    served.bf.create("grows", 1e-9, 100)
    assert served.bf.madd("grows", *items(5000)) == [1] * 5000
    info = served.bf.info("grows")
    assert info.filterNum > 1 and info.capacity >= 5000

    wire = served.wire()
    served.bf.create("fixed", 1e-9, 100, noScale=True)
    assert served.bf.madd("fixed", *items(100)) == [1] * 100
    full = "-ERR non scaling filter is full"
    assert wire.ask("BF.MADD", "fixed", "item-0", "more") == spelt("*2|NO|" + full)
    assert wire.ask("BF.ADD", "fixed", "more") == spelt(full)
    seen("clear", "--yes", folder / "fixed.seen")
    assert served.bf.add("fixed", "more") == 1


def test_inline_quoting(serve, folder):
    wire = serve(folder).wire()
    wire.send(b'\r\n*0\r\n  ECHO "a b\\x41\\n\\""\nECHO \'it\\\'s\\n\'\r\nECHO ""\n')
    assert [wire.read() for _ in range(3)] == [
        b'$6\r\na bA\n"\r\n', b"$6\r\nit's\\n\r\n", b"$0\r\n\r\n"]


def test_a_bad_request_ends_the_connection_after_earlier_replies(serve, folder):
    served = serve(folder, "--max-request", "100KiB")
    for number, (request, problem) in enumerate([
            (b"*x\r\n", "invalid multibulk length"),
            (b"*2000000\r\n", "invalid multibulk length"),
            (b"*1\r\n+a\r\n", "expected '$'"),
            (b"*1\r\n$-1\r\n", "invalid bulk length"),
            (b"*1\r\n$1\r\nabc\r\n", "expected CRLF after a bulk string"),
            (b"*1\r\n$102400\r\n", "the request is too large"),
            (encode("BF.MADD", "k", *items(10_000)), "the request is too large"),
            (b'ECHO "a" "b\r\n', "unbalanced quotes in request"),
            (b"x" * 70_000, "too big inline request")]):
        wire = served.wire()
        wire.send(encode("BF.ADD", "k", number) + request)
        assert wire.stream.read() == spelt(f"YES|-ERR Protocol error: {problem}")


def test_a_transaction_is_bounded(serve, folder):
    wire = serve(folder, "--max-request", "1KiB").wire()
    wire.ask("MULTI")
    assert wire.ask("BF.ADD", "k", "x" * 600) == b"+QUEUED\r\n"
    assert b"--max-request" in wire.ask("BF.ADD", "k", "y" * 600)
    assert wire.ask("EXEC").startswith(b"-EXECABORT")


def test_http_is_dropped_unanswered(serve, folder):
    served = serve(folder)
    for method in (b"POST", b"PUT"):
        wire = served.wire()
        wire.send(method + b" / HTTP/1.1\r\nHost: localhost\r\n\r\nBF.ADD k x\r\n")
        assert wire.stream.read() == b""
    assert served.client.exists("k") == 0


def test_a_password_guards_every_command(serve, folder, tmp_path):
    (tmp_path / "password").write_text("secret\r\n")
    served = serve(folder, "--auth-file", "password")
    wire = served.wire()
    for words in (["PING"], ["BF.ADD", "k", "x"], ["INFO"], ["MULTI"], ["HELLO", 3]):
        assert wire.ask(*words).startswith(b"-NOAUTH")
    for words in (["AUTH", "secre"], ["AUTH", "secret\0"], ["AUTH", "root", "secret"],
                  ["HELLO", 3, "AUTH", "default", ""]):
        assert wire.ask(*words).startswith(b"-WRONGPASS")
    assert wire.ask("HELLO", 3, "AUTH", "default", "secret").startswith(b"%7")
    assert wire.ask("BF.ADD", "k", "x" * 100_000) == b"#t\r\n"
    wire.ask("RESET")
    assert wire.ask("PING").startswith(b"-NOAUTH")
    assert b"too large" in wire.ask("AUTH", "x" * 100_000)
    assert "secret" not in served.log + served.stop()
