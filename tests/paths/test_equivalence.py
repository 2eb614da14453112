"""Every path is the same filter."""
import collections
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import keys
from support.library import NEW, OLD, Handle, having, items
from paths import COUNT, PATHS, fast_paths, forget_calls

MAGIC = b"SEENBITS"


def random_calls(seed, universe):
    """Batches on both sides of each limit, with repeats inside them."""
    chance = random.Random(seed)
    sizes = [1, 2, 8, 9, 17, 257, 1000, 4097, 9000]
    chance.shuffle(sizes)
    for size in sizes:
        for verb in ("check", "add"):
            pool = [f"i{chance.randrange(universe)}" for _ in range(size)]
            yield verb, chance.choices(pool, k=size)


def counts_and_blocks(shards):
    return [(shard[COUNT], shard[keys.SHARD_HEADER_BYTES:])
            for shard in shards]


def shards_in_file(path, sizes):
    return [(MAGIC + rest)[:size]
            for rest, size in zip(path.read_bytes().split(MAGIC)[1:], sizes, strict=True)]


@pytest.fixture
def places(loaded, verbatim, name):
    """A server, a filter's name and a path, for each way into Redis."""
    return [(loaded, name + path, path) for path in PATHS] + [
        (verbatim, name, "module")]


def create_all(places, file, *args, **options):
    addresses = [server.url(name, f"path={path}")
                 for server, name, path in places]
    return [Handle().create(address, *args, **options)
            for address in (file, *addresses)]


# False positives have to agree too, and so does the item at which a small filter grows.
@pytest.mark.parametrize("seed, capacity, error_rate", [
    (1, 1000, 0.5), (2, 3000, 0.01), (3, 100_000, 0.01), (4, 4000, 1e-4),
    (5, 60_000, 1e-6), (6, 20_000, 1e-9)])
def test_same_answers_and_same_bytes(places, tmp_path, seed, capacity,
                                     error_rate):
    file = tmp_path / "f"
    model, *handles = create_all(places, file, capacity, error_rate)
    winners = 0
    for verb, batch in random_calls(seed, 20_000):
        expected = getattr(model, verb)(batch)
        winners += expected.count(NEW) if verb == "add" else 0
        for handle, (server, _, path) in zip(handles, places):
            forget_calls(server)
            assert getattr(handle, verb)(batch) == expected, path
            assert fast_paths(server) <= {path}
    for handle, (server, name, path) in zip(handles, places):
        shards = [server.call("GET", key) for key in keys.shards(server, name)]
        stored = counts_and_blocks(shards)
        assert stored == counts_and_blocks(
            shards_in_file(file, map(len, shards))), path
        assert sum(int.from_bytes(count, "big")
                   for count, _ in stored) == winners > 0


def test_same_answers_while_growing(places, tmp_path):
    for handle in create_all(places, tmp_path / "f", 500, grow=True):
        known = set()
        for verb, batch in random_calls(7, 20_000):
            answers = getattr(handle, verb)(batch)
            new = [item for item in batch if item not in known]
            if verb == "add":
                new = list(dict.fromkeys(new))
                known.update(new)
            assert set(having(NEW, batch, answers)) == set(new)
            assert verb == "check" or having(NEW, batch, answers) == new
        state = handle.inspect()
        assert state.layers > 1
        assert state.items == len(known)


@pytest.mark.parametrize("grow", [False, True])
def test_racing_paths_have_one_winner(loaded, grow):
    stream = items(12_000)
    Handle().create(loaded.url(), 500 if grow else 20_000, grow=grow)
    workers = [Handle().open(loaded.url(query=f"path={path}"))
               for path in PATHS * 2]
    chance = random.Random(8)
    winners = collections.Counter()
    with ThreadPoolExecutor(len(workers)) as pool:
        for start in range(0, len(stream), 400):
            chance.shuffle(workers)
            batches = [chance.sample(stream[start:start + 400], 400)
                       for _ in workers]
            for batch, answers in zip(
                    batches, pool.map(Handle.add, workers, batches)):
                winners.update(having(NEW, batch, answers))
    assert max(winners.values()) == 1
    assert len(winners) == len(stream)
    assert fast_paths(loaded) == {"bulk", "module"}
    for worker in workers:
        assert worker.check(stream) == OLD * len(stream)
    if not grow:
        assert workers[0].inspect().items == len(stream)
