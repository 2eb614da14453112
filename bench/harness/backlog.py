"""`seen dedup` of a file of new lines."""
import os
import shutil
from functools import partial

from . import report
from .contenders import (BACKLOG_BATCH, FILE, MIRROR, MODULE, REDIS, REDISBLOOM, RUN_STRIDE,
                         VERBATIM, Contender, Kind)
from .driver import NEW, Timing, take_turns
from .lines import IN_PIPES, Lines, time_command, write_lines
from .report import Row, beside, figure
from .setup import Setup

TURNS = 3


def dedup(setup: Setup, kind: Kind, lines: Lines, holds: dict[Kind, float],
          piped: bool = False) -> Timing:
    with Contender(setup, kind) as ours:
        ours.disconnect()
        before = ours.server_ns()
        timing = time_command(lines, *(IN_PIPES if piped else ()), setup.command, "dedup",
                              ours.address)
        if ours.server:
            holds[kind] = max(holds.get(kind, 0), ours.server.longest_hold_ms())
        return ours.record(NEW, timing, before)


def from_memory(setup: Setup) -> Timing:
    with Contender(setup, REDISBLOOM) as peer:
        return peer.run(NEW, BACKLOG_BATCH, setup.scale.lines)


def run(setup: Setup) -> None:
    """`seen dedup` of a large file, against RedisBloom and awk"""
    report.paragraph("## A backlog")
    lines = write_lines(setup, [RUN_STRIDE, 1, 0])
    cases = [(REDIS, False), (MIRROR, False), (MIRROR, True), (MODULE, False), (VERBATIM, False)]
    holds: dict[Kind, float] = {}
    turns = min(TURNS, setup.scale.turns)
    peer, *ours = take_turns(
        turns, partial(from_memory, setup),
        *(partial(dedup, setup, kind, lines, holds, piped) for kind, piped in cases))
    rows: list[Row] = [[kind.name + (", between pipes" if piped else ""), beside(timing, peer),
                        "RedisBloom", f"{holds[kind]:.0f} ms"]
                       for (kind, piped), timing in zip(cases, ours)]
    awk = os.path.realpath(shutil.which("awk") or "awk")
    rows.append([FILE.name, beside(dedup(setup, FILE, lines, holds),
                                   time_command(lines, awk, "!s[$0]++")),
                 f"`{os.path.basename(awk)} '!s[$0]++'`", "–"])
    report.table(["store", "lines/s", "the peer", "longest command"], rows)
    report.paragraph(
        f"`seen dedup` of {figure(lines.count)} new lines, from a file to a file or between two "
        f"`cat`s, a mirror's loading included; through Redis, the median of {turns} runs taken in "
        f"turn. RedisBloom gets the same items from memory, in batches of {BACKLOG_BATCH:,}.")
