"""Work in hand: a lease on an item, or a task from the queue."""
from __future__ import annotations

import os
from collections.abc import Sequence

from ._calls import Call, Claim, ItemCall, Take, complete
from ._errors import UnavailableError
from ._renewal import Hold
from ._source import Source
from ._values import (ADD, DONE, EXTEND, FAIL, GIVE_UP, PUT_BACK, RELEASE, Batch, Duration, Reason,
                      Row, Terms, encode_reason, retry_delay_ms)


def is_urgent(kind: type[BaseException] | None) -> bool:
    """Whether a block that ends so must not wait for the store: it is being stopped, or has
    waited already. Its lease then runs out, if one try cannot hand it back."""
    return kind is not None and (not issubclass(kind, Exception)
                                 or issubclass(kind, UnavailableError))


class Held:
    """What leases and tasks share, in both seen and seen.aio."""

    def __init__(self, source: Source, hold: Hold, is_open: bool) -> None:
        self._source, self._hold, self._open = source, hold, is_open
        self._block_pid = os.getpid()

    def _is_unwinding_in_child(self, kind: type[BaseException] | None) -> bool:
        """A child that was forked inside the block and exits must leave the work to its parent."""
        return kind is not None and os.getpid() != self._block_pid

    def _start_renewing(self) -> None:
        self._block_pid = os.getpid()
        self._source.renewer.enter(self._hold, self._source.renew)

    def _stop_renewing(self) -> None:
        self._source.renewer.leave(self._hold)

    def _end_renewing(self) -> None:
        self._source.renewer.end(self._hold)


class HandBack(ItemCall):
    """Ends work that did not succeed."""

    def __init__(self, source: Source, batch: Batch, hold: Hold, urgent: bool) -> None:
        super().__init__(source, batch)
        self._hold, self.waits = hold, not urgent

    def attempt(self) -> None:
        if self.batch.verb == RELEASE:
            self.source.renewer.wait_for_renewal(self._hold)
        super().attempt()

    def result(self) -> list[bool]:
        if isinstance(self.error, UnavailableError) and not self.waits:
            return [False]  # the block's own exception goes on
        return super().result()


class BaseLease(Held):
    def __init__(self, claim: Claim, granted: bool, cooldown_ms: int) -> None:
        super().__init__(claim.source, Hold(claim.batch, claim.batch.duration_ms), granted)
        self._granted, self._cooldown_ms = granted, cooldown_ms

    def __bool__(self) -> bool:
        return self._granted

    def _extending(self) -> Call[list[bool]]:
        return ItemCall(self._source, self._hold.batch)

    def _recording(self) -> Call[list[bool]]:
        self._open = False
        self._end_renewing()
        return ItemCall(self._source, Batch(ADD, self._hold.batch.items))

    def _releasing(self, urgent: bool = False) -> Call[list[bool]]:
        self._open = False
        self._end_renewing()
        batch = self._hold.batch._replace(verb=RELEASE, duration_ms=self._cooldown_ms)
        return HandBack(self._source, batch, self._hold, urgent)

    def _ending(self, kind: type[BaseException] | None) -> Call[list[bool]]:
        return self._recording() if kind is None else self._releasing(is_urgent(kind))


class Lease(BaseLease):
    """The outcome of `Filter.claim`: true if the item is unseen and was leased to you.

    As a context manager it renews itself while the block runs, for up to `renew_for`. It then
    records the item, or releases it after an exception. It does none of this if it is false, or
    has been ended.
    """

    def extend(self) -> bool:
        """Renews the lease. False if it has passed to another worker, or has been ended."""
        return self._open and complete(self._extending())[0]

    def done(self) -> bool:
        """Records the item. True if you were the first to; a false lease records nothing."""
        return self._granted and complete(self._recording())[0]

    def release(self) -> bool:
        """Hands the item back, to be claimed after the cooldown. True if it was still yours."""
        return self._granted and complete(self._releasing())[0]

    def __enter__(self) -> Lease:
        if self._open:
            self._start_renewing()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._open and not self._is_unwinding_in_child(kind):
            complete(self._ending(kind))


class BaseTask(Held):
    item: bytes
    """As it was offered with this payload."""
    payload: bytes
    """The newest that has not been tried, or else the newest."""
    attempt: int
    """From 1."""
    sightings: int
    """How often the item has been offered."""

    def __init__(self, take: Take, row: Row) -> None:
        self.item, self.payload, token, self.attempt, self.sightings = row
        renewal = Batch(EXTEND, (self.item,), None, token, take.terms)
        super().__init__(take.source, Hold(renewal, take.lease_ms), True)

    def _failure_terms(self, reason: Reason | None, retry_after: Duration | None = None,
                       give_up: bool = False) -> Terms:
        return self._hold.batch.terms._replace(
            flags=GIVE_UP if give_up else 0, reason=encode_reason(reason),
            delay_ms=retry_delay_ms(retry_after))

    def _batch(self, verb: int, terms: Terms | None) -> Batch:
        if verb != EXTEND:
            self._end_renewing()
        renewal = self._hold.batch
        return Batch(verb, renewal.items, None, renewal.tokens, terms or renewal.terms)

    def _ending(self, error: BaseException | None) -> tuple[int, Terms | None]:
        """How a block ends the task. An interrupt, an exit or a cancellation is not its fault."""
        if isinstance(error, Exception):
            return FAIL, self._failure_terms(error)
        return DONE if error is None else PUT_BACK, None

    def _handing_back(self, verb: int, terms: Terms | None) -> Call[list[bool]]:
        return HandBack(self._source, self._batch(verb, terms), self._hold, urgent=True)

    def _note_extended(self) -> None:
        self._source.renewer.note_lease(self._hold, self._source.lease_ms(self._hold.batch))

    def __repr__(self) -> str:
        return f"<Task {self.item!r}, payload {self.payload!r}, attempt {self.attempt}>"


class Task(BaseTask):
    """One attempt at an entry of the queue. End each task: until its lease runs out, one that is
    left open may keep the process from getting others.

    As a context manager it renews itself while the block runs, for up to `renew_for`. It is done
    at the end, fails with an exception as its reason, and is put back on an interrupt or an exit.
    The exception goes on.
    """

    def _ask(self, verb: int, terms: Terms | None = None) -> bool:
        self._open &= verb == EXTEND
        return complete(ItemCall(self._source, self._batch(verb, terms)))[0]

    def done(self) -> bool:
        """Records the item and removes its entry. True if the item was not yet seen."""
        return self._ask(DONE)

    def fail(self, reason: Reason | None = None, *, retry_after: Duration | None = None) -> bool:
        """Counts the attempt. True if the task was still yours.

        Unless that was its last attempt, the entry is due again after `retry_after`, or else after
        its back-off. A negative time means now, and the longest is a year. The entry keeps 255
        bytes of `reason`, which is a str, bytes or an exception.
        """
        return self._ask(FAIL, self._failure_terms(reason, retry_after))

    def give_up(self, reason: Reason | None = None) -> bool:
        """As `fail`, but the entry gets no further attempt."""
        return self._ask(FAIL, self._failure_terms(reason, give_up=True))

    def put_back(self) -> bool:
        """Makes the entry due at once, and counts no attempt. True if the task was still yours."""
        return self._ask(PUT_BACK)

    def extend(self) -> bool:
        """Renews the lease. True if the task was still yours."""
        try:
            return self._ask(EXTEND)
        finally:
            self._note_extended()

    def __enter__(self) -> Task:
        if self._open:
            self._start_renewing()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None,
                 _: object) -> None:
        if not self._open or self._is_unwinding_in_child(kind):
            return
        if is_urgent(kind):
            self._open = False
            complete(self._handing_back(*self._ending(error)))
        else:
            self._ask(*self._ending(error))


def ending_together(tasks: Sequence[Task], verb: int, terms: Terms | None = None) -> ItemCall:
    """One call that ends several tasks of one filter."""
    batches = [task._batch(verb, terms) for task in tasks]
    return ItemCall(tasks[0]._source, batches[0]._replace(
        items=tuple(task.item for task in tasks),
        tokens=b"".join(batch.tokens or b"" for batch in batches)))
