"""Keeps a filter open in whichever process asks, and logs what its answers do not show."""
from __future__ import annotations

import logging
import os
import threading
import weakref
from time import monotonic
from typing import NamedTuple

from ._errors import ArgumentError, Error, LostError
from ._native import Handle, show_address
from ._values import CREATE, DETAIL_CACHED, INFO_OVER_CAPACITY

log = logging.getLogger("seen")
LOOK_EVERY = 1.0  # seconds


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
    """`recipe` opens the filter `id` again. One in memory has none."""

    def __init__(self, name: str, recipe: Recipe | None, id: int) -> None:
        self.name, self.recipe, self.id = name, recipe, id
        self._handle: Handle | None = None
        self._closed = False
        self._lock = threading.Lock()
        self._look_at = 0.0
        self._rollbacks = 0
        self._over_capacity = False
        _sources.add(self)

    @classmethod
    def open(cls, recipe: Recipe) -> Source:
        handle = Handle(*recipe)
        facts = handle.inspect(DETAIL_CACHED)
        # Creating it again would hide a loss.
        again = recipe._replace(address=_anchored(recipe.address), flags=recipe.flags & ~CREATE,
                                fallback=_anchored(recipe.fallback))
        source = cls(repr(recipe), None if facts["path"] == "memory" else again, facts["id"])
        source._handle = handle
        return source

    def handle(self, items: int = 0) -> Handle:
        """Every call gets it here. The usual way is short, as a repeat takes under 1 µs.

        If it cannot be opened again, none of the call's `items` has an answer.
        """
        handle = self._handle
        if handle is not None and monotonic() < self._look_at:
            return handle
        with self._lock:
            if self._closed:
                raise ValueError("the filter is closed")
            try:
                handle = self._handle = self._handle or self._reopen()
            except Error as error:
                error.answers = [None] * items
                raise
            warnings = self._look(handle)
        self._log(warnings)
        return handle

    def _reopen(self) -> Handle:
        if self.recipe is None:
            raise ArgumentError("a filter in memory belongs to one process: use a file")
        handle = Handle(*self.recipe)
        if handle.inspect(DETAIL_CACHED)["id"] != self.id:
            raise LostError(f"{self.name} has been replaced since it was opened")
        return handle

    def _look(self, handle: Handle) -> list[str]:
        self._look_at = monotonic() + LOOK_EVERY
        facts = handle.inspect(DETAIL_CACHED)
        warnings = []
        if facts["rollbacks"] > self._rollbacks:
            self._rollbacks = facts["rollbacks"]
            warnings.append("%r has been rolled back, so some items may have been new twice")
        if facts["flags"] & INFO_OVER_CAPACITY and not self._over_capacity:
            self._over_capacity = True
            warnings.append("%r is over its capacity, so more new items are taken for seen")
        return warnings

    def _log(self, warnings: list[str]) -> None:
        for warning in warnings:
            log.warning(warning, self.name)

    def close(self) -> None:
        with self._lock:
            handle, self._handle, self._closed = self._handle, None, True
        if handle is not None:
            self._log(self._look(handle))
            handle.close()

    def forget_parent(self) -> None:
        self._lock = threading.Lock()
        self._rollbacks = 0
        handle, self._handle = self._handle, None
        if handle is not None:
            handle.close()


_sources: weakref.WeakSet[Source] = weakref.WeakSet()
_received: dict[tuple[Recipe, int], Source] = {}


def received(name: str, recipe: Recipe, id: int) -> Source:
    """One for each process, since a pool pickles the filter anew for every chunk of work."""
    return _received.setdefault((recipe, id), Source(name, recipe, id))


def _in_child() -> None:
    # All at once: SQLite mistakes its locks while any of the parent's handles is left.
    for source in list(_sources):
        source.forget_parent()


os.register_at_fork(after_in_child=_in_child)
