"""The queue's calls, for a Handle. Terms are those of seen_terms."""
import collections

from support.library import Handle
from support.process import as_bytes

Task = collections.namedtuple("Task", "item payload token attempt sightings")
Depths = collections.namedtuple("Depths", "waiting delayed running given_up unrecorded oldest_ms")


def text(digits):
    return bytes.fromhex(digits).decode(errors="surrogateescape")


class Worker(Handle):
    def offer(self, batch, payloads=None, **terms):
        return self._batch("offer", batch, **terms, payloads=payloads and ",".join(
            as_bytes(payload).hex() for payload in payloads))

    def take(self, most=1, **terms):
        rows = (line.split("\t") for line in self._call("take", most=most, **terms))
        return [Task(text(item), text(payload), *map(int, numbers))
                for item, payload, *numbers in rows]

    def end(self, how, tasks, **terms):
        """`how` is extend, fail, put_back or done."""
        return self._batch("end", [task.item for task in tasks], how=how, **terms,
                           tokens=",".join(str(task.token) for task in tasks))

    def depths(self):
        return Depths(*map(int, self._call("queue")[-1].split()))

    def given_up(self):
        return [text(line) for line in self._call("queue")[:-1]]
