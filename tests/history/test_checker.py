"""A sound history passes, and each way of tampering with it gets its own verdict."""
import pytest

from history.records import (ADD, CALL, CHECK, CLAIM, EXTEND, FAIL, FORGET, LEAVE, LIST, OFFER,
                             ONE_MASTER, ONLY_SECTORS, PUT_BACK, QUEUE_KEY, QUEUE_ENTRIES,
                             RELEASE, TAKE, judge)
from support.library import LETTERS, Status

MS = 1_000_000
CUT = (100, 200, 0, 0)
ROLLBACK = (300, 500, 320, 400)
SECTORS_LOST = (4000, 4200, 4020, 4100, ONLY_SECTORS)
LONG_ROLLBACK = (5000, 7000, 5200, 6000)
LONG_CUT = (8000, 9000)
ENTRIES_LOST = (10_000, 10_500, 10_100, 10_300, QUEUE_ENTRIES, 1)
QUEUE_ROLLBACK = (20_000, 20_500, 20_100, 20_300)
MASTER_ROLLBACK = (21_000, 21_500, 21_100, 21_300, ONE_MASTER)
INDEX_LOST = (22_000, 22_500, 22_100, 22_300, QUEUE_KEY)
SETTLING = {"mirrored": True, "settles": True}
NO_SECTOR = {"mirrored": True, "status": Status.LOST}


def call(worker, verb, item, answers, start, end=None, lease_ms=0, status=Status.OK, rollbacks=0,
         mirrored=False, settles=False, attempt=0, queue_rollbacks=0, offers_repeated=0,
         offers_lost=0):
    """On `item` and those after it. Times are in ms."""
    head = CALL.pack(start * MS, (end or start + 1) * MS, item, 1, len(answers), lease_ms, worker,
                     verb, status, rollbacks, mirrored, settles, attempt, queue_rollbacks,
                     offers_repeated, offers_lost)
    return head + bytes(map(LETTERS.index, answers)) + bytes(-len(answers) % 8)


def take(worker, item, attempt, start):
    return call(worker, TAKE, item, "Y", start, attempt=attempt)


def report(worker, start, **counters):
    return call(worker, OFFER, DONE, "", start, **counters)


def leave(worker, start):
    return call(worker, LEAVE, 0, "", start)


# Items of the queue's lane. Its terms are 3 attempts, a back-off of 40 ms and a lease of 120 ms.
(DONE, DOOMED, UNDONE, RESTORED, KILLER, HEALTHY, HIDDEN, WANTED, ORPHAN, SECOND_ORPHAN,
 OFFERED_AGAIN, UNREMEMBERED, ABANDONED, INHERITED, HALF_UNDONE, INDEXED) = range(103, 183, 5)
# Items that are forgotten.
CYCLED, DOUBTED, KEPT, RELOGGED, HEALED, TWICE = range(200, 206)

SOUND = {
    "race won": call(0, ADD, 0, "NO", 10, 20),
    "race lost": call(1, ADD, 0, "ON", 11, 19),
    "check in the race": call(2, CHECK, 0, "NN", 18, 25),
    "claim": call(0, CLAIM, 10, "NN", 30, lease_ms=50),
    "refused": call(1, CLAIM, 10, "BB", 35, lease_ms=50),
    "release": call(0, RELEASE, 10, "Y", 40),
    "claim the released": call(1, CLAIM, 10, "NB", 45, lease_ms=50),
    "claim the expired": call(1, CLAIM, 11, "N", 81, lease_ms=50),
    "cut": call(0, ADD, 2, "US", 110, status=Status.UNAVAILABLE),
    "after the cut": call(1, ADD, 1, "OON", 210),
    "in doubt": call(0, ADD, 20, "UU", 120, status=Status.UNAVAILABLE, **SETTLING),
    "before it is settled": call(1, ADD, 20, "OO", 130, **SETTLING),
    "settled": call(0, ADD, 20, "NN", 140, **SETTLING),
    "kept": call(0, ADD, 4, "N", 310),
    "lost": call(0, ADD, 4, "ON", 330),
    "lost lease": call(0, CLAIM, 12, "N", 340, lease_ms=900),
    "won again": call(1, ADD, 4, "ON", 410),
    "reported": call(0, CHECK, 4, "O", 415, rollbacks=1),
    "claimed again": call(1, CLAIM, 12, "N", 420, lease_ms=900),
    "delayed": call(3, CHECK, 0, "O", 450, 1450),
    "reported late": call(3, CHECK, 0, "O", 1500, rollbacks=1),
    "slow": call(0, ADD, 6, "U", 600, 1600, status=Status.UNAVAILABLE),
    "failing fast": call(0, ADD, 6, "S", 1610, status=Status.UNAVAILABLE),
    "audit": call(2, CHECK, 0, "OOOOOON", 1700),

    "offer": call(0, OFFER, DONE, "N", 2000),
    "take": take(0, DONE, 1, 2010),
    "extend": call(0, EXTEND, DONE, "Y", 2100),
    "inherit": take(1, DONE, 1, 2220),
    "extend too late": call(0, EXTEND, DONE, "B", 2270),
    "done": call(0, ADD, DONE, "N", 2280),
    "done by the heir": call(1, ADD, DONE, "O", 2290),
    "found": call(2, CHECK, DONE, "O", 3000),
    "offer the doomed": call(2, OFFER, DOOMED, "N", 2000),
    "first": take(2, DOOMED, 1, 2010),
    "put back": call(2, PUT_BACK, DOOMED, "Y", 2020),
    "first again": take(3, DOOMED, 1, 2022),
    "fail": call(3, FAIL, DOOMED, "Y", 2030),
    "second": take(2, DOOMED, 2, 2070),
    "fail again": call(2, FAIL, DOOMED, "Y", 2080),
    "last": take(2, DOOMED, 3, 2160),
    "give up": call(2, FAIL, DOOMED, "Y", 2170),
    "offer afresh": call(2, OFFER, DOOMED, "N", 2180),
    "afresh": take(2, DOOMED, 1, 2190),
    "listed": call(2, LIST, DOOMED, "Y", 3000),
    "undone offer": call(2, OFFER, UNDONE, "N", 330),
    "offered again": report(2, 420, queue_rollbacks=1, offers_repeated=1),
    "in the queue": call(2, LIST, UNDONE, "B", 3000),
    "kept offer": call(2, OFFER, RESTORED, "N", 310),
    "undone take": take(2, RESTORED, 1, 390),
    "taken again": take(3, RESTORED, 1, 410),
    "restored and listed": call(2, LIST, RESTORED, "Y", 3000),

    "offer the killer": call(0, OFFER, KILLER, "N", 12_000),
    "offer the healthy": call(0, OFFER, HEALTHY, "N", 12_000),
    "heard again": call(1, OFFER, HEALTHY, "B", 12_005),
    "first death": take(0, KILLER, 1, 12_010),
    "beside it": take(0, HEALTHY, 1, 12_010),
    "second death": take(1, KILLER, 1, 12_130),
    "healthy again": take(2, HEALTHY, 1, 12_200),
    "healthy put back": call(2, PUT_BACK, HEALTHY, "Y", 12_210),
    "suspect": take(2, KILLER, 1, 12_250),
    "suspect again": take(3, KILLER, 2, 12_410),
    "suspect fails": call(3, FAIL, KILLER, "Y", 12_420),
    "no suspect now": take(3, KILLER, 3, 12_500),
    "beside it again": take(3, HEALTHY, 1, 12_500),
    "killer listed": call(2, LIST, KILLER, "B", 30_000),
    "healthy listed": call(2, LIST, HEALTHY, "B", 30_000),

    "offer the hidden": call(0, OFFER, HIDDEN, "N", 13_000),
    "before the hidden": take(0, HIDDEN, 1, 13_010),
    "hides two deaths": call(1, TAKE, 0, "", 13_130, 13_400),
    "after the hidden": take(0, HIDDEN, 2, 13_420),
    "hidden listed": call(2, LIST, HIDDEN, "B", 30_000),

    "offer the wanted": call(0, OFFER, WANTED, "N", 14_000),
    "claim while it waits": call(1, CLAIM, WANTED, "N", 14_010, lease_ms=50),
    "release it": call(1, RELEASE, WANTED, "Y", 14_020),
    "run it": take(0, WANTED, 1, 14_030),
    "claim while it runs": call(1, CLAIM, WANTED, "B", 14_040, lease_ms=50),
    "it fails": call(0, FAIL, WANTED, "Y", 14_050),
    "claim once it has failed": call(1, CLAIM, WANTED, "N", 14_060, lease_ms=50),
    "run after the claim": take(0, WANTED, 2, 14_110),
    "wanted listed": call(2, LIST, WANTED, "B", 30_000),

    "offer an orphan": call(4, OFFER, ORPHAN, "N", 10_010),
    "leave before the loss": leave(4, 10_020),
    "offer before the loss": call(0, OFFER, OFFERED_AGAIN, "N", 10_030),
    "meet the loss": call(0, OFFER, OFFERED_AGAIN, "S", 10_200, status=Status.LOST),
    "offer after the repair": report(0, 10_400, queue_rollbacks=1, offers_repeated=1),
    "there again": call(2, LIST, OFFERED_AGAIN, "B", 30_000),

    "offer and forget": call(0, OFFER, UNREMEMBERED, "N", 20_200),
    "report the forgotten": report(0, 20_400, queue_rollbacks=1, offers_lost=1),
    "offer and leave": call(4, OFFER, ABANDONED, "N", 20_200),
    "offer to the others": call(4, OFFER, INHERITED, "N", 20_210),
    "leave before the rollback": leave(4, 20_220),
    "take what was left": take(1, INHERITED, 1, 20_230),
    "inherited listed": call(2, LIST, INHERITED, "B", 30_000),

    "offer on one master": call(0, OFFER, HALF_UNDONE, "N", 20_900),
    "add on another": call(0, ADD, HALF_UNDONE, "N", 21_200),
    "two partitions": report(0, 21_400, queue_rollbacks=2),
    "report that add": call(0, CHECK, 0, "O", 21_410, rollbacks=1),

    "offer the indexed": call(0, OFFER, INDEXED, "N", 22_010),
    "take the indexed": take(0, INDEXED, 1, 22_090),
    "no index": call(0, EXTEND, INDEXED, "S", 22_110, status=Status.LOST),
    "indexed listed": call(2, LIST, INDEXED, "B", 30_000),

    "while sectors are lost": call(0, ADD, 30, "N", 4030),
    "cannot load": call(2, ADD, 31, "S", 4110, **NO_SECTOR),
    "after sectors are lost": call(1, ADD, 30, "O", 4110),

    "first win": call(0, ADD, CYCLED, "N", 3100),
    "forget": call(1, FORGET, CYCLED, "O", 3110, 3215),
    "forget too": call(2, FORGET, CYCLED, "N", 3111, 3216),
    "early win": call(0, ADD, CYCLED, "N", 3120),
    "forget once more": call(1, FORGET, CYCLED, "O", 3300, 3405),
    "new already": call(0, CHECK, CYCLED, "N", 3310),
    "still stale": call(2, ADD, CYCLED, "O", 3400, 3410),
    "new for all": call(3, CHECK, CYCLED, "N", 3406),
    "next race won": call(0, ADD, CYCLED, "N", 3500, 3510),
    "next race lost": call(1, ADD, CYCLED, "O", 3501, 3509),
    "stays seen": call(2, CHECK, CYCLED, "O", 3600),

    "add before the cut": call(0, ADD, DOUBTED, "N", 7900),
    "forget in doubt": call(1, FORGET, DOUBTED, "U", 8000, 8105, status=Status.UNAVAILABLE),
    "it arrives late": call(0, CHECK, DOUBTED, "N", 8110),
    "forget repeated": call(1, FORGET, DOUBTED, "N", 8120, 8225),
    "add in doubt": call(0, ADD, DOUBTED, "U", 8300, status=Status.UNAVAILABLE, **SETTLING),
    "it has arrived": call(1, ADD, DOUBTED, "O", 8310, **SETTLING),
    "add repeated": call(0, ADD, DOUBTED, "N", 8320, **SETTLING),

    "before the rollback": call(0, ADD, KEPT, "NN", 4900),
    "kept forget": call(1, FORGET, KEPT, "O", 5000, 5105),
    "lost forget": call(1, FORGET, RELOGGED, "O", 5300, 5405),
    "lost adds": call(0, ADD, HEALED, "NN", 5500),
    "lost forget of a lost add": call(1, FORGET, TWICE, "O", 5600, 5705),
    "not healed yet": call(0, CHECK, KEPT, "NONN", 6010, rollbacks=1),
    "put back by healing": call(2, CHECK, HEALED, "O", 6020),
    "forget while healing": call(1, FORGET, HEALED, "O", 6100, 6205),
    "won before its forget is back": call(0, ADD, TWICE, "N", 6030),
    "won after its forget is back": call(2, ADD, TWICE, "N", 6040),
    "healed": call(3, CHECK, KEPT, "NNNO", 7200),
}

TAMPERED = [
    ("never settled", {"settled": call(0, ADD, 20, "NO", 140, **SETTLING)}),
    ("two winners", {"race lost": call(1, ADD, 0, "NN", 11, 19)}),
    ("two winners", {"third": call(2, ADD, 5, "N", 390, 415)}),
    ("two winners", {"too soon": call(0, ADD, 5, "N", 329, 335)}),
    ("no winner", {"race won": call(0, ADD, 0, "OO", 10, 20)}),
    ("no winner", {"cut": call(0, ADD, 2, "SS", 110, status=Status.UNAVAILABLE)}),
    ("no winner", {"before any add": call(2, CHECK, 0, "O", 5)}),
    ("add lost", {"check in the race": call(2, CHECK, 0, "NO", 21)}),
    ("add lost", {"claim the added": call(2, CLAIM, 0, "N", 50, lease_ms=50)}),
    ("add lost", {"before the loss": call(2, CHECK, 5, "N", 350)}),
    ("add lost", {"audit": call(2, CHECK, 0, "OOOONON", 1700)}),
    ("add lost", {"audit": call(2, CHECK, 0, "OOOOONN", 1700)}),
    ("two holders", {"claim the released": call(1, CLAIM, 10, "NN", 45, lease_ms=50)}),
    ("two holders", {"release": call(2, RELEASE, 10, "Y", 40)}),
    ("two holders", {"claimed again": call(1, CLAIM, 12, "N", 350, lease_ms=900)}),
    ("impossible answer", {"cut": call(0, ADD, 2, "UU", 110)}),
    ("failure with no fault", {"slow": call(0, ADD, 6, "U", 600, status=Status.UNAVAILABLE)}),
    ("failure with no fault", {"other": call(1, ADD, 6, "S", 1610, status=Status.UNAVAILABLE)}),
    ("false report of a loss", {"cannot load": call(2, ADD, 31, "S", 4050, **NO_SECTOR)}),
    ("silent rollback", {"reported": call(0, CHECK, 4, "O", 415)}),
    ("silent rollback", {"reported": call(1, CHECK, 4, "O", 415, rollbacks=1)}),
    ("false rollback", {"twice": call(0, CHECK, 4, "O", 425, rollbacks=1)}),
    ("false rollback", {"in the cut": call(2, CHECK, 0, "O", 150, rollbacks=1)}),
    ("false rollback", {"before the loss": call(2, CHECK, 0, "O", 350, rollbacks=1)}),
    ("false rollback", {"long after": call(2, CHECK, 0, "O", 550, rollbacks=1)}),
    ("offer lost", {"found": b""}),
    ("offer lost", {"listed": b""}),
    ("offer lost", {"afresh": b""}),
    ("offer lost", {"restored and listed": b""}),
    ("offer lost", {"in the queue": b""}),
    ("offer lost", {"inherited listed": b""}),
    ("offer lost", {"there again": b""}),
    ("offer lost", {"indexed listed": b""}),
    ("offer lost", {"report the forgotten": report(0, 20_400, queue_rollbacks=1)}),
    ("offer lost", {"one more than reported": call(0, OFFER, SECOND_ORPHAN, "N", 20_210)}),
    ("offer lost", {"one more than repaired": call(4, OFFER, SECOND_ORPHAN, "N", 10_015)}),
    ("offer lost", {"before the snapshot": call(4, OFFER, SECOND_ORPHAN, "N", 20_050)}),
    ("offer lost", {"add on another": call(0, ADD, HALF_UNDONE, "N", 20_200),
                    "offer on one master": call(0, OFFER, HALF_UNDONE, "N", 19_000),
                    "report that add": call(0, CHECK, 0, "O", 20_410, rollbacks=1)}),
    ("silent rollback of the queue", {"offered again": b""}),
    ("silent rollback of the queue", {"offered again": report(3, 420, queue_rollbacks=1)}),
    ("false rollback of the queue", {"twice": report(2, 430, queue_rollbacks=1)}),
    ("false rollback of the queue", {"in the cut": report(2, 150, queue_rollbacks=1)}),
    ("false rollback of the queue", {"before the loss": report(3, 350, queue_rollbacks=1)}),
    ("false rollback of the queue", {"repeat unsaid": report(3, 430, offers_repeated=1)}),
    ("false rollback of the queue", {"with no fault": report(2, 15_000, offers_lost=1)}),
    ("false rollback of the queue", {"for an index": report(0, 22_400, queue_rollbacks=1)}),
    ("silent loss of a key", {"meet the loss": call(0, OFFER, OFFERED_AGAIN, "N", 10_200)}),
    ("silent loss of a key", {"no index": call(0, EXTEND, INDEXED, "Y", 22_110)}),
    ("silent loss of a key", {"no index": call(0, ADD, INDEXED, "N", 22_110)}),
    ("false report of a loss", {"after the repair": report(0, 10_600, status=Status.LOST)}),
    ("false report of a loss", {"filter": call(0, CHECK, 0, "S", 10_200, status=Status.LOST)}),
    ("wrong answer to an offer", {"offer the killer": call(0, OFFER, KILLER, "B", 12_000)}),
    ("wrong answer to an offer", {"heard again": call(1, OFFER, HEALTHY, "N", 12_005)}),
    ("task taken from its holder", {"it fails": call(0, FAIL, WANTED, "B", 14_050),
                                    "run after the claim": b""}),
    ("task taken from its holder", {"extend": call(0, EXTEND, DONE, "B", 2100)}),
    ("attempt counted wrongly", {"inherit": take(1, DONE, 2, 2260)}),
    ("attempt counted wrongly", {"hides two deaths": b""}),
    ("attempt counted wrongly", {"beside it again": take(3, HEALTHY, 2, 12_500)}),
    ("suspect not alone", {"healthy put back": b""}),
    ("suspect not alone", {"with the suspect": take(2, HEALTHY, 1, 12_250)}),
    ("suspect not alone", {"after the suspect": take(2, HEALTHY, 1, 12_300)}),
    ("claimed and running",
     {"claim while it runs": call(1, CLAIM, WANTED, "N", 14_040, lease_ms=9)}),
    ("claimed and running", {"release it": b"", "claim while it runs": b"",
                             "claim once it has failed": b""}),
    ("claimed and running", {"run after the claim": take(0, WANTED, 2, 14_095)}),
    ("task held twice", {"inherit": take(1, DONE, 1, 2200)}),
    ("task held twice", {"fail too late": call(0, FAIL, DONE, "Y", 2275)}),
    ("task held twice", {"put back": b""}),
    ("task held twice", {"put back": call(1, PUT_BACK, DOOMED, "B", 2020)}),
    ("task held twice", {"extend too late": call(0, EXTEND, DONE, "Y", 2270)}),
    ("task held twice", {"taken again": take(3, RESTORED, 1, 395)}),
    ("task held twice", {"undone take": take(2, RESTORED, 1, 315)}),
    ("tried early", {"suspect again": take(3, KILLER, 2, 12_390)}),
    ("tried early", {"second": take(2, DOOMED, 2, 2060)}),
    ("tried early", {"last": take(2, DOOMED, 3, 2150)}),
    ("tried too often", {"afresh": take(2, DOOMED, 4, 2400)}),
    ("tried too often", {"offer afresh": b""}),
    ("tried too often", {"suspect again": take(3, KILLER, 1, 12_410),
                         "no suspect now": take(3, KILLER, 2, 12_500)}),
    ("tried too often", {"run after the claim": take(0, WANTED, 1, 14_110)}),
    ("two winners", {"done by the heir": call(1, ADD, DONE, "N", 2279, 2290)}),
    ("add lost", {"taken when done": take(3, DONE, 1, 2600)}),
    ("add lost", {"after sectors are lost": call(1, CHECK, 30, "N", 4110)}),
    ("two winners between forgets", {"next race lost": call(1, ADD, CYCLED, "N", 3501, 3509)}),
    ("two winners between forgets", {"too early": call(3, ADD, CYCLED, "N", 3105)}),
    ("two winners between forgets", {"it has arrived": call(1, ADD, DOUBTED, "N", 8310)}),
    ("two winners between forgets", {"a third time": call(1, ADD, TWICE, "N", 6050)}),
    ("new with no forget", {"stays seen": call(2, CHECK, CYCLED, "N", 3600)}),
    ("new with no forget", {"forgotten again": call(1, CHECK, DOUBTED, "N", 8400)}),
    ("seen after a forget", {"new for all": call(3, CHECK, CYCLED, "O", 3406)}),
    ("seen after a forget", {"next race won": call(0, ADD, CYCLED, "O", 3500, 3510)}),
    ("seen after a forget", {"kept forget undone": call(2, CHECK, KEPT, "O", 6030)}),
    ("seen after a forget", {"healed": call(3, CHECK, KEPT, "NONO", 7200)}),
    ("seen after a forget", {"healed": call(3, CHECK, KEPT, "NNOO", 7200)}),
    ("seen after a forget", {"put back too late": call(2, CHECK, HEALED, "O", 6300)}),
    ("wrong answer to a forget", {"forget too": call(2, FORGET, CYCLED, "O", 3111, 3119)}),
    ("wrong answer to a forget", {"last forget": call(1, FORGET, CYCLED, "N", 3700, 3805)}),
    ("never settled", {"add repeated": call(0, ADD, DOUBTED, "O", 8320, **SETTLING)}),
]


def verdict_on(folder, calls):
    (folder / "all.calls").write_bytes(b"".join(calls.values()))
    faults = (CUT, ROLLBACK, SECTORS_LOST, LONG_ROLLBACK, LONG_CUT, ENTRIES_LOST, QUEUE_ROLLBACK,
              MASTER_ROLLBACK, INDEX_LOST)
    return judge(folder, [[*(time * MS for time in each[:4]), *each[4:]] for each in faults])


def test_a_sound_history_passes(tmp_path):
    verdict = verdict_on(tmp_path, SOUND)
    assert not verdict.breaches, verdict.evidence
    assert verdict.figures["won again after a rollback"] == 1
    assert verdict.figures["won again after a forget"] == 3
    assert verdict.figures["deaths that counted"] == 1
    for excuse in ("that a repair reported lost", "that a worker reported lost",
                   "lost with their worker", "done before a rollback"):
        assert verdict.figures[f"offers {excuse}"] == 1


@pytest.mark.parametrize("breach, changes", TAMPERED)
def test_tampering_is_caught(tmp_path, breach, changes):
    assert set(verdict_on(tmp_path, SOUND | changes).breaches) == {breach}
