"""Workers with no options live through a failover, at the servers' default timings.

It takes about three minutes. tests/faults/test_failover.py runs the same steps with short timings.

    python3 -m pytest -s tests/scenarios/failover.py
"""
import itertools
import time

import pytest

from support import keys
from support.command import EXACT, saved, send
from support.process import wait_until

# What follows the address. Each of these reads lines; `run --queue` takes those of `offer`.
READERS = {"dedup": [], "add": [], "check": ["--absent"], "claim": [],
           "release": ["--owner", "nobody"], "offer": [], "run": ["--", "echo"]}
LINES_AT_ONCE = 20


class Worker:
    def __init__(self, seen, label, *words):
        self.label = label
        self.out, self.err = seen.folder / f"{label}.out", seen.folder / f"{label}.err"
        with self.out.open("wb") as out, self.err.open("wb") as err:
            self.process = seen.start(*words, stdout=out, stderr=err)
        self.fed = []

    def feed(self):
        assert self.process.poll() is None, f"{self.label} stopped:\n{self.err.read_text()}"
        lines = [f"{self.label}-{len(self.fed) + each}" for each in range(LINES_AT_ONCE)]
        self.fed += lines
        send(self.process, *lines)

    def printed(self):
        return self.out.read_text().splitlines()


def ride_out(seen, group, fault, options=(), pause=0.5, patience=100):
    """Returns the seconds that the failover took, and the workers."""
    url = group.url()
    seen("create", url, *EXACT)
    readers = {name: Worker(seen, name, name, url, *options, *rest)
               for name, rest in READERS.items()}
    taker = Worker(seen, "taker", "run", url, "--queue", *options, "--", "echo")

    def unrecorded():
        lines = itertools.chain(*(readers[name].fed for name in ("add", "offer", "run")))
        return seen("check", "--absent", url, input=list(lines), status=None).lines

    for worker in readers.values():
        worker.feed()
    wait_until(lambda: not unrecorded() and all(
        readers[name].printed() for name in ("dedup", "check", "claim")), "the first lines")
    # What the replica lacks at a failover is lost, which is not the subject here.
    master = group.owner(keys.parameters("default"))
    master.wait_for_replicas()
    getattr(master, fault)()
    began = time.monotonic()
    while not group.has_replaced(master):
        assert time.monotonic() < began + patience, "there was no failover"
        for worker in readers.values():
            worker.feed()
        time.sleep(pause)
    took = time.monotonic() - began
    url = group.url_without(master)

    for worker in readers.values():
        worker.feed()
        worker.process.stdin.close()
    for worker in readers.values():
        status = worker.process.wait(patience)
        unknown = saved(worker.err.read_text())
        assert status == (3 if unknown else 0), worker.err.read_text()
        assert "waiting up to 2m" in worker.err.read_text()
        if worker.label in ("dedup", "check", "claim"):
            assert worker.printed() == [line for line in worker.fed if line not in unknown]
    wait_until(lambda: not unrecorded(), "every line to be recorded", patience)
    assert sorted(readers["run"].printed()) == sorted(readers["run"].fed)
    assert sorted(taker.printed()) == sorted(readers["offer"].fed)
    assert taker.process.poll() is None
    return took, [*readers.values(), taker]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
def test_a_failover_at_the_default_timings(seen, fleet, kind, fault):
    group = (fleet.sentinel(down_after_ms=30_000, failover_timeout_ms=180_000) if kind == "sentinel"
             else fleet.cluster("cluster-replica-validity-factor 10", replicas=1))
    took, workers = ride_out(seen, group, fault)
    print(f"\n{kind}, {fault}: the failover took {took:.0f} s, and no worker stopped")
    for worker in workers:
        for line in worker.err.read_text().splitlines():
            print(f"    {worker.label}: {line}")
