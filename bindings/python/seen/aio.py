"""seen for asyncio. Calls on single items that are made at the same time share a batch.

    async with seen.aio.open("redis://host#crawl") as crawl:
        if await crawl.add(infohash):
            ...

A filter belongs to one event loop. If an add is cancelled after it has won its item, the next add
of that item is told True. A cancelled claim or take is handed back.
"""
from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

from . import _filter, _values, _work
from ._calls import FIRST_PAUSE, LONGEST_PAUSE, Claim, Take, item_call
from ._gather import Gatherer, Runner, in_thread
from ._info import Info, QueueEntry, QueueInfo, QueuePolicy
from ._values import (ADD, CHECK, DONE, EXTEND, FAIL, FORGET, OFFER, PUT_BACK, Batch, Duration,
                      Item, Order, Reason, States, Terms, milliseconds, several)

__all__ = ["open", "Filter", "Lease", "Task"]

_P = ParamSpec("_P")
_T = TypeVar("_T", bound=AbstractAsyncContextManager[Any])


class _Opening(Generic[_T]):
    """For `await`, or for `async with`."""

    def __init__(self, make: Callable[[], Coroutine[Any, Any, _T]]) -> None:
        self._make = make

    def __await__(self) -> Generator[Any, None, _T]:
        return self._make().__await__()

    async def __aenter__(self) -> _T:
        self._made = await self._make()
        await self._made.__aenter__()
        return self._made

    async def __aexit__(self, *error: Any) -> None:
        await self._made.__aexit__(*error)

    def __bool__(self) -> NoReturn:
        raise TypeError("this needs 'await' or 'async with'")


class Lease(_work.BaseLease):
    """As `seen.Lease`, for `async with`."""

    def __init__(self, claim: Claim, granted: bool, cooldown_ms: int, runner: Runner) -> None:
        super().__init__(claim, granted, cooldown_ms)
        self._complete = runner.complete

    async def extend(self) -> bool:
        """Renews the lease. False if it has passed to another worker, or has been ended."""
        return self._open and (await self._complete(self._extending()))[0]

    async def done(self) -> bool:
        """Records the item. True if you were the first to; a false lease records nothing."""
        return self._granted and (await self._complete(self._recording()))[0]

    async def release(self) -> bool:
        """Hands the item back, to be claimed after the cooldown. True if it was still yours."""
        return self._granted and (await self._complete(self._releasing()))[0]

    async def __aenter__(self) -> Lease:
        if self._open:
            self._start_renewing()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._open:
            await self._complete(self._ending(kind))


class Task(_work.BaseTask):
    """As `seen.Task`, for `async with`. A cancellation puts it back."""

    def __init__(self, crawl: Filter, take: Take, row: _values.Row) -> None:
        super().__init__(take, row)
        self._crawl = crawl
        self._decided = False  # an end was asked for, though it may have failed or been cancelled

    async def _ask(self, verb: int, terms: Terms | None = None) -> bool:
        self._decided |= verb != EXTEND
        batch = self._batch(verb, terms)
        answer = await self._crawl._gatherer.ask(verb, self.item, batch.tokens or b"", batch.terms)
        self._open &= verb == EXTEND
        return answer

    async def done(self) -> bool:
        """Records the item and removes its entry. True if the item was not yet seen."""
        return await self._ask(DONE)

    async def fail(self, reason: Reason | None = None, *,
                   retry_after: Duration | None = None) -> bool:
        """Counts the attempt, so that the entry backs off. True if the task was still yours."""
        return await self._ask(FAIL, self._failure_terms(reason, retry_after))

    async def give_up(self, reason: Reason | None = None) -> bool:
        """As `fail`, but the entry gets no further attempt."""
        return await self._ask(FAIL, self._failure_terms(reason, give_up=True))

    async def put_back(self) -> bool:
        """Makes the entry due at once, and counts no attempt. True if the task was still yours."""
        return await self._ask(PUT_BACK)

    async def extend(self) -> bool:
        """Renews the lease. True if the task was still yours."""
        try:
            return await self._ask(EXTEND)
        finally:
            self._note_extended()

    async def __aenter__(self) -> Task:
        if self._open:
            self._start_renewing()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None,
                        _: object) -> None:
        verb, terms = self._ending(error)
        if not self._open or self._decided and verb != PUT_BACK:
            return
        if _work.is_urgent(kind):
            await self._crawl._complete(self._handing_back(verb, terms))
        else:
            await self._ask(verb, terms)


class Filter:
    """An open filter, from `seen.aio.open`. Each call is as that of `seen.Filter`."""

    def __init__(self, blocking: _filter.Filter) -> None:
        self._blocking, self._source = blocking, blocking._source
        self._runner = Runner()
        self._complete = self._runner.complete
        self._gatherer = Gatherer(self._source, self._runner)

    async def _ask_many(self, verb: int, items: Iterable[Item]) -> list[bool]:
        return await self._complete(item_call(self._source, Batch(verb, several(items))),
                                    self._gatherer.wait_for_cancelled_adds)

    async def add(self, item: Item) -> bool:
        """Records the item. True if it is new, which only one of all the workers is told."""
        return await self._gatherer.ask(ADD, item)

    async def add_many(self, items: Iterable[Item]) -> list[bool]:
        """As `add` of each in turn, in one batch."""
        return await self._ask_many(ADD, items)

    async def contains(self, item: Item) -> bool:
        """Whether the item has been seen, or is a false positive."""
        return await self._gatherer.ask(CHECK, item)

    def __contains__(self, item: object) -> NoReturn:
        raise TypeError("'in' cannot wait: use 'await filter.contains(item)'")

    async def contains_many(self, items: Iterable[Item]) -> list[bool]:
        """As `contains` of each, in one batch."""
        return await self._ask_many(CHECK, items)

    async def forget(self, item: Item) -> bool:
        """Makes the item new again for every worker, in a mirrored filter. True if it was seen."""
        return await self._gatherer.ask(FORGET, item)

    async def forget_many(self, items: Iterable[Item]) -> list[bool]:
        """As `forget` of each, in one batch."""
        return await self._ask_many(FORGET, items)

    def claim(self, item: Item, *, lease: Duration = 300,
              cooldown: Duration = 0) -> _Opening[Lease]:
        """Leases an unseen item: `async with crawl.claim(url) as mine`, or `await` it."""
        async def make() -> Lease:
            cooldown_ms = milliseconds("cooldown", cooldown, zero=0)
            await self._runner.wait_for_abandoned()
            claim = Claim(self._source, item, milliseconds("lease", lease))
            return Lease(claim, (await self._complete(claim))[0], cooldown_ms, self._runner)
        return _Opening(make)

    async def set_queue_policy(self, *, order: Order | None = None,
                               max_waiting: float | None = None, attempts: int | None = None,
                               backoff: Duration | None = None,
                               lease: Duration | None = None) -> None:
        """Stores the options that you give with the queue, for every worker."""
        await self._complete(self._blocking._setting_policy(
            _values.policy_terms(order, max_waiting, attempts, backoff, lease)))

    async def queue_policy(self) -> QueuePolicy:
        """The policy that is stored with the queue now."""
        return await self._complete(self._blocking._reading_policy())

    async def offer(self, item: Item, payload: Item | None = None, *, priority: int = 0,
                    delay: Duration = 0, force: bool = False,
                    max_waiting: float | None = None) -> bool:
        """Queues an unseen item. True if it had no entry. Only equal options share a batch."""
        return await self._gatherer.ask(OFFER, item, item if payload is None else payload,
                                        _values.offer_terms(priority, delay, force, max_waiting))

    async def offer_many(self, items: Iterable[Item], payloads: Iterable[Item] | None = None, *,
                         priority: int = 0, delay: Duration = 0, force: bool = False,
                         max_waiting: float | None = None) -> list[bool]:
        """As `offer` of each in turn, in one batch."""
        return await self._complete(self._blocking._offering(
            items, payloads, _values.offer_terms(priority, delay, force, max_waiting)))

    async def take(self, most: int = 1, *, attempts: int | None = None,
                   backoff: Duration | None = None, lease: Duration | None = None) -> list[Task]:
        """Takes up to `most` entries that are due, and never waits for one."""
        call = self._blocking._taking(most, attempts, backoff, lease)
        return [Task(self, call, row) for row in await self._complete(call)]

    async def tasks(self, *, drain: bool = False, attempts: int | None = None,
                    backoff: Duration | None = None,
                    lease: Duration | None = None) -> AsyncIterator[Task]:
        """For `async for`: takes one task after another, and waits while none is due."""
        pause = FIRST_PAUSE
        while True:
            if found := await self.take(attempts=attempts, backoff=backoff, lease=lease):
                found[0]._start_renewing()
                try:
                    yield found[0]
                finally:
                    found[0]._stop_renewing()
                pause = FIRST_PAUSE
            elif drain and await self._complete(self._blocking._asking_if_drained()):
                return
            else:
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)

    async def list_entries(self, items: Iterable[Item] | None = None, *,
                           state: States | None = None,
                           limit: int | None = None) -> list[QueueEntry]:
        """The queue's entries, or those of some items or states, up to `limit`."""
        return await self._complete(self._blocking._listing(items, state, limit))

    async def retry_entries(self, items: Iterable[Item] | None = None, *,
                            state: States | None = None) -> int:
        """Makes the given-up entries due now, or the chosen given-up and delayed ones."""
        return await self._complete(self._blocking._retrying(items, state))

    async def remove_entries(self, items: Iterable[Item] | None = None, *,
                             state: States | None = None) -> int:
        """Deletes entries without recording their items, and returns their number."""
        return await self._complete(self._blocking._removing(items, state))

    async def empty_queue(self) -> int:
        """Removes every entry but the unrecorded, and returns their number."""
        return await self._complete(self._blocking._emptying())

    async def info(self) -> Info:
        """The filter's parameters and counts."""
        return await self._complete(self._blocking._inspecting())

    async def queue_info(self) -> QueueInfo:
        """The counts and the totals of the filter's queue."""
        return await self._complete(self._blocking._inspecting_queue())

    async def close(self) -> None:
        """Answers the calls that have been made, and frees the connections.

        Those that are waiting for the store raise UnavailableError.
        """
        self._source.outage.closing.set()
        await self._gatherer.wait_for_all()
        await self._runner.wait_for_all()
        await in_thread(self._blocking.close)

    async def __aenter__(self) -> Filter:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<seen.aio.Filter {self._source.name!r}>"


def _with_arguments_of(blocking: Callable[_P, _filter.Filter]) -> Callable[_P, _Opening[Filter]]:
    def open(*arguments: _P.args, **options: _P.kwargs) -> _Opening[Filter]:
        """As `seen.open`, for `async with` or `await`."""
        async def make() -> Filter:
            crawl = Filter(inspect.unwrap(blocking)(*arguments, **options))
            await crawl._complete(crawl._blocking._connecting())
            return crawl
        return _Opening(make)
    return open


open = _with_arguments_of(_filter.open)
