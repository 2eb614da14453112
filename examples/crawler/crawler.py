#!/usr/bin/env python3
# libtorrent comes without type hints.
# mypy: disable-error-code="import"
"""A DHT crawler. Run it on any number of hosts, and each torrent is fetched once.

    seen create 'redis://host#crawl' --type infohash --mirrored
    crawler.py 'redis://host#crawl' torrents/
"""
import argparse
import json
import time
from pathlib import Path
from typing import Any

import libtorrent as lt

import seen

parser = argparse.ArgumentParser(description="Fetches the metadata of announced torrents.")
parser.add_argument("address", help="the filter that all crawlers share")
parser.add_argument("folder", type=Path, help="where .torrent files go")
parser.add_argument("--fetches", type=int, default=200, help="how many at once")
parser.add_argument("--patience", type=float, default=45, help="seconds for one fetch")
parser.add_argument("--attempts", type=int, default=5)
parser.add_argument("--backoff", type=float, default=60, help="seconds after a first failure")
parser.add_argument("--settings", type=json.loads, default={}, help="for libtorrent, as JSON")
args = parser.parse_args()

session = lt.session({"alert_mask": lt.alert_category.dht | lt.alert_category.status,
                      "alert_queue_size": 100_000, **args.settings})
fetching: dict[Any, tuple[seen.Task, float]] = {}  # by libtorrent's handle, with a deadline


def start(task: seen.Task) -> None:
    host, _, port = task.payload.decode().rpartition(":")
    wanted = lt.parse_magnet_uri(f"magnet:?xt=urn:btih:{task.item.decode()}")
    wanted.save_path, wanted.flags = str(args.folder), lt.torrent_flags.upload_mode  # no content
    torrent = session.add_torrent(wanted)
    torrent.connect_peer((host, int(port)))
    fetching[torrent] = task, time.monotonic() + args.patience


def finish(torrent: Any) -> None:
    task, _ = fetching.pop(torrent)
    if metadata := torrent.torrent_file():
        file = args.folder / f"{task.item.decode()}.torrent"
        file.write_bytes(b"d4:info" + metadata.info_section() + b"e")
        task.done()  # only now, so that a crash loses nothing
        print("fetched", task.item.decode(), "at attempt", task.attempt, flush=True)
    else:
        task.fail()  # it comes back later, on any host, with another peer if one was heard
    session.remove_torrent(torrent)


args.folder.mkdir(parents=True, exist_ok=True)
with seen.open(args.address) as crawl:
    while True:
        time.sleep(0.25)
        alerts = session.pop_alerts()
        heard = [alert for alert in alerts if isinstance(alert, lt.dht_announce_alert)]
        try:
            crawl.offer_many([str(alert.info_hash) for alert in heard],
                             [f"{alert.ip}:{alert.port}" for alert in heard])
        except seen.FullError as error:
            print(error, flush=True)  # the fetches go on, and make room
        arrived = {each.handle for each in alerts if isinstance(each, lt.metadata_received_alert)}
        for torrent, (_, deadline) in list(fetching.items()):
            if torrent in arrived or time.monotonic() > deadline:
                finish(torrent)
        for task in crawl.take(args.fetches - len(fetching), attempts=args.attempts,
                               backoff=args.backoff, lease=args.patience + 60):
            start(task)
