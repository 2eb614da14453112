#!/usr/bin/env python3
"""A DHT crawler. Run it on any number of hosts, and each torrent is fetched once.

    seen create 'redis://host#crawl' --type infohash --mirrored
    crawler.py 'redis://host#crawl' torrents/
"""
import functools
import logging
import sys
from pathlib import Path

import node
import seen
from archive import Archive
from fetcher import Fetch, Fetcher, parse_hash
from sampler import Sampler

# In an outage each call waits for up to a week, in tries that are short enough not to delay a stop.
open_patiently = functools.partial(seen.open, retry_for=7 * 86400, timeout=3)

parser = node.parser(__doc__)
parser.add_argument("address", help="the filter that all crawlers share")
parser.add_argument("folder", type=Path, help="where the .torrent files and torrents.jsonl go")
parser.add_argument("--fetches", type=int, default=200, help="how many at once (default: 200)")
parser.add_argument("--patience", type=node.positive, default=45, metavar="SECONDS",
                    help="for a torrent's metadata, and again for its piece layers (default: 45)")
parser.add_argument("--attempts", type=int, help="in place of the queue's policy")
parser.add_argument("--backoff", type=float, metavar="SECONDS", help="likewise")
args = parser.parse_args()


def open_filter() -> seen.Filter:
    try:
        return open_patiently(args.address)
    except seen.NotFoundError as error:
        # A missing filter may be a lost one, unless it is a file and nothing was fetched yet.
        if "://" in args.address or any(args.folder.glob("*")):
            sys.exit(f"{parser.prog}: {error}\nTo start a new crawl, run: "
                     "seen create ADDRESS --type infohash --mirrored")
        return open_patiently(args.address, create=True, type="infohash", mirrored=True)


class Crawler:
    def __init__(self, crawl: seen.Filter) -> None:
        self.crawl, self.archive = crawl, Archive(args.folder)
        self.node = node.Node(args.settings, args.report)
        self.sampler = Sampler(self.node.session)
        self.fetcher = Fetcher(self.node.session, args.patience)
        self.tasks: dict[str, seen.Task] = {}  # by their hashes
        self.ended: list[Fetch] = []  # the store does not know of these yet

    def run(self) -> None:
        try:
            for alerts in self.node.ticks("heard", "queued", "refused", "fetched", "failed"):
                self.ended += self.fetcher.step(alerts)
                while self.ended:
                    self.finish(self.ended[-1])
                    self.ended.pop()
                self.offer(self.sampler.step(alerts))
                self.take()
            self.put_back()
        except OSError:  # the disk has failed, which is not the fault of the tasks
            self.put_back()
            raise
        except (SystemExit, seen.Error):  # the store is away or lost, but the disk still works
            for fetch in self.ended + self.fetcher.step(self.node.session.pop_alerts()):
                if fetch.torrent:
                    self.archive.save(fetch)
            raise

    def offer(self, heard: list[str]) -> None:
        self.node.counts["heard"] += len(heard)
        try:
            self.node.counts["queued"] += sum(
                self.crawl.offer_many([line[:40] for line in heard], payloads=heard))
        except seen.FullError as error:  # the fetches go on, and make room
            if not self.node.counts["refused"]:
                logging.warning("%s", error)
            self.node.counts["refused"] += error.answers.count(None)

    def take(self) -> None:
        for task in self.crawl.take(max(args.fetches - len(self.tasks), 0), attempts=args.attempts,
                                    backoff=args.backoff, lease=2 * args.patience + 60):
            try:
                infohash = parse_hash(task.item.hex() if len(task.item) == 20
                                      else task.item.decode(errors="replace"))
            except ValueError as error:
                task.give_up(error)
                continue
            self.tasks[infohash] = task
            self.fetcher.start(infohash, task.payload.decode(errors="replace"))

    def finish(self, fetch: Fetch) -> None:
        try:
            failure = fetch.failure or self.save_once(fetch)
        except seen.FullError as error:
            logging.warning("%s", error)
            failure = str(error)
        self.node.counts["failed"] += bool(failure)
        for infohash in fetch.wanted:
            task = self.tasks.pop(infohash)
            try:
                # A failed task comes back later, on any host, with another peer if one was heard.
                task.fail(failure) if failure else task.done()
            except seen.FullError as error:  # the queue records the hash once there is room
                logging.warning("%s", error)

    def save_once(self, fetch: Fetch) -> str:
        """Saves the torrent unless another crawler has. Returns the reason if it must wait."""
        first, *others = fetch.hashes
        if first in self.crawl:
            return ""
        if first in fetch.wanted:
            self.save(fetch)
            self.crawl.add_many(others)  # so that a hybrid is not fetched again by its v2 hash
            return ""
        # This hybrid was found by its v2 hash. Only the holder of its v1 hash may save it.
        with self.crawl.claim(first) as mine:
            if mine:
                self.save(fetch)
        return "" if mine else "another crawler is fetching it by its v1 hash"

    def save(self, fetch: Fetch) -> None:
        self.archive.save(fetch)  # before the hash is recorded, so that a crash loses nothing
        self.node.counts["fetched"] += 1
        print("fetched", fetch.hashes[0], "at attempt",
              max(self.tasks[each].attempt for each in fetch.wanted), flush=True)

    def put_back(self) -> None:
        for task in self.tasks.values():
            task.put_back()
        logging.info("stopped; tasks put back: %d", len(self.tasks))


try:
    with open_filter() as crawl:
        # A crawler hears more than it can fetch, so the coldest entries must make room.
        crawl.set_queue_policy(order="hottest")
        Crawler(crawl).run()
except (seen.Error, OSError) as error:
    sys.exit(f"{parser.prog}: {error}")
except KeyboardInterrupt:  # it was still waiting to open the filter
    sys.exit(130)
