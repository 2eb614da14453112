# libtorrent comes without type hints.
# mypy: disable-error-code="import"
"""What the three programs share: a node of the DHT, and a loop that reports rates and can stop."""
import argparse
import json
import logging
import os
import signal
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import libtorrent as lt

SETTINGS = {
    "alert_mask": (lt.alert_category.dht | lt.alert_category.dht_operation
                   | lt.alert_category.error),
    "alert_queue_size": 100_000,
    "dht_bootstrap_nodes":
        "dht.libtorrent.org:25401,dht.transmissionbt.com:6881,router.bittorrent.com:6881",
    # A crawler has nothing to share, so it opens no port on the router and lets no peer in.
    "enable_upnp": False, "enable_natpmp": False, "enable_lsd": False,
    "enable_incoming_tcp": False, "enable_incoming_utp": False,
    "close_redundant_connections": False,  # a peer is of use although we want none of its pieces
    "connections_limit": 800, "connection_speed": 200, "dht_upload_rate_limit": 200_000,
    "max_metadata_size": 10 << 20,
}
TICK = 0.1  # all times are in seconds
STOP_TIMEOUT = 5


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description,
                                   formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("--settings", type=settings, default=os.environ.get("DHT_SETTINGS", "{}"),
                      help="for libtorrent, as JSON (default: $DHT_SETTINGS)")
    made.add_argument("--report", type=positive, default=10, metavar="SECONDS",
                      help="how often to print the rates (default: 10)")
    logging.basicConfig(format=f"{made.prog}: %(message)s", level=logging.INFO)
    return made


def add_fetch_options(made: argparse.ArgumentParser) -> None:
    made.add_argument("--fetches", type=int, default=200, help="how many at once (default: 200)")
    made.add_argument("--patience", type=positive, default=45, metavar="SECONDS",
                      help="for a torrent's metadata, and again for its piece layers (default: 45)")


def settings(text: str) -> dict[str, Any]:
    given = dict(json.loads(text))
    if unknown := given.keys() - lt.default_settings().keys():
        raise argparse.ArgumentTypeError(f"libtorrent has no setting {unknown.pop()!r}")
    return given


def positive(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise ValueError(text)
    return float(text)


class Node:
    def __init__(self, chosen: dict[str, Any], report: float) -> None:
        self.session = lt.session({**SETTINGS, **chosen})
        self.counts: Counter[str] = Counter()
        self.stopped_by = 0  # a signal
        self._report = report

    def ticks(self, *rates: str) -> Iterator[list[Any]]:
        """Yields libtorrent's alerts ten times a second, until SIGINT or SIGTERM.

        It prints how fast each of the `counts` that `rates` names is rising.
        """
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGALRM, self._give_up)
        since = time.monotonic()
        while not self.stopped_by:
            time.sleep(TICK)
            alerts = self.session.pop_alerts()
            for alert in alerts:
                if isinstance(alert, lt.listen_failed_alert):
                    logging.warning("%s", alert.message())
                elif alert.what() == "dht_error" and "hostname_lookup" in alert.message():
                    logging.warning("a bootstrap node was not found: %s", alert.message())
            yield alerts
            if (elapsed := time.monotonic() - since) >= self._report:
                shown = [f"{self.counts[name] / elapsed:.1f} {name}" for name in rates]
                logging.info("a second: %s", ", ".join(shown))
                self.counts.clear()
                since += elapsed

    def _stop(self, number: int, _: object) -> None:
        if not self.stopped_by:
            self.stopped_by = number
            signal.alarm(STOP_TIMEOUT)  # the program may be waiting for Redis, or for a pipe

    def _give_up(self, *_: object) -> None:
        raise SystemExit(f"could not stop cleanly within {STOP_TIMEOUT} s")
