# Scrapy comes without type hints.
# mypy: allow-subclassing-any, disable-error-code="import"
"""Follows the links within one site, and yields each page that no earlier run has fetched.

    seen serve filters/ &
    scrapy runspider links_spider.py -a start=https://example.org/ -o pages.jsonl
"""
from collections.abc import Iterator
from urllib.parse import urlsplit

from scrapy import Request, Spider
from scrapy.http import TextResponse


class LinksSpider(Spider):
    name = "links"
    start: str
    custom_settings = {
        "DUPEFILTER_CLASS": "seen_dupefilter.SeenDupeFilter",
        "SEEN_URL": "redis://127.0.0.1:6390",
        "REQUEST_FINGERPRINTER_IMPLEMENTATION": "2.7",
        "TELNETCONSOLE_ENABLED": False,
    }

    def start_requests(self) -> Iterator[Request]:
        yield Request(self.start, self.follow_links, dont_filter=True)

    def follow_links(self, response: TextResponse) -> Iterator[object]:
        yield {"url": response.url}
        for link in response.css("a::attr(href)").getall():
            url = response.urljoin(link)
            if urlsplit(url).netloc == urlsplit(self.start).netloc:
                yield Request(url, self.follow_links)
