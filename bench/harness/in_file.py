"""A filter in a file, against libbloom and against the cost of memory alone."""
from . import report
from .contenders import FILE, LIBBLOOM, TOUCH, Contender, race
from .driver import CHECK, CRAWL, KNOWN, NEW
from .report import Row, beside, figure
from .setup import Setup

BATCH = 10**4


def run(setup: Setup) -> None:
    """a file, against libbloom"""
    report.paragraph("## In a file")
    items = setup.scale.run_items // 5
    with Contender(setup, FILE) as ours, Contender(setup, LIBBLOOM) as peer:
        rows: list[Row] = []
        for workload in (CHECK, KNOWN, CRAWL, NEW):
            (single, theirs), (batched, _) = (race(workload, batch, items, ours, peer)
                                              for batch in (1, BATCH))
            rows.append([workload.name, figure(theirs.rate), beside(single, theirs),
                         beside(batched, theirs)])
        with Contender(setup, TOUCH) as floor:
            mine, least = race(NEW, BATCH, setup.scale.run_items, ours, floor)
    report.table(["items", "libbloom", "one at a time", f"batches of {BATCH:,}"], rows)
    report.paragraph(
        f"Items a second, over {setup.scale.turns} runs taken in turn. libbloom is in private "
        "memory, with no lock. A loop that only touches the same cache lines of such a file takes "
        f"{1e9 / least.rate:.0f} ns an item, so new items in batches come at "
        f"{mine.rate / least.rate:.0%} of its speed.")
