"""A `dedup` for the soak, whose threads share one handle: threaded_client.py LIBRARY ADDRESS.

It prints the new lines, and reports each unknown one on standard error as "unknown LINE".
"""
import ctypes
import os
import sys
import threading
from ctypes import c_char_p, c_double, c_size_t, c_uint32, c_uint64, c_void_p

THREADS = 4
BATCH = 25
OK, UNAVAILABLE = 0, 7
SKIPPED, NEW, UNKNOWN = 0, 1, 4


class Options(ctypes.Structure):
    _fields_ = [("size", c_uint32), ("flags", c_uint32), ("capacity", c_uint64),
                ("error_rate", c_double), ("window_ms", c_uint64), ("max_size", c_uint64),
                ("type", c_uint32), ("timeout_ms", c_uint32), ("wait_replicas", c_uint64),
                ("password", c_char_p), ("fallback", c_char_p)]


class Item(ctypes.Structure):
    _fields_ = [("data", c_char_p), ("size", c_size_t)]


Items = Item * BATCH


def expect(library, status, *allowed):
    if status not in allowed:
        print(library.seen_last_error().decode(), file=sys.stderr, flush=True)
        os._exit(4)


def dedup(library, handle, lines):
    while lines:
        answers = (ctypes.c_uint8 * BATCH)()
        items = Items(*((line, len(line) - 1) for line in lines))
        status = library.seen_add(handle, items, c_size_t(len(lines)), answers)
        expect(library, status, OK, UNAVAILABLE)
        for line, answer in zip(lines, answers):
            if answer == NEW:
                os.write(1, line)
            elif answer == UNKNOWN:
                os.write(2, b"unknown " + line)
        lines = [line for line, answer in zip(lines, answers) if answer == SKIPPED]


def work(library, handle, input_lock):
    while True:
        with input_lock:
            lines = [line for _, line in zip(range(BATCH), sys.stdin.buffer)]
        if not lines:
            return
        dedup(library, handle, lines)


def main(path, address):
    library = ctypes.CDLL(path)
    library.seen_last_error.restype = c_char_p
    handle = c_void_p()
    options = Options(size=ctypes.sizeof(Options), timeout_ms=2000, wait_replicas=1)
    status = library.seen_open(address.encode(), ctypes.byref(options), ctypes.byref(handle))
    expect(library, status, OK)
    shared = (library, handle, threading.Lock())
    threads = [threading.Thread(target=work, args=shared) for _ in range(THREADS)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    library.seen_close(handle)


if __name__ == "__main__":
    main(*sys.argv[1:])
