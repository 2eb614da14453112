"""Doctor, repair, and clearing under load."""
import re

import pytest

from support import keys
from support.library import (NEW, OLD, Handle, Severity, Status, assert_works,
                             fails, items)
from support.load import Load

CAPACITY = 2_000_000
BATCH = items(2000)


def worries(findings, severity=Severity.RISK):
    """The messages of that severity, by topic."""
    found = {}
    for each in findings:
        if each.severity == severity:
            found[each.topic] = found.get(each.topic, "") + each.message
    return found


def test_a_whole_filter_is_fine_and_repair_keeps_it(address):
    handle = Handle().create(address, CAPACITY)
    handle.add(BATCH)
    for repair in (False, True):
        findings = handle.doctor(repair)
        assert "shards" in worries(findings, Severity.FINE)
        assert not worries(findings, Severity.BROKEN)
    assert handle.check(BATCH) == OLD * 2000


def test_doctor_says_which_settings_could_lose_data(fleet):
    server = fleet.server("maxmemory-policy allkeys-lru")
    handle = Handle().create(server.url(), CAPACITY)
    tight = server.info("memory")["used_memory"] + (1 << 20)
    server.call("CONFIG", "SET", "maxmemory", tight)
    risks = worries(handle.doctor())
    assert set(risks) == {"eviction", "persistence", "replicas", "memory"}
    assert "noeviction" in risks["eviction"]
    assert "appendonly" in risks["persistence"]
    assert "maxmemory" in risks["memory"]


def test_doctor_is_content_with_a_well_kept_server(fleet):
    server = fleet.server("appendonly yes", "maxmemory 1gb")
    fleet.replica(server)
    findings = Handle().create(server.url()).doctor()
    assert {each.severity for each in findings} == {Severity.FINE}


@pytest.mark.parametrize("store", ["redis", "cluster"])
@pytest.mark.parametrize("stub", [False, True], ids=["missing", "stub"])
def test_repair_forgets_only_the_lost_shard(address, place, name, stub):
    worker = Handle().create(address, CAPACITY)
    worker.add(BATCH)
    shards = keys.shards(place, name)
    place.owner(shards[1]).call("DEL", shards[1])
    if stub:  # what a write to the missing key leaves
        place.owner(shards[1]).call("SETBIT", shards[1], 5000, 1)

    doctor = Handle().open(address)
    broken = worries(doctor.doctor(), Severity.BROKEN)
    assert re.search(r"shard 1\b|:0:1\{", broken["shards"])
    with fails(Status.LOST):
        worker.check(BATCH)

    report = " ".join(each.message for each in doctor.doctor(repair=True))
    share = float(re.search(r"([\d.]+) ?%", report)[1]) / 100
    assert share == pytest.approx(1 / len(shards), abs=0.01)
    assert not worries(doctor.doctor(), Severity.BROKEN)
    forgotten = worker.add(BATCH).count(NEW) / 2000
    assert forgotten == pytest.approx(share, abs=0.05)
    assert worker.check(BATCH) == OLD * 2000


def test_clear_disturbs_no_worker(address):
    cleaner = Handle().create(address, CAPACITY)
    workers = [Handle().open(address) for _ in range(3)]
    with Load(workers) as load:
        for _ in range(5):
            assert cleaner.add(BATCH[:200]) == NEW * 200
            cleaner.clear()
            load.advance()
    assert not load.errors
    for number, worker in enumerate(workers):
        assert_works(worker, f"after{number}")
