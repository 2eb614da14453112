"""Runs the workers of one history, and strikes them with faults as they make progress."""
import contextlib
import ctypes
import mmap
import operator
import os
import random
import signal
import time

from history.records import PROGRAMS, TIMEOUT_MS, TURN_STEPS, Board, judge
from support.library import Handle
from support.process import start, wait_until

NAME = "history"
PATIENT_MS = 60_000
FAIL_FAST = 8
# Each worker's query and flags. Unlike workers race each other's paths.
WORKERS = [("", 0), ("", FAIL_FAST), ("path=bulk", 0), ("", 0)]
LARGEST_BATCH = 200_000
LARGEST_PROXIED_BATCH = 50
VISITORS_OFFERS = 40

# The options that create each kind of filter, for a run of that many operations. Any false
# positive is a breach; at Handle.create's error rate, 10^8 operations meet one about 1 time in 100.
FILTERS = {
    "fixed": lambda operations: {"capacity": max(operations // 2, 1_000_000)},
    "growing": lambda operations: {"capacity": operations // 100, "grow": True},
    # The workers race to fill its first two tables.
    "mirrored small": lambda operations: {"capacity": operations // 200, "mirrored": True},
    "mirrored growing": lambda operations: {**FILTERS["growing"](operations), "mirrored": True},
}


class Run:
    """`site` is from sites.py. The seed fixes the order of faults and each worker's dice."""

    def __init__(self, site, kind, folder, seed, operations):
        self.site = site
        self.folder = folder
        self.seed = seed
        self.operations = operations
        self.mirrored = kind.startswith("mirrored")
        self.faults = []
        self._names = []
        self._step = operations // 100
        random.seed(seed)
        Handle().create(site.place.url(NAME), **FILTERS[kind](operations))
        (folder / "board").write_bytes(bytes(ctypes.sizeof(Board)))
        with (folder / "board").open("r+b") as file:
            self._board = Board.from_buffer(mmap.mmap(file.fileno(), 0))
        self._workers = [self._start(number, *each) for number, each in enumerate(WORKERS)]
        self.advance()

    def _start(self, number, query="", flags=0, timeout_ms=TIMEOUT_MS, offers=()):
        """The proxy is slow, so only the first worker goes through it, and is patient."""
        way, largest = self.site.place, min(self.operations // 50, LARGEST_BATCH)
        if self.site.proxy and number == 0:
            way, largest, timeout_ms = self.site.proxy, LARGEST_PROXIED_BATCH, PATIENT_MS
        with (self.folder / f"{number}.calls").open("ab") as log:
            return start([PROGRAMS / "worker", self.folder / "board", way.url(NAME, query), number,
                          self.seed, largest, flags, timeout_ms, self.site.wait_replicas, *offers],
                         stdout=log)

    def wait(self, condition, what):
        def holds():
            for worker in self._workers:
                assert worker.poll() is None or self._board.trapped, \
                    f"{worker.stderr.read()} after {self._names}"
            return condition()
        return wait_until(holds, what, timeout=60)

    def advance(self, goal=0, offers=2):
        """Waits for `goal` operations in all, and for each worker to add and to offer new items."""
        board = self._board
        board.roll_call_offers = offers
        board.allowed = max(goal, board.operations) + self._step
        board.roll_call += 1
        while (done := board.operations) < goal:
            self.wait(lambda: board.operations > done, "the workers to carry on")
        self.wait(lambda: min(board.answered[:len(self._workers)]) == board.roll_call,
                  "the roll call")

    def hurry(self):
        """Returns with the workers at full speed, for a fault to strike calls of any size."""
        self._board.allowed = self._board.operations + 4 * self._step

    def hurry_until(self, condition, what):
        return self.wait(lambda: self.hurry() or condition(), what)

    def trap(self, signal_number, step=None):
        """Returns the number of a worker that has had the signal, by default in a checkpoint."""
        self._board.trap_step = random.randrange(TURN_STEPS) if step is None else step
        self._board.trap = signal_number
        self.hurry_until(lambda: self._board.trapped, "the trap")
        number = self._board.trapped - 1
        if signal_number == signal.SIGKILL:
            self._workers[number].wait()
        else:
            self._wait_until_stopped(number)
        self._board.trapped = 0
        return number

    def _wait_until_stopped(self, number):
        os.waitid(os.P_PID, self._workers[number].pid, os.WSTOPPED)

    def suspend(self, number):
        self._workers[number].send_signal(signal.SIGSTOP)
        self._wait_until_stopped(number)

    def await_forgets(self, count):
        goal = self._board.forgets + count
        self.wait(lambda: self._board.forgets >= goal, "forgets")

    def await_tasks(self, count):
        goal = self._board.tasks + count
        self.hurry_until(lambda: self._board.tasks >= goal, "tasks")

    def await_failures(self, enough=all):
        """Waits until a call has failed for `all` of the workers, or for `any`."""
        before = self._board.failures[:len(self._workers)]
        self.hurry_until(lambda: enough(map(operator.gt, self._board.failures, before)), "failures")

    @contextlib.contextmanager
    def all_suspended(self):
        for number in range(len(self._workers)):
            self.suspend(number)
        yield
        for number in range(len(self._workers)):
            self.resume(number)

    def visit(self):
        """Has one more worker offer some items and leave, so that nobody can offer them again."""
        visitor = self._start(len(self._workers), timeout_ms=PATIENT_MS, offers=[VISITORS_OFFERS])
        assert visitor.wait(60) == 0, visitor.stderr.read()

    def resume(self, number):
        self._workers[number].send_signal(signal.SIGCONT)

    def replace(self, number):
        self._workers[number] = self._start(number, *WORKERS[number % len(WORKERS)])

    def add_worker(self):
        self._workers.append(self._start(len(self._workers)))

    def recruit(self):
        """Returns once a new worker has loaded the filter, and written to it."""
        number = len(self._workers)
        self.add_worker()
        self.wait(lambda: self._board.answered[number], "the new worker")

    def strike(self, fault):
        self._names.append(fault.__name__)
        began = time.monotonic_ns()
        self.hurry()
        lost = fault(self) or ()
        self.advance()
        self.faults.append((began, time.monotonic_ns(), *lost))

    def play(self, faults):
        """Spreads the faults over the run's operations, in a random order."""
        for number, fault in enumerate(random.sample(faults, len(faults)), 1):
            self.advance(self.operations * number // (len(faults) + 1))
            self.strike(fault)
        self.advance(self.operations)
        return self.finish()

    def finish(self):
        self._board.stop = 1
        for worker in self._workers:
            assert worker.wait(60) == 0, worker.stderr.read()
        auditor = self._start(len(self._workers), timeout_ms=PATIENT_MS)
        assert auditor.wait(100) == 0, auditor.stderr.read()
        verdict = judge(self.folder, self.faults)
        assert verdict.figures["operations"] == self._board.operations
        timeline = "".join(f"{name}: {[round(each / 1e9, 6) for each in times[:4] if each]}\n"
                           for name, times in zip(self._names, self.faults))
        return verdict._replace(evidence=verdict.evidence + timeline)
