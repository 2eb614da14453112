"""Makes batches of the calls on single items that coroutines make at the same time."""
from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple, TypeVar

from ._errors import ArgumentError, Error
from ._source import Source, log
from ._values import ADD, OFFER, Item, Terms

T = TypeVar("T")


class Call(NamedTuple):
    item: bytes
    extra: bytes  # the payload of an offer, or the token of a task
    future: asyncio.Future[bool]


def as_bytes(item: Item) -> bytes:
    """Here and not in the batch, so that a wrong one fails its own call alone."""
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, (bytes, bytearray, memoryview)):
        return bytes(item)
    raise TypeError(f"an item or a payload must be str or bytes, not {type(item)!r}")


def own_share(error: Exception, index: int) -> bool | Exception:
    """A failed batch, as one of its calls sees it."""
    if not isinstance(error, Error) or not error.answers:
        return error
    if (answer := error.answers[index]) is not None:
        return answer
    share = type(error)(str(error))
    share.answers, share.unknown = [None], [0] * (index in error.unknown)
    return share


class Gatherer:
    """One batch of each kind is under way at a time, and later calls make the next."""

    def __init__(self, source: Source, errands: Errands) -> None:
        self._source, self._errands = source, errands
        self._waiting: dict[tuple[int, Terms], list[Call]] = {}
        self._senders: dict[tuple[int, Terms], asyncio.Task[None]] = {}

    async def ask(self, verb: int, item: Item, extra: Item = b"", terms: Terms = Terms()) -> bool:
        call = Call(as_bytes(item), as_bytes(extra), asyncio.get_running_loop().create_future())
        kind = verb, terms
        if kind not in self._senders or self._senders[kind].done():
            queue = self._waiting[kind] = []
            self._senders[kind] = asyncio.create_task(self._send_all(verb, terms, queue))
            # Not a `finally`: a task that is cancelled before it starts runs none of its code.
            self._senders[kind].add_done_callback(lambda _: self._forget(kind, queue))
        self._waiting[kind].append(call)
        try:
            return await call.future
        except asyncio.CancelledError:  # perhaps after its answer came
            future = call.future
            if not future.cancelled() and not future.exception() and future.result():
                self._report(verb, [call.item])
            raise

    async def finish(self) -> None:
        """Waits for the calls made so far. Later ones might never stop coming."""
        calls: list[asyncio.Future[Any]] = [
            *self._errands.ends(),
            *(call.future for queue in self._waiting.values() for call in queue)]
        if calls:
            await asyncio.wait(calls)

    def _forget(self, kind: tuple[int, Terms], queue: list[Call]) -> None:
        if self._waiting.get(kind) is queue:
            del self._waiting[kind], self._senders[kind]
        for call in queue:
            call.future.cancel()

    async def _send_all(self, verb: int, terms: Terms, queue: list[Call]) -> None:
        while calls := [each for each in queue if not each.future.done()]:
            queue.clear()
            await self._send(verb, terms, calls)

    async def _send(self, verb: int, terms: Terms, calls: list[Call]) -> None:
        def lost(outcomes: list[bool | Exception]) -> None:
            self._report(verb, [call.item for call, got in zip(calls, outcomes) if got is True])

        try:
            outcomes = await self._errands.run(lambda: self._answer(verb, terms, calls), lost)
        except BaseException:
            for call in calls:
                call.future.cancel()
            raise
        self._report(verb, [call.item for call, outcome in zip(calls, outcomes)
                            if outcome is True and call.future.done()])
        for call, outcome in zip(calls, outcomes):
            if call.future.done():
                continue
            if isinstance(outcome, Exception):
                call.future.set_exception(outcome)
            else:
                call.future.set_result(outcome)

    def _report(self, verb: int, unheard: list[bytes]) -> None:
        if verb == ADD:
            report_cancelled(self._source, unheard)

    def _answer(self, verb: int, terms: Terms, calls: list[Call]) -> list[bool | Exception]:
        items, extras, _ = zip(*calls)
        try:
            return list(self._source.handle(len(calls)).ask(
                verb, items, extras if verb == OFFER else None,
                b"".join(extras) if verb > OFFER else None, terms))
        except Exception as error:
            shares = [own_share(error, index) for index in range(len(calls))]
        # The message gives the reason of the first refused item alone.
        return [self._answer(verb, terms, [call])[0]
                if isinstance(share, ArgumentError) and len(calls) > 1 else share
                for call, share in zip(calls, shares)]


def report_cancelled(source: Source, items: list[bytes]) -> None:
    for item in items:
        log.warning("%r recorded %r as new, for an add that had been cancelled", source.name, item)


class Errands:
    """The calls of one filter that are in other threads."""

    def __init__(self) -> None:
        self._ends: set[Future[None]] = set()

    async def run(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        """A call cannot be stopped, so `undo` gets the result if no one waits for it any more."""
        future = _threads().submit(work)
        end: Future[None] = Future()
        self._ends.add(end)
        end.add_done_callback(self._ends.discard)
        undoing = False
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if undo is not None and not future.cancel():
                threading.Thread(target=_undo_result, args=(future, undo, end)).start()
                undoing = True
            raise
        finally:
            if not undoing:
                end.set_result(None)

    def ends(self) -> list[asyncio.Future[None]]:
        """One for each call that is under way, or is being undone."""
        return [asyncio.wrap_future(end) for end in self._ends.copy()]


def _undo_result(future: Future[T], undo: Callable[[T], object], end: Future[None]) -> None:
    try:
        if future.exception() is None:
            undo(future.result())
    finally:
        end.set_result(None)


@cache
def _threads() -> ThreadPoolExecutor:
    """Not the loop's own, which an outage would fill, and which resolves its host names."""
    return ThreadPoolExecutor(thread_name_prefix="seen")


os.register_at_fork(after_in_child=_threads.cache_clear)
