"""Every subject on every workload: the cases that we lose, too."""
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Optional

from . import chart, report
from .contenders import (BACKLOG_BATCH, BITFIELD, BITS, BULK, FILE, HASH,
                         LIBBLOOM, MARIADB, MODULE, PLAIN, REDISBLOOM,
                         VERBATIM, Contender, Kind, available)
from .driver import (CHECK, CHECK_NEW, NEW, REPEATS, Shape, Timing, Workload,
                     take_turns)
from .lines import time_seen
from .report import Row, figure
from .setup import Setup

# The rest cannot reach the large size, or would need tens of gigabytes to.
LARGE_KINDS = [FILE, PLAIN, BULK, MODULE, VERBATIM, REDISBLOOM]
KINDS = [*LARGE_KINDS, HASH, MARIADB, BITFIELD, BITS, LIBBLOOM]
WHOLE_FILE = 0  # in place of a batch size
MOST_REPEATS = 3


@dataclass(frozen=True)
class Cell:
    workload: Workload
    batch: int
    workers: int


CELLS = [Cell(workload, batch, workers) for workload, batch, workers
         in product((NEW, REPEATS, CHECK), (1, 100, 1000, 10000, WHOLE_FILE),
                    (1, 4)) if batch != WHOLE_FILE or workers == 1]


@dataclass
class Column:
    """All that was measured of one kind, at one size."""
    timings: dict[Cell, Timing]
    fullness: str
    bytes_per_item: float


Columns = dict[Kind, Column]


def applies(kind: Kind, cell: Cell) -> bool:
    if kind == LIBBLOOM and cell.workers > 1:  # it has no locking
        return False
    if kind == BITS:  # it has no batches
        return cell.batch == 1
    if kind in (PLAIN, BULK):  # each where it is meant to be used
        return (kind == BULK) == (cell.batch == WHOLE_FILE)
    return True


def time_cell(contender: Contender, cell: Cell) -> Timing:
    scale = contender.setup.scale
    repeats = min(scale.repeats, MOST_REPEATS)
    contender.runs = CELLS.index(cell) * repeats  # the same items for all
    if cell.batch == WHOLE_FILE and contender.kind.ours:
        return time_seen(contender, cell.workload)
    if cell.batch == WHOLE_FILE:
        return contender.run(cell.workload, BACKLOG_BATCH,
                             seconds=5 * scale.cell_seconds)
    # Making items that the time limit leaves unused would be most of the wait.
    few = cell.batch == 1 and contender.server
    items = scale.run_items // (100 if few else 4)
    return take_turns(repeats, partial(
        contender.run, cell.workload, cell.batch, cell.workers, items,
        scale.cell_seconds))[0]


def measure(setup: Setup, kind: Kind, capacity: int) -> Column:
    with Contender(setup, kind, Shape(capacity)) as contender:
        # Files come last, as they fill the filter most.
        cells = sorted(CELLS, key=lambda cell: cell.batch == WHOLE_FILE)
        timings = {cell: time_cell(contender, cell) for cell in cells
                   if applies(kind, cell)}
        return Column(timings, contender.fullness(), contender.finish())


def error_rate(setup: Setup, kind: Kind, column: Column) -> str:
    """Of a smaller filter, since it must be full for this."""
    if kind.exact:
        found = sum(timing.fresh - timing.reported_new
                    for timing in column.timings.values())
        return f"{found} false positives"
    items = setup.scale.run_items // 2
    same_bits = {PLAIN: BULK, BITS: BITFIELD}.get(kind, kind)
    with Contender(setup, same_bits, Shape(items), cold=True) as contender:
        contender.run_all(NEW, items)
        probe = contender.run_all(CHECK_NEW, items)
    found = probe.fresh - probe.reported_new
    return f"{found / probe.fresh:.1e} ({found} in {figure(probe.fresh)})"


def versus(kind: Kind, cell: Cell, columns: Columns) -> str:
    """Ours over the fastest peer of its sort: with a server, or without."""
    peers = [(column.timings[cell].rate, peer.name)
             for peer, column in columns.items()
             if not peer.ours and cell in column.timings
             and (peer == LIBBLOOM) == (kind == FILE)]
    if not kind.ours or not peers:
        return ""
    rate, name = max(peers)
    ratio = columns[kind].timings[cell].rate / rate
    return f"{ratio:.2f}× {name}" + (" **(slower)**" if ratio < 1 else "")


def microseconds(nanoseconds: float) -> str:
    return figure(nanoseconds / 1000) if nanoseconds else "–"


def row(kind: Kind, cell: Cell, columns: Columns) -> Optional[Row]:
    timing = columns[kind].timings.get(cell)
    if not timing:
        return None
    in_batches = cell.batch != WHOLE_FILE
    return [f"{cell.batch:,}" if in_batches else "file", str(cell.workers),
            kind.name, figure(timing.rate),
            microseconds(timing.server_ns / timing.items),
            microseconds(timing.p50_ns * in_batches),
            microseconds(timing.p99_ns * in_batches),
            versus(kind, cell, columns)]


def print_speeds(capacity: int, columns: Columns) -> None:
    for workload in (NEW, REPEATS, CHECK):
        report.paragraph(f"### {figure(capacity)} items: {workload.name}")
        rows = [row(kind, cell, columns) for cell in CELLS for kind in columns
                if cell.workload == workload]
        report.table(["batch", "workers", "subject", "items/s",
                      "server µs/item", "p50 µs", "p99 µs",
                      "against the fastest peer"], filter(None, rows))


def print_sizes(setup: Setup, usual: Columns, large: Columns) -> None:
    def size(column: Optional[Column]) -> Row:
        if not column:
            return ["–", "–"]
        return [f"{column.bytes_per_item:.2f}", column.fullness]

    scale = setup.scale
    report.paragraph("### Size and error rate")
    report.table(
        ["subject", f"bytes/item at {figure(scale.capacity)}", "held",
         f"bytes/item at {figure(scale.large_capacity)}", "held",
         f"error rate, full at {figure(scale.run_items // 2)}"],
        [[kind.name, *size(column), *size(large.get(kind)),
          error_rate(setup, kind, column)] for kind, column in usual.items()])
    report.paragraph(
        "Bytes are `used_memory` in Redis: per item of capacity for a filter, "
        "and per item held for the hash and the table, which are far smaller "
        "here than the filters' capacity. `held` is from the first timed run "
        "to the last. A row is the median of "
        f"{min(scale.repeats, MOST_REPEATS)} runs of at most "
        f"{scale.cell_seconds} s, or of one batch if that is longer. Latency "
        "is a batch's; where a run has under 100, p99 is the slowest. Workers "
        f"are threads. A `file` row is one run of the command on "
        f"{figure(scale.lines)} lines; there the peers get items from memory, "
        f"for {5 * scale.cell_seconds:g} s. MariaDB has a Unix socket, and "
        "waits for no disk.")


def panel(title: str, cell: Cell, columns: Columns) -> chart.Panel:
    """Those with a server: the others would dwarf them."""
    return chart.Panel(title, [
        chart.Bar(kind.name, column.timings[cell].rate, kind.ours)
        for kind, column in columns.items()
        if cell in column.timings and kind not in (FILE, LIBBLOOM)])


def draw(setup: Setup, columns: Columns) -> str:
    scale = setup.scale
    return chart.draw(
        f"Items a second through a server: a filter for "
        f"{figure(scale.capacity)} items, one worker",
        [panel(f"A backlog of {figure(scale.lines)} new items",
               Cell(NEW, WHOLE_FILE, 1), columns),
         panel("Batches of 10,000, 90% repeats",
               Cell(REPEATS, 10000, 1), columns),
         panel("Batches of 10,000, all new", Cell(NEW, 10000, 1), columns)])


def run(setup: Setup) -> None:
    """all workloads, batch sizes and peers, and the chart"""
    scale = setup.scale
    report.paragraph("## Every workload")
    usual = {kind: measure(setup, kind, scale.capacity)
             for kind in available(setup, KINDS)}
    print_speeds(scale.capacity, usual)
    if setup.chart:
        setup.chart.write_text(draw(setup, usual), encoding="utf-8")
    large = {kind: measure(setup, kind, scale.large_capacity)
             for kind in LARGE_KINDS if kind in usual}
    print_speeds(scale.large_capacity, large)
    print_sizes(setup, usual, large)
