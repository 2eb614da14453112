"""--fallback: what an older filter knows counts as seen."""
import pytest

from java_class import JavaWorker
from support.command import hashes

OLD, NEW = hashes(20), hashes(20, 20)


@pytest.fixture(params=["java", "file"])
def old(request, seen, java):
    """The address of a filter that holds OLD."""
    if request.param == "java":
        java.add(*OLD)
        return java.address
    seen("add", "old.seen", input=OLD)
    return "old.seen"


@pytest.mark.parametrize("store", ["file", "redis"])
def test_only_what_the_old_filter_lacks_is_recorded(seen, address, old):
    both = (address, "--fallback", old)
    seen("create", address, "--type", "infohash")
    assert seen("check", *both, input=OLD + NEW).lines == OLD
    assert seen("claim", *both, input=OLD + NEW[:5]).lines == NEW[:5]
    seen("add", *both, input=OLD + NEW[:10])
    assert seen("dedup", *both, input=OLD + NEW * 2).lines == NEW[10:]
    seen("fallback", address, "--remove")
    assert seen("check", address, input=OLD + NEW).lines == NEW
    assert seen("check", old, input=OLD + NEW).lines == OLD


def test_the_old_filter_is_asked_with_the_value_as_typed(seen, old):
    assert seen("dedup", "f", "--type", "infohash", "--fallback", old,
                input=[OLD[0], OLD[1].upper()]).lines == [OLD[1].upper()]


def test_its_present_error_rate_is_printed_at_the_start(seen, server, name):
    java = JavaWorker(server, name, bits=1 << 16)
    java.client.set(name, b"\x55" * 8192)
    command = ("dedup", ":memory:", "--fallback", java.address)
    error = seen(*command).err
    assert "present error rate is at least" in error and "1 in 128" in error
    assert not seen(*command, "-q").err
    java.client.delete(name)


def test_a_mistyped_fallback_creates_nothing(seen, java, tmp_path):
    for old in (java.address, "typo.seen"):
        error = seen("dedup", "f", "--fallback", old, input="a\n",
                     status=4).err
        assert "fallback" in error and not list(tmp_path.iterdir())
    error = seen("dedup", java.address.split("?")[0] + "#new", "--fallback",
                 java.address, status=4).err
    assert "fallback" in error and "--create" not in error


def test_a_forgotten_layout_is_hinted_at(seen, server, name):
    """To a server with no module, a set is as much "another type" as a RedisBloom filter."""
    assert "layout" not in seen("check", server.url(name), status=4).err
    server.call("SADD", name, "a")
    for command in (("check",), ("dedup", ":memory:", "--fallback")):
        assert "?layout=redisbloom" in seen(*command, server.url(name), status=4).err
    seen("create", server.url(name))
