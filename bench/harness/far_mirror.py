"""What a mirror must read from Redis, and how it fares where Redis is far away."""
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event
from typing import Iterator

from . import report, servers
from .contenders import MIRROR, RUN_STRIDE, Contender, address_of
from .driver import NEW, Driver, Shape, Timing, in_sequence
from .report import Row, figure, mebibytes, milliseconds
from .setup import BenchError, Setup, output_of

FAR_DELAY_US = 20_000
PACE = 100_000  # the writer's new items a second
SMALL_BATCHES = (1, 2, 5, 10, 20, 50)
STEP = PACE // 10  # the writer says how far it is after so many items
LOOK = 1000  # the far worker checks so many of the writer's latest items, and adds as many

LINK_DELAY_US = 10_000
LINK_BYTES_PER_SECOND = 10**9 // 8
BULK_VALUE_BYTES = 2**20


def size_of(contender: Contender) -> int:
    return contender.driver.ask("footprint")["bytes"]


@contextmanager
def joined(contender: Contender, relay: servers.Relay) -> Iterator[tuple[Driver, float]]:
    """A new worker with the whole filter in its memory, and the seconds that this took."""
    started = time.monotonic()
    with closing(Driver(contender.setup, MIRROR.subject, address_of(MIRROR, relay),
                        contender.shape)) as worker:
        worker.load(contender.known)
        yield worker, time.monotonic() - started


# ---- Beside a writer ----

class Writer:
    """Adds new items at a steady pace, until it is told to stop."""

    def __init__(self, driver: Driver, first: int) -> None:
        self.driver = driver
        self.first = first
        self.end = first  # the items below this number are acknowledged
        self.begun = Event()
        self.stop = Event()

    def write(self, batch: int) -> float:
        """Returns the items a second that it managed."""
        try:
            self.driver.ask("pace", PACE)
            started = time.monotonic()
            while not self.stop.is_set():
                self.driver.run_range("add", self.end, STEP, batch).verified("the writer")
                self.end += STEP
                self.begun.set()
            return (self.end - self.first) / (time.monotonic() - started)
        finally:
            self.stop.set()
            self.begun.set()


def follow(worker: Driver, writer: Writer, seconds: float) -> tuple[Timing, Timing]:
    """The worker's checks of the writer's latest items, and its adds of its own."""
    checks: list[Timing] = []
    adds: list[Timing] = []
    deadline = time.monotonic() + seconds
    while not checks or time.monotonic() < deadline and not writer.stop.wait(0.2):
        checks.append(worker.run_range("check", writer.end - LOOK, LOOK, LOOK))
        adds.append(worker.run_range("add", writer.first + RUN_STRIDE + LOOK * len(adds), LOOK,
                                     LOOK))
    return in_sequence(checks), in_sequence(adds).verified("the far worker")


def join_beside_writer(setup: Setup, batch: int) -> tuple[Row, bool]:
    """Also says whether the writer kept its pace."""
    with Contender(setup, MIRROR) as ours, ThreadPoolExecutor() as pool, \
            servers.delayed(setup, ours.redis, FAR_DELAY_US) as relay:
        ours.prepare(workers=1)
        size = size_of(ours)
        writer = Writer(ours.driver, RUN_STRIDE)
        rate = pool.submit(writer.write, batch)
        try:
            writer.begun.wait()
            with joined(ours, relay) as (worker, seconds):
                read_to_join, joined_at = relay.sent_bytes(), writer.end
                checks, adds = follow(worker, writer, 2 * setup.scale.window_seconds)
                read_later = relay.sent_bytes() - read_to_join
                written_later = writer.end - joined_at
        finally:
            writer.stop.set()
    row = [f"{batch:,}", figure(rate.result()), f"{seconds:.1f} s", f"{read_to_join / size:.2f}×",
           f"{read_later / size:.2f}× ({figure(read_later / max(written_later, 1))} bytes)",
           f"{checks.reported_new:,} of {figure(checks.items)}",
           milliseconds(max(checks.longest_ns, adds.longest_ns) / 1e6)]
    return row, rate.result() > 0.98 * PACE


def small_batches(setup: Setup) -> list[int]:
    """Those with which a writer that is alone has speed to spare."""
    with Contender(setup, MIRROR) as ours:
        return [batch for batch in SMALL_BATCHES
                if ours.run(NEW, batch, PACE, seconds=0.3).rate > 1.5 * PACE]


def keep_up(setup: Setup) -> None:
    """a worker 20 ms away joins, and keeps up beside a busy writer"""
    report.paragraph("### Far away")
    rows = [join_beside_writer(setup, 100)[0]]
    for batch in small_batches(setup):
        row, kept_pace = join_beside_writer(setup, batch)
        rows.append(row)
        if kept_pace:
            break
    report.table(["writer's batch", "its items a second", "time to join", "read to join",
                  "read afterwards", "latest items missed", "longest call"], rows)
    report.paragraph(
        f"A writer beside the server adds {PACE:,} new items a second to a filter of "
        f"{figure(setup.scale.capacity // 2)}. A worker {FAR_DELAY_US // 1000} ms away loads the "
        f"whole filter. For {2 * setup.scale.window_seconds} s it then checks the writer's latest "
        f"{LOOK:,} items, and adds as many of its own, a few times a second. What it reads is "
        "given as a multiple of the filter's size, so a second load would show as 1× or more, and "
        "in brackets for each of the writer's items.")


# ---- Loading ----

def check_one_line(setup: Setup) -> None:
    """the bytes that `seen check` reads for one line"""
    report.paragraph("### A check of one line")
    line = setup.scratch / "line"
    line.write_text(output_of(setup.driver, "lines", 0, 1, 0, 1))
    with Contender(setup, MIRROR) as ours:
        ours.fill(ours.known, setup.scale.capacity)
        size = size_of(ours)
        ours.disconnect()
        before, started = ours.sent_bytes(), time.monotonic()
        if output_of(setup.command, "check", ours.address, line) != line.read_text():
            raise BenchError("seen check did not print a line that the filter holds")
        seconds, read = time.monotonic() - started, ours.sent_bytes() - before
    report.paragraph(
        f"On a filter of {figure(setup.scale.capacity)} items and {mebibytes(size)}, whose writer "
        f"has ended, `seen check` of one line reads {mebibytes(read)}, or {read / size:.1%} of the "
        f"filter, and takes {milliseconds(1000 * seconds)}.")


def bulk_rate(server: servers.Server, relay: servers.Relay, size: int) -> float:
    """The bytes a second of one pipeline of GETs, which reads about `size` bytes."""
    server.ask(f"SETRANGE bulk {BULK_VALUE_BYTES - 1} x")
    values = size // BULK_VALUE_BYTES + 1
    room = bytearray(BULK_VALUE_BYTES)
    with servers.connect(relay.endpoint) as link:
        started = time.monotonic()
        link.sendall(b"GET bulk\r\n" * values + b"QUIT\r\n")
        read = sum(iter(lambda: link.recv_into(room), 0))
        return read / (time.monotonic() - started)


def load_a_billion(setup: Setup) -> None:
    """a filter of 1B items, loaded over a slow link; needs 8 GB and ten minutes"""
    report.paragraph("### A large filter over a slow link")
    items = 10 * setup.scale.capacity
    with Contender(setup, MIRROR, Shape(items), known=items) as ours, \
            servers.delayed(setup, ours.redis, LINK_DELAY_US, LINK_BYTES_PER_SECOND) as relay:
        ours.disconnect()
        with joined(ours, relay) as (worker, seconds):
            read, size = relay.sent_bytes(), worker.ask("footprint")["bytes"]
        longest_command_ms = ours.redis.longest_hold_ms()
        bulk = bulk_rate(ours.redis, relay, min(size, 4 * LINK_BYTES_PER_SECOND))
    report.paragraph(
        f"A filter of {figure(items)} items and {mebibytes(size)} loads in {seconds:.1f} s over a "
        f"link of {8 * LINK_BYTES_PER_SECOND / 1e9:g} Gbit/s with {LINK_DELAY_US // 1000} ms of "
        f"delay. That is {size / seconds / bulk:.0%} of the {mebibytes(bulk)} a second that a "
        f"pipeline of `GET`s gets there. The worker reads {read / size:.2f}× the filter's size, "
        f"and the longest command takes {milliseconds(longest_command_ms)}.")
