"""A crawler's trace, through each way to Redis and through RedisBloom."""
from contextlib import ExitStack

from . import chart, report, servers
from .contenders import (MIRROR, MIRROR_CLUSTER, MODULE, REDIS, REDISBLOOM, Contender, Kind,
                         race_batches)
from .driver import CRAWL, NEW, Timing, Workload
from .report import Row, beside, figure
from .setup import Setup

KINDS = [REDISBLOOM, MIRROR, MIRROR_CLUSTER, MODULE, REDIS]
# The share of the scale's run that each turn takes, by batch size. A mirror's turn is charged for
# the work after it, which is known only to a millisecond or two, so no turn may be very short.
NEAR = {1: 0.01, 100: 0.2, 1000: 1.0}
NEAR_NEW = {1: 0.005, 100: 0.1, 1000: 0.3}
FAR = {1: 0.0008, 100: 0.02, 1000: 0.15}
DELAY_US = 1000

Results = dict[tuple[int, int], dict[Kind, Timing]]  # by workers and batch


def measure(contenders: list[Contender], workload: Workload, shares: dict[int, float]) -> Results:
    return {(workers, batch): dict(zip((each.kind for each in contenders), timings))
            for workers in (1, 4)
            for batch, timings in race_batches(workload, shares, contenders, workers).items()}


def show(title: str, results: Results) -> None:
    rows: list[Row] = []
    for (workers, batch), timings in results.items():
        peer, *ours = timings.values()
        rows.append([str(workers), f"{batch:,}", figure(peer.rate),
                     *(beside(each, peer) for each in ours)])
    report.paragraph(f"### {title}")
    report.table(["processes", "batch", *(kind.name.removeprefix("seen, ") for kind in timings)],
                 rows)


def draw(setup: Setup, results: Results) -> str:
    return chart.draw(
        f"Items a second for one crawler: 90% repeats, a filter for {figure(setup.scale.capacity)}",
        [chart.Panel("One item at a time" if batch == 1 else f"Batches of {batch:,}",
                     [chart.Bar(kind.name, timing.rate, kind.ours)
                      for kind, timing in results[1, batch].items() if kind != MIRROR_CLUSTER])
         for batch in NEAR])


def run(setup: Setup) -> None:
    """a crawler's trace, against RedisBloom; and the chart"""
    report.paragraph("## A crawler's trace")
    with ExitStack() as stack:
        contenders = [stack.enter_context(Contender(setup, kind)) for kind in KINDS]
        crawl = measure(contenders, CRAWL, NEAR)
        show("90% repeats", crawl)
        new = measure(contenders, NEW, NEAR_NEW)
        single = [each for each in contenders if each.kind != MIRROR_CLUSTER]
        for each in single:
            each.connect(stack.enter_context(servers.delayed(setup, each.redis, DELAY_US)))
        show("90% repeats, with 1 ms of delay", measure(single, CRAWL, FAR))
        show("All new", new)
    longest_ns = max(results[1, batch][MIRROR].longest_ns
                     for results in (crawl, new) for batch in (100, 1000))
    report.paragraph(
        f"Items a second, and in brackets the ratio to RedisBloom. Each cell is the total of "
        f"{setup.scale.turns} runs taken in turn. Repeats follow a Zipf law over their age, so a "
        "batch may hold an item twice. The Cluster has three masters, and a relay adds the delay "
        "to each round trip. A mirror's time includes the CPU time of what it leaves to do after "
        f"each run, and its longest call took {longest_ns / 1e6:.0f} ms.")
    if setup.chart:
        setup.chart.write_text(draw(setup, crawl), encoding="utf-8")
