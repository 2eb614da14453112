"""The queue's commands, for a running `seen serve`."""
from support.process import wait_until

HOUR = 3_600_000


def as_map(reply):
    return {name.decode(): value for name, value in zip(reply[::2], reply[1::2])}


def offer(served, key, *pairs, bound=0):
    return served.call("SEEN.OFFER", key, bound, *pairs)


def take(served, key, count=10, attempts=5, backoff=1, lease=HOUR):
    return served.call("SEEN.TAKE", key, attempts, backoff, lease, count)


def take_soon(served, key, **options):
    tasks = []
    wait_until(lambda: tasks.extend(take(served, key, **options)) or tasks, "a task")
    return tasks


def depths(served, key):
    """The counts of the states, where they are not 0."""
    counts = as_map(served.call("SEEN.QUEUE", key))
    return {state: counts[state] for state in
            ("waiting", "delayed", "running", "given_up", "unrecorded") if counts[state]}


def entries(served, key, *options, pages=100):
    found, offset = [], 0
    for _ in range(pages):
        offset, page = served.call("SEEN.LIST", key, offset, *options)
        found += map(as_map, page)
        if offset == 0:
            break
    return found


def lose_two_offers(served, server):
    """Rolls the queue of the key `crawl` back from three entries to one."""
    offer(served, "crawl", "a", "a")
    server.call("SAVE")
    offer(served, "crawl", "b", "b", "c", "c")
    server.kill()
    server.start()
