"""The crawler's whole loop: racing workers, failing jobs, and kills."""
import random
import signal

from support import keys
from support.command import EXACT, hashes, send
from support.process import wait_until

WORKERS = 8
ITEMS = 60
DOOMED = set("123456")  # their input stays open, so none ends before its kill

# The lock shows two live jobs for one item, and the kernel frees it when a job
# is killed. The last argument is the worker's number. The job logs itself
# under the lock, and fails 70% of the time.
JOB = """
exec 3>"locks/$1"
flock -n 3 || { echo "$1 $2 clash" >>log; exit 1; }
read -r dice </proc/sys/kernel/random/uuid
sleep 0.01
if [ $((0x${dice%%-*} % 10)) -lt 7 ]; then
    echo "$1 $2 failed" >>log
    exit 1
fi
echo "$1 $2 done" >>log
"""


class Crawl:
    def __init__(self, seen, address, items):
        self.seen, self.address, self.items = seen, address, items
        self.dice = random.Random(6)
        self.started = 0
        self.killed = set()
        self.workers = dict(self.start() for _ in range(WORKERS))

    def start(self):
        """A worker that hears half of the items, some of them twice."""
        self.started += 1
        worker = self.seen.start(
            "run", self.address, "-j", "2", "--lease", "2s", "--cooldown",
            "20ms", "--", "sh", "-c", JOB, "sh", "{}", self.started)
        heard = self.dice.choices(self.items, k=len(self.items) // 2)
        send(worker, *heard)
        if str(self.started) not in DOOMED:
            worker.stdin.close()
        return str(self.started), worker

    def replace_finished(self):
        for number, worker in list(self.workers.items()):
            if worker.poll() is not None:
                self.retire(number)
                self.workers.update([self.start()])

    def retire(self, number):
        worker = self.workers.pop(number)
        if worker.wait() == -signal.SIGKILL:
            self.killed.add(number)
        else:
            # A race: whether any job fails depends on which items this worker wins.
            assert worker.returncode in (0, 3), worker.stderr.read()
        worker.stdout.close()
        worker.stderr.close()

    def log(self):
        text = (self.seen.folder / "log").read_text()
        return [line.split() for line in text.splitlines()]

    def kill_one_at_work(self):
        busy = sorted({entry[1] for entry in self.log()} & DOOMED & set(self.workers))
        if busy:
            self.workers[self.dice.choice(busy)].kill()

    def is_done(self):
        self.replace_finished()
        return not self.seen("check", "-v", self.address, input=self.items,
                             status=None).lines


def test_every_item_is_done_and_none_by_two_at_once(
        seen, address, place, name, tmp_path):
    items = hashes(ITEMS)
    seen("create", address, *EXACT, "--type", "infohash")
    (tmp_path / "locks").mkdir()
    (tmp_path / "log").touch()
    crawl = Crawl(seen, address, items)

    def enough_are_killed():
        crawl.kill_one_at_work()
        return crawl.is_done() or crawl.killed == DOOMED
    wait_until(enough_are_killed, "the kills", timeout=60)
    for number in DOOMED & set(crawl.workers):
        crawl.workers[number].kill()
    wait_until(crawl.is_done, "every item to be recorded", timeout=60)
    for number in list(crawl.workers):
        crawl.retire(number)

    log = crawl.log()
    assert crawl.killed == DOOMED and DOOMED & {worker for _, worker, _ in log}
    assert {outcome for _, _, outcome in log} == {"failed", "done"}
    for item in items:
        *earlier, last = [entry[1:] for entry in log if entry[0] == item]
        assert last[1] == "done"
        # Only a kill between a success and its add may repeat the work.
        assert all(outcome == "failed" or worker in crawl.killed
                   for worker, outcome in earlier)
    assert seen("claim", address, input=items).lines == []
    if place:
        wait_until(lambda: not keys.leases(place, name),
                   "the last lease to end", timeout=5)
