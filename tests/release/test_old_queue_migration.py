"""A queue of release 1.1 is read as it is, and migrated whole by the first call that writes."""
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from old_mirrors import contents, put_back
from old_queues import OldQueue, listed, name_of, sample
from support import keys, pages
from support.library import BUSY, NEW, OLD, YOURS, Severity, Status, fails, items
from support.stores import MINIMAL_USER, on
from support.tasks import GIVEN_UP, HOTTEST, WAITING, Task, Worker

RUNNING_TASK = Task("running", None, 2**64 - 3, 3, 2)
NO_TASK = Task("stranger", None, 1, 1, 1)


@pytest.fixture
def old(address, place, name):
    return OldQueue(address, place, name, sample())


def migrate(worker):
    """A write that changes no entry."""
    assert worker.end("extend", [NO_TASK]) == BUSY


def findings(worker, **options):
    return [each for each in worker.doctor(**options)
            if each.topic == "queue" and each.severity != Severity.FINE]


# ---- Reading ----

@pytest.mark.server
def test_whatever_only_reads_sees_it_all_and_leaves_it(address, place, name, tmp_path):
    old = OldQueue(address, place, name, sample(waiting=1100))
    before = place and keys.every(place, name)
    reader = Worker().open(address, read_only=True)
    old.assert_whole(reader)
    assert reader.given_up() == ["only", "later"]
    assert reader.depths().oldest_ms > 86_400_000
    assert [each.message[:16] for each in findings(reader)] == ["1 items are done"]
    reader.copy(tmp_path / "copy")
    old.assert_whole(Worker().open(tmp_path / "copy"))
    assert before == (place and keys.every(place, name))

    assert Worker().open(address).claim(["running", "marked", "once"]) == BUSY + NEW * 2
    assert not old.is_migrated()


@on("file", "redis")
def test_the_waiting_entries_keep_their_order(address, place, name):
    OldQueue(address, place, name, sample(waiting=1100))
    worker, order = Worker().open(address), ["marked", *items(1100, "waiting")]
    assert [entry.item for entry in worker.entries(WAITING)] == order
    assert worker.offer(["latest"]) == NEW
    assert [task.item for task in worker.take(2000)] == [*order, "latest"]


# ---- Migrating ----

WRITES = {
    "offer": lambda worker: worker.offer(["parked"]) == OLD,
    "extend": lambda worker: worker.end("extend", [NO_TASK]) == BUSY,
    "done": lambda worker: worker.end("done", [NO_TASK]) == NEW,
    "policy": lambda worker: worker.policy(order=HOTTEST).order == HOTTEST,
    "repair": lambda worker: not any("repaired" in each.message
                                     for each in findings(worker, repair=True)),
}


@pytest.mark.parametrize("store, write", [
    ("file", "offer"), ("file", "repair"), ("cluster", "offer"),
    *(("redis", write) for write in WRITES)])
def test_the_first_write_migrates_it(old, write):
    reader, worker = Worker().open(old.address, read_only=True), Worker().open(old.address)
    old.assert_whole(reader)
    assert WRITES[write](worker)
    assert old.is_migrated()
    old.assert_whole(reader)
    old.assert_whole(worker)


def test_tasks_go_on_with_their_tokens_and_their_untried_payloads(old):
    worker = Worker().open(old.address)
    assert worker.end("put_back", [RUNNING_TASK]) == YOURS
    taken = {task.item: (task.payload, task.attempt, task.sightings) for task in worker.take(100)}
    assert taken["running"] == ("a", 3, 2)
    assert taken["marked"] == ("a link to marked", 3, 70_000)
    assert worker.check(["parked"]) == OLD


def test_choosing_entries_migrates_it_on_the_way(address, place, name):
    OldQueue(address, place, name, sample(waiting=1100))
    worker = Worker().open(address)
    assert worker.remove(WAITING) == 1101
    assert worker.retry(GIVEN_UP) == 2
    assert sorted(task.payload for task in worker.take(100)) == ["later", "only"]


def test_clear_and_drop_remove_it(old, place, name, tmp_path):
    worker = Worker().open(old.address)
    worker.clear()
    assert old.is_migrated()
    assert (worker.entries(), worker.depths()[:5]) == ([], (0,) * 5)
    for migrated in (True, False):
        worker.drop(old.address)
        assert (keys.every(place, name) if place else list(tmp_path.iterdir())) == []
        if migrated:
            OldQueue(old.address, place, name, sample())


@pytest.mark.threaded
def test_many_workers_may_begin_at_once(address, place, name):
    old = OldQueue(address, place, name, sample(waiting=3000))

    def drain(worker):
        taken = []
        while tasks := worker.take(200):
            assert worker.end("done", tasks) == NEW * len(tasks)
            taken += [task.item for task in tasks]
        return taken

    with ThreadPoolExecutor(4) as threads:
        taken = sum(threads.map(drain, [Worker().open(address) for _ in range(4)]), [])
    assert sorted(taken) == sorted(["marked", *items(3000, "waiting")])
    assert old.is_migrated()


@pytest.mark.server
def test_it_needs_only_the_documented_rights_and_goes_on_in_a_full_server(fleet, name):
    more = re.search(r"add `(\+eval [^`]*)`", pages.read("docs/addresses.md"))[1]
    server = fleet.server(f"{MINIMAL_USER} {more}")
    old = OldQueue(server.url(name), server, name, sample())
    proxy = fleet.proxy(server)
    worker = Worker().open(proxy.url(name, auth="crawler:pw"))
    old.assert_whole(worker)

    def fill_once_announced():
        if server.call("GET", old.count_key) != b"1":
            server.call("CONFIG", "SET", "maxmemory", 1)

    proxy.intercept(fill_once_announced, on="EVALSHA", times=100)
    migrate(worker)
    assert server.info("memory")["maxmemory"] == 1
    assert old.is_migrated()
    old.assert_whole(worker)
    worker.close()


def test_nobody_looks_for_it_once_it_is_migrated_nor_for_a_claim(server, proxy, name):
    OldQueue(server.url(name), server, name, sample())
    migrate(Worker().open(server.url(name)))
    worker = Worker()
    worker.create(proxy.url(name + "-with-no-queue"))
    proxy.reset_counts()
    assert worker.claim(["item"]) == NEW
    assert "STRLEN" not in proxy.commands
    assert worker.open(proxy.url(name)).offer(["item"]) == NEW
    assert len(worker.take()) == 1
    assert "HGET" not in proxy.commands
    worker.close()


# ---- Kills, stalls and failovers ----

def steps_of_a_migration(old, proxy):
    """Gives the contents of the server after each command that changed them."""
    steps = []

    def note():
        now = contents(old.place, old.name)
        steps.extend([now] if [now] != steps[-1:] else [])

    worker = Worker().open(proxy.url(old.name))
    proxy.intercept(note, times=1000)
    migrate(worker)
    proxy.heal()
    worker.close()
    return steps


def end_turns(old):
    """Spares a test the wait for a worker that is gone."""
    for partition in range(old.partitions):
        if old.call("TYPE", old.key(partition, "running")) == b"hash":
            old.call("HDEL", old.key(partition, "running"), "holder")


def test_after_any_step_it_can_be_read_and_carried_on(server, proxy, name):
    """The same worker meets each step as a failover, and a new one as what a kill has left."""
    old = OldQueue(server.url(name), server, name, sample(waiting=40, padding=4000))
    steps, survivor = steps_of_a_migration(old, proxy), Worker().open(old.address)
    assert len(steps) > 15
    migrate(survivor)
    for step in steps:
        for is_failover in (True, False):
            put_back(server, name, step)
            end_turns(old)
            worker = survivor if is_failover else Worker().open(old.address)
            old.assert_whole(worker)
            migrate(worker)
            assert old.is_migrated()
        old.assert_whole(worker)
        worker.close()


def test_a_worker_that_stalls_or_loses_a_reply_revives_nothing(server, proxy, name):
    old = OldQueue(server.url(name), server, name, sample())
    original = contents(server, name)
    proxy.patience = 0

    def overtake():
        end_turns(old)
        quick = Worker().open(old.address)
        assert quick.remove() == len(old.entries)
        quick.close()

    def begin(plant, *arguments, **match):
        put_back(server, name, original)
        slow = Worker().open(proxy.url(name))
        fault = plant(*arguments, **match)
        migrate(slow)
        proxy.heal()
        slow.close()
        assert old.is_migrated()
        return fault.fired

    reader, skip = Worker().open(old.address, read_only=True), 0
    while begin(proxy.intercept, overtake, on="EVALSHA", skip=skip):
        assert reader.entries() == []
        begin(proxy.cut, "before", on="EVALSHA", skip=skip)
        old.assert_whole(reader)
        skip += 1
    assert skip > 12


@pytest.mark.parametrize("step", [0, -12, -6])
def test_one_partition_may_be_rolled_back_alone(server, proxy, name, step):
    old = OldQueue(server.url(name), server, name, sample(waiting=50), partitions=2)
    earlier = steps_of_a_migration(old, proxy)[step]
    worker = Worker().open(old.address)
    assert worker.policy(attempts=7).attempts == 7

    def is_in_second(key):
        return re.search(r":queue3?:1\{", key)

    put_back(server, name, {
        **{key: value for key, value in contents(server, name).items() if not is_in_second(key)},
        **{key: value for key, value in earlier.items() if is_in_second(key)}})
    end_turns(old)
    assert not old.is_migrated()
    assert worker.offer(items(20, "fresh")) == NEW * 20
    assert worker.remove(keys=items(20, "fresh")) == 20
    old.assert_whole(worker)


@on("file")
def test_beside_a_file_it_can_be_read_and_carried_on_halfway(address, name):
    """A damaged entry stops the migration, and is then mended."""
    old, key = OldQueue(address, None, name, sample(waiting=2500)), name_of("waiting-2000")
    with old.database() as database:
        sound, = database.execute("SELECT bytes FROM entries WHERE hash = ?", [key]).fetchone()
        database.execute("UPDATE entries SET bytes = '' WHERE hash = ?", [key])
    with fails(Status.FORMAT):
        migrate(Worker().open(address))
    with old.database() as database:
        assert database.execute("SELECT count(*) FROM entries").fetchone() == (1024,)
        database.execute("UPDATE old_entries SET bytes = ? WHERE hash = ?", [sound, key])
    worker = Worker().open(address)
    old.assert_whole(worker)
    migrate(worker)
    old.assert_whole(worker)
    with old.database() as database:
        assert database.execute("PRAGMA auto_vacuum").fetchone() == (1,)


# ---- Damage ----

def assert_loud_until_repaired(old, status, lost):
    """Returns the entries that are left, which are all but those of the items in `lost`."""
    worker = Worker().open(old.address)
    with fails(status, naming="queue.*doctor --repair"):
        worker.depths()
        worker.entries()
    with fails(status, naming="queue.*doctor --repair"):
        worker.offer(items(100, "fresh"))
    assert any("repaired" in each.message for each in findings(worker, repair=True))
    assert old.is_migrated()
    worker.remove(keys=items(100, "fresh"))
    left = listed(worker)
    assert [entry.item for entry in left] == [
        entry.item for entry in old.entries if entry.item not in lost]
    return left


@on("redis")
@pytest.mark.parametrize("harm", ["lost", "foreign"])
@pytest.mark.parametrize("part, lost", [
    ("due", []), ("running", []), ("given-up", ["once", "twice"]),
    ("entries", ["marked", "running", *items(5, "waiting")])])
def test_a_lost_key_is_loud_and_a_repair_keeps_the_rest(old, harm, part, lost):
    old.call(*(["DEL", old.key(0, part)] if harm == "lost" else ["SET", old.key(0, part), "?"]))
    assert_loud_until_repaired(old, Status.LOST if harm == "lost" else Status.FORMAT, lost)


@pytest.mark.parametrize("store, partitions", [("redis", 1), ("cluster", 16), ("cluster", 24)])
def test_so_it_is_with_the_number_of_partitions(address, place, name, partitions):
    old = OldQueue(address, place, name, sample(waiting=200), partitions)
    old.call("DEL", old.count_key)
    assert assert_loud_until_repaired(old, Status.LOST, []) == old.entries


@pytest.mark.parametrize("store, harm", [
    ("file", b"\0" * 15), ("redis", b""), ("cluster", b"\0" * 13 + b"\1\0\0\6\xff\xff\0\0\0\0")],
    ids=["cut short", "empty", "payload too long"])
def test_so_it_is_with_a_damaged_entry(old, place, harm):
    if place:
        old.call("HSET", old.key(old.partition_of("marked"), "entries"), name_of("marked"), harm)
    else:
        with old.database() as database:
            database.execute("UPDATE entries SET bytes = ? WHERE hash = ?",
                             [harm, name_of("marked")])
    assert_loud_until_repaired(old, Status.FORMAT, ["marked"])


@on("file")
@pytest.mark.parametrize("harm, lost", [
    ("DROP TABLE given_up", ["once", "twice"]), ("DROP TABLE totals", []),
    ("UPDATE entries SET time = NULL WHERE kind = 1", ["running"])])
def test_so_it_is_with_a_damaged_table(old, harm, lost):
    with old.database() as database:
        database.execute(harm)
    assert_loud_until_repaired(old, Status.FORMAT, lost)


@on("file")
def test_a_database_that_cannot_be_read_is_set_aside(old):
    with open(old.path, "r+b") as file:
        file.seek(4096)
        file.write(b"?" * 8192)
    worker = Worker().open(old.address)
    with fails(Status.FORMAT, naming="doctor --repair"):
        worker.depths()
    assert any(f"{old.path}-damaged" in each.message for each in findings(worker, repair=True))
    assert worker.offer(["fresh"]) == NEW
