"""Work in hand: a lease on an item, or a task from the queue."""
from __future__ import annotations

import uuid
from collections.abc import Callable

from ._native import Handle
from ._values import (ADD, CLAIM, DONE, EXTEND, FAIL, PUT_BACK, RELEASE, Duration, Item, Terms,
                      milliseconds)

# Pauses of a worker that finds the queue empty, in seconds. They double.
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.5


class Lease:
    """The outcome of `Filter.claim`: true if the item is unseen and was leased to you.

    As a context manager it records the item at the end, or releases it after an exception. It does
    neither if it is false, or has been ended.
    """

    def __init__(self, handle: Callable[[int], Handle], item: Item, lease: Duration,
                 cooldown: Duration) -> None:
        self._handle = handle
        self._item = bytes(item) if isinstance(item, (bytearray, memoryview)) else item
        self._owner = uuid.uuid4().hex  # so that threads exclude each other too
        self._lease_ms = milliseconds("lease", lease)
        self._cooldown_ms = milliseconds("cooldown", cooldown, zero=0)
        self._granted = self._open = self._ask(CLAIM, self._lease_ms)

    def _ask(self, verb: int, duration_ms: int = 0) -> bool:
        return self._handle(1).ask(verb, (self._item,), None, None, Terms(), self._owner,
                                   duration_ms)[0]

    def __bool__(self) -> bool:
        return self._granted

    def extend(self) -> bool:
        """Renews the lease. False if it has passed to another worker, or has been ended."""
        return self._open and self._ask(CLAIM, self._lease_ms)

    def done(self) -> bool:
        """Records the item. True if you were the first to; a false lease records nothing."""
        self._open = False
        return self._granted and self._ask(ADD)

    def release(self) -> bool:
        """Hands the item back, to be claimed after the cooldown. True if it was still yours."""
        self._open = False
        return self._granted and self._ask(RELEASE, self._cooldown_ms)

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._open:
            (self.release if kind else self.done)()


class BaseTask:
    item: bytes
    """As it was offered with this payload."""
    payload: bytes
    """The newest that has not been tried, or else the newest."""
    attempt: int
    """From 1."""
    sightings: int
    """How often the item has been offered."""

    def __init__(self, row: tuple[bytes, bytes, bytes, int, int], terms: Terms) -> None:
        self.item, self.payload, self._token, self.attempt, self.sightings = row
        self._terms = terms
        self._open = True

    def __repr__(self) -> str:
        return f"<Task {self.item!r}, payload {self.payload!r}, attempt {self.attempt}>"


def ending(kind: type[BaseException] | None) -> int:
    """An interrupt, an exit or a cancellation is no fault of the task's."""
    return DONE if kind is None else FAIL if issubclass(kind, Exception) else PUT_BACK


class Task(BaseTask):
    """One attempt at an entry of the queue. Unless it is ended, it fails when its lease runs out.

    As a context manager it is done at the end, fails on an exception, and is put back on an
    interrupt or an exit. The exception goes on.
    """

    def __init__(self, handle: Callable[[int], Handle], row: tuple[bytes, bytes, bytes, int, int],
                 terms: Terms) -> None:
        super().__init__(row, terms)
        self._handle = handle

    def _ask(self, verb: int) -> bool:
        self._open &= verb == EXTEND
        return self._handle(1).ask(verb, (self.item,), None, self._token, self._terms)[0]

    def done(self) -> bool:
        """Records the item and removes its entry. True if you were the first to."""
        return self._ask(DONE)

    def fail(self) -> bool:
        """Counts the attempt, so that the entry backs off. True if the task was still yours."""
        return self._ask(FAIL)

    def put_back(self) -> bool:
        """Makes the entry due at once, and counts no attempt. True if the task was still yours."""
        return self._ask(PUT_BACK)

    def extend(self) -> bool:
        """Renews the lease. True if the task was still yours."""
        return self._ask(EXTEND)

    def __enter__(self) -> Task:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._open:
            self._ask(ending(kind))
