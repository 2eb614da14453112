# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""Follows the pages that this spider has in hand through Scrapy, and decides how each has ended."""
from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.exceptions import IgnoreRequest, StopDownload
from twisted.python.failure import Failure

from ._frontier import Link, Outcome
from ._requests import credentials

# For a response that is too large, or a URL of an unknown kind. Versions of Scrapy differ in these.
PERMANENT_ERRORS = {"CancelledError", "DownloadCancelledError", "NotSupported",
                    "UnsupportedURLSchemeError"}


@dataclass(eq=False)
class Page:
    """A request, from its first try in this spider to its end."""
    key: bytes
    request: Request  # of the present try
    # A page that is not in the queue lives only in this process. After a kill, only a fetch of
    # its parent would find it again, so that parent does not end before it.
    parents: list[Page] = field(default_factory=list)
    unfinished: int = 1  # its own work, and each page that has it among its parents
    is_preliminary: bool = False  # a start page or a login, which comes before the frontier
    fallback: Link | None = None  # what to queue if this preliminary fails
    failure: tuple[Outcome, str | BaseException] | None = None
    result: Any = None  # of the download, while the spider works on it
    retry: Request | None = None  # the next try, which waits for the present try to finish
    links_made: Counter[bytes] = field(default_factory=Counter)  # by this try, with dont_filter
    values_passed: dict[int, object] = field(default_factory=dict)  # to its links, by their ids

    def __post_init__(self) -> None:
        self.own_credentials = credentials(self.request)
        for parent in self.parents:
            parent.unfinished += 1

    def fail(self, reason: str | BaseException) -> None:
        outcome = Outcome.GIVE_UP if self.request.meta.get("dont_retry") else Outcome.RETRY
        self.failure = self.failure or (outcome, reason)


class Pages:
    """The engine's Watcher. It calls `on_finish` when Scrapy has finished a page's last try."""

    def __init__(self, crawler: Any, on_finish: Callable[[Page], None]) -> None:
        self._on_finish = on_finish
        self._retried_statuses = set(map(int, crawler.settings.getlist("RETRY_HTTP_CODES")))
        self._ready: list[tuple[int, int, Page]] = []  # a heap, by priority and then by arrival
        self._arrivals = itertools.count()
        self._handed_out: dict[Request, Page] = {}
        self._downloaded: dict[int, Page] = {}  # those in the spider, by the id of their results
        self._parents: WeakKeyDictionary[Request, Page] = WeakKeyDictionary()  # of new links
        # The page that a middleware has answered with another request, such as a redirect. Scrapy
        # schedules that request and finishes the page at once, so there is never more than one.
        self.replaced: Page | None = None
        crawler.signals.connect(self._on_pipeline_error, signals.item_error)

    def count_ready(self) -> int:
        return len(self._ready)

    def make_ready(self, page: Page) -> None:
        heapq.heappush(self._ready, (-page.request.priority, next(self._arrivals), page))

    def hand_out(self) -> Request:
        page = heapq.heappop(self._ready)[2]
        if page.request in self._handed_out:  # the spider has yielded one object twice
            page.request = page.request.copy()
        page.request.meta.pop("download_latency", None)  # its presence is to show a download
        self._handed_out[page.request] = page
        return page.request

    def parent_of(self, link: Request) -> Page | None:
        """None for a start request, and for one that was given straight to the engine."""
        return self.replaced or self._parents.pop(link, None)

    def in_the_spider(self) -> list[Page]:
        return list(self._downloaded.values())

    def note_item_error(self, response: Any, error: BaseException) -> None:
        if (page := self._downloaded.get(id(response))) is not None:
            page.fail(error)

    def _on_pipeline_error(self, response: Any, failure: Any) -> None:
        self.note_item_error(response, failure.value)

    # ---- What the engine reports ----

    def downloaded(self, request: Request, result: Any) -> None:
        if (page := self._handed_out.get(request)) is None:
            return
        self._downloaded[id(result)], page.result = page, result
        if isinstance(result, Request):
            self.replaced = page
        elif isinstance(result, Failure):
            _note_download_error(page, result.value)
        elif result.status in self._retried_statuses:
            page.fail(f"HTTP {result.status}")

    def yielded(self, result: Any, link: Request) -> None:
        if (page := self._downloaded.get(id(result))) is not None:
            self._parents[link] = page

    def raised(self, request: Request, error: BaseException) -> None:
        if (page := self._handed_out.get(request)) is not None:
            page.fail(error)

    def finished(self, request: Request) -> None:
        if (page := self._handed_out.pop(request, None)) is None:
            return
        self._downloaded.pop(id(page.result), None)
        self.replaced = page.result = None
        page.links_made.clear()
        page.values_passed.clear()
        if page.retry is None:
            self._on_finish(page)
        else:
            page.request, page.retry, page.failure = page.retry, None, None
            self.make_ready(page)


def _note_download_error(page: Page, error: Any) -> None:
    """A page that the project has chosen to drop during or after its download counts as fetched."""
    was_refused = isinstance(error, IgnoreRequest) and "download_latency" not in page.request.meta
    if was_refused or type(error).__name__ in PERMANENT_ERRORS:
        page.failure = Outcome.GIVE_UP, error
    elif not isinstance(error, (IgnoreRequest, StopDownload)):
        page.fail(error)
