"""The libtorrent nodes of a private swarm, which swarm.py starts in a network namespace.

    swarm_nodes.py COUNT

Each line of input is a call of a method of Nodes, as JSON, and each line of output is its result.
"""
import collections
import json
import re
import select
import socket
import subprocess
import sys
import time

import libtorrent as lt
from swarm import PORT, PRIVATE, node_host

FLAGS = lt.torrent_flags
ALERTS = lt.alert_category.dht | lt.alert_category.dht_log | lt.alert_category.peer_log
SENDS_METADATA = "==> UT_METADATA [ type: 1 (data) piece: 0"


class Nodes:
    def __init__(self, count):
        self.hosts = [node_host(number) for number in range(count)]
        self.sessions = [lt.session({
            **PRIVATE, "listen_interfaces": f"{host}:{PORT},[::1]:{PORT + 1 + number}",
            "dht_bootstrap_nodes": "", "enable_upnp": False, "enable_natpmp": False,
            "enable_lsd": False, "enable_outgoing_tcp": False, "enable_outgoing_utp": False,
            "aio_threads": 1, "alert_queue_size": 100_000,
            "alert_mask": ALERTS})
            for number, host in enumerate(self.hosts)]
        self.stored = collections.defaultdict(set)  # the nodes that know a peer of each hash
        self.queries = collections.Counter()  # those between a node and anything else
        self.sent = collections.Counter()  # how often each torrent's metadata was sent

    def listen(self):
        for host, session in zip(self.hosts, self.sessions):
            for alert in session.pop_alerts():
                if isinstance(alert, lt.dht_announce_alert):
                    self.stored[str(alert.info_hash)].add(host)
                elif isinstance(alert, lt.dht_pkt_alert):
                    packet = lt.bdecode(alert.pkt_buf) or {}
                    if packet.get(b"y") == b"q":
                        self.note_query(host, packet[b"q"].decode(), alert.message())
                elif isinstance(alert, lt.peer_log_alert) and SENDS_METADATA in alert.message():
                    both = alert.handle.info_hashes()
                    self.sent[str(both.v1 if both.has_v1() else both.v2)[:40]] += 1

    def note_query(self, host, query, message):
        arrow, other = re.match(r"(==>|<==) \[(.*?):\d+\]", message).groups()
        if other not in self.hosts:
            self.queries[(query, host, other) if arrow == "==>" else (query, other, host)] += 1

    def repeat_until(self, condition, step):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            step()
            time.sleep(0.15)
            self.listen()

    def connect(self):
        """Returns once each node knows enough of the others."""
        def known(session):
            return len(session.save_state().get(b"dht state", {}).get(b"nodes", []))

        def introduce():
            for session in self.sessions:
                for host in self.hosts:
                    session.add_dht_node((host, PORT))

        self.repeat_until(lambda: min(map(known, self.sessions)) >= min(8, len(self.hosts) - 1),
                          introduce)

    def add(self, torrents, announce):
        """Each is a node's number, a .torrent file, and the folder of its content if it has any."""
        handles = {}
        for number, file, content in torrents:
            params = lt.add_torrent_params()
            params.ti = lt.torrent_info(file, {"max_buffer_size": 20 << 20})
            if content:
                params = lt.load_torrent_file(file)  # with its piece layers
            params.save_path = content or "/dev/null"
            params.flags = FLAGS.seed_mode if content else (
                FLAGS.upload_mode | FLAGS.default_dont_download | FLAGS.no_verify_files)
            params.flags |= 0 if announce else FLAGS.disable_dht
            handle = self.sessions[number].add_torrent(params)
            for each in (handle.info_hashes().v1, handle.info_hashes().v2):
                if announce and not each.is_all_zeros():
                    handles[str(each)[:40]] = handle

        def unannounced():
            enough = min(6, len(self.hosts) - 1)
            return {handle for each, handle in handles.items() if len(self.stored[each]) < enough}

        self.repeat_until(lambda: not unannounced(),
                          lambda: [handle.force_dht_announce() for handle in unannounced()])

    def announce(self, infohash, host, from_host, port):
        """Announces a peer to one node, by hand, since libtorrent refuses an all-zero hash."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as client:
            client.bind((from_host, 0))
            client.settimeout(1)

            def ask(query, **arguments):
                while True:
                    client.sendto(lt.bencode({"y": "q", "t": "aa", "q": query, "ro": 1, "a": {
                        "id": b"x" * 20, "info_hash": bytes.fromhex(infohash), **arguments}}),
                        (host, PORT))
                    try:
                        return lt.bdecode(client.recv(2000))[b"r"]
                    except TimeoutError:
                        pass

            ask("announce_peer", token=ask("get_peers")[b"token"], port=port)

    def metadata_sent(self):
        self.listen()
        return self.sent

    def traffic(self):
        """Lists [query, sender, receiver, count]."""
        self.listen()
        return [[*key, count] for key, count in self.queries.items()]


def main(count):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    nodes = Nodes(int(count))
    while True:
        while not select.select([sys.stdin], [], [], 0.1)[0]:
            nodes.listen()
        method, *arguments = json.loads(sys.stdin.readline())
        print(json.dumps(getattr(nodes, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
