# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""The scheduler. It decides how each request is queued, and tells the frontier how each page ends.

All of this runs in Scrapy's event loop, and none of it waits for the store.
"""
from __future__ import annotations

from collections import Counter
from dataclasses import is_dataclass
from hashlib import sha1
from typing import Any

from scrapy import Item, Request, Spider, signals
from scrapy.core.scheduler import BaseScheduler, Scheduler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.exceptions import DontCloseSpider
from twisted.internet.defer import Deferred

from .._errors import ArgumentError, Error
from .._work import Task
from . import _payload
from ._engine import Engine, is_trial_command
from ._feeds import Feeds
from ._frontier import UNFILTERED, End, Frontier, Link, Outcome, log, random_key
from ._history import LOGIN_MARK, History, old_spellings
from ._pages import Page, Pages
from ._preliminaries import Preliminaries
from ._requests import has_password, is_login, is_sitemap, is_start, remove_credentials

MOST_WANTED = 1000  # pages at once, where CONCURRENT_REQUESTS sets no limit


class SeenScheduler(BaseScheduler):
    """Keeps the frontier in the queue of the filter at SEEN_ADDRESS, and the history in the filter.

    If it cannot go on without losing pages, it closes the spider with the reason "seen_failed".
    """

    supports_skip_dupefilter_once = True

    def __init__(self, crawler: Any) -> None:
        settings = crawler.settings
        self._crawler, self._spider, self._stats = crawler, crawler.spider, crawler.stats
        self._history = History(settings, self._spider.name)
        self._concurrency = settings.getint("CONCURRENT_REQUESTS") or MOST_WANTED
        self._fingerprint = crawler.request_fingerprinter.fingerprint
        self._log_duplicate = RFPDupeFilter(debug=settings.getbool("DUPEFILTER_DEBUG"),
                                            fingerprinter=crawler.request_fingerprinter).log
        self._pages = Pages(crawler, self._finish)
        self._preliminaries = Preliminaries()
        self._in_memory: dict[bytes, Page] = {}  # the pages that cannot be stored, by their keys
        self._fetched_anew: set[bytes] = set()  # the keys of this run's start pages and sitemaps
        self._start_counts: Counter[bytes] = Counter()  # how often each start request has come
        self._has_warned_of_copies = self._has_failed = self._is_open = False
        self._opened: Deferred[None] = Deferred()
        self._closed: Deferred[None] = Deferred()

    # ---- What Scrapy calls ----

    @classmethod
    def from_crawler(cls, crawler: Any) -> Any:
        return Scheduler.from_crawler(crawler) if is_trial_command() else cls(crawler)

    def open(self, spider: Spider) -> Deferred[None]:
        settings = self._crawler.settings
        if settings.getpriority("DUPEFILTER_CLASS") and "SeenDupeFilter" not in str(
                settings["DUPEFILTER_CLASS"]):
            log.warning("SeenScheduler does not use DUPEFILTER_CLASS. To change which requests "
                        "count as the same, set REQUEST_FINGERPRINTER_CLASS")
        self._engine = Engine(self._crawler)
        if not self._engine.is_loop_running:
            self._history.open()  # older Scrapy gives an exit status only for so early a failure
        self._engine.watch(self._pages)
        self._feeds = Feeds(self._crawler, self._pages.note_item_error)
        if settings.getbool("SEEN_KEEP_WAITING"):
            self._crawler.signals.connect(self._keep_waiting, signals.spider_idle)
        self._frontier = Frontier(self._history, self, self._engine.call_from_thread)
        self._is_open = True
        return self._opened

    def close(self, reason: str) -> Deferred[None] | None:
        if not self._is_open:
            return None
        self._is_open = False
        if count := self._stats.get_value("seen/given_up"):
            log.warning("Pages given up: %d. `seen queue list` has the reasons", count)
        self._frontier.close()
        return self._closed

    def __len__(self) -> int:
        """The requests that wait in this process. The frontier's are counted by `seen queue`."""
        return self._pages.count_ready()

    def has_pending_requests(self) -> bool:
        """True too while another spider holds a page, since that may have links."""
        return self._is_open and (len(self) > 0 or not self._frontier.is_drained())

    def next_request(self) -> Request | None:
        if not self._is_open or self._has_failed:
            return None
        if len(self) > 0:
            self._stats.inc_value("scheduler/dequeued")
            return self._pages.hand_out()
        if not self._preliminaries.are_under_way(self._engine.has_start_requests()):
            # To take no more than can be downloaded now keeps the order of priorities.
            self._frontier.want(max(1, self._concurrency - self._engine.downloads()))
        return None

    def enqueue_request(self, request: Request) -> bool:
        """A duplicate is mostly found only later, and `answered` then reports it as dropped."""
        if not self._is_open:
            log.error("%s came after the scheduler had closed, and is not queued", request)
            return False
        is_filtered = not (request.meta.pop("skip_dupefilter_once", False) or request.dont_filter)
        fingerprint, parent = self._fingerprint(request), self._pages.parent_of(request)
        is_redirect = parent is not None and parent is self._pages.replaced
        if parent is not None:
            if (not is_filtered and (is_redirect or parent.failure) and parent.retry is None
                    and self._fingerprint(parent.request) == fingerprint):
                parent.retry = request  # by a middleware or an errback, as a part of the same task
                self._stats.inc_value("scheduler/enqueued")
                return True
            if (is_redirect and not parent.is_preliminary
                    and self._preliminaries.leads_to_login(request)):
                parent.fail("it was redirected to the login page")
            remove_credentials(request, parent.request, parent.own_credentials)
        if is_filtered and (fingerprint in self._in_memory or fingerprint in self._fetched_anew):
            self._log_duplicate(request, self._spider)
            return False
        self._queue(request, fingerprint if is_filtered else None, parent, is_redirect)
        return True

    def _keep_waiting(self) -> None:
        raise DontCloseSpider

    # ---- Queueing ----

    def _make_key(self, request: Request, payload: bytes | None, parent: Page | None) -> bytes:
        """Names the entry of a request with dont_filter, so that it is no duplicate of another.

        A page that is tried again makes the same keys again, so its links do not multiply. And all
        spiders make the same key for a start request, so those that start together share it.
        """
        if payload is not None and parent is not None:
            counts, origin = parent.links_made, parent.key + _payload.digest(payload)
        elif payload is not None and is_start(request):
            counts, origin = self._start_counts, _payload.digest(payload)
        else:
            return random_key()
        counts[origin] += 1
        return UNFILTERED + sha1(b"%d %b" % (counts[origin], origin)).digest()[:14]

    def _queue(self, request: Request, fingerprint: bytes | None, parent: Page | None,
               is_redirect: bool) -> None:
        """`fingerprint` is None for a request with dont_filter."""
        payload, why_not = None, ""
        try:
            payload = _payload.encode(request, self._spider)
        except ValueError as error:
            why_not = str(error)
        is_filtered = fingerprint is not None
        key = self._make_key(request, payload, parent) if fingerprint is None else fingerprint
        is_preliminary = self._preliminaries.admit(request, parent, is_redirect)
        is_fetched_anew = is_preliminary or is_start(request) or is_sitemap(request, is_redirect)
        if is_fetched_anew and is_filtered:
            self._fetched_anew.add(key)
        if is_preliminary:
            self._keep_as_preliminary(request, key, payload, parent)
            return
        if payload is None:
            self._report_unstorable(request, why_not)
            # A request that was given straight to the engine may be from any running callback.
            parents = [parent] if parent else self._pages.in_the_spider()
            self._in_memory[key] = Page(key, request, parents)
        elif parent is not None:
            self._warn_of_copies(request, parent)
        is_forced = is_fetched_anew or not is_filtered
        names = [] if is_forced else self._history.old_fingerprints
        self._frontier.offer(Link(key, payload, request, is_forced,
                                  is_due_now=is_fetched_anew and (is_filtered or parent is None),
                                  old_spellings=old_spellings(request, key, names)))

    def _keep_as_preliminary(self, request: Request, key: bytes, payload: bytes | None,
                             parent: Page | None) -> None:
        page = Page(key, request, [parent] if parent else [], is_preliminary=True)
        if has_password(request) and (parent is None or parent.is_preliminary):
            self._frontier.end(End(LOGIN_MARK, Outcome.RECORD))  # every run will send it
        if payload is not None and not is_login(request):  # a password must not be stored
            page.fallback = Link(key, payload, request, is_forced=True, is_due_now=True)
        self._frontier.count_unqueued(+1)
        self._stats.inc_value("scheduler/enqueued")
        self._pages.make_ready(page)

    def _report_unstorable(self, request: Request, cause: str) -> None:
        if not self._stats.get_value("scheduler/unserializable"):
            log.warning("%s cannot be stored, because %s. Such requests are fetched by this spider "
                        "alone, and the page that made them stays unfinished until then. No more "
                        "of them are logged", request, cause)
        self._stats.inc_value("scheduler/unserializable")

    def _warn_of_copies(self, link: Request, parent: Page) -> None:
        for name, value in (*link.meta.items(), *link.cb_kwargs.items()):
            if isinstance(value, (dict, Item)) or is_dataclass(value):
                if id(value) in parent.values_passed and not self._has_warned_of_copies:
                    self._has_warned_of_copies = True
                    log.warning("Several links of %s carry the same %r. Each gets a copy, so no "
                                "callback sees what another adds to it", parent.request, name)
                parent.values_passed[id(value)] = value

    # ---- Ending ----

    def _finish(self, page: Page) -> None:
        """A page that does not end here stays in hand, and is put back when the spider closes."""
        if self._engine.is_cancelling():
            return
        try:
            self._feeds.flush()
            if page.is_preliminary:
                self._preliminaries.finish(page)
        except Error as error:
            self.failed(error)
            return
        self._release([page])

    def _release(self, pages: list[Page]) -> None:
        """Notes that each waits for one thing less, and ends those that wait for nothing more."""
        while pages:
            page = pages.pop()
            page.unfinished -= 1
            if page.unfinished == 0:
                self._end(page)
                pages += page.parents

    def _end(self, page: Page) -> None:
        self._in_memory.pop(page.key, None)
        success = Outcome.REMOVE if page.key.startswith(UNFILTERED) else Outcome.RECORD
        outcome, reason = page.failure or (success, "")
        if outcome is Outcome.GIVE_UP:
            self._stats.inc_value("seen/given_up")
        elif outcome is Outcome.RETRY:
            self._stats.inc_value("seen/failed")
            if page.fallback is not None:
                self._frontier.offer(page.fallback)
            else:
                self._fetched_anew.discard(page.key)
                for parent in page.parents:
                    parent.fail(reason)
        self._frontier.end(End(page.key, outcome, reason))
        if page.is_preliminary:
            self._frontier.count_unqueued(-1)

    # ---- What the frontier reports ----

    def opened(self, error: Exception | None) -> None:
        if error is None:
            self._preliminaries.expects_login |= self._history.has_login
            self._opened.callback(None)
        else:
            self._is_open = False
            self._opened.errback(error)

    def answered(self, links: list[Link], are_new: list[bool]) -> None:
        if count := sum(are_new):
            self._stats.inc_value("scheduler/enqueued", count)
        for link, is_new in zip(links, are_new):
            if not is_new:
                self._log_duplicate(link.request, self._spider)
                self._crawler.signals.send_catch_log(signals.request_dropped, request=link.request,
                                                     spider=self._spider)
            if link.payload is None and (page := self._in_memory.get(link.key)) is not None:
                if is_new:
                    self._pages.make_ready(page)
                    self.wake()
                else:
                    self._release(self._in_memory.pop(link.key).parents)

    def took(self, tasks: list[Task]) -> None:
        for task in tasks:
            try:
                request = _payload.decode(task.payload, self._spider)
            except _payload.OtherSpiderError as other:
                self.failed(ArgumentError(
                    f"its frontier has requests of the spider {str(other)!r}. Give each spider its "
                    "own filter, by putting %(name)s in SEEN_ADDRESS"))
            except Exception as error:
                log.error("A stored request cannot be read, and is tried again later: %r. `seen "
                          "queue list` shows it", error)
                self._stats.inc_value("seen/failed")
                self._frontier.end(End(task.item, Outcome.RETRY, error))
            else:
                if task.attempt > 1 and self._crawler.settings.getbool("HTTPCACHE_ENABLED"):
                    request.meta["dont_cache"] = True  # the cache has the response that failed
                self._pages.make_ready(Page(task.item, request))
        self.wake()

    def wake(self) -> None:
        if self._is_open:
            self._engine.wake()

    def failed(self, error: Exception) -> None:
        if self._has_failed:
            return
        self._has_failed = True
        log.error("seen failed: %s. The unfinished pages are fetched by a later run", error,
                  exc_info=None if isinstance(error, Error) else error)
        if self._is_open:
            self._engine.close_for_error("seen_failed")

    def closed(self) -> None:
        self._closed.callback(None)
