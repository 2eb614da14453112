"""A sound history passes, and each way of tampering with it gets its own verdict."""
import pytest

from history.records import (ADD, CALL, CHECK, CLAIM, EXTEND, FAIL, FORGET, LIST, OFFER, PUT_BACK,
                             RELEASE, TAKE, judge)
from support.library import LETTERS, Status

MS = 1_000_000
CUT = (100, 200, 0, 0)
ROLLBACK = (300, 500, 320, 400)
SECTORS_LOST = (4000, 4200, 4020, 4100, True)
LONG_ROLLBACK = (5000, 7000, 5200, 6000)
LONG_CUT = (8000, 9000)
SETTLING = {"mirrored": True, "settles": True}
NO_SECTOR = {"mirrored": True, "status": Status.LOST}


def call(worker, verb, item, answers, start, end=None, lease_ms=0, status=Status.OK, rollbacks=0,
         mirrored=False, settles=False, attempt=0):
    """On `item` and those after it. Times are in ms."""
    head = CALL.pack(start * MS, (end or start + 1) * MS, item, 1, len(answers), lease_ms, worker,
                     verb, status, rollbacks, mirrored, settles, attempt)
    return head + bytes(map(LETTERS.index, answers)) + bytes(-len(answers) % 8)


def take(worker, item, attempt, start):
    return call(worker, TAKE, item, "Y", start, attempt=attempt)


# Items of the queue's lane. Its terms are 3 attempts, a back-off of 40 ms and a lease of 120 ms.
DONE, DOOMED, UNDONE, RESTORED = 103, 108, 113, 118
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
    "inherit": take(1, DONE, 2, 2260),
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
    "listed again": call(2, LIST, DOOMED, "Y", 3000),
    "undone offer": call(2, OFFER, UNDONE, "N", 330),
    "kept offer": call(2, OFFER, RESTORED, "N", 310),
    "undone take": take(2, RESTORED, 1, 390),
    "taken again": take(3, RESTORED, 1, 410),
    "restored and listed": call(2, LIST, RESTORED, "Y", 3000),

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
    ("offer lost", {"listed again": b""}),
    ("offer lost", {"restored and listed": b""}),
    ("offer lost", {"undone offer": call(2, OFFER, UNDONE, "N", 310)}),
    ("offer lost", {"undone offer": call(2, OFFER, UNDONE, "B", 410)}),
    ("task held twice", {"inherit": take(1, DONE, 2, 2200)}),
    ("task held twice", {"put back": b""}),
    ("task held twice", {"put back": call(1, PUT_BACK, DOOMED, "B", 2020)}),
    ("task held twice", {"extend too late": call(0, EXTEND, DONE, "Y", 2270)}),
    ("task held twice", {"taken again": take(3, RESTORED, 1, 395)}),
    ("task held twice", {"undone take": take(2, RESTORED, 1, 315)}),
    ("tried early", {"inherit": take(1, DONE, 2, 2240)}),
    ("tried early", {"second": take(2, DOOMED, 2, 2060)}),
    ("tried early", {"last": take(2, DOOMED, 3, 2150)}),
    ("tried too often", {"afresh": take(2, DOOMED, 4, 2400)}),
    ("tried too often", {"offer afresh": b""}),
    ("tried too often", {"inherit": take(1, DONE, 1, 2260)}),
    ("two winners", {"done by the heir": call(1, ADD, DONE, "N", 2279, 2290)}),
    ("add lost", {"taken when done": take(3, DONE, 3, 2600)}),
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
    faults = (CUT, ROLLBACK, SECTORS_LOST, LONG_ROLLBACK, LONG_CUT)
    return judge(folder, [[*(time * MS for time in each[:4]), *each[4:]] for each in faults])


def test_a_sound_history_passes(tmp_path):
    verdict = verdict_on(tmp_path, SOUND)
    assert not verdict.breaches, verdict.evidence
    assert verdict.figures["won again after a rollback"] == 1
    assert verdict.figures["won again after a forget"] == 3


@pytest.mark.parametrize("breach, changes", TAMPERED)
def test_tampering_is_caught(tmp_path, breach, changes):
    assert set(verdict_on(tmp_path, SOUND | changes).breaches) == {breach}
