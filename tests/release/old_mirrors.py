"""Release 1.1's mirrored filters, for the tests of their migration.

`Log` reads and appends to such a filter's log as docs/format.md describes it.
"""
import random
import struct

from xxhash import xxh3_64_intdigest as hash64
from xxhash import xxh3_128_intdigest as hash128

import golden_1_1
from support import keys, reference
from support.library import NEW, OLD, Handle, Severity, assert_works, items

MIRRORED = 16  # the flag of seen_info
MADE, LOG_MADE, LOG_START, LOG_BEGUN = 0, 5, 6, 8
ADD, SWITCH = 1, 2
STRANGERS = items(10, "stranger")


class Log:
    def __init__(self, place, name):
        self.place, self.name = place, name
        self.root = keys.parameters(name)
        self.call = place.owner(self.root).call
        self.marks = keys.marks(name, reference.read_root(self.call("GET", self.root)).id)

    def version(self):
        return self.call("GET", self.root)[9]

    def mark(self, index):
        return int.from_bytes(self.call("GET", self.marks)[8 + 8 * index:][:8], "big")

    def set_mark(self, index, value):
        self.call("SETRANGE", self.marks, 8 + 8 * index, value.to_bytes(8, "big"))

    def segment(self, number):
        return self.marks.replace(":marks", f":log:{number}")

    def remains(self):
        """The keys that only release 1.1 uses."""
        return keys.segments(self.place, self.name) + [
            key for key in keys.every(self.place, self.name) if key.endswith(":folds")]

    def upgrade_root(self):
        """Spares a test the second for which a migration watches for workers of 1.1."""
        self.call("SETRANGE", self.root, 9, b"\3")

    def begin(self, layer, size):
        number = self.mark(LOG_MADE)
        header = struct.pack(">8sQQQQ1024x", b"SEENSEGM", number, size, layer, 0)
        self.call("SET", self.segment(number),
                  reference.with_checksum(header) + random.randbytes(8))
        self.set_mark(LOG_MADE, number + 1)

    def append(self, batch=(), layer=0, kind=ADD, limit=1 << 40):
        record = (bytes([kind]) + len(batch).to_bytes(3, "big")
                  + struct.pack(">4Q", 1, layer, 0, limit)
                  + b"".join(hash128(item).to_bytes(16, "big") for item in batch)
                  + random.randbytes(8))
        self.call("APPEND", self.segment(self.mark(LOG_MADE) - 1),
                  (hash64(record) % 2 ** 32).to_bytes(4, "big") + record)


def restore(kind, place, store="redis"):
    """Returns the address of a copy of the golden filter, and its Log."""
    return golden_1_1.restore(kind, store, place, None), Log(place, kind)


def make_mirrored(place, name):
    """Gives a Bloom filter the root of a mirrored filter of 1.1, and returns its empty Log."""
    log = Log(place, name)
    root = bytearray(log.call("GET", log.root)[:56])
    root[9], root[11] = 2, root[11] | 2
    for key in (log.root, keys.anchor(name)):
        place.owner(key).call("SET", key, reference.with_checksum(bytes(root)))
    return log


def contents(place, name):
    return {key: place.owner(key).call("DUMP", key) for key in keys.every(place, name)}


def put_back(place, name, saved):
    golden_1_1.delete_keys(place, name)
    for key, value in saved.items():
        place.owner(key).call("RESTORE", key, 0, value)


def assert_holds(handle, batch):
    assert handle.check(batch + STRANGERS) == OLD * len(batch) + NEW * len(STRANGERS)
    assert handle.inspect().items == len(batch)


def assert_migrates_whole(address, log, batch):
    handle = Handle().open(address)
    assert (log.version(), log.mark(LOG_BEGUN), log.remains()) == (3, 1, [])
    assert_holds(handle, batch)
    assert_works(handle, size=10)
    assert Severity.BROKEN not in [finding.severity for finding in handle.doctor()]
    handle.close()
