"""Python's values as the library takes them, and the constants of seen.h."""
import logging
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import NamedTuple

from ._errors import ArgumentError

Item = str | bytes | bytearray | memoryview
Duration = float | timedelta
Row = tuple[bytes, bytes, bytes, int, int]  # a task's item, payload, token, attempt and sightings

log = logging.getLogger("seen")

ADD, CHECK, CLAIM, RELEASE, OFFER, EXTEND, FAIL, PUT_BACK, DONE, FORGET = range(1, 11)
CREATE, READ_ONLY, GROW, FAIL_FAST, MIRRORED, PROMOTE = 1, 2, 4, 8, 16, 32
DETAIL_CACHED, DETAIL_COUNTS = 0, 1
INFO_GROWS, INFO_OVER_CAPACITY, INFO_MIRRORED, INFO_SETTLES = 1, 4, 16, 32
SKIPPED, INVALID, UNKNOWN = 0, 3, 4
TYPES = (None, "text", "infohash")
ALL_REPLICAS = 2**64 - 1


class Terms(NamedTuple):
    """As seen_terms: 0 is the library's default."""
    attempts: int = 0
    backoff_ms: int = 0
    lease_ms: int = 0
    max_waiting: int = 0


NO_TERMS = Terms()


class Batch(NamedTuple):
    """The arguments of Handle.ask."""
    verb: int
    items: tuple[Item, ...]
    payloads: tuple[Item, ...] | None = None
    tokens: bytes | None = None  # eight bytes for each item
    terms: Terms = NO_TERMS
    owner: str | None = None
    duration_ms: int = 0

    def part(self, indexes: Sequence[int]) -> "Batch":
        if len(indexes) == len(self.items):
            return self
        payloads, tokens = self.payloads, self.tokens
        return self._replace(
            items=tuple(self.items[i] for i in indexes),
            payloads=payloads and tuple(payloads[i] for i in indexes),
            tokens=tokens and b"".join(tokens[8 * i:8 * i + 8] for i in indexes))


class Policy(NamedTuple):
    """The options of `open` that this package carries out itself. Times are in seconds."""
    timeout: float
    retry_for: float
    retry_at_start: bool
    on_error: str
    renew_for: float


def whole(name: str, value: float | None, least: int = 1, bits: int = 63) -> int:
    """Takes 1e8 too. None is 0, and the library refuses what is past its own limits."""
    if value is None:
        return 0
    if not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not value >= least or value % 1:
        raise ArgumentError(f"{name} must be a whole number of {least} or more, not {value}")
    return int(min(value, 2**bits - 1))


def milliseconds(name: str, value: Duration | None, zero: int | None = None, bits: int = 63) -> int:
    """None is 0. `zero` is what no time at all stands for, where that is allowed."""
    if value is None:
        return 0
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, (int, float)):
        raise TypeError(f"{name} must be seconds or a timedelta, not {type(value).__name__}")
    if seconds == 0 and zero is not None:
        return zero
    if not seconds > 0:
        raise ArgumentError(f"{name} must be a positive time, not {value}")
    return max(1, round(min(1000 * seconds, (1 << bits) - 1)))


def seconds_or_zero(name: str, value: Duration) -> float:
    return milliseconds(name, value, zero=0) / 1000


def task_terms(attempts: int, backoff: Duration, lease: Duration) -> Terms:
    return Terms(whole("attempts", attempts, bits=32), milliseconds("backoff", backoff, zero=1),
                 milliseconds("lease", lease))


def offer_terms(max_waiting: int) -> Terms:
    return Terms(max_waiting=whole("max_waiting", max_waiting))


def as_bytes(item: Item) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, (bytes, bytearray, memoryview)):
        return bytes(item)
    raise TypeError(f"an item or a payload must be str or bytes, not {type(item)!r}")


def several(items: Iterable[Item]) -> tuple[Item, ...]:
    if isinstance(items, (str, bytes, bytearray, memoryview)):
        raise TypeError("this takes several items, and was given one: put it in a list")
    return tuple(items)
