"""Runs the calls of coroutines in threads, and makes batches of those on single items."""
from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from time import monotonic
from typing import Any, TypeVar

from ._calls import Call, ItemCall, item_call
from ._errors import ArgumentError, Error
from ._kept import Entry
from ._source import Failure, Source
from ._values import (ADD, CHECK, DONE, NO_TERMS, OFFER, SKIPPED, UNKNOWN, Batch, Item, Terms,
                      as_bytes)

T = TypeVar("T")

THREADS = 32  # tries that wait for a silent master must leave some for the other masters
PAUSE_PER_WAITING_CALL = 1e-4  # seconds; it holds their retries to a small share of the loop's time


class Runner:
    """Each try runs in a thread, and the waits between tries take none."""

    def __init__(self) -> None:
        self._ends: set[Future[None]] = set()  # of the calls under way
        self._abandoned: set[Future[None]] = set()  # of those that no one waits for any more

    async def complete(self, call: Call[T],
                       before_result: Callable[[], Awaitable[None]] | None = None) -> T:
        end: Future[None] = Future()
        self._ends.add(end)
        end.add_done_callback(self._ends.discard)
        trying = None
        try:
            while True:
                trying = _threads().submit(call.attempt)
                await asyncio.wrap_future(trying)
                if (pause := call.next_pause()) is None:
                    break
                await asyncio.sleep(pause)
                if call.source.outage.closing.is_set():
                    break
            if before_result is not None:
                await before_result()
            result = call.result()
        except BaseException:
            # A try cannot be stopped, and the event loop may end before it does.
            self._abandoned.add(end)
            end.add_done_callback(self._abandoned.discard)
            threading.Thread(target=_abandon, args=(call, trying, end)).start()
            raise
        end.set_result(None)
        return result

    async def wait_for_abandoned(self) -> None:
        """Returns once what cancelled calls have won or taken is there for the next call."""
        if self._abandoned:
            await _wait_for(map(asyncio.wrap_future, self._abandoned.copy()))

    async def wait_for_all(self) -> None:
        await _wait_for(map(asyncio.wrap_future, self._ends.copy()))


def _abandon(call: Call[Any], trying: Future[None] | None, end: Future[None]) -> None:
    try:
        if trying is not None and not trying.cancel():
            wait([trying])
        call.abandon()
    finally:
        end.set_result(None)


async def _wait_for(futures: Iterable[asyncio.Future[Any]]) -> None:
    if pending := list(futures):
        await asyncio.wait(pending)


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(_threads().submit(work))


@cache
def _threads() -> ThreadPoolExecutor:
    """Not the loop's own, which an outage would fill, and which resolves its host names."""
    return ThreadPoolExecutor(THREADS, thread_name_prefix="seen")


os.register_at_fork(after_in_child=_threads.cache_clear)


class Request:
    """A call on one item. It gets a `call` only if its first try does not simply answer it."""

    __slots__ = ("item", "extra", "future", "call", "in_flight")

    def __init__(self, item: bytes, extra: bytes, future: asyncio.Future[bool]) -> None:
        self.item, self.future = item, future
        self.extra = extra  # the payload of an offer, or the token of a task
        self.call: ItemCall | None = None
        self.in_flight = False


class SharedTry(Call[list[bool]]):
    """One try for many requests. Each then waits, guesses or fails by itself."""

    def __init__(self, source: Source, verb: int, terms: Terms, requests: list[Request]) -> None:
        super().__init__(source)
        self._verb, self._terms, self.requests = verb, terms, requests
        self._answers: list[bool] = []

    def _batch(self, requests: list[Request]) -> Batch:
        verb, extras = self._verb, (each.extra for each in requests)
        return Batch(verb, tuple([each.item for each in requests]),
                     tuple(extras) if verb == OFFER else None,
                     b"".join(extras) if OFFER < verb <= DONE else None, self._terms)

    def record(self, request: Request, outcome: list[bool] | Failure) -> ItemCall:
        call = request.call = request.call or item_call(self.source, self._batch([request]))
        call.record(self.tried_at, outcome)
        return call

    def attempt(self) -> None:
        self.tried_at = monotonic()
        outcome = self.source.try_once(self._batch(self.requests))
        if isinstance(outcome, list):
            self._answers = outcome
            return
        error, answers, codes = outcome
        if not isinstance(error, Error):
            raise error
        if self._verb == ADD:
            codes = self._with_one_doubt_per_item(codes)
        for index, (request, answer) in enumerate(zip(self.requests, answers)):
            if answer is not None and self._verb != DONE:
                self.record(request, [answer])
            elif isinstance(error, ArgumentError) and len(answers) > 1:
                # The message gives the reason of the first refused item alone.
                self.record(request, [answer] if answer is not None
                            else self.source.try_once(self._batch([request])))
            else:
                self.record(request, (type(error)(str(error)), [answer], codes[index:index + 1]))

    def _with_one_doubt_per_item(self, codes: bytes) -> bytes:
        """Of the adds of one item whose reply was lost, only the first can have won it."""
        first: dict[bytes, int] = {}
        return bytes(SKIPPED if code == UNKNOWN and first.setdefault(request.item, i) != i else code
                     for i, (request, code) in enumerate(zip(self.requests, codes)))

    def result(self) -> list[bool]:
        """The answers if the try succeeded. Otherwise each request has recorded its share."""
        return self._answers

    def abandon(self) -> None:
        for request, answer in zip(self.requests, self._answers):
            self.record(request, [answer])
        for request in self.requests:
            if request.call is not None:
                request.call.abandon()


Kind = tuple[int, Terms, object]


class Gatherer:
    """One batch of each kind is under way at a time, and later calls make the next.

    A request that must wait for its server leaves its batch, and joins a later one after a pause.
    So it holds up no other.
    """

    def __init__(self, source: Source, runner: Runner) -> None:
        self._source, self._runner = source, runner
        self._queues: dict[Kind, list[Request]] = {}
        self._senders: dict[Kind, asyncio.Task[None]] = {}
        self._pausing: set[Request] = set()
        self._in_flight: dict[Kind, tuple[list[Request], asyncio.Future[None]]] = {}

    async def ask(self, verb: int, item: Item, extra: Item = b"", terms: Terms = NO_TERMS) -> bool:
        # Here and not in the batch, so that an item of a wrong type fails its own call alone.
        future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        request = Request(as_bytes(item), as_bytes(extra), future)
        self._enqueue((verb, terms, None), request)
        try:
            return await future
        except asyncio.CancelledError:
            if future.cancelled():
                if request.call is not None and not request.in_flight:
                    request.call.abandon()
            elif not future.exception() and future.result() and verb == ADD:
                self._source.kept.keep([Entry(request.item, True)])
            raise

    async def wait_for_cancelled_adds(self) -> None:
        """Returns once the wins of all adds that have been cancelled are kept."""
        requests, end = self._in_flight.get((ADD, NO_TERMS, None), ((), None))
        if end is not None and any(request.future.done() for request in requests):
            await asyncio.wait([end])
        await self._runner.wait_for_abandoned()

    async def wait_for_all(self) -> None:
        """Waits for the calls made so far. Later ones might never stop coming."""
        groups = [*self._queues.values(), *(batch for batch, _ in self._in_flight.values()),
                  list(self._pausing)]
        await _wait_for([*(request.future for group in groups for request in group),
                         *(end for _, end in self._in_flight.values())])

    def _enqueue(self, kind: Kind, request: Request) -> None:
        if kind not in self._senders or self._senders[kind].done():
            queue = self._queues[kind] = []
            self._senders[kind] = asyncio.create_task(self._send_all(kind, queue))
            # Not a `finally`: a task that is cancelled before it starts runs none of its code.
            self._senders[kind].add_done_callback(lambda _: self._forget(kind, queue))
        self._queues[kind].append(request)

    def _forget(self, kind: Kind, queue: list[Request]) -> None:
        if self._queues.get(kind) is queue:
            del self._queues[kind], self._senders[kind]
        for request in queue:
            request.future.cancel()

    async def _send_all(self, kind: Kind, queue: list[Request]) -> None:
        while requests := [each for each in queue if not each.future.done()]:
            queue.clear()
            for request in requests:
                request.in_flight = True
            end = asyncio.get_running_loop().create_future()
            self._in_flight[kind] = requests, end
            try:
                await self._send(kind, SharedTry(self._source, kind[0], kind[1], requests))
            finally:
                del self._in_flight[kind]
                end.set_result(None)

    async def _send(self, kind: Kind, shared: SharedTry) -> None:
        verb, requests = kind[0], shared.requests
        try:
            answers = await self._runner.complete(shared, (
                self._runner.wait_for_abandoned if verb == ADD else
                self.wait_for_cancelled_adds if verb == CHECK else None))
        except Exception as error:
            for request in requests:
                if not request.future.done():
                    request.future.set_exception(error)
            return
        except BaseException:
            for request in requests:
                request.future.cancel()
            raise
        kept = self._source.kept.entries
        for request, answer in zip(requests, answers):
            if request.call is None and not request.future.done() and request.item not in kept:
                request.future.set_result(answer)
            else:
                shared.record(request, [answer])
                self._continue(kind, request)
        for request in () if answers else requests:
            self._continue(kind, request)

    def _continue(self, kind: Kind, request: Request, may_wait: bool = True) -> None:
        call, request.in_flight = request.call, False
        assert call is not None
        if request.future.done():
            call.abandon()
        elif may_wait and (pause := call.next_pause()) is not None:
            self._pausing.add(request)
            asyncio.get_running_loop().call_later(
                pause and pause + len(self._pausing) * PAUSE_PER_WAITING_CALL, self._retry, kind,
                request)
        else:
            try:
                request.future.set_result(call.result()[0])
            except Error as error:
                request.future.set_exception(error)

    def _retry(self, kind: Kind, request: Request) -> None:
        self._pausing.discard(request)
        if request.future.done():
            return
        if self._source.outage.closing.is_set():
            self._continue(kind, request, may_wait=False)
        else:
            # A failure of DONE does not say which entries remain, so each is tried again alone.
            self._enqueue((kind[0], kind[1], request if kind[0] == DONE else None), request)
