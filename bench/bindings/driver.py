# redis-py comes without type hints.
# mypy: disable-error-code="import"
"""Answers requests to add as seen-bench does, through seen or through redis-py.

    driver.py SEEN-BENCH SUBJECT ADDRESS ...
"""
import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import redis

import seen


def answer(one: Callable[[str], int], many: Callable[[list[str]], list[bool]], request: str) -> str:
    _, *stream, count, size, _, _ = request.split()
    made = subprocess.run([sys.argv[1], "lines", *stream, count], capture_output=True, text=True,
                          check=True)
    items, step = made.stdout.split(), int(size)
    batches = [items[at:at + step] for at in range(0, len(items), step)] if step > 1 else []
    print("{}", flush=True)
    sys.stdin.readline()
    started = time.monotonic_ns()
    new = sum(map(sum, map(many, batches))) if batches else sum(map(one, items))
    return json.dumps({"elapsed_ns": time.monotonic_ns() - started, "items": len(items),
                       "fresh": int(made.stderr), "reported_new": new})


def main(subject: str, address: str) -> None:
    if subject == "redisbloom":
        bloom = redis.Redis("127.0.0.1", int(address)).bf()
        respond = partial(answer, partial(bloom.add, "bench"),
                          lambda items: bloom.madd("bench", *items))
    else:
        crawl = seen.open(address)
        respond = partial(answer, crawl.add, crawl.add_many)
    print("{}", flush=True)
    for request in sys.stdin:
        print(respond(request), flush=True)


if __name__ == "__main__":
    main(*sys.argv[2:4])
