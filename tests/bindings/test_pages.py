"""The manual's Python and Java, and its tutorial."""
import re

import pytest

import seen
from support import pages
from support.bindings import JAR, java
from support.command import hashes, info, queued
from support.process import run
from support.shell import Shell, localise
from support.spiders import VECTORS, requests_seen

A, B = hashes(2)
READMES = ["README.md", "README.zh-CN.md"]
JAVA = """import static java.nio.charset.StandardCharsets.UTF_8;
import java.time.Duration;
import java.util.List;
import seen.*;
class Example {
    static boolean fetch(String item) { System.out.println(item); return true; }
    public static void main(String[] args) { String infohash = "x"; %s }
}"""


@pytest.fixture
def shell(tmp_path, fleet):
    return Shell(tmp_path, fleet.server())


@pytest.fixture
def local(shell):
    return lambda page, opening: localise(pages.block(page, opening), shell.server.endpoint, 0)


def settings(code):
    names = {}
    exec(code, {}, names)
    return names.pop("SEEN_ADDRESS"), names


def test_the_python_page(local, shell):
    fetched, later = [], []
    names = {"fetch": lambda item, *_: fetched.append(item), "ask_later": later.append}
    exec(local("docs/python.md", "import seen"), names)
    with seen.open(shell.server.url("crawl")) as names["crawl"]:
        exec(local("docs/python.md", "with crawl"), names)
        assert names["crawl"].contains_many(["c", "d"]) == [True, True]
    with seen.open(":memory:", create=True, type="infohash") as names["crawl"]:
        exec(local("docs/python.md", "try:"), {**names, "batch": [A, "bad", A]})
    exec(local("docs/python.md", "import asyncio"), names)
    assert (fetched, later) == (["a", "c", b"d", A], ["bad"])


@pytest.mark.parametrize("page", READMES)
def test_the_readme_in_python(local, shell, command, page):
    command("create", shell.server.url("crawl"))
    fetched = []
    exec(local(page, "with seen") * 2, {"seen": seen, "infohash": A, "fetch": fetched.append})
    assert fetched == [A]


def test_the_pages_in_java(local, tmp_path):
    code = local("docs/java.md", "import seen").removeprefix("import seen.*;")
    (tmp_path / "Example.java").write_text(
        JAVA % "".join([code, *(local(page, "try (Filter") for page in READMES)]))
    assert run([*java(), "-cp", JAR, tmp_path / "Example.java"]).lines == ["a", "c", "d", "x"]


def test_the_settings_for_scrapy(local):
    address, others = settings(local("docs/python.md", "DUPEFILTER"))
    assert others["DUPEFILTER_CLASS"] == "seen.scrapy.SeenDupeFilter"
    assert requests_seen(address, **others) == [False] * 3
    assert requests_seen(address, **others) == [True] * 3


def test_spiders_leave_scrapy_redis(shell):
    shell.server.call("SADD", "myspider:dupefilter", VECTORS[0].before_0_8, VECTORS[1].since_0_8)
    shell(pages.block("docs/migration.md", "seen add 'redis"))
    assert requests_seen(shell.server.url("myspider"), SEEN_OLD_FINGERPRINTS=[
        "scrapy-redis-0.7", "scrapy-redis-0.8"]) == [True, True, False]


def test_spiders_leave_scrapy_redis_bloomfilter(local, shell, command):
    for bit in VECTORS[0].bits.split(","):
        shell.server.call("SETBIT", "myspider:bloomfilter", bit, 1)
    address, others = settings(local("docs/migration.md", "SEEN_ADDRESS"))
    assert requests_seen(address, **others) == [True, False, False]
    assert requests_seen(address, **others) == [True, True, True]
    known = [VECTORS[0].since_0_8]
    assert command("check", address, input=known).lines == known


def test_the_tutorial_moves_the_filter_and_its_queue(shell, cluster, name, command):
    """test_crawler.py runs the crawler; here a stand-in does one torrent and leaves one."""
    code = "".join(pages.blocks("docs/tutorial.md"))
    code = re.sub(r"(?m)^crawler.py (\S+) .*",
                  rf"echo {A} | seen dedup \1 | fetch; echo {B} | seen offer \1", code)
    last = cluster.url(name)
    run(shell.argv(code.replace("'redis://node#crawl'", '"$LAST"')), cwd=shell.folder,
        env={"LAST": last})
    assert shell.read("fetched.txt") == [A]
    assert info(command, last)["mirrored"] and queued(command, last) == (1, 0, 0, 0)
