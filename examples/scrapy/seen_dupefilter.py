# Scrapy and redis-py come without type hints.
# mypy: allow-subclassing-any, disable-error-code="import"
"""A Scrapy duplicate filter that spiders on many hosts share, through `seen serve`.

In settings.py:

    DUPEFILTER_CLASS = "seen_dupefilter.SeenDupeFilter"
    SEEN_URL = "redis://127.0.0.1:6390"
    SEEN_KEY = "crawl"    # optional; the default is BOT_NAME:requests

A request counts as seen once it is scheduled, and stays so after the spider ends.
"""
from __future__ import annotations

from typing import TYPE_CHECKING

import redis
from scrapy.dupefilters import BaseDupeFilter

if TYPE_CHECKING:
    from scrapy import Request, Spider
    from scrapy.crawler import Crawler


class SeenDupeFilter(BaseDupeFilter):
    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not settings["SEEN_URL"]:
            raise ValueError("set SEEN_URL to the address of seen serve")
        self.crawler = crawler
        self.key = settings["SEEN_KEY"] or f"{settings['BOT_NAME']}:requests"
        self.client = redis.Redis.from_url(settings["SEEN_URL"], socket_timeout=30)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> SeenDupeFilter:
        return cls(crawler)

    def request_seen(self, request: Request) -> bool:
        fingerprint = self.crawler.request_fingerprinter.fingerprint(request)
        try:
            return not self.client.bf().add(self.key, fingerprint)
        except redis.RedisError as error:
            # Scrapy would only log an exception and go on, dropping every request that follows.
            self.crawler.spider.logger.error("seen failed at %s: %s", request.url, error)
            self.crawler.engine.close_spider(self.crawler.spider, "seen_failed")
            return True

    def log(self, request: Request, spider: Spider) -> None:
        self.crawler.stats.inc_value("dupefilter/filtered", spider=spider)

    def close(self, reason: str) -> None:
        self.client.connection_pool.disconnect()
