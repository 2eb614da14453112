"""A server with more filters than it can keep open, and with fewer."""
import resource

import pytest
import redis
from queueing import lose_two_offers

from support import keys
from support.command import queued
from support.library import items

pytestmark = pytest.mark.threaded
OPEN = 50


def with_few_descriptors(filters=OPEN):
    """Half are for the store, and a filter counts as two."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * filters, 4 * filters))


def go_round(served, names, item):
    """Returns how many filters were closed to make room."""
    before = served.count("evicted_filters")
    assert all(served.bf.add(name, item) for name in names)
    return served.count("evicted_filters") - before


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048, reason="ulimit -n")
def test_hundreds_of_mirrors_stay_open(serve, fleet):
    served = serve(fleet.server().url(), "--mirrored", "-q")
    assert [go_round(served, items(270), item) for item in "ab"] == [0, 0]
    assert served.count("open_filters") == 270


@pytest.mark.parametrize("store", ["file", "redis"])
def test_a_few_filters_too_many_cost_only_a_few_opens(serve, where, name):
    served = serve(where, "--mirrored", "-q", preexec_fn=with_few_descriptors)
    names = items(OPEN + 3, name)
    assert 15 <= sum(go_round(served, names, item) for item in "abcde") < 5 * len(names) / 3
    assert served.count("open_filters") == OPEN


def test_filters_beyond_the_open_ones_are_reopened_not_remade(serve, fleet):
    server = fleet.server()
    served = serve(server.url(), "--capacity", 10, "-q", preexec_fn=with_few_descriptors)
    names = items(2 * OPEN)
    go_round(served, names, "x")
    assert server.info()["connected_clients"] < 10
    assert not any(served.bf.add(name, "x") for name in names)
    server.call("FLUSHALL")
    for name in names:
        with pytest.raises(redis.ResponseError, match="lost|missing|gone"):
            served.bf.add(name, "x")
    assert keys.every(server, names[0]) == []


def test_a_big_mirror_outlasts_many_small_ones(serve, fleet):
    server = fleet.server()
    served = serve(server.url(), "--mirrored", "-q", preexec_fn=with_few_descriptors)
    served.bf.madd("big", *items(100_000))
    go_round(served, items(4 * OPEN), "a")
    assert go_round(served, ["big"], "a") == 0


def test_lost_offers_are_made_again_before_their_filter_is_closed(serve, fleet, seen):
    server = fleet.server()
    served = serve(server.url(), "--capacity", 10, preexec_fn=lambda: with_few_descriptors(12))
    lose_two_offers(served, server)
    go_round(served, items(60), "b")
    assert queued(seen, server.url("crawl")) == (3, 0, 0, 0)
    assert "2 were made again" in served.stop()
