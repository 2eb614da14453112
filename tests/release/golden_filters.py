"""What the filters in golden/ hold, and how they were made: see the README there."""
import collections
import hashlib
import lzma
from pathlib import Path

from support import keys
from support.library import NEW, Handle, items
from support.windows import GENERATION, WINDOW

FOLDER = Path(__file__).parent / "golden"
INFOHASH = 2
CENTURY_MS = 100 * 365 * 86_400_000
# The start of a generation in the year 2298, so that the real clock expires nothing.
THEN = 300_000 * GENERATION

Kind = collections.namedtuple("Kind", "options batches layers")
KINDS = {
    "fixed": Kind({"type": INFOHASH},
                  [[hashlib.sha1(item.encode()).hexdigest() for item in items(500)]], 1),
    "grown": Kind({"grow": True}, [items(1500)], 2),
    "windowed": Kind({"window_ms": WINDOW}, [items(200, "early"), items(200, "late")], 2),
}
LEASED = [hashlib.sha1(b"leased").hexdigest()]


def fill(kind, address, after_creating=lambda: None):
    """Each batch goes in one generation after the one before."""
    handle = Handle().create(address, 1000, 1e-5, **KINDS[kind].options)
    after_creating()
    handle.open(address)
    for number, batch in enumerate(KINDS[kind].batches):
        assert handle.at(THEN + number * GENERATION).add(batch) == NEW * len(batch)
    if kind == "fixed":
        assert handle.claim(LEASED, CENTURY_MS, owner="first") == NEW
    handle.close()


def save_keys(place, name, found=None):
    (FOLDER / f"{name}.keys").write_text("".join(
        f"{key} {place.owner(key).call('GET', key).hex()}\n"
        for key in found or keys.every(place, name)), "utf-8")


def stored(file):
    """The bytes of a file in golden/, where the large ones are compressed."""
    packed = FOLDER / f"{file}.xz"
    return lzma.decompress(packed.read_bytes()) if packed.exists() else (FOLDER / file).read_bytes()


def load_keys(place, name):
    for key, value in map(bytes.split, stored(f"{name}.keys").splitlines()):
        expiry = ["PX", CENTURY_MS] if b":lease:" in key else []
        place.owner(key.decode()).call("SET", key, bytes.fromhex(value.decode()), *expiry)
