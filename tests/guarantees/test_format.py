"""Every store holds what docs/format.md says, and refuses what it does not."""
import re
from pathlib import Path

import pytest

from support import keys, reference
from support.library import NEW, OLD, Handle, Status, fails, items
from support.process import ROOT

BATCH = [item.encode() for item in items(1500) + items(100)]


@pytest.fixture
def read_back(address, place, name):
    if place:
        return lambda: reference.read_redis(
            lambda key: place.owner(key).call("GET", key), name)
    return lambda: reference.read_file(Path(address).read_bytes())


def test_the_vectors_on_the_page_are_right():
    page = (ROOT / "docs" / "format.md").read_text()
    rows = re.findall(r"^\| (.+) \| `(\w{32})` \| (\d+) \| (\d+) \| (.+) \|$",
                      page, re.MULTILINE)
    assert len(rows) >= 4
    for cell, digest, shard, block, bits in rows:
        kind, text, _ = (cell + "``").split("`", 2)
        key = bytes.fromhex(text) if "infohash" in kind else text.encode()
        assert reference.hash128(key) == int(digest, 16)
        assert reference.locate(key, 145, 14335, 128, 10) == (
            int(shard), int(block), [int(bit) for bit in bits.split()])


@pytest.mark.parametrize("capacity, error_rate", [
    (1, 1e-4), (1000, 0.5), (700, 1e-2), (20_000, 1e-3), (5_000_000, 1e-4),
    (20_000, 1e-6), (2_000_000, 1e-9)])
def test_answers_and_bits_are_the_reference_ones(address, read_back, capacity,
                                                 error_rate):
    handle = Handle().create(address, capacity, error_rate)
    within_capacity = set(BATCH[:capacity])
    batch = [key for key in BATCH if key in within_capacity]
    answers = "".join([handle.add(batch[:1]), handle.add(batch[1:40]),
                       handle.add(batch[40:])])
    root, [stored] = read_back()
    assert (root.type, root.grows, root.capacity, root.error_rate) == (
        1, 0, capacity, error_rate)
    model = reference.Bits(stored.layer)
    assert answers == "".join(NEW if model.add(key) else OLD for key in batch)
    assert stored.counts == model.counts
    same_bits = stored.blocks == model.blocks  # too long to show
    assert same_bits
    plan = handle.plan(capacity=capacity, error_rate=error_rate)
    assert plan.shards == stored.layer.shards


def test_an_infohash_is_hashed_as_its_20_bytes(address, read_back):
    raw = bytes(range(20))
    Handle().create(address, type=2).add([raw.hex()])
    root, [stored] = read_back()
    assert root.type == 2 and raw in stored


def test_a_grown_filter_can_be_read(address, read_back):
    handle = Handle().create(address, 100, grow=True)
    handle.add(BATCH)
    _, chain = read_back()
    assert len(chain) == handle.inspect().layers > 1
    assert all(any(key in layer for layer in chain) for key in BATCH)


@pytest.fixture
def rewrite_root(address, place, name):
    """Makes a filter; the function returned edits its root."""
    Handle().create(address, 1000)

    def rewrite(change):
        if place:
            key = keys.parameters(name)
            node = place.owner(key)
            node.call("SET", key, change(node.call("GET", key)))
        else:
            data = Path(address).read_bytes()
            Path(address).write_bytes(change(data[:64]) + data[64:])
    return rewrite


def test_a_newer_format_is_refused_and_left_alone(address, rewrite_root, name,
                                                  read_back):
    def set_version(version):
        rewrite_root(lambda root: reference.with_checksum(
            root[:9] + bytes([version]) + root[10:56]))
    set_version(4)
    for create in (False, True):
        with fails(Status.FORMAT, naming="newer") as caught:
            Handle().open(address, create=create)
        assert name in caught.value.message
    set_version(1)
    assert read_back()[0].capacity == 1000


def test_any_damaged_byte_of_the_root_is_refused(address, rewrite_root):
    handle = Handle()
    for offset in range(64):
        # Version 3 with its lowest bit flipped is version 2: the same root, before an upgrade.
        bit = 2 if offset == 9 else 1

        def flip(root):
            return bytes(byte ^ bit * (at == offset) for at, byte in enumerate(root))
        rewrite_root(flip)
        with fails(Status.FORMAT):
            handle.open(address, create=True)
        rewrite_root(flip)
    assert handle.open(address).add(["one"]) == NEW


@pytest.mark.parametrize("change", [
    {"shards": 0}, {"shards": 2 ** 32 - 1}, {"blocks": 0}, {"blocks": 2 ** 31},
    {"block_size": 0}, {"block_size": 96}, {"block_size": 4096}, {"lanes": 0},
    {"lanes": 33}, {"number": 1}], ids=str)
def test_an_impossible_layer_in_a_file_is_refused(tmp_path, change):
    path, at = tmp_path / "f", reference.SLOTS_AT
    Handle().create(path, 1000)
    data = bytearray(path.read_bytes())
    layer = reference.read_layer(bytes(data[at:at + 64]))._replace(**change)
    data[at:at + 64] = reference.with_checksum(reference.LAYER.pack(*layer))
    path.write_bytes(data)
    # Under another number the record is sound, and the first layer is missing.
    with fails(Status.LOST if "number" in change else Status.FORMAT):
        Handle().open(path).add(BATCH)
    assert path.read_bytes() == data
