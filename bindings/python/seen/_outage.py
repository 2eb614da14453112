"""What the calls of one open filter share while its store is away: the log lines, and guessing."""
from __future__ import annotations

import threading
from collections.abc import Callable
from time import monotonic

from . import _threads
from ._errors import Error, UnavailableError
from ._values import Policy, log

REMINDER = 30.0  # seconds between log lines
PROBE_PAUSE = 0.1
RELAPSE = 1.0  # a call that begins so soon after a good probe, and fails, shows the probe wrong
REST_FACTOR = 4  # so that time-outs then take at most a fifth of the time


class Outage:
    def __init__(self, name: str, policy: Policy) -> None:
        self._name, self._policy = name, policy
        self.closing = threading.Event()  # ends every wait
        self.guessing = False  # calls do not wait, and a thread probes the store
        self.skipping = False  # nor do they try the store
        self.cause = ""
        self._lock = threading.RLock()
        self._began: float | None = None
        self._logged_at = self._probed_at = -float("inf")
        self._guesses = 0

    def note_waiting(self, error: Error) -> None:
        now = monotonic()
        with self._lock:
            if self._began is not None and now - self._logged_at < REMINDER:
                return
            if self._began is None or now - self._logged_at > 2 * REMINDER + self._policy.timeout:
                self._began = now  # the last outage may have ended with no call waiting
            self._logged_at = now
        log.warning("%r: %s; waiting up to %g s for it", self._name, error, self._policy.retry_for)

    def note_end_of_wait(self, answered: bool) -> None:
        with self._lock:
            began, self._began = self._began, None
        if answered and began is not None:
            log.warning("%r is back after %.1f s", self._name, monotonic() - began)

    def note_guesses(self, count: int, error: Error, tried_at: float, probe: Callable[[], object],
                     is_cluster: bool) -> None:
        """In a Cluster the other masters still answer, and the library skips the ones that do
        not. Elsewhere calls leave the store alone until `probe` has reached it."""
        now = monotonic()
        with self._lock:
            self._guesses += count
            first = not self.guessing
            if not first and now - self._logged_at < REMINDER:
                return
            self._logged_at = now
            if first:
                self.guessing, self.skipping, self.cause = True, not is_cluster, str(error)
        if not first:
            log.warning("%r is still unavailable; %d items guessed so far", self._name,
                        self._guesses)
            return
        log.warning("%r: %s; items count as %s until it is back", self._name, error,
                    self._policy.on_error)
        # A probe only reads, so it passes when writes time out, as for want of replicas.
        rest = REST_FACTOR * (now - tried_at) if tried_at - self._probed_at < RELAPSE else 0
        _threads.start("seen-probe", lambda: self._watch(probe, rest, now), self.closing.set)

    def _watch(self, probe: Callable[[], object], pause: float, began: float) -> None:
        while not self.closing.wait(pause):
            pause = PROBE_PAUSE
            try:
                probe()
            except UnavailableError:
                continue
            except (Error, ValueError):
                pass  # no guess may cover this, so let the next call meet it
            with self._lock:
                self.guessing = self.skipping = False
                self._probed_at = monotonic()
            if not self.closing.is_set():
                log.warning("%r is back after %.1f s", self._name, monotonic() - began)
            return

    def log_guesses(self) -> None:
        with self._lock:
            guesses, self._guesses = self._guesses, 0
        if guesses:
            log.warning("%r guessed %d items to be %s while its store was unavailable; "
                        "guesses may not be recorded", self._name, guesses, self._policy.on_error)
