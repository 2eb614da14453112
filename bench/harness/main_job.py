"""The main job: infohashes through a file, or through an unmodified Redis."""
import os
import shutil
from functools import partial

from . import report
from .contenders import BITS, FILE, LIBBLOOM, REDIS, RUN_STRIDE, Contender
from .driver import NEW, REPEATS, Workload, take_turns
from .lines import time_command, time_dedup, write_lines
from .report import Row, figure
from .setup import Setup

BATCH = 1000
SINGLE_ITEMS = 1000


def against_libbloom(setup: Setup) -> tuple[Row, str]:
    with Contender(setup, FILE) as ours, Contender(setup, LIBBLOOM) as peer:
        mine, theirs = take_turns(setup.scale.repeats,
                                  partial(ours.run, NEW, 10 * BATCH),
                                  partial(peer.run, NEW, 10 * BATCH))
        what = f"file, new items in batches of {10 * BATCH:,}, against "
        return (report.speedup(what + "libbloom", mine, theirs, 10),
                f"the file {ours.fullness()}, libbloom {peer.fullness()}")


def against_awk(setup: Setup) -> list[Row]:
    """Every awk that is installed, as they differ severalfold."""
    found = [shutil.which(name) for name in ("awk", "gawk", "mawk")]
    awks = sorted({os.path.realpath(path) for path in found if path})
    lines = partial(write_lines, setup, [RUN_STRIDE, 1, 0])
    mine, *theirs = take_turns(
        min(setup.scale.repeats, 3), partial(time_dedup, setup, FILE),
        *(partial(lambda awk: time_command(lines(), awk, "!s[$0]++"), awk)
          for awk in awks))
    return [report.speedup(
        f"`seen dedup` of {figure(setup.scale.lines)} new lines, against "
        f"`{os.path.basename(awk)} '!s[$0]++'`", mine, timing, 20)
        for awk, timing in zip(awks, theirs)]


def against_bits(ours: Contender, peer: Contender, workload: Workload,
                 target: float) -> Row:
    mine, theirs = take_turns(ours.setup.scale.repeats,
                              partial(ours.run, workload, BATCH),
                              partial(peer.run, workload, BATCH))
    return report.speedup(
        f"plain Redis, {workload.name} in batches of {BATCH:,}, against a "
        "bit per round trip", mine, theirs, target)


def round_trips(ours: Contender, repeat_percent: int) -> float:
    """The mean for one item: the server writes once in each round trip."""
    assert ours.server
    replies = partial(ours.server.statistic, "total_writes_processed")
    before = replies() + 1  # the answer to this question is one
    ours.run_all(Workload("single", "add", repeat_percent), SINGLE_ITEMS, 1)
    return (replies() - before) / SINGLE_ITEMS


def run(setup: Setup) -> None:
    """a file against libbloom and awk; plain Redis against SETBIT"""
    scale = setup.scale
    report.paragraph("## The main job")
    in_file, fullness = against_libbloom(setup)
    rows = [in_file, *against_awk(setup)]
    with Contender(setup, REDIS) as ours, Contender(setup, BITS) as peer:
        rows.append(against_bits(ours, peer, NEW, 25))
        rows.append(against_bits(ours, peer, REPEATS, 80))
        report.speedups(rows)
        report.limits([
            ["round trips for one repeat",
             *report.at_most(round_trips(ours, 100), 1, "")],
            ["round trips for one new item",
             *report.at_most(round_trips(ours, 0), 2, "")],
            ["bits per item of capacity, in `used_memory`",
             *report.at_most(8 * ours.finish(), 21.4, "")]])
        report.paragraph(
            f"Filters for {figure(scale.capacity)} items; one worker; medians "
            f"of {scale.repeats} runs taken in turn, or of "
            f"{min(scale.repeats, 3)} for whole commands, which each have a "
            f"new filter. How full they were: {fullness}, seen in Redis "
            f"{ours.fullness()}, the bitmap {peer.fullness()}.")
