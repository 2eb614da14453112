"""Judges a crawler's simulated week, which test_week.c drives through the real queue."""
import pytest

from support.process import BUILD, run

SEED = 1
STEP_MINUTES = 6
ROOM = 20_000
ATTEMPTS = 5

pytestmark = pytest.mark.unsanitized


def simulate(address, order):
    result = run([BUILD / "tests" / "queue" / "test_week", address, order, SEED, STEP_MINUTES])
    return {name: int(count) for name, count in (line.split("\t") for line in result.lines)}


def assert_copes(figures):
    assert figures["fetched of the most heard"] >= 990
    assert figures["failed offers"] == 0
    assert figures["median minutes from last heard to tried"] <= STEP_MINUTES
    assert figures["dropped"] > 0 and figures["unfinished"] <= ROOM
    # The dead item gets a round of attempts on each day, and no more.
    assert figures["most attempts at the dead item in a day"] == ATTEMPTS
    assert figures["attempts at the dead item"] == 7 * ATTEMPTS


def test_hottest_fetches_what_is_heard_most_beside_a_file():
    assert_copes(simulate(":memory:", "hottest"))


def test_hottest_fetches_what_is_heard_most_in_redis(fleet):
    assert_copes(simulate(fleet.server().url("week"), "hottest"))


def test_oldest_falls_behind_under_the_same_load_and_drops_nothing():
    figures = simulate(":memory:", "oldest")
    assert figures["fetched of the most heard"] < 800
    assert figures["median minutes from last heard to tried"] > 24 * 60
    assert figures["failed offers"] > 0 and figures["dropped"] == 0
