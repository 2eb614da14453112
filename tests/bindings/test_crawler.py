"""examples/crawler/crawler.py and examples/java, in a private swarm."""
import base64
import json
import os
import re
import signal

import libtorrent as lt
import pytest
from swarm import KINDS, PORT, PROGRAMS, Swarm, create_filter, index, make_torrent, peer

import seen
from support import pages
from support.bindings import JAR, java
from support.command import hashes, info, queued, read_until
from support.process import wait_until

pytestmark = pytest.mark.unsanitized
CRAWLER = ["crawler.py", "--patience=30", "--backoff=0.1", "--attempts=1000", "--report=0.1"]


@pytest.fixture
def swarm(tmp_path):
    return Swarm(tmp_path, 3)


@pytest.fixture
def redis(fleet):
    return fleet.server("appendonly yes")


@pytest.fixture
def address(command, redis):
    return create_filter(command, redis)


@pytest.fixture
def crawl(address):
    with seen.open(address) as opened:
        yield opened


@pytest.fixture
def content(tmp_path):
    return tmp_path / "content"


def stop(child, by=signal.SIGTERM, status=0):
    child.send_signal(by)
    out, err = child.communicate(timeout=60)
    assert child.returncode == status, err
    return out.decode(), err.decode()


def wait_for_record(crawl, torrents):
    items = [each for torrent in torrents for each in torrent.hashes]
    wait_until(lambda: all(crawl.contains_many(items)), "the torrents", 90)


def saved(folder):
    return sorted(line["hash"] for line in index(folder))


def test_two_crawlers_find_and_fetch_each_torrent_once(tmp_path, content, address, crawl):
    torrents = [make_torrent(content, f"{kind}-{number}", kind)
                for kind in KINDS for number in range(10)]
    swarm, hosts = Swarm(tmp_path, 20), ["127.0.0.2", "127.0.0.3"]
    swarm.seed(*torrents)
    crawlers = []
    for host in hosts:  # neither gets a head start
        crawlers.append(swarm.start(*CRAWLER, "--fetches=15", address, host, host=host))
        read_until(crawlers[-1].stderr, "a second:")
        crawlers[-1].send_signal(signal.SIGSTOP)
    for crawler in crawlers:
        crawler.send_signal(signal.SIGCONT)
    wait_for_record(crawl, torrents)
    wait_until(lambda: not (queue := crawl.queue_info()).waiting + queue.delayed + queue.running)
    said = [stop(crawler)[0].splitlines() for crawler in crawlers]

    by_hash = {torrent.hash: torrent for torrent in torrents}
    assert all(said), "one crawler did all the work"
    assert sorted(line.split()[1] for lines in said for line in lines) == sorted(by_hash)
    assert sorted(each for host in hosts for each in saved(tmp_path / host)) == sorted(by_hash)
    for folder in (tmp_path / host for host in hosts):
        assert {file.name for file in folder.rglob("*")} == {
            ".unfinished", "torrents.jsonl", *(f"{each}.torrent" for each in saved(folder))}
        for line in index(folder):
            torrent, name = by_hash[line["hash"]], line["name"]
            assert lt.bdecode((folder / f"{torrent.hash}.torrent").read_bytes()) == {
                key: value for key, value in torrent.metainfo.items() if key != b"creation date"}
            assert name.encode() == torrent.metainfo[b"info"][b"name"]
            assert (line["v2_hash"] or torrent.hash)[:40] == torrent.hashes[-1]
            assert (line["size"], line["file_count"], line["files"]) == (49253, 3, [
                {"path": f"{name}/{size}", "size": size} for size in (0, 100, 49153)])
    assert crawl.queue_policy().order == "hottest"

    # A second download would not be saved, so only the seeders can tell of one. Two crawlers may
    # start on a hybrid at once, by its two hashes. The task of the v2 hash then fails, and returns.
    sent = swarm.call("metadata_sent")
    assert {sent[torrent.hash] for torrent in torrents if len(torrent.hashes) == 1} == {1}
    assert sum(sent.values()) <= (sum(len(torrent.hashes) for torrent in torrents)
                                  + crawl.queue_info().failed)

    # Nobody announced to the crawlers, nor did they announce. Each node's interval is six hours.
    traffic = swarm.call("traffic")
    assert [row for row in traffic if row[0] == "announce_peer"] == []
    assert {(sender, count) for query, sender, _, count in traffic
            if query == "sample_infohashes"} == {(host, 1) for host in hosts}


def test_it_fetches_what_is_announced_and_outlives_bad_entries(swarm, content, address, crawl):
    no_addresses = ["", "nonsense", "host:80", "1.2.3:80", "127.0.0.1:0", "127.0.0.1:65536",
                    "[::1%x]:80", "127.0.0.1:٨٠", b"\xff\0:1"]
    looked_up = [make_torrent(content, f"looked-up-{n}") for n in range(len(no_addresses))]
    announced, by_ipv6, raw, base32 = unlisted = [make_torrent(content, name) for name in "abcd"]
    swarm.seed(*looked_up)
    swarm.seed(*unlisted, announce=False)
    crawl.offer_many([torrent.hash for torrent in looked_up], no_addresses)
    crawl.offer_many(
        ["0" * 40, by_ipv6.hash, bytes.fromhex(raw.hash),
         base64.b32encode(bytes.fromhex(base32.hash))],
        [peer(0), f"[::1]:{PORT + 2}", peer(2), f"{base32.hash} {peer(0)}"])
    crawler = swarm.start(*CRAWLER, address, "out", settings={
        "listen_interfaces": f"127.0.0.2:{PORT},[::1]:{PORT}", "dht_read_only": False})
    for infohash in ("0" * 40, announced.hash):
        swarm.call("announce", infohash, "127.0.0.2", "127.0.1.1", PORT)
    wait_for_record(crawl, looked_up + unlisted)
    stop(crawler)
    assert saved(swarm.folder / "out") == sorted(each.hash for each in looked_up + unlisted)
    [zero] = crawl.list_entries(["0" * 40])
    assert (zero.state, zero.sightings) == ("given_up", 1)
    assert "is not the hash of a torrent" in zero.reason


def test_a_hybrid_is_saved_once_by_whichever_hash_it_comes(swarm, content, address, crawl):
    held, both, by_v1 = torrents = [make_torrent(content, name, "hybrid") for name in "abc"]
    torrents.append(by_v2 := make_torrent(content, "d", "hybrid"))
    swarm.seed(*torrents, announce=False)
    crawl.offer(held.hash, peer(0))
    [elsewhere] = crawl.take()
    crawl.offer_many([held.hashes[1], *both.hashes, by_v1.hash, by_v2.hashes[1]],
                     map(peer, [0, 1, 1, 2, 0]))
    crawler = swarm.start(*CRAWLER, address, "out")
    wait_for_record(crawl, torrents[1:])
    wait_until(lambda: "by its v1 hash" in crawl.list_entries(held.hashes[1:])[0].reason)
    elsewhere.done()
    wait_for_record(crawl, [held])
    expected = sorted(torrent.hash for torrent in torrents[1:])
    assert sorted(line.split()[1] for line in stop(crawler)[0].splitlines()) == expected
    assert saved(swarm.folder / "out") == expected


def test_a_forced_offer_fetches_a_torrent_again(swarm, content, address, crawl):
    swarm.seed(torrent := make_torrent(content, "a"), announce=False)
    crawl.add(torrent.hash)
    crawl.offer(torrent.hash, peer(0), force=True)
    crawler = swarm.start(*CRAWLER, address, "out")
    wait_until(lambda: not crawl.list_entries())
    stop(crawler)
    assert saved(swarm.folder / "out") == [torrent.hash]


def test_it_carries_on_while_redis_is_full(swarm, content, redis, address, crawl):
    by_v1, by_v2 = torrents = [make_torrent(content, name, "hybrid") for name in "ab"]
    swarm.seed(*torrents)
    crawl.set_queue_policy(order="hottest")
    crawl.offer_many([by_v1.hash, by_v2.hashes[1]], [peer(0), peer(1)])
    with swarm.frozen():
        crawler = swarm.start(*CRAWLER, address, "out")
        wait_until(lambda: crawl.queue_info().running == 2)
        redis.call("CONFIG", "SET", "maxmemory", 1)
    wait_until(lambda: by_v1.hash in saved(swarm.folder / "out") and crawl.queue_info().failed)
    redis.call("CONFIG", "SET", "maxmemory", 0)
    wait_for_record(crawl, torrents)
    assert "maxmemory" in stop(crawler)[1]
    assert saved(swarm.folder / "out") == sorted(torrent.hash for torrent in torrents)


@pytest.mark.parametrize("ending", ["the store comes back", "the crawler is stopped"])
def test_what_arrives_in_an_outage_is_kept(swarm, content, redis, address, command, ending):
    swarm.seed(torrent := make_torrent(content, "notes", sizes=[100]), announce=False)
    command("offer", address, "--field=1", "--delimiter= ", input=[f"{torrent.hash} {peer(0)}"])
    with swarm.frozen():
        crawler = swarm.start(*CRAWLER, address, "out", settings={
            "enable_outgoing_utp": False, "handshake_timeout": 60})
        wait_until(lambda: queued(command, address)[2])
        read_until(crawler.stderr, "a second:")
        redis.kill()
    if ending == "the store comes back":
        read_until(crawler.stderr, "waiting up to 604800 s")
        redis.start()
        assert read_until(crawler.stdout, "\n") == f"fetched {torrent.hash} at attempt 1\n"
        stop(crawler)
        command("check", address, input=[torrent.hash])
    else:
        assert "could not stop cleanly" in stop(crawler, status=1)[1]
    assert (swarm.folder / "out/torrents.jsonl").read_text() == pages.block(
        "docs/tutorial.md", '{"hash"')


@pytest.mark.parametrize("by", [signal.SIGINT, signal.SIGTERM])
def test_it_makes_a_new_file_and_puts_its_tasks_back_at_a_signal(swarm, command, by):
    crawler = swarm.start(*CRAWLER, "crawl.seen", "out")
    shown = pages.block("docs/tutorial.md", "crawler.py: a second")
    assert read_until(crawler.stderr, "\n") == re.sub(r"\d+\.\d", "0.0", shown)
    made = info(command, "crawl.seen")
    assert (made["mirrored"], made["type"]) == (True, "infohash")
    command("offer", "crawl.seen", input=hashes(3))
    wait_until(lambda: queued(command, "crawl.seen") == (0, 0, 3, 0))
    assert "tasks put back: 3" in stop(crawler, by)[1]
    with seen.open(swarm.folder / "crawl.seen") as crawl:
        assert [(each.state, each.attempts) for each in crawl.list_entries()] == [
            ("waiting", 0)] * 3


def test_a_missing_filter_is_an_error(swarm, redis):
    (swarm.folder / "used").mkdir()
    (swarm.folder / "used" / "old.torrent").touch()
    for arguments in [(f"unix://{redis.socket}#crawl", "new"), ("crawl.seen", "used")]:
        assert "seen create" in swarm.run(*CRAWLER, *arguments, status=1).err
    assert not redis.call("KEYS", "*") and not (swarm.folder / "crawl.seen").exists()


def test_a_full_disk_records_nothing(swarm, content, address, crawl):
    swarm.seed(torrent := make_torrent(content, "a"), announce=False)
    crawl.offer(torrent.hash, peer(0))
    # The disk has one page, which the .torrent file takes, so its line does not fit.
    result = swarm.run("unshare", "--mount", "sh", "-c", """
        mkdir out && mount -t tmpfs -o size=4k none out && { "$@"; echo $?; find out -type f; }
        """, "sh", *CRAWLER, address, "out")
    assert result.lines == ["1", "out/torrents.jsonl"] and "No space left" in result.err
    assert torrent.hash not in crawl
    assert [(each.state, each.attempts) for each in crawl.list_entries()] == [("waiting", 0)]


def test_it_opens_no_port_on_the_router(swarm):
    settings = json.loads(swarm.run("env", f"PYTHONPATH={PROGRAMS}", "python3", "-c", """if 1:
        import json, node
        session = node.Node(node.parser("").parse_args().settings, 1).session
        print(json.dumps(session.get_settings()))""").out)
    assert not any(settings[f"enable_{each}"] for each in ("upnp", "natpmp", "lsd"))


def test_the_java_crawler(swarm, content, redis, address, crawl, classes):
    torrents = [make_torrent(content, kind, kind) for kind in KINDS]
    swarm.seed(*torrents)
    [dead] = hashes(1)
    crawl.offer_many(["0" * 40, dead], ["", b"\0"])
    crawler = swarm.start(*java(), "-Dreport=1", "-cp", f"{JAR}:{classes}", "Crawler", address,
                          "out", 6)
    wait_for_record(crawl, torrents)
    wait_until(lambda: "not the hash of a torrent" in crawl.list_entries(["0" * 40])[0].reason)

    redis.restart()
    swarm.seed(late := make_torrent(content, "late", "hybrid"), announce=False)
    crawl.offer(late.hashes[1], peer(0))
    wait_for_record(crawl, [late])
    read_until(crawler.stderr, "Crawler: a second: ")

    os.killpg(crawler.pid, signal.SIGINT)  # as Ctrl-C does
    assert "Crawler: stopped" in crawler.communicate(timeout=60)[1].decode()
    assert saved(swarm.folder / "out") == sorted(each.hash for each in [*torrents, late])
    assert crawl.queue_info().running == 0 and dead not in crawl
    assert crawl.queue_policy().order == "hottest"
