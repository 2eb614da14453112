"""Keeps a filter open in whichever process asks, and logs what its answers do not show."""
from __future__ import annotations

import os
import threading
import weakref
from time import monotonic
from typing import NamedTuple

from ._errors import ArgumentError, Error, LostError, UnavailableError
from ._kept import Kept
from ._native import Handle, parse_infohash, show_address
from ._outage import Outage
from ._renewal import Owners, Renewer
from ._rollbacks import RollbackWatch
from ._values import (CREATE, DETAIL_CACHED, DETAIL_COUNTS, INFO_GROWS, INFO_OVER_CAPACITY,
                      INFO_SETTLES, INVALID, OFFER, SKIPPED, TYPES, Batch, Item, Policy, Terms,
                      as_bytes, log)

LOOK_EVERY = 1.0  # seconds

# The exception that ended a try, the answers that are certain, and each item's seen_answer.
Failure = tuple[BaseException, list[bool | None], bytes]


class Recipe(NamedTuple):
    """The arguments of a Handle."""
    address: bytes
    flags: int
    capacity: int
    error_rate: float
    window_ms: int
    max_size: int
    type: int
    timeout_ms: int
    wait_replicas: int
    password: bytes
    fallback: bytes

    def __repr__(self) -> str:
        return show_address(self.address)


def _anchored(address: bytes) -> bytes:
    """A child may have another working folder."""
    return os.path.abspath(address) if os.path.isfile(address) else address


class Source:
    """`recipe` opens the filter. Once it has, `id` says which filter it must open again."""

    def __init__(self, name: str, recipe: Recipe, policy: Policy, id: int | None = None) -> None:
        self.name, self.recipe, self.policy, self.id = name, recipe, policy, id
        self.in_memory = self.is_cluster = self._in_redis = self._has_infohashes = False
        self._closed = self._over_capacity = self._within_capacity = False
        self._start_in_this_process()
        _sources.add(self)

    def _start_in_this_process(self) -> None:
        self.open_handle: Handle | None = None
        self.look_at = 0.0  # until then, a call may use `open_handle` directly
        self._lock = threading.RLock()  # a signal handler may close the filter
        self._opening = threading.RLock()
        self._rollbacks = 0
        self.kept = Kept(self.name)
        self.outage = Outage(self.name, self.policy)
        self.renewer = Renewer(self.name, self.policy.renew_for)
        self.owners = Owners()
        self._watch = RollbackWatch(self.name)
        self._last_words = weakref.finalize(self, _log_last_words, self.kept, self.outage,
                                            self._watch)

    def handle(self) -> Handle:
        """Opens the filter if this process has not yet."""
        handle = self.open_handle
        if handle is not None and monotonic() < self.look_at:
            return handle
        with self._opening:
            handle = self.open_handle or (None if self._closed else self._open())
            with self._lock:
                if handle is None or self._closed:
                    raise ValueError("the filter is closed")
                self.open_handle = handle
                warnings = self._look(handle)
        self._log(warnings)
        return handle

    def _open(self) -> Handle:
        if self.in_memory:
            raise ArgumentError("a filter in memory belongs to one process: use a file")
        recipe = self.recipe
        handle = Handle(*recipe)
        facts = handle.inspect(DETAIL_CACHED)
        if self.id not in (None, facts["id"]):
            raise LostError(f"{self.name} has been replaced since it was opened")
        self.id, self.in_memory = facts["id"], facts["path"] == "memory"
        self._in_redis, self.is_cluster = facts["masters"] > 0, facts["masters"] > 1
        self._has_infohashes = TYPES[facts["type"]] == "infohash"
        # Creating it again would hide a loss.
        self.recipe = recipe._replace(address=_anchored(recipe.address),
                                      flags=recipe.flags & ~CREATE,
                                      fallback=_anchored(recipe.fallback))
        return handle

    def handle_for_try(self) -> Handle:
        if self.outage.skipping and not self._closed:
            raise UnavailableError(self.outage.cause)
        return self.handle()

    def try_once(self, batch: Batch) -> list[bool] | Failure:
        try:
            handle = self.handle_for_try()
        except Error as error:
            return error, [None] * len(batch.items), bytes(map(self._code_of_untried, batch.items))
        if batch.verb == OFFER and self._in_redis:  # beside a file no offer is remembered
            self.watch_queue(handle)
        return handle.ask(*batch)

    def watch_queue(self, handle: Handle) -> None:
        """Goes before each take, and each offer to Redis."""
        self._watch.start(handle)

    def _code_of_untried(self, item: Item) -> int:
        """An outage does not excuse an item that the library would refuse."""
        text = as_bytes(item)
        valid = not self._has_infohashes or len(text) == 20 or parse_infohash(text)
        return SKIPPED if valid else INVALID

    def try_quietly(self, batch: Batch) -> list[bool | None]:
        """For renewing and handing back, where a lease that runs out makes up for a failure."""
        try:
            outcome = self.try_once(batch)
        except ValueError:  # the filter is closed
            return [None] * len(batch.items)
        if isinstance(outcome, list):
            return list(outcome)
        if not isinstance(outcome[0], Error):
            raise outcome[0]
        return outcome[1]

    def renew(self, batch: Batch) -> tuple[list[bool | None], int]:
        """Returns the answers, and what `lease_ms` then gives."""
        return self.try_quietly(batch), self.lease_ms(batch)

    def lease_ms(self, batch: Batch) -> int:
        """How long the leases last that `batch` has just renewed; 0 if the filter is closed."""
        handle, given = self.open_handle, batch.duration_ms or batch.terms.lease_ms
        try:
            return given or (Terms(*handle.get_queue_policy()).lease_ms if handle else 0)
        except ValueError:  # another thread has closed the filter
            return 0

    def probe(self) -> None:
        """Reads every shard's header, so that all of a Cluster must be up."""
        self.handle().inspect(DETAIL_COUNTS)

    def settles(self) -> bool:
        """Whether an item whose reply was lost gets its true answer when it is asked again."""
        try:
            handle = self.open_handle
            return bool(handle and handle.inspect(DETAIL_CACHED)["flags"] & INFO_SETTLES)
        except ValueError:  # another thread has closed the filter
            return False

    def _look(self, handle: Handle) -> list[str]:
        self.look_at = monotonic() + LOOK_EVERY
        facts = handle.inspect(DETAIL_CACHED)
        warnings = []
        if facts["rollbacks"] > self._rollbacks:
            self._rollbacks = facts["rollbacks"]
            warnings.append("%r has been rolled back, so some items may have been new twice")
        if facts["flags"] & INFO_OVER_CAPACITY and not self._over_capacity:
            self._over_capacity = True
            warnings.append("%r is over its capacity, so more new items are taken for seen; "
                            "`seen info` gives the rate")
        within_capacity = not facts["flags"] & INFO_GROWS and facts["layers"] == 1
        if self._within_capacity and not within_capacity and not self._over_capacity:
            warnings.append("%r has passed its capacity, and now grows to keep its error rate")
        self._within_capacity = within_capacity
        return warnings

    def _log(self, warnings: list[str]) -> None:
        for warning in warnings:
            log.warning(warning, self.name)

    def close(self) -> None:
        self.outage.closing.set()
        with self._lock:
            handle, self.open_handle, self._closed = self.open_handle, None, True
        self.renewer.close()
        _log_last_words(self.kept, self.outage, self._watch)
        if handle is not None:
            self._log(self._look(handle))
            handle.close()

    def forget_parent(self) -> None:
        """The parent keeps its wins, and goes on renewing its leases."""
        handle = self.open_handle
        self._last_words.detach()
        self._start_in_this_process()
        self.kept.log_at_once = True  # a child usually ends by os._exit
        if handle is not None:
            handle.close()


def _log_last_words(kept: Kept, outage: Outage, watch: RollbackWatch) -> None:
    """Runs at the close, or else when the filter is collected or the program exits."""
    kept.log_all()
    outage.log_guesses()
    watch.close()


_sources: weakref.WeakSet[Source] = weakref.WeakSet()
_received: dict[tuple[Recipe, Policy, int | None], Source] = {}


def received(name: str, recipe: Recipe, policy: Policy, id: int | None) -> Source:
    """One for each process, since a pool pickles the filter anew for every chunk of work."""
    if (source := _received.get((recipe, policy, id))) is None:
        source = _received.setdefault((recipe, policy, id), Source(name, recipe, policy, id))
        source.kept.log_at_once = True  # a pool kills its processes
    return source


def _in_child() -> None:
    # All at once: SQLite mistakes its locks while any of the parent's handles is left.
    for source in list(_sources):
        source.forget_parent()


os.register_at_fork(after_in_child=_in_child)
