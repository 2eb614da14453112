"""Times whole commands, from a file of lines to a file of lines."""
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .driver import Timing
from .setup import BenchError, Setup, Word

LINE_BYTES = 41
# Put before a command, this gives it the last word's file through a pipe, and a pipe to print to.
IN_PIPES = ("bash", "-o", "pipefail", "-c", 'cat "${@: -1}" | "${@:1:$#-1}" | cat', "bash")


@dataclass(frozen=True)
class Lines:
    path: Path
    count: int
    fresh: int


def write_lines(setup: Setup, stream: list[Word]) -> Lines:
    path = setup.scratch / "input"
    words = [setup.driver, "lines", *stream, setup.scale.lines]
    with path.open("w") as sink:
        done = subprocess.run([str(word) for word in words], text=True,
                              stdout=sink, stderr=subprocess.PIPE)
        os.fsync(sink)  # or it would be written out while the clock runs
    if done.returncode != 0:
        raise BenchError(done.stderr)
    return Lines(path, setup.scale.lines, fresh=int(done.stderr))


def time_command(lines: Lines, *words: Word) -> Timing:
    """Times a command that prints the new lines of the file it is given."""
    output = lines.path.with_name("output")
    with output.open("w") as sink:
        started = time.monotonic_ns()
        done = subprocess.run(
            [*map(str, words), str(lines.path)], text=True, stdout=sink,
            stderr=subprocess.PIPE, env={**os.environ, "LC_ALL": "C"})
        elapsed = time.monotonic_ns() - started
    printed = output.stat().st_size // LINE_BYTES
    output.unlink()
    if done.returncode != 0:
        raise BenchError(f"{words[0]} failed: {done.stderr}")
    timing = Timing(lines.count, lines.fresh, printed, elapsed)
    return timing.verified(str(words[0]))
