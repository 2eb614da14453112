# Scrapy comes without type hints.
# mypy: allow-subclassing-any, disable-error-code="import"
"""A Scrapy duplicate filter that spiders on many hosts share.

Make the filter once, with `seen create`. Then, in settings.py:

    DUPEFILTER_CLASS = "seen.scrapy.SeenDupeFilter"
    SEEN_ADDRESS = "redis://host#myspider"
    SEEN_OPTIONS = {"retry_for": 30}    # optional: the arguments of seen.open
    SEEN_OLD_FINGERPRINTS = ["scrapy-redis-0.8"]    # optional: any of OLD_FINGERPRINTS

A request counts as seen once it is scheduled, and stays so after the spider ends. It is recorded
as the raw bytes of Scrapy's fingerprint. A history that came from elsewhere spells it otherwise,
so it is first looked up in each of SEEN_OLD_FINGERPRINTS. Each look-up can be a false positive:
name only those that you have.
"""
from __future__ import annotations

import json
from hashlib import sha1
from typing import TYPE_CHECKING

from scrapy.dupefilters import BaseDupeFilter
from w3lib.url import canonicalize_url

import seen

if TYPE_CHECKING:
    from scrapy import Request, Spider
    from scrapy.crawler import Crawler

__all__ = ["SeenDupeFilter", "OLD_FINGERPRINTS"]

OLD_FINGERPRINTS = ["scrapy", "scrapy-redis-0.7", "scrapy-redis-0.8"]


def _old_spellings(request: Request, fingerprint: bytes) -> dict[str, str]:
    """All are in hex, and Scrapy-Redis ignores Scrapy's fingerprinter."""
    url = canonicalize_url(request.url)
    joined = (request.method + url).encode() + request.body
    fields = json.dumps({"body": request.body.hex(), "method": request.method, "url": url})
    return dict(zip(OLD_FINGERPRINTS, [
        fingerprint.hex(), sha1(joined).hexdigest(), sha1(fields.encode()).hexdigest()]))


class SeenDupeFilter(BaseDupeFilter):
    """If the filter fails, it closes the spider with the reason "seen_failed".

    Scrapy needs each answer at once, so a wait for the store blocks the reactor. That is on
    purpose: the alternative is to drop requests. The default wait, of two minutes, is within
    Scrapy's DOWNLOAD_TIMEOUT.
    """

    def __init__(self, crawler: Crawler) -> None:
        settings = crawler.settings
        if not settings["SEEN_ADDRESS"]:
            raise ValueError("set SEEN_ADDRESS to a filter's address, such as redis://host#spider")
        self._old = settings.getlist("SEEN_OLD_FINGERPRINTS")
        if not set(self._old) <= set(OLD_FINGERPRINTS):
            raise ValueError(f"SEEN_OLD_FINGERPRINTS takes {OLD_FINGERPRINTS}, not {self._old}")
        self._crawler = crawler
        self._failure: str | None = None
        self._filter = seen.open(settings["SEEN_ADDRESS"], **settings.getdict("SEEN_OPTIONS"))

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> SeenDupeFilter:
        return cls(crawler)

    @classmethod
    def from_spider(cls, spider: Spider) -> SeenDupeFilter:
        """How the scheduler of Scrapy-Redis makes it."""
        return cls(spider.crawler)

    def clear(self) -> None:
        """That scheduler calls this when it flushes its queue. The history is kept."""

    def _is_in_old_history(self, request: Request, fingerprint: bytes) -> bool:
        if not self._old:
            return False
        spellings = _old_spellings(request, fingerprint)
        return any(self._filter.contains_many({spellings[name] for name in self._old}))

    def request_seen(self, request: Request) -> bool:
        """Records the request, and says whether any spider has scheduled it before."""
        crawler = self._crawler
        fingerprint = crawler.request_fingerprinter.fingerprint(request)
        if self._failure is None:  # or else each request of a closing spider would wait again
            try:
                return (self._is_in_old_history(request, fingerprint)
                        or not self._filter.add(fingerprint))
            except seen.Error as error:
                # Scrapy would only log an exception and go on, dropping every request that follows.
                self._failure = str(error)
                crawler.engine.close_spider(crawler.spider, "seen_failed")
        crawler.spider.logger.error("seen failed at %s: %s", request.url, self._failure)
        return True

    def log(self, request: Request, spider: Spider) -> None:
        self._crawler.stats.inc_value("dupefilter/filtered")

    def close(self, reason: str) -> None:
        self._filter.close()
