"""libseen for Python tests: each Handle is a process, tests/driver.

Answers come as a string with one letter an item, such as "NNO". As a batch, `range(5, 9)` stands
for `items(9)[5:]`, and is much quicker.
"""
import collections
import contextlib
import enum
import json
import re
import time
import types

import pytest

from support.process import BUILD, as_bytes, at_test_end, start

Status = enum.IntEnum(
    "Status", "OK ARGUMENT NOT_FOUND EXISTS MISMATCH LOST FORMAT UNAVAILABLE "
    "DENIED FULL UNSUPPORTED IO MEMORY CANCELLED", start=0)
Severity = enum.IntEnum("Severity", "FINE RISK BROKEN", start=0)
Detail = enum.IntEnum("Detail", "CACHED COUNTS FILL", start=0)
Finding = collections.namedtuple("Finding", "severity topic message")
SKIPPED, NEW, OLD, INVALID, UNKNOWN, BUSY, YOURS = LETTERS = "SNOIUBY"

# For calls that are meant to time out. A handle's other calls have the same limit, and must
# keep it on a busy machine. The default is 10 s, so a call that ends within DEADLINE_S has obeyed.
SHORT_MS = 1000
DEADLINE_S = 8


def items(count, prefix="item"):
    return [f"{prefix}-{number}" for number in range(count)]


def having(letter, batch, answers):
    """The items of `batch` that got that answer."""
    return [item for item, answer in zip(batch, answers, strict=True)
            if answer == letter]


class SeenError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status.name}: {message}")
        self.status = status
        self.message = message
        self.answers = None


@contextlib.contextmanager
def fails(status, *, naming=""):
    """Expects a timely SeenError whose message matches the regex `naming`."""
    began = time.monotonic()
    with pytest.raises(SeenError) as caught:
        yield caught
    assert time.monotonic() - began < DEADLINE_S
    assert caught.value.status == status, caught.value
    assert caught.value.message and caught.value.message.isprintable()
    assert re.search(naming, caught.value.message, re.IGNORECASE)


class Handle:
    """Options are those of seen_options, and `create`, `grow`, `read_only`.

    `wrapper` is a command that runs the process, such as prlimit.
    """

    def __init__(self, wrapper=(), env=None):
        self.process = start([*wrapper, BUILD / "tests" / "driver"],
                             stderr=None, env=env)
        at_test_end(self.close)

    def close(self):
        """An orderly exit, so that leaks are looked for. If its server has just been stopped, a
        mirror's thread may first have to time out."""
        if self.process.poll() is None:
            self.process.stdin.close()
            assert self.process.wait(5 * DEADLINE_S) == 0

    def _request(self, verb, progress=None, **fields):
        """Returns the lines of data, and a SeenError or None."""
        pairs = (f"{name}={int(value) if isinstance(value, int) else value}"
                 for name, value in fields.items() if value is not None)
        self.process.stdin.write(as_bytes(["\t".join([verb, *pairs])]))
        self.process.stdin.flush()
        lines = []
        while not (line := self.process.stdout.readline().decode()
                   ).startswith("status\t"):
            assert line, f"the driver died: {self.process.wait()}"
            if line.startswith("progress\t"):
                cancel = progress and progress(*map(int, line.split()[1:]))
                self.process.stdin.write(b"n" if cancel is True else b"y")
                self.process.stdin.flush()
            else:
                lines.append(line[:-1])
        _, status, message = line[:-1].split("\t", 2)
        status = Status(int(status))
        return lines, SeenError(status, message) if status else None

    def _call(self, verb, **fields):
        lines, error = self._request(verb, **fields)
        if error:
            raise error
        return lines

    def _info(self, verb, **fields):
        return types.SimpleNamespace(
            **json.loads(self._call(verb, **fields)[0]))

    def attempt(self, verb, batch, **fields):
        """Returns the answers of a call on items, and a SeenError or None."""
        if isinstance(batch, range):
            fields["first"] = batch.start
        else:
            fields["items"] = ",".join(as_bytes(item).hex() for item in batch)
        lines, error = self._request(verb, **fields, count=len(batch))
        answers = lines[0].translate(str.maketrans("0123456", LETTERS))
        assert not answers.strip(LETTERS), "an answer was left unset"
        assert error or (SKIPPED not in answers and UNKNOWN not in answers)
        return answers, error

    def _batch(self, verb, batch, **fields):
        answers, error = self.attempt(verb, batch, **fields)
        if error:
            error.answers = answers
            raise error
        return answers

    def open(self, address, **options):
        self._call("open", address=address, **options)
        return self

    def create(self, address, capacity=100_000, error_rate=1e-9, **options):
        """By default, a filter in which no test meets a false positive."""
        return self.open(address, create=True, capacity=capacity,
                         error_rate=error_rate, **options)

    def drop(self, address, **options):
        self._call("drop", address=address, **options)

    def plan(self, **options):
        return self._info("plan", **options)

    def add(self, batch):
        return self._batch("add", batch)

    def check(self, batch):
        return self._batch("check", batch)

    def forget(self, batch):
        return self._batch("forget", batch)

    def inspect(self, detail=Detail.COUNTS):
        return self._info("inspect", detail=detail)

    def layers(self):
        return [types.SimpleNamespace(**json.loads(line))
                for line in self._call("layers")]

    def claim(self, batch, lease_ms=600_000, owner=None):
        return self._batch("claim", batch, lease_ms=lease_ms, owner=owner)

    def release(self, batch, cooldown_ms=0, owner=None):
        return self._batch("release", batch, cooldown_ms=cooldown_ms,
                           owner=owner)

    def at(self, unix_ms):
        """Stops the windows' clock there, except for creating a filter."""
        self._call("clock", now=unix_ms)
        return self

    def copy(self, to, **options):
        """`progress(done, total)` runs in mid-call, and True cancels."""
        self._call("copy", to=to, **options)

    def merge(self, source, **options):
        """Into this handle's filter. It takes `progress` too."""
        self._call("merge", source=source, **options)

    def load(self, **options):
        """It takes `progress` too."""
        self._call("load", **options)
        return self

    def save(self, to):
        self._call("save", to=to)

    def tune(self, log_length=0, thread=True):
        """Before a mirrored filter is opened: shortens its log, or leaves out its thread."""
        self._call("tune", log_length=log_length, no_thread=not thread)
        return self

    def round(self):
        """With no thread: does one round of the thread's work."""
        self._call("round")

    def checkpoint(self, most=100):
        """With no thread: takes the turns that are due, and trims the log."""
        self._call("checkpoint", most=most)

    def names(self, address):
        return self._call("list", address=address)

    def clear(self):
        self._call("clear")

    def doctor(self, repair=False):
        rows = (line.split("\t")
                for line in self._call("doctor", repair=repair))
        return [Finding(Severity(int(row[0])), *row[1:]) for row in rows]


def assert_works(handle, prefix="probe", size=200):
    """Unused items are new once, and old from then on."""
    batch = items(size, prefix)
    assert handle.check(batch) == NEW * len(batch)
    assert handle.add(batch) == NEW * len(batch)
    assert handle.add(batch) == OLD * len(batch)


def assert_loud(handle, batch, status, *, naming=""):
    """Both calls fail, again and again, and call none of `batch` new."""
    for call in (handle.add, handle.check) * 2:
        with fails(status, naming=naming) as caught:
            call(batch)
        assert NEW not in caught.value.answers
