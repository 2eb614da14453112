"""Where a filter keeps its parts in Redis. No other test file spells a key.

`place` is a Server, Cluster or Sentinel. Names here are plain words.
"""
import binascii
import functools
import itertools
import re

SLOTS = 16384
SHARD_HEADER_BYTES = 55
ACL_PATTERN = "~seen:*"
QUEUE_PARTS = ("state", "entries", "waiting", "timed", "unrecorded")


def parameters(name):
    return f"seen:{{{name}}}"


def slot(text):
    return binascii.crc_hqx(text.encode(), 0) % SLOTS


@functools.cache
def _lowest_tags():
    """Maps each slot to the lowest number that falls in it."""
    tags = {}
    for tag in itertools.count():
        tags.setdefault(slot(str(tag)), tag)
        if len(tags) == SLOTS:
            return tags


def tag_for(wanted):
    return _lowest_tags()[wanted % SLOTS]


def anchor(name):
    return f"seen:{name}:anchor{{{tag_for(slot(name) + SLOTS // 2)}}}"


def marks(name, filter_id):
    return f"{parameters(name)}:{filter_id:016x}:marks"


def layer(name, filter_id, number):
    return f"{parameters(name)}:{filter_id:016x}:layer:{number}"


def shard(name, filter_id, layer_number, number, tag):
    return f"seen:{name}:{filter_id:016x}:{layer_number}:{number}{{{tag}}}"


def every(place, name):
    """All the filter's keys."""
    ours = re.compile(r"seen:\{?%s\}?(:|$)" % re.escape(name))
    # A shared server has thousands of other keys, which are slow to read.
    pattern = f"seen:*{re.escape(name)}*"
    found = (key.decode() for master in place.masters() for key in master.call("KEYS", pattern))
    return sorted(filter(ours.match, found))


def shards(place, name):
    """The keys of the shards, by layer and then by number."""
    form = re.compile(r"seen:%s:\w+:(\d+):(\d+)\{.*\}" % re.escape(name))
    matches = filter(None, map(form.fullmatch, every(place, name)))
    return [match[0] for match in
            sorted(matches, key=lambda m: (int(m[1]), int(m[2])))]


def leases(place, name):
    return [key for key in every(place, name) if ":lease:" in key]


def queue(place, name, part):
    """That part of each partition: one of QUEUE_PARTS."""
    return [key for key in every(place, name) if ":queue3:" in key and key.endswith(f":{part}")]


def partition_count(place, name):
    return next(key for key in every(place, name) if key.endswith(":queue"))


def bits(place, name):
    """The blocks of each shard, without its header."""
    return [place.owner(key).call("GET", key)[SHARD_HEADER_BYTES:]
            for key in shards(place, name)]


def segments(place, name):
    """Those of the log of a mirrored filter of release 1.1, in order."""
    found = (key for key in every(place, name) if ":log:" in key)
    return sorted(found, key=lambda key: int(key.rpartition(":")[2]))


def log(place, name):
    """That of a mirrored filter, as are the next two."""
    return next(key for key in every(place, name) if key.endswith(":log"))


def manifest(place, name):
    return next(key for key in every(place, name) if key.endswith(":manifest"))


def sectors(place, name):
    """The keys of the sectors, in order."""
    found = (key for key in every(place, name) if ":sector:" in key)
    return sorted(found, key=lambda key: int(re.search(r":sector:(\d+)", key)[1]))
