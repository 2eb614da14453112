"""What growth and windows cost, in time and in bits, over a fixed filter."""
import time
from dataclasses import dataclass
from statistics import median

from . import report
from .contenders import FILE, LIBBLOOM, MODULE, REDIS, Contender, Kind, available, race
from .driver import CHECK_NEW, CRAWL, NEW, Shape
from .report import Row, figure
from .setup import Setup

BATCH = 10**4
LIVE_GENERATIONS = 4


@dataclass(frozen=True)
class Cost:
    add_ns: float
    check_ns: float
    bits: float
    layers: int


def fill_steadily(contender: Contender, items: int) -> float:
    """`items` a window, evenly, until the filter is at its largest.

    A generation lasts 0.4 windows from a multiple of that in Unix time. Four
    are live only during the first 0.25 windows of one, so it ends there.
    """
    generation = 0.4 * contender.shape.window_seconds
    first = time.time() // generation + 1
    rates = []
    for turn in range(LIVE_GENERATIONS):
        time.sleep(max(0, (first + turn + 0.02) * generation - time.time()))
        rates.append(contender.run(NEW, BATCH, items * 2 // 5).rate)
    return median(rates)


def measure(setup: Setup, kind: Kind, shape: Shape, items: int) -> Cost:
    with Contender(setup, kind, shape, known=0) as contender:
        if shape.window_seconds == setup.scale.window_seconds:
            add_rate = fill_steadily(contender, items)
        else:
            add_rate = contender.run(NEW, BATCH, items).rate
        size = contender.driver.ask("footprint")
        check_rate = contender.run(CHECK_NEW, BATCH, seconds=0.2).rate
    return Cost(1e9 / add_rate, 1e9 / check_rate, 8 * size["bytes"] / items,
                size["layers"])


def compare(setup: Setup, kind: Kind, items: int, repeats: int) -> list[Row]:
    window = setup.scale.window_seconds
    shapes = {
        "fixed": Shape(items),
        "grown 10×": Shape(items // 10, grows=True),
        "grown 100×": Shape(items // 100, grows=True),
        "window, in steady use": Shape(items, window_seconds=window)}
    rounds = [[measure(setup, kind, shape, items) for shape in shapes.values()]
              for _ in range(repeats)]
    costs = [Cost(median(cost.add_ns for cost in runs),
                  median(cost.check_ns for cost in runs),
                  runs[-1].bits, runs[-1].layers) for runs in zip(*rounds)]
    fixed = costs[0]
    return [[f"{kind.name}, {figure(items)} items", name, str(cost.layers),
             beside(cost.add_ns, fixed.add_ns),
             beside(cost.check_ns, fixed.check_ns),
             beside(cost.bits, fixed.bits)]
            for name, cost in zip(shapes, costs)]


def beside(value: float, fixed: float) -> str:
    return f"{figure(value)} ({value / fixed:.2f}×)"


def layers_in_a_file(setup: Setup) -> None:
    items = setup.scale.capacity
    with Contender(setup, FILE) as fixed, \
            Contender(setup, FILE, Shape(items, grows=True)) as growing, \
            Contender(setup, FILE, Shape(items // 200, grows=True), items // 2) as grown:
        with Contender(setup, LIBBLOOM) as peer:
            ours, theirs = race(CHECK_NEW, BATCH, setup.scale.run_items, grown, peer)
        rows = []
        for workload in (NEW, CRAWL, CHECK_NEW):
            one, *others = race(workload, BATCH, setup.scale.run_items, fixed, growing, grown)
            rows.append([workload.name, *(report.ratio(one.rate / each.rate) for each in others)])
    report.table(["in a file, time over a fixed filter's", "one layer that can grow", "grown 100×"],
                 rows)
    report.paragraph(
        f"Each holds {figure(items // 2)} items, and gets batches of {BATCH:,}. The grown one "
        f"checks new items at {report.ratio(ours.rate / theirs.rate)} the rate of a fixed "
        "libbloom.")


def run(setup: Setup) -> None:
    """growing and windowed filters against a fixed one"""
    report.paragraph("## The cost of growth and windows")
    layers_in_a_file(setup)
    repeats = min(setup.scale.turns, 3)
    # The slower stores get fewer items, to fit in a quarter of a window.
    shares = {FILE: 1, MODULE: 8, REDIS: 50}
    rows = [row for kind in available(setup, list(shares))
            for row in compare(setup, kind, setup.scale.lines // shares[kind],
                               repeats)]
    report.table(["store", "filter", "layers", "ns to add", "ns to check",
                  "bits per item"], rows)
    report.paragraph(
        f"In brackets, the ratio to the fixed filter; medians of {repeats} "
        f"runs, in batches of {BATCH:,}. Adds take each filter from empty to "
        "full, so they include making layers and touching memory. Checks are "
        "of new items, which read every layer. In steady use a window of "
        f"{setup.scale.window_seconds} s has had equal shares of items in all "
        "four generations, and its bits are divided by the items of one "
        "window.")
