"""What a filter and its queue say of themselves."""
from dataclasses import dataclass
from math import inf, isnan
from typing import Any

from ._values import (INFO_GROWS, INFO_MIRRORED, INFO_OVER_CAPACITY, NO_BOUND, ORDERS, STATES,
                      TYPES, EntryRow, Order, State, Terms)

_ORDER_NAMES = {code: name for name, code in ORDERS.items()}
_STATE_NAMES = {bit: name for name, bit in STATES.items()}


@dataclass(frozen=True)
class Info:
    """A filter's parameters and size. Later versions may add fields."""
    type: str
    """Either "text" or "infohash"."""
    capacity: int
    error_rate: float | None
    """The rate that it was made for; None where RedisBloom does not tell."""
    window: float | None
    """In seconds."""
    max_size: int | None
    grows: bool
    mirrored: bool
    items: int
    """An estimate after a merge, or past the capacity."""
    over_capacity: bool
    bytes: int
    layers: int
    rollbacks: int
    """How often this handle has found the store gone back to an older state."""
    repeats: int
    """The items that the store has answered as seen on this handle."""
    fallback_repeats: int
    """Those of the repeats that only the fallback knew, and that would be new without it."""
    log_bytes: int = 0
    """What a mirrored filter takes in its store beside `bytes`."""
    worker_bytes: int = 0
    """About the memory that a mirrored filter takes in each process that uses it."""


@dataclass(frozen=True)
class QueueInfo:
    """How many entries a queue has of each kind, and its totals. Later versions may add fields.

    A total counts what all workers together have done since the last clear.
    """
    waiting: int
    delayed: int
    running: int
    given_up: int
    """The total of entries that were given up."""
    unrecorded: int
    """Done, and waiting for room in the filter."""
    oldest: float
    """The seconds for which the oldest waiting entry has been due; under "hottest", the coldest."""
    offered: int
    """The total of offers that made an entry, or found one."""
    refused: int
    """The total of offers that found the queue full."""
    dropped: int
    """The total of entries that made way for hotter ones."""
    done: int
    """The total of tasks that were done."""
    failed: int
    """The total of attempts that failed."""
    idle: float
    """The seconds since a worker last asked for a task, or else since the queue was made."""
    bytes: int
    """Of Redis's memory, or of disk; 0 if unknown."""


@dataclass(frozen=True)
class QueuePolicy:
    """What is stored with a queue; see `Filter.set_queue_policy`. Times are in seconds."""
    order: Order
    max_waiting: float
    """An int, or else math.inf if there is no bound."""
    attempts: int
    backoff: float
    lease: float


@dataclass(frozen=True)
class QueueEntry:
    """An item in the queue, as `Filter.list_entries` found it. Later versions may add fields."""
    item: bytes
    state: State
    attempts: int
    """With the attempt that is running."""
    sightings: int
    priority: int
    time: float
    """The Unix time when it is due, its lease ends, or it was given up or done."""
    payloads: tuple[bytes, ...]
    """The newest comes first."""
    reason: str
    """Of the last failure, or else empty. Bytes that are not UTF-8 become U+FFFD."""


def read_policy(terms: Terms) -> QueuePolicy:
    return QueuePolicy(_ORDER_NAMES[terms.order],
                       inf if terms.max_waiting == NO_BOUND else terms.max_waiting, terms.attempts,
                       terms.backoff_ms / 1000, terms.lease_ms / 1000)


def read_entry(row: EntryRow) -> QueueEntry:
    item, payloads, reason, time_ms, state, attempts, sightings, priority = row
    return QueueEntry(item, _STATE_NAMES[state], attempts, sightings, priority, time_ms / 1000,
                      payloads, reason.decode(errors="replace"))


def read_info(raw: dict[str, Any]) -> Info:
    flags = raw["flags"]
    return Info(type=TYPES[raw["type"]] or "text", capacity=raw["capacity"],
                error_rate=None if isnan(raw["error_rate"]) else raw["error_rate"],
                window=raw["window_ms"] / 1000 or None, max_size=raw["max_size"] or None,
                grows=bool(flags & INFO_GROWS), mirrored=bool(flags & INFO_MIRRORED),
                items=raw["items"], over_capacity=bool(flags & INFO_OVER_CAPACITY),
                bytes=raw["bytes"], layers=raw["layers"], rollbacks=raw["rollbacks"],
                repeats=raw["repeats"], fallback_repeats=raw["fallback_repeats"],
                log_bytes=raw["log_bytes"], worker_bytes=raw["worker_bytes"])
