"""A private swarm of real libtorrent nodes, in a network namespace that has nothing but loopback.

Every libtorrent session runs through `Swarm`, so that none can reach another host.
"""
import contextlib
import hashlib
import json
import os
import random
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import libtorrent as lt

from support.bindings import PYTHON
from support.process import BUILD, ROOT, at_test_end, run, start

PROGRAMS = ROOT / "examples" / "crawler"
PORT = 7000
PIECE = 16384
# By default libtorrent distrusts nodes that share a subnet, or that send much.
PRIVATE = {"dht_restrict_routing_ips": False, "dht_restrict_search_ips": False,
           "dht_ignore_dark_internet": False, "dht_prefer_verified_node_ids": False,
           "dht_block_ratelimit": 100_000, "dht_upload_rate_limit": 10**7,
           "allow_multiple_connections_per_ip": True}
KINDS = {"v1": lt.create_torrent.v1_only, "hybrid": 0, "v2": lt.create_torrent.v2_only}


def node_host(number):
    return f"127.0.1.{number + 1}"


def peer(number):
    return f"{node_host(number)}:{PORT}"


@dataclass
class Torrent:
    """With no `content`, its seeder has only what is in `metainfo`."""

    metainfo: dict
    content: str = ""

    @property
    def info(self):
        return lt.bencode(self.metainfo[b"info"])

    @property
    def hashes(self):
        """As in the DHT, with the v1 hash first."""
        keys = self.metainfo[b"info"]
        return ([hashlib.sha1(self.info).hexdigest()] * (b"pieces" in keys)
                + [hashlib.sha256(self.info).hexdigest()[:40]] * (b"file tree" in keys))

    @property
    def hash(self):
        return self.hashes[0]


def make_torrent(folder, name, kind="v1", sizes=(0, 100, 3 * PIECE + 1)):
    """Its files are named after their sizes. One that is longer than a piece has a piece layer."""
    (folder / name).mkdir(parents=True)
    files = lt.file_storage()
    for size in sizes:
        (folder / name / str(size)).write_bytes(random.Random(name).randbytes(size))
        files.add_file(f"{name}/{size}", size)
    made = lt.create_torrent(files, PIECE, KINDS[kind])
    lt.set_piece_hashes(made, str(folder))
    return Torrent(lt.bdecode(lt.bencode(made.generate())), str(folder))


def index(folder):
    """The lines of torrents.jsonl, which must be ASCII."""
    file = folder / "torrents.jsonl"
    text = file.read_text("ascii") if file.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def kill_group(child):
    if child.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


def create_filter(command, server, name="crawl"):
    """Returns its address. A Unix socket is the one way out of the namespace."""
    address = f"unix://{server.socket}#{name}"
    command("create", address, "--type", "infohash", "--mirrored")
    return address


class Swarm:
    def __init__(self, folder, size):
        self.folder, self.size = folder, size
        self._nodes = start(
            ["unshare", "--net", "--map-root-user", sys.executable, "-B",
             Path(__file__).with_name("swarm_nodes.py"), size],
            env={"PYTHONPATH": str(ROOT / "tests")}, stderr=None, text=True)
        self.call("connect")

    def call(self, *call):
        print(json.dumps(call), file=self._nodes.stdin, flush=True)
        return json.loads(self._nodes.stdout.readline())

    @contextlib.contextmanager
    def frozen(self):
        self._nodes.send_signal(signal.SIGSTOP)
        yield
        self._nodes.send_signal(signal.SIGCONT)

    def seed(self, *torrents, announce=True):
        """The nodes take them in turn, from node 0. It returns once the DHT knows of them all."""
        rows = []
        for number, torrent in enumerate(torrents):
            file = self.folder / f"seeded-{torrent.hash}.torrent"
            file.write_bytes(lt.bencode(torrent.metainfo))
            rows.append([number % self.size, str(file), torrent.content])
        self.call("add", rows, announce)

    def _command(self, argv, host, settings):
        """A read-only node stays out of routing tables, so that nobody announces to it."""
        assert os.readlink(f"/proc/{self._nodes.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        settings = {**PRIVATE, "listen_interfaces": f"{host}:0", "dht_read_only": True,
                    "dht_bootstrap_nodes": peer(0), **settings}
        path = [PROGRAMS, BUILD, Path(sys.executable).parent, os.environ["PATH"]]
        return ["nsenter", f"--target={self._nodes.pid}", "--user", "--net",
                "--preserve-credentials", "setpriv", "--pdeathsig", "KILL", *PYTHON[:-2],
                "PYTHONDONTWRITEBYTECODE=1", f"PATH={':'.join(map(str, path))}",
                f"DHT_SETTINGS={json.dumps(settings)}", *argv]

    def start(self, *argv, host="127.0.0.2", settings={}, **popen):
        """Starts a program in the namespace, with the example's programs and `seen` on its PATH."""
        child = start(self._command(argv, host, settings), cwd=self.folder, start_new_session=True,
                      **popen)
        at_test_end(kill_group, child)
        return child

    def run(self, *argv, host="127.0.0.2", settings={}, **options):
        return run(self._command(argv, host, settings), cwd=self.folder, **options)
