"""Workers that are new, idle, brief or far behind: what they load, and the log that they leave."""
import resource
from pathlib import Path

import pytest
from mirrors import (SHORT_LOG, bytes_sent, checkpointed, crash, in_batches, is_trimmed, log_size,
                     mirrored, new_stepped, outlast_staleness, rollbacks, stepped)

from support import keys
from support.library import NEW, OLD, SHORT_MS, Detail, Handle, Status, fails, items
from support.process import wait_until

# ---- Falling behind ----


def overtake(address):
    """Another worker adds so much that the log no longer has what came before."""
    busy = stepped(address)
    busy.add(range(20_000))
    busy.checkpoint()
    outlast_staleness()
    return busy


def test_a_worker_whose_place_in_the_log_is_gone_loads_again(address):
    idle = new_stepped(address)
    idle.add(["early"])
    busy = overtake(address)
    assert idle.add(["item-0", "late", "item-19999"]) == OLD + NEW + OLD
    assert busy.check(["early", "late"]) == OLD * 2
    assert rollbacks(idle) == 0


def test_it_still_puts_back_what_a_rollback_took(fleet):
    server = fleet.server()
    worker = new_stepped(server.url())
    server.call("SAVE")
    assert worker.add(["mine"]) == NEW
    crash(server)
    overtake(server.url())
    assert worker.add(["next"]) == NEW
    assert rollbacks(worker) == 1
    assert Handle().open(server.url()).check(["mine"]) == OLD


def test_a_new_connection_alone_is_no_rollback(fleet):
    server = fleet.server()
    worker = new_stepped(server.url())
    assert worker.add(["mine"]) == NEW
    server.call("CLIENT", "KILL", "TYPE", "normal")
    overtake(server.url())
    assert worker.add(["next", "mine"]) == NEW + OLD
    assert rollbacks(worker) == 0


@pytest.mark.threaded
def test_an_idle_worker_keeps_up_and_does_not_load_again(fleet):
    server = fleet.server()
    idle, busy = (mirrored(server.url(), 1_000_000) for _ in range(2))
    busy.add(["early"])
    idle.check(["early"])  # A writer would take some of the turns at checkpointing.
    busy.add(range(500_000))
    wait_until(lambda: idle.inspect(Detail.CACHED).items == 500_001, "the idle worker to follow")
    busy.close()
    assert is_trimmed(server, "default")
    before = bytes_sent(server)
    assert idle.add(range(499_000, 500_001)) == OLD * 1000 + NEW
    assert bytes_sent(server) - before < idle.inspect().bytes / 20


# ---- Loading ----


def test_a_check_of_one_item_reads_one_sector_and_a_count_reads_none(fleet):
    server = fleet.server()
    size = checkpointed(server.url(), 300_000, capacity=300_000).inspect().bytes
    before = bytes_sent(server)
    reader = stepped(server.url(), read_only=True)
    assert reader.inspect(Detail.FILL).items == 300_000
    counted = bytes_sent(server)
    assert reader.check(["item-7"]) == OLD
    assert counted - before < size / 50
    assert size / 256 < bytes_sent(server) - counted < size / 50


@pytest.mark.threaded
def test_a_worker_that_stays_loads_the_rest_by_itself(server, name, tmp_path):
    checkpointed(server.url(name))
    worker = Handle().open(server.url(name))
    assert worker.add(["one"]) == NEW
    wait_until(lambda: not worker._request("save", to=tmp_path / "saved")[1], "a whole mirror")
    assert Handle().open(tmp_path / "saved").check(range(20_000)) == OLD * 20_000


def test_a_load_reports_its_progress_and_can_be_cancelled(address):
    size = checkpointed(address).inspect().bytes
    worker, reports = stepped(address), []
    with fails(Status.CANCELLED):
        worker.load(progress=lambda *_: True)
    worker.load(progress=lambda *report: reports.append(report))
    assert reports == sorted(reports) and reports[-1] == pytest.approx((size, size), rel=0.01)


def test_a_worker_loads_sectors_that_are_replaced_as_it_reads_them(fleet):
    server = fleet.server("stream-node-max-entries 1")  # so that even a small version is deleted
    proxy = fleet.proxy(server)
    writer = checkpointed(server.url())
    joiner = stepped(proxy.url())
    joiner.check(["first"])

    def replace_sectors():
        writer.add(range(20_000, 22_000))
        writer.checkpoint()
    reads = []
    proxy.intercept(lambda: reads.append(proxy.intercept(replace_sectors, on="XRANGE")),
                    on="XREVRANGE")
    assert joiner.check(range(20_000)) == OLD * 20_000 and reads[0].fired
    assert server.call("XLEN", keys.sectors(server, "default")[7]) == 2
    assert joiner.check(range(22_001)) == OLD * 22_000 + NEW


@pytest.mark.parametrize("pieces", [4, 12], ids=["in the pieces", "in the trailers"])
def test_a_worker_that_loads_in_the_middle_of_a_checkpoint_has_every_item(
        proxy, server, name, pieces):
    checkpointed(server.url(name))
    writer = stepped(proxy.url(name), timeout_ms=SHORT_MS)
    writer.add(range(20_000, 20_100))
    cut = proxy.cut("request", on="XADD", skip=1 + pieces, stay_down=True)
    with fails(Status.UNAVAILABLE):
        writer.checkpoint()
    writer.process.kill()
    joiner = stepped(server.url(name))
    assert joiner.check(range(20_101)) == OLD * 20_100 + NEW
    assert cut.fired and joiner.inspect().items == 20_100


@pytest.mark.unsanitized
def test_a_worker_that_cannot_have_the_memory_is_told(server, name):
    checkpointed(server.url(name), 2_000_000, capacity=10**9)
    cramped = stepped(server.url(name))
    assert cramped.check(["item-7"]) == OLD
    pages = int(Path(f"/proc/{cramped.process.pid}/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + (4 << 20)
    resource.prlimit(cramped.process.pid, resource.RLIMIT_AS, (limit, limit))
    with fails(Status.MEMORY, naming="is mirrored.*cannot have"):
        cramped.add(items(5000, "new"))
    Handle().drop(server.url(name))


# ---- The log's length ----


def test_a_short_log_needs_no_sectors(server, name):
    worker = mirrored(server.url(name))
    worker.add(range(100_000))
    worker.close()
    assert not keys.sectors(server, name)


def test_the_log_stays_at_its_length(server, name):
    length = 8 * SHORT_LOG
    worker = Handle().tune(length, thread=False).create(server.url(name), mirrored=True)
    sizes = []
    for batch in in_batches(range(60_000), 600):
        worker.add(batch)
        worker.checkpoint()
        sizes.append(log_size(server, name))
    assert 0.8 * length < min(sizes[60:]) and max(sizes[60:]) < 1.3 * length
    assert max(sizes) < 2.5 * length
    assert server.call("XLEN", keys.manifest(server, name)) < 2 * 32


def test_brief_workers_keep_the_log_short(server, name):
    length = 4 * SHORT_LOG
    mirrored(server.url(name))
    for batch in in_batches(range(40_000), 1000):
        worker = Handle().tune(length).open(server.url(name))
        assert worker.add(batch) == NEW * len(batch)
        worker.close()
        assert log_size(server, name) < 3 * length
    assert Handle().open(server.url(name)).check(range(40_000)) == OLD * 40_000


def test_a_slow_load_of_the_base_leaves_no_add_unknown(proxy, server, name, tmp_path):
    Handle().create(tmp_path / "bloom", 100_000).add(["old"])
    Handle().open(tmp_path / "bloom").copy(server.url(name), mirrored=True)
    writer, worker = stepped(server.url(name)), stepped(proxy.url(name))
    writer.add(["first"])
    worker.inspect()

    def overtake():
        writer.add(range(20_000))
        writer.checkpoint()
        writer.add(range(40_000))
        writer.checkpoint()
        outlast_staleness()
    overtaken = proxy.intercept(overtake, on="GET")
    assert worker.add(["mine"]) == NEW
    assert overtaken.fired and is_trimmed(server, name)
