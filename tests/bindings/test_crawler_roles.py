"""dht-sniffer and fetch-metadata of examples/crawler, in a private swarm."""
import os
import re
import signal

import libtorrent as lt
import pytest
from swarm import KINDS, PIECE, PORT, Swarm, Torrent, create_filter, index, make_torrent, peer

from support import pages
from support.command import entries, hashes, read_until
from support.process import wait_until

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def swarm(tmp_path):
    return Swarm(tmp_path, 3)


def test_the_manuals_pipelines_run(swarm, fleet, command, tmp_path):
    """They run side by side, each with a filter and a folder of its own."""
    policy, offer, work = pages.block("docs/queue.md", "seen queue set").splitlines()
    pipelines = [*pages.block("README.md", "seen create").splitlines()[1:3],
                 pages.block("docs/tutorial.md", "dht-sniffer"), f"{policy}\n{work} &\n{offer}"]
    torrents = [make_torrent(tmp_path / "content", kind, kind) for kind in KINDS]
    swarm.seed(*torrents)
    server, shells = fleet.server(), {}
    for number, code in enumerate(pipelines):
        address = create_filter(command, server, f"crawl{number}")
        code = code.replace("redis://host#crawl", address)
        shells[address] = swarm.start("bash", "-c", f"mkdir {number}; cd {number}; {code}")
    items = [each for torrent in torrents for each in torrent.hashes]
    for number, (address, shell) in enumerate(shells.items()):
        folder = tmp_path / str(number) / "torrents"
        wait_until(lambda: len(list(folder.glob("*.torrent"))) == len(torrents) and command(
            "check", address, input=items, status=None).lines == items, pipelines[number], 90)
        os.killpg(shell.pid, signal.SIGTERM)
        assert b"Traceback" not in shell.communicate(timeout=60)[1]
        assert sorted(line["name"] for line in index(folder)) == sorted(KINDS)


def test_the_tutorials_pipeline_records_no_hash_that_it_failed_to_fetch(swarm, command):
    command("create", "crawl.seen", "--type", "infohash", "--mirrored")
    code = pages.block("docs/tutorial.md", "dht-sniffer").replace("'redis://host#crawl'",
                                                                  "crawl.seen")
    [dead] = hashes(1)
    code = code.replace("dht-sniffer", "cat").replace("metadata", "metadata --patience=0.1")
    assert "no peer found" in swarm.run("bash", "-c", code, input=[dead]).err
    assert command("check", "crawl.seen", input=[dead], status=None).lines == []


def test_the_sniffer_prints_announced_peers_and_ends_with_its_reader(swarm):
    first, second = hashes(2)
    sniffer = swarm.start("dht-sniffer", "--peers", settings={
        "listen_interfaces": f"127.0.0.2:{PORT},[::1]:{PORT}", "dht_read_only": False})
    swarm.call("announce", "0" * 40, "127.0.0.2", "127.0.0.9", 80)
    swarm.call("announce", first, "127.0.0.2", "127.0.0.9", 80)
    assert read_until(sniffer.stdout, "\n") == f"{first} 127.0.0.9:80\n"
    swarm.call("announce", second, "::1", "::1", 81)
    assert read_until(sniffer.stdout, "\n") == f"{second} [::1]:81\n"
    sniffer.stdout.close()
    swarm.call("announce", first, "127.0.0.2", "127.0.0.9", 82)
    assert sniffer.wait(60) == -signal.SIGPIPE and b"Traceback" not in sniffer.stderr.read()


def test_a_job_tells_the_queue_why_it_failed(swarm, command):
    [dead] = hashes(1)
    command("offer", "q.seen", input=[dead, "0" * 40, "\x1b[2J"])
    result = swarm.run("seen", "run", "q.seen", "--queue", "--drain", "-j3", "--attempts=2",
                       "--backoff=1ms", "--", "fetch-metadata", "--patience=0.1", status=3)
    assert "\x1b" not in result.err
    no_hash = "is not the hash of a torrent (exit status 2)"
    assert sorted((each["attempts"], each["reason"]) for each in entries(command, "q.seen")) == [
        (1, f"'{'0' * 40}' {no_hash}"), (1, rf"'\x1b[2J' {no_hash}"),
        (2, f"{dead}: no peer found (exit status 1)")]


def test_a_stopped_fetch_names_what_it_leaves(swarm):
    [dead] = hashes(1)
    fetch = swarm.start("fetch-metadata", "--report=0.1")
    fetch.stdin.write(f"{dead}\nnonsense\n".encode())
    fetch.stdin.flush()
    read_until(fetch.stderr, "'nonsense' is not the hash")
    fetch.terminate()
    assert fetch.wait(60) == 128 + signal.SIGTERM
    assert f"stopped before '{dead}' was fetched" in fetch.stderr.read().decode()


def test_a_bootstrap_node_that_cannot_be_found_is_reported(swarm):
    # The name is malformed, so no name server is asked.
    sniffer = swarm.start("dht-sniffer", settings={"dht_bootstrap_nodes": f"no..name:{PORT}"})
    read_until(sniffer.stderr, "a bootstrap node was not found")


def test_it_does_not_wait_for_the_piece_layers_of_enormous_content(swarm, tmp_path):
    leaf = {b"": {b"length": 65 << 30, b"pieces root": b"x" * 32}}
    torrent = Torrent({b"info": {b"name": b"a", b"piece length": 1 << 24, b"meta version": 2,
                                 b"file tree": {b"a": leaf}}})
    swarm.seed(torrent, announce=False)
    swarm.run("fetch-metadata", "--patience=3600", torrent.hash, peer(0))
    assert (tmp_path / "torrents" / f"{torrent.hash}.info").read_bytes() == torrent.info


def crafted(name, *paths, padding=b""):
    files = [{b"path": path, b"length": 1} for path in paths]
    return Torrent({b"info": {b"name": name, b"piece length": PIECE, b"pieces": b"x" * 20,
                              b"files": files, b"padding": padding}})


def test_odd_and_hostile_torrents(swarm, tmp_path):
    bad_names = [b"\x1b[2J\n\x7f\xc2\x9b\xe2\x80\xae", b"\xff\xfe\xc0\xaf", b"\xed\xa0\x80",
                 b"\xf4\x90\x80\x80", b"..", b"../../up", b"/etc", b"a\0b", "种子".encode() * 99]
    hostile = [crafted(name, [name, name], [b"..", b"..", b"up"]) for name in bad_names]
    leaf = {b"": {b"length": 1, b"pieces root": b"x" * 32}}
    hostile.append(Torrent({b"piece layers": {}, b"info": {  # libtorrent 2.0.8 keeps this ".."
        b"name": b"v2", b"piece length": PIECE, b"meta version": 2,
        b"file tree": {b"\xc0\xae\x86la..": {b"..": leaf}, b"other": leaf}}}))
    chinese = crafted("种子".encode(), ["第一集".encode()])
    many = crafted(b"many", *([b"%0200d" % number] for number in range(6000)))
    no_layers = make_torrent(tmp_path / "content", "no-layers", "hybrid")
    no_layers = Torrent({b"info": no_layers.metainfo[b"info"]})
    small = make_torrent(tmp_path / "content", "small", "v2", [5])
    good = [*hostile, chinese, many, no_layers, small]
    huge = crafted(b"huge", [b"a"], padding=b"x" * (10 << 20))
    swarm.seed(*good, huge, announce=False)
    lines = {each.hash: f"{each.hash} {peer(number % 3)}"
             for number, each in enumerate([*good, huge])}

    folder = tmp_path / "torrents"
    for patience in (2, 10, 30):  # more only on a loaded machine
        result = swarm.run("fetch-metadata", f"--patience={patience}", input=lines.values(),
                           status=1)
        if len(index(folder)) == len(good):
            break
    assert f"{huge.hash}: no peer sent valid metadata" in result.err
    described = {line["hash"]: line for line in index(folder)}
    assert sorted(described) == sorted(each.hash for each in good)
    assert {file.stem for file in folder.rglob("*")} == {*described, "torrents", ".unfinished"}
    for torrent in hostile:
        line = described[torrent.hash]
        assert (folder / f"{torrent.hash}.torrent").read_bytes() == lt.bencode(torrent.metainfo)
        for text in (line["name"], *(file["path"] for file in line["files"])):
            assert text.isprintable() and not re.search(r"^/|(^|/)\.\.(/|$)", text), line
    assert described[chinese.hash]["files"] == [{"path": "种子/第一集", "size": 1}]
    assert described[many.hash]["file_count"] == 6000 > len(described[many.hash]["files"]) > 4000
    assert (folder / f"{no_layers.hash}.info").read_bytes() == no_layers.info
    assert not (folder / f"{no_layers.hash}.torrent").exists()
