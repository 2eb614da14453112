"""A lost or damaged part of a mirrored filter is loud, and doctor goes on without it."""
import random
import struct

import pytest
from mirrors import checkpointed, in_batches, mirrored, new_stepped, rollbacks, stepped

from support import keys
from support.library import (NEW, OLD, SHORT_MS, Handle, SeenError, Severity, Status,
                             assert_works, fails)
from support.process import wait_until
from support.stores import on
from support.windows import GENERATION, START, WINDOW

SAVED, ALL = 20_000, 21_000  # so many items are in the sectors, and in the filter
A_SECTOR = range(40, 130)  # how many items a sector may have


class InRedis:
    """Harms a filter on a single server."""

    def __init__(self, server, name):
        self.call = server.call
        self.log, self.manifest = keys.log(server, name), keys.manifest(server, name)
        self.sector = keys.sectors(server, name)[0]

    def lose_log(self):
        self.call("DEL", self.log)

    def lose_manifest(self):
        self.call("DEL", self.manifest)

    def lose_both(self):
        self.call("DEL", self.log, self.manifest)

    def lose_entry(self):
        self.call("XDEL", self.log, self.call("XRANGE", self.log, "-", "+")[-5][0])

    def lose_start(self):
        self.call("XTRIM", self.log, "MAXLEN", 6)

    def lose_sector(self):
        self.call("DEL", self.sector)

    def damage_entry(self):
        self._damage(self.log, -5)

    def damage_first_state(self):
        self._damage(self.manifest, 0)

    def damage_last_state(self):
        self._damage(self.manifest, -1)

    def damage_sector(self):
        self._damage(self.sector, 0)

    def _damage(self, key, index):
        entries = self.call("XRANGE", key, "-", "+")
        entries[index][1][1] = b"\xff" + entries[index][1][1][1:]
        self.call("DEL", key)
        for entry_id, fields in entries:
            self.call("XADD", key, entry_id, *fields)


class InFile:
    """Harms a file. docs/format.md has the offsets."""
    CHUNKS_AT, SECTORS_AT = 11_784, 11_792

    def __init__(self, path):
        self.path = path

    def lose_both(self):
        self._write(self.CHUNKS_AT, bytes(8))

    def lose_manifest(self):
        self._write(self._table(self.CHUNKS_AT) + 4128, bytes(127 * 32))

    def lose_sector(self):
        self._write(self._table(self.SECTORS_AT), bytes(128))

    def damage_entry(self):
        self._flip(self._entry(0, -5))

    def damage_last_state(self):
        self._flip(self._entry(1, -1) + 20)

    def damage_sector(self):
        slot = self._table(self.SECTORS_AT)
        record = slot + (8 if self._read(slot, "6xc")[0] == b"C" else 56)
        self._flip(self._read(record, "Q")[0] + 100)

    def damage_sector_table(self):
        self._flip(self.SECTORS_AT + 7)

    def _entry(self, which, index):
        """The offset of an entry of the log (0) or the manifest (1), counted from its end."""
        table = self._table(self.CHUNKS_AT)
        position = self._read(table + 32 * which, "3Q")[2] + index
        chunks = (self._read(table + 64 + 32 * (127 * which + i), "4Q") for i in range(127))
        first, offset, size = max((first, offset, size) for offset, size, first, checksum in chunks
                                  if checksum and first <= position)
        previous_tag = offset + size - 8 * (position - first)
        return offset + (self._read(previous_tag, "I")[0] if position > first else 0)

    def _table(self, word_at):
        return (self._read(word_at, "Q")[0] >> 24) * 4096

    def _read(self, offset, form):
        with open(self.path, "rb") as file:
            file.seek(offset)
            return struct.unpack(">" + form, file.read(struct.calcsize(">" + form)))

    def _write(self, offset, data):
        with open(self.path, "r+b") as file:
            file.seek(offset)
            file.write(data)

    def _flip(self, offset):
        self._write(offset, bytes([self._read(offset, "B")[0] ^ 0x40]))


# The store, the harm, the topic of doctor's finding, and how many items are lost.
HARMS = [("redis", "lose_log", "log", [1000]),
         ("redis", "lose_manifest", "log", [0]),
         ("redis", "lose_both", "log", [1000]),
         ("redis", "lose_entry", "log", [100]),
         ("redis", "lose_start", "log", [500]),
         ("redis", "damage_entry", "log", [100]),
         ("redis", "damage_first_state", "log", [0]),
         ("redis", "damage_last_state", "log", [0]),
         ("redis", "lose_sector", "sectors", A_SECTOR),
         ("redis", "damage_sector", "sectors", A_SECTOR),
         ("file", "lose_manifest", "log", [0]),
         ("file", "lose_both", "log", [1000]),
         ("file", "damage_entry", "log", [100]),
         ("file", "damage_last_state", "log", [0]),
         ("file", "lose_sector", "sectors", A_SECTOR),
         ("file", "damage_sector", "sectors", A_SECTOR),
         ("file", "damage_sector_table", "sectors", [SAVED])]


def fill(address):
    """Returns a worker that has every item. The last 1,000 are only in the log, in 10 entries."""
    worker = checkpointed(address, SAVED, capacity=5000)
    for batch in in_batches(range(SAVED, ALL), 100):
        worker.add(batch)
    closer = Handle().open(address)  # a file is synced when a writer closes it
    closer.add(["last"])
    closer.close()
    assert worker.check(["absent"]) == NEW
    return worker


def severities(findings, topic):
    return [finding.severity for finding in findings if finding.topic == topic]


@pytest.mark.parametrize("survives", [False, True], ids=["alone", "with a survivor"])
@pytest.mark.parametrize("store, harm, topic, losses", HARMS,
                         ids=[f"{store}-{harm}" for store, harm, _, _ in HARMS])
def test_a_loss_is_loud_until_it_is_repaired(address, place, name, harm, topic, losses, survives):
    worker = fill(address)
    if not survives:
        worker.process.kill()
    getattr(InRedis(place, name) if place else InFile(address), harm)()
    with pytest.raises(SeenError, match="LOST|FORMAT"):
        stepped(address, create=True).check(range(ALL))
    doctor = Handle().open(address)
    if not (place and harm == "damage_sector"):  # in Redis, only a repair reads the sectors
        assert severities(doctor.doctor(), topic) == [Severity.BROKEN]
    assert severities(doctor.doctor(repair=True), "repair") == [Severity.RISK]
    findings = doctor.doctor()
    assert severities(findings, "log") == severities(findings, "sectors") == [Severity.FINE]
    if survives:
        assert worker.check(["absent"]) == NEW
    forgotten = doctor.check(range(ALL)).count(NEW)
    assert forgotten in ([0] if survives else losses)
    info = doctor.inspect()
    assert info.items == ALL - forgotten + doctor.check(["last"]).count(OLD)
    assert_works(doctor)
    if survives:
        assert worker.add([f"probe-{number}" for number in range(200)]) == OLD * 200
    doctor.add(range(60_000))
    assert doctor.inspect().current_error_rate <= 1e-9


def test_no_damage_to_a_file_is_silent_or_beyond_repair(tmp_path):
    fill(tmp_path / "sound").process.kill()
    sound, chance = (tmp_path / "sound").read_bytes(), random.Random(1)
    doctor = Handle().tune(thread=False)
    used = [at for at in range(InFile.CHUNKS_AT, len(sound)) if sound[at]]
    found = 0
    for case in range(12):
        at = chance.choice(used)
        page = at - at % 4096
        (path := tmp_path / str(case)).write_bytes([
            sound[:at], sound[:page] + bytes(4096) + sound[page + 4096:],
            sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1:]][case % 3])
        answers, error = doctor.open(path).attempt("check", range(ALL))
        assert NEW not in answers
        assert not error or Severity.BROKEN in [finding.severity for finding in doctor.doctor()]
        found += bool(error)
        doctor.doctor(repair=True)
        kept = doctor.check(range(ALL)).count(OLD) + doctor.check(["last"]).count(OLD)
        assert doctor.inspect().items == kept
        assert_works(doctor)
    assert found > 6


def test_a_repair_of_a_sound_filter_changes_nothing(address):
    worker = fill(address)
    findings = Handle().open(address).doctor(repair=True)
    assert not severities(findings, "repair") and severities(findings, "log") == [Severity.FINE]
    assert worker.check(range(ALL)) == OLD * ALL and rollbacks(worker) == 0


@pytest.mark.threaded
@on("file", "redis")
def test_a_running_worker_writes_a_lost_sector_again_by_itself(address, place, name):
    checkpointed(address)
    (worker := Handle().open(address)).load()
    (InRedis(place, name) if place else InFile(address)).lose_sector()
    doctor = Handle().open(address)
    wait_until(lambda: severities(doctor.doctor(), "sectors") == [Severity.FINE], "the audit")
    assert doctor.check(range(SAVED)) == OLD * SAVED and rollbacks(worker) == 1


def test_a_sector_that_is_older_than_the_log_is_lost_and_keeps_what_it_has(server, name):
    worker = checkpointed(server.url(name))
    key = keys.sectors(server, name)[5]
    older = server.call("DUMP", key)
    worker.add(range(2 * SAVED))
    worker.checkpoint()
    server.call("RESTORE", key, 0, older, "REPLACE")
    doctor = Handle().open(server.url(name))
    with fails(Status.LOST, naming="sector 5 "):
        doctor.check(range(2 * SAVED))
    doctor.doctor(repair=True)
    answers = doctor.check(range(2 * SAVED))
    assert NEW not in answers[:SAVED] and answers.count(NEW) in A_SECTOR


@pytest.mark.parametrize("gone", [100, SAVED], ids=["forgotten", "cleared"])
def test_a_repair_brings_back_nothing_that_was_removed(server, name, gone):
    """Nor does a survivor that has not read of the removal."""
    unaware = checkpointed(server.url(name))
    worker = stepped(server.url(name))
    worker.clear() if gone == SAVED else worker.forget(range(gone))
    server.call("DEL", keys.manifest(server, name))
    doctor = Handle().open(server.url(name))
    doctor.doctor(repair=True)
    for handle in (unaware, worker, doctor):
        assert handle.check(range(SAVED)) == NEW * gone + OLD * (SAVED - gone)


@pytest.mark.parametrize("has_sectors", [False, True])
def test_a_repair_keeps_the_time_of_each_item(server, name, has_sectors):
    worker = new_stepped(server.url(name), window_ms=WINDOW).at(START)
    worker.add(range(5000))
    worker.checkpoint(most=100 * has_sectors)
    worker.add(range(5100))
    worker.at(START + GENERATION).add(range(5200))
    server.call("DEL", keys.manifest(server, name))
    doctor = stepped(server.url(name)).at(START + 2 * GENERATION)
    doctor.doctor(repair=True)
    assert doctor.inspect().items == 5200
    assert doctor.at(START + 4 * GENERATION).check(range(5200)) == NEW * 5100 + OLD * 100


def test_a_survivor_notices_a_second_repair_that_had_nothing_to_go_by(server, name):
    worker, doctor = new_stepped(server.url(name)), Handle().open(server.url(name))
    for item in ("first", "second"):
        assert worker.add([item]) == NEW
        server.call("DEL", keys.log(server, name), keys.manifest(server, name),
                    *keys.sectors(server, name))
        doctor.doctor(repair=True)
        assert doctor.add([f"after the {item}"]) == NEW
        assert worker.check([f"after the {item}", "absent"]) == OLD + NEW
        assert doctor.check([item]) == OLD


@pytest.mark.parametrize("writes", [20, 512, 513], ids=["in a sector", "no log", "no manifest"])
def test_a_repair_that_is_cut_short_can_be_repeated(proxy, server, name, writes):
    fill(server.url(name)).process.kill()
    InRedis(server, name).lose_entry()
    proxy.patience = 0
    cut = proxy.cut("request", on="XADD", skip=writes, stay_down=True)
    with fails(Status.UNAVAILABLE):
        Handle().open(proxy.url(name), timeout_ms=SHORT_MS).doctor(repair=True)
    doctor = Handle().open(server.url(name))
    assert severities(doctor.doctor(repair=True), "repair") == [Severity.RISK]
    assert cut.fired and doctor.check(range(ALL)).count(NEW) == 100
    assert doctor.inspect().items == ALL - 100 + 1


def test_a_filter_that_went_back_to_before_its_log_is_not_repaired(server, name):
    """It may be a filter of release 1.1 again, whose own log a repair would give up."""
    doctor = mirrored(server.url(name))
    marks = next(key for key in keys.every(server, name) if key.endswith(":marks"))
    server.call("SETRANGE", marks, server.call("STRLEN", marks) - 8, bytes(8))
    server.call("DEL", keys.log(server, name), keys.manifest(server, name))
    with fails(Status.LOST, naming="open it again"):
        doctor.doctor(repair=True)


def test_a_lost_shard_of_the_base_is_loud_and_a_survivor_refills_its_repair(server, name, tmp_path):
    bloom = Handle().create(tmp_path / "bloom")
    bloom.add(range(SAVED))
    bloom.copy(server.url(name), mirrored=True)
    worker = stepped(server.url(name)).load()
    server.call("DEL", keys.shards(server, name)[0])
    doctor = Handle().open(server.url(name))
    with fails(Status.LOST, naming="shard 0"):
        doctor.check(range(SAVED))
    with fails(Status.LOST, naming="shard 0"):
        mirrored(server.url(name))
    assert Severity.BROKEN in [finding.severity for finding in doctor.doctor()]
    doctor.doctor(repair=True)
    worker.round()
    assert_works(worker)
    assert Handle().open(server.url(name)).check(range(SAVED)) == OLD * SAVED


def test_a_survivor_forgets_again_what_only_a_lost_log_had_forgotten(server, name):
    """The manifest then says that there was such a forget, but some sectors are older."""
    worker = checkpointed(server.url(name))
    worker.forget(range(1000))
    worker.add(range(SAVED, SAVED + 100))
    worker.checkpoint(most=1)
    server.call("DEL", keys.log(server, name))
    doctor = Handle().open(server.url(name))
    doctor.doctor(repair=True)
    for handle in (worker, doctor):
        assert handle.check(range(SAVED)) == NEW * 1000 + OLD * (SAVED - 1000)


def test_a_repair_that_was_cut_short_is_announced_by_the_next(proxy, server, name):
    survivor = checkpointed(server.url(name))
    server.call("DEL", keys.sectors(server, name)[5])
    proxy.cut("request", on="XTRIM", stay_down=True)  # just after the sector has been written
    with fails(Status.UNAVAILABLE):
        stepped(proxy.url(name), timeout_ms=SHORT_MS).doctor(repair=True)
    stepped(server.url(name)).doctor(repair=True)
    assert survivor.check(["other"]) == NEW
    assert Handle().open(server.url(name)).check(range(SAVED)) == OLD * SAVED
