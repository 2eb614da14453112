"""A mirrored filter against RedisBloom: its speed and its memory. This also lists the section's
other parts, which are in far_mirror.py."""
from contextlib import closing
from dataclasses import dataclass, replace

from . import far_mirror, report, servers
from .contenders import (HASH, MIRROR, PEER_BATCH, REDISBLOOM, RUN_STRIDE, Contender, address_of,
                         module_of, race_batches)
from .driver import CRAWL, NEW, Driver, Shape, Timing, Workload, in_sequence
from .report import Row, beside, figure, mebibytes, milliseconds
from .setup import ERROR_RATE, Setup

Shares = dict[Workload, dict[int, float]]

# The share of the scale's run that each turn takes, by batch size. With large batches a cell has
# enough new items for whole checkpoints. Yet all cells together stay short of the 63M items at
# which RedisBloom, growing from 1M, would add a layer.
ALONE: Shares = {CRAWL: {1: 0.015, 100: 0.4, 1000: 2.5}, NEW: {1: 0.004, 100: 0.3, 1000: 0.8}}
TOGETHER: Shares = {CRAWL: {1: 0.02, 100: 0.4, 1000: 1}, NEW: {1: 0.01, 100: 0.15, 1000: 0.3}}
TURNS_TOGETHER = 3
CREWS = {"16 threads": (1, 16), "4 processes": (4, 1), "50 processes": (50, 1)}


# ---- Speed ----

@dataclass(frozen=True)
class Match:
    """Races on one pair of filters."""
    cells: dict[Workload, dict[int, list[Timing]]]  # by batch size: ours, and then the peer's
    longest_command_ms: float

    def costs(self) -> Row:
        ours, peer = (in_sequence(side) for side in zip(
            *(cell for by_batch in self.cells.values() for cell in by_batch.values())))
        return [milliseconds(ours.longest_ns / 1e6), milliseconds(self.longest_command_ms),
                f"{ours.after_ns / ours.elapsed_ns:.0%}",
                f"{ours.idle_ns / peer.elapsed_ns:.1%} of a core, {ours.idle_writes} writes"]


def play(setup: Setup, shape: Shape, shares: Shares, workers: int = 1, threads: int = 1) -> Match:
    known = setup.scale.capacity // 2
    with Contender(setup, MIRROR, shape, known, threads) as ours, \
            Contender(setup, REDISBLOOM, shape, known, threads) as peer:
        # The log of a filter at rest is short, and would need no checkpoint for a while.
        for each in (ours, peer):
            each.run(NEW, PEER_BATCH, 2 * setup.scale.run_items)
        cells = {workload: race_batches(workload, by_batch, [ours, peer], workers)
                 for workload, by_batch in shares.items()}
        return Match(cells, ours.redis.longest_hold_ms())


def show_costs(matches: dict[str, Match]) -> None:
    report.table(["seen", "longest call", "longest command", "time that came after its turns",
                  "in RedisBloom's turns"],
                 [[name, *match.costs()] for name, match in matches.items()])


def name_of(shape: Shape) -> str:
    return f"capacity {figure(shape.capacity)}" if shape.capacity else "no count"


def speed(setup: Setup) -> None:
    """one worker, with a capacity and with no count"""
    report.paragraph("### One worker")
    matches = {name_of(shape): play(setup, shape, ALONE)
               for shape in (Shape(setup.scale.capacity), Shape(0))}
    report.table(["batch", *(f"{name}: {workload.name}" for name in matches for workload in ALONE)],
                 [[f"{batch:,}", *(beside(*by_batch[batch]) for match in matches.values()
                                   for by_batch in match.cells.values())]
                  for batch in ALONE[NEW]])
    show_costs(matches)
    report.paragraph(
        "Items a second, and in brackets the ratio to RedisBloom, which with no count grows from "
        f"1M. Each filter starts with {figure(setup.scale.capacity // 2)} items, and each cell is "
        f"the total of {setup.scale.turns} runs taken in turn. After each of seen's turns, its "
        "worker and its server are left to finish their checkpoints, and the CPU time of both, "
        "less what they use when idle, is added to the turn. Single items are timed by the "
        "hundred, so the longest call may be a hundred calls.")


def many_workers(setup: Setup) -> None:
    """16 threads, and 4 and 50 processes, with the bytes that Redis sends"""
    report.paragraph("### Many workers")
    scale = replace(setup.scale, turns=min(setup.scale.turns, TURNS_TOGETHER))
    matches = {name: play(replace(setup, scale=scale), Shape(scale.capacity), TOGETHER, *crew)
               for name, crew in CREWS.items()}
    rows: list[Row] = []
    for name, match in matches.items():
        for batch in TOGETHER[NEW]:
            row = [name, f"{batch:,}"]
            for by_batch in match.cells.values():
                row += [beside(*by_batch[batch]), " / ".join(
                    figure(each.sent_bytes / each.items) for each in by_batch[batch])]
            rows.append(row)
    report.table(["workers", "batch", *(title for workload in TOGETHER for title in (
        workload.name, "bytes: seen / RedisBloom"))], rows)
    show_costs(matches)
    report.paragraph(
        "Items a second of all workers together, and in brackets the ratio to RedisBloom, over "
        f"{scale.turns} turns that are timed as for one worker. The filters are for "
        f"{figure(scale.capacity)}, and start half full. seen's threads share one handle, and "
        "RedisBloom's have a connection each. The bytes are those that Redis sends for each item, "
        "by `total_net_output_bytes`. Every process of seen reads and applies every new item, and "
        "here they all share one machine's cores with the server.")


# ---- Memory ----

def bits_in_redis(contender: Contender) -> str:
    contender.disconnect()
    with servers.redis(contender.setup, module_of(contender.setup, contender.kind)) as empty:
        size = contender.redis.used_memory() - empty.used_memory()
    return f"{8 * size / contender.known:.2f}"


def error_rate(contender: Contender, runs: int) -> str:
    items = contender.setup.scale.run_items
    probe = in_sequence([contender.driver.run_range("check", RUN_STRIDE + run * items, items,
                                                    PEER_BATCH) for run in range(runs)])
    found = probe.items - probe.reported_new
    return f"{found / probe.items:.1e} ({found:,} in {figure(probe.items)})"


def weigh_mirror(setup: Setup, shape: Shape, items: int) -> tuple[Row, Row]:
    """What it takes in Redis, and in workers. It is filled here, for that is part of the test."""
    with Contender(setup, MIRROR, shape, known=0) as ours:
        with closing(Driver(setup, HASH.subject, address_of(HASH, ours.redis), shape)) as idle:
            idle_bytes = idle.peak_bytes()
        filling = ours.fill(0, items).verified(MIRROR.name)
        ours.wait_until_quiet(filling.longest_ns)
        peaks = [ours.driver.peak_bytes() - idle_bytes]
        ours.disconnect()
        longest_command_ms = ours.redis.longest_hold_ms()
        bits = bits_in_redis(ours)
        ours.redis.save_as(ours.snapshot)
        ours.prepare(workers=1)
        peaks.append(ours.driver.peak_bytes() - idle_bytes)
        return ([bits, error_rate(ours, 20)],
                [*(f"{mebibytes(peak)} ({8 * peak / items:.1f} bits)" for peak in peaks),
                 milliseconds(filling.longest_ns / 1e6), milliseconds(longest_command_ms)])


def weigh_peer(setup: Setup, shape: Shape, items: int) -> Row:
    with Contender(setup, REDISBLOOM, shape, items) as peer:
        errors = error_rate(peer, 2)
        return [bits_in_redis(peer), errors]


def memory(setup: Setup) -> None:
    """the bits for each item in Redis and in a worker, and the error rate"""
    report.paragraph("### Memory")
    items = setup.scale.capacity // 2
    in_redis: list[Row] = []
    in_workers: list[Row] = []
    for shape in (Shape(items), Shape(0)):
        stored, resident = weigh_mirror(setup, shape, items)
        in_redis.append([name_of(shape), *stored, *weigh_peer(setup, shape, items)])
        in_workers.append([name_of(shape), *resident])
    report.table(["filter", "seen: bits in Redis", "error rate", "RedisBloom: bits", "error rate"],
                 in_redis)
    report.table(["seen", "the writer", "a worker that joins", "longest call", "longest command"],
                 in_workers)
    report.paragraph(
        f"Each filter holds {figure(items)} items, and was asked for an error rate of "
        f"{ERROR_RATE:.0e}. One writer added them at full speed, in batches of {PEER_BATCH:,}. The "
        "bits for each item are by `used_memory` once that writer has closed its handle, less an "
        "empty server's. A worker's figure is its peak resident memory, less an idle process's.")


# Memory comes first, since it fills a filter that the next part can use.
PARTS = {"memory": memory, "speed": speed, "workers": many_workers, "far": far_mirror.keep_up,
         "check": far_mirror.check_one_line, "billion": far_mirror.load_a_billion}
DEFAULT_PARTS = [name for name in PARTS if name != "billion"]


def run(setup: Setup) -> None:
    """a mirror's speed and memory against RedisBloom, and its use from far away"""
    report.paragraph("## A mirrored filter")
    for name, part in PARTS.items():
        if name in setup.parts:
            part(setup)
