"""Histories on every kind of site, filter and path in turn, until there are enough operations.

    SEEN_HISTORY_SEED=1 SEEN_HISTORY_OPERATIONS=1e8 python3 -m pytest -s tests/history/long_run.py

SEEN_HISTORY_ONLY, such as "mirrored cluster", keeps only the kinds that have all those words.
SEEN_HISTORY_ROUND is the number of operations in a round. Short rounds have more faults.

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
from history.sites import PATHS, SITES, file_site
from support.topologies import Fleet

SEED = int(os.environ.get("SEEN_HISTORY_SEED", 1))
OPERATIONS = int(float(os.environ.get("SEEN_HISTORY_OPERATIONS", 2e6)))
ROUND = min(OPERATIONS, int(float(os.environ.get("SEEN_HISTORY_ROUND", 5e6))))
ONLY = set(os.environ.get("SEEN_HISTORY_ONLY", "").split())
# A mirrored filter does not use the module, and only a mirrored one is struck in a file.
KINDS = [(path, kind, name)
         for path, kind, name in itertools.product(PATHS, FILTERS, [*SITES, "file"])
         if (path == "plain" if kind.startswith("mirrored") else name != "file")
         and ONLY <= {path, name, *kind.split()}]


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
            site = file_site(folder) if name == "file" else SITES[name](fleet, *PATHS[path])
            verdict = Run(site, kind, folder, seed, ROUND).play(site.faults_for(kind))
        assert not verdict.breaches, verdict.evidence
        shutil.rmtree(folder)
        totals.update(verdict.figures, faults=len(site.faults_for(kind)))
        print(f"after {time.monotonic() - began:.0f} s:",
              ", ".join(f"{count:,} {name}" for name, count in totals.items()))
        if totals["operations"] >= OPERATIONS:
            break
