"""Keeps what failed, interrupted and cancelled adds have recorded, for the next add of each item.

The store says "new" only once. If that answer did not reach the caller, a second add would be told
"seen", and nobody would fetch the item.
"""
from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from time import monotonic

from ._values import Item, as_bytes, log

MAX_BYTES = 64 << 20  # beyond what the latest call left
ENTRY_BYTES = 200  # what an entry takes beside its item


class Entry:
    """An item that an add won, or may have won if its reply was lost."""

    __slots__ = ("item", "certain", "made_at", "given_to_add", "logged")

    def __init__(self, item: bytes, certain: bool) -> None:
        self.item, self.certain, self.made_at = item, certain, monotonic()
        self.given_to_add = self.logged = False


class Kept:
    """The entries of one open filter, oldest first."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.entries: OrderedDict[bytes, Entry] = OrderedDict()
        self._bytes = 0
        self._lock = threading.RLock()  # a signal handler may close the filter
        self.log_at_once = False  # after the close, and in a process that may end without one

    def keep(self, entries: Sequence[Entry]) -> None:
        with self._lock:
            dropped = []
            while self._bytes > MAX_BYTES:
                dropped.append(self._remove(next(iter(self.entries.values()))))
            for entry in entries:
                if (earlier := self.entries.get(entry.item)) is not None:
                    if earlier.certain and not entry.certain:
                        continue
                    self._remove(earlier)
                self.entries[entry.item] = entry
                self._bytes += len(entry.item) + ENTRY_BYTES
        self.log(dropped)
        if self.log_at_once:
            self.log(entries)

    def _remove(self, entry: Entry) -> Entry:
        del self.entries[entry.item]
        self._bytes -= len(entry.item) + ENTRY_BYTES
        return entry

    def has_any(self, items: Iterable[Item]) -> bool:
        return any(as_bytes(item) in self.entries for item in items)

    def give_to_add(self, item: Item) -> Entry | None:
        with self._lock:
            if (entry := self.entries.get(as_bytes(item))) is not None:
                self._remove(entry).given_to_add = True
            return entry

    def give_to_error(self, entry: Entry) -> bool:
        """False if a later add has had the win."""
        with self._lock:
            if self.entries.get(entry.item) is entry:
                self._remove(entry)
            return not entry.given_to_add

    def drop_forgotten(self, items: Iterable[Item], began_at: float) -> None:
        """An entry from after the forget began may be of a later add, so it stays."""
        with self._lock:
            for item in items:
                entry = self.entries.get(as_bytes(item))
                if entry is not None and entry.made_at < began_at:
                    self._remove(entry)

    def log(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if not entry.logged:
                entry.logged = True
                log.warning("%r %s recorded %r as new, for an add that failed or was cancelled",
                            self._name, "has" if entry.certain else "may have", entry.item)

    def log_all(self) -> None:
        with self._lock:
            self.log_at_once = True
            entries = list(self.entries.values())
        self.log(entries)
