"""Whatever the first release's command stored, later ones must find, and find whole."""
import shutil
from urllib.parse import quote

import pytest

from golden_cases import (CAPPED, JAVA, JAVA_QUERIES, MAX_SIZE, NAMES, SERVED_KEYS, SHARDED,
                          own_items)
from golden_filters import FOLDER, load_keys, stored
from serve.serving import Served
from support.library import NEW, OLD, Handle, Severity, Status, assert_works, fails, items
from support.stores import REDIS_STORES, on

on_each = on("file", "redis", "cluster", "module")
STRANGERS = items(20, "stranger")

# The items, and each layer's capacity, shards, bytes and count as the release reported them.
CUT_SHORT = CAPPED, [(1088, 1, 4663, 1088), (1079, 1, 4663, 412)]
CONTENTS = {"sharded": (SHARDED, [(30_000, 3, 85_797, 300)]),
            "capped": CUT_SHORT, "backup": CUT_SHORT}


@pytest.fixture
def restore(store, place, tmp_path):
    """`restore(name)` puts a copy in the store, and returns its address."""
    def every_key():
        return {(master, key) for master in (place.masters() if place else [])
                for key in master.call("KEYS", "*")}

    def put(name):
        if place:
            load_keys(place, name)
            return place.url(name, REDIS_STORES[store].query)
        (tmp_path / name).write_bytes(stored(f"{name}.seen"))
        return tmp_path / name

    before = every_key()
    yield put
    for master, key in every_key() - before:
        master.call("DEL", key)


def assert_holds(handle, old):
    assert handle.check(old + STRANGERS) == OLD * len(old) + NEW * len(STRANGERS)


def assert_whole(handle, kind):
    old, layers = CONTENTS[kind]
    assert_holds(handle, old)
    assert [(each.capacity, each.shards, each.bytes, each.items)
            for each in handle.layers()] == layers
    assert Severity.BROKEN not in [finding.severity for finding in handle.doctor()]


@on_each
@pytest.mark.parametrize("kind", CONTENTS)
def test_it_opens_whole_and_takes_more(restore, kind):
    golden = restore(kind)
    handle = Handle().open(golden)
    assert_whole(handle, kind)
    assert_works(handle)
    assert_holds(Handle().open(golden), CONTENTS[kind][0])


@on_each
def test_a_capped_filter_stops_at_its_size_until_a_copy_raises_it(restore, tmp_path):
    handle = Handle().open(restore("capped"))
    more = items(1000, "more")
    with fails(Status.FULL, naming=f"max size of {MAX_SIZE} bytes"):
        handle.add(more)
    handle.copy(tmp_path / "roomier", max_size=10 * MAX_SIZE)
    roomier = Handle().open(tmp_path / "roomier")
    roomier.add(more)
    assert_holds(roomier, CAPPED + more)


@on_each
def test_the_backup_restores(seen, address):
    backup = shutil.copy(FOLDER / "backup.seen", seen.folder)
    seen("copy", backup, address)
    assert_whole(Handle().open(address), "backup")


def test_the_backups_checksum_still_finds_damage(tmp_path):
    data = bytearray(stored("backup.seen"))
    data[13_000] ^= 1  # in the first layer's blocks, which nothing else vouches for
    (tmp_path / "damaged").write_bytes(data)
    with fails(Status.FORMAT, naming="checksum"):
        Handle().open(tmp_path / "damaged")


@on("redis", "cluster")
@pytest.mark.parametrize("key", JAVA_QUERIES)
def test_a_java_key_has_its_items_and_they_set_the_same_bits(restore, place, key):
    restore("java")
    assert_holds(Handle().open(place.url(key, JAVA_QUERIES[key])), JAVA)
    Handle().open(place.url("again", JAVA_QUERIES[key]), create=True).add(JAVA)
    assert place.owner("again").call("GET", "again") == place.owner(key).call("GET", key)


@on("redis", "cluster")
def test_names_that_need_escaping_are_listed_and_open(restore, place):
    restore("names")
    assert set(NAMES) <= set(Handle().names(place.url()))
    for name in NAMES:
        assert_holds(Handle().open(place.url(quote(name, safe=""))), own_items(name))


def assert_serves(seen, where, keys):
    served = Served(seen, where, "--no-create")
    for key in keys:
        old = own_items(key)
        assert served.call("BF.MEXISTS", key, *old, "stranger") == [1] * len(old) + [0], key
        assert served.call("BF.MADD", key, *old, "stranger") == [0] * len(old) + [1], key


@on("redis", "cluster")
def test_serve_finds_those_names_as_its_keys(restore, place, seen):
    restore("names")
    assert_serves(seen, place.url(), NAMES)


def test_serve_finds_the_files_of_its_folder_under_the_same_keys(seen, tmp_path):
    shutil.unpack_archive(FOLDER / "served.tar.xz", tmp_path)
    assert_serves(seen, tmp_path / "served", SERVED_KEYS)
