"""What a filter costs, and that a large one uses all that it costs."""
import math
import statistics

import pytest

from support import keys
from support.library import NEW, OLD, Handle, items

PAST_32_BITS = {"capacity": 230_000_000, "error_rate": 1e-4}


@pytest.mark.parametrize("error_rate", [
    factor * 10.0 ** -power for power in range(3, 10) for factor in (1, 3)
] + [1e-2])
def test_it_is_within_15_percent_of_the_classic_optimum(error_rate):
    planner = Handle()
    optimum = -math.log(error_rate) / math.log(2) ** 2
    for step in range(61):
        capacity = round(10 ** (6 + step / 10))
        plan = planner.plan(capacity=capacity, error_rate=error_rate)
        assert 1 <= plan.bytes * 8 / capacity / optimum <= 1.15, capacity
        assert plan.bytes / plan.shards <= 4 << 20


def test_100m_items_take_at_most_21_4_bits_each_in_redis(fleet):
    server = fleet.server()
    before = server.info("memory")["used_memory"]
    handle = Handle().create(server.url(), 100_000_000, 1e-4)
    handle.add(items(2000))
    handle.close()
    used = server.info("memory")["used_memory"] - before
    assert 19.17 < used * 8 / 100_000_000 <= 21.4


def fill_evenly(address, count):
    """Had the hash only 32 bits, some of these would collide."""
    handle = Handle().create(address, **PAST_32_BITS)
    assert handle.inspect().bytes * 8 > 2 ** 32
    batch = items(count)
    assert handle.add(batch) == NEW * count
    assert handle.check(batch[::50]) == OLD * (count // 50)
    handle.close()


def assert_even(counts):
    mean = statistics.mean(counts)
    assert 0 < 0.75 * mean < min(counts) and max(counts) < 1.25 * mean


def test_a_file_of_more_than_2_to_the_32_bits_uses_all_of_them(tmp_path):
    path, piece = tmp_path / "large", 2 << 20
    try:
        fill_evenly(path, 300_000)
        with path.open("rb") as file:
            assert_even([piece - file.read(piece).count(0)
                         for _ in range(path.stat().st_size // piece)])
    finally:
        path.unlink(missing_ok=True)


def test_redis_has_no_512_mib_ceiling(fleet, name):
    server = fleet.server()
    fill_evenly(server.url(name), 100_000)
    shards = keys.shards(server, name)
    assert sum(server.call("STRLEN", key) for key in shards) > 512 << 20
    assert_even([server.call("BITCOUNT", key, keys.SHARD_HEADER_BYTES, -1)
                 for key in shards])
