"""Python against redis-py with RedisBloom, and Java against C."""
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from . import report
from .contenders import FILE, MIRROR, REDIS, REDISBLOOM, Contender, Kind, race
from .driver import CRAWL, NEW
from .report import Row, beside
from .setup import ROOT, Setup, Word

# The share of the scale's run that each turn takes, by batch size.
SHARES = {1: 0.02, 1000: 0.3}


@contextmanager
def warm(setup: Setup, kind: Kind, interpreter: Sequence[Word] = ()) -> Iterator[Contender]:
    with Contender(setup, kind) as contender:
        contender.connect(contender.server, interpreter)
        for batch, share in SHARES.items():  # loads a mirror, and has the JVM compile
            contender.run(CRAWL, batch, int(4 * setup.scale.run_items * share))
        yield contender


def compare(ours: Contender, peer: Contender) -> Iterator[Row]:
    for batch, share in SHARES.items():
        items = int(ours.setup.scale.run_items * share)
        yield [ours.kind.name, f"{batch:,}",
               *(beside(*race(workload, batch, items, ours, peer)) for workload in (CRAWL, NEW))]


def run(setup: Setup) -> None:
    """Python against redis-py with RedisBloom, and Java against C"""
    report.paragraph("## Python and Java")
    python: list[Word] = ["env", f"PYTHONPATH={':'.join([str(setup.build / 'python'), *sys.path])}",
                          sys.executable, "-B", ROOT / "bench/bindings/driver.py"]
    java: list[Word] = ["java", "-cp", setup.build / "java/seen.jar",
                        ROOT / "bench/bindings/Driver.java"]
    rows: list[Row] = []
    with warm(setup, REDISBLOOM, python) as peer:
        for kind in (MIRROR, REDIS):
            with warm(setup, kind, python) as ours:
                rows += compare(ours, peer)
    report.table(["Python, over redis-py with RedisBloom", "batch", CRAWL.name, NEW.name], rows)
    rows = []
    for kind in (MIRROR, FILE):
        with warm(setup, kind, java) as ours, warm(setup, kind) as peer:
            rows += compare(ours, peer)
    report.table(["Java, over C", "batch", CRAWL.name, NEW.name], rows)
    report.paragraph(
        "Items a second, as strings, from one thread, on the crawler's trace. redis-py parses "
        f"replies {'with hiredis' if find_spec('hiredis') else 'in Python'}.")
