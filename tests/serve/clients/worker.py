"""redis-py at its defaults. test_current_clients.py describes what a worker does."""
import sys
import time

import redis

port, key, mode = sys.argv[1:]
client = redis.Redis("127.0.0.1", int(port))


def add(items):
    if mode == "add":
        return [client.bf().add(key, item) for item in items]
    if mode == "madd":
        return client.bf().madd(key, *items)
    pipeline = client.pipeline(transaction=mode == "transaction")
    for item in items:
        pipeline.bf().madd(key, item)
    return [new for [new] in pipeline.execute()]


for line in sys.stdin:
    items = line.split()
    while True:
        try:
            answers = add(items)
            break
        except redis.RedisError as error:
            print("error", error, flush=True)
            time.sleep(0.1)
    print("won", *(item for item, new in zip(items, answers) if new), flush=True)
