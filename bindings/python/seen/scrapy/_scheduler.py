# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""The scheduler. It decides how each request is queued, and when its page is done or has failed.

All of this runs in Scrapy's event loop, and none of it waits for the store.
"""
from __future__ import annotations

import heapq
import itertools
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from hashlib import sha1
from typing import Any

from scrapy import Request, Spider, signals
from scrapy.core.scheduler import BaseScheduler, Scheduler
from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter
from scrapy.exceptions import DontCloseSpider, IgnoreRequest
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from .._errors import ArgumentError, Error
from .._work import Task
from . import _payload
from ._engine import Engine
from ._frontier import End, Frontier, Link, Outcome, log
from ._history import History, old_spellings

SITE_INDEX = re.compile(r"/(robots\.txt|[^/?]*sitemap[^/?]*\.xml(\.gz)?)(\?|$)", re.IGNORECASE)
# A request with dont_filter has no fingerprint for its key, but this and 14 other bytes.
UNFILTERED = b"again:"
MOST_WANTED = 1000  # pages at once, where CONCURRENT_REQUESTS sets no limit
USE_THE_SCHEDULER = 'set SCHEDULER = "seen.scrapy.SeenScheduler", and remove DUPEFILTER_CLASS'


@dataclass(eq=False)
class Page:
    """A request that is in this spider's hand, from its first try here to its end."""
    key: bytes
    request: Request  # of the present try
    is_stored: bool  # in the queue, and not only in this process
    own_credentials: set[str]
    result: Any = None  # of the download, while the spider works on it
    failure: End | None = None
    retry: Request | None = None  # the next try, which waits for the present try to finish
    # A page ends once its own work and that of its unstored links is finished. Those links have it
    # among their parents, since after a kill only a fetch of the parent would find them again.
    unfinished: int = 1
    parents: list[Page] = field(default_factory=list)


class SeenScheduler(BaseScheduler):
    """Keeps the frontier in the queue of the filter at SEEN_ADDRESS, and the history in the filter.

    If the store fails for good, it closes the spider with the reason "seen_failed".
    """

    supports_skip_dupefilter_once = True

    def __init__(self, crawler: Any) -> None:
        settings = crawler.settings
        self._crawler, self._spider = crawler, crawler.spider
        self._history = History(settings, self._spider.name)
        self._concurrency = settings.getint("CONCURRENT_REQUESTS") or MOST_WANTED
        self._retried_statuses = {int(code) for code in settings.getlist("RETRY_HTTP_CODES")}
        self._fingerprint = crawler.request_fingerprinter.fingerprint
        self._log_duplicate = RFPDupeFilter(debug=settings.getbool("DUPEFILTER_DEBUG"),
                                            fingerprinter=crawler.request_fingerprinter).log
        self._ready: list[tuple[int, int, Page]] = []  # a heap, by priority and then by arrival
        self._arrivals = itertools.count()
        self._handed_out: dict[Request, Page] = {}
        self._downloaded: dict[Request, Page] = {}  # those of them that the spider is working on
        self._replaced: Page | None = None  # while a redirect or a retry of it is being scheduled
        self._unstored: set[bytes] = set()
        self._forced: Counter[bytes] = Counter()  # this run's start pages and sitemaps
        self._drained_at: int | None = None
        self._has_failed = False
        self._opening: Deferred[None] = Deferred()
        self._closing: Deferred[None] = Deferred()
        self._frontier: Frontier | None = None

    # ---- What Scrapy calls ----

    @classmethod
    def from_crawler(cls, crawler: Any) -> SeenScheduler:
        return cls(crawler)

    def open(self, spider: Spider) -> Deferred[None]:
        settings = self._crawler.settings
        if settings.getpriority("DUPEFILTER_CLASS") and "SeenDupeFilter" not in str(
                settings["DUPEFILTER_CLASS"]):
            log.warning("SeenScheduler does not use DUPEFILTER_CLASS. To change which requests "
                        "count as the same, set REQUEST_FINGERPRINTER_CLASS")
        self._engine = Engine(self._crawler)
        if not self._engine.is_loop_running:
            self._history.open()  # older Scrapy gives an exit status only for so early a failure
        self._engine.watch(self)
        self._crawler.signals.connect(self._on_item_error, signals.item_error)
        if settings.getbool("SEEN_KEEP_WAITING"):
            self._crawler.signals.connect(self._keep_waiting, signals.spider_idle)
        self._frontier = Frontier(self._history, self, self._engine.call_from_thread)
        return self._opening

    def close(self, reason: str) -> Deferred[None] | None:
        if self._frontier is None:
            return None
        self._frontier.close()
        self._frontier = None
        return self._closing

    def __len__(self) -> int:
        """The requests that wait in this process. The frontier's are counted by `seen queue`."""
        return len(self._ready)

    def has_pending_requests(self) -> bool:
        """True too while another spider holds a page, since that may have links."""
        return self._frontier is not None and (
            bool(self._ready) or self._drained_at != self._frontier.handed_over)

    def next_request(self) -> Request | None:
        if self._frontier is None or self._has_failed:
            return None
        if not self._ready:
            # To take no more than can be downloaded now keeps the order of priorities.
            self._frontier.want(max(1, self._concurrency - self._engine.downloads()))
            return None
        page = heapq.heappop(self._ready)[2]
        self._handed_out[page.request] = page
        self._crawler.stats.inc_value("scheduler/dequeued")
        return page.request

    def enqueue_request(self, request: Request) -> bool:
        """A duplicate is mostly found only later, and `answered` then reports it as dropped."""
        if self._frontier is None:
            log.error("%s came after the scheduler had closed, and is not queued", request)
            return False
        is_filtered = not (request.meta.pop("skip_dupefilter_once", False) or request.dont_filter)
        key = self._fingerprint(request)
        if not is_filtered and self._keep_as_retry(request, key):
            self._crawler.stats.inc_value("scheduler/enqueued")
            return True
        is_forced = self._is_fetched_on_each_run(request)
        if is_filtered and (key in self._unstored or key in self._forced):
            self._log_duplicate(request, self._spider)
            return False
        if self._replaced is not None:
            _remove_credentials(request, keep=self._replaced.own_credentials)
        payload = self._encode(request)
        if not is_filtered:
            key = self._make_key(payload if is_forced else None)
        elif is_forced:
            self._forced[key] += 1
        is_forced |= not is_filtered
        names = [] if is_forced else self._history.old_fingerprints
        self._frontier.offer(Link(
            key, payload, max(-2**31, min(request.priority, 2**31 - 1)), is_forced,
            old_spellings(request, key, names) if names else [],
            request if payload is not None else self._keep_in_memory(request, key)))
        return True

    # ---- Queueing ----

    def _keep_as_retry(self, request: Request, fingerprint: bytes) -> bool:
        """A retry by a middleware or an errback stays here, as a part of the same task."""
        for page in self._downloaded.values():
            if ((page.failure or page is self._replaced) and page.retry is None
                    and self._fingerprint(page.request) == fingerprint):
                page.retry = request
                return True
        return False

    def _is_fetched_on_each_run(self, request: Request) -> bool:
        meta = request.meta
        # The depth tells a start request from a link that was given a copy of its meta.
        if meta.get("is_start_request") and not meta.get("depth"):
            return True
        urls = [request.url, *(meta.get("redirect_urls", ()) if self._replaced else ())]
        return (getattr(request.callback, "__name__", None) == "_parse_sitemap"
                or any(map(SITE_INDEX.search, urls)))

    def _make_key(self, payload: bytes | None) -> bytes:
        """Names the entry of a request with dont_filter, so that it is no duplicate of another.

        With a payload, every spider makes the same key. So spiders that start together share the
        entries of their start pages, and so does a run with the run that was stopped before it.
        """
        if payload is None:
            return UNFILTERED + os.urandom(14)
        digest = sha1(payload).digest()
        self._forced[digest] += 1
        return UNFILTERED + sha1(b"%d %b" % (self._forced[digest], digest)).digest()[:14]

    def _encode(self, request: Request) -> bytes | None:
        try:
            return _payload.encode(request, self._spider)
        except ValueError as error:
            stats = self._crawler.stats
            if not stats.get_value("scheduler/unserializable"):
                log.warning("%s cannot be stored, because %s. Such requests are fetched by this "
                            "spider alone, and the page that made them stays unfinished until "
                            "then. No more of them are logged", request, error)
            stats.inc_value("scheduler/unserializable")
            return None

    def _keep_in_memory(self, request: Request, key: bytes) -> Page:
        """Scrapy does not say whose callback made a request, so every running one may have."""
        parents = [self._replaced] if self._replaced else list(self._downloaded.values())
        for parent in parents:
            parent.unfinished += 1
        self._unstored.add(key)
        return Page(key, request, False, _credentials(request), parents=parents)

    def _make_ready(self, page: Page) -> None:
        heapq.heappush(self._ready, (-page.request.priority, next(self._arrivals), page))

    def _keep_waiting(self) -> None:
        raise DontCloseSpider

    # ---- What the engine reports ----

    def downloaded(self, request: Request, result: Any) -> None:
        if (page := self._handed_out.get(request)) is None:
            return
        self._downloaded[request] = page
        page.result = result
        if isinstance(result, Request):
            self._replaced = page
        elif not isinstance(result, Failure):
            if result.status in self._retried_statuses:
                self._note_failure(page, f"HTTP {result.status}")
        elif not isinstance(error := result.value, IgnoreRequest):
            self._note_failure(page, error or "the download failed")
        elif "download_latency" not in request.meta:
            # A middleware has refused it, as for robots.txt, so it was never fetched.
            page.failure = End(page.key, Outcome.GIVE_UP, error)

    def raised(self, request: Request, error: BaseException) -> None:
        if (page := self._downloaded.get(request)) is not None:
            self._note_failure(page, error)

    def _on_item_error(self, response: Any, failure: Any) -> None:
        for page in self._downloaded.values():
            if page.result is response:
                self._note_failure(page, failure.value)

    def _note_failure(self, page: Page, reason: str | BaseException) -> None:
        outcome = Outcome.GIVE_UP if page.request.meta.get("dont_retry") else Outcome.RETRY
        page.failure = page.failure or End(page.key, outcome, reason)

    def finished(self, request: Request) -> None:
        if (page := self._handed_out.pop(request, None)) is None:
            return
        del self._downloaded[request]
        self._replaced = page.result = None
        if page.retry is not None:
            page.request, page.retry, page.failure = page.retry, None, None
            self._make_ready(page)
            return
        try:
            self._engine.flush_feeds()
        except OSError as error:
            log.error("The items of %s could not be written: %s", request, error)
            self._note_failure(page, error)
        self._release(page)

    def _release(self, finished: Page) -> None:
        """Ends the page unless it has unstored links, and then the parents that waited for it."""
        pages = [finished]
        while pages:
            page = pages.pop()
            page.unfinished -= 1
            if page.unfinished == 0:
                self._end(page)
                pages += page.parents

    def _end(self, page: Page) -> None:
        failure = page.failure
        if not page.is_stored:
            self._unstored.discard(page.key)
        if failure is not None and failure.outcome is Outcome.RETRY:
            self._crawler.stats.inc_value("seen/failed")
            for parent in page.parents:
                self._note_failure(parent, failure.reason)
        elif failure is not None:
            self._crawler.stats.inc_value("seen/given_up")
        success = Outcome.REMOVE if page.key.startswith(UNFILTERED) else Outcome.RECORD
        if self._frontier is not None:
            self._frontier.end(failure or End(page.key, success))

    # ---- What the frontier reports ----

    def opened(self, error: Exception | None) -> None:
        if error is not None:
            self._frontier = None
            self._opening.errback(error)
            return
        if self._history.old_fingerprints:
            log.info("The history may come from elsewhere, so requests are also looked up as %s",
                     " and ".join(self._history.old_fingerprints))
        self._opening.callback(None)

    def answered(self, links: list[Link], are_new: list[bool]) -> None:
        if count := sum(are_new):
            self._crawler.stats.inc_value("scheduler/enqueued", count)
        for link, is_new in zip(links, are_new):
            page = link.context if link.payload is None else None
            if not is_new:
                request = page.request if page else link.context
                self._log_duplicate(request, self._spider)
                self._crawler.signals.send_catch_log(signals.request_dropped, request=request,
                                                     spider=self._spider)
            if page and is_new:
                self._make_ready(page)
            elif page:
                self._unstored.discard(page.key)
                for parent in page.parents:
                    self._release(parent)
        if self._ready:
            self._wake()

    def took(self, tasks: list[Task]) -> None:
        self._drained_at = None
        for task in tasks:
            try:
                request = _payload.decode(task.payload, self._spider)
            except _payload.OtherSpiderError as other:
                self.failed(ArgumentError(
                    f"its frontier has requests of the spider {str(other)!r}. Give each spider its "
                    "own filter, by putting %(name)s in SEEN_ADDRESS"))
            except Exception as error:
                log.error("A stored request cannot be read, and is tried again later: %r", error)
                self._crawler.stats.inc_value("seen/failed")
                if self._frontier is not None:
                    self._frontier.end(End(task.item, Outcome.RETRY, error))
            else:
                self._make_ready(Page(task.item, request, True, _credentials(request)))
        self._wake()

    def found_drained(self, is_drained: bool, handed_over: int) -> None:
        before, self._drained_at = self._drained_at, handed_over if is_drained else None
        if is_drained and self._drained_at != before:
            self._wake()

    def failed(self, error: Exception) -> None:
        if self._has_failed:
            return
        self._has_failed = True
        log.error("seen failed: %s. The unfinished pages are fetched by a later run", error,
                  exc_info=None if isinstance(error, Error) else error)
        if self._frontier is not None:
            self._engine.close_for_error("seen_failed")

    def closed(self) -> None:
        self._closing.callback(None)

    def _wake(self) -> None:
        if self._frontier is not None:
            self._engine.wake()


class SeenDupeFilter(BaseDupeFilter):
    """Puts SeenScheduler in the place of Scrapy's own scheduler, and refuses to work under another.

    No duplicate filter can be safe by itself. It drops a link because some spider has scheduled it,
    and the page is lost if that spider never fetches it. Only a shared frontier prevents that.
    """

    def __init__(self, crawler: Any) -> None:
        self._crawler = crawler

    @classmethod
    def from_crawler(cls, crawler: Any) -> SeenDupeFilter:
        return cls(crawler)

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


def _credentials(request: Request) -> set[str]:
    names = {name for name in ("Authorization", "Cookie") if name in request.headers}
    return names | {"proxy"} if "proxy" in request.meta else names


def _remove_credentials(redirect: Request, keep: set[str]) -> None:
    """Keeps what middlewares have added out of the store. They add it again before the download."""
    for name in _credentials(redirect) - keep:
        if name == "proxy":
            for key in ("proxy", "_auth_proxy", "_scheme_proxy"):
                redirect.meta.pop(key, None)
        redirect.headers.pop("Proxy-Authorization" if name == "proxy" else name, None)
