"""Opening a filter, and its calls."""
from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from . import _values as values
from ._errors import ArgumentError
from ._info import Info, QueueInfo, read_info
from ._source import Recipe, Source, received
from ._values import ADD, CHECK, OFFER, Duration, Item, milliseconds, several, whole
from ._work import FIRST_PAUSE, LONGEST_PAUSE, Lease, Task


def open(address: str | os.PathLike[str], *, create: bool = False, read_only: bool = False,
         capacity: float | None = None, error_rate: float | None = None,
         type: Literal["text", "infohash"] | None = None, grow: bool = False,
         window: Duration | None = None, max_size: float | None = None, mirrored: bool = False,
         timeout: Duration | None = None, wait_replicas: int | Literal["all"] = 0,
         fail_fast: bool = False, password: str | None = None,
         fallback: str | os.PathLike[str] | None = None, promote: bool = False) -> Filter:
    """Opens the filter at a path or a URL such as "redis://host#crawl"; or creates ":memory:".

    A time is seconds or a timedelta. The options from `capacity` to `mirrored` are stored with a
    new filter, and any that is given must match an existing one.

    Args:
        create: Create it if it is missing. Leave this out in workers, so that a loss is an error.
        read_only: Only check and inspect.
        capacity: The items that it holds. With none, it starts at a million and grows.
        error_rate: The share of new items that are taken for seen; by default 0.0001.
        type: With "infohash", an item is 20 raw bytes, hex, base32, a URN or a magnet link.
        grow: Add layers past the capacity.
        window: An item is new again after 1 to 1.5 of these.
        max_size: The bytes that growth may reach.
        mirrored: In Redis, each process keeps all the bits, so a repeat needs no round trip.
        timeout: The longest wait for a lock or a server; by default 10 seconds.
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
    flags = {values.CREATE: create, values.READ_ONLY: read_only, values.GROW: grow,
             values.FAIL_FAST: fail_fast, values.MIRRORED: mirrored, values.PROMOTE: promote}
    return Filter(Source.open(Recipe(
        os.fsencode(address), sum(flag for flag, wanted in flags.items() if wanted),
        whole("capacity", capacity), error_rate or 0, milliseconds("window", window),
        whole("max_size", max_size), values.TYPES.index(type),
        milliseconds("timeout", timeout, bits=32),
        values.ALL_REPLICAS if wait_replicas == "all" else whole("wait_replicas", wait_replicas, 0),
        os.fsencode(password or ""), os.fsencode(fallback or ""))))


class Filter:
    """An open filter, from `seen.open`. An item is bytes, or a str, which stands for its UTF-8.

    Threads may share it. After a fork, or once pickled for another process, it connects again by
    itself. A call that fails raises `seen.Error`.
    """

    def __init__(self, source: Source, owns: bool = True) -> None:
        self._source, self._owns = source, owns
        self._handle = source.handle

    def add(self, item: Item) -> bool:
        """Records the item. True if it is new, which only one of all the workers is told."""
        return self._handle(1).ask(ADD, (item,))[0]

    def add_many(self, items: Iterable[Item]) -> list[bool]:
        """As `add` of each in turn, in one batch."""
        batch = several(items)
        return self._handle(len(batch)).ask(ADD, batch)

    def __contains__(self, item: Item) -> bool:
        """Whether the item has been seen, or is a false positive."""
        return self._handle(1).ask(CHECK, (item,))[0]

    def contains_many(self, items: Iterable[Item]) -> list[bool]:
        """As `in` of each, in one batch."""
        batch = several(items)
        return self._handle(len(batch)).ask(CHECK, batch)

    def claim(self, item: Item, *, lease: Duration = 300, cooldown: Duration = 0) -> Lease:
        """Leases an unseen item, so that it is recorded only if the work on it succeeds.

            with crawl.claim(url) as mine:
                if mine:
                    fetch(url)

        No one else can claim it for `lease`, nor for `cooldown` once it is released.
        """
        return Lease(self._handle, item, lease, cooldown)

    def offer(self, item: Item, payload: Item | None = None, *,
              max_waiting: int = 1_000_000) -> bool:
        """Queues an unseen item. True if it had no entry; a seen item is False too.

        An entry keeps its last four distinct payloads, each of up to 4 KiB; the default is the
        item. A new entry beyond `max_waiting` raises FullError.
        """
        return self.offer_many((item,), None if payload is None else (payload,),
                               max_waiting=max_waiting)[0]

    def offer_many(self, items: Iterable[Item], payloads: Iterable[Item] | None = None, *,
                   max_waiting: int = 1_000_000) -> list[bool]:
        """As `offer` of each in turn, in one batch."""
        batch, extras = several(items), None if payloads is None else several(payloads)
        return self._handle(len(batch)).ask(OFFER, batch, extras, None,
                                            values.offer_terms(max_waiting))

    def take(self, most: int = 1, *, attempts: int = 5, backoff: Duration = 60,
             lease: Duration = 300) -> list[Task]:
        """Takes up to `most` entries that are due, each for `lease`, and never waits for one.

        An entry that fails is due again after `backoff`, which doubles each time, until it has had
        its `attempts`.
        """
        terms = values.task_terms(attempts, backoff, lease)
        return [Task(self._handle, row, terms)
                for row in self._handle().take(whole("most", most, 0, bits=31), terms)]

    def tasks(self, *, drain: bool = False, attempts: int = 5, backoff: Duration = 60,
              lease: Duration = 300) -> Iterator[Task]:
        """Takes one task after another, as `take` does, and waits while none is due.

            for task in crawl.tasks():
                task.done() if fetch(task.item, task.payload) else task.fail()

        With `drain`, it ends once no entry is waiting, delayed or running, on any host.
        """
        pause = FIRST_PAUSE
        while True:
            if found := self.take(attempts=attempts, backoff=backoff, lease=lease):
                yield found[0]
                pause = FIRST_PAUSE
            elif drain and self._is_drained():
                return
            else:
                time.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)

    def _is_drained(self) -> bool:
        queue = self.queue_info()
        return queue.waiting + queue.delayed + queue.running == 0

    def info(self) -> Info:
        """The filter's parameters and counts. It reads only headers."""
        return read_info(self._handle().inspect(values.DETAIL_COUNTS))

    def queue_info(self) -> QueueInfo:
        """The counts of the filter's queue."""
        return QueueInfo(*self._handle().inspect_queue())

    def close(self) -> None:
        """Frees the connections and the mirror. Every answered add is already in the store."""
        if self._owns:
            self._source.close()

    def __enter__(self) -> Filter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<seen.Filter {self._source.name!r}>"

    def __reduce__(self) -> tuple[Callable[[str, Recipe, int], Filter], tuple[str, Recipe, int]]:
        source = self._source
        if source.recipe is None:
            raise TypeError("a filter in memory belongs to one process: use a file")
        return _unpickle, (source.name, source.recipe, source.id)


def _unpickle(name: str, recipe: Recipe, id: int) -> Filter:
    return Filter(received(name, recipe, id), owns=False)
