# mypy: disable-error-code="import"
"""Fetches the metadata of many torrents at once (BEP 9), and none of their content.

`Fetcher.start` adds a torrent to libtorrent by its hash, and `Fetcher.step` removes it when its
metadata has come. That is all for a v1 torrent. The .torrent file of a v2 or hybrid torrent also
needs piece layers, which are not in the metadata (BEP 52), so it is added a second time for those.
"""
import ipaddress
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import libtorrent as lt

# With disable_dht, libtorrent does not announce us as a peer. With share_mode, it does not tell
# seeds that we want no pieces, at which they would hang up before they have sent the piece layers.
FLAGS = (lt.torrent_flags.upload_mode | lt.torrent_flags.default_dont_download
         | lt.torrent_flags.no_verify_files | lt.torrent_flags.disable_dht
         | lt.torrent_flags.share_mode)
PEER_FLAGS, PEER_HAS_V2 = 0x0d, 0x80  # libtorrent's default, and pex_lt_v2; Python lacks the names
MOST_PEERS = 100
# To get piece layers, libtorrent takes memory and time in proportion to the size of the content,
# and a stranger's torrent can claim any size.
MOST_BYTES_FOR_LAYERS = 64 << 30


@dataclass(eq=False)
class Fetch:
    """One torrent. When it has ended it has a `failure`, or else `info` and usually `torrent`."""

    wanted: set[str]  # the hashes that were asked for: one, or both of a hybrid
    peers: list[tuple[str, int]]
    info: Any = None  # libtorrent's torrent_info, once the metadata has come
    hashes: list[str] = field(default_factory=list)  # those of `info`, with the v1 hash first
    torrent: bytes = b""  # the .torrent file, once it is complete
    failure: str = ""
    handle: Any = None  # set while the torrent is in libtorrent
    deadline: float = 0
    next_peer_lookup: float = 0
    next_layer_check: float = 0

    def add_peers(self, peers: list[tuple[str, int]]) -> None:
        for ip, port in peers:
            if port and (ip, port) not in self.peers and len(self.peers) < MOST_PEERS:
                self.peers.append((ip, port))
                self.connect((ip, port))

    def connect(self, peer: tuple[str, int]) -> None:
        # Peers send piece layers only if the connection was made with the v2 hash.
        self.handle.connect_peer(peer, 0, PEER_FLAGS | (PEER_HAS_V2 if self.info else 0))


class Fetcher:
    def __init__(self, session: Any, patience: float) -> None:
        self._session = session
        self._patience = patience
        self._fetches: dict[str, Fetch] = {}  # by each of their known hashes
        self._clock = 0.0
        self._stepped_at = time.monotonic()

    def start(self, infohash: str, peer: str) -> None:
        """`peer` is any text. If it does not end in an ip:port, peers are looked up at once."""
        if infohash in self._fetches:
            self._fetches[infohash].wanted.add(infohash)
            return
        fetch = self._fetches[infohash] = Fetch({infohash}, parse_peer(peer))
        self._add(fetch, lt.parse_magnet_uri(f"magnet:?xt=urn:btih:{infohash}"))

    def step(self, alerts: list[Any]) -> list[Fetch]:
        """Returns the fetches that have ended."""
        # A long pause between two steps, as in an outage of Redis, uses up no fetch's patience.
        now = time.monotonic()
        self._clock += min(now - self._stepped_at, 1)
        self._stepped_at = now

        for alert in alerts:
            self._handle(alert)
        for fetch in set(self._fetches.values()):
            if fetch.handle and not fetch.info and (info := fetch.handle.torrent_file()):
                self._take_metadata(info, fetch)

        ended = set()
        for fetch in set(self._fetches.values()):
            if fetch.handle and not fetch.torrent and self._clock <= fetch.deadline:
                self._ask_again(fetch)
                continue
            if not fetch.info:
                fetch.failure = "no peer sent valid metadata" if fetch.peers else "no peer found"
            ended.add(fetch)
        self._remove(ended)
        return list(ended)

    def _add(self, fetch: Fetch, params: Any) -> None:
        params.save_path = os.devnull  # No file can be made below it, whatever the torrent's paths.
        params.flags = FLAGS
        params.max_connections = 8
        fetch.handle = self._session.add_torrent(params)
        for peer in fetch.peers:
            fetch.connect(peer)
        fetch.deadline = self._clock + self._patience
        fetch.next_peer_lookup = self._clock + (self._patience / 3 if fetch.peers else 0)

    def _remove(self, fetches: set[Fetch]) -> None:
        for handle in {fetch.handle for fetch in fetches if fetch.handle}:
            self._session.remove_torrent(handle)
        for fetch in fetches:
            fetch.handle = None
            for infohash in {*fetch.wanted, *fetch.hashes}:
                del self._fetches[infohash]

    def _handle(self, alert: Any) -> None:
        if isinstance(alert, lt.dht_get_peers_reply_alert):
            fetch = self._fetches.get(str(alert.info_hash))
            if fetch and fetch.handle:
                fetch.add_peers(alert.peers())
        elif isinstance(alert, lt.torrent_conflict_alert):  # two fetches are of one hybrid
            self._take_metadata(alert.metadata)
        elif isinstance(alert, lt.save_resume_data_alert):
            for infohash in hashes_of(alert.params.info_hashes)[:1]:
                if (fetch := self._fetches.get(infohash)) and fetch.info:
                    fetch.torrent = fetch.torrent or with_piece_layers(alert.params)

    def _take_metadata(self, info: Any, *sources: Fetch) -> None:
        """Replaces the fetches of this torrent with one that lacks at most the piece layers."""
        hashes = hashes_of(info.info_hashes())
        old = {*sources, *(self._fetches[each] for each in hashes if each in self._fetches)}
        if not old:
            return
        self._remove(old)
        fetch = Fetch(set(), [], info, hashes)
        for replaced in old:
            fetch.wanted |= replaced.wanted
            fetch.peers += replaced.peers
        for infohash in [*hashes, *fetch.wanted]:
            self._fetches[infohash] = fetch

        if not info.info_hashes().has_v2():
            fetch.torrent = b"d4:info" + info.info_section() + b"e"
        elif info.total_size() <= MOST_BYTES_FOR_LAYERS:
            params = lt.add_torrent_params()
            params.ti = lt.torrent_info(info)
            with suppress(RuntimeError):  # If libtorrent refuses it, it ends with no piece layers.
                self._add(fetch, params)

    def _ask_again(self, fetch: Fetch) -> None:
        """Asks for peers and piece layers when it is time to. The answers come to `_handle`."""
        if fetch.info and self._clock >= fetch.next_layer_check:
            # Python can get at the piece layers only through the resume data.
            fetch.handle.save_resume_data(lt.torrent_handle.save_info_dict)
            fetch.next_layer_check = self._clock + 0.5
        if self._clock >= fetch.next_peer_lookup and self._session.is_dht_running():
            for infohash in fetch.hashes or fetch.wanted:
                self._session.dht_get_peers(lt.sha1_hash(bytes.fromhex(infohash)))
            fetch.next_peer_lookup = self._clock + self._patience / 3


def with_piece_layers(params: Any) -> bytes:
    """Returns the whole .torrent file, or nothing while a piece layer is missing."""
    try:
        layers = lt.write_torrent_file(params).get(b"piece layers", {})
        torrent: bytes = (b"d4:info" + params.ti.info_section() + b"12:piece layers"
                          + lt.bencode(layers) + b"e")
        lt.load_torrent_buffer(torrent)  # this checks each layer against its file's root
        return torrent
    except RuntimeError:
        return b""


def parse_hash(given: str | bytes) -> str:
    """Returns the 40 hex digits of a hash in hex, base32, a magnet link, or 20 raw bytes."""
    if isinstance(given, str):
        text = given
    else:
        text = given.hex() if len(given) == 20 else given.decode(errors="replace")
    if re.fullmatch(r"[0-9a-fA-F]{64}", text):
        text = text[:40]  # the DHT knows a v2 torrent by the start of its hash
    try:
        link = text if text.startswith("magnet:") else f"magnet:?xt=urn:btih:{text}"
        return hashes_of(lt.parse_magnet_uri(link).info_hashes)[0]
    except (RuntimeError, IndexError, TypeError, UnicodeError):
        raise ValueError(f"{text[:80]!a} is not the hash of a torrent") from None


def parse_peer(text: str) -> list[tuple[str, int]]:
    """Returns the `ip:port` at the end of the text, or nothing if it has no usable one."""
    if found := re.search(r"(?:^|\s)\[?([0-9a-fA-F:.]+)\]?:([0-9]{1,5})$", text[-60:]):
        try:
            ip, port = ipaddress.ip_address(found[1]), int(found[2])
        except ValueError:
            return []
        if 0 < port < 65536 and not ip.is_unspecified and not ip.is_multicast:
            return [(str(ip), port)]
    return []


def hashes_of(both: Any) -> list[str]:
    """A hybrid torrent has two hashes in the DHT. It goes by the first, which is its v1 hash."""
    return [str(each)[:40] for each in (both.v1, both.v2) if not each.is_all_zeros()]
