"""The server logs a rollback, makes its lost offers again, and goes on."""
import pytest
from queueing import lose_two_offers, offer

from support import pages
from support.command import queued, read_until


def test_a_rollback_is_logged(serve, fleet):
    server = fleet.server()
    served = serve(server.url())
    served.call("BF.RESERVE", "crawl", 0.001, 1000)
    server.call("SAVE")
    assert served.call("BF.ADD", "crawl", "a") == 1
    server.kill()
    server.start()
    assert served.call("BF.ADD", "crawl", "a") == 1
    assert "crawl" in read_until(served.process.stderr, "was rolled back")


@pytest.mark.threaded
@pytest.mark.parametrize("then", ["idles", "stops"])
def test_lost_offers_are_made_again_with_no_further_request(serve, fleet, seen, then):
    server = fleet.server()
    served = serve(server.url())
    lose_two_offers(served, server)
    line = pages.block("docs/serve.md", "seen: the queue of")
    log = served.stop() if then == "stops" else read_until(served.process.stderr, line)
    assert log.count(line) == 1 and queued(seen, server.url("crawl")) == (3, 0, 0, 0)
    assert "the queue of" not in served.stop()


def test_offers_that_cannot_be_checked_at_the_exit_are_named(serve, fleet):
    server = fleet.server()
    served = serve(server.url(), "--timeout", "1s")
    for key in "abc":
        offer(served, key, "item", "payload")
    server.kill()
    log = served.stop()
    assert (log.count("cannot make sure"), log.count("are not checked")) == (1, 2)
