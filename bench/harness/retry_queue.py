"""The queue, against BullMQ on the same server."""
import json
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Iterator

from . import report, servers
from .report import Row, figure
from .servers import HOST, Server
from .setup import ROOT, BenchError, Setup, Word, output_of

SHORT = 1000  # entries
# The share of the scale's run that each turn takes, by batch size.
SHARES = {1: 0.001, 100: 0.005}


@dataclass
class Driver:
    """A program in bench/queue."""
    process: "subprocess.Popen[str]"
    offered: int = 0

    def seconds(self, verb: str, first: int, count: int, batch: int) -> float:
        assert self.process.stdin and self.process.stdout
        print(verb, first, count, batch, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise BenchError(f"a driver failed to {verb}")
        return int(answer) / 1e9

    def offer(self, count: int, batch: int) -> float:
        self.offered += count
        return self.seconds("offer", self.offered - count, count, batch)

    def cycle(self, count: int, batch: int, verb: str = "work") -> tuple[float, float]:
        """The seconds to offer so many, and then to work as many off."""
        return self.offer(count, batch), self.seconds(verb, self.offered - count, count, batch)


@contextmanager
def driving(*words: Word) -> Iterator[Driver]:
    with subprocess.Popen([str(word) for word in words], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Driver(process)
        finally:
            process.kill()


@contextmanager
def seen_queue(setup: Setup, server: Server, name: str, *options: str) -> Iterator[Driver]:
    url = f"redis://{HOST}:{server.endpoint}#{name}"
    output_of(setup.command, "create", url, "--capacity", setup.scale.capacity, *options)
    with driving(setup.build / "seen-bench-queue", url) as driver:
        yield driver


def compare(setup: Setup, drivers: list[Driver], batch: int) -> Iterator[Row]:
    """The last driver is the peer."""
    count = int(setup.scale.run_items * SHARES[batch]) // batch * batch
    turns = [[each.cycle(count, batch) for each in drivers]
             for _ in range(3 * setup.scale.turns + 1)][1:]  # the first warms them up
    for name, steps in (("offer", slice(1)), ("take and done", slice(1, 2)),
                        ("all three", slice(2))):
        *ours, peer = (count / median(sum(cycle[steps]) for cycle in cycles)
                       for cycles in zip(*turns))
        yield [name, str(batch), figure(peer),
               *(f"{figure(rate)} ({rate / peer:.1f}×)" for rate in ours)]


def report_depth(setup: Setup, server: Server) -> None:
    depth = setup.scale.lines
    with seen_queue(setup, server, "short") as short, seen_queue(setup, server, "long") as long:
        short.offer(SHORT, SHORT)
        before = server.statistic("used_memory")
        long.offer(depth, SHORT)
        size = (server.statistic("used_memory") - before) / depth
        turns = [[each.cycle(100, 1, "take")[1] for each in (short, long)]
                 for _ in range(12 * setup.scale.turns)]
    quick, slow = (median(turn[side] for turn in turns) for side in range(2))
    report.paragraph(
        f"A take with {figure(depth)} entries waiting lasts {slow / quick:.2f}× as long as with "
        f"{SHORT:,}. An entry with a 60-byte line takes {size:.0f} bytes in Redis.")


def run(setup: Setup) -> None:
    """offer, take and done, against BullMQ"""
    assert setup.bullmq
    version = json.loads((setup.bullmq / "node_modules/bullmq/package.json").read_text())["version"]
    report.paragraph("## The queue, against BullMQ")
    with servers.redis(setup) as server:
        with ExitStack() as stack:
            drivers = [stack.enter_context(each) for each in (
                seen_queue(setup, server, "plain"),
                seen_queue(setup, server, "mirrored", "--mirrored"),
                driving("node", ROOT / "bench/queue/bullmq.js", setup.bullmq, server.endpoint))]
            report.table(["step", "batch", "BullMQ, items/s", "seen", "seen, mirrored"],
                         [row for batch in SHARES for row in compare(setup, drivers, batch)])
        report.paragraph(
            f"One worker each, on one server with no module; medians of {3 * setup.scale.turns} "
            "runs taken in turn. seen is the C library, with filters for "
            f"{figure(setup.scale.capacity)} items. "
            f"BullMQ {version}, on Node {output_of('node', '--version').strip()}, has "
            "`addBulk` and a concurrency of 100 for batches, and `removeOnComplete`, so unlike "
            "seen it does not remember what is done.")
        report_depth(setup, server)
