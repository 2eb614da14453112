"""Python's values as the library takes them, and the constants of seen.h."""
import logging
from collections.abc import Iterable, Sequence
from datetime import timedelta
from math import inf
from typing import Literal, NamedTuple

from ._errors import ArgumentError

Item = str | bytes | bytearray | memoryview
Duration = float | timedelta
Row = tuple[bytes, bytes, bytes, int, int]  # a task's item, payload, token, attempt and sightings
# An entry's item, payloads, reason, time in milliseconds, state, attempts, sightings and priority.
EntryRow = tuple[bytes, tuple[bytes, ...], bytes, int, int, int, int, int]
Order = Literal["oldest", "hottest"]
State = Literal["waiting", "delayed", "running", "given_up", "unrecorded"]
StateName = State | Literal["given-up"]  # as the command spells it
States = StateName | Iterable[StateName]
Reason = str | bytes | BaseException

log = logging.getLogger("seen")

ADD, CHECK, CLAIM, RELEASE, OFFER, EXTEND, FAIL, PUT_BACK, DONE, FORGET = range(1, 11)
CREATE, READ_ONLY, GROW, FAIL_FAST, MIRRORED, PROMOTE = 1, 2, 4, 8, 16, 32
DETAIL_CACHED, DETAIL_COUNTS = 0, 1
INFO_GROWS, INFO_OVER_CAPACITY, INFO_MIRRORED, INFO_SETTLES, INFO_FALLBACK = 1, 4, 16, 32, 64
SKIPPED, INVALID, UNKNOWN = 0, 3, 4
TYPES = (None, "text", "infohash")
ALL_REPLICAS = NO_BOUND = 2**64 - 1
FORCE, GIVE_UP, IF_ABSENT = 1, 2, 4
ORDERS: dict[Order, int] = {"oldest": 1, "hottest": 2}
STATES: dict[State, int] = {"waiting": 1, "delayed": 2, "running": 4, "given_up": 8,
                            "unrecorded": 16}
REASON_BYTES = 255
YEAR = 365 * 24 * 3600  # seconds


class Terms(NamedTuple):
    """As seen_terms: 0 leaves a field of the policy to the value that is stored."""
    attempts: int = 0
    backoff_ms: int = 0
    lease_ms: int = 0
    max_waiting: int = 0
    order: int = 0
    flags: int = 0
    priority: int = 0
    delay_ms: int = 0
    reason: bytes = b""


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


def retry_delay_ms(retry_after: Duration | None) -> int:
    """The time may come from a web server, so no number is refused: it is kept within a year."""
    seconds = retry_after.total_seconds() if isinstance(retry_after, timedelta) else retry_after
    if isinstance(seconds, (int, float)):
        seconds = min(seconds, YEAR) if seconds > 0 else 0
    return milliseconds("retry_after", seconds, zero=1)


def seconds_or_zero(name: str, value: Duration) -> float:
    return milliseconds(name, value, zero=0) / 1000


def task_terms(attempts: int | None, backoff: Duration | None, lease: Duration | None) -> Terms:
    return Terms(whole("attempts", attempts, bits=32), milliseconds("backoff", backoff, zero=1),
                 milliseconds("lease", lease))


def _bound(max_waiting: float | None) -> int:
    return NO_BOUND if max_waiting == inf else whole("max_waiting", max_waiting)


def policy_terms(order: Order | None, max_waiting: float | None, attempts: int | None,
                 backoff: Duration | None, lease: Duration | None) -> Terms:
    if order is not None and order not in ORDERS:
        raise ArgumentError(f"order must be 'oldest' or 'hottest', not {order!r}")
    return task_terms(attempts, backoff, lease)._replace(max_waiting=_bound(max_waiting),
                                                         order=ORDERS[order] if order else 0)


def offer_terms(priority: int, delay: Duration, force: bool, max_waiting: float | None) -> Terms:
    if not isinstance(priority, int):
        raise TypeError(f"priority must be an int, not {type(priority).__name__}")
    if not -2**31 <= priority < 2**31:
        raise ArgumentError(f"priority must be from {-2**31} to {2**31 - 1}, not {priority}")
    return Terms(max_waiting=_bound(max_waiting), flags=FORCE if force else 0, priority=priority,
                 delay_ms=milliseconds("delay", delay, zero=0))


def encode_reason(reason: Reason | None) -> bytes:
    """Makes any text or exception fit for C, so that a task's failure never fails for its reason.

    A str is cut here, since the library's cut could split a character.
    """
    if not isinstance(reason, bytes):
        try:
            text = "" if reason is None else str(reason)
        except Exception:
            text = ""
        if isinstance(reason, BaseException):
            text = type(reason).__name__ + (text and f": {text}")
        reason = text.encode(errors="replace")[:REASON_BYTES].decode(errors="ignore").encode()
    return reason.replace(b"\0", b"?")


def selection(items: Iterable[Item] | None,
              state: States | None) -> tuple[int, tuple[Item, ...] | None]:
    """The bits of the states and the items, as the calls on entries take them."""
    given = STATES if state is None else [state] if isinstance(state, str) else list(state)
    names = ["given_up" if name == "given-up" else name for name in given]
    for name in names:
        if name not in STATES:
            raise ArgumentError(f"a state must be one of {list(STATES)}, not {name!r}")
    if not names:
        raise ArgumentError("state must name at least one state")
    return (sum(bit for name, bit in STATES.items() if name in names),
            None if items is None else several(items))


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
