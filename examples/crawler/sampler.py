# mypy: disable-error-code="import"
"""Finds infohashes, by asking one node of the DHT after another for a sample of its own (BEP 51).

Each request has a random target, and the reply names the nodes nearest to that, which are asked in
their turn. So the walk spreads over the whole keyspace.
"""
import os
import time
from collections import deque
from typing import Any

import libtorrent as lt

REQUESTS_PER_TICK = 2  # 20 a second, which bring up to some 400 hashes
SHORTEST_INTERVAL = 60
LONGEST_INTERVAL = 6 * 3600  # BEP 51 allows none longer

Endpoint = tuple[str, int]


class Sampler:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._to_ask: deque[Endpoint] = deque(maxlen=10_000)
        # When each node may be asked again. It holds at most six hours of requests, or 432,000.
        self._resting: dict[Endpoint, float] = {}
        self._next_lookup = self._next_pruning = 0.0

    def step(self, alerts: list[Any]) -> list[str]:
        """Returns "HASH" for each sample, and "HASH ip:port" for each announce to this node."""
        now = time.monotonic()
        heard = []
        for alert in alerts:
            if isinstance(alert, lt.dht_sample_infohashes_alert):
                interval = max(alert.interval.total_seconds(), SHORTEST_INTERVAL)
                self._resting[alert.endpoint] = now + interval
                self._to_ask.extend(node["endpoint"] for node in alert.nodes)
                heard += [str(sample) for sample in alert.samples]
            elif isinstance(alert, lt.dht_outgoing_get_peers_alert):  # A lookup passes a node.
                self._to_ask.append(alert.endpoint)
            elif isinstance(alert, lt.dht_announce_alert):
                host = f"[{alert.ip}]" if ":" in alert.ip else alert.ip
                heard.append(f"{alert.info_hash} {host}:{alert.port}")
        self._ask(now)
        if now >= self._next_pruning:
            self._resting = {node: until for node, until in self._resting.items() if until > now}
            self._next_pruning = now + 600
        return [line for line in heard if not line.startswith("0" * 40)]  # no torrent has that hash

    def _ask(self, now: float) -> None:
        asked = 0
        while self._to_ask and asked < REQUESTS_PER_TICK:
            node = self._to_ask.pop()  # the newest is the likeliest to be there
            _, port = node
            if port and self._resting.get(node, 0) <= now:
                self._resting[node] = now + LONGEST_INTERVAL  # unless its reply names a shorter one
                self._session.dht_sample_infohashes(node, lt.sha1_hash(os.urandom(20)))
                asked += 1
        if not self._to_ask and now >= self._next_lookup:
            # The walk starts, or starts again, from the nodes that a random lookup passes.
            self._session.dht_get_peers(lt.sha1_hash(os.urandom(20)))
            self._next_lookup = now + 1
