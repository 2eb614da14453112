"""An error after a write leaves its items unknown, unless it is known to come before it runs."""
import time

import pytest

from support.command import EXACT, hashes, saved
from support.library import NEW, OLD, SHORT_MS, SKIPPED, UNKNOWN, Handle, having, items
from support.proxy import ALWAYS
from support.stores import LOAD_MODULE

BATCH = items(50)
WRITES = {"plain": "BITFIELD", "bulk": "EXEC", "module": "SEEN.ADD"}


@pytest.mark.parametrize("error", [b"-upstream failure\r\n", b"-ERR backend went away\r\n"])
@pytest.mark.parametrize("path", WRITES)
def test_an_unknown_error_is_doubt(fleet, path, error):
    server = fleet.server(LOAD_MODULE)
    proxy = fleet.proxy(server)
    worker = Handle().create(proxy.url(query=f"path={path}"), timeout_ms=2 * SHORT_MS)
    worker.add(["first"])  # after which it knows what the server offers
    fault = proxy.corrupt(lambda _: error, on=WRITES[path], times=ALWAYS)
    answers, _ = worker.attempt("add", BATCH)
    assert fault.fired
    recorded = having(OLD, BATCH, Handle().open(server.url()).check(BATCH))
    assert recorded
    assert set(recorded) <= set(having(UNKNOWN, BATCH, answers))


@pytest.mark.parametrize("error", [b"-OOM no room\r\n", b"-NOPERM no\r\n", b"-MISCONF disk\r\n"])
def test_a_refusal_is_no_doubt(proxy, name, error):
    worker = Handle().create(proxy.url(name, "path=plain"), timeout_ms=SHORT_MS)
    proxy.answer(error, on="BITFIELD", times=ALWAYS)
    assert worker.attempt("add", BATCH)[0] == SKIPPED * len(BATCH)
    proxy.heal()
    assert worker.add(BATCH) == NEW * len(BATCH)


def test_the_last_retry_of_a_refused_write_is_heard_out(fleet):
    server = fleet.server()
    proxy = fleet.proxy(server)
    worker = Handle().create(proxy.url(query="path=plain"), timeout_ms=2000)
    server.call("CONFIG", "SET", "min-replicas-to-write", 1)
    # The retry goes out with 0.8 s left.
    proxy.corrupt(lambda reply: time.sleep(1.2) or reply, on="BITFIELD", times=ALWAYS)
    answers, error = worker.attempt("add", ["one"])
    assert answers == SKIPPED and "NOREPLICAS" in error.message


def test_the_command_saves_such_lines_as_unknown(seen, proxy, name):
    address = proxy.url(name, "path=plain")
    seen("create", address, *EXACT)
    proxy.corrupt(lambda _: b"-upstream failure\r\n", on="BITFIELD", times=ALWAYS)
    result = seen("dedup", address, input=hashes(1), status=4)
    assert saved(result.err, "unanswered") == hashes(1)
