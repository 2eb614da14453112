"""What leases cost the commonest item of a crawl: one that is already seen."""
from functools import partial

from . import report
from .contenders import MODULE, REDIS, Contender
from .driver import Workload, take_turns
from .setup import Setup

CLAIM_SEEN = Workload("claim", "claim", 100)
CHECK_SEEN = Workload("check", "check", 100)


def slowdown(contender: Contender, batch: int) -> float:
    claim, check = take_turns(
        3 * contender.setup.scale.turns,
        *(partial(contender.run, workload, batch, contender.setup.scale.run_items // 10,
                  seconds=0.1) for workload in (CLAIM_SEEN, CHECK_SEEN)))
    return check.rate / claim.rate


def run(setup: Setup) -> None:
    """a claim of items already seen, against a check"""
    report.paragraph("## Leases")
    ratios = []
    for kind in (REDIS, MODULE):
        with Contender(setup, kind) as contender:
            ratios += [slowdown(contender, batch) for batch in (1, 1000)]
    report.paragraph(
        f"A claim of items that are already seen lasts {min(ratios):.2f} to {max(ratios):.2f}× as "
        "long as a check: with the module or without, singly or in batches of 1,000.")
