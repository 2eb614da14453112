# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""What a project gets if it names only a duplicate filter."""
from __future__ import annotations

from typing import Any

from scrapy import Request, Spider
from scrapy.core.scheduler import Scheduler
from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from twisted.internet.defer import Deferred

from .._errors import ArgumentError
from ._engine import Engine, is_trial_command
from ._frontier import log
from ._scheduler import SeenScheduler

USE_THE_SCHEDULER = 'set SCHEDULER = "seen.scrapy.SeenScheduler", and remove DUPEFILTER_CLASS'


class SeenDupeFilter(BaseDupeFilter):
    """Puts SeenScheduler in the place of Scrapy's own scheduler, and refuses to work under another.

    No duplicate filter can be safe by itself. It drops a link because some spider has scheduled it,
    and the page is lost if that spider never fetches it. Only a shared frontier prevents that.
    """

    def __init__(self, crawler: Any) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Any) -> Any:
        return RFPDupeFilter.from_crawler(crawler) if is_trial_command() else cls(crawler)

    @classmethod
    def from_spider(cls, spider: Spider) -> SeenDupeFilter:
        """How the scheduler of Scrapy-Redis makes a duplicate filter."""
        raise ArgumentError(f"the scheduler of Scrapy-Redis would lose pages: {USE_THE_SCHEDULER}")

    def open(self) -> Deferred[None]:
        engine = Engine(self._crawler)
        other = engine.scheduler
        if type(other) is not Scheduler:
            raise ArgumentError(f"{type(other).__name__} would lose pages: {USE_THE_SCHEDULER}")
        if other.has_pending_requests():
            raise ArgumentError("JOBDIR has requests that would be lost. Finish that job with the "
                                "settings and the release that began it, or delete the folder")
        other.close("replaced")
        log.info("SeenDupeFilter runs SeenScheduler in the place of Scrapy's own scheduler")
        scheduler = engine.scheduler = SeenScheduler(self._crawler)
        return scheduler.open(self._crawler.spider)

    def request_seen(self, request: Request) -> bool:
        """Only a scheduler that has never called `open` gets here."""
        raise ArgumentError(f"this scheduler would lose pages: {USE_THE_SCHEDULER}")
