"""examples/scrapy, with real Scrapy on a loopback site."""
import http.server
import sys
import threading

import pytest

from support.process import ROOT, run
from support.servers import HOST

EXAMPLE = ROOT / "examples" / "scrapy"


class Page(http.server.BaseHTTPRequestHandler):
    """Every page links to every other."""

    def do_GET(self):
        self.server.fetched.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write("".join(f'<a href="{page}">' for page in self.server.pages).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with http.server.ThreadingHTTPServer((HOST, 0), Page) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_each_page_is_fetched_once_across_runs(serve, folder, site):
    served = serve(folder)

    def crawl(count):
        site.pages = [f"/{number}" for number in range(count)]
        site.fetched = []
        log = run([sys.executable, "-B", "-m", "scrapy", "runspider", EXAMPLE / "links_spider.py",
                   "-a", f"start=http://{HOST}:{site.server_port}/", "-L", "INFO",
                   "-s", f"SEEN_URL=redis://{HOST}:{served.port}", "-s", "SEEN_KEY=site",
                   "-s", "HTTPPROXY_ENABLED=0"], cwd=EXAMPLE).err
        return sorted(site.fetched), log

    assert crawl(6)[0] == ["/", "/0", "/1", "/2", "/3", "/4", "/5"]
    assert crawl(8)[0] == ["/", "/6", "/7"]
    (folder / "site.seen").unlink()
    fetched, log = crawl(9)
    assert fetched == ["/"] and "Spider closed (seen_failed)" in log
