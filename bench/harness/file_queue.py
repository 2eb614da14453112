"""The queue beside a file: two commands that offer at once, and a take from a long queue."""
import os
import resource
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from . import report
from .report import figure, mebibytes
from .retry_queue import SHORT, driving
from .setup import BenchError, Setup, output_of

OFFERERS = 2
SAMPLE_SECONDS = 0.01


@dataclass(frozen=True)
class Filling:
    seconds: list[float]  # until each command ended
    cpu_seconds: float
    bytes_written: int
    extra_bytes: int


def write_lines(path: Path, numbers: range) -> Path:
    """Writes the lines that the driver in bench/queue would offer for these numbers."""
    with path.open("w") as sink:
        sink.writelines(f"{number:040x} 203.0.113.200:51413\n" for number in numbers)
        sink.flush()
        os.fsync(sink)  # or it would be written out while the clock runs
    return path


def create(setup: Setup, path: Path) -> Path:
    output_of(setup.command, "create", path, "--capacity", setup.scale.lines)
    return path


def queue_bytes(path: Path, suffix: str) -> int:
    """The size of those files of a filter's queue whose names end in `suffix`."""
    return sum(file.stat().st_size
               for file in path.parent.glob(f"{path.name}.queue-{'?' * 16}{suffix}"))


def fill(setup: Setup, path: Path, inputs: list[Path]) -> Filling:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    started = time.monotonic()
    running = [subprocess.Popen([setup.command, "offer", path, "--field", "1", "--delimiter", " ",
                                 "--max-waiting", str(setup.scale.lines), lines])
               for lines in inputs]
    seconds = []
    largest_database = largest_others = 0
    try:
        while running:
            time.sleep(SAMPLE_SECONDS)
            largest_database = max(largest_database, queue_bytes(path, ""))
            largest_others = max(largest_others, queue_bytes(path, "-[ws]??"))
            for command in [each for each in running if each.poll() is not None]:
                running.remove(command)
                seconds.append(time.monotonic() - started)
                if command.returncode != 0:
                    raise BenchError("seen offer failed")
    finally:
        for command in running:
            command.kill()
            command.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Filling(seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
                   512 * (after.ru_oublock - before.ru_oublock),
                   largest_others + max(0, largest_database - queue_bytes(path, "")))


def report_offers(setup: Setup, path: Path) -> None:
    count = setup.scale.lines
    filling = fill(setup, path, [write_lines(path.with_name(f"input{n}"), range(n, count, OFFERERS))
                                 for n in range(OFFERERS)])
    report.table(
        ["entries", "offers/s", "the two ended after", "the queue", "extra disk",
         "CPU for each", "written for each"],
        [[figure(count), figure(count / max(filling.seconds)),
          " and ".join(f"{seconds:.1f} s" for seconds in filling.seconds),
          mebibytes(queue_bytes(path, "")), mebibytes(filling.extra_bytes),
          f"{1e6 * filling.cpu_seconds / count:.1f} µs",
          f"{filling.bytes_written / count:.0f} bytes"]])
    report.paragraph(
        "Two `seen offer` commands start at once, and each has half of the 60-byte lines. Extra "
        "disk is the most that the queue's files ever took beyond the queue's own size, as "
        f"sampled every {1000 * SAMPLE_SECONDS:.0f} ms.")


def report_takes(setup: Setup, short_path: Path, long_path: Path) -> None:
    program = setup.build / "seen-bench-queue"
    with driving(program, short_path) as short, driving(program, long_path) as long:
        short.offer(SHORT, SHORT)
        long.offered = setup.scale.lines
        rows = []
        for name, verb, count, batch in (("a take", "take", 100, 1),
                                         ("a take and its done", "work", 100, 1),
                                         ("the same, in batches of 100", "work", 1000, 100)):
            turns = [[each.cycle(count, batch, verb)[1] / count for each in (short, long)]
                     for _ in range(12 * setup.scale.turns)]
            quick, slow = (median(turn[side] for turn in turns) for side in range(2))
            rows.append([name, f"{1e6 * quick:.1f} µs",
                         f"{1e6 * slow:.1f} µs ({slow / quick:.2f}×)"])
    report.table(["for each task", f"{SHORT:,} entries", f"{figure(setup.scale.lines)} entries"],
                 rows)
    report.paragraph(f"Medians of {12 * setup.scale.turns} runs taken in turn. Each run first "
                     "offers as many entries as it takes, so the queue keeps its length.")


def run(setup: Setup) -> None:
    """the queue beside a file: two commands that offer, and takes"""
    report.paragraph("## The queue beside a file")
    with setup.folder() as folder:
        short, long = (create(setup, Path(folder) / name) for name in ("short", "long"))
        report_offers(setup, long)
        report_takes(setup, short, long)
