"""Background threads, which never keep a program running."""
import atexit
import os
import threading
from collections.abc import Callable

_running: dict[threading.Thread, Callable[[], None]] = {}


def start(name: str, work: Callable[[], None], stop: Callable[[], None]) -> None:
    """At the program's exit, `stop` must make `work` return."""
    def run() -> None:
        try:
            work()
        finally:
            _running.pop(thread, None)

    thread = threading.Thread(target=run, name=name, daemon=True)
    _running[thread] = stop
    thread.start()


@atexit.register
def _stop_all() -> None:
    """A thread must not be inside the library when the process's exit frees OpenSSL."""
    running = _running.copy()
    for stop in running.values():
        stop()
    for thread in running:
        if thread.is_alive():
            thread.join()


os.register_at_fork(after_in_child=_running.clear)
