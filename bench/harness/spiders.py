"""SeenScheduler against Scrapy-Redis: pages a second on a local site, and Redis's memory."""
import asyncio
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from . import report, servers
from .report import figure, mebibytes, ratio
from .servers import HOST, Server
from .setup import ROOT, BenchError, Setup, Word, output_of

PATIENCE_SECONDS = 600
FILL = """import hashlib, sys, seen
with seen.open(sys.argv[1]) as crawl:
    for at in range(0, int(sys.argv[2]), 10000):
        crawl.add_many([hashlib.sha1(b"%d" % n).digest() for n in range(at, at + 10000)])"""


class Subject(NamedTuple):
    name: str
    prepare: Callable[[Setup, Server], list[str]]  # returns Scrapy's settings
    fill: Callable[[Setup, Server, int], None]  # with the fingerprints of so many requests


def address(server: Server) -> str:
    return f"redis://{HOST}:{server.endpoint}#links"


def seen(name: str, *options: str) -> Subject:
    def prepare(setup: Setup, server: Server) -> list[str]:
        output_of(setup.command, "create", address(server), *options)
        return ["SCHEDULER=seen.scrapy.SeenScheduler", f"SEEN_ADDRESS={address(server)}"]

    def fill(setup: Setup, server: Server, count: int) -> None:
        output_of("env", f"PYTHONPATH={setup.build / 'python'}", sys.executable, "-B", "-c", FILL,
                  address(server), count)
    return Subject(name, prepare, fill)


def prepare_scrapy_redis(_: Setup, server: Server) -> list[str]:
    return ["SCHEDULER=scrapy_redis.scheduler.Scheduler", "SCHEDULER_PERSIST=1",
            "DUPEFILTER_CLASS=scrapy_redis.dupefilter.RFPDupeFilter",
            f"REDIS_URL=redis://{HOST}:{server.endpoint}"]


def fill_scrapy_redis(_: Setup, server: Server, count: int) -> None:
    """It keeps a set of SHA-1 digests in hex."""
    for at in range(0, count, 10000):
        server.ask(f'EVAL "for n = {at}, {at + 9999} do redis.call(\'SADD\', KEYS[1], '
                   'redis.sha1hex(n)) end return 0" 1 links:dupefilter')


PEER = Subject("Scrapy-Redis", prepare_scrapy_redis, fill_scrapy_redis)
SUBJECTS = [PEER, seen("seen, mirrored", "--mirrored"), seen("seen, unmirrored")]


class Site:
    """Page n links to the next four pages of a tree, and to six pages elsewhere.

    It answers nobody until every spider has asked for its start page, and the clock starts then.
    """

    def __init__(self, pages: int, spiders: int) -> None:
        self.pages, self.spiders = pages, spiders
        self.fetched: Counter[int] = Counter()
        self.asked = 0
        self.has_begun, self.is_crawled = asyncio.Event(), asyncio.Event()

    def page(self, n: int) -> bytes:
        links = [*range(4 * n + 4, min(4 * n + 8, self.pages)),
                 *((n * step + 1) % self.pages for step in (7, 31, 127, 499, 997, 4001))]
        body = "".join(f'<a href="/{link}">{link}</a>' for link in links)
        return ("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}").encode()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
                self.asked += 1
                if self.asked == self.spiders:
                    self.has_begun.set()
                await self.has_begun.wait()
                # Each spider starts with the links of another page, so that all have work at once.
                n = int(path.rpartition(b"/")[2])
                if path.startswith(b"/start/"):
                    writer.write(self.page(n - 1))
                    continue
                writer.write(self.page(n))
                self.fetched[n] += 1
                if len(self.fetched) == self.pages:
                    self.is_crawled.set()
        writer.close()


async def crawl(setup: Setup, settings: list[str], pages: int, count: int) -> float:
    """Returns the pages a second."""
    site = Site(pages, count)
    async with await asyncio.start_server(site.serve, HOST, 0) as listener:
        words: list[Word] = [
            "env", f"PYTHONPATH={setup.build / 'python'}", str(setup.scrapy), "-B", "-m", "scrapy",
            "runspider", ROOT / "bench/spiders/spider.py", "-L", "ERROR",
            "-sTELNETCONSOLE_ENABLED=0", "-sHTTPPROXY_ENABLED=0",
            *(f"-s{each}" for each in settings)]
        url = f"http://{HOST}:{listener.sockets[0].getsockname()[1]}/start"
        spiders = [subprocess.Popen([*map(str, words), "-a", f"url={url}/{n}"])
                   for n in range(count)]
        try:
            await asyncio.wait_for(site.has_begun.wait(), servers.PATIENCE_SECONDS)
            began = time.perf_counter()
            await asyncio.wait_for(site.is_crawled.wait(), PATIENCE_SECONDS)
            rate = pages / (time.perf_counter() - began)
        except asyncio.TimeoutError:
            raise BenchError(f"the spiders fetched only {len(site.fetched)} pages") from None
        finally:
            for spider in spiders:
                spider.kill()
                spider.wait()
    if max(site.fetched.values()) > 1:
        raise BenchError("a page was fetched twice")
    return rate


def time_a_crawl(setup: Setup, subject: Subject, pages: int, count: int) -> tuple[float, int]:
    """Returns the pages a second, and the most memory that Redis took beyond its own."""
    with servers.redis(setup) as server:
        empty = server.used_memory()
        rate = asyncio.run(crawl(setup, subject.prepare(setup, server), pages, count))
        return rate, server.statistic("used_memory_peak") - empty


def history_bytes(setup: Setup, subject: Subject) -> int:
    with servers.redis(setup) as server:
        empty = server.used_memory()
        subject.prepare(setup, server)
        subject.fill(setup, server, setup.scale.lines)
        return server.used_memory() - empty


def run(setup: Setup) -> None:
    """SeenScheduler against Scrapy-Redis"""
    report.paragraph("## Scrapy, against Scrapy-Redis")
    pages = setup.scale.lines // 1000
    rates, peaks = [], []
    for count in (1, 3):
        turns = [[time_a_crawl(setup, subject, pages, count) for subject in SUBJECTS]
                 for _ in range(min(3, setup.scale.turns))]
        rates.append([statistics.median(rate for rate, _ in each) for each in zip(*turns)])
        peaks = [max(peak for _, peak in each) for each in zip(*turns)]
    sizes = [history_bytes(setup, subject) for subject in SUBJECTS]
    report.table(
        ["", "pages a second, one spider", "three spiders", "Redis at its peak in that crawl",
         f"a history of {figure(setup.scale.lines)} requests"],
        ([subject.name, *(f"{figure(each[i])} ({ratio(each[i] / each[0])})" for each in rates),
          mebibytes(peaks[i]), f"{mebibytes(sizes[i])} ({sizes[i] / sizes[0]:.1%})"]
         for i, subject in enumerate(SUBJECTS)))
    versions = output_of(str(setup.scrapy), "-c", "from importlib.metadata import version as v\n"
                         "print('Scrapy', v('scrapy'), 'and Scrapy-Redis', v('scrapy-redis'))")
    report.paragraph(f"{versions.strip()}, on a site of {pages:,} pages.")
