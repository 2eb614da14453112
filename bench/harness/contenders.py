"""seen in each of its stores, and its peers, behind one interface."""
import os
import shutil
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

from . import report, servers
from .driver import Driver, Shape, Timing, Workload
from .setup import BenchError, Setup, Word, output_of

UNLIMITED_SECONDS = 3600
LOAD_BATCH = 10**6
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
    path: str = ""  # seen's way to Redis, if it is forced
    exact: bool = False  # it keeps the items themselves

    @property
    def ours(self) -> bool:
        return self.subject == "libseen" or self.host == "serve"


FILE = Kind("seen, file", "libseen", "file")
REDIS = Kind("seen, plain Redis", "libseen", "redis")
PLAIN = Kind("seen, plain path", "libseen", "redis", "plain")
BULK = Kind("seen, bulk path", "libseen", "redis", "bulk")
MODULE = Kind("seen, module", "libseen", "module", "module")
VERBATIM = Kind("seen, module (verbatim)", "libseen", "verbatim", "module")
SERVE = Kind("seen serve", "redisbloom", "serve")
REDISBLOOM = Kind("RedisBloom", "redisbloom", "redisbloom")
HASH = Kind("Redis hash", "hash", "redis", exact=True)
BITS = Kind("bitmap, a bit per round trip", "bits", "redis")
BITFIELD = Kind("bitmap, pipelined BITFIELD", "bitfield", "redis")
LIBBLOOM = Kind("libbloom", "libbloom", "memory")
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
    """A new filter or table, on a server of its own, open in a driver.

    Unless it is to stay `cold`, it starts with a hundredth of its capacity:
    some 16 items for each page, so that all its memory has been touched.
    Those are the items that come again as repeats.
    """

    def __init__(self, setup: Setup, kind: Kind, shape: Optional[Shape] = None,
                 cold: bool = False) -> None:
        self.resources = ExitStack()
        self.setup = setup
        self.kind = kind
        self.shape = shape or Shape(setup.scale.capacity)
        self.server: Optional[servers.Server] = None
        self.known = max(self.shape.capacity // 100, BACKLOG_BATCH)
        self.held = 0
        self.runs = 0
        try:
            self.start()
            if not cold:
                self.warm_up()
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

    def start(self) -> None:
        if reason := obstacle(self.setup, self.kind):
            raise BenchError(reason)
        keep = self.resources.enter_context
        self.server = self.start_host()
        self.empty_bytes = self.used_memory() if self.in_redis else 0
        if not self.server:
            self.address = keep(self.setup.folder()) + "/filter"
        elif self.kind.subject == "libseen":
            query = f"?path={self.kind.path}" if self.kind.path else ""
            self.address = (f"redis://{servers.HOST}:{self.server.endpoint}"
                            f"{query}#bench")
        else:
            self.address = str(self.server.endpoint)
        self.driver = keep(closing(
            Driver(self.setup, self.kind.subject, self.address, self.shape)))

    def start_host(self) -> Optional[servers.Server]:
        if self.in_redis:
            host = servers.redis(self.setup, module_of(self.setup, self.kind))
        elif self.kind == SERVE:
            host = servers.seen_serve(self.setup)
        elif self.kind == MARIADB:
            host = servers.mariadb(self.setup, str(find_mariadb()))
        else:
            return None
        return self.resources.enter_context(host)

    def warm_up(self) -> None:
        """Adds the known items, by a quicker way to the same bits if any."""
        driver = self.driver
        with ExitStack() as stack:
            if self.kind == BITS or self.kind.path:
                subject = BITFIELD if self.kind == BITS else self.kind
                address = self.address.replace(f"?path={self.kind.path}", "")
                driver = stack.enter_context(closing(
                    Driver(self.setup, subject.subject, address, self.shape)))
            self.held += driver.ask(
                "add", 0, 1, 0, self.known, self.best_batch, 1,
                UNLIMITED_SECONDS * 1000)["reported_new"]

    @property
    def best_batch(self) -> int:
        return LOAD_BATCH if self.kind.subject == "libseen" else PEER_BATCH

    def next_stream(self, workload: Workload) -> list[int]:
        """Every contender's nth run gets the same items."""
        self.runs += 1
        return [self.runs * RUN_STRIDE, self.known, workload.repeat_percent]

    def server_ns(self) -> int:
        return int(self.server.cpu_seconds() * 1e9) if self.server else 0

    def run(self, workload: Workload, batch: int, workers: int = 1,
            items: int = 0, seconds: float = 0) -> Timing:
        """One timed run, which ends at `items` or `seconds`."""
        scale = self.setup.scale
        before = self.server_ns()
        timing = Timing(**self.driver.ask(
            workload.operation, *self.next_stream(workload),
            items or scale.run_items, batch, workers,
            round(1000 * (seconds or scale.run_seconds))))
        return self.record(workload, timing, before)

    def run_all(self, workload: Workload, items: int,
                batch: int = 0) -> Timing:
        return self.run(workload, batch or self.best_batch, items=items,
                        seconds=UNLIMITED_SECONDS)

    def record(self, workload: Workload, timing: Timing,
               server_ns_before: int) -> Timing:
        if workload.operation == "add":
            self.held += timing.reported_new
        return replace(timing.verified(self.kind.name),
                       server_ns=self.server_ns() - server_ns_before)

    def used_memory(self) -> int:
        assert self.server
        return self.server.statistic("used_memory")

    def finish(self) -> float:
        """Disconnects, and returns the bytes that it takes for each item."""
        if self.in_redis:
            assert self.server
            self.driver.close()
            self.server.ask("SLOWLOG RESET")
            time.sleep(0.1)  # for the server to free the clients' buffers
            size = self.used_memory() - self.empty_bytes
        else:
            size = self.driver.ask("footprint")["bytes"]
        return size / (self.held if self.kind.exact else self.shape.capacity)

    def fullness(self) -> str:
        if self.kind.exact:
            return f"{self.known:,} to {self.held:,} items"
        capacity = self.shape.capacity
        return f"{self.known / capacity:.0%} to {self.held / capacity:.0%}"
