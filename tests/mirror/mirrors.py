"""What the tests of mirrored filters share.

A handle from `mirrored` is as a user has it. A *stepped* handle has a short log and no background
thread, so a few items cause a checkpoint, and nothing happens between the test's calls.
"""
import time

import pytest

from support import keys
from support.library import Detail, Handle
from support.windows import WINDOW

OVER_CAPACITY, MIRRORED, SETTLES = 4, 16, 32
SHORT_LOG = 8192

# With 20,000 items, the "outgrown" kind has several tables.
KINDS = {"fixed": {}, "outgrown": {"capacity": 500}, "growing": {"capacity": 1024, "grow": True},
         "windowed": {"capacity": 3000, "window_ms": WINDOW}}
of_each_kind = pytest.mark.parametrize("kind", KINDS)


def mirrored(address, capacity=100_000, **options):
    return Handle().create(address, capacity, mirrored=True, **options)


def stepped(address, **options):
    """Opens a filter that exists."""
    return Handle().tune(SHORT_LOG, thread=False).open(address, **options)


def new_stepped(address, capacity=100_000, **options):
    return Handle().tune(SHORT_LOG, thread=False).create(address, capacity, mirrored=True,
                                                         **options)


def checkpointed(address, count=20_000, **options):
    """A stepped handle on a new filter, of whose `range(count)` only the sectors have a record."""
    worker = new_stepped(address, **options)
    worker.add(range(count))
    worker.checkpoint()
    return worker


def in_batches(numbers, size):
    return [numbers[at:at + size] for at in range(0, len(numbers), size)]


def rollbacks(handle):
    return handle.inspect(Detail.CACHED).rollbacks


def outlast_staleness():
    time.sleep(0.11)


def crash(server):
    """The server goes back to its last SAVE."""
    server.kill()
    server.start()


def log_entries(place, name):
    key = keys.log(place, name)
    return place.owner(key).call("XRANGE", key, "-", "+")


def log_size(place, name):
    return sum(len(record) for _, (_, record) in log_entries(place, name))


def is_trimmed(place, name):
    key = keys.log(place, name)
    return not place.owner(key).call("XRANGE", key, "-", "+", "COUNT", 1)[0][0].endswith(b"-1")


def bytes_sent(server):
    return server.info("stats")["total_net_output_bytes"]
