"""--promote: what the fallback knows moves to the new filter as it is met."""
import pytest

from support.command import EXACT, hashes

OLD, NEW = hashes(20), hashes(20, 20)
PROMOTE = ("--fallback", "old.seen", "--promote")


@pytest.fixture(autouse=True)
def old(seen):
    seen("add", "old.seen", *EXACT, input=OLD)


@pytest.mark.parametrize("command", ["dedup", "add", "claim", "run"])
def test_met_items_are_recorded_and_stay_seen(seen, address, command):
    seen("add", "--create", address, *EXACT, input=OLD[:2])
    job = ["--", "echo"] if command == "run" else []
    result = seen(command, address, *PROMOTE, "--stats", *job, input=OLD[:8] * 2 + NEW[:1])
    assert result.lines == ([] if command == "add" else NEW[:1])
    assert "6 of the 16 " in result.err and "(37.5%) came only from the fallback" in result.err
    seen("fallback", address, "--remove")
    assert seen("check", address, input=OLD).lines == OLD[:8]
    assert seen("check", "old.seen", input=OLD + NEW).lines == OLD


def test_a_mirrored_filter_takes_them_too(seen, server, name):
    address = server.url(name)
    assert seen("dedup", "--create", "--mirrored", address, *PROMOTE, input=OLD + NEW).lines == NEW
    seen("fallback", address, "--remove")
    assert seen("check", address, input=OLD).lines == OLD
    seen("drop", "-y", address)


def test_a_bad_item_is_not_promoted(seen):
    seen("add", "old.seen", input=["no hash"])
    result = seen("dedup", "f", "--type", "infohash", *PROMOTE, "--stats", status=3,
                  input=[OLD[0], "no hash"])
    assert "1 of the 1 seen before" in result.err


def test_a_promotion_that_finds_no_room_fails_the_command(seen):
    many = hashes(50_000)
    seen("add", "old.seen", input=many)
    result = seen("dedup", "f", "--capacity", 100, "--grow", "--max-size", "16KiB", *PROMOTE,
                  input=many, status=4)
    assert result.lines == [] and "max" in result.err


def test_it_needs_a_fallback_and_a_command_that_records(seen, tmp_path):
    assert "needs --fallback" in seen("dedup", "f", "--promote", status=2).err
    assert "does not take --promote" in seen("check", "f", *PROMOTE, status=2).err
    assert not (tmp_path / "f").exists()
