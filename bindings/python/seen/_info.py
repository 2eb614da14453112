"""What a filter and its queue say of themselves."""
from dataclasses import dataclass
from math import isnan
from typing import Any

from ._values import INFO_GROWS, INFO_MIRRORED, INFO_OVER_CAPACITY, TYPES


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
    """How many entries a queue has of each kind. Later versions may add fields."""
    waiting: int
    delayed: int
    running: int
    given_up: int
    unrecorded: int
    """Done, and waiting for room in the filter."""
    oldest: float
    """The seconds for which the first of the waiting has been due."""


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
