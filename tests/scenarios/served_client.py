"""A `dedup` for the soak, through `seen serve` on loopback: served_client.py PORT KEY.

It prints the new lines, and reports each unknown one on standard error as "unknown LINE".
"""
import itertools
import os
import sys

import redis

BATCH = 50


def dedup(client, key, lines):
    while True:
        try:
            answers = client.execute_command("BF.MADD", key, *map(bytes.rstrip, lines))
            break
        except redis.ResponseError as error:
            if str(error).endswith("(outcome unknown)"):
                os.write(2, b"".join(b"unknown " + line for line in lines))
    for line, answer in zip(lines, answers, strict=True):
        if answer == 1:
            os.write(1, line)


def main(port, key):
    client = redis.Redis("127.0.0.1", int(port))
    while lines := list(itertools.islice(sys.stdin.buffer, BATCH)):
        dedup(client, key, lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
