"""What replicas and the append-only file get from each path."""
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import keys
from support.library import NEW, OLD, SHORT_MS, Handle, Status, fails, items
from support.process import wait_until
from paths import LOAD, LOAD_VERBATIM, PATHS, calls, fast_paths, values

AOF = ("appendonly yes", "appendfsync no")
BATCH = items(200)


def fill(server):
    """A growing filter, written on every path in large and small batches."""
    for step, path in enumerate(PATHS * 2):
        handle = Handle().create(server.url(query=f"path={path}"), 500, 1e-4,
                                 grow=True)
        handle.add(items(1000 * (step + 1)))
        handle.add(items(5, step))
    assert handle.inspect().layers > 1
    assert fast_paths(server) == {"bulk", "module"}
    server.wait_for_replicas()
    return values(server)


def test_a_replica_and_an_aof_need_no_module(fleet):
    master = fleet.server(LOAD, *AOF)
    replica = fleet.replica(master)
    expected = fill(master)
    assert values(replica) == expected
    master.kill()
    master.config.write_text(master.config.read_text().replace(LOAD, ""))
    master.start()
    assert master.call("COMMAND", "INFO", "seen.add") == [None]
    assert values(master) == expected


def test_the_module_replicates_no_more_than_the_shard(fleet):
    master = fleet.server(LOAD)
    fleet.replica(master)
    handle = Handle().create(master.url(), 5000)
    before = master.info()["master_repl_offset"]
    handle.add(items(4000))
    sent = master.info()["master_repl_offset"] - before
    assert 0 < sent < handle.inspect().bytes + 1000


def test_verbatim_replication_matches_with_the_module(fleet):
    master = fleet.server(LOAD_VERBATIM, *AOF)
    replica = fleet.replica(master, LOAD)
    expected = fill(master)
    assert values(replica) == expected
    assert calls(replica)["seen.add"] > 0
    reader = Handle().open(replica.url(query="path=module"), read_only=True)
    assert reader.check(BATCH) == OLD * len(BATCH)
    assert calls(replica)["seen.check"] > 0
    master.kill()
    master.start()
    assert values(master) == expected


@pytest.mark.parametrize("path", PATHS)
def test_every_path_waits_for_replicas(fleet, path):
    master = fleet.server(LOAD)
    replica = fleet.replica(master)
    address = master.url(query=f"path={path}")
    worker = Handle().create(address, wait_replicas=1)
    assert worker.add(BATCH) == NEW * len(BATCH)
    assert keys.bits(replica, "default") == keys.bits(master, "default")
    assert fast_paths(master) == {path} - {"plain"}

    worker.open(address, wait_replicas=1, timeout_ms=SHORT_MS)
    replica.freeze()
    unreplicated = items(200, "repeat")
    Handle().open(address).add(unreplicated)
    for batch in (unreplicated, items(200, "new")):
        with fails(Status.UNAVAILABLE, naming="replica") as caught:
            worker.add(batch)
        assert not {NEW, OLD} & set(caught.value.answers)


# Each case replicates well over the replica's limit.
@pytest.mark.parametrize("path, batches, size", [
    ("bulk", 1, 1000), ("module", 1, 60_000), ("module", 60, 1000)])
def test_a_stalled_replica_is_not_overrun(fleet, path, batches, size):
    master = fleet.server(LOAD)
    handle = Handle().create(master.url(query=f"path={path}"), 8_000_000)
    replica = fleet.replica(master)
    master.call("CONFIG", "SET", "client-output-buffer-limit",
                f"replica {32 << 20} 0 0")
    handle.open(master.url(query=f"path={path}"), timeout_ms=60_000)
    replica.freeze()
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(lambda: {handle.add(items(size, number))
                                    for number in range(batches)})
        wait_until(lambda: work.done() or master.info()["blocked_clients"])
        held_back = not work.done()
        replica.thaw()
        assert work.result() == {NEW * size}
    assert held_back
    master.wait_for_replicas()
    assert master.info()["sync_full"] == 1
    assert keys.bits(replica, "default") == keys.bits(master, "default")
