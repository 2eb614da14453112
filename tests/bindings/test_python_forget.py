"""Forgetting items from Python."""
import asyncio

import pytest
from outages import TIMEOUT

import seen
import seen.aio
from support.command import hashes
from support.stores import on

A, B, C = hashes(3)


@on("memory", "redis")
def test_a_forgotten_item_is_new_again(address):
    with seen.open(address, create=True, mirrored=True) as crawl:
        crawl.add_many([A, B, C])
        assert crawl.forget(A) is True
        assert crawl.forget_many(iter([A, B])) == [False, True]
        assert crawl.info().repeats == 0
        assert crawl.add_many([A, B, C]) == [True, True, False]


def test_a_bloom_filter_refuses():
    with seen.open(":memory:") as crawl, pytest.raises(seen.Error, match="cannot forget"):
        crawl.forget(A)


@pytest.fixture
def with_fallback(tmp_path, command):
    """Only the fallback has A."""
    command("add", "old", input=[A])
    command("add", "f", "--mirrored", "--fallback", "old", input=[B, C])
    return tmp_path / "f"


def test_the_error_tells_which_items_stay_seen(with_fallback):
    with seen.open(with_fallback) as crawl:
        with pytest.raises(seen.Error, match="its fallback has") as refused:
            crawl.forget_many([A, B, "never"])
        assert refused.value.answers == [None, True, False]
        assert crawl.contains_many([A, B]) == [True, False]


def test_coroutines_each_get_their_own_outcome(with_fallback):
    async def main():
        async with seen.aio.open(with_fallback) as crawl:
            a, b = await asyncio.gather(crawl.forget(A), crawl.forget(B), return_exceptions=True)
            assert "its fallback has" in str(a) and b is True
            assert await crawl.forget_many([B, C]) == [False, True]
    asyncio.run(main())


@on("file")
def test_the_kept_win_of_a_forgotten_item_makes_no_second_winner(address, command):
    with seen.open(address, create=True, mirrored=True, type="infohash") as crawl:
        with pytest.raises(seen.ArgumentError):
            crawl.add_many([A, B, "nonsense"])
        assert crawl.forget(A)
        assert command("dedup", address, input=[A]).lines == [A]
        assert crawl.add_many([A, B]) == [False, True]


def test_no_policy_guesses_a_forget(proxy, name):
    with seen.open(proxy.url(name), create=True, mirrored=True, timeout=TIMEOUT,
                   on_error="new") as crawl:
        crawl.add(A)
        proxy.down()
        with pytest.raises(seen.UnavailableError):
            crawl.forget(A)
