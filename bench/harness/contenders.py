"""seen in each of its stores, and its peers, behind one interface."""
import os
import shutil
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional, Sequence

from . import report, servers
from .driver import UNLIMITED_SECONDS, Driver, Shape, Timing, Workload, together
from .setup import BenchError, Setup, Word, output_of

FILL_BATCH = 5 * 10**6  # enough for the bulk path
PEER_BATCH = 10**4
BACKLOG_BATCH = 5 * 10**4  # a peer's: so long that pauses between do not count
# Between the item numbers of two runs. Its last digits make each run begin
# its repeats far from the last one's, which the CPU may still have cached.
RUN_STRIDE = 10_003_618_033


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


class Contender:
    """A filter or table on a server of its own, open in a driver for each worker.

    It starts with `known` items, which are those that come again as repeats. By default it is for
    the scale's capacity, and half full.
    """

    def __init__(self, setup: Setup, kind: Kind, shape: Optional[Shape] = None,
                 known: Optional[int] = None) -> None:
        self.resources = ExitStack()
        self.setup = setup
        self.kind = kind
        self.shape = replace(shape or Shape(setup.scale.capacity), mirrored=kind.mirrored)
        self.known = self.shape.capacity // 2 if known is None else known
        self.held = self.known
        self.runs = 0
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

    def start(self) -> None:
        """Filling takes long, so each filter in one Redis is filled once, and then loaded."""
        if reason := obstacle(self.setup, self.kind):
            raise BenchError(reason)
        snapshot = self.setup.scratch / f"{self.kind.subject} {self.shape} {self.known}.rdb"
        saves = self.in_redis and self.kind.host != "cluster" and self.known > 0
        self.server = self.start_host(snapshot if saves and snapshot.exists() else None)
        self.connect(self.server)
        if not (saves and snapshot.exists()):
            self.fill()
            if saves and self.server:
                self.server.save_as(snapshot)
        if self.in_redis and self.server:
            self.server.ask("SLOWLOG RESET")
            self.server.ask("LATENCY RESET")

    def connect(self, server: Optional[servers.Server], interpreter: Sequence[Word] = ()) -> None:
        """Starts afresh with one worker, at this server or relay."""
        if server is None:
            self.address = self.address or (
                self.resources.enter_context(self.setup.folder()) + "/filter")
        elif self.kind.subject == "libseen":
            self.address = f"redis://{servers.HOST}:{server.endpoint}#bench"
        else:
            self.address = str(server.endpoint)
        self.disconnect()
        self.add_driver(interpreter)

    def disconnect(self) -> None:
        while self.drivers:
            self.drivers.pop().close()

    def add_driver(self, interpreter: Sequence[Word] = ()) -> None:
        self.drivers.append(self.resources.enter_context(closing(
            Driver(self.setup, self.kind.subject, self.address, self.shape, interpreter))))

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

    def fill(self) -> None:
        """By a quicker way to the same bits, if there is one."""
        subject = BITFIELD.subject if self.kind == BITS else self.kind.subject
        batch = FILL_BATCH if self.kind == REDIS else PEER_BATCH
        with ExitStack() as stack:
            driver = self.driver if subject == self.kind.subject else stack.enter_context(
                closing(Driver(self.setup, subject, self.address, self.shape)))
            for first in range(0, self.known, FILL_BATCH):
                driver.add_range(first, min(FILL_BATCH, self.known - first), batch)

    def next_stream(self, workload: Workload) -> list[Word]:
        """Every contender's nth run gets the same items."""
        self.runs += 1
        return [self.runs * RUN_STRIDE, max(self.known, 1),
                "z" * workload.zipf + str(workload.repeat_percent)]

    def server_ns(self) -> int:
        return int(self.server.cpu_seconds() * 1e9) if self.server else 0

    def run(self, workload: Workload, batch: int, items: int = 0, workers: int = 1,
            seconds: float = UNLIMITED_SECONDS) -> Timing:
        """One timed run, of which each worker takes a share."""
        while len(self.drivers) < workers:
            self.add_driver()
        drivers = self.drivers[:workers]
        stream = self.next_stream(workload)
        share = max((items or self.setup.scale.run_items) // workers, 1)
        for index, driver in enumerate(drivers):
            driver.ask(workload.operation, *stream, share, batch, index * share,
                       round(1000 * seconds))
        before = self.server_ns()
        for driver in drivers:
            driver.tell("go")
        return self.record(workload, together([Timing(**each.read()) for each in drivers]), before)

    def record(self, workload: Workload, timing: Timing,
               server_ns_before: int) -> Timing:
        if workload.operation == "add":
            self.held += timing.reported_new
        return replace(timing.verified(self.kind.name),
                       server_ns=self.server_ns() - server_ns_before)


def race(workload: Workload, batch: int, items: int, *contenders: Contender,
         workers: int = 1) -> list[Timing]:
    """Each one's total over several turns, since a median would leave a mirror's checkpoints out. A
    first turn is not counted: in it mirrors catch up, and pages are touched."""
    turns = contenders[0].setup.scale.turns
    rounds = [[each.run(workload, batch, items if turn else max(items // 4, workers), workers)
               for each in contenders] for turn in range(turns + 1)]
    return [Timing(sum(run.items for run in runs), 0, 0, sum(run.elapsed_ns for run in runs),
                   longest_ns=max(run.longest_ns for run in runs),
                   server_ns=sum(run.server_ns for run in runs))
            for runs in zip(*rounds[1:])]
