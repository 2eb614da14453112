"""What leases cost the commonest item of a crawl: one that is already seen."""
from functools import partial

from . import report
from .contenders import FILE, MODULE, PLAIN, Contender, available
from .driver import Workload, take_turns
from .report import figure
from .setup import Setup

CLAIM_SEEN = Workload("claim", "claim", 100)
CHECK_SEEN = Workload("check", "check", 100)
NOISE = 1.05  # two runs of the same code differ by about this much


def run(setup: Setup) -> None:
    """a claim of items already seen, against a check"""
    report.paragraph("## A claim of items already seen, against a check")
    rows = []
    for kind in available(setup, [FILE, PLAIN, MODULE]):
        with Contender(setup, kind) as contender:
            for batch in (1, 1000):
                claim, check = take_turns(
                    setup.scale.repeats,
                    partial(contender.run, CLAIM_SEEN, batch),
                    partial(contender.run, CHECK_SEEN, batch))
                rows.append([kind.name, f"{batch:,}", figure(claim.rate),
                             figure(check.rate),
                             *report.at_most(check.rate / claim.rate, NOISE)])
    report.table(["store", "batch", "claims/s", "checks/s", "time ratio",
                  "target", "met"], rows)
    report.paragraph(
        f"Filters for {figure(setup.scale.capacity)} items, "
        f"{contender.known / contender.shape.capacity:.0%} full; medians "
        f"of {setup.scale.repeats} runs taken in turn. The target is equal "
        f"time, with {NOISE - 1:.0%} allowed for noise.")
