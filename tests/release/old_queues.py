"""Stores queues as release 1.1 did, by docs/format.md, for the tests of their migration."""
import collections
import contextlib
import sqlite3
import struct
import time
from pathlib import Path

from xxhash import xxh3_128_digest as name_of

from support import keys, reference, tasks
from support.library import items
from support.tasks import Entry, Worker

DUE, RUNNING, PARKED, GIVEN_UP = range(4)
UNTRIED, TRIED, BEING_TRIED = range(3)
PAST, FUTURE = 1_700_000_000 * 10**6, 4_000_000_000 * 10**6
TALLY = 12_345

# `payloads` are pairs of a mark and a text, newest first.
Row = collections.namedtuple("Row", "kind time item payloads attempts sightings token",
                             defaults=[0, 1, 0])

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE entries (hash BLOB PRIMARY KEY, kind INTEGER, time INTEGER, bytes BLOB)
        WITHOUT ROWID;
    CREATE INDEX by_time ON entries (kind, time);
    CREATE TABLE given_up (id INTEGER PRIMARY KEY, hash BLOB, time INTEGER, bytes BLOB);
    CREATE TABLE totals (entries INTEGER, given_up INTEGER);"""


def body(item, payload):
    text = payload if item in payload else payload + item
    return struct.pack(">3H", len(payload), text.index(item), len(item)) + text.encode()


def stored_bytes(row):
    bodies = [(mark, body(row.item, payload)) for mark, payload in row.payloads]
    if row.kind >= PARKED:
        return row.item.encode() if row.kind == PARKED else bodies[0][1]
    return struct.pack(">QHI", row.token, row.attempts, row.sightings) + b"".join(
        struct.pack(">BH", mark, len(each)) + each for mark, each in bodies)


def sample(waiting=5, padding=0):
    """Rows of every kind. The given-up list has one item twice, and one that has an entry again."""
    tried = [(TRIED, "newest"), (UNTRIED, "a link to marked"), (UNTRIED, ""), (TRIED, "x" * 4096)]
    return [
        Row(DUE, PAST - 1000, "marked", tried, attempts=2, sightings=70_000),
        *(Row(DUE, PAST + at, item, [(UNTRIED, item + " " * padding)])
          for at, item in enumerate(items(waiting, "waiting"))),
        Row(DUE, FUTURE, "delayed", [(TRIED, "peer")], attempts=1),
        Row(RUNNING, FUTURE, "running", [(TRIED, "b"), (BEING_TRIED, "a")], 3, 2, 2**64 - 3),
        Row(PARKED, PAST, "parked", [(UNTRIED, "parked")]),
        Row(GIVEN_UP, PAST, "twice", [(TRIED, "earlier")]),
        Row(GIVEN_UP, PAST + 1000, "delayed", [(TRIED, "in its former life")]),
        Row(GIVEN_UP, PAST + 2000, "once", [(TRIED, "only")]),
        Row(GIVEN_UP, PAST + 3000, "twice", [(TRIED, "later")])]


def as_entry(row):
    """In Redis, release 1.1 stored no time for a parked item, so no test compares that time."""
    state = [tasks.WAITING if row.time < time.time() * 1e6 else tasks.DELAYED, tasks.RUNNING,
             tasks.UNRECORDED, tasks.GIVEN_UP][row.kind]
    return Entry(row.item, "", [payload for _, payload in row.payloads], state,
                 1 if row.kind == GIVEN_UP else row.attempts, row.sightings, 0,
                 0 if row.kind == PARKED else row.time // 1000)


def listed(worker, **choice):
    return sorted(entry._replace(time_ms=0) if entry.state == tasks.UNRECORDED else entry
                  for entry in worker.entries(**choice))


class OldQueue:
    """A new filter at `address`, with these rows. `place` is None for a file."""

    def __init__(self, address, place, name, rows, partitions=None):
        self.address, self.place, self.name = address, place, name
        Worker().create(address, capacity=10_000).close()
        root = self.call("GET", keys.parameters(name)) if place else Path(address).read_bytes()
        self.id = reference.read_root(root[:64]).id
        latest = {row.item: row for row in sorted(rows, key=lambda row: row.kind != GIVEN_UP)}
        self.entries = sorted(map(as_entry, latest.values()))
        if place:
            self.partitions = partitions or (1 if len(place.masters()) == 1 else 16)
            self.count_key = f"{keys.parameters(name)}:{self.id:016x}:queue"
            self._fill_redis(rows)
        else:
            self.path = f"{address}.queue-{self.id:016x}"
            self._fill_database(rows)

    def key(self, partition, part):
        tag = keys.tag_for(self.id + partition * keys.SLOTS // self.partitions)
        return f"seen:{self.name}:{self.id:016x}:queue:{partition}{{{tag}}}:{part}"

    def partition_of(self, item):
        return int.from_bytes(name_of(item)[:8], "big") * self.partitions >> 64

    def call(self, command, key, *arguments):
        return self.place.owner(key).call(command, key, *arguments)

    def _fill_redis(self, rows):
        self.call("SET", self.count_key, self.partitions)
        commands = collections.defaultdict(list)
        commands["HSET", 0, "entries"] = ["given up", TALLY]
        for row in rows:
            name, partition = name_of(row.item), self.partition_of(row.item)
            if row.kind == GIVEN_UP:
                commands["LPUSH", partition, "given-up"] += [
                    struct.pack(">d", row.time) + name + stored_bytes(row)]
                continue
            part = "parked" if row.kind == PARKED else "entries"
            commands["HSET", partition, part] += [name, stored_bytes(row)]
            if row.kind != PARKED:
                commands["ZADD", partition, ["due", "running"][row.kind]] += [row.time, name]
        for (command, partition, part), arguments in commands.items():
            for at in range(0, len(arguments), 10_000):
                self.call(command, self.key(partition, part), *arguments[at:at + 10_000])

    @contextlib.contextmanager
    def database(self):
        with contextlib.closing(sqlite3.connect(self.path)) as connection, connection:
            yield connection

    def _fill_database(self, rows):
        with self.database() as database:
            database.executescript(SCHEMA)
            database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", (
                (name_of(row.item), row.kind, row.time, stored_bytes(row))
                for row in rows if row.kind != GIVEN_UP))
            database.executemany("INSERT INTO given_up VALUES (NULL, ?, ?, ?)", (
                (name_of(row.item), row.time, stored_bytes(row))
                for row in rows if row.kind == GIVEN_UP))
            database.execute("INSERT INTO totals SELECT count(*), ? FROM entries", [TALLY])

    def is_migrated(self):
        """In Redis, only the fences are left of the old keys."""
        if not self.place:
            with self.database() as database:
                return database.execute("PRAGMA user_version").fetchone() == (2,)
        left = [key for key in keys.every(self.place, self.name) if ":queue:" in key]
        return (self.call("GET", self.count_key) == b"partitions %d" % self.partitions
                and len(left) == self.partitions
                and all(key.endswith(":running") and self.call("HGET", key, "stage") == b"moved"
                        for key in left))

    def assert_whole(self, worker):
        assert listed(worker) == self.entries
        states = collections.Counter(entry.state for entry in self.entries)
        assert worker.depths()[:5] == (states[tasks.WAITING], states[tasks.DELAYED],
                                       states[tasks.RUNNING], TALLY, states[tasks.UNRECORDED])
        chosen = ["marked", "delayed", "running", "parked", "twice", "waiting-1", "stranger"]
        assert listed(worker, keys=chosen) == [
            entry for entry in self.entries if entry.item in chosen]
