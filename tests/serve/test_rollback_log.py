"""The server logs a rollback, and goes on."""
from support.command import read_until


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
