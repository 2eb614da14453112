"""The bits for each item held, as a filter grows a thousandfold."""
from statistics import mean

from . import chart, report
from .contenders import FILE, PEER_BATCH, REDISBLOOM, Contender, Kind, available
from .driver import CHECK_NEW, NEW, Shape
from .report import figure
from .setup import Setup

DECADES = 3
POINTS_PER_DECADE = 40
STRANGERS = 500_000


def size_of(contender: Contender) -> int:
    if contender.server:
        reply = contender.server.ask("BF.INFO bench")
        return int(reply[reply.index("Size") + 1])
    return contender.driver.ask("footprint")["bytes"]


def follow(setup: Setup, kind: Kind, capacity: int) -> tuple[list[float], float]:
    """Also the highest error rate that was measured at a point before a step."""
    bits, added, size, rate, worst_rate = [], 0, 0, 0.0, 0.0
    with Contender(setup, kind, Shape(capacity, grows=True), known=0) as contender:
        for point in range(DECADES * POINTS_PER_DECADE + 1):
            items = round(capacity * 10**(point / POINTS_PER_DECADE))
            contender.run(NEW, PEER_BATCH, items - added)
            added, before, size = items, size, size_of(contender)
            worst_rate = max(worst_rate, rate if size > before else 0)
            bits.append(8 * size / items)
            if kind.ours:
                checked = contender.run(CHECK_NEW, PEER_BATCH, STRANGERS)
                rate = 1 - checked.reported_new / checked.fresh
    return bits, worst_rate


def run(setup: Setup) -> None:
    """the size of a growing filter beside RedisBloom's, and its chart"""
    report.paragraph("## The size of a growing filter")
    capacity = setup.scale.lines // 10**DECADES
    results = {"seen" if kind.ours else kind.name: follow(setup, kind, capacity)
               for kind in available(setup, [FILE, REDISBLOOM])}
    report.table(["filter", "mean bits for each item", "most", "highest error rate"],
                 [[name, f"{mean(bits):.1f}", f"{max(bits):.1f}", f"{rate:.1e}" if rate else "–"]
                  for name, (bits, rate) in results.items()])
    report.paragraph(
        f"From {figure(capacity)} items, the first capacity, to {figure(setup.scale.lines)}, at "
        f"{POINTS_PER_DECADE} points for each factor of ten. Each gives its own size. The error "
        f"rate is that of {STRANGERS:,} new items at the last point before each step.")
    if setup.chart:
        setup.chart.with_stem(setup.chart.stem + "-growth").write_text(chart.draw_curves(
            "Bits for each item held, by multiples of the first capacity",
            {name: bits for name, (bits, _) in results.items()}, DECADES), encoding="utf-8")
