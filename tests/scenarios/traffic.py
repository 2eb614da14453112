"""The soak's long-lived workers, what they are fed, and one byte of bookkeeping an item."""
import bisect
import contextlib
import fcntl
import os
import random
import re
import time
from pathlib import Path

from support.command import saved, unread
from support.process import start

PIPE_SIZE = 1 << 20


def as_lines(numbers):
    return b"".join(b"%d\n" % number for number in numbers)


class Worker:
    """A process that takes numbers, one a line. Those that it prints go to `on_output`."""

    def __init__(self, name, argv, folder, on_output, threads=1):
        self.name = name
        self.threads = threads
        self.on_output = on_output
        self.log = folder / f"{name}.log"
        with self.log.open("wb") as log:
            self.process = start(argv, cwd=folder, stderr=log, bufsize=0)
        for pipe in (self.process.stdin, self.process.stdout):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_SIZE)
            os.set_blocking(pipe.fileno(), False)
        self.longest_stall = 0
        self._caught_up_at = time.monotonic()
        self._partial_line = b""

    def send(self, numbers):
        lines = as_lines(numbers)
        assert self.process.poll() is None, f"{self.name} ended: {self.log.read_text()}"
        assert self.process.stdin.write(lines) == len(lines), f"{self.name} has stopped reading"

    def collect(self):
        text = self._partial_line + (self.process.stdout.read() or b"")
        *lines, self._partial_line = text.split(b"\n")
        if lines:
            self.on_output(list(map(int, lines)))

    def note_stall(self):
        now = time.monotonic()
        if unread(self.process.stdin) == 0:
            self._caught_up_at = now
        self.longest_stall = max(self.longest_stall, now - self._caught_up_at)

    def finish(self):
        self.process.stdin.close()
        # A race: a fault may strike in mid-write, and another worker may win every line.
        assert self.process.wait(30) in (0, 1, 3), f"{self.name} failed: {self.log.read_text()}"
        self.collect()

    def unknown(self):
        log = self.log.read_text()
        lines = saved(log, "(?:unanswered|skipped)")
        return map(int, lines + re.findall(r"^unknown (\d+)$", log, re.M))

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def descriptors(self):
        """How many sockets it has open, and how many other descriptors."""
        sockets = []
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                sockets.append(os.readlink(link).startswith("socket:"))
        return sockets.count(True), sockets.count(False)


class Stream:
    """The items 0, 1, 2... of one filter. All `racers` get each at once; `loaders` get bursts.

    A winning item goes on to the `followers`, which check or confirm it.
    """

    def __init__(self, name, per_tick, repeats):
        self.name = name
        self.per_tick = per_tick
        self.repeats = repeats
        self.racers = []
        self.loaders = []
        self.followers = []
        self.wins = bytearray()
        self.forgotten = 0
        self._history = []
        self._random = random.Random(name)

    def workers(self):
        return self.racers + self.loaders + self.followers

    def fresh(self, count):
        first = len(self.wins)
        self.wins += bytes(count)
        return range(first, first + count)

    def tick(self):
        self._history.append((time.monotonic(), len(self.wins)))
        numbers = self.fresh(self.per_tick)
        repeats = self._random.choices(range(numbers.stop), k=self.repeats)
        for racer in self.racers:
            racer.send([*numbers, *repeats])

    def load(self, count):
        """The loaders also race the others for their latest items."""
        numbers = self.fresh(count)
        for loader in self.loaders:
            loader.send(range(numbers.start - self.per_tick, numbers.stop))

    def sent_before(self, moment):
        """How many items there were at the first tick after that moment."""
        return self._history[bisect.bisect(self._history, (moment,))][1]

    def note_wins(self, numbers):
        for number in numbers:
            self.wins[number] = min(self.wins[number] + 1, 2)
        for follower in self.followers:
            follower.send(numbers)

    def note_forgotten(self, numbers):
        self.forgotten += len(numbers)

    def won(self, first=0, stop=None):
        return (number for number in range(len(self.wins))[first:stop] if self.wins[number])

    def dropped(self):
        """How many items had no winner, and were not reported as unknown."""
        unknown = {number for worker in self.racers + self.loaders for number in worker.unknown()}
        return self.wins.count(0) - sum(self.wins[number] == 0 for number in unknown)
