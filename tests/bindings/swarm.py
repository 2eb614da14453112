"""A private swarm of libtorrent nodes, with two of examples/crawler in it.

    swarm.py ADDRESS FOLDER PYTHON...

It prints what it seeded and what each crawler said, as JSON. It runs only in a network namespace
that has nothing but loopback.
"""
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import libtorrent as lt

import seen

CRAWLER = Path(__file__).parents[2] / "examples" / "crawler" / "crawler.py"
CRAWLERS = [("127.0.0.2", 7002), ("127.0.0.3", 7003)]
SEEDERS = [(f"127.0.0.{host}", 7000 + host) for host in range(4, 8)]
TORRENTS_EACH = 3


def private(node):
    return {
        "listen_interfaces": "%s:%d" % node, "outgoing_interfaces": node[0],
        "dht_bootstrap_nodes": "", "enable_lsd": False, "enable_upnp": False,
        "enable_natpmp": False, "enable_outgoing_utp": False, "enable_incoming_utp": False,
        "dht_restrict_routing_ips": False, "dht_restrict_search_ips": False,
        "dht_ignore_dark_internet": False, "dht_block_ratelimit": 10_000,
        "dht_upload_rate_limit": 10**7}


def seed(session, folder, name):
    (folder / name).write_text(name * 100)
    files = lt.file_storage()
    lt.add_files(files, str(folder / name))
    made = lt.create_torrent(files, 0, lt.create_torrent.v1_only)
    lt.set_piece_hashes(made, str(folder))
    return session.add_torrent({"ti": lt.torrent_info(made.generate()), "save_path": str(folder),
                                "flags": lt.torrent_flags.seed_mode})


def block_peers(session, blocked):
    """Its DHT node goes on, as when a torrent's port is closed."""
    session.apply_settings({"enable_incoming_tcp": not blocked, "enable_outgoing_tcp": False})


def wait_for(what, condition, step=lambda: None):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        step()
        time.sleep(0.3)


def main(address, folder, *python):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    folder = Path(folder)
    # With one fetch at a time, neither crawler can take all that is due before the other looks.
    crawlers = [subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *python, CRAWLER, address, folder / f"crawler{number}",
         "--fetches=1", "--patience=1.5", "--backoff=0.3", "--attempts=20",
         "--settings", json.dumps(private(node))], stdout=subprocess.PIPE, text=True)
        for number, node in enumerate(CRAWLERS)]
    sessions = [lt.session(private(node)) for node in SEEDERS]
    away = sessions[:2]
    torrents = []
    for number, session in enumerate(sessions):
        block_peers(session, session in away)
        torrents += [seed(session, folder, f"{number}-{each}") for each in range(TORRENTS_EACH)]

    def announce():
        for session in sessions:
            for node in CRAWLERS:
                session.add_dht_node(node)
        for torrent in torrents:
            torrent.force_dht_announce()

    with seen.open(address) as crawl:
        def entries():
            queue = crawl.queue_info()
            return queue.waiting + queue.delayed + queue.running

        late = len(away) * TORRENTS_EACH
        wait_for("the first fetches", lambda: (crawl.info().items, entries()) == (
            len(torrents) - late, late) and crawl.queue_info().delayed, announce)
        # They announce no more, so only the queue can bring theirs back.
        for session in away:
            session.apply_settings({"enable_dht": False})
            block_peers(session, False)
        wait_for("the retries", lambda: entries() == 0)
        for _ in range(3):  # heard again, and not fetched again
            announce()
            time.sleep(0.3)
        assert entries() == 0
    for crawler in crawlers:
        assert crawler.poll() is None
        crawler.terminate()
    print(json.dumps({
        "seeded": {str(torrent.info_hash()): torrent.torrent_file().name() for torrent in torrents},
        "said": [crawler.communicate()[0].splitlines() for crawler in crawlers]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
