"""Renews the leases and tasks of one open filter while their blocks run, from one thread."""
from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from time import monotonic

from . import _threads
from ._native import parse_infohash
from ._values import Batch, log

RENEWALS_PER_LEASE = 3
RETRY_PAUSE = 0.5  # seconds, after a renewal that got no answer
IDLE = 2.0  # seconds with nothing to renew, after which the thread ends
OWNER_ITEMS = 4096

# Sends a batch, and returns its answers and the milliseconds of the new leases.
Send = Callable[[Batch], tuple[list[bool | None], int]]


class Hold:
    """A lease or a task. `batch` is the call that renews it."""

    def __init__(self, batch: Batch, lease_ms: int) -> None:
        self.batch = batch
        self.interval = lease_ms / 1000 / RENEWALS_PER_LEASE
        self.due = monotonic() + self.interval
        self.until = 0.0
        self.blocks = 0  # a `with` inside the loop of `tasks` makes two
        self.was_sent = self.is_over = False


class Renewer:
    def __init__(self, name: str, renew_for: float) -> None:
        self._name, self._renew_for = name, renew_for
        self._holds: set[Hold] = set()
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._sending = threading.Lock()
        self._wakes_at: float | None = None  # None while there is no thread
        self._closed = False

    def enter(self, hold: Hold, send: Send) -> None:
        with self._lock:
            hold.blocks += 1
            if self._closed or not self._renew_for or hold.is_over:
                return
            hold.until = hold.until or monotonic() + self._renew_for
            self._holds.add(hold)
            if self._wakes_at is None:
                _threads.start("seen-renewer", lambda: self._run(send), self.close)
                self._wakes_at = 0
            elif hold.due < self._wakes_at:
                self._changed.notify()

    def leave(self, hold: Hold) -> None:
        with self._lock:
            hold.blocks -= 1
            if hold.blocks <= 0:
                self._holds.discard(hold)

    def end(self, hold: Hold) -> None:
        hold.is_over = True
        if hold.blocks:
            with self._lock:
                self._holds.discard(hold)

    def note_lease(self, hold: Hold, lease_ms: int) -> None:
        """Follows a renewal, since the stored policy may have changed the lease. 0 is unknown.

        The next renewal is never put off: a longer lease may be from just after this renewal.
        """
        if lease_ms:
            with self._lock:
                hold.interval = lease_ms / 1000 / RENEWALS_PER_LEASE
                if (due := monotonic() + hold.interval) < hold.due:
                    hold.due = due
                    self._changed.notify()

    def wait_for_renewal(self, hold: Hold) -> None:
        """A lease is renewed by claiming it again, which after its release would take it back."""
        if hold.was_sent:
            with self._sending:
                pass

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._holds.clear()
            self._changed.notify()

    def _run(self, send: Send) -> None:
        while self._wait_until_due():
            with self._sending:
                warnings = [warning for batch, holds in self._due_batches()
                            for warning in self._note(holds, *send(batch))]
            for text, hold in warnings:
                log.warning("%r no longer renews the lease of %r: %s", self._name,
                            hold.batch.items[0], text)

    def _wait_until_due(self) -> bool:
        with self._lock:
            was_idle = False
            while not self._closed and (self._holds or not was_idle):
                now = monotonic()
                due = min((hold.due for hold in self._holds), default=now + IDLE)
                if due <= now:
                    return True
                was_idle = not self._holds
                self._wakes_at = min(due, now + IDLE)
                self._changed.wait(self._wakes_at - now)
            self._wakes_at = None
            return False

    def _due_batches(self) -> list[tuple[Batch, list[Hold]]]:
        """Holds that are half due go along, so that batches are large and few."""
        groups = defaultdict(list)
        with self._lock:
            now = monotonic()
            for hold in self._holds:
                if hold.due - hold.interval / 2 <= now:
                    hold.was_sent, hold.due = True, now + hold.interval
                    groups[hold.batch._replace(items=(), tokens=None)].append(hold)
        return [(kind._replace(items=tuple(hold.batch.items[0] for hold in holds),
                               tokens=b"".join(hold.batch.tokens or b"" for hold in holds) or None),
                 holds) for kind, holds in groups.items()]

    def _note(self, holds: list[Hold], answers: list[bool | None],
              lease_ms: int) -> list[tuple[str, Hold]]:
        warnings = []
        with self._lock:
            now = monotonic()
            for hold, answer in zip(holds, answers):
                if hold not in self._holds:
                    continue
                self.note_lease(hold, lease_ms)
                if answer is False or now >= hold.until:
                    self.end(hold)
                    warnings.append((
                        "the item was recorded, or has passed to another worker" if answer is False
                        else f"its work has run for over renew_for, {self._renew_for:g} s", hold))
                elif answer is None:
                    hold.due = now + min(RETRY_PAUSE, hold.interval)
        return warnings


class Owners:
    """Names the owner of each claim.

    One call renews only leases of one owner, so claims share a name. Two claims of one item never
    do, so that threads exclude each other as workers do.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._current = ""
        self._items: set[bytes] = set()  # those claimed under the current name
        self._abandoned: dict[bytes, str] = {}

    @staticmethod
    def key(item: bytes) -> bytes:
        """The same for every spelling of an infohash."""
        return parse_infohash(item) or item

    def assign(self, key: bytes) -> str:
        with self._lock:
            if key in self._abandoned:
                return self._abandoned.pop(key)
            if not self._current or key in self._items or len(self._items) >= OWNER_ITEMS:
                self._current, self._items = os.urandom(16).hex(), set()
            self._items.add(key)
            return self._current

    def note_refused(self, key: bytes, owner: str) -> None:
        with self._lock:
            if owner == self._current:
                self._items.discard(key)

    def note_abandoned(self, key: bytes, owner: str) -> None:
        """The store may hold a lease that no caller has. The item's next claim takes it over."""
        with self._lock:
            if len(self._abandoned) >= OWNER_ITEMS:
                del self._abandoned[next(iter(self._abandoned))]
            self._abandoned[key] = owner
