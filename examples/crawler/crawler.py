#!/usr/bin/env python3
"""A DHT crawler. Run it on any number of hosts, and each torrent is fetched once.

    seen create 'redis://host#crawl' --type infohash --mirrored
    crawler.py 'redis://host#crawl' torrents/
"""
# Read this file first, from `Crawler.run` on: no other file uses seen. Then read sampler.py, which
# finds the hashes. The remaining files can be skipped:
#
#   fetcher.py   gets metadata from peers, and deals with the ways of libtorrent
#   archive.py   writes the files, so that a crash leaves no half of one
#   node.py      has libtorrent's settings, the common options, the signals and the rates
#   dht-sniffer and fetch-metadata are the sampler and the fetcher as programs for a pipeline
import argparse
import functools
import logging
import sys
from pathlib import Path

import node
import seen
from archive import Archive
from fetcher import Fetch, Fetcher, parse_hash
from sampler import Sampler


class Crawler:
    def __init__(self, crawl: seen.Filter, args: argparse.Namespace) -> None:
        self.crawl = crawl
        self.args = args
        self.archive = Archive(args.folder)
        self.node = node.Node(args.settings, args.report)
        self.sampler = Sampler(self.node.session)
        self.fetcher = Fetcher(self.node.session, args.patience)
        self.tasks: dict[str, seen.Task] = {}  # the tasks in hand, by their hashes
        self.forced: set[str] = set()  # those of their hashes that are to be fetched again

    def run(self) -> None:
        """Goes on until SIGINT or SIGTERM. While Redis is away, the calls to `crawl` just wait."""
        ended: list[Fetch] = []
        try:
            for alerts in self.node.ticks("heard", "queued", "refused", "fetched", "failed"):
                ended = self.fetcher.step(alerts)
                while ended:
                    self.finish(ended[-1])
                    ended.pop()
                self.offer(self.sampler.step(alerts))
                self.take()
            self.put_back()
        except OSError:  # The disk has failed, which is not the fault of the tasks.
            self.put_back()
            raise
        except (SystemExit, seen.Error):  # The store is away or lost, but the disk still works.
            for fetch in ended + self.fetcher.step(self.node.session.pop_alerts()):
                if fetch.torrent:
                    self.archive.save(fetch)
            raise

    def offer(self, heard: list[str]) -> None:
        """Queues each hash that is not done yet. Its payload is its line, which may name a peer."""
        self.node.counts["heard"] += len(heard)
        try:
            answers = self.crawl.offer_many([line[:40] for line in heard], payloads=heard)
            self.node.counts["queued"] += sum(answers)
        except seen.FullError as error:  # The fetches go on, and make room.
            if not self.node.counts["refused"]:  # One warning for each line of rates is enough.
                logging.warning("%s", error)
            self.node.counts["refused"] += error.answers.count(None)

    def take(self) -> None:
        """Starts as many fetches as there is room for. No other crawler gets these tasks."""
        room = max(self.args.fetches - len(self.tasks), 0)
        lease = 2 * self.args.patience + 60  # longer than any fetch, so it needs no renewal
        for task in self.crawl.take(room, lease=lease, attempts=self.args.attempts,
                                    backoff=self.args.backoff):
            try:
                infohash = parse_hash(task.item)
            except ValueError as error:
                task.give_up(error)
                continue
            self.tasks[infohash] = task
            if infohash in self.crawl:  # Only a forced offer queues a hash that is done.
                self.forced.add(infohash)
            self.fetcher.start(infohash, task.payload.decode(errors="replace"))

    def finish(self, fetch: Fetch) -> None:
        """Saves the torrent and only then records its hash, so that a crash loses nothing."""
        try:
            failure = fetch.failure or self.save_once(fetch)
        except seen.FullError as error:
            logging.warning("%s", error)
            failure = str(error)
        if failure:
            self.node.counts["failed"] += 1
        for infohash in fetch.wanted:
            task = self.tasks.pop(infohash)
            self.forced.discard(infohash)
            try:
                if failure:
                    task.fail(failure)  # It comes back later, on any host.
                else:
                    task.done()
            except seen.FullError as error:  # The queue records the hash once there is room.
                logging.warning("%s", error)

    def save_once(self, fetch: Fetch) -> str:
        """Saves the torrent unless another crawler has. Returns the reason if it must wait.

        A hybrid torrent has a v1 and a v2 hash, so two crawlers may have a task for it. Only the
        crawler that holds the v1 hash saves it. Any other torrent has just a main hash.
        """
        main_hash, *other_hashes = fetch.hashes
        if main_hash in self.crawl and main_hash not in self.forced:
            return ""
        if main_hash in fetch.wanted:
            self.save(fetch)
            self.crawl.add_many(other_hashes)
            return ""
        with self.crawl.claim(main_hash) as mine:  # The end of the block records the hash.
            if not mine:
                return "another crawler is fetching it by its v1 hash"
            self.save(fetch)
        return ""

    def save(self, fetch: Fetch) -> None:
        self.archive.save(fetch)
        self.node.counts["fetched"] += 1
        attempt = max(self.tasks[infohash].attempt for infohash in fetch.wanted)
        print("fetched", fetch.hashes[0], "at attempt", attempt, flush=True)

    def put_back(self) -> None:
        for task in self.tasks.values():
            task.put_back()
        logging.info("stopped; tasks put back: %d", len(self.tasks))


def open_filter(address: str, folder: Path) -> seen.Filter:
    # In an outage each call waits for up to a week, in tries that are too short to delay a stop.
    open_patiently = functools.partial(seen.open, address, retry_for=7 * 86400, timeout=3)
    try:
        return open_patiently()
    except seen.NotFoundError as error:
        # A missing filter may be a lost one, unless it is a file and nothing was fetched yet.
        if "://" in address or any(folder.glob("*")):
            sys.exit(f"crawler.py: {error}\nTo start a new crawl, run: "
                     "seen create ADDRESS --type infohash --mirrored")
        return open_patiently(create=True, type="infohash", mirrored=True)


def main() -> None:
    parser = node.parser(__doc__)
    parser.add_argument("address", help="the filter that all crawlers share")
    parser.add_argument("folder", type=Path, help="where the .torrent files and torrents.jsonl go")
    node.add_fetch_options(parser)
    parser.add_argument("--attempts", type=int, help="for each hash (default: the queue's policy)")
    parser.add_argument("--backoff", type=float, metavar="SECONDS",
                        help="after a first failure (default: the queue's policy)")
    args = parser.parse_args()
    try:
        with open_filter(args.address, args.folder) as crawl:
            # A crawler hears more than it can fetch, so the coldest entries must make room.
            crawl.set_queue_policy(order="hottest")
            Crawler(crawl, args).run()
    except (seen.Error, OSError) as error:
        sys.exit(f"crawler.py: {error}")
    except KeyboardInterrupt:  # It was still waiting to open the filter.
        sys.exit(130)


if __name__ == "__main__":
    main()
