"""seen.scrapy outside a crawl, and what other filters store for the same requests."""
from collections import namedtuple
from types import SimpleNamespace

from support.process import DATA, at_test_end

Vector = namedtuple("Vector", "method url body before_0_8 since_0_8 bits")
VECTORS = [Vector(*line.split("\t")) for line in
           (DATA / "scrapy-vectors.tsv").read_text(encoding="utf-8").splitlines()[1:]]


def fingerprint(vector):
    """Scrapy's own, in raw bytes."""
    from scrapy.utils.request import fingerprint
    return fingerprint(request(vector))


def request(vector):
    from scrapy import Request
    return Request(vector.url, method=vector.method, body=vector.body)


def requests_seen(address, **settings):
    """What the filter says of each of VECTORS, and then of a request that is none of them."""
    from scrapy.settings import Settings
    from scrapy.utils.request import fingerprint
    from seen.scrapy import SeenDupeFilter
    crawler = SimpleNamespace(
        settings=Settings({"SEEN_ADDRESS": address, **settings}),
        request_fingerprinter=SimpleNamespace(fingerprint=fingerprint))
    dupefilter = SeenDupeFilter.from_spider(SimpleNamespace(crawler=crawler))
    at_test_end(dupefilter.close, "finished")
    return [dupefilter.request_seen(request(each))
            for each in (*VECTORS, VECTORS[0]._replace(method="HEAD"))]
