"""seen for asyncio. Calls on single items that are made at the same time share a batch.

    async with seen.aio.open("redis://host#crawl") as crawl:
        if await crawl.add(infohash):
            ...

A filter belongs to one event loop. An add cannot be taken back: if one is cancelled too late, and
its item was new, the logger "seen" names the item. A cancelled claim or take is handed back.
"""
from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

from . import _filter, _values, _work
from ._gather import Errands, Gatherer, as_bytes, report_cancelled
from ._info import Info, QueueInfo
from ._values import ADD, CHECK, DONE, EXTEND, FAIL, OFFER, PUT_BACK, Duration, Item, several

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
        return self._made

    async def __aexit__(self, *error: Any) -> None:
        await self._made.__aexit__(*error)

    def __bool__(self) -> NoReturn:
        raise TypeError("this needs 'await' or 'async with'")


class Lease:
    """As `seen.Lease`, for `async with`."""

    def __init__(self, lease: _work.Lease, errands: Errands) -> None:
        self._lease, self._run = lease, errands.run

    def __bool__(self) -> bool:
        return bool(self._lease)

    async def extend(self) -> bool:
        """Renews the lease. False if it has passed to another worker, or has been ended."""
        return await self._run(self._lease.extend)

    async def done(self) -> bool:
        """Records the item. True if you were the first to; a false lease records nothing."""
        return await self._run(self._lease.done)

    async def release(self) -> bool:
        """Hands the item back, to be claimed after the cooldown. True if it was still yours."""
        return await self._run(self._lease.release)

    async def __aenter__(self) -> Lease:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._lease:
            await self._run(lambda: self._lease.__exit__(kind))


class Task(_work.BaseTask):
    """As `seen.Task`, for `async with`. A cancellation puts it back."""

    def __init__(self, gatherer: Gatherer, row: tuple[bytes, bytes, bytes, int, int],
                 terms: _values.Terms) -> None:
        super().__init__(row, terms)
        self._gatherer = gatherer
        self._decided = False  # an end was asked for, though it may have failed or been cancelled

    async def _ask(self, verb: int) -> bool:
        self._decided |= verb != EXTEND
        answer = await self._gatherer.ask(verb, self.item, self._token, self._terms)
        self._open &= verb == EXTEND
        return answer

    async def done(self) -> bool:
        """Records the item and removes its entry. True if you were the first to."""
        return await self._ask(DONE)

    async def fail(self) -> bool:
        """Counts the attempt, so that the entry backs off. True if the task was still yours."""
        return await self._ask(FAIL)

    async def put_back(self) -> bool:
        """Makes the entry due at once, and counts no attempt. True if the task was still yours."""
        return await self._ask(PUT_BACK)

    async def extend(self) -> bool:
        """Renews the lease. True if the task was still yours."""
        return await self._ask(EXTEND)

    async def __aenter__(self) -> Task:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        verb = _work.ending(kind)
        if self._open and (verb == PUT_BACK or not self._decided):
            await self._ask(verb)


class Filter:
    """An open filter, from `seen.aio.open`. Each call is as that of `seen.Filter`."""

    def __init__(self, blocking: _filter.Filter) -> None:
        self._blocking = blocking
        self._errands = Errands()
        self._run = self._errands.run
        self._gatherer = Gatherer(blocking._source, self._errands)

    async def add(self, item: Item) -> bool:
        """Records the item. True if it is new, which only one of all the workers is told."""
        return await self._gatherer.ask(ADD, item)

    async def add_many(self, items: Iterable[Item]) -> list[bool]:
        """As `add` of each in turn, in one batch."""
        batch = several(items)
        return await self._run(lambda: self._blocking.add_many(batch), lambda answers: (
            report_cancelled(self._blocking._source,
                             [as_bytes(item) for item, new in zip(batch, answers) if new])))

    async def contains(self, item: Item) -> bool:
        """Whether the item has been seen, or is a false positive."""
        return await self._gatherer.ask(CHECK, item)

    def __contains__(self, item: object) -> NoReturn:
        raise TypeError("'in' cannot wait: use 'await filter.contains(item)'")

    async def contains_many(self, items: Iterable[Item]) -> list[bool]:
        """As `contains` of each, in one batch."""
        batch = several(items)
        return await self._run(lambda: self._blocking.contains_many(batch))

    def claim(self, item: Item, *, lease: Duration = 300,
              cooldown: Duration = 0) -> _Opening[Lease]:
        """Leases an unseen item: `async with crawl.claim(url) as mine`, or `await` it."""
        async def make() -> Lease:
            return Lease(await self._run(
                lambda: self._blocking.claim(item, lease=lease, cooldown=cooldown),
                _work.Lease.release), self._errands)
        return _Opening(make)

    async def offer(self, item: Item, payload: Item | None = None, *,
                    max_waiting: int = 1_000_000) -> bool:
        """Queues an unseen item. True if it had no entry."""
        return await self._gatherer.ask(OFFER, item, item if payload is None else payload,
                                        _values.offer_terms(max_waiting))

    async def offer_many(self, items: Iterable[Item], payloads: Iterable[Item] | None = None, *,
                         max_waiting: int = 1_000_000) -> list[bool]:
        """As `offer` of each in turn, in one batch."""
        batch, extras = several(items), None if payloads is None else several(payloads)
        return await self._run(
            lambda: self._blocking.offer_many(batch, extras, max_waiting=max_waiting))

    async def take(self, most: int = 1, *, attempts: int = 5, backoff: Duration = 60,
                   lease: Duration = 300) -> list[Task]:
        """Takes up to `most` entries that are due, and never waits for one."""
        taken: list[_work.Task] = await self._run(
            lambda: self._blocking.take(most, attempts=attempts, backoff=backoff, lease=lease),
            lambda tasks: [task.put_back() for task in tasks])
        return [Task(self._gatherer, (task.item, task.payload, task._token, task.attempt,
                                      task.sightings), task._terms) for task in taken]

    async def tasks(self, *, drain: bool = False, attempts: int = 5, backoff: Duration = 60,
                    lease: Duration = 300) -> AsyncIterator[Task]:
        """For `async for`: takes one task after another, and waits while none is due."""
        pause = _work.FIRST_PAUSE
        while True:
            if found := await self.take(attempts=attempts, backoff=backoff, lease=lease):
                yield found[0]
                pause = _work.FIRST_PAUSE
            elif drain and await self._run(self._blocking._is_drained):
                return
            else:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _work.LONGEST_PAUSE)

    async def info(self) -> Info:
        """The filter's parameters and counts."""
        return await self._run(self._blocking.info)

    async def queue_info(self) -> QueueInfo:
        """The counts of the filter's queue."""
        return await self._run(self._blocking.queue_info)

    async def close(self) -> None:
        """Answers the calls that have been made, and frees the connections."""
        await self._gatherer.finish()
        await self._run(self._blocking.close)

    async def __aenter__(self) -> Filter:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<seen.aio.Filter {self._blocking._source.name!r}>"


def _with_arguments_of(blocking: Callable[_P, _filter.Filter]) -> Callable[_P, _Opening[Filter]]:
    def open(*arguments: _P.args, **options: _P.kwargs) -> _Opening[Filter]:
        """As `seen.open`, for `async with` or `await`."""
        async def make() -> Filter:
            return Filter(await Errands().run(lambda: blocking(*arguments, **options)))
        return _Opening(make)
    return open


open = _with_arguments_of(_filter.open)
