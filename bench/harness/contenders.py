"""seen in each of its stores, and its peers, behind one interface."""
import os
import shutil
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional, Sequence, Union

from . import report, servers
from .driver import UNLIMITED_SECONDS, Driver, Shape, Timing, Workload, in_sequence, together
from .setup import BenchError, Setup, Word, cpu_ns, output_of

FILL_BATCH = 5 * 10**6  # enough for the bulk path
PEER_BATCH = 10**4
BACKLOG_BATCH = 5 * 10**4  # a peer's: so long that pauses between do not count
# Between the item numbers of two runs. Its last digits make each run begin
# its repeats far from the last one's, which the CPU may still have cached.
RUN_STRIDE = 10_003_618_033
# Mirrors are quiet once they have written nothing for a while, and they and their server have used
# almost no CPU time. That while must outlast an idle mirror's pause between two reads of the log.
# It must also outlast the pause between two steps of a checkpoint, which is five times as long as
# a step, up to 3 s. On a crowded machine a step is slow, and so is the longest call.
QUIET_SECONDS = 0.3
MOST_QUIET_SECONDS = 3.3
QUIET_CALLS = 6
LOOK_SECONDS = 0.05
IDLE_LOOKS = 20  # to learn what idling costs: a second, in which each mirror makes one audit
# The most of one core that counts as idle.
IDLE_SERVER_SHARE = 0.03
IDLE_MIRROR_SHARE = 0.003


@dataclass(frozen=True)
class Kind:
    name: str
    subject: str  # in the driver
    host: str  # what holds the items: see Contender.start_host
    mirrored: bool = False
    exact: bool = False  # it keeps the items themselves

    @property
    def ours(self) -> bool:
        return self.subject == "libseen" or self.host == "serve"


FILE = Kind("seen, file", "libseen", "file")
REDIS = Kind("seen, plain Redis", "libseen", "redis")
MODULE = Kind("seen, module", "libseen", "module")
VERBATIM = Kind("seen, module (verbatim)", "libseen", "verbatim")
MIRROR = Kind("seen, mirrored", "libseen", "redis", mirrored=True)
MIRROR_CLUSTER = Kind("seen, mirrored, Cluster", "libseen", "cluster", mirrored=True)
SERVE = Kind("seen serve", "redisbloom", "serve")
REDISBLOOM = Kind("RedisBloom", "redisbloom", "redisbloom")
HASH = Kind("Redis hash", "hash", "redis", exact=True)
BITS = Kind("bitmap, a bit per round trip", "bits", "redis")
BITFIELD = Kind("bitmap, pipelined BITFIELD", "bitfield", "redis")
LIBBLOOM = Kind("libbloom", "libbloom", "memory")
TOUCH = Kind("a loop that only touches memory", "touch", "file")
MARIADB = Kind("MariaDB unique index", "mariadb", "mariadb", exact=True)


def find_mariadb() -> Optional[str]:
    return shutil.which("mariadbd") or shutil.which("/usr/sbin/mariadbd")


def module_of(setup: Setup, kind: Kind) -> list[Word]:
    ours = setup.build / "seen-module.so"
    modules: dict[str, list[Word]] = {
        "module": [ours],
        "verbatim": [ours, "replicate", "verbatim"],
        "redisbloom": [os.path.abspath(setup.redisbloom or "")]}
    return modules.get(kind.host, [])


def obstacle(setup: Setup, kind: Kind) -> Optional[str]:
    """Why this kind cannot run here, if it cannot."""
    if kind == REDISBLOOM and not setup.redisbloom:
        return "RedisBloom needs --redisbloom MODULE_PATH"
    if kind == MARIADB and not (
            find_mariadb() and "mariadb" in output_of(setup.driver,
                                                      "subjects")):
        return "MariaDB needs its server and its client library"
    module = module_of(setup, kind)
    if module and not os.path.exists(str(module[0])):
        return f"{kind.name} needs {Path(str(module[0])).name}"
    return None


def available(setup: Setup, kinds: list[Kind]) -> list[Kind]:
    """Those that can run here. It says which cannot."""
    reasons = {kind: obstacle(setup, kind) for kind in kinds}
    for reason in filter(None, reasons.values()):
        report.paragraph(f"Left out: {reason}.")
    return [kind for kind in kinds if not reasons[kind]]


@dataclass(frozen=True)
class Activity:
    """What a contender has done so far."""
    cpu_ns: int  # of its drivers and its server
    writes: int


def address_of(kind: Kind, server: Union[servers.Server, servers.Relay]) -> str:
    if kind.subject == "libseen":
        return f"redis://{servers.HOST}:{server.endpoint}#bench"
    return str(server.endpoint)


class Contender:
    """A filter or table on a server of its own, open in a driver for each worker.

    It starts with `known` items, which are those that come again as repeats. By default it is for
    the scale's capacity, and half full. Each driver has so many `threads`.
    """

    def __init__(self, setup: Setup, kind: Kind, shape: Optional[Shape] = None,
                 known: Optional[int] = None, threads: int = 1) -> None:
        self.resources = ExitStack()
        self.setup = setup
        self.kind = kind
        self.shape = replace(shape or Shape(setup.scale.capacity), mirrored=kind.mirrored)
        self.known = self.shape.capacity // 2 if known is None else known
        self.held = self.known
        self.threads = threads
        self.idle_ns_per_look = 0
        self.runs = 0
        self.at_rest: Optional[Activity] = None  # None until its mirrors are loaded
        self.drivers: list[Driver] = []
        self.address = ""
        try:
            self.start()
        except BaseException:
            self.resources.close()
            raise

    def __enter__(self) -> "Contender":
        return self

    def __exit__(self, *error: object) -> None:
        self.resources.close()

    @property
    def in_redis(self) -> bool:
        return self.kind.host not in ("file", "memory", "mariadb", "serve")

    @property
    def driver(self) -> Driver:
        return self.drivers[0]

    @property
    def redis(self) -> servers.Server:
        assert self.server and self.in_redis
        return self.server

    @property
    def snapshot(self) -> Path:
        return self.setup.snapshots / f"{self.kind.subject} {self.shape} {self.known}.rdb"

    def start(self) -> None:
        """Filling takes long, so each filter in one Redis is filled once, and then loaded."""
        if reason := obstacle(self.setup, self.kind):
            raise BenchError(reason)
        saves = self.in_redis and self.kind.host != "cluster" and self.known > 0
        loads = saves and self.snapshot.exists()
        self.server = self.start_host(self.snapshot if loads else None)
        self.connect(self.server)
        if not loads and self.known > 0:
            self.fill(0, self.known)
            if self.kind.mirrored:  # its writer has work left, until it has closed its handle
                self.connect(self.server)
            if saves:
                self.redis.save_as(self.snapshot)
        if self.in_redis:
            self.redis.forget_holds()

    def connect(self, server: Union[servers.Server, servers.Relay, None],
                interpreter: Sequence[Word] = ()) -> None:
        """Starts afresh with one worker, at this server or relay."""
        if server is None:
            self.address = self.address or (
                self.resources.enter_context(self.setup.folder()) + "/filter")
        else:
            self.address = address_of(self.kind, server)
        self.disconnect()
        self.add_driver(interpreter)

    def disconnect(self, keep: int = 0) -> None:
        while len(self.drivers) > keep:
            self.drivers.pop().finish()
            self.at_rest = None

    def add_driver(self, interpreter: Sequence[Word] = ()) -> None:
        self.drivers.append(self.resources.enter_context(closing(
            Driver(self.setup, self.kind.subject, self.address, self.shape, interpreter))))
        self.at_rest = None
        if self.threads > 1:
            self.drivers[-1].ask("threads", self.threads)

    def start_host(self, snapshot: Optional[Path]) -> Optional[servers.Server]:
        if self.kind.host == "cluster":
            host = servers.cluster(self.setup)
        elif self.in_redis:
            host = servers.redis(self.setup, module_of(self.setup, self.kind), snapshot=snapshot)
        elif self.kind == SERVE:
            host = servers.seen_serve(self.setup)
        elif self.kind == MARIADB:
            host = servers.mariadb(self.setup, str(find_mariadb()))
        else:
            return None
        return self.resources.enter_context(host)

    def fill(self, first: int, end: int) -> Timing:
        """Adds the items from `first` up to `end`, which are then known. It takes a quicker way to
        the same bits, if there is one."""
        subject = BITFIELD.subject if self.kind == BITS else self.kind.subject
        batch = FILL_BATCH if self.kind == REDIS else PEER_BATCH
        self.known = self.held = end
        with ExitStack() as stack:
            driver = self.driver if subject == self.kind.subject else stack.enter_context(
                closing(Driver(self.setup, subject, self.address, self.shape)))
            # One batch at a time, so that the items are no great part of the driver's memory.
            runs = [driver.run_range("add", at, min(batch, end - at), batch)
                    for at in range(first, end, batch)]
        return in_sequence(runs)

    def next_stream(self, workload: Workload) -> list[Word]:
        """Every contender's nth run gets the same items."""
        self.runs += 1
        return [self.runs * RUN_STRIDE, max(self.known, 1),
                "z" * workload.zipf + str(workload.repeat_percent)]

    def server_ns(self) -> int:
        return self.server.cpu_ns() if self.server else 0

    def sent_bytes(self) -> int:
        return self.redis.sent_bytes() if self.in_redis else 0

    def activity(self) -> Activity:
        return Activity(self.server_ns() + sum(cpu_ns(each.process.pid) for each in self.drivers),
                        self.redis.writes())

    def next_look(self) -> Activity:
        time.sleep(LOOK_SECONDS)
        return self.activity()

    def wait_until_quiet(self, longest_call_ns: int = 0) -> int:
        """Lets mirrors finish what they do in the background, such as checkpoints. Returns the CPU
        time that they and their server used meanwhile, beyond what they use when idle."""
        seconds = min(max(QUIET_SECONDS, QUIET_CALLS * longest_call_ns / 1e9), MOST_QUIET_SECONDS)
        looks = round(seconds / LOOK_SECONDS)
        idle_ns = 1e9 * seconds * (IDLE_SERVER_SHARE * (1 + len(self.redis.other_pids))
                                   + IDLE_MIRROR_SHARE * len(self.drivers))
        deadline = time.monotonic() + servers.PATIENCE_SECONDS
        seen = [self.activity()]
        while (len(seen) <= looks or seen[-1].writes != seen[-1 - looks].writes
               or seen[-1].cpu_ns - seen[-1 - looks].cpu_ns > idle_ns):
            if time.monotonic() > deadline:
                raise BenchError(f"{self.kind.name} is still busy, long after its last call")
            seen.append(self.next_look())
        self.at_rest = seen[-1]
        return max(seen[-1].cpu_ns - seen[0].cpu_ns - self.idle_ns_per_look * (len(seen) - 1), 0)

    def since_rest(self) -> Activity:
        if not self.at_rest:
            return Activity(0, 0)
        now = self.activity()
        return Activity(now.cpu_ns - self.at_rest.cpu_ns, now.writes - self.at_rest.writes)

    def prepare(self, workers: int) -> None:
        """Leaves just so many drivers, since an idle mirror would follow the log too."""
        self.disconnect(keep=workers)
        while len(self.drivers) < workers:
            self.add_driver()
        if self.kind.mirrored and self.at_rest is None:
            for driver in self.drivers:
                driver.load(self.known)
            self.wait_until_quiet()
            first, *_, self.at_rest = [self.next_look() for _ in range(IDLE_LOOKS + 1)]
            self.idle_ns_per_look = (self.at_rest.cpu_ns - first.cpu_ns) // IDLE_LOOKS

    def run(self, workload: Workload, batch: int, items: int = 0, workers: int = 1,
            seconds: float = UNLIMITED_SECONDS) -> Timing:
        """One timed run, of which each worker takes a share. What mirrors leave to do afterwards is
        waited for, and its CPU time counts as part of the run."""
        self.prepare(workers)
        pause = self.since_rest()
        stream = self.next_stream(workload)
        share = max((items or self.setup.scale.run_items) // workers, 1)
        for index, driver in enumerate(self.drivers):
            driver.ask(workload.operation, *stream, share, batch, index * share,
                       round(1000 * seconds))
        sent_before, server_ns_before = self.sent_bytes(), self.server_ns()
        for driver in self.drivers:
            driver.tell("go")
        timing = together([Timing(**driver.read()) for driver in self.drivers])
        after_ns = self.wait_until_quiet(timing.longest_ns) if self.kind.mirrored else 0
        if pause.writes:  # the last wait ended too soon
            after_ns += pause.cpu_ns
        timing = self.record(workload, timing, server_ns_before)
        return replace(timing, elapsed_ns=timing.elapsed_ns + after_ns, after_ns=after_ns,
                       idle_ns=pause.cpu_ns, idle_writes=pause.writes,
                       sent_bytes=self.sent_bytes() - sent_before)

    def record(self, workload: Workload, timing: Timing,
               server_ns_before: int) -> Timing:
        if workload.operation == "add":
            self.held += timing.reported_new
        return replace(timing.verified(self.kind.name),
                       server_ns=self.server_ns() - server_ns_before)


def race(workload: Workload, batch: int, items: int, *contenders: Contender,
         workers: int = 1) -> list[Timing]:
    """Each one's total over several turns, since a median would leave a mirror's checkpoints out. A
    first turn is not counted: in it pages are touched."""
    turns = contenders[0].setup.scale.turns
    rounds = [[each.run(workload, batch, items if turn else max(items // 4, workers), workers)
               for each in contenders] for turn in range(turns + 1)]
    return [in_sequence(runs) for runs in zip(*rounds[1:])]


def race_batches(workload: Workload, shares: dict[int, float], contenders: Sequence[Contender],
                 workers: int) -> dict[int, list[Timing]]:
    """A race for each batch size, in which a turn takes its share of the scale's run."""
    first = contenders[0]
    return {batch: race(workload, batch,
                        max(int(first.setup.scale.run_items * share),
                            batch * workers * first.threads), *contenders, workers=workers)
            for batch, share in shares.items()}
