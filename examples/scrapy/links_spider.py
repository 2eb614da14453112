# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""Follows the links within one site, and yields each page that no earlier run has fetched.

    scrapy runspider links_spider.py -a site=https://example.org/ -o pages.jsonl

Stop it, and the same command goes on where it was. Run it twice at once, and both share the work.
"""
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import LinkExtractor


class LinksSpider(Spider):
    name = "links"
    custom_settings = {
        "SCHEDULER": "seen.scrapy.SeenScheduler",
        "SEEN_ADDRESS": "links.seen",  # or redis://host#links, for spiders on many hosts
        "ROBOTSTXT_OBEY": True,
        "TELNETCONSOLE_ENABLED": False,
    }

    def __init__(self, site: str) -> None:
        super().__init__(start_urls=[site])  # fetched on each run

    def parse(self, response: Response, **_: Any) -> Iterator[object]:
        yield {"url": response.url}
        if isinstance(response, HtmlResponse):
            for link in LinkExtractor().extract_links(response):
                if urlsplit(link.url).netloc == urlsplit(response.url).netloc:
                    yield Request(link.url)
