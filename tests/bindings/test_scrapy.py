"""seen.scrapy and examples/scrapy, with real Scrapy on a loopback site."""
import http.server
import threading

import pytest

import seen
from support.bindings import PYTHON
from support.process import ROOT, run, start
from support.servers import HOST
from support.spiders import VECTORS, fingerprint, requests_seen
from support.stores import on

EXAMPLE = ROOT / "examples" / "scrapy"


class Page(http.server.BaseHTTPRequestHandler):
    """Each process starts at a page of its own, and is answered once all of them have."""

    def do_GET(self):
        number = self.path[1:]
        if number.isdigit():
            self.server.fetched.append(int(number))
        else:
            self.server.arrive()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        links = [f'<a href="/{page}">' for page in self.server.links(number)]
        self.wfile.write("".join(links).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with http.server.ThreadingHTTPServer((HOST, 0), Page) as server:
        server.fetched = []
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def spider(site, address, first):
    return [*PYTHON, "-m", "scrapy", "runspider", EXAMPLE / "links_spider.py", "-L", "INFO",
            "-a", f"site=http://{HOST}:{site.server_port}/{first}",
            "-s", f"SEEN_ADDRESS={address}", "-s", "HTTPPROXY_ENABLED=0"]


@on("redis")
def test_two_processes_fetch_each_page_once(site, address, command):
    def links(page):
        """Both reach every page."""
        if page.isdigit():
            return [(int(page) * step + 1) % 60 for step in (1, 2, 7)]
        return range(page == "left", 60, 6)

    command("create", address)
    site.links, site.arrive = links, threading.Barrier(2, timeout=60).wait
    spiders = [start(spider(site, address, first), text=True) for first in ("left", "right")]
    logs = [each.communicate()[1] for each in spiders]
    assert sorted(site.fetched) == list(range(60))
    assert all("dupefilter/filtered" in log and "'request_depth_max': 0" not in log for log in logs)


@on("file")
def test_a_lost_filter_closes_the_spider(site, address, command):
    command("create", address)
    site.links, site.arrive = lambda _: [1, 2], lambda: command("drop", "--yes", address)
    log = run(spider(site, address, "start")).err
    assert "Spider closed (seen_failed)" in log and log.count("seen failed at") == 2
    assert site.fetched == []


@pytest.mark.parametrize("name, spell", [
    ("scrapy", lambda vector: fingerprint(vector).hex()),
    ("scrapy-redis-0.7", lambda vector: vector.before_0_8),
    ("scrapy-redis-0.8", lambda vector: vector.since_0_8)])
def test_a_history_in_another_spelling_counts(tmp_path, command, name, spell):
    for file in ("named", "none"):
        command("add", file, input=map(spell, VECTORS))
    assert requests_seen(tmp_path / "named", SEEN_OLD_FINGERPRINTS=name) == [True, True, False]
    assert requests_seen(tmp_path / "none") == [False] * 3


@on("file")
def test_requests_are_recorded_as_the_first_release_did(address):
    with seen.open(address, create=True) as crawl:
        crawl.add(fingerprint(VECTORS[0]))
        assert requests_seen(address) == [True, False, False]
        assert fingerprint(VECTORS[1]) in crawl
    with pytest.raises(ValueError, match="SEEN_OLD_FINGERPRINTS"):
        requests_seen(address, SEEN_OLD_FINGERPRINTS="typo")
    with pytest.raises(ValueError, match="SEEN_ADDRESS"):
        requests_seen("")
