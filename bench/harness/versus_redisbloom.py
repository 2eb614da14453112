"""Our ways into Redis, and `seen serve`, against pipelined BF.MADD."""
from functools import partial

from . import report
from .contenders import (BACKLOG_BATCH, MODULE, PEER_BATCH, REDIS, REDISBLOOM,
                         SERVE, VERBATIM, Contender, Kind)
from .driver import NEW, REPEATS, Shape, Timing, Workload, take_turns
from .lines import time_seen
from .report import Row, figure
from .servers import Server
from .setup import Setup


def longest_hold_ms(server: Server) -> float:
    """SLOWLOG is the finer, but only LATENCY sees a whole transaction."""
    commands = [entry[2] / 1000 for entry in server.ask("SLOWLOG GET 10000")]
    events = [event[3] for event in server.ask("LATENCY LATEST")
              if event[0] in ("command", "fast-command")]
    return float(max([0, *commands, *events]))


class Holds:
    """The longest that each kind has held its server."""

    def __init__(self) -> None:
        self.longest_ms: dict[Kind, float] = {}

    def note(self, contender: Contender) -> None:
        assert contender.server
        self.longest_ms[contender.kind] = max(
            self.longest_ms.get(contender.kind, 0),
            longest_hold_ms(contender.server))

    def rows(self) -> list[Row]:
        return [[f"longest command or transaction: {kind.name}",
                 *report.at_most(longest, 25, " ms")]
                for kind, longest in self.longest_ms.items()]


def backlog(setup: Setup, holds: Holds) -> Row:
    lines = setup.scale.lines

    def ours() -> Timing:
        with Contender(setup, REDIS) as contender:
            timing = time_seen(contender, NEW)
            holds.note(contender)
            return timing

    def theirs() -> Timing:
        with Contender(setup, REDISBLOOM) as peer:
            return peer.run_all(NEW, lines, BACKLOG_BATCH)

    mine, peers = take_turns(min(setup.scale.repeats, 3), ours, theirs)
    return report.speedup(f"`seen dedup` of {figure(lines)} new lines, file "
                          "to file, on plain Redis", mine, peers, 4)


def in_batches(setup: Setup, kind: Kind, targets: dict[Workload, float],
               holds: Holds, notes: list[str]) -> list[Row]:
    rows = []
    with Contender(setup, kind) as ours, Contender(setup, REDISBLOOM) as peer:
        for workload, target in targets.items():
            mine, theirs = take_turns(setup.scale.repeats,
                                      partial(ours.run, workload, PEER_BATCH),
                                      partial(peer.run, workload, PEER_BATCH))
            rows.append(report.speedup(
                f"{kind.name}, {workload.name} in batches of {PEER_BATCH:,}",
                mine, theirs, target))
        if ours.in_redis:
            holds.note(ours)
        notes.append(f"{kind.name} {ours.fullness()}, and RedisBloom beside "
                     f"it {peer.fullness()}")
    return rows


def slowdown_when_large(setup: Setup, kind: Kind, holds: Holds) -> Row:
    scale = setup.scale
    with Contender(setup, kind) as small, \
            Contender(setup, kind, Shape(scale.large_capacity)) as large:
        usual, slower = take_turns(scale.repeats,
                                   partial(small.run, NEW, PEER_BATCH),
                                   partial(large.run, NEW, PEER_BATCH))
        holds.note(large)
    return [f"time for a new item at {figure(scale.large_capacity)}, over "
            f"that at {figure(scale.capacity)}: {kind.name}",
            *report.at_most(usual.rate / slower.rate, 3)]


def explain(setup: Setup, notes: list[str]) -> None:
    report.paragraph(
        f"Filters for {figure(setup.scale.capacity)} items; one worker; "
        f"medians of {setup.scale.repeats} runs taken in turn. RedisBloom's "
        "filter is `NONSCALING`, and each batch is a pipeline of `BF.MADD` "
        f"with 1,000 items. How full they were: {'; '.join(notes)}.")


def run(setup: Setup) -> None:
    """the bulk path and the module against RedisBloom"""
    report.paragraph("## Against RedisBloom")
    holds = Holds()
    notes: list[str] = []
    report.speedups([
        *in_batches(setup, VERBATIM, {NEW: 6, REPEATS: 6}, holds, notes),
        *in_batches(setup, MODULE, {NEW: 0.8, REPEATS: 3}, holds, notes),
        backlog(setup, holds)])
    large = [slowdown_when_large(setup, kind, holds)
             for kind in (VERBATIM, MODULE)]
    report.limits([*large, *holds.rows()])
    explain(setup, notes)
    report.paragraph(
        "Each `seen dedup`, of at most 3, has a new filter. Beside it "
        "RedisBloom gets the same items from memory, in batches of "
        f"{BACKLOG_BATCH:,}. The longest hold is from `SLOWLOG` and "
        "`LATENCY`, creation and warm-up included; under 1 ms reads as 0.")


def run_serve(setup: Setup) -> None:
    """BF.MADD through `seen serve` on a file, against RedisBloom"""
    report.paragraph("## `seen serve` on a file, against RedisBloom")
    notes: list[str] = []
    report.speedups(
        in_batches(setup, SERVE, {NEW: 2, REPEATS: 2}, Holds(), notes))
    explain(setup, notes)
