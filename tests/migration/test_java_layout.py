"""layout=java: the Java class's key, shared with workers that still run it."""
import random

import pytest

from java_class import JavaWorker, offsets
from support.command import finish, hashes, info, read_until, saved, send
from support.process import DATA, as_bytes

VECTORS = {
    value: [int(offset) for offset in numbers.split(",")]
    for value, numbers in (
        line.split("\t") for line in
        (DATA / "java-layout-vectors.tsv").read_text().splitlines()[1:])}


def test_the_vectors_from_the_real_class(seen, java):
    assert len(VECTORS) == 9
    expected = set()
    for value, bits in VECTORS.items():
        assert list(offsets(value)) == bits
        seen("add", "--create", java.address, input=[value])
        expected.update(bits)
        assert all(java.client.getbit(java.key, bit) for bit in bits)
        assert java.client.bitcount(java.key) == len(expected)


@pytest.mark.parametrize("store", ["redis", "cluster"])
@pytest.mark.parametrize("layout", [{}, {"bits": 1 << 22, "seeds": (5, -9, 61)}])
def test_one_key_shared_with_a_java_worker(seen, place, name, layout):
    java = JavaWorker(place, name, **layout)
    theirs, ours, others = hashes(50), hashes(50, 50), hashes(50, 100)
    java.add(*theirs)
    assert seen("dedup", java.address, input=theirs + ours * 2).lines == ours
    assert all(map(java.contains, ours))
    assert not any(map(java.contains, others))
    assert seen("check", java.address,
                input=others + theirs + [theirs[0].upper()]).lines == theirs
    java.client.delete(name)


def test_racing_workers_have_one_winner(seen, java, tmp_path):
    items = hashes(6000)
    java.add("first")
    rng = random.Random(1)
    workers = []
    for number in range(4):
        with open(tmp_path / str(number), "wb") as out:
            workers.append(seen.start("dedup", java.address, stdout=out))
    for start in range(0, len(items), 200):
        for worker in workers:
            send(worker, *rng.sample(items[start:start + 200], 200))
    assert [finish(worker)[0] for worker in workers] == [0] * 4
    assert sorted(item for number in range(4) for item in
                  (tmp_path / str(number)).read_text().split()
                  ) == sorted(items)


def test_info_gives_the_present_error_rate(seen, server, name):
    java = JavaWorker(server, name, bits=1 << 16)
    java.client.set(name, b"\x55" * 8192)
    figures = info(seen, java.address)
    assert (figures["path"], figures["fill"]) == ("java", 0.5)
    assert figures["current_error_rate"] == pytest.approx(0.5 ** 7)
    assert figures["current_error_rate_is_lower_bound"]
    assert "at least 0.00781 (1 in 128)" in seen("info", java.address).out
    assert "a lower bound" in seen("add", java.address, input=["1"]).err
    passed = seen("check", java.address, input=hashes(20), status=None).lines
    assert passed == list(filter(java.contains, hashes(20)))
    java.client.delete(name)


@pytest.mark.parametrize("command", ["dedup", "add", "check", "info"])
def test_a_missing_or_long_key_is_refused(seen, java, command):
    error = seen(command, java.address, status=4).err
    assert "missing" in error and not java.client.exists(java.key)
    assert ("--create" in error) == (command in ("dedup", "add"))
    java.client.setbit(java.key, 1 << 27, 1)
    assert "longer than" in seen(command, java.address, status=4).err


@pytest.mark.parametrize("remains", [None, b"\xff"])
def test_a_key_that_shrinks_stops_the_worker(seen, java, remains):
    java.add(*hashes(3))
    child = seen.start("dedup", java.address)
    send(child, "first")
    read_until(child.stdout, "first\n")
    java.client.delete(java.key)
    if remains:
        java.client.set(java.key, remains)
    send(child, *hashes(3))
    status, printed, error = finish(child)
    assert (status, printed, saved(error)) == (4, [], hashes(3))
    assert "lost data" in error and java.client.get(java.key) == remains


def test_a_line_that_is_no_java_string_is_rejected(seen, java):
    result = seen("dedup", "-q", "--create", java.address, status=3,
                  input=as_bytes([b"caf\xe9", "café"]))
    assert result.lines == ["café"]
    assert result.err.startswith("stdin:1: not UTF-8")


def test_a_forgotten_layout_does_not_start_afresh(seen, java, server):
    seen("add", "--create", java.address, input=["history"])
    forgetful = java.address.replace("?layout=java", "")
    assert "layout=java" in seen("dedup", "--create", forgetful, input=["history"], status=4).err
    seen("drop", "--yes", forgetful, status=4)
    assert server.call("EXISTS", java.key)


@pytest.mark.parametrize("store", ["redis", "cluster"])
@pytest.mark.parametrize("key, config", [
    ("N", "{N}:config"), ("{N}:x", "{N}:x:config"), ("N", "{N}__config")])
def test_a_redisson_key_is_refused(seen, place, name, key, config):
    key, config = key.replace("N", name), config.replace("N", name)
    java = JavaWorker(place, key, bits=1024)
    address = java.address
    java.client.hset(config, "other", 1)
    seen("create", address)
    java.client.hset(config, "hashIterations", 5)
    assert "Redisson" in seen("dedup", address, input=["a"], status=4).err
    assert java.client.bitcount(key) == 0
    java.client.delete(key)
    assert "Redisson" in seen("create", address, status=4).err
    assert java.client.delete(key, config) == 1
