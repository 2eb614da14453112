"""Looks for rollbacks of a queue in Redis, and logs them.

The library offers again what a rollback has lost, but only when it is called, and it never prints.
So a thread calls it now and then, for a worker that may have nothing more to ask. It also logs
the entries that a take has given up, since no failed task tells of those.
"""
from __future__ import annotations

import threading
from contextlib import suppress

from . import _threads
from ._errors import Error, FullError, LostError, UnavailableError
from ._native import Handle
from ._values import log

CHECK_EVERY = 2.0  # seconds


class RollbackWatch:
    """It does not refer to its filter, which can thus be collected while the thread runs."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._handle: Handle | None = None  # None until the first offer or take
        self._stopped = threading.Event()
        self._lock = threading.RLock()  # a signal handler may close the filter
        self._logged = (0, 0, 0, 0)

    def start(self, handle: Handle) -> None:
        """Does nothing if it has started."""
        if self._handle is not None:
            return
        with self._lock:
            if self._handle is None:
                self._handle = handle
                with suppress(RuntimeError):  # a program that is exiting can start no thread
                    _threads.start("seen-rollbacks", lambda: self._run(handle), self._stopped.set)

    def close(self) -> None:
        """Looks for the last time."""
        self._stopped.set()
        handle, self._handle = self._handle, None
        error = None if handle is None else self._check(handle)
        if isinstance(error, (UnavailableError, FullError, LostError)):
            log.warning("%r could not make sure that its queue still has the recent offers: %s",
                        self._name, error)

    def _run(self, handle: Handle) -> None:
        while not self._stopped.wait(CHECK_EVERY):
            self._check(handle)  # after a failure, the next check makes up for this one

    def _check(self, handle: Handle) -> Error | None:
        try:
            error, totals = handle.check_offers()
        except ValueError:  # the filter is closed
            return None
        with self._lock:
            before = self._logged
            after = self._logged = max(totals, before)
        rollbacks, repeated, lost, deaths = (new - old for new, old in zip(after, before))
        if rollbacks or repeated or lost:
            log.warning("%r has had its queue rolled back or repaired: %d offers were repeated, "
                        "and %d are lost; some tasks may run twice", self._name, repeated, lost)
        if deaths:
            log.warning("%r gave up %d %s whose worker kept dying, or whose lease kept running "
                        "out; see list_entries", self._name, deaths,
                        "entry" if deaths == 1 else "entries")
        if error is None or isinstance(error, Error):
            return error
        raise error
