"""Mixed long-lived workers on a Cluster whose slots move and whose masters fail.

It ends with a verdict on memory, descriptors and each guarantee. It runs copies of the binaries,
so the build may change meanwhile. The default is 30 minutes, and the least is 1.

    SEEN_SOAK_MINUTES=30 python3 -m pytest -s tests/scenarios/soak.py
"""
import collections
import itertools
import os
import shutil
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import served_client
import threaded_client
import upheaval
from support import keys
from support.command import info
from support.process import BUILD, Command, wait_until
from support.servers import HOST, free_port
from support.topologies import Cluster
from traffic import Stream, Worker, as_lines

SECONDS = 60 * max(float(os.environ.get("SEEN_SOAK_MINUTES", 30)), 1)
TICK_S = 0.25
SAMPLE_S = 2
FAILOVER_S = min(SECONDS / 5, 120)
BULK_TICKS, BULK_ITEMS = 40, 5000
WINDOW_S = 20
COARSE_RATE = 0.01
PATIENTLY = ("--timeout", "2s", "--retry-for", "2m")
DURABLY = (*PATIENTLY, "--wait-replicas", 1)

MAX_STALL_S = 15
MAX_WORKER_GROWTH = 512 << 10
# The plain path reads each line of a backlog from each layer, and the connection keeps that buffer.
MAX_LAYERED_PLAIN_GROWTH = 1536 << 10
MAX_SERVER_GROWTH = 2 << 20


def start_cluster(fleet, module):
    """One pair has the module, one lacks it, and one gains or loses it with each failover."""
    return Cluster([fleet.server("cluster-enabled yes", "cluster-node-timeout 3000",
                                 *([f'loadmodule "{module}"'] if number in (0, 1, 4) else []))
                    for number in range(6)], masters=3)


class Soak:
    def __init__(self, fleet, folder):
        for binary in ("seen", "seen-module.so", "libseen.so"):
            shutil.copy(BUILD / binary, folder)
        self.folder = folder
        self.seen = Command(folder)
        self.seen.path = folder / "seen"
        self.cluster = start_cluster(fleet, folder / "seen-module.so")
        self.streams = []
        self.events = collections.Counter()
        self.memory = collections.defaultdict(list)
        self.descriptors = collections.defaultdict(list)
        self._start_fixed()
        self._start_served()
        self._start_others()
        self.workers = [worker for stream in self.streams for worker in stream.workers()]

    def url(self, stream, path="auto"):
        return self.cluster.nodes[1].url(stream.name, f"path={path}")

    def _stream(self, name, per_tick, repeats, *options, error_rate=1e-9):
        """At the default rate, an item with no winner is a fault and no false positive."""
        self.streams.append(Stream(name, per_tick, repeats))
        self.seen("create", self.url(self.streams[-1]), "--error-rate", error_rate, *options)
        return self.streams[-1]

    def _worker(self, stream, on_output, command, *options, path="auto"):
        name = f"{stream.name}-{len(stream.workers())}-{command}-{path}"
        return Worker(name, [self.seen.path, command, self.url(stream, path), *options],
                      self.folder, on_output)

    def _race(self, stream, command, *options):
        for path in ("plain", "auto"):
            stream.racers.append(
                self._worker(stream, stream.note_wins, command, *DURABLY, *options, path=path))

    def _follow(self, stream, command, *options):
        stream.followers.append(self._worker(stream, stream.note_forgotten, command, *options))

    def _start_fixed(self):
        capacity = int(1.2 * SECONDS / TICK_S * (50 + BULK_ITEMS / BULK_TICKS))
        self.fixed = fixed = self._stream("fixed", 50, 50, "--capacity", capacity)
        self._race(fixed, "dedup")
        script = shutil.copy(threaded_client.__file__, self.folder)
        fixed.racers.append(Worker(
            "fixed-threads", [sys.executable, script, self.folder / "libseen.so", self.url(fixed)],
            self.folder, fixed.note_wins, threaded_client.THREADS))
        fixed.loaders.append(
            self._worker(fixed, fixed.note_wins, "dedup", "--bulk", *DURABLY, path="bulk"))
        self._follow(fixed, "check", "--absent", *PATIENTLY)

    def _start_served(self):
        port = free_port()
        # Its listener and its client count as one more thread's sockets.
        self.front = Worker("serve", [
            self.seen.path, "serve", self.cluster.nodes[1].url(), "--listen", f"{HOST}:{port}",
            "--no-create", *DURABLY], self.folder, on_output=None, threads=2)
        wait_until(lambda: f"{HOST}:{port}" in self.front.log.read_text(), "serve to listen")
        script = shutil.copy(served_client.__file__, self.folder)
        self.fixed.racers.append(Worker(
            "fixed-served", [sys.executable, script, port, self.fixed.name],
            self.folder, self.fixed.note_wins))

    def _start_others(self):
        self.growing = self._stream("growing", 30, 10, "--capacity", 1000, "--grow")
        self.windowed = self._stream("windowed", 30, 0, "--capacity", 5000, "--window", WINDOW_S)
        for stream in (self.growing, self.windowed):
            self._race(stream, "dedup")
            self._follow(stream, "check", "--absent", *PATIENTLY)
        self.leased = self._stream("leased", 10, 10, "--capacity", int(12 * SECONDS / TICK_S))
        self._race(self.leased, "claim", "--lease", f"{2 * SECONDS:.0f}s")
        self._follow(self.leased, "add", *DURABLY)
        self.jobs = self._stream("jobs", 1, 10, "--capacity", int(2 * SECONDS / TICK_S))
        self._race(self.jobs, "run", "--jobs", 4, "--", "echo")
        self.coarse = self._stream("coarse", 30, 0, "--capacity", int(30 * SECONDS / TICK_S),
                                   error_rate=COARSE_RATE)
        self._race(self.coarse, "add")

    def _feed(self, stop):
        for tick in itertools.count():
            if stop.wait(TICK_S):
                return
            for worker in self.workers:
                worker.note_stall()
            for worker in self.workers:
                worker.collect()
            for stream in self.streams:
                stream.tick()
            if tick % BULK_TICKS == 0:
                self.fixed.load(BULK_ITEMS)

    def _server_bytes(self):
        """Without buffers, and without the one filter that is meant to grow."""
        total = 0
        for node in self.cluster.nodes:
            memory = node.info("memory")
            total += memory["used_memory"] - sum(memory[buffer] for buffer in (
                "mem_replication_backlog", "mem_clients_normal", "mem_clients_slaves"))
        growing = sum(master.call("MEMORY", "USAGE", key) for master in self.cluster.masters()
                      for key in master.call("KEYS", f"seen:{self.growing.name}:*"))
        return total - 2 * growing

    def _sample(self):
        self.memory["servers"].append(self._server_bytes())
        for worker in (*self.workers, self.front):
            self.memory[worker.name].append(worker.resident_bytes())
            self.descriptors[worker].append(worker.descriptors())

    def _disturb(self, step):
        step(self.cluster)
        self.events[step.__name__] += 1

    def _meddle(self, feeding):
        began = time.monotonic()
        failovers = itertools.cycle((upheaval.crash_a_master, upheaval.hand_over))
        next_failover = FAILOVER_S / 2
        while (elapsed := time.monotonic() - began) < SECONDS and not feeding.done():
            if elapsed >= next_failover:
                self._disturb(next(failovers))
                next_failover += FAILOVER_S
                print(f"{elapsed:5.0f} s: {dict(self.events)}", flush=True)
            else:
                self._disturb(upheaval.move_a_slot)
            time.sleep(SAMPLE_S)
            self._sample()

    def run(self):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            feeding = pool.submit(self._feed, stop)
            try:
                self._meddle(feeding)
            finally:
                stop.set()
                feeding.result()
        self.cpu_seconds = sum(cpu_seconds(each.process.pid) for each in (
            *self.workers, self.front, *self.cluster.nodes)) + time.process_time()
        for worker in self.workers:
            worker.finish()
        self.front.process.terminate()
        self.front.finish()

    def absent(self, stream, numbers, path="auto"):
        result = self.seen("check", "--absent", self.url(stream, path), input=as_lines(numbers),
                           status=None)
        assert result.returncode == (0 if result.lines else 1), result.err
        return result.lines


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def judge_window(soak):
    """Margins allow for the time that an item waited, and that these checks take."""
    stream, now = soak.windowed, time.monotonic()
    live = list(stream.won(first=stream.sent_before(now - WINDOW_S + 5)))
    stream.note_forgotten(soak.absent(stream, live))
    expired = range(stream.sent_before(now - 1.5 * WINDOW_S - MAX_STALL_S))
    kept = len(expired) - len(soak.absent(stream, expired))
    yield (live and expired and kept == 0,
           f"window: {kept} of {len(expired)} expired items are still seen")


def judge_answers(soak):
    for stream in (soak.fixed, soak.growing, soak.leased, soak.jobs):
        stream.note_forgotten(soak.absent(stream, stream.won()))
    soak.coarse.note_forgotten(soak.absent(soak.coarse, range(len(soak.coarse.wins))))
    for stream in soak.streams:
        yield stream.forgotten == 0, f"no false negatives, {stream.name}: {stream.forgotten}"
    for stream in (soak.fixed, soak.growing, soak.windowed, soak.leased, soak.jobs):
        twice, dropped = stream.wins.count(2), stream.dropped()
        yield twice == dropped == 0, (
            f"one winner, {stream.name}: of {len(stream.wins)} items, {twice} had two, "
            f"{stream.wins.count(0) - dropped} were unknown, {dropped} were dropped")
    layers = len(info(soak.seen, soak.url(soak.growing))["layers"])
    yield layers > 1, f"growth: {layers} layers"


def judge_rate_and_paths(soak):
    strangers = range(-50_000, 0)
    plain, *others = (soak.absent(soak.coarse, strangers, path)
                      for path in ("plain", "auto", "bulk"))
    rate = 1 - len(plain) / len(strangers)
    deviation = (COARSE_RATE / len(strangers)) ** 0.5
    yield rate <= COARSE_RATE + 4 * deviation, f"true error rate: {rate:.4f} for {COARSE_RATE}"
    yield all(other == plain for other in others), "every path agrees"


def judge_loss(soak):
    for stream in soak.streams:
        soak.seen("doctor", soak.url(stream))
    shard = keys.shards(soak.cluster, soak.fixed.name)[0]
    soak.cluster.owner(shard).call("DEL", shard)
    result = soak.seen("dedup", soak.url(soak.fixed), status=None,
                       input=as_lines(soak.fixed.won(stop=5000)))
    yield result.returncode == 4 and not result.lines, "loss is loud: a shard deleted at the end"


def judge_resources(soak):
    stall = max(worker.longest_stall for worker in soak.workers)
    yield stall <= MAX_STALL_S, f"nothing hangs: the longest stall was {stall:.1f} s"
    for name, samples in soak.memory.items():
        size = len(samples) // 4
        quarters = [statistics.median(samples[n * size:(n + 1) * size]) for n in range(4)]
        limit = MAX_SERVER_GROWTH if name == "servers" else MAX_WORKER_GROWTH
        if name.startswith(("growing", "windowed")) and name.endswith("plain"):
            limit = MAX_LAYERED_PLAIN_GROWTH
        # The first quarter is for warming up.
        yield quarters[3] - quarters[1] <= limit, (
            f"flat memory, {name}: KiB by quarter {[int(each) >> 10 for each in quarters]}")
    for worker, samples in soak.descriptors.items():
        sockets, others = zip(*samples)
        # A thread may have a connection to each node, and saved lines take one file.
        yield (max(sockets) <= worker.threads * len(soak.cluster.nodes)
               and max(others) <= others[0] + 1), (
            f"descriptors, {worker.name}: at most {max(sockets)} sockets and {max(others)} others")


@pytest.mark.timeout(SECONDS + 300)
def test_soak(fleet, tmp_path):
    soak = Soak(fleet, tmp_path)
    soak.run()
    print(f"{dict(soak.events)}, on {soak.cpu_seconds / SECONDS:.0%} of a core")
    broken = []
    for judge in (judge_window, judge_answers, judge_rate_and_paths, judge_loss, judge_resources):
        for holds, finding in judge(soak):
            print("ok    " if holds else "BROKEN", finding)
            broken += [] if holds else [finding]
    assert not broken, f"the workers' logs are in {tmp_path}"
