"""A reader that follows docs/format.md, and shares no code with the library, finds in Redis what a
mirrored filter holds."""
import itertools
import struct
from types import SimpleNamespace

import xxhash
from mirrors import new_stepped

from support import keys, pages, reference
from support.library import items

ADD, MERGE, FORGET, CLEAR, TABLE, LIMIT, COUNT, FENCE, BASE, REPAIR, TURN, SAVED = range(1, 13)
NUMBERS = {ADD: 0, MERGE: 2, FORGET: 2, CLEAR: 1, TABLE: 4, LIMIT: 2, COUNT: 2, FENCE: 0, BASE: 0,
           REPAIR: 0, TURN: 3, SAVED: 6}
TRAILER = 2**32 - 1


def read_list(data, sector, width):
    count = int.from_bytes(data[:4], "little")
    high_bits = (count - 1).bit_length()
    low_bits = width - 8 - high_bits
    lows_at = 4 + (count + 2**high_bits + 7) // 8
    assert len(data) == lows_at + (count * low_bits + 7) // 8
    highs, lows = (int.from_bytes(part, "little") for part in (data[4:lows_at], data[lows_at:]))
    ones = [bit for bit in range(highs.bit_length()) if highs >> bit & 1]
    return [sector << (width - 8) | (bit - i) << low_bits | (lows >> i * low_bits) % 2**low_bits
            for i, bit in enumerate(ones)]


def read_sector(entries):
    """Gives the term and the entry of the newest whole version, and its bytes."""
    def split(entry):
        first, second = map(int, entry[0].split(b"-"))
        number = first << 64 | second
        return (number >> 96, (number >> 32) % 2**64), number % 2**32, entry[1][1]
    pieces = [split(entry) for entry in entries]
    version, _, trailer = [each for each in pieces if each[1] == TRAILER][-1]
    data = b"".join(value for of, piece, value in pieces if of == version and piece != TRAILER)
    assert struct.unpack(">2Q", trailer) == (len(data), xxhash.xxh3_64_intdigest(data))
    return version, data


def read_state(data):
    *numbers, checksum = struct.unpack(f">{len(data) // 8}Q", data)
    assert checksum == xxhash.xxh3_64_intdigest(data[:-8])
    tables = [SimpleNamespace(id=numbers[at], width=numbers[at + 2], items=numbers[at + 3],
                              fingerprints=set()) for at in range(14 + 96, len(numbers), 5)]
    return SimpleNamespace(term=numbers[0], entry=numbers[1], tables=tables)


def read_record(data):
    kind, term, tag = struct.unpack_from(">BIQ", data)
    numbers = struct.unpack_from(f">{NUMBERS[kind]}Q", data, 13)
    rest = data[13 + 8 * NUMBERS[kind]:]
    size = (rest[0] + 7) // 8 if rest else 1
    fingerprints = [int.from_bytes(rest[at:at + size], "big") >> (8 * size - rest[0])
                    for at in range(1, len(rest), size)]
    return kind, term, tag, numbers, fingerprints


def load_sectors(server, name, state):
    for key in keys.sectors(server, name):
        version, data = read_sector(server.call("XRANGE", key, "-", "+"))
        assert version >= (state.term, state.entry)
        at = 1
        while at < len(data):
            table_id, _, width, size = struct.unpack_from(">QQBQ", data, at)
            at += 25 + size
            for table in state.tables:
                if table.id == table_id:
                    table.fingerprints.update(read_list(data[at - size:at], data[0], width))


def replay_log(server, name, state):
    """One worker wrote the log, so no record is void. Gives the kinds that it has."""
    kinds = set()
    first = f"99999999999999-{state.entry + 1}"
    entries = server.call("XRANGE", keys.log(server, name), first, "+")
    for number, (entry_id, (_, data)) in zip(itertools.count(state.entry + 1), entries):
        kind, term, tag, numbers, fingerprints = read_record(data)
        assert (entry_id, term) == (b"99999999999999-%d" % number, state.term)
        kinds.add(kind)
        state.term += kind in (CLEAR, TABLE, LIMIT, FENCE)
        if kind == TABLE:
            state.tables.append(SimpleNamespace(id=tag, width=numbers[2], items=0,
                                                fingerprints=set()))
        if kind == ADD:
            state.tables[-1].fingerprints.update(fingerprints)
            state.tables[-1].items += len(fingerprints)
        for table in state.tables:
            if kind == FORGET:
                table.fingerprints -= {key >> (64 - table.width) for key in fingerprints}
            if kind == COUNT and table.id == numbers[0]:
                table.items -= numbers[1]
    return kinds


def test_the_list_on_the_page_is_right():
    data = bytes.fromhex(pages.block("docs/format.md", "05000000"))
    assert read_list(data, 0xb5, 24) == [0xb50123, 0xb54000, 0xb5e9c1, 0xb5e9c2, 0xb5ffff]


def test_redis_holds_what_the_page_says(server, name):
    batch = items(6000)
    worker = new_stepped(server.url(name), 3000)
    worker.add(batch[:3000])
    worker.checkpoint()
    worker.add(batch[3000:])
    worker.forget(batch[::7])
    worker.inspect()
    state = read_state(server.call("XRANGE", keys.manifest(server, name), "-", "+")[0][1][1])
    assert state.tables
    load_sectors(server, name, state)
    assert replay_log(server, name, state) >= {ADD, FORGET, TABLE, COUNT, TURN, SAVED}

    places = [reference.hash128(item.encode()) >> 64 for item in batch]
    held = [any(place >> (64 - table.width) in table.fingerprints for table in state.tables)
            for place in places]
    assert held == [number % 7 != 0 for number in range(len(batch))]
    assert [table.items for table in state.tables] == [
        len(table.fingerprints) for table in state.tables]
