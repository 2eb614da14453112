"""Opening a filter, and its calls."""
from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, ParamSpec

from . import _values as values
from ._calls import (FIRST_PAUSE, LONGEST_PAUSE, ChangeEntries, Claim, Forget, ItemCall, Query,
                     Take, add_or_check, complete)
from ._errors import ArgumentError
from ._info import Info, QueueEntry, QueueInfo, QueuePolicy, read_entry, read_info, read_policy
from ._native import Handle
from ._source import Recipe, Source, received
from ._values import (ADD, CHECK, FORGET, OFFER, Batch, Duration, Item, Order, Policy, States,
                      Terms, milliseconds, seconds_or_zero, several, whole)
from ._work import Lease, Task

_P = ParamSpec("_P")

TIMEOUT = 10.0  # the library's default
# At their default settings, Sentinel takes over 30 s to fail over, and a Cluster over 15 s.
RETRY_FOR = 120.0


def _connected(describe: Callable[_P, Filter]) -> Callable[_P, Filter]:
    """Adds the step that blocks. seen.aio unwraps `open`, and takes that step in its own way."""
    @functools.wraps(describe)
    def connect(*arguments: _P.args, **options: _P.kwargs) -> Filter:
        crawl = describe(*arguments, **options)
        complete(crawl._connecting())
        return crawl
    return connect


@_connected
def open(address: str | os.PathLike[str], *, create: bool = False, read_only: bool = False,
         capacity: float | None = None, error_rate: float | None = None,
         type: Literal["text", "infohash"] | None = None, grow: bool = False,
         window: Duration | None = None, max_size: float | None = None, mirrored: bool = False,
         timeout: Duration | None = None, retry_for: Duration | None = None,
         on_error: Literal["fail", "seen", "new"] = "fail", renew_for: Duration = 3600,
         wait_replicas: int | Literal["all"] = 0,
         fail_fast: bool = False, password: str | None = None,
         fallback: str | os.PathLike[str] | None = None, promote: bool = False) -> Filter:
    """Opens the filter at a path or a URL such as "redis://host#crawl"; or creates ":memory:".

    A time is seconds or a timedelta. The options from `capacity` to `mirrored` are stored with a
    new filter, and any that is given must match an existing one.

    Args:
        create: Create it if it is missing. Leave this out in workers, so that a loss is an error.
        read_only: Only check and inspect.
        capacity: The items to expect, past which it grows. With none, it starts at a million.
        error_rate: The share of new items that are taken for seen; by default 0.0001.
        type: With "infohash", an item is 20 raw bytes, hex, base32, a URN or a magnet link.
        grow: Expect to grow far past the capacity.
        window: An item is new again after 1 to 1.5 of these.
        max_size: The bytes that growth may reach.
        mirrored: Keep fingerprints, with a copy in each process. A repeat then needs no round trip,
            the filter takes memory only as it fills, and items can be forgotten.
        timeout: The longest wait for a lock or a server; by default 10 seconds.
        retry_for: How long a call goes on trying after that. By default it is two minutes once
            the store has been reached, or 0 with `on_error` or `fail_fast`. A time that you give
            applies to opening too.
        on_error: What an item counts as after that; with "fail", the call raises.
        renew_for: How long a lease or a task renews itself while its block runs; 0 for not at all.
        wait_replicas: Acknowledge an add only once so many Redis replicas have it.
        fail_fast: Do not wait again for a server that has timed out.
        password: For a URL with none; by default $SEEN_PASSWORD.
        fallback: The address of an older filter, whose items count as seen.
        promote: Record in this filter too what is found in the fallback.
    """
    if type not in values.TYPES:
        raise ArgumentError(f"type must be 'text' or 'infohash', not {type!r}")
    if error_rate == 0:
        raise ArgumentError("error_rate cannot be 0: a Bloom filter has false positives")
    if on_error not in ("fail", "seen", "new"):
        raise ArgumentError(f"on_error must be 'fail', 'seen' or 'new', not {on_error!r}")
    timeout_ms = milliseconds("timeout", timeout, bits=32)
    default_wait = RETRY_FOR if on_error == "fail" and not fail_fast else 0
    policy = Policy(timeout_ms / 1000 or TIMEOUT,
                    seconds_or_zero("retry_for", default_wait if retry_for is None else retry_for),
                    retry_for is not None, on_error, seconds_or_zero("renew_for", renew_for))
    # Short tries keep a wait interruptible, and let the other masters' items through.
    fail_fast = fail_fast or policy.retry_for > 0 or on_error != "fail"
    flags = {values.CREATE: create, values.READ_ONLY: read_only, values.GROW: grow,
             values.FAIL_FAST: fail_fast, values.MIRRORED: mirrored, values.PROMOTE: promote}
    recipe = Recipe(
        os.fsencode(address), sum(flag for flag, wanted in flags.items() if wanted),
        whole("capacity", capacity), error_rate or 0, milliseconds("window", window),
        whole("max_size", max_size), values.TYPES.index(type), timeout_ms,
        values.ALL_REPLICAS if wait_replicas == "all" else whole("wait_replicas", wait_replicas, 0),
        os.fsencode(password or ""), os.fsencode(fallback or ""))
    return Filter(Source(repr(recipe), recipe, policy))


class Filter:
    """An open filter, from `seen.open`. An item is bytes, or a str, which stands for its UTF-8.

    Threads may share it. After a fork, or once pickled for another process, it connects again by
    itself. A call waits out an outage, and raises `seen.Error` if it fails all the same.
    """

    def __init__(self, source: Source, owns: bool = True) -> None:
        self._source, self._owns = source, owns

    def _connecting(self) -> Query[None]:
        call: Query[None] = Query(self._source, lambda _: None, guess=lambda: None)
        call.waits = self._source.policy.retry_at_start
        return call

    def add(self, item: Item) -> bool:
        """Records the item. True if it is new, which only one of all the workers is told.

        If the store's reply is lost and the truth cannot be known, it is True, with a warning.
        """
        return add_or_check(self._source, ADD, (item,))[0]

    def add_many(self, items: Iterable[Item]) -> list[bool]:
        """As `add` of each in turn, in one batch."""
        return add_or_check(self._source, ADD, several(items))

    def __contains__(self, item: Item) -> bool:
        """Whether the item has been seen, or is a false positive."""
        return add_or_check(self._source, CHECK, (item,))[0]

    def contains_many(self, items: Iterable[Item]) -> list[bool]:
        """As `in` of each, in one batch."""
        return add_or_check(self._source, CHECK, several(items))

    def forget(self, item: Item) -> bool:
        """Makes the item new again for every worker, which takes 100 ms. True if it was seen.

        Only a mirrored filter can forget, and not an item that its fallback or its Bloom base has.
        Another item with the same fingerprint is forgotten too, about as often as a false positive.
        """
        return self.forget_many((item,))[0]

    def forget_many(self, items: Iterable[Item]) -> list[bool]:
        """As `forget` of each, in one batch and one wait.

        If some items cannot be forgotten, it forgets the others and raises `seen.Error`, whose
        `answers` has None for those that stay seen.
        """
        return complete(Forget(self._source, Batch(FORGET, several(items))))

    def claim(self, item: Item, *, lease: Duration = 300, cooldown: Duration = 0) -> Lease:
        """Leases an unseen item, so that it is recorded only if the work on it succeeds.

            with crawl.claim(url) as mine:
                if mine:
                    fetch(url)

        No one else can claim it while the block runs, for `lease` after this worker has died, or
        for `cooldown` once it is released.
        """
        cooldown_ms = milliseconds("cooldown", cooldown, zero=0)
        claim = Claim(self._source, item, milliseconds("lease", lease))
        return Lease(claim, complete(claim)[0], cooldown_ms)

    def set_queue_policy(self, *, order: Order | None = None, max_waiting: float | None = None,
                         attempts: int | None = None, backoff: Duration | None = None,
                         lease: Duration | None = None) -> None:
        """Stores the options that you give with the queue, for every worker from its next call.

        Args:
            order: With "oldest", the default, a full queue refuses new items. With "hottest", what
                was offered lately and often comes first, and a full queue drops its coldest entry.
            max_waiting: The unfinished entries that the queue may hold, or math.inf for no bound;
                by default a million.
            attempts: After so many an entry is given up; by default 5.
            backoff: The wait after the first failure, which then doubles; by default a minute.
            lease: After this, a task that is not renewed is handed out again; by default 5 minutes.
        """
        complete(self._setting_policy(
            values.policy_terms(order, max_waiting, attempts, backoff, lease)))

    def _setting_policy(self, policy: Terms) -> Query[None]:
        return Query(self._source, lambda handle: handle.set_queue_policy(policy))

    def queue_policy(self) -> QueuePolicy:
        """The policy that is stored with the queue now."""
        return complete(self._reading_policy())

    def _reading_policy(self) -> Query[QueuePolicy]:
        def read(handle: Handle) -> QueuePolicy:
            handle.inspect_queue()  # the handle knows only the policy that its last call found
            return read_policy(Terms(*handle.get_queue_policy()))
        return Query(self._source, read)

    def offer(self, item: Item, payload: Item | None = None, *, priority: int = 0,
              delay: Duration = 0, force: bool = False, max_waiting: float | None = None) -> bool:
        """Queues an unseen item. True if it had no entry; a seen item is False too.

        It never waits for room. If the queue is full and its order is "oldest", a new entry raises
        FullError. The item and the payload may each have 256 KiB.

        Args:
            payload: By default the item. An entry keeps its last four distinct payloads, or fewer
                if they are very large.
            priority: Higher comes first. An entry keeps the highest that it was offered with.
            delay: A new entry is due only after this time.
            force: Queue the item even if it is seen, or rests after it was given up.
            max_waiting: The bound for this call, in place of the stored one.
        """
        return self.offer_many((item,), None if payload is None else (payload,), priority=priority,
                               delay=delay, force=force, max_waiting=max_waiting)[0]

    def offer_many(self, items: Iterable[Item], payloads: Iterable[Item] | None = None, *,
                   priority: int = 0, delay: Duration = 0, force: bool = False,
                   max_waiting: float | None = None) -> list[bool]:
        """As `offer` of each in turn, in one batch."""
        return complete(self._offering(items, payloads,
                                       values.offer_terms(priority, delay, force, max_waiting)))

    def _offering(self, items: Iterable[Item], payloads: Iterable[Item] | None,
                  terms: Terms) -> ItemCall:
        return ItemCall(self._source, Batch(
            OFFER, several(items), None if payloads is None else several(payloads), None, terms))

    def take(self, most: int = 1, *, attempts: int | None = None, backoff: Duration | None = None,
             lease: Duration | None = None) -> list[Task]:
        """Takes up to `most` entries that are due, and never waits for one.

        An option that you give applies to these tasks, in place of the stored policy's. An entry
        whose workers keep dying runs alone, so a process may get nothing until it has ended the
        tasks that it holds.
        """
        call = self._taking(most, attempts, backoff, lease)
        return [Task(call, row) for row in complete(call)]

    def _taking(self, most: int, attempts: int | None, backoff: Duration | None,
                lease: Duration | None) -> Take:
        return Take(self._source, whole("most", most, 0, bits=31),
                    values.task_terms(attempts, backoff, lease))

    def tasks(self, *, drain: bool = False, attempts: int | None = None,
              backoff: Duration | None = None, lease: Duration | None = None) -> Iterator[Task]:
        """Takes one task after another, as `take` does, and waits while none is due.

            for task in crawl.tasks():
                task.done() if fetch(task.item, task.payload) else task.fail()

        Each task renews itself until the loop asks for the next.
        With `drain`, it ends once no entry is waiting, delayed or running, on any host.
        """
        pause = FIRST_PAUSE
        while True:
            if found := self.take(attempts=attempts, backoff=backoff, lease=lease):
                found[0]._start_renewing()
                try:
                    yield found[0]
                finally:
                    found[0]._stop_renewing()
                pause = FIRST_PAUSE
            elif drain and complete(self._asking_if_drained()):
                return
            else:
                time.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)

    def _asking_if_drained(self) -> Query[bool]:
        def is_drained(handle: Handle) -> bool:
            queue = QueueInfo(*handle.inspect_queue())
            return queue.waiting + queue.delayed + queue.running == 0
        return Query(self._source, is_drained, guess=lambda: False)

    def list_entries(self, items: Iterable[Item] | None = None, *, state: States | None = None,
                     limit: int | None = None) -> list[QueueEntry]:
        """The queue's entries, state by state, and the waiting in the order of their turns.

        Workers carry on meanwhile, so an entry that changes may be missed, or be listed twice.

        Args:
            items: Only the entries of these items.
            state: Only those in this state, or in one of several: "waiting", "delayed", "running",
                "given_up" or "unrecorded".
            limit: Stop after so many. Give it for a large queue, since the list is in memory.
        """
        return complete(self._listing(items, state, limit))

    def _listing(self, items: Iterable[Item] | None, state: States | None,
                 limit: int | None) -> Query[list[QueueEntry]]:
        chosen, most = values.selection(items, state), whole("limit", limit) or sys.maxsize
        return Query(self._source,
                     lambda handle: list(map(read_entry, handle.list_entries(*chosen, most))))

    def retry_entries(self, items: Iterable[Item] | None = None, *,
                      state: States | None = None) -> int:
        """Makes the given-up entries due now, with all their attempts, and returns their number.

        With `items` or `state` it chooses as `list_entries` does, and ends those delays too.
        """
        return complete(self._retrying(items, state))

    def _retrying(self, items: Iterable[Item] | None, state: States | None) -> ChangeEntries:
        if items is None and state is None:
            state = "given_up"
        return ChangeEntries(self._source, *values.selection(items, state), remove=False)

    def remove_entries(self, items: Iterable[Item] | None = None, *,
                       state: States | None = None) -> int:
        """Deletes entries without recording their items, and returns their number.

        It chooses as `list_entries` does, and needs `items` or `state`.
        """
        return complete(self._removing(items, state))

    def _removing(self, items: Iterable[Item] | None, state: States | None) -> ChangeEntries:
        if items is None and state is None:
            raise ArgumentError("give the items or the state to remove, or call empty_queue")
        return ChangeEntries(self._source, *values.selection(items, state), remove=True)

    def empty_queue(self) -> int:
        """Removes every entry but the unrecorded, whose work is done, and returns their number."""
        return complete(self._emptying())

    def _emptying(self) -> ChangeEntries:
        return self._removing(None, ("waiting", "delayed", "running", "given_up"))

    def info(self) -> Info:
        """The filter's parameters and counts. It reads only headers."""
        return complete(self._inspecting())

    def _inspecting(self) -> Query[Info]:
        return Query(self._source, lambda handle: read_info(handle.inspect(values.DETAIL_COUNTS)))

    def queue_info(self) -> QueueInfo:
        """The counts and the totals of the filter's queue."""
        return complete(self._inspecting_queue())

    def _inspecting_queue(self) -> Query[QueueInfo]:
        return Query(self._source, lambda handle: QueueInfo(*handle.inspect_queue()))

    def close(self) -> None:
        """Frees the connections and the mirror. Every answered add is already in the store.

        Calls of other threads that are waiting for the store raise UnavailableError.
        """
        if self._owns:
            self._source.close()

    def __enter__(self) -> Filter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<seen.Filter {self._source.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._source
        if source.in_memory:
            raise TypeError("a filter in memory belongs to one process: use a file")
        return _unpickle, (source.name, source.recipe, source.policy, source.id)


def _unpickle(name: str, recipe: Recipe, policy: Policy, id: int | None) -> Filter:
    return Filter(received(name, recipe, policy, id), owns=False)
