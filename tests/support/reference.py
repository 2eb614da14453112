"""docs/format.md in Python, written from that page and not from the C.

It reads whole filters, and works out the bits that items must leave.
"""
import collections
import struct

from xxhash import xxh3_64_intdigest as hash64
from xxhash import xxh3_128_intdigest as hash128

from support import keys

Root = collections.namedtuple(
    "Root", "magic version type grows expansion id capacity error_rate window max_size")
Marks = collections.namedtuple(
    "Marks", "magic made sealed retired swept leased")
Layer = collections.namedtuple(
    "Layer", "magic number generation capacity error_rate shards blocks "
    "block_size lanes level")
Header = collections.namedtuple(
    "Header", "magic version lanes block_size blocks token seal count fence")

ROOT = struct.Struct(">8sHBBIQQdQQ")
MARKS = struct.Struct(">8s5Q")
LAYER = struct.Struct(">8sQQQdIIHBB4x")
HEADER = struct.Struct(">8sBBHI7sBQQ15x")
SLOTS_AT, SLOT_SIZE, SLOT_COUNT = 128, 72, 128


def with_checksum(record):
    return record + hash64(record).to_bytes(8, "big")


def read_record(kind, layout, magic, data):
    assert data == with_checksum(data[:56]) and data.startswith(magic)
    return kind(*layout.unpack(data[:56]))


def with_version(root, version):
    return root[:9] + bytes([version]) + root[10:]


def version_of_fields(data):
    """A root of version 3 has the checksum of the version that its other fields follow."""
    return next(version for version in (1, 2) if data[9] in (version, 3)
                and with_version(data, version) == with_checksum(with_version(data[:56], version)))


def read_root(data):
    original = with_version(data, version_of_fields(data))
    return read_record(Root, ROOT, b"SEENROOT", original)._replace(version=data[9])


def read_layer(data):
    return read_record(Layer, LAYER, b"SEENLAYR", data)


def locate(key, shards, blocks, block_size, lanes):
    """The item's shard, its block there, and its bits in that block."""
    place, bits = divmod(hash128(key), 2 ** 64)
    shard, rest = divmod(place * shards, 2 ** 64)
    high, low = divmod(bits, 2 ** 32)
    width = block_size * 8 // lanes
    chosen = []
    for lane in range(lanes):
        a, b = (hash64(bytes([tag, lane])) % 2 ** 32 | 1 for tag in b"ab")
        mixed = (low * a + high * b) % 2 ** 32
        chosen.append(lane * width + ((mixed >> 16) * width >> 16))
    return shard, rest * blocks >> 64, chosen


def token(root, layer, shard):
    digest = hash64(struct.pack(">QQI", root.id, layer.number, shard))
    return (digest % 2 ** 56 | 1).to_bytes(7, "big")


def slot_tag(root, layer, shard):
    return keys.tag_for(root.id + layer.number * 10125
                        + shard * keys.SLOTS // layer.shards)


class Bits:
    """One layer's `blocks` and `counts`, shard by shard; at first empty."""

    def __init__(self, layer):
        self.layer = layer
        self.blocks = [bytearray(layer.blocks * layer.block_size)
                       for _ in range(layer.shards)]
        self.counts = [0] * layer.shards

    def load(self, root, shard, data):
        layer, header = self.layer, Header(*HEADER.unpack_from(data))
        assert header[:6] == (b"SEENBITS", 1, layer.lanes, layer.block_size,
                              layer.blocks, token(root, layer, shard))
        assert data[:HEADER.size] == HEADER.pack(*header)
        assert len(data) == HEADER.size + len(self.blocks[shard])
        self.blocks[shard][:] = data[HEADER.size:]
        self.counts[shard] = header.count

    def _missing(self, key):
        layer = self.layer
        shard, block, bits = locate(key, layer.shards, layer.blocks,
                                    layer.block_size, layer.lanes)
        places = ((block * layer.block_size + bit // 8, 0x80 >> bit % 8)
                  for bit in bits)
        return shard, [(byte, mask) for byte, mask in places
                       if not self.blocks[shard][byte] & mask]

    def __contains__(self, key):
        return not self._missing(key)[1]

    def add(self, key):
        """Returns whether the key was new."""
        shard, missing = self._missing(key)
        for byte, mask in missing:
            self.blocks[shard][byte] |= mask
        self.counts[shard] += bool(missing)
        return bool(missing)


def read_filter(root, marks, layer_record, shard_bytes):
    """Returns the Root, and the Bits of each layer in the chain."""
    marks = Marks(*MARKS.unpack(marks))
    assert root.version in (1, 1 + root.grows, 3) and marks.magic == b"SEENMARK"
    chain = [Bits(read_layer(layer_record(number)))
             for number in range(marks.retired, marks.made)]
    for bits in chain:
        for shard in range(bits.layer.shards):
            bits.load(root, shard, shard_bytes(bits.layer, shard))
    return root, chain


def read_file(data):
    def slot(number):
        start = SLOTS_AT + number % SLOT_COUNT * SLOT_SIZE
        return data[start:start + SLOT_SIZE]

    def shard_bytes(layer, shard):
        extent = int.from_bytes(slot(layer.number)[64:], "big")
        assert extent >= 12288 and extent % 4096 == 0
        stride = (layer.blocks + 1) * layer.block_size
        start = extent + shard * stride
        return data[start + layer.block_size - HEADER.size:start + stride]

    return read_filter(read_root(data[:64]), data[64:112],
                       lambda number: slot(number)[:64], shard_bytes)


def read_redis(get, name):
    """`get` returns a key's value."""
    root = read_root(get(keys.parameters(name)))
    assert read_root(get(keys.anchor(name)))._replace(version=root.version) == root
    return read_filter(
        root, get(keys.marks(name, root.id)),
        lambda number: get(keys.layer(name, root.id, number)),
        lambda layer, shard: get(keys.shard(
            name, root.id, layer.number, shard, slot_tag(root, layer, shard))))


def rewrite_as_version_1(address, place=None, name=None):
    """Makes a filter that has not grown yet what the first release would have created."""
    def rewritten(root):
        return with_checksum(root[:9] + b"\1" + root[10:56])
    if not place:
        with open(address, "r+b") as file:
            root = file.read(64)
            file.seek(0)
            file.write(rewritten(root))
    for key in (keys.parameters(name), keys.anchor(name)) if place else ():
        place.owner(key).call("SET", key, rewritten(place.owner(key).call("GET", key)))
