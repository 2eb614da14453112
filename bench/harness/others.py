"""The ways that crawlers remember items today: their speed, their size and their errors."""
from . import report
from .contenders import (BITFIELD, BITS, HASH, MARIADB, MIRROR, PEER_BATCH, REDIS, REDISBLOOM,
                         SERVE, Contender, Kind, available)
from .driver import CHECK_NEW, CRAWL, NEW, Shape
from .report import Row, figure
from .setup import Setup

KINDS = [MIRROR, REDIS, SERVE, REDISBLOOM, HASH, MARIADB, BITFIELD, BITS]


def size_of(contender: Contender, empty: int) -> int:
    if not contender.in_redis:
        return contender.driver.ask("footprint")["bytes"]
    contender.disconnect()
    return contender.redis.used_memory() - empty


def measure(setup: Setup, kind: Kind, items: int) -> Row:
    """Full, since only then is the error rate the one asked for."""
    with Contender(setup, kind, Shape(items), known=items * 9 // 10) as contender:
        speeds = [figure(contender.run(CRAWL, batch, items // 20, seconds=1).rate)
                  if batch == 1 or kind != BITS else "–" for batch in (1, 1000)]
        if kind in (BITS, SERVE):  # each stores what a neighbour does
            return [kind.name, *speeds, "–", "–"]
        contender.run(NEW, PEER_BATCH, items - contender.held)
        probe = contender.run(CHECK_NEW, PEER_BATCH, items // 4)
        with Contender(setup, HASH, known=0) as bare:
            size = size_of(contender, size_of(bare, 0))
    found = probe.fresh - probe.reported_new
    return [kind.name, *speeds, f"{8 * size / items:.1f}", f"{found} in {figure(probe.fresh)}"]


def run(setup: Setup) -> None:
    """speed, size and errors beside a hash, a unique index and a bitmap"""
    report.paragraph("## Other ways to remember")
    items = 4 * setup.scale.run_items
    report.table(["way", "one at a time", "batches of 1,000", "bits for each item",
                  "false positives"],
                 [measure(setup, kind, items) for kind in available(setup, KINDS)])
    report.paragraph(
        f"Items a second on the crawler's trace, in one run each, with filters for {figure(items)} "
        "that are nine tenths full. Bits are of `used_memory`, once full. `seen serve` is in front "
        "of a file. MariaDB has a Unix socket, and waits for no disk.")
