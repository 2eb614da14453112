"""Histories on every kind of site, filter and path in turn, until there are enough operations.

    SEEN_HISTORY_SEED=1 SEEN_HISTORY_OPERATIONS=1e8 python3 -m pytest -s tests/history/long_run.py

Each round has the next seed, which also chooses its kind. So a round's own seed, with the number
of operations that its line gives, repeats it, though not its timing.
"""
import collections
import itertools
import os
import shutil
import time

import pytest

from history.conductor import FILTERS, Run
from history.sites import PATHS, SITES
from support.topologies import Fleet

SEED = int(os.environ.get("SEEN_HISTORY_SEED", 1))
OPERATIONS = int(float(os.environ.get("SEEN_HISTORY_OPERATIONS", 2e6)))
ROUND = min(OPERATIONS, 5_000_000)
KINDS = list(itertools.product(PATHS, FILTERS, SITES))


@pytest.mark.timeout(0)
def test_every_item_is_accounted_for(tmp_path):
    totals = collections.Counter()
    began = time.monotonic()
    for seed in itertools.count(SEED):
        path, kind, name = KINDS[seed % len(KINDS)]
        print(f"\nseed {seed}, {ROUND} operations: {name}, {kind}, {path}", flush=True)
        folder = tmp_path / str(seed)
        folder.mkdir()
        with Fleet() as fleet:
            site = SITES[name](fleet, *PATHS[path])
            verdict = Run(site, kind, folder, seed, ROUND).play(site.faults_for(kind))
        assert not verdict.breaches, verdict.evidence
        shutil.rmtree(folder)
        totals.update(verdict.figures, faults=len(site.faults_for(kind)))
        print(f"after {time.monotonic() - began:.0f} s:",
              ", ".join(f"{count:,} {name}" for name, count in totals.items()))
        if totals["operations"] >= OPERATIONS:
            break
