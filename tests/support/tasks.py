"""The queue's calls, for a Handle. Terms are those of seen_terms."""
import collections

from support.library import Handle
from support.process import as_bytes

Task = collections.namedtuple("Task", "item payload token attempt sightings")
Depths = collections.namedtuple("Depths", "waiting delayed running given_up unrecorded oldest_ms")
Totals = collections.namedtuple("Totals", "offered refused dropped done failed idle_ms bytes")
Policy = collections.namedtuple("Policy", "order attempts backoff_ms lease_ms max_waiting")
Rollbacks = collections.namedtuple("Rollbacks", "count repeated lost")
Entry = collections.namedtuple(
    "Entry", "item reason payloads state attempts sightings priority time_ms")

OLDEST, HOTTEST = 1, 2
WAITING, DELAYED, RUNNING, GIVEN_UP, UNRECORDED, ANY_STATE = 1, 2, 4, 8, 16, 31
NO_BOUND = 2**64 - 1
MAX_PAYLOAD = 2**18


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

    def _numbers(self, verb, **fields):
        return [int(number) for number in self._call(verb, **fields)[-1].split()]

    def depths(self):
        return Depths(*self._numbers("queue")[:6])

    def totals(self):
        return Totals(*self._numbers("queue")[6:])

    def given_up(self):
        return [text(line) for line in self._call("queue", given_up=1)[:-1]]

    def policy(self, **terms):
        """Stores the terms, if there are any, and gives the policy that the handle knows."""
        return Policy(*self._numbers("policy", set=len(terms), **terms))

    def rollbacks(self):
        return Rollbacks(*self._numbers("rollbacks"))

    def _choose(self, how, states, keys):
        chosen = {} if keys is None else {
            "items": ",".join(as_bytes(key).hex() for key in keys), "count": len(keys)}
        return self._call("entries", how=how, states=states, **chosen)

    def entries(self, states=ANY_STATE, keys=None):
        rows = (line.split("\t") for line in self._choose("list", states, keys)[:-1])
        return [Entry(text(item), text(reason), [text(each) for each in payloads.split(",")[:-1]],
                      *map(int, numbers.split())) for item, reason, payloads, numbers in rows]

    def retry(self, states=ANY_STATE, keys=None):
        return int(self._choose("retry", states, keys)[-1])

    def remove(self, states=ANY_STATE, keys=None):
        return int(self._choose("remove", states, keys)[-1])
