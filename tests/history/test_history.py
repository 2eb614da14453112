"""Short histories on real servers, and real faults that the checker must catch."""
from time import monotonic_ns

import pytest

from history import faults
from history.conductor import NAME, WORKERS, Run
from history.sites import PATHS, SITES, Site, file_site, snapshots
from support import keys
from support.proxy import ALWAYS

SEED = 1
OPERATIONS = 60_000


def play(site, kind, folder):
    verdict = Run(site, kind, folder, SEED, OPERATIONS).play(site.faults_for(kind))
    assert not verdict.breaches, verdict.evidence
    needed = ["wins", "leases", "claims found busy", "offers done", "offers given up", "retries",
              "deaths that cost nothing", "claims refused for a task"]
    needed += ["unknown"] * bool(site.proxy)
    needed += ["forgets", "won again after a forget"] * kind.startswith("mirrored")
    assert all(verdict.figures[name] for name in needed), verdict.figures


# A rollback in the middle of a step of growth can break a filter, so only long_run.py pairs them.
@pytest.mark.parametrize("site, kind, path", [
    ("durable", "growing", "module"),
    ("snapshots", "growing", "plain"),
    ("cluster", "fixed", "plain"),
    ("sentinel", "growing", "module"),
    ("durable", "mirrored growing", "plain"),
    ("snapshots", "mirrored small", "plain"),
    ("cluster", "mirrored small", "plain"),
    ("sentinel", "mirrored small", "plain"),
])
def test_every_item_is_accounted_for(fleet, tmp_path, site, kind, path):
    play(SITES[site](fleet, *PATHS[path]), kind, tmp_path)


@pytest.mark.threaded
def test_every_item_of_a_mirrored_file_is_accounted_for(tmp_path):
    play(file_site(tmp_path), "mirrored small", tmp_path)


def test_a_forget_that_the_log_has_outrun_gives_no_wrong_answer(fleet, tmp_path):
    run = Run(Site(fleet.server(), []), "mirrored small", tmp_path, SEED, OPERATIONS)
    run.advance(OPERATIONS // 4)
    for _ in range(3):
        run.strike(faults.stall_in_a_forget)
    verdict = run.finish()
    assert not verdict.breaches, verdict.evidence


@pytest.fixture
def run(fleet, tmp_path):
    return Run(Site(fleet.server(), []), "fixed", tmp_path, SEED, OPERATIONS)


def test_a_rollback_is_reported_once_by_each_worker(run):
    run.strike(faults.restore_a_snapshot)
    verdict = run.finish()
    assert not verdict.breaches, verdict.evidence
    assert verdict.figures["rollback reports"] == len(WORKERS)
    assert verdict.figures["rollback reports of the queue"] == len(WORKERS)
    assert verdict.figures["offers repeated"] > 0


def test_every_offer_is_accounted_for_whichever_key_of_the_queue_is_lost(run):
    for part in faults.LOSABLE_KEYS:
        def lose_a_key(run):
            return faults.lose_a_queue_key(run, part)
        run.strike(lose_a_key)
    verdict = run.finish()
    assert not verdict.breaches, verdict.evidence
    assert verdict.figures["calls that met a lost key"] >= len(WORKERS) * len(keys.QUEUE_PARTS)
    assert verdict.figures["offers that a repair reported lost"] > 0


def test_every_offer_is_accounted_for_through_a_failover_that_loses_writes(fleet, tmp_path):
    site = Site(fleet.sentinel(down_after_ms=30_000), [])
    run = Run(site, "fixed", tmp_path, SEED, OPERATIONS)
    run.strike(faults.fail_over_to_a_stale_replica)
    verdict = run.finish()
    assert not {"offer lost", "silent rollback of the queue"} & set(verdict.breaches), \
        verdict.evidence
    assert verdict.figures["offers repeated"] > 0


def test_a_rollback_that_no_worker_reports_is_caught(run):
    def pretend_to_lose(run):
        began = monotonic_ns()
        run.advance()
        return began, monotonic_ns()
    run.strike(pretend_to_lose)
    assert run.finish().breaches == {"silent rollback": len(WORKERS),
                                     "silent rollback of the queue": len(WORKERS)}


def test_old_bits_that_are_flipped_are_caught(fleet, tmp_path):
    run = Run(snapshots(fleet), "fixed", tmp_path, SEED, OPERATIONS)

    def set_old_bits(run):
        run.site.proxy.corrupt(lambda reply: reply.replace(b":0\r\n", b":1\r\n"),
                               on="BITFIELD", times=ALWAYS)
        run.advance()
        run.site.proxy.heal()
    run.strike(set_old_bits)
    assert "no winner" in run.finish().breaches


def test_a_loss_by_a_fault_that_should_lose_nothing_is_caught(run):
    def lose_unexcused(run):
        faults.restore_a_snapshot(run)
    run.strike(lose_unexcused)
    breaches = set(run.finish().breaches)
    assert {"add lost", "false rollback", "false rollback of the queue"} <= breaches


def test_leases_that_vanish_are_caught(run):
    def delete_leases(run):
        server = run.site.place
        for _ in range(20):
            run.advance()
            for _ in range(10):  # a lease may be over by the time the workers have paused
                run.hurry()
                server.call("DEL", "none", *keys.leases(server, NAME))
    run.strike(delete_leases)
    assert set(run.finish().breaches) - {"claimed and running"} == {"two holders"}


# Each script gets the keys of the queue's only partition, in the order of keys.QUEUE_PARTS.
EMPTY_THE_QUEUE = """
    redis.call('DEL', KEYS[2], KEYS[3], KEYS[4])
    redis.call('HSET', KEYS[2], '', '')
    redis.call('ZADD', KEYS[3], 'inf', '')
    redis.call('ZADD', KEYS[4], 0, '')"""
# A score in `timed` is the entry's state times 10^14, plus its time.
END_THE_TIMES_OF_STATE = """
    for _, name in ipairs(redis.call('ZRANGEBYSCORE', KEYS[4], '{0}e14', '{0}.9e14')) do
        redis.call('ZADD', KEYS[4], '{0}e14', name)
    end"""


@pytest.mark.parametrize("script, breach", [
    (EMPTY_THE_QUEUE, "offer lost"),
    (END_THE_TIMES_OF_STATE.format(1), "tried early"),
    (END_THE_TIMES_OF_STATE.format(2), "task taken from its holder"),
], ids=["entries vanish", "back-offs end", "leases end"])
def test_a_queue_that_is_tampered_with_is_caught(run, script, breach):
    server = run.site.place
    parts = [keys.queue(server, NAME, part)[0] for part in keys.QUEUE_PARTS]

    def tamper(run):
        for _ in range(30):
            run.await_tasks(20)
            server.call("EVAL", script, len(parts), *parts)
    run.strike(tamper)
    assert breach in run.finish().breaches
