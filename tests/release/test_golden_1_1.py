"""What release 1.1 stored must open whole in every later release."""
import json

import pytest

from golden_1_1 import CAPACITY, ERROR_RATE, FOLDER, KINDS, QUEUED, held, payloads, restore
from golden_filters import THEN
from support.library import BUSY, NEW, OLD, YOURS, Handle, Severity, assert_works, items
from support.tasks import Task, Worker
from support.windows import GENERATION

# Each layer's capacity, bytes and count, as the release reported them.
LAYERS = {
    "partly-full": [(1000, 3127, 500)],
    "full": [(1000, 3127, 1000)],
    "overfull": [(1000, 3127, 2978)],
    "grown": [(1088, 3895, 1088), (426, 1591, 426), (568, 2103, 568), (709, 2615, 709),
              (1002, 3639, 209)],
    "expanded": [(1088, 3895, 1088), (4352, 15671, 412)],
    "windowed": [(1088, 4151, 200), (1088, 4151, 200)],
    "mirrored": [(10_000, 27_703, 6700)],
    "mirrored-grown": [(1088, 3895, 1088), (426, 1591, 412)],
}
STRANGERS = items(10, "stranger")


def in_every_store(*kinds):
    return pytest.mark.parametrize("kind, store", [
        (kind, store) for kind in kinds for store in ("file", "redis", "cluster", "module")
        if store != "file" or (FOLDER / f"{kind}.tar.xz").exists()])


@pytest.fixture
def golden(kind, store, place, tmp_path):
    return restore(kind, store, place, tmp_path)


def opened(address):
    return Handle().open(address).at(THEN + GENERATION)


def assert_whole(handle, kind):
    assert handle.check(held(kind) + STRANGERS) == OLD * len(held(kind)) + NEW * len(STRANGERS)
    assert Severity.BROKEN not in [finding.severity for finding in handle.doctor()]


@in_every_store(*KINDS)
def test_it_opens_whole_with_its_parameters_and_so_does_a_copy(kind, golden, tmp_path):
    parameters = {"capacity": CAPACITY, "error_rate": ERROR_RATE, **KINDS[kind].options}
    handle = Handle().open(golden, **parameters).at(THEN + GENERATION)
    assert_whole(handle, kind)
    layers = [(each.capacity, each.bytes, each.items) for each in handle.layers()]
    if parameters.get("mirrored"):  # the migration has put an empty table after its layers
        assert layers.pop()[2] == 0
    assert layers == LAYERS[kind]
    handle.copy(tmp_path / "copy.seen")
    assert_whole(opened(tmp_path / "copy.seen"), kind)


@in_every_store(*(kind for kind in KINDS if kind not in ("full", "overfull")))
def test_one_with_room_takes_more(kind, golden):
    assert_works(opened(golden))
    everything = held(kind) + items(200, "probe")
    assert opened(golden).check(everything) == OLD * len(everything)


@in_every_store("windowed")
def test_its_generations_expire_in_turn(kind, golden):
    early, late = KINDS[kind].batches
    handle = opened(golden).at(THEN + 4 * GENERATION)
    assert handle.add(early + late) == NEW * len(early) + OLD * len(late)


def assert_every_state(worker):
    depths = worker.depths()
    assert (depths.waiting, depths.delayed, depths.running) == (6, 3, 3)
    assert (depths.given_up, depths.unrecorded) == (3, 3)
    assert sorted(worker.given_up()) == payloads(QUEUED["given-up"], "first")
    assert worker.check(QUEUED["done"]) == OLD * 3


@in_every_store("queue", "partitioned-queue")
def test_a_queue_keeps_its_entries_and_goes_on(kind, place, golden):
    worker = Worker().open(golden)
    assert_every_state(worker)

    tokens = json.loads((FOLDER / "tokens.json").read_text())[kind if place else golden.name]
    running = [Task(item, None, token, 1, 1) for item, token in tokens.items()]
    assert worker.end("extend", running) == YOURS * 3
    assert_every_state(worker)
    assert worker.offer(QUEUED["delayed"]) == BUSY * 3

    # An expired lease is its entry's first death, which costs no attempt.
    tasks = []
    while taken := worker.take(10):
        tasks += taken
    assert sorted((task.payload, task.attempt, task.sightings) for task in tasks) == [
        *((payload, 1, 1) for payload in payloads(QUEUED["expired"], "first")),
        *((payload, 1, 2) for payload in payloads(QUEUED["waiting"], "second"))]


@in_every_store("queue", "partitioned-queue")
def test_a_copy_with_room_records_the_tasks_that_were_done(golden, tmp_path):
    Handle().open(golden).copy(tmp_path / "roomier.seen", max_size=1 << 20)
    worker = Worker().open(tmp_path / "roomier.seen")
    assert_every_state(worker)
    assert worker.check(QUEUED["unrecorded"]) == NEW * 3
    worker.take()
    assert worker.check(QUEUED["unrecorded"]) == OLD * 3
