# Debian's Scrapy has only some type hints.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="import"
"""The thread that talks to the store, so that Scrapy's event loop never waits for it.

The scheduler hands over links and the ends of pages, and says how many pages it wants. In each
round the thread offers all the links, then ends the pages, and then takes new ones. That order is
what loses no page: a page's links are handed over before its end, and so are stored before it.
"""
from __future__ import annotations

import enum
import logging
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from math import inf
from time import monotonic
from typing import NamedTuple, Protocol, TypeVar

from scrapy import Request

from .. import _threads
from .._calls import FIRST_PAUSE, LONGEST_PAUSE, Call, item_call
from .._errors import Error
from .._filter import Filter
from .._info import QueueInfo
from .._values import CHECK, DONE, FAIL, FORCE, IF_ABSENT, NO_BOUND, PUT_BACK, Batch, Item, Terms
from .._work import Task, ending_together
from ._history import History

T = TypeVar("T")

log = logging.getLogger("seen.scrapy")

UNBOUNDED = Terms(max_waiting=NO_BOUND)  # spiders are the only workers, so none may wait for room
# A request with dont_filter has no fingerprint for its key, but this and 14 other bytes.
UNFILTERED = b"again:"
NO_REQUEST = b"none"  # the payload of an entry that has nothing to fetch
# A spider waits for a page that has failed fewer times than this, and leaves others to a later run.
AWAITED_ATTEMPTS = 5
LISTED_AT_MOST = 10_000  # of the delayed entries, which come in the order of their times
FIRST_REMINDER, REMINDER = 3.0, 60.0  # seconds until the log says what an idle spider waits for


def random_key() -> bytes:
    return UNFILTERED + os.urandom(14)


class Link(NamedTuple):
    """A request to queue, unless it is a duplicate."""
    key: bytes
    payload: bytes | None  # None if it cannot be stored: it is then only looked up
    request: Request
    is_forced: bool  # the history does not count
    is_due_now: bool  # even if it has an entry that has failed
    old_spellings: Sequence[str] = ()


class Outcome(enum.Enum):
    RECORD = enum.auto()
    REMOVE = enum.auto()  # it was fetched, but does not belong in the history
    RETRY = enum.auto()
    GIVE_UP = enum.auto()


class End(NamedTuple):
    key: bytes
    outcome: Outcome
    reason: str | BaseException = ""


class Listener(Protocol):
    """These are called in Scrapy's event loop."""

    def opened(self, error: Exception | None) -> None: ...

    def answered(self, links: list[Link], are_new: list[bool]) -> None: ...

    def took(self, tasks: list[Task]) -> None: ...

    def wake(self) -> None:
        """The frontier has become drained."""

    def failed(self, error: Exception) -> None:
        """The frontier stores nothing more, and waits to be closed."""

    def closed(self) -> None: ...


class Frontier:
    """`post(function, *arguments)` makes that call in Scrapy's event loop, from any thread."""

    _crawl: Filter

    def __init__(self, history: History, listener: Listener, post: Callable[..., None]) -> None:
        self._history, self._listener, self._post = history, listener, post
        self._has_news, self._closing = threading.Event(), threading.Event()
        self._lock = threading.Lock()  # guards the next six
        self._links: list[Link] = []
        self._ends: list[End] = []
        self._handed_over = 0  # links and ends
        self._unqueued = 0  # pages in hand that have no entry, such as start pages
        self._wanted = 0
        self._is_delivering = False  # tasks are on their way to the scheduler
        # How many had been handed over when the thread last found nothing left to do, or else None.
        # Only the event loop uses it.
        self._count_when_drained: int | None = None
        # Only the thread uses the rest.
        # The pages that were given up before this run. A link may queue each of them once more.
        self._given_up_before: set[bytes] = set()
        self._tasks: dict[bytes, Task] = {}
        self._placeholder: bytes | None = None
        self._remind_at = inf
        # The queue's numbers at the last listing, and the delayed pages then worth waiting for.
        self._awaited: tuple[tuple[int, ...], int] = (), 0
        _threads.start("seen-frontier", self._run, self.close)

    # ---- For the scheduler. None of these blocks ----

    def offer(self, link: Link) -> None:
        """The thread is not woken, so that a page's links make one batch."""
        with self._lock:
            self._links.append(link)
            self._handed_over += 1

    def end(self, end: End) -> None:
        with self._lock:
            self._ends.append(end)
            self._handed_over += 1
        self._has_news.set()

    def count_unqueued(self, change: int) -> None:
        """Counts the pages in hand that no entry stands for. While there are any, the queue has a
        placeholder, so that other spiders wait for their links."""
        with self._lock:
            self._unqueued += change
        self._has_news.set()

    def want(self, count: int) -> None:
        with self._lock:
            if self._is_delivering:
                return
            has_news = not self._wanted or self._links
            self._wanted = count
        if has_news:
            self._has_news.set()

    def is_drained(self) -> bool:
        """Whether the crawl was over at the last look, and nothing has been handed over since."""
        return self._count_when_drained == self._handed_over

    def close(self) -> None:
        """Stores what was handed over, if the store is there, and puts the other tasks back."""
        self._closing.set()
        self._has_news.set()

    def _deliver(self, tasks: list[Task]) -> None:
        with self._lock:
            self._is_delivering = False
        self._count_when_drained = None
        self._listener.took(tasks)

    def _note_drained(self, count: int | None) -> None:
        before, self._count_when_drained = self._count_when_drained, count
        if count not in (None, before):
            self._listener.wake()

    # ---- The thread ----

    def _run(self) -> None:
        try:
            self._crawl = self._history.open()
        except Exception as error:
            self._post(self._listener.opened, error)
            return
        self._post(self._listener.opened, None)
        try:
            self._begin()
            self._work_until_closed()
            self._report_what_is_left()
        except Exception as error:
            self._post(self._listener.failed, error)
            self._closing.wait()
        finally:
            with suppress(Error):  # the leases then run out
                self._end_tasks(self._tasks.values(), PUT_BACK)
                self._hold_place(False)
            self._crawl.close()
            self._post(self._listener.closed)

    def _begin(self) -> None:
        queue = self._ask(self._crawl._inspecting_queue())
        log.info("%r has %d pages in its history, which are not fetched again, and %d in its "
                 "frontier", self._crawl._source.name, self._ask(self._crawl._inspecting()).items,
                 queue.waiting + queue.delayed + queue.running)
        if names := self._history.old_fingerprints:
            log.info("The history may come from elsewhere, so requests are also looked up as %s",
                     " and ".join(names))
        if queue.given_up:
            self._given_up_before = {
                entry.item for entry in self._ask(self._crawl._listing(None, "given_up", None))}

    def _work_until_closed(self) -> None:
        pause = FIRST_PAUSE
        while True:
            self._has_news.wait(pause)
            self._has_news.clear()
            is_last = self._closing.is_set()
            with self._lock:
                links, ends, handed_over = self._links, self._ends, self._handed_over
                self._links, self._ends = [], []
                has_unqueued = self._unqueued > 0 and not is_last
            if links:
                self._post(self._listener.answered, links, self._offer(links, ends))
            self._end_pages(ends)
            self._hold_place(has_unqueued)
            if is_last:
                return
            has_taken = self._wanted > 0 and self._take()
            if has_taken or self._tasks:
                self._remind_at = inf
            elif self._wanted:
                self._post(self._note_drained, handed_over if self._is_crawl_over() else None)
            pause = FIRST_PAUSE if links or ends or has_taken else min(2 * pause, LONGEST_PAUSE)

    def _ask(self, call: Call[T]) -> T:
        """Waits out an outage as any call does, but not once the spider is closing."""
        call.attempt()
        while (pause := call.next_pause()) is not None and not self._closing.wait(pause):
            call.attempt()
        return call.result()

    # ---- Offering ----

    def _offer(self, links: list[Link], ends: list[End]) -> list[bool]:
        """Returns whether each link is new."""
        known = self._find_in_history(links) | {
            end.key for end in ends if end.outcome is Outcome.RECORD}
        are_new = [link.is_forced or link.key not in known for link in links]
        batches = defaultdict(list)  # by their terms, since one call has one priority
        for i, link in enumerate(links):
            if are_new[i] and link.payload is not None:
                batches[self._terms_for(link)].append(i)
        failed_before = []
        for terms, indexes in batches.items():
            answers = self._ask(self._crawl._offering(
                [links[i].key for i in indexes], [links[i].payload or b"" for i in indexes], terms))
            for i, has_new_entry in zip(indexes, answers):
                are_new[i] = has_new_entry or links[i].is_forced
                if links[i].is_due_now and not has_new_entry:
                    failed_before.append(links[i].key)
        if failed_before:
            self._ask(self._crawl._retrying(failed_before, "delayed"))
        return are_new

    def _terms_for(self, link: Link) -> Terms:
        """As in Scrapy's own scheduler, a page's first request decides its callback and meta."""
        may_change_entry = link.is_due_now or link.key in self._given_up_before
        self._given_up_before.discard(link.key)
        return UNBOUNDED._replace(
            priority=max(-2**31, min(link.request.priority, 2**31 - 1)),
            flags=(FORCE if link.is_forced else 0) | (0 if may_change_entry else IF_ABSENT))

    def _find_in_history(self, links: list[Link]) -> set[bytes]:
        """Looks up what an offer does not: old spellings, and the links that are not offered."""
        asked: list[tuple[Item, bytes]] = []
        for link in links:
            asked += [(spelling, link.key) for spelling in link.old_spellings]
            if link.payload is None:
                asked.append((link.key, link.key))
        if not asked:
            return set()
        answers = self._ask(item_call(self._crawl._source,
                                      Batch(CHECK, tuple(item for item, _ in asked))))
        return {key for (_, key), is_seen in zip(asked, answers) if is_seen}

    # ---- Taking and ending ----

    def _take(self) -> bool:
        call = self._crawl._taking(self._wanted, None, None, None)
        fresh = []
        for row in self._ask(call):
            task = Task(call, row)
            # After an outage, the lease of a page that is still in hand may have run out.
            if (earlier := self._tasks.get(task.item)) is not None:
                earlier._end_renewing()
            elif task.payload == NO_REQUEST:
                self.end(End(task.item, Outcome.RECORD))
            else:
                fresh.append(task)
            self._tasks[task.item] = task
            task._start_renewing()
        if fresh:
            with self._lock:
                self._wanted, self._is_delivering = 0, True
            self._post(self._deliver, fresh)
        return bool(fresh)

    def _end_tasks(self, tasks: Iterable[Task], verb: int) -> None:
        if tasks := list(tasks):
            self._ask(ending_together(tasks, verb))
        for task in tasks:
            del self._tasks[task.item]

    def _end_pages(self, ends: list[End]) -> None:
        """A page that was only in this process has no task."""
        tasks = self._tasks
        recorded = {end.key for end in ends if end.outcome is Outcome.RECORD}
        self._record_without_tasks(tuple(recorded - tasks.keys()))
        self._end_tasks((tasks[key] for key in recorded & tasks.keys()), DONE)
        if removed := {end.key for end in ends if end.outcome is Outcome.REMOVE}:
            self._ask(self._crawl._removing(removed, None))
            # This finds no entries. It tells the library that the process holds the tasks no more.
            self._end_tasks((tasks[key] for key in removed & tasks.keys()), PUT_BACK)
        for end in ends:
            if end.outcome in (Outcome.RETRY, Outcome.GIVE_UP) and (task := tasks.get(end.key)):
                terms = task._failure_terms(end.reason, give_up=end.outcome is Outcome.GIVE_UP)
                self._ask(ending_together([task], FAIL, terms))
                del tasks[end.key]

    def _record_without_tasks(self, keys: tuple[bytes, ...]) -> None:
        """Offers the pages and ends them at once, where a plain add would do.

        That keeps the queue's total of pages done equal to the filter's count, which _history.py
        relies on. If a kill leaves such an entry behind, the spider that takes it ends it.
        """
        if keys:
            self._ask(self._crawl._offering(keys, [NO_REQUEST] * len(keys),
                                            UNBOUNDED._replace(flags=IF_ABSENT)))
            no_tokens = bytes(8 * len(keys))
            self._ask(item_call(self._crawl._source, Batch(DONE, keys, tokens=no_tokens)))

    # ---- The end of a crawl ----

    def _hold_place(self, is_needed: bool) -> None:
        """The placeholder is delayed by a lease, so that it comes due if this spider is killed."""
        if is_needed and self._placeholder is None:
            self._placeholder = random_key()
            lease = self._ask(self._crawl._reading_policy()).lease
            self._ask(self._crawl._offering([self._placeholder], [NO_REQUEST],
                                            UNBOUNDED._replace(delay_ms=round(1000 * lease))))
        elif self._placeholder is not None and not is_needed:
            self._ask(self._crawl._removing([self._placeholder], None))
            self._placeholder = None

    def _is_crawl_over(self) -> bool:
        """Whether no spider has a page in hand, and no page is waiting or is worth waiting for."""
        queue = self._ask(self._crawl._inspecting_queue())
        if queue.waiting or queue.running or self._count_awaited(queue):
            self._remind(queue)
            return False
        self._remind_at = inf
        # A Cluster's partitions are counted one by one, and a spider may have queued a link in one
        # and ended its page in another meanwhile.
        again = self._ask(self._crawl._inspecting_queue())
        return _changes(again) == _changes(queue)

    def _count_awaited(self, queue: QueueInfo) -> int:
        if queue.delayed and self._awaited[0] != _changes(queue):
            entries = self._ask(self._crawl._listing(None, "delayed", LISTED_AT_MOST))
            self._awaited = _changes(queue), sum(
                entry.attempts < AWAITED_ATTEMPTS for entry in entries)
        return queue.delayed and self._awaited[1]

    def _remind(self, queue: QueueInfo) -> None:
        now = monotonic()
        if now >= self._remind_at:
            log.info("Waiting for pages: %d held by other spiders, which may have been killed, and "
                     "%d that are not due yet", queue.running, queue.delayed)
            self._remind_at = now + REMINDER
        elif self._remind_at == inf:
            self._remind_at = now + FIRST_REMINDER

    def _report_what_is_left(self) -> None:
        self._end_tasks(self._tasks.values(), PUT_BACK)
        queue = self._ask(self._crawl._inspecting_queue())
        if queue.waiting or queue.delayed:
            log.log(logging.WARNING if queue.delayed else logging.INFO,
                    "Pages left for a later run: %d, of which %d have failed. `seen queue list` "
                    "shows them", queue.waiting + queue.delayed, queue.delayed)


def _changes(queue: QueueInfo) -> tuple[int, ...]:
    """Numbers of which at least one changes with any step of a crawl."""
    return queue.waiting, queue.delayed, queue.running, queue.offered, queue.done, queue.failed
