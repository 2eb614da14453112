"""add --from, and the migration page's line for a MySQL table."""
import getpass
import os
import re
import shutil

import pytest

from support.command import EXACT, hashes, info
from support.process import BUILD, ROOT, run
from support.servers import Daemon

ITEMS = hashes(12000)
FILL = {"hash": lambda client, key, items: client.hset(
            key, mapping=dict.fromkeys(items, "a value")),
        "set": lambda client, key, items: client.sadd(key, *items),
        "zset": lambda client, key, items: client.zadd(
            key, dict.fromkeys(items, 1))}


@pytest.fixture
def source(place, name):
    """Fills a key, and returns its URL."""
    key = f"old:{name}"
    client = place.owner(key).client

    def fill(kind, items):
        FILL[kind](client, key, items)
        return place.url(key)
    yield fill
    client.delete(key)


@pytest.mark.parametrize("store", ["redis", "cluster"])
@pytest.mark.parametrize("kind", FILL)
def test_import(seen, address, source, kind):
    origin = source(kind, ITEMS)
    for target in ("f", address):
        error = seen("add", target, "--from", origin, "--create", *EXACT,
                     "--stats").err
        assert "12,000 new" in error
        assert seen("check", target,
                    input=ITEMS + ["a value", "1"]).lines == ITEMS


@pytest.mark.parametrize("store", ["redis"])
def test_a_large_key_goes_in_several_batches(seen, address, source):
    items = hashes(30000)
    seen("add", address, "--from", source("set", items), "--create", *EXACT,
         "--memory", "73MiB")
    assert seen("check", address, input=items).lines == items


@pytest.mark.parametrize("store", ["redis"])
def test_members_are_taken_byte_for_byte(seen, source):
    members = [b"a\nb", b" c\r", b"\xff", b""]
    seen("add", "f", "--from", source("set", members))
    data = b"".join(member + b"\0" for member in members)
    assert seen("check", "-0", "f", input=data + b"a\0c\0").stdout == data


@pytest.mark.parametrize("store", ["redis"])
def test_infohashes_may_be_raw_and_bad_ones_are_quoted(seen, source):
    origin = source("hash", [bytes.fromhex(ITEMS[0]), ITEMS[1].upper(),
                             "last\033run"])
    error = seen("add", "-q", "f", "--type", "infohash", "--from", origin,
                 status=3).err
    assert len(error.splitlines()) == 1 and "'last?run'" in error
    assert seen("check", "f", input=ITEMS[:3]).lines == ITEMS[:2]


def test_a_wrong_source_creates_nothing(seen, server, name, tmp_path):
    command = ("add", "f", "--from", server.url(name))
    assert "no key" in seen(*command, status=4).err
    server.call("SET", name, "text", "EX", 60)
    assert "is a string" in seen(*command, status=4).err
    assert "no FILE" in seen(*command, "list.txt", status=2).err
    seen("add", "f", "--from", "list.txt", status=2)
    assert not list(tmp_path.iterdir())


def test_a_fallback_cannot_hide_the_history_from_an_import(seen, server, name):
    seen("add", "old.seen", input="a\n")
    assert "needs --promote" in seen(
        "add", "f", "--from", server.url(name), "--fallback", "old.seen",
        status=2).err


class MariaDB(Daemon):
    """It listens on a Unix socket only, which `client_options` names."""

    def __init__(self):
        super().__init__()
        self.socket = self.folder / "socket"
        (self.folder / "data").mkdir()
        self.client_options = self.folder / ".my.cnf"
        self.client_options.write_text(f"[client]\nsocket={self.socket}\n")

    def argv(self):
        return [shutil.which("mariadbd") or "/usr/sbin/mariadbd",
                "--no-defaults", f"--user={getpass.getuser()}",
                f"--datadir={self.folder}/data", f"--socket={self.socket}",
                "--skip-networking", "--skip-grant-tables", "--skip-innodb",
                "--default-storage-engine=MyISAM"]

    def is_ready(self):
        return "ready for connections" in self.log.read_text()


@pytest.fixture
def mariadb():
    server = MariaDB()
    try:
        yield server.start()
    finally:
        server.close()


def test_the_pages_line_for_a_mysql_table(seen, mariadb, tmp_path):
    rows = ",".join(f"('{item}')" for item in ITEMS)
    run(["mariadb", f"--defaults-file={mariadb.client_options}"], input=(
        "CREATE DATABASE crawler; USE crawler;"
        "CREATE TABLE torrents (info_hash CHAR(40));"
        f"INSERT INTO torrents VALUES {rows}, (NULL);"))
    line, = re.findall(r"^    (mysql (?:.*\\\n)*.*)$",
                       (ROOT / "docs" / "migration.md").read_text(), re.M)
    run(["bash", "-o", "pipefail", "-c", line], cwd=tmp_path, env={
        "HOME": str(mariadb.folder), "PATH": f"{BUILD}:{os.environ['PATH']}"})
    assert seen("check", "crawl.seen", input=ITEMS).lines == ITEMS
    assert info(seen, "crawl.seen")["type"] == "infohash"
