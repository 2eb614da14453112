"""Talks to seen-bench, the C program that does the timed work."""
import json
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from typing import Callable, Iterable

from .setup import ERROR_RATE, BenchError, Setup, Word


@dataclass(frozen=True)
class Shape:
    """The parameters of a filter."""
    capacity: int
    grows: bool = False
    window_seconds: int = 0


@dataclass(frozen=True)
class Workload:
    name: str
    operation: str
    repeat_percent: int


NEW = Workload("all new", "add", 0)
REPEATS = Workload("90% repeats", "add", 90)
CHECK = Workload("check only (half known)", "check", 50)
CHECK_NEW = Workload("check of new items", "check", 0)


@dataclass(frozen=True)
class Timing:
    items: int
    fresh: int  # how many were truly new
    reported_new: int
    elapsed_ns: int
    p50_ns: int = 0  # of one batch
    p99_ns: int = 0
    server_ns: int = 0

    @property
    def rate(self) -> float:
        return self.items * 1e9 / self.elapsed_ns

    def verified(self, who: str) -> "Timing":
        """Speed counts only with right answers, false positives aside."""
        if not 0.99 * self.fresh - 2 <= self.reported_new <= self.fresh:
            raise BenchError(f"{who} called {self.reported_new} items new, "
                             f"where {self.fresh} were")
        return self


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
                 shape: Shape) -> None:
        words = [setup.driver, subject, address, shape.capacity, ERROR_RATE,
                 int(shape.grows), shape.window_seconds * 1000]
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
        print(*words, file=self.process.stdin, flush=True)
        return self.read()

    def close(self) -> None:
        if self.process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.communicate(timeout=2)
            self.process.kill()
            self.process.wait()
