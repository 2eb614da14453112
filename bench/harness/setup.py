"""What a run works with: its scale, its build and its scratch space."""
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Optional, Union

ROOT = Path(__file__).resolve().parents[2]
ERROR_RATE = 0.0001

Word = Union[str, int, float, Path]


class BenchError(Exception):
    """A measurement could not be made, or its answers were wrong."""


@dataclass(frozen=True)
class Scale:
    capacity: int
    lines: int  # in the file that the command reads
    run_items: int  # the most in one timed run
    window_seconds: int
    turns: int


FULL = Scale(capacity=10**8, lines=10**7, run_items=10**6, window_seconds=8, turns=5)
QUICK = Scale(capacity=4 * 10**6, lines=2 * 10**5, run_items=5 * 10**4, window_seconds=2, turns=2)


def output_of(*words: Word) -> str:
    done = subprocess.run([str(word) for word in words], text=True,
                          stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode != 0:
        raise BenchError(f"{words[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def cpu_ns(pid: int) -> int:
    """User and system time of all of a process's threads, finer than /proc's."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise BenchError("a server or a driver has died")
    return time.clock_gettime_ns(clock.value)


def build(folder: Path) -> None:
    output_of("cmake", "-S", ROOT, "-B", folder, "-DSEEN_BENCH=ON",
              "-DCMAKE_BUILD_TYPE=Release", "-DSEEN_SANITIZE=", "-DSEEN_PYTHON=ON",
              "-DSEEN_JAVA=ON", f"-DPython3_EXECUTABLE={sys.executable}")
    output_of("cmake", "--build", folder, "--parallel", os.cpu_count() or 1)


@dataclass(frozen=True)
class Setup:
    scale: Scale
    build: Path
    scratch: Path
    server: str
    redisbloom: Optional[Path]
    chart: Optional[Path]
    bullmq: Optional[Path]
    scrapy: Optional[Path]  # a Python that has it
    snapshots: Path  # the folder of filled filters
    parts: list[str]  # of the section mirror

    @property
    def driver(self) -> Path:
        return self.build / "seen-bench"

    @property
    def command(self) -> Path:
        return self.build / "seen"

    def folder(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(dir=self.scratch)

    def describe(self) -> str:
        cpu = re.search(r"model name\s*: (.*)",
                        Path("/proc/cpuinfo").read_text())
        server = re.sub(r" (sha|bits|build)=\S+", "",
                        output_of(self.server, "--version").strip())
        trial = " **A quick trial: its filters fit in the CPU's cache.**"
        return (f"{cpu[1] if cpu else os.uname().machine}, {os.cpu_count()} "
                f"cores. {server}, over loopback TCP, with no persistence "
                "and no replica. Items are 40-digit infohashes, made before "
                f"the clock starts. Filters are sized for {ERROR_RATE}."
                + (trial if self.scale == QUICK else ""))
