# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""Follows every link, and waits when it has none. The benchmark ends it."""
from collections.abc import Iterator
from typing import Any

from scrapy import Spider, signals
from scrapy.exceptions import DontCloseSpider


class Links(Spider):
    name = "links"

    def __init__(self, url: str) -> None:
        super().__init__(start_urls=[url])

    def _set_crawler(self, crawler: Any) -> None:
        super()._set_crawler(crawler)
        crawler.signals.connect(self.keep_waiting, signals.spider_idle)

    def parse(self, response: Any, **_: Any) -> Iterator[object]:
        yield {"url": response.url}
        yield from response.follow_all(css="a")

    def keep_waiting(self) -> None:
        raise DontCloseSpider
