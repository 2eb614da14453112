"""Talks to seen-bench, the C program that does the timed work."""
import json
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Callable, Iterable, Sequence

from .setup import ERROR_RATE, BenchError, Setup, Word

UNLIMITED_SECONDS = 3600
LOADING_ITEMS = 10**4  # so many that some fall in each of a mirror's sectors


@dataclass(frozen=True)
class Shape:
    """The parameters of a filter."""
    capacity: int  # or 0 for no count
    grows: bool = False
    window_seconds: int = 0
    mirrored: bool = False

    @property
    def flags(self) -> int:
        """Those of seen_options."""
        return 4 * self.grows + 16 * self.mirrored


@dataclass(frozen=True)
class Workload:
    name: str
    operation: str
    repeat_percent: int
    zipf: bool = False


NEW = Workload("all new", "add", 0)
KNOWN = Workload("repeats", "add", 100)
CRAWL = Workload("90% repeats", "add", 90, zipf=True)
CHECK = Workload("check only (half known)", "check", 50)
CHECK_NEW = Workload("check of new items", "check", 0)


@dataclass(frozen=True)
class Timing:
    items: int
    fresh: int  # how many were truly new
    reported_new: int
    elapsed_ns: int
    started_ns: int = 0
    longest_ns: int = 0  # of one batch, or of 100 single items
    server_ns: int = 0
    sent_bytes: int = 0  # by Redis
    # The CPU time of a mirror's drivers and server after the run, which is part of `elapsed_ns`;
    # and their CPU time and writes before it, since they were last found quiet.
    after_ns: int = 0
    idle_ns: int = 0
    idle_writes: int = 0

    @property
    def rate(self) -> float:
        return self.items * 1e9 / self.elapsed_ns

    def verified(self, who: str) -> "Timing":
        """Speed counts only with right answers, false positives aside."""
        if not 0.99 * self.fresh - 2 <= self.reported_new <= self.fresh:
            raise BenchError(f"{who} called {self.reported_new} items new, "
                             f"where {self.fresh} were")
        return self


def together(timings: Sequence[Timing]) -> Timing:
    """Of workers that ran side by side."""
    started = min(each.started_ns for each in timings)
    return Timing(sum(each.items for each in timings), sum(each.fresh for each in timings),
                  sum(each.reported_new for each in timings),
                  max(each.started_ns + each.elapsed_ns for each in timings) - started, started,
                  max(each.longest_ns for each in timings))


def in_sequence(timings: Sequence[Timing]) -> Timing:
    """Of runs that came one after another."""
    sums = {field.name: sum(getattr(each, field.name) for each in timings)
            for field in fields(Timing)}
    return replace(Timing(**sums), started_ns=timings[0].started_ns,
                   longest_ns=max(each.longest_ns for each in timings))


def median(timings: Iterable[Timing]) -> Timing:
    """The run of median speed; of two, the slower."""
    ordered = sorted(timings, key=lambda timing: timing.rate)
    return ordered[(len(ordered) - 1) // 2]


def take_turns(repeats: int, *runs: Callable[[], Timing]) -> list[Timing]:
    """The median of each. Turns spread the machine's noise over them all."""
    rounds = [[run() for run in runs] for _ in range(repeats)]
    return [median(timings) for timings in zip(*rounds)]


class Driver:
    """One seen-bench process, which has one subject open."""

    def __init__(self, setup: Setup, subject: str, address: Word,
                 shape: Shape, interpreter: Sequence[Word] = ()) -> None:
        """An `interpreter` is a driver in bench/bindings, which gets its items from seen-bench."""
        words = [*interpreter, setup.driver, subject, address, shape.capacity, ERROR_RATE,
                 shape.flags, shape.window_seconds * 1000]
        self.subject = subject
        self.process = subprocess.Popen(
            [str(word) for word in words], text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.read()

    def read(self) -> dict[str, int]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise BenchError(f"the driver of {self.subject} ended with "
                             f"status {self.process.wait()}")
        return dict(json.loads(line))

    def ask(self, *words: Word) -> dict[str, int]:
        self.tell(*words)
        return self.read()

    def tell(self, *words: Word) -> None:
        print(*words, file=self.process.stdin, flush=True)

    def run_range(self, operation: str, first: int, count: int, batch: int) -> Timing:
        """On the items with consecutive numbers from `first`."""
        self.ask(operation, first, 1, 0, count, batch, 0, UNLIMITED_SECONDS * 1000)
        return Timing(**self.ask("go"))

    def load(self, known: int) -> None:
        """Has a mirror read its whole filter, by asking for items that the filter holds."""
        count = min(known, LOADING_ITEMS)
        if count and (lost := self.run_range("add", 0, count, count).reported_new):
            raise BenchError(f"a mirror that loaded its filter lacks {lost} of {count} items")

    def peak_bytes(self) -> int:
        """The most resident memory that it has had."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0])

    def finish(self) -> None:
        """Lets it close its subject, however long that takes."""
        self.process.communicate()
        if self.process.returncode != 0:
            raise BenchError(f"the driver of {self.subject} ended with "
                             f"status {self.process.returncode}")

    def close(self) -> None:
        if self.process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.communicate(timeout=2)
            self.process.kill()
            self.process.wait()
