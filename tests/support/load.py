"""Workers that keep adding the same stream of items while a test meddles."""
import collections
import itertools
import threading

from support.library import (NEW, OLD, SKIPPED, UNKNOWN, Status, having,
                             items)
from support.process import wait_until

BATCH_SIZE = 60


class Load:
    """Runs inside its `with` block. A worker sends skipped items again."""

    def __init__(self, handles):
        self.errors = []
        self._records = [[] for _ in handles]
        self._progress = [0] * len(handles)
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._work, args=pair)
                         for pair in enumerate(handles)]

    def __enter__(self):
        for thread in self._threads:
            thread.daemon = True
            thread.start()
        self.advance()
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.advance()
        finally:
            self._stop.set()
            for thread in self._threads:
                thread.join()

    def _work(self, worker, handle):
        for number in itertools.count():
            batch = items(BATCH_SIZE, number)
            while batch:
                if self._stop.wait(0.002):
                    return
                answers, error = handle.attempt("add", batch)
                self._records[worker] += zip(batch, answers)
                batch = having(SKIPPED, batch, answers)
                if error:
                    self.errors.append(error)
                else:
                    self._progress[worker] += 1

    def advance(self, batches=3):
        """Waits until each worker has had that many more calls succeed."""
        goals = [done + batches for done in self._progress]

        def reached():
            assert all(thread.is_alive() for thread in self._threads)
            assert {e.status for e in self.errors} <= {Status.UNAVAILABLE}, (
                self.errors[-1])
            return all(map(int.__ge__, self._progress, goals))
        wait_until(reached, "the workers to carry on", timeout=60)

    def assert_guarantees(self, handle):
        """One winner or an unknown for each item, and none forgotten."""
        outcomes = collections.defaultdict(str)
        for item, answer in itertools.chain(*self._records):
            outcomes[item] += answer.replace(SKIPPED, "")
        acknowledged = [item for item, answers in outcomes.items()
                        if NEW in answers or OLD in answers]
        assert acknowledged
        for item in acknowledged:
            answers = outcomes[item]
            assert answers.count(NEW) <= 1, f"{item} has two winners"
            assert NEW in answers or UNKNOWN in answers, f"{item} was dropped"
        assert not having(NEW, acknowledged, handle.check(acknowledged))
