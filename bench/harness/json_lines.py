"""`seen dedup --json`, against jq in front of `seen dedup`."""
import json
import subprocess
import time
from functools import partial
from pathlib import Path

from . import report
from .driver import Timing, take_turns
from .report import figure
from .setup import Setup, output_of

DEDUP = '"$0" dedup :memory: --capacity 10M'
OURS = f'{DEDUP} --json --field infoHash "$1"'
PIPELINES = {
    "prints the keys alone": f'jq -r .infoHash "$1" | {DEDUP}',
    "prints whole lines": f"""jq -r '.infoHash + "\\t" + tojson' "$1" """
                          f"| {DEDUP} --field 1 --quote none | cut -f 2-"}


def write_torrents(setup: Setup, count: int) -> Path:
    path = setup.scratch / "torrents.jsonl"
    with path.open("w") as sink:
        for n, item in enumerate(output_of(setup.driver, "lines", 1, 1, 0, count).split()):
            torrent = {"infoHash": item, "name": f"A sample torrent, number {n}", "size": n * 977,
                       "files": [{"path": f"Sample {n}/part {part}.mkv", "size": n + part}
                                 for part in range(2)],
                       "peer": "192.0.2.1:6881"}
            print(json.dumps(torrent, separators=(",", ":")), file=sink)
    return path


def time_script(setup: Setup, script: str, torrents: Path, count: int) -> Timing:
    output = torrents.with_name("output")
    with output.open("w") as sink:
        started = time.monotonic_ns()
        subprocess.run(["sh", "-c", script, setup.command, torrents], stdout=sink, check=False)
        elapsed = time.monotonic_ns() - started
    printed = output.read_bytes().count(b"\n")
    output.unlink()
    return Timing(count, count, printed, elapsed).verified(script)


def run(setup: Setup) -> None:
    """dedup --json, against the jq pipeline that it replaces"""
    report.paragraph("## JSON Lines, against jq")
    count = setup.scale.run_items
    torrents = write_torrents(setup, count)
    turns = min(setup.scale.turns, 3)
    ours, *theirs = take_turns(turns, *(partial(time_script, setup, script, torrents, count)
                                        for script in (OURS, *PIPELINES.values())))
    report.table(["`jq` and then `seen dedup`", "lines/s", "`seen dedup --json`"],
                 ([name, figure(peer.rate), f"{figure(ours.rate)} ({ours.rate / peer.rate:.1f}×)"]
                  for name, peer in zip(PIPELINES, theirs)))
    report.paragraph(
        f"{figure(count)} new lines of {torrents.stat().st_size // count} bytes, and a filter in "
        f"memory; {output_of('jq', '--version').strip()}; medians of {turns} runs taken in turn.")
