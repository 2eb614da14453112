"""What release 1.1 stored in golden/1.1/, how it was made, and how a test gets a copy of it."""
import collections
import json
import lzma
import tarfile
import time

from golden_filters import CENTURY_MS, THEN
from golden_filters import FOLDER as GOLDEN
from support import keys
from support.library import BUSY, NEW, YOURS, Status, items
from support.process import at_test_end
from support.stores import REDIS_STORES
from support.tasks import Worker
from support.windows import GENERATION, WINDOW

FOLDER = GOLDEN / "1.1"
CAPACITY = 1000
ERROR_RATE = 1e-4

# Each batch was added one generation after the one before, which matters only with a window.
Kind = collections.namedtuple("Kind", "options batches")
KINDS = {
    "partly-full": Kind({}, [items(CAPACITY // 2)]),
    "full": Kind({}, [items(CAPACITY)]),
    "overfull": Kind({}, [items(3 * CAPACITY)]),
    "grown": Kind({"grow": True}, [items(3000)]),
    "expanded": Kind({"expansion": 4}, [items(1500)]),
    "windowed": Kind({"window_ms": WINDOW}, [items(200, "early"), items(200, "late")]),
    "mirrored": Kind({"mirrored": True, "capacity": 10_000}, [items(6700)]),
    "mirrored-grown": Kind({"mirrored": True, "grow": True}, [items(1500)]),
}
# The queue's filter is at its max size, since only then does a finished task stay unrecorded.
QUEUE_OPTIONS = {"grow": True, "max_size": 4000}
QUEUED = {state: items(3, state) for state in
          ("done", "given-up", "delayed", "running", "unrecorded", "expired", "waiting")}


def held(kind):
    """Every item that was added to the filter."""
    return sum(KINDS[kind].batches, [])


def restore(kind, store, place, folder):
    """Puts a copy of `kind` in the store until the test ends, and returns its address.

    `store` and `place` are the fixtures of those names. A file goes in `folder`, with its queue.
    In Redis the filter is named `kind`.
    """
    if not place:
        with tarfile.open(FOLDER / f"{kind}.tar.xz") as archive:
            for member in archive:
                (folder / member.name).write_bytes(archive.extractfile(member).read())
        return folder / f"{kind}.seen"
    for line in lzma.decompress((FOLDER / f"{kind}.keys.xz").read_bytes()).splitlines():
        command, key, *arguments = json.loads(line)
        place.owner(key).call(command, key, *map(bytes.fromhex, arguments))
    at_test_end(delete_keys, place, kind)
    return place.url(kind, REDIS_STORES[store].query)


def delete_keys(place, name):
    for key in keys.every(place, name):
        place.owner(key).call("DEL", key)


def create(address, options):
    return Worker().create(address, **{"capacity": CAPACITY, "error_rate": ERROR_RATE, **options})


def fill(kind, address):
    handle = create(address, KINDS[kind].options)
    for number, batch in enumerate(KINDS[kind].batches):
        handle.at(THEN + number * GENERATION)
        for start in range(0, len(batch), 100):
            handle.add(batch[start:start + 100])
    handle.close()


def payloads(batch, peer):
    return [f"{item} {peer}" for item in batch]


def fill_queue(address):
    worker = create(address, QUEUE_OPTIONS)

    def take(state, **terms):
        assert worker.offer(QUEUED[state], payloads(QUEUED[state], "first"), **terms) == NEW * 3
        tasks = worker.take(3, **terms)
        assert sorted(task.item for task in tasks) == QUEUED[state]
        return tasks

    assert worker.end("done", take("done")) == NEW * 3
    assert worker.end("fail", take("given-up"), attempts=1) == YOURS * 3
    assert worker.end("fail", take("delayed"), backoff_ms=CENTURY_MS) == YOURS * 3
    running = take("running", lease_ms=CENTURY_MS)
    unrecorded = take("unrecorded")
    take("expired", lease_ms=1000)
    assert worker.attempt("add", items(2 * CAPACITY))[1].status == Status.FULL
    assert worker.end("done", unrecorded) == YOURS * 3
    assert worker.offer(QUEUED["waiting"], payloads(QUEUED["waiting"], "first")) == NEW * 3
    assert worker.offer(QUEUED["waiting"], payloads(QUEUED["waiting"], "second")) == BUSY * 3
    time.sleep(1)
    worker.close()
    return {task.item: task.token for task in running}


def command_that_makes(server, key):
    """Unlike DUMP's output, a command suits every version of the server."""
    kind = server.call("TYPE", key)
    if kind == b"string":
        return "SET", [server.call("GET", key)]
    if kind == b"hash":
        return "HSET", server.call("HGETALL", key)
    if kind == b"list":
        return "RPUSH", server.call("LRANGE", key, 0, -1)
    return "ZADD", server.call("ZRANGE", key, 0, -1, "WITHSCORES")[::-1]


def save_keys(place, kind):
    with lzma.open(FOLDER / f"{kind}.keys.xz", "wt") as file:
        for key in keys.every(place, kind):
            command, arguments = command_that_makes(place.owner(key), key)
            print(json.dumps([command, key, *(each.hex() for each in arguments)]), file=file)


def save_files(folder, kind):
    with tarfile.open(FOLDER / f"{kind}.tar.xz", "w:xz") as archive:
        for path in sorted(folder.glob(f"{kind}.seen*")):
            archive.add(path, path.name)


def write(server, cluster, folder):
    """All three are empty, and $SEEN_BUILD is a build of the release."""
    for kind in KINDS:
        fill(kind, server.url(kind))
        save_keys(server, kind)
        if not KINDS[kind].options.get("mirrored"):
            fill(kind, folder / f"{kind}.seen")
            save_files(folder, kind)
    tokens = {"queue.seen": fill_queue(folder / "queue.seen"),
              "queue": fill_queue(server.url("queue")),
              "partitioned-queue": fill_queue(cluster.url("partitioned-queue"))}
    save_files(folder, "queue")
    save_keys(server, "queue")
    save_keys(cluster, "partitioned-queue")
    (FOLDER / "tokens.json").write_text(json.dumps(tokens, indent=2) + "\n")
