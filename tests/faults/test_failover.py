"""The short twin of scenarios/failover.py: the failover outlasts --timeout, and no worker stops."""
import pytest

from scenarios.failover import ride_out
from support.command import SHORT_TIMEOUT


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
def test_workers_ride_out_a_failover_by_default(seen, fleet, kind):
    group = (fleet.sentinel(down_after_ms=2000) if kind == "sentinel"
             else fleet.cluster(replicas=1, node_timeout_ms=1500))
    ride_out(seen, group, "kill", SHORT_TIMEOUT, patience=30)
