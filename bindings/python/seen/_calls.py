"""Calls that outlast an outage, and lose nothing when they fail.

A call is a series of tries. `complete` waits between them in the caller's thread, and seen.aio does
the same in the event loop.
"""
from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import compress
from time import monotonic
from typing import Generic, TypeVar, cast

from ._errors import ArgumentError, Error, UnavailableError
from ._kept import Entry
from ._native import Handle
from ._source import Failure, Source
from ._values import (ADD, CHECK, CLAIM, DONE, EXTEND, FORGET, INVALID, NO_TERMS, OFFER, PUT_BACK,
                      RELEASE, UNKNOWN, Batch, Item, Row, Terms, as_bytes, log)

T = TypeVar("T")

FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.5  # in seconds; a pause doubles


class Call(ABC, Generic[T]):
    waits = True
    error: Error | None = None  # of the latest try
    tried_at = 0.0
    _deadline: float | None = None
    _pause = FIRST_PAUSE / 2

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def attempt(self) -> None:
        """Makes one try, which blocks. A failure of the library is left in `error`."""

    @abstractmethod
    def result(self) -> T:
        """Returns the answer or a guess, or raises, once there are no more tries."""

    def abandon(self) -> None:
        """Saves or hands back what the tries got, as the caller will not have it. It may block."""

    def next_pause(self) -> float | None:
        """The seconds until the next try, or None if there is to be none."""
        if not isinstance(self.error, UnavailableError):
            if self._deadline is not None:
                self.source.outage.note_end_of_wait(answered=True)
            return None
        outage, retry_for = self.source.outage, self.source.policy.retry_for
        if not (self.waits and retry_for) or outage.guessing or outage.closing.is_set():
            return None
        now = monotonic()
        self._deadline = self._deadline or now + retry_for
        if now >= self._deadline:
            outage.note_end_of_wait(answered=False)
            return None
        outage.note_waiting(self.error)
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        return min(self._pause, self._deadline - now)

    def guesses(self, count: int) -> bool:
        """Whether on_error covers the failure. If so, it counts `count` guessed items."""
        source = self.source
        if (not isinstance(self.error, UnavailableError) or source.policy.on_error == "fail"
                or source.outage.closing.is_set()):
            return False
        source.outage.note_guesses(count, self.error, self.tried_at, source.probe,
                                   source.is_cluster)
        return True


def complete(call: Call[T], first_try: Callable[[], None] | None = None) -> T:
    try:
        (first_try or call.attempt)()
        while (pause := call.next_pause()) is not None:
            closing, error = call.source.outage.closing, call.error
            if closing.wait(pause):
                break
            try:
                call.attempt()
            except ValueError:
                if not closing.is_set():
                    raise
                call.error = error  # the filter was closed just after the pause
                break
        return call.result()
    except BaseException:
        call.abandon()
        raise


class Query(Call[T]):
    """A call that is simply made again. `guess` gives its result under on_error, if it has one."""

    def __init__(self, source: Source, ask: Callable[[Handle], T],
                 guess: Callable[[], T] | None = None) -> None:
        super().__init__(source)
        self._ask, self._guess = ask, guess

    def attempt(self) -> None:
        self.error, self.tried_at = None, monotonic()
        try:
            self._result = self._ask(self.source.handle_for_try())
        except Error as error:
            self.error = error

    def result(self) -> T:
        if self.error is None:
            return self._result
        if self.guesses(0) and self._guess is not None:
            return self._guess()
        raise self.error


class Take(Query[list[Row]]):
    def __init__(self, source: Source, most: int, terms: Terms) -> None:
        super().__init__(source, self._take, list)
        self.terms, self._most = terms, most
        self._rows: list[Row] = []
        self.lease_ms = 0

    def _take(self, handle: Handle) -> list[Row]:
        self.source.watch_queue(handle)
        error, (self._rows, self.lease_ms) = handle.take(self._most, self.terms)
        if error is not None:
            raise error
        return self._rows

    def abandon(self) -> None:
        if self._rows:
            items, _, tokens, _, _ = zip(*self._rows)
            self.source.try_quietly(Batch(PUT_BACK, items, tokens=b"".join(tokens)))


class ChangeEntries(Query[int]):
    """Retries or removes entries. The result counts those that failed tries have changed too."""

    def __init__(self, source: Source, states: int, items: tuple[Item, ...] | None,
                 remove: bool) -> None:
        super().__init__(source, self._change)
        self._arguments = states, items, remove
        self._changed = 0

    def _change(self, handle: Handle) -> int:
        error, changed = handle.change_entries(*self._arguments)
        self._changed += changed
        if error is not None:
            raise error
        return self._changed


class ItemCall(Call[list[bool]]):
    """A call on items or tasks. Each try asks about those that still have no answer."""

    _latest: tuple[Sequence[int], list[bool | None], bytes] = (), [], b""
    _tries = 0

    def __init__(self, source: Source, batch: Batch) -> None:
        super().__init__(source)
        self.batch = batch
        self.answers: list[bool | None] = [None] * len(batch.items)
        self._open: Sequence[int] = range(len(batch.items))
        self._in_doubt: set[int] = set()  # a reply was lost, so the write may have run

    def attempt(self) -> None:
        self.record(monotonic(), self.source.try_once(self.batch.part(self._open)))

    def record(self, tried_at: float, outcome: list[bool] | Failure) -> None:
        error, answers, codes = (
            (None, cast("list[bool | None]", outcome), b"") if type(outcome) is list
            else cast(Failure, outcome))
        self._latest = self._open, answers, codes
        self.tried_at = tried_at
        self._merge()
        self._tries += 1
        if error is not None and not isinstance(error, Error):
            raise error
        self.error = error
        if isinstance(error, ArgumentError) and len(self._open) < len(self.answers):
            # The library's message counts only the items of this try.
            error.args = (re.sub(r"^the item(?: at index (\d+))?(?= is refused)", lambda found:
                                 f"the item at index {self._open[int(found[1] or 0)]}",
                                 str(error)),)
        # A task's item may be recorded while its entry is still there, so that call is repeated.
        if error is not None and self.batch.verb != DONE:
            self._open = [i for i in self._open if self.answers[i] is None]
            if not self._open and isinstance(error, UnavailableError):
                self.error = None

    def _merge(self) -> None:
        """Safe to repeat, since a KeyboardInterrupt may stop it anywhere."""
        asked, answers, codes = self._latest
        if UNKNOWN in codes:
            self._in_doubt.update(i for i, code in zip(asked, codes) if code == UNKNOWN)
        if self._tries == 0 and asked:
            self.answers = answers
            return
        for i, answer in zip(asked, answers):
            if answer is not None:
                self.answers[i] = self.answers[i] or answer

    def next_pause(self) -> float | None:
        # A reply that was cut is no outage: the store is there, and can be asked again at once.
        if (self._tries == 1 and self._in_doubt and isinstance(self.error, UnavailableError)
                and monotonic() - self.tried_at < self.source.policy.timeout / 2):
            return 0
        return super().next_pause()

    def result(self) -> list[bool]:
        if isinstance(self.error, UnavailableError):
            self._guess()
        if self.source.kept.entries:
            self._collect_kept()
        if self._in_doubt:
            self._resolve_doubts()
        if self.error is not None:
            raise self._failure(self.error)
        return cast("list[bool]", self.answers)

    def _guess(self) -> None:
        verb, new = self.batch.verb, self.source.policy.on_error == "new"
        asked, _, codes = self._latest
        unanswered = [i for i, answer in enumerate(self.answers) if answer is None]
        if not unanswered:
            self.error = None  # a task is recorded, and its entry goes when it is next taken
        elif verb == OFFER and new:
            self.guesses(0)  # no guess could keep the item from being missed
        elif INVALID in codes and self.guesses(0):
            self.error = ArgumentError(f"the item at index {asked[codes.index(INVALID)]} is "
                                       "refused: it is not of the filter's type, or too long")
        elif self.guesses(len(unanswered) if self._counts_guesses() else 0):
            for i in unanswered:
                self.answers[i] = self._guessed(i, new)
            self.error = None

    def _counts_guesses(self) -> bool:
        return self.batch.verb in (CHECK, CLAIM, OFFER)

    def _guessed(self, index: int, new: bool) -> bool:
        verb = self.batch.verb
        if verb in (ADD, DONE):
            self._in_doubt.discard(index)
            log.warning("%r may not have recorded %r, whose work is done", self.source.name,
                        self.batch.items[index])
        return not new if verb == CHECK else new and verb in (CLAIM, EXTEND)

    def _collect_kept(self) -> None:
        """Takes account of what earlier adds won and could not deliver."""

    def _resolve_doubts(self) -> None:
        """After a lost reply, a False may be the effect of this call's own first try."""
        verb = self.batch.verb
        if verb in (RELEASE, PUT_BACK) or verb in (ADD, DONE) and self._doubt_means_new():
            for i in self._in_doubt:
                if self.answers[i] is False:
                    self.answers[i] = True

    def _doubt_means_new(self) -> bool:
        return self.source.policy.on_error != "seen" and not self.source.settles()

    def _failure(self, error: Error) -> Error:
        error._answers = list(self.answers)
        error.unknown = sorted(i for i in self._in_doubt if self.answers[i] is None)
        return error


class Check(ItemCall):
    """An item whose win is kept for the next add is not yet seen, as far as the caller knows."""

    def _collect_kept(self) -> None:
        for i, item in enumerate(self.batch.items):
            if self.answers[i] and as_bytes(item) in self.source.kept.entries:
                self.answers[i] = False


class Add(ItemCall):
    """The add of a caller who will fetch each item that is answered True."""

    _saved = False

    def _counts_guesses(self) -> bool:
        return True

    def _guessed(self, index: int, new: bool) -> bool:
        return new

    def _collect_kept(self) -> None:
        kept = self.source.kept
        for i, item in enumerate(self.batch.items):
            if self.answers[i] is not None and (entry := kept.give_to_add(item)) is not None:
                if entry.certain:
                    self.answers[i] = True
                else:
                    self._in_doubt.add(i)

    def _resolve_doubts(self) -> None:
        items, answers = self.batch.items, self.answers
        doubtful = [i for i in sorted(self._in_doubt) if answers[i] is False]
        if doubtful and self._doubt_means_new():
            won = {as_bytes(item) for item, answer in zip(items, answers) if answer}
            first = {item: i for i in reversed(doubtful) if (item := as_bytes(items[i])) not in won}
            for i in first.values():
                answers[i] = True
            if first:
                log.warning("%r lost a reply, so %d items count as new although another worker may "
                            "have them too, such as %r", self.source.name, len(first),
                            next(reversed(first)))
        self._in_doubt = {i for i in self._in_doubt if answers[i] is None}

    def _save(self) -> dict[int, Entry]:
        """Keeps the wins and the items in doubt for the next add, and returns the wins."""
        items = self.batch.items
        wins = {i: Entry(as_bytes(items[i]), True) for i, won in enumerate(self.answers) if won}
        in_doubt = [Entry(as_bytes(items[i]), False) for i in sorted(self._in_doubt)
                    if i not in wins and self.source.policy.on_error != "seen"]
        if wins or in_doubt:
            self.source.kept.keep([*wins.values(), *in_doubt])
        self._saved = True
        return wins

    def _failure(self, error: Error) -> Error:
        answers, kept, wins = super()._failure(error)._answers, self.source.kept, self._save()

        def hand_over(pickled: bool) -> None:
            for i, entry in wins.items():
                answers[i] = kept.give_to_error(entry)
            if pickled:  # whoever unpickles the error may never look
                kept.log(entry for i, entry in wins.items() if answers[i])

        error._hand_over = hand_over
        return error

    def abandon(self) -> None:
        if not self._saved:
            self._merge()
            self._save()


class Forget(ItemCall):
    """Whoever next adds a forgotten item wins it in the store, so its kept win is dropped."""

    _began_at: float | None = None

    def record(self, tried_at: float, outcome: list[bool] | Failure) -> None:
        self._began_at = self._began_at or tried_at
        super().record(tried_at, outcome)

    def _guess(self) -> None:
        self.guesses(0)  # no guess can make an item new again, so the call fails

    def _collect_kept(self) -> None:
        self.source.kept.drop_forgotten(compress(self.batch.items, self.answers),
                                        self._began_at or 0)

    def _resolve_doubts(self) -> None:
        for i in self._in_doubt:
            if self.answers[i] is False:
                self.answers[i] = True

    def abandon(self) -> None:
        self._merge()
        self._collect_kept()


class Claim(ItemCall):
    def __init__(self, source: Source, item: Item, lease_ms: int) -> None:
        text = as_bytes(item)
        self._key = source.owners.key(text)
        self._owner = source.owners.assign(self._key)
        super().__init__(source, Batch(CLAIM, (text,), None, None, NO_TERMS, self._owner, lease_ms))

    def result(self) -> list[bool]:
        answered = self.error is None
        answers = super().result()
        if not answers[0] and answered:
            self.source.owners.note_refused(self._key, self._owner)
        elif not answers[0]:
            self.source.owners.note_abandoned(self._key, self._owner)
        return answers

    def abandon(self) -> None:
        self._merge()
        release = self.batch._replace(verb=RELEASE, duration_ms=0)
        if not self.answers[0] or self.source.try_quietly(release) == [None]:
            self.source.owners.note_abandoned(self._key, self._owner)


def item_call(source: Source, batch: Batch) -> ItemCall:
    kinds: dict[int, type[ItemCall]] = {ADD: Add, CHECK: Check, FORGET: Forget}
    return kinds.get(batch.verb, ItemCall)(source, batch)


def add_or_check(source: Source, verb: int, items: tuple[Item, ...]) -> list[bool]:
    """The usual way is short, as a repeat takes under 1 µs."""
    handle, now = source.open_handle, monotonic()
    if handle is None or now >= source.look_at or source.outage.skipping:
        return complete(item_call(source, Batch(verb, items)))
    outcome = handle.ask(verb, items)
    if type(outcome) is list and not (source.kept.entries and source.kept.has_any(items)):
        return outcome
    return _complete_tried(item_call(source, Batch(verb, items)), now, outcome)


def _complete_tried(call: ItemCall, tried_at: float, outcome: list[bool] | Failure) -> list[bool]:
    return complete(call, lambda: call.record(tried_at, outcome))
