# Scrapy comes without type hints.
# mypy: allow-subclassing-any, disable-error-code="import"
"""Follows the links within one site, and yields each page that no earlier run has fetched.

    seen create links.seen
    scrapy runspider links_spider.py -a site=https://example.org/ -o pages.jsonl
"""
from collections.abc import Iterator
from urllib.parse import urlsplit

from scrapy import Request, Spider
from scrapy.http import TextResponse


class LinksSpider(Spider):
    name = "links"
    custom_settings = {
        "DUPEFILTER_CLASS": "seen.scrapy.SeenDupeFilter",
        "SEEN_ADDRESS": "links.seen",  # or redis://host#links, for spiders on many hosts
        "REQUEST_FINGERPRINTER_IMPLEMENTATION": "2.7",
        "TELNETCONSOLE_ENABLED": False,
    }

    def __init__(self, site: str) -> None:
        super().__init__(start_urls=[site])  # these are never filtered

    def parse(self, response: TextResponse) -> Iterator[object]:
        yield {"url": response.url}
        for link in response.css("a::attr(href)").getall():
            url = response.urljoin(link)
            if urlsplit(url).netloc == urlsplit(self.start_urls[0]).netloc:
                yield Request(url)
